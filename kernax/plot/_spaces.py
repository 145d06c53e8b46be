"""What a kernel makes of the rows."""

from typing import Any

import numpy as np

from kernax._data import batches
from kernax._data.arguments import as_numbers, whole_number
from kernax._data.types import KernelLike, Labels, Numbers, Rows
from kernax._operators import build
from kernax.embed import Embedding
from kernax.plot._axes import Axes, axes_or_new, dots, for_each_row, labelled, scatter


def gram(
    kernel: KernelLike,
    X: Rows,
    y: Labels | None = None,
    *,
    sample: int = 500,
    ax: Axes | None = None,
) -> Axes:
    """The Gram matrix as an image.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n rows.
        y: Labels or values, (n,), by which to sort the rows, so that classes show as blocks. None
            keeps their order.
        sample: The most rows to show. They are evenly spaced.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `y` has a wrong shape, or `sample` is below 1.

    >>> ax = kx.plot.gram(kx.RBF(), [[0], [5], [1], [6]], ["a", "b", "a", "b"])
    >>> ax.images[0].get_array().shape
    (4, 4)
    """
    matrix, ax = _matrix(kernel, X, y, sample), axes_or_new(ax)
    ax.figure.colorbar(ax.imshow(matrix), ax=ax)
    ax.set(xticks=[], yticks=[])
    return ax


def spectrum(
    kernel: KernelLike,
    X: Rows,
    *,
    sample: int = 500,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The eigenvalues of K / n above rounding. A cross marks the size of a negative one.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The rows. K is the Gram matrix of the n that are used.
        sample: The most rows to use. They are evenly spaced.
        label: For the legend, when several kernels share the axes.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `sample` is below 1.

    >>> ax = kx.plot.spectrum(kx.Linear(), [[2, 0], [0, 1]])
    >>> ax.lines[0].get_ydata().round(2).tolist()
    [2.0, 0.5]
    """
    matrix, ax = _matrix(kernel, X, None, sample), axes_or_new(ax)
    values = np.linalg.eigvalsh(np.float64(matrix))[::-1] / len(matrix)
    ranks, noise = 1 + np.arange(len(values)), np.finfo(matrix.dtype).eps * np.abs(matrix).max()
    [line] = ax.semilogy(ranks[values > noise], values[values > noise], ".-", ms=3, label=label)
    ax.semilogy(ranks[values < -noise], -values[values < -noise], "x", color=line.get_color())
    return labelled(ax, "rank", "eigenvalue of K / n", label)


def embedding(
    result: Embedding | Numbers, y: Labels | None = None, *, ax: Axes | None = None
) -> Axes:
    """The first two coordinates of each row.

    Args:
        result: An `Embedding`, or an array of coordinates, (n, components).
        y: Labels or values, (n,), by which to colour the rows. Over 20 different numbers get a
            colour bar. None gives one colour.
        ax: The matplotlib axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If there are fewer than two components, or `y` has a wrong shape.

    >>> found = kx.embed.pca(kx.RBF(), [[0], [1], [5], [6]])
    >>> kx.plot.embedding(found, ["a", "a", "b", "b"]).get_legend_handles_labels()[1]
    ['a', 'b']
    """
    points = np.asarray(as_numbers(getattr(result, "coordinates", result), "result"))
    if points.ndim != 2 or points.shape[1] < 2:
        raise ValueError(f"result has coordinates of shape {points.shape}. Ask for two components.")
    ax = axes_or_new(ax)
    if y is None:
        dots(ax, points)
    else:
        scatter(ax, points, y)
    return labelled(ax, "component 1", "component 2")


def _matrix(kernel: Any, X: Any, y: Any, sample: int) -> np.ndarray:
    X = batches.as_batch(X, "X")
    count = batches.size(X)
    rows = np.arange(count) if y is None else np.argsort(for_each_row(y, count), kind="stable")
    kept = np.linspace(0, count - 1, min(whole_number(sample, "sample"), count)).round()
    return np.asarray(build.gram(kernel, batches.own_copy(X, rows[kept.astype(int)])))
