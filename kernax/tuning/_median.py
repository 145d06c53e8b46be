"""A default length scale."""

from typing import Any

import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.arguments import require_finite
from kernax._data.types import Rows
from kernax._geometry.route import routed
from kernax._kernels.base import as_table
from kernax._kernels.dot_product import Linear
from kernax._kernels.origin import near_origin
from kernax._kernels.stationary import RBF
from kernax._linalg.distances import coordinate_sums
from kernax._linalg.products import Table
from kernax._runtime import arrays
from kernax._runtime.arrays import is_on_host, xp
from kernax._runtime.programs import program

_SAMPLE = 512


def median_lengthscale(X: Rows, *, per_feature: bool = False) -> Array:
    """The median distance between two unequal rows, from a fixed sample of up to 512.

    It is 1 if all those rows are equal.

    Args:
        X: A table, (n, features), dense or sparse.
        per_feature: Whether to give each feature its standard deviation, times the median distance
            between the standardised rows.

    Returns:
        A length scale: a scalar, or with `per_feature` (features,).

    Raises:
        ValueError: If `X` holds NaN or infinity.

    >>> float(kx.tuning.median_lengthscale([[0, 1000], [1, 1000], [3, 1000]]))
    2.0
    """
    _, X, _ = near_origin(Linear(), X, is_centred=True)
    table = as_table(batches.as_batch(X, "X"), RBF())
    is_finite, count = require_finite(table, "X"), table.shape[0]
    rows = np.random.default_rng(0).choice(count, min(count, _SAMPLE), replace=False)
    median = routed(_median) if batches.is_plain(table) else program(_median)
    return median(table, rows.astype(np.int32), per_feature, is_finite)


def _median(table: Table, rows: Any, per_feature: bool, is_finite: Array) -> Array:
    sample = batches.take(table, rows)
    unit = one = xp.ones((), table.dtype)
    if per_feature:
        dense = batches.densify(sample)
        variance = xp.var(dense - dense[:1], 0)  # exactly 0 for a constant column
        unit = xp.sqrt(xp.where(variance > 0, variance, 1))
    squares = _squares(sample, unit)
    is_apart = squares > 0
    distances = xp.where(is_apart, xp.sqrt(xp.where(is_apart, squares, 1)), xp.nan)
    median = arrays.when(xp.any(is_apart), lambda: xp.nanmedian(distances), one)
    return xp.where(is_finite, unit * median, xp.nan)


def _squares(sample: Any, unit: Array) -> Array:
    if not is_on_host():
        return coordinate_sums(xp.square, sample, sample, 1 / unit)
    from scipy.spatial.distance import pdist  # slow to import, and few programs need it

    return pdist(sample.astype(np.float64) / unit, "sqeuclidean").astype(sample.dtype)
