"""The scores of a fitted function, by programs that serve any number of queries and centres."""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.sharding import Mesh

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._data.padding import can_pad, resized
from kernax._data.ragged import Ragged
from kernax._data.sparse import SparseRows
from kernax._kernels.base import Kernel
from kernax._kernels.functions import Costly
from kernax._operators.build import builds_on_host, unstored
from kernax._operators.factored import Factored, can_factor
from kernax._operators.streamed import Streamed
from kernax._runtime import device
from kernax._runtime.programs import program, run_on_host, to_device
from kernax._runtime.tracing import concrete, is_traced, size_class


class Predictor(NamedTuple):
    """A fitted function. If it has primal `weights`, the centres give only the precision."""

    kernel: Kernel
    centres: Batch
    coef: Any
    weights: Any
    intercept: Array


def predict(f: Predictor, X: Batch, mesh: Mesh | None, version: Hashable) -> Array:
    X, count = batches.in_type(X, batches.dtype_of((X, f.centres))), batches.size(X)
    sides = (X, f.centres) if f.weights is None else (X,)
    f = f if f.weights is None else f._replace(centres=None, coef=None)
    is_eager = mesh is None and not is_traced((f, X))
    if is_eager and builds_on_host(f.kernel, sides, version):
        return to_device(run_on_host(_on_host, f, X, version))
    if is_eager and all(map(can_pad, sides)) and not isinstance(version, Costly):
        X = resized(X, size_class(count), repeats=True)
        if f.weights is None:
            size = size_class(len(f.coef))
            centres, coef = resized(f.centres, size, repeats=True), resized(f.coef, size)
            f = f._replace(centres=centres, coef=coef)
    return resized(_compiled(f, X, mesh, version), count)


def _on_host(f: Predictor, X: Batch, version: Hashable) -> Array:
    (kernel, centres, coef, weights, intercept), dtype = f, batches.dtype_of(X)
    if weights is None:
        if len(used := needed_rows(coef)) < len(coef):
            centres, coef = batches.take((centres, coef), used)  # type: ignore[arg-type]
        sides = X, batches.in_type(centres, dtype)
        scores = Streamed.build_on_host(kernel, sides, version) @ coef
    else:
        rows = batches.rows_at_once(len(weights))
        parts = (batches.cut(X, first, first + rows) for first in range(0, batches.size(X), rows))
        tables = (Factored.build_on_host(kernel, (part,), version) for part in parts)
        scores = np.concatenate([table.scores(weights.astype(dtype)) for table in tables])  # type: ignore[assignment]
    return scores + intercept.astype(dtype)[None]


@program
def _compiled(f: Predictor, X: Batch, mesh: Mesh | None, version: Hashable) -> Array:
    (kernel, centres, coef, weights, intercept), is_sparse = f, isinstance(X, SparseRows)
    mesh = None if is_sparse else mesh
    build = functools.partial(unstored, version=version, mesh=mesh, fuse=device.tuning().fused)

    def from_features(rows: Batch) -> Array:
        features = (build if kernel._computed_width else Factored.build)(kernel, (rows,))
        return features.scores(weights.astype(features.dtype))

    if weights is None:
        scores = build(kernel, batches.in_one_type(X, centres)) @ coef
    elif kernel._computed_width or isinstance(X, Ragged) or (is_sparse and can_factor(kernel, X)):
        scores = from_features(X)
    elif is_sparse:
        scores = batches.map_dense_tiles(from_features, X)
    else:
        scores = batches.map_tiles(from_features, X, 4 * batches.DENSE_TILE_FLOATS // len(weights))
    return scores + intercept.astype(scores.dtype)[None]


def nonzero_rows(coef: Array) -> np.ndarray:
    known = concrete(coef)
    if known is None:
        raise TypeError(
            "Under jit or vmap the number of support vectors is not known. "
            "Use compact(size=...), or the mask solution.coef != 0."
        )
    return np.flatnonzero(known.reshape(len(known), -1).any(1))


def needed_rows(coef: Array) -> np.ndarray:
    """The centres that a function needs. A batch cannot be empty, so there is always one."""
    rows = nonzero_rows(coef)
    return rows if len(rows) else np.zeros(1, int)
