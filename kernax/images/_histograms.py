"""Histograms of the cells of an image."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.arguments import as_floats, show, whole_number
from kernax._data.types import Numbers
from kernax._runtime.programs import program
from kernax._runtime.tracing import known_false


def histograms(
    images: Numbers,
    bins: int,
    *,
    limits: Numbers | None = None,
    cells: int = 1,
    weights: Numbers | None = None,
) -> Array:
    """A histogram of the pixels in each cell of a grid laid over each image.

    Args:
        images: A value for each pixel, (n, height, width), such as a grey level, an angle or the
            number of a visual word.
        bins: The number of bins, at least 1.
        limits: The least and the greatest value, between which the bins are equal. With None, the
            values are bin numbers from 0.
        cells: The cells along each side of the grid. A pixel belongs to the one that holds its
            centre.
        weights: What each pixel adds, such as the strength of its gradient, (n, height, width).
            None is 1 for all.

    Returns:
        The counts, (n, cells, cells, bins).

    Raises:
        ValueError: If an argument has a wrong shape or value, or a pixel falls in no bin. Under
            `jit`, such a pixel puts NaN in its image's counts.

    >>> kx.images.histograms([[[0, 40], [90, 255]]], 2, limits=(0, 255)).tolist()
    [[[[3.0, 1.0]]]]
    """
    bins, cells = whole_number(bins, "bins"), whole_number(cells, "cells")
    values = as_floats(images, "images")
    if values.ndim != 3 or values.size == 0:
        raise ValueError(
            f"images must have shape (images, height, width), got {values.shape}. Reshape flat "
            "rows, and pass colour channels one at a time."
        )
    weights = jnp.ones_like(values) if weights is None else as_floats(weights, "weights")
    if weights.shape != values.shape:
        raise ValueError(
            f"weights has shape {weights.shape}. Give it that of images, {values.shape}."
        )
    if limits is None:
        wanted = f"whole numbers from 0 to {bins - 1}"
        numbers, is_inside = values, (values % 1 == 0) & (values >= 0) & (values < bins)
    else:
        limits = as_floats(limits, "limits", values.dtype)
        if limits.shape != (2,) or known_false(
            jnp.isfinite(limits).all() & (limits[0] < limits[1])
        ):
            raise ValueError(f"limits must be (least, greatest), got {show(limits)}.")
        wanted, (low, high) = f"values within limits={show(limits)}", limits
        numbers = (values - low) * bins / (high - low)
        is_inside = (values >= low) & (values <= high)
    if known_false(jnp.all(is_inside)):
        raise ValueError(f"images must hold {wanted}. Give limits that cover every pixel.")
    return _count(numbers, jnp.where(is_inside, weights, jnp.nan), bins, cells)


@program
def _count(numbers: Array, weights: Array, bins: int, cells: int) -> Array:
    count, height, width = numbers.shape
    places = (
        np.arange(count)[:, None, None],
        cell_of(height, cells)[None, :, None],
        cell_of(width, cells)[None, None],
        jnp.clip(numbers.astype(jnp.int32), 0, bins - 1),
    )
    return jnp.zeros((count, cells, cells, bins), weights.dtype).at[places].add(weights)


def cell_of(pixels: int, cells: int) -> np.ndarray:
    """The cell that holds each pixel's centre."""
    return (2 * np.arange(pixels) + 1) * cells // (2 * pixels)
