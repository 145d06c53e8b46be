"""Sparse rows that can be gathered, multiplied and compared under `jit`."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax
from jax.experimental.sparse import BCOO

from kernax._data.arguments import as_numbers, float_type, require_indexable
from kernax._runtime.arrays import empty
from kernax._runtime.native import gather
from kernax._runtime.tracing import (
    ceil_divide,
    fold_while,
    is_traced,
    next_power_of_two,
    size_class,
)

# Floats in a gathered chunk of entries, and in a dense table of a few rows.
_CHUNK_FLOATS = 2**20
_TABLE_FLOATS = 2**24
LONGEST_RUN = 8

Term = Callable[[Array, Array, Array], Array]


class SparseRows(eqx.Module):
    """Rows in CSR form. A selection of rows shares the entries, so taking one is cheap."""

    values: Array
    columns: Array
    starts: Array
    lengths: Array
    width: int = eqx.field(static=True)
    longest: int = eqx.field(static=True)
    """A bound on the entries of any one row."""
    typical: int = eqx.field(static=True)
    """The mean number of entries in a row, roughly."""
    capacity: int = eqx.field(static=True)
    """A bound on the entries of all rows together."""
    owners: Array | None
    """The row of each run of entries. None in a selection, which does not use them all."""

    @classmethod
    def from_scipy(cls, matrix: Any, name: str) -> Self:
        # Cast before summing duplicates, which could overflow a narrow integer.
        matrix = (scipy.sparse.csr_array if matrix.format == "csr" else scipy.sparse.coo_array)(
            matrix
        )
        if matrix.format == "csr" and not matrix.has_canonical_format:
            matrix = matrix.copy()  # the user's own arrays would be sorted
        if matrix.dtype == bool:  # True twice is True
            matrix.sum_duplicates()
        matrix.data = as_numbers(matrix.data, name).astype(float_type(matrix.dtype), copy=False)
        matrix = matrix.tocsr()
        matrix.sum_duplicates()
        lengths = np.diff(matrix.indptr).astype(np.int32)
        typical = next_power_of_two(matrix.nnz // len(lengths))

        # Zeros fill each row up to whole runs, and one run more, so that there always is one.
        run = min(max(typical // 4, 1), LONGEST_RUN)
        runs = ceil_divide(lengths, run)
        runs[-1] += 1
        require_indexable(int(runs.sum()) * run, "padded entries", name, "Use fewer rows.")
        counts = np.stack([lengths, runs * run - lengths], 1).ravel()
        is_entry = np.repeat(np.tile([True, False], len(lengths)), counts)
        values, columns = (empty(is_entry.shape, dtype) for dtype in (matrix.dtype, np.int32))
        values[:] = columns[:] = 0
        values[is_entry], columns[is_entry] = matrix.data, matrix.indices
        return cls(
            values=jax.device_put(values),
            columns=jax.device_put(columns),
            starts=jax.device_put((np.cumsum(runs, dtype=np.int32) - runs) * run),
            lengths=jax.device_put(lengths),
            width=int(matrix.shape[1]),
            longest=min(next_power_of_two(int(lengths.max())), int(matrix.shape[1])),
            typical=typical,
            capacity=int(matrix.nnz),
            owners=jax.device_put(np.repeat(np.arange(len(runs), dtype=np.int32), runs)),
        )

    @classmethod
    def from_bcoo(cls, matrix: BCOO, name: str) -> Self:
        matrix = matrix.update_layout(n_batch=0, n_dense=0).astype(float_type(matrix.dtype))
        if not is_traced(matrix):
            values, indices = np.asarray(matrix.data), np.asarray(matrix.indices)
            real = np.all(indices < matrix.shape, 1)  # BCOO pads out of range
            entries = (values[real], tuple(indices[real].T))
            return cls.from_scipy(scipy.sparse.coo_array(entries, matrix.shape), name)
        matrix = matrix.sum_duplicates(nse=matrix.nse)
        rows, columns = matrix.indices.T
        return cls._from_sorted(matrix.data, rows, columns, matrix.shape)

    @classmethod
    def _from_sorted(
        cls, values: Array, rows: Array, columns: Array, shape: tuple[int, ...]
    ) -> Self:
        """From entries in the order of their rows. Those in a row past the last are padding."""
        (count, width), is_entry = shape, rows < shape[0]
        lengths = jnp.zeros(count, jnp.int32).at[rows].add(1, mode="drop")

        def filled(array: Array) -> Array:
            return jnp.pad(jnp.where(is_entry, array, 0), (0, 1))

        return cls(
            values=filled(values),
            columns=filled(columns.astype(jnp.int32)),
            starts=jnp.cumsum(lengths) - lengths,
            lengths=lengths,
            width=width,
            longest=min(next_power_of_two(len(values)), width),
            typical=next_power_of_two(len(values) // count),
            capacity=len(values),
            owners=filled(rows.astype(jnp.int32)),
        )

    def repeated(self, count: int) -> Self:
        """These rows and then copies of them, `count` in all, in storage of a size class."""
        own = self if self.owners is not None else self.from_scipy(self.to_scipy(), "X")
        assert own.owners is not None
        stored, run = len(own.values), len(own.values) // len(own.owners)
        turn, row = np.divmod(np.arange(count + 1), own.shape[0])
        starts = np.asarray(own.starts)[row] + turn * stored  # the last is where the copies end
        used = int(starts[-1])
        capacity = size_class(used // run) * run
        require_indexable(capacity, "padded entries", "X", "Use fewer rows.")

        def filled(entries: Array) -> np.ndarray:
            known, (copies, rest) = np.asarray(entries), divmod(used, stored)
            zeros = np.zeros(capacity - used, known.dtype)
            parts = [*[known] * copies, known[:rest], zeros]
            return np.concatenate(parts, out=empty((capacity,), known.dtype))

        runs = np.diff(starts[:-1], append=capacity) // run
        arrays = {
            "values": filled(own.values),
            "columns": filled(own.columns),
            "owners": np.repeat(np.arange(count, dtype=np.int32), runs),
            "starts": starts[:-1].astype(np.int32),
            "lengths": np.asarray(own.lengths)[row[:-1]],
        }
        return dataclasses.replace(own, **jax.device_put(arrays), capacity=capacity)

    def to_scipy(self) -> scipy.sparse.csr_array:
        """These rows as a SciPy matrix."""
        lengths = np.asarray(self.lengths)
        ends = np.cumsum(lengths)
        at = np.repeat(np.asarray(self.starts) - (ends - lengths), lengths) + np.arange(ends[-1])
        parts = np.asarray(self.values)[at], np.asarray(self.columns)[at], np.append(0, ends)
        return scipy.sparse.csr_array(parts, self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return self.starts.shape[-1], self.width

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def is_narrow(self) -> bool:
        """Whether a matrix product on dense tiles beats gathering the entries."""
        return self.width <= max(256, 32 * self.typical)

    def map_values(self, fn: Callable[[Array], Array]) -> Self:
        return dataclasses.replace(self, values=fn(self.values))

    def astype(self, dtype: Any) -> Self:
        return self.map_values(lambda values: values.astype(dtype))

    def select(self, pick: Callable[[Array], Array]) -> Self:
        """The rows that `pick` takes from any array with one entry for each row."""
        starts, lengths = pick(self.starts), pick(self.lengths)
        capacity = len(starts) * self.longest
        return dataclasses.replace(
            self, starts=starts, lengths=lengths, capacity=capacity, owners=None
        )

    def scale_columns(self, scale: Array) -> Self:
        scale = scale[self.columns] if scale.ndim else scale
        return self.map_values(lambda values: values * scale)

    def transposed(self) -> Self:
        """The columns as rows. It sorts the entries."""
        count, ends = self.shape[0], jnp.cumsum(self.lengths)
        entry = jnp.arange(self.capacity, dtype=jnp.int32)
        rows = jnp.minimum(jnp.searchsorted(ends, entry, side="right"), count - 1)
        columns, values = self._entries(rows, (entry - (ends - self.lengths)[rows])[:, None])
        columns = jnp.where(entry < ends[-1], columns[:, 0], self.width)
        order = jnp.argsort(columns)
        return self._from_sorted(values[order, 0], columns[order], rows[order], self.shape[::-1])

    def todense(self) -> Array:
        columns, values = self._padded()
        rows = jnp.arange(len(values))[:, None]
        return jnp.zeros(self.shape, self.dtype).at[rows, columns].add(values)

    def squared_norms(self) -> Array:
        if self.owners is not None:
            return self._sum_over_runs(lambda _, values: values**2)
        return self._sum_over_entries(lambda _, values: values[..., None] ** 2, 1)[:, 0]

    def diagonal(self) -> Array:
        def add(total: Array, rows: Array, columns: Array, values: Array) -> Array:
            return total.at[rows].add(jnp.sum(jnp.where(columns == rows[:, None], values, 0), 1))

        return self._fold(add, jnp.zeros(self.shape[0], self.dtype), 1)

    def matmul(self, dense: Array) -> Array:
        """`self @ dense`, for a matrix."""
        if self.owners is not None and dense.shape[1] == 1:
            vector = dense[:, 0]
            sums = self._sum_over_runs(lambda columns, values: values * gather(vector, columns))
            return sums[:, None]
        return self._sum_over_entries(
            lambda columns, values: values[..., None] * dense[columns], dense.shape[1]
        )

    def transposed_matmul(self, dense: Array) -> Array:
        """`self.T @ dense`, for a matrix."""
        if self.owners is not None and dense.shape[1] == 1:
            terms = self.values.reshape(len(self.owners), -1) * gather(dense, self.owners)
            return _sum_into(self.width, self.columns, terms.ravel())[:, None]

        def add(total: Array, rows: Array, columns: Array, values: Array) -> Array:
            return total.at[columns].add(values[..., None] * dense[rows][:, None])

        return self._fold(add, jnp.zeros((self.width, dense.shape[1]), self.dtype), dense.shape[1])

    def pair_sums(self, other: "SparseRows", term: Term) -> Array:
        """Entry (i, j) sums `term(self[i, c], other[j, c], c)` over the c where self[i, c] != 0."""
        count = other.shape[0]
        slots = min(self.width, 128 * other.longest)
        group = min(count, 128, max(_TABLE_FLOATS // slots, 1))

        def against_group(first: Array) -> Array:
            rows = jnp.minimum(first + jnp.arange(group), count - 1)
            look_up = other.select(lambda array: array[rows])._column_table()

            def terms(columns: Array, values: Array) -> Array:
                mine = values[..., None]
                return jnp.where(mine != 0, term(mine, look_up(columns), columns[..., None]), 0)

            return self._sum_over_entries(terms, group)

        sums = lax.map(jax.checkpoint(against_group), jnp.arange(0, count, group))
        return jnp.moveaxis(sums, 0, 1).reshape(self.shape[0], -1)[:, :count]

    def _column_table(self) -> Callable[[Array], Array]:
        """A function from column numbers to those columns, dense, along a new last axis."""
        count = self.shape[0]

        def table(slot_of: Callable[[Array], Array], size: int) -> Array:
            def add(table: Array, rows: Array, columns: Array, values: Array) -> Array:
                return table.at[slot_of(columns), rows[:, None]].add(values)

            return self._fold(add, jnp.zeros((size, count), self.dtype), 1)

        if self.width <= count * self.longest:
            whole = table(lambda columns: columns, self.width)
            return lambda wanted: whole[wanted]

        # Far more columns than entries: keep only the columns that are in use.
        used = jnp.sort(self._padded()[0].ravel())
        compact = table(lambda columns: jnp.searchsorted(used, columns), len(used))

        def look_up(wanted: Array) -> Array:
            slots = jnp.minimum(jnp.searchsorted(used, wanted), len(used) - 1)
            return jnp.where((used[slots] == wanted)[..., None], compact[slots], 0)

        return look_up

    def _entries(self, rows: Array, offsets: Array) -> tuple[Array, Array]:
        """Columns and values at `offsets` into each of `rows`, with zeros past a row's end."""
        real = offsets < self.lengths[rows][:, None]
        at = jnp.where(real, self.starts[rows][:, None] + offsets, 0)
        return jnp.where(real, self.columns[at], 0), jnp.where(real, self.values[at], 0)

    def _padded(self) -> tuple[Array, Array]:
        offsets = jnp.arange(self.longest, dtype=jnp.int32)[None]
        return self._entries(jnp.arange(self.shape[0]), offsets)

    def _sum_over_runs(self, term: Callable[[Array, Array], Array]) -> Array:
        """Each row's sum of `term`, which is 0 for a value of 0, in one pass over the storage."""
        assert self.owners is not None
        columns, values = (a.reshape(len(self.owners), -1) for a in (self.columns, self.values))
        runs = sum(term(columns[:, k], values[:, k]) for k in range(values.shape[1]))
        return _sum_into(self.shape[0], self.owners, runs)

    def _sum_over_entries(self, terms: Callable[[Array, Array], Array], outputs: int) -> Array:
        def add(total: Array, rows: Array, columns: Array, values: Array) -> Array:
            return total.at[rows].add(jnp.sum(terms(columns, values), 1))

        return self._fold(add, jnp.zeros((self.shape[0], outputs), self.dtype), outputs)

    def _fold(
        self, add: Callable[[Array, Array, Array, Array], Array], total: Array, cost: int
    ) -> Array:
        """Visits the entries in short runs, so that one long row pads no other.

        `cost` is the number of floats that `add` makes of an entry.
        """
        count, run = self.shape[0], min(max(self.typical // 4, 1), 32)
        runs = ceil_divide(self.lengths, run)
        ends = jnp.cumsum(runs)
        bound = self.capacity // run + count
        expected = count * ceil_divide(self.typical, run)
        chunk = min(bound, expected, max(_CHUNK_FLOATS // (run * cost), 1))

        def visit(total: Array, first: Array) -> Array:
            numbers = first + jnp.arange(chunk, dtype=jnp.int32)
            rows = jnp.minimum(jnp.searchsorted(ends, numbers, side="right"), count - 1)
            offsets = (numbers - (ends - runs)[rows]) * run
            within = jnp.arange(run, dtype=jnp.int32)[None]
            return add(total, rows, *self._entries(rows, offsets[:, None] + within))

        return fold_while(visit, total, stride=chunk, stop=ends[-1], bound=bound)


def _sum_into(size: int, places: Array, terms: Any) -> Array:
    zeros = jnp.zeros(size, terms.dtype)
    return zeros.at[places].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)
