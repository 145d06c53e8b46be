"""Hierarchical clustering. The device gives the distances, and SciPy merges."""

import numpy as np

from kernax._data import batches
from kernax._data.types import KernelLike, Rows
from kernax._geometry.metric import Metric, distances_from
from kernax._geometry.outcome import require_numbers
from kernax._geometry.precision import can_widen, centred_inputs
from kernax._kernels.functions import as_kernel
from kernax._runtime.float64 import wide_mode, widened
from kernax._runtime.host_limits import free_host_bytes
from kernax._runtime.tracing import is_staging, is_traced

_METHODS = "single", "complete", "average", "ward"
_DISTANCES_AT_ONCE = 2**24
_BITS = 30


def linkage(kernel: KernelLike, X: Rows, method: str = "average") -> np.ndarray:
    """Hierarchical clustering: merges the two nearest clusters until one is left.

    It runs on the host, where it takes 8 n^2 bytes.

    Args:
        kernel: A `Kernel`, or any function k(x, z). Rows are compared by `kx.distance`.
        X: The n rows, at least two.
        method: The distance between two clusters: "single", "complete", "average" or "ward".

    Returns:
        A SciPy linkage matrix, (n - 1, 4), for `dendrogram` and `fcluster`. Each row has the two
        clusters that merge, their distance, and the size of their union.

    Raises:
        ValueError: If an argument has a wrong shape or value, or the distances do not fit in
            memory.
        TypeError: Under `jit`, `vmap` or `grad`.

    >>> kx.cluster.linkage(kx.Linear(), [[0], [1], [5]], "single").tolist()
    [[0.0, 1.0, 1.0, 2.0], [2.0, 3.0, 4.0, 3.0]]
    """
    if method not in _METHODS:
        raise ValueError(f"method must be one of {_METHODS}, got {method!r}.")
    inputs, _ = centred_inputs(kernel, X)
    count, free = batches.size(inputs.X), free_host_bytes()
    if count < 2:
        raise ValueError("X has one row, and nothing to merge. Give it at least two.")
    if 8 * count**2 > free:
        raise ValueError(
            f"Merging {count:,} rows takes {8e-9 * count**2:,.1f} GB, and {free / 1e9:,.1f} GB are "
            "free. Use a sample of X, kx.cluster.dbscan or kx.cluster.kmeans."
        )
    if is_traced(inputs) or is_staging():
        raise TypeError(
            "linkage runs on the host, so not under jit, vmap or grad. Call it outside."
        )
    from scipy.cluster import hierarchy  # slow to import, and few programs need it

    if not can_widen(inputs):
        return hierarchy.linkage(_condensed(Metric.on(inputs)), method)
    with wide_mode():
        condensed = _condensed(Metric.of(*widened((as_kernel(kernel), batches.as_batch(X, "X")))))
    return hierarchy.linkage(condensed, method)


def _condensed(metric: Metric) -> np.ndarray:
    count = metric.shape[0]
    condensed, filled = np.empty(count * (count - 1) // 2), 0
    height = min(max(_DISTANCES_AT_ONCE // count, 1), count)
    for first in range(0, count, height):
        rows = np.minimum(first + np.arange(height, dtype=np.int32), count - 1)
        tile = np.asarray(require_numbers(distances_from(metric, rows)))
        # Without their last bits, distances that tie are equal.
        digits, powers = np.frexp(np.float64(tile[rows[:, None] < np.arange(count)]) ** 2)
        values = np.sqrt(np.ldexp(np.round(digits * 2**_BITS), powers - _BITS))
        condensed[filled : filled + len(values)], filled = values, filled + len(values)
    return condensed
