"""A default length scale."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax import _batches as batches
from kernax._arguments import require_finite
from kernax._kernels.base import as_table
from kernax._kernels.stationary import RBF
from kernax._linalg.distances import coordinate_sums
from kernax._linalg.products import Table
from kernax._programs import program

_SAMPLE = 512


def median_lengthscale(X: Any, *, per_feature: bool = False) -> Array:
    """The median distance between two different rows, from a fixed sample of up to 512.

    It is 1 if all those rows are equal.

    Args:
        per_feature: Whether to give each feature its deviation, times the median distance between
            the standardised rows.

    >>> float(kx.tuning.median_lengthscale([[0, 1000], [1, 1000], [3, 1000]]))
    2.0
    """
    table = as_table(batches.as_batch(X, "X"), RBF())
    is_finite, count = require_finite(table, "X"), table.shape[0]
    rows = np.random.default_rng(0).choice(count, min(count, _SAMPLE), replace=False)
    return jnp.where(is_finite, _median(table, jnp.asarray(rows), per_feature), jnp.nan)


@program
def _median(table: Table, rows: Array, per_feature: bool) -> Array:
    sample, unit = batches.take(table, rows), jnp.ones((), table.dtype)
    if per_feature:
        dense = batches.densify(sample)
        variance = jnp.var(dense - dense[:1], 0)  # exactly 0 for a constant column
        unit = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    squares = coordinate_sums(jnp.square, sample, sample, 1 / unit)
    is_apart = squares > 0
    distances = jnp.where(is_apart, jnp.sqrt(jnp.where(is_apart, squares, 1)), jnp.nan)
    return unit * jnp.where(jnp.any(is_apart), jnp.nanmedian(distances), 1)
