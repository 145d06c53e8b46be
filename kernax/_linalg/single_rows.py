"""Work on one row of a table at a time, in the forms that are fastest in a native loop."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from kernax._data.sparse import SparseRows, Term
from kernax._linalg.products import dot
from kernax._runtime.native import LONGEST_VECTOR, at, put

_LANES = 32
_RUN = 16
_UNROLL = 4


def vector_dot(a: Array, b: Array) -> Array:
    """One long sum would wait on each addition, so it is split into independent lanes."""
    if not 4 * _LANES <= len(a) <= LONGEST_VECTOR:
        return dot(a, b)
    terms, whole = a * b, len(a) // _LANES * _LANES
    lanes = sum(terms[first : first + _LANES] for first in range(0, whole, _LANES))
    return jnp.sum(lanes) + jnp.sum(terms[whole:])


def sparse_dot(table: SparseRows, row: Array, look_up: Callable[[Array], Array]) -> Array:
    """The sum of value * look_up(column) over a row's entries."""

    def add(total: Array, columns: Array, values: Array) -> Array:
        return total + values * look_up(columns)

    zeros = jnp.zeros(min(_RUN, len(table.values)), table.dtype)
    return jnp.sum(_fold_runs(table, row, add, zeros, len(zeros)))


def sparse_add(table: SparseRows, row: Array, total: Array, amount: Array, native: bool) -> Array:
    """total + outer(the row, amount), at the cost of the row's entries. `amount` is a vector."""
    if not native:

        def scatter(total: Array, columns: Array, values: Array) -> Array:
            return total.at[columns].add(values[:, None] * amount[None])

        return _fold_runs(table, row, scatter, total, min(8 * _RUN, len(table.values)))

    start = at(table.starts, row)
    end = start + jnp.where(jnp.any(amount != 0), at(table.lengths, row), 0)

    def add(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        first, total = carry
        for place in (first + offset for offset in range(_UNROLL)):
            column, value = at(table.columns, place), at(table.values, place)
            change = jnp.where(place < end, value, 0) * amount
            total = put(total, column, at(total, column) + change)
        return first + _UNROLL, total

    return lax.while_loop(lambda carry: carry[0] < end, add, (start, total))[1]


def _fold_runs(table: SparseRows, row: Array, add: Term, total: Array, run: int) -> Array:
    """Folds `add(total, columns, values)` over a row, `run` at a time, with zeros past its end."""
    start = at(table.starts, row)
    end = start + at(table.lengths, row)

    def visit(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        first, total = carry
        inside = jnp.minimum(first, len(table.values) - run)
        columns, values = (
            lax.dynamic_slice_in_dim(array, inside, run, allow_negative_indices=False)
            for array in (table.columns, table.values)
        )
        places = inside + jnp.arange(run, dtype=first.dtype)
        values = jnp.where((first <= places) & (places < end), values, 0)
        return first + run, add(total, columns, values)

    return lax.while_loop(lambda carry: carry[0] < end, visit, (start, total))[1]
