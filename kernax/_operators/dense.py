"""The operator that holds its matrix."""

import functools
import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax

from kernax._linalg import blas
from kernax._linalg.products import dot, nonzero_first, precise_dot, wide_dot
from kernax._operators.base import Gram
from kernax._operators.tiles import compensated_sum
from kernax._runtime import device
from kernax._runtime.arrays import empty, is_on_host, xp
from kernax._runtime.derivatives import constant
from kernax._runtime.native import at
from kernax._runtime.tolerances import tolerances
from kernax._runtime.tracing import ceil_divide, in_any_lane

_CACHED, _FEW_RUNS = 2**16, 4
_ROWS_AT_ONCE, _PLAIN_TERMS = 8, 32


def row_ranges(count: int, width: int) -> list[slice]:
    """Ranges of rows that fit in the cache."""
    size = _CACHED // max(width, 1) + 1
    return [slice(first, first + size) for first in range(0, count, size)]


def _runs(indices: Any) -> list[tuple[slice, slice]]:
    """The places and the values of each run of consecutive indices, if there are only a few."""
    firsts = np.flatnonzero(np.diff(indices, prepend=-2) != 1)
    ends = itertools.pairwise([*firsts, len(indices)] if len(firsts) <= _FEW_RUNS else [])
    return [(slice(a, b), slice(indices[a], indices[a] + b - a)) for a, b in ends]


def sum_of_rows(matrix: Any, rows: Any, weights: Any, is_precise: bool) -> Any:
    """On the host, and with a float64 total. Rows of weight 0 are skipped if they are many."""
    rows, weights = rows[weights != 0], weights[weights != 0]
    total, dtype = np.zeros(matrix.shape[1]), np.float64 if is_precise else matrix.dtype
    is_large = dtype == matrix.dtype and len(rows) * len(total) > 4 * _CACHED
    if is_large and 2 * len(rows) > len(matrix) and matrix.size >= blas.UNCACHED:
        every = np.bincount(rows % len(matrix), weights, len(matrix)).astype(dtype)
        with blas.one_thread():
            for first in range(0, len(matrix), _PLAIN_TERMS):
                total += every[first : first + _PLAIN_TERMS] @ matrix[first : first + _PLAIN_TERMS]
        return total
    if is_large and matrix.flags.c_contiguous:
        # SciPy adds up the rows where they lie, and a gather would first copy them.
        ends = np.append(np.arange(0, len(rows), _PLAIN_TERMS), len(rows))
        parts = weights.astype(dtype), rows % len(matrix), ends
        picks = scipy.sparse.csr_array(parts, shape=(len(ends) - 1, len(matrix)))
        return np.sum(picks @ matrix, 0, np.float64)
    for part in row_ranges(len(rows), len(total)):
        total += weights[part].astype(dtype) @ matrix[rows[part]].astype(dtype, copy=False)
    return total


class Dense(Gram):
    matrix: Array
    source: Gram | None = None
    """What computed the matrix. A derivative through it needs no n x n cotangent."""
    _runs_on_host = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[-2], self.matrix.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    @property
    def T(self) -> "Dense":
        return Dense(self.matrix.T)

    def rows(self, indices: Array) -> "Dense":
        return Dense(self.matrix[self._checked(indices)])

    def dense(self) -> Array:
        return self.matrix

    @property
    def _is_symmetric(self) -> bool:
        return self.shape[0] == self.shape[1] if self.source is None else self.source._is_symmetric

    @property
    def _is_valid(self) -> bool:
        return self.source is not None and self.source._is_valid

    def _block(self, rows: Array, columns: Array) -> Array:
        if not is_on_host():
            return self.matrix[rows[:, None], columns[None]]
        self._write_block(rows, columns, block := empty((len(rows), len(columns)), self.dtype))
        return block  # type: ignore[return-value]

    def _write_block(self, rows: Any, columns: Any, out: Any) -> None:
        matrix: Any = self.matrix
        down, across = _runs(rows % len(matrix)), _runs(columns := columns % matrix.shape[1])
        if down and across:
            for (to_rows, of_rows), (to_columns, of_columns) in itertools.product(down, across):
                out[to_rows, to_columns] = matrix[of_rows, of_columns]
        elif 32 * len(columns) < matrix.shape[1] or not matrix.flags.c_contiguous:
            out[...] = matrix[rows[:, None], columns[None]]
        else:  # whole rows come from memory several times quicker than scattered entries do
            columns = columns.astype(np.intp)
            for part in row_ranges(len(rows), matrix.shape[1]):
                np.take(matrix[rows[part]], columns, 1, out[part], "clip")

    def _subset(self, indices: Array) -> "Dense":
        source = None if self.source is None else self.source._subset(indices)
        return self._replace(matrix=self.block(indices, indices), source=source)

    def _for_derivative(self) -> "Dense":
        if self.source is None or self.matrix.size <= device.tuning().tile_entries:
            return Dense(self.matrix)  # a small cotangent costs less than a second copy of the tile
        return Dense(constant(self.matrix), self.source)

    @property
    def _moving(self) -> Gram:
        return self if self.source is None else self.source

    def _diagonal(self) -> Array:
        return xp.diagonal(self.matrix)

    def _dense(self) -> Array:
        return self.matrix

    def _slab(self, rows: slice, columns: slice) -> Array:
        return self.matrix[rows, columns]

    def _matmul(self, matrix: Array) -> Array:
        # A user's function of two rows need not be symmetric.
        is_symmetric = self._is_valid and self._is_symmetric
        return (blas.symmetric_dot if is_symmetric else dot)(self.matrix, matrix)

    def _sum_rows(self, rows: Array, weights: Array) -> Array:
        if is_on_host():
            return sum_of_rows(self.matrix, rows, weights, False).astype(self.dtype)
        if not device.tuning().is_cpu:
            return super()._sum_rows(rows, weights)
        # A gather would copy the rows, and then their transpose. Slices are read in place.
        count: Any = len(rows)
        if count * self.shape[1] > device.tuning().tile_entries // 2:
            order, count = nonzero_first(weights[:, None])
            rows, weights = rows[order], weights[order]
        rows, weights = (jnp.pad(a, (0, -len(a) % _ROWS_AT_ONCE)) for a in (rows, weights))

        def of_group(group: Array) -> Array:
            places = (group * _ROWS_AT_ONCE + k for k in range(_ROWS_AT_ONCE))
            terms = [at(weights, k) * at(self.matrix, at(rows, k)) for k in places]
            return functools.reduce(jnp.add, terms)

        groups = jnp.int32(ceil_divide(count, _ROWS_AT_ONCE))
        return compensated_sum(of_group, groups, jnp.zeros(self.shape[1], self.dtype))

    def _precise_scores(self, coef: Array, is_needed: Array) -> Array:
        if is_on_host():
            return sum_of_rows(self.matrix, np.arange(len(coef)), coef, True).astype(self.dtype)
        if not device.tuning().is_cpu:
            return super()._precise_scores(coef, is_needed)
        return self._sum_rows(jnp.arange(len(coef), dtype=jnp.int32), coef)

    def _precise_matmul(self, matrix: Array) -> Array:
        is_large = device.tuning().is_cpu and self.matrix.size >= blas.UNCACHED
        if not (is_large and matrix.shape[1] == 1 and self._is_valid and self._is_symmetric):
            return self._exact_sums(matrix)
        # Short sums of rows run at the pace of the memory. They do unless the terms cancel greatly.
        quick = self._sum_rows(xp.arange(len(matrix), dtype=xp.int32), matrix[:, 0])[:, None]
        noise = xp.finfo(self.dtype).eps * xp.max(self._diagonal()) * xp.linalg.norm(matrix)
        is_noisy = ~(noise <= tolerances(self.dtype).residual / 5 * xp.sqrt(xp.mean(quick**2)))
        if is_on_host():
            return self._exact_sums(matrix) if is_noisy else quick
        return lax.cond(in_any_lane(is_noisy), lambda: self._exact_sums(matrix), lambda: quick)

    def _exact_sums(self, matrix: Array) -> Array:
        if is_on_host():
            product = wide_dot(self.matrix, matrix) if matrix.any() else xp.zeros_like(matrix)
            return product.astype(self.dtype)
        return precise_dot(self.matrix, matrix, jnp.max(jnp.abs(self._diagonal())))
