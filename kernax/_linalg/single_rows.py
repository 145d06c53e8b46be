"""Work on one row of a table at a time, in the forms that are fastest in a native loop."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from kernax._data.sparse import LONGEST_RUN, SparseRows, Term
from kernax._linalg.products import dot
from kernax._runtime.native import LONGEST_VECTOR, at, put

_LANES = 32
_SCATTERED = 128


def vector_dot(a: Array, b: Array) -> Array:
    """One long sum would wait on each addition, so it is split into independent lanes."""
    if not 4 * _LANES <= len(a) <= LONGEST_VECTOR:
        return dot(a, b)
    terms, whole = a * b, len(a) // _LANES * _LANES
    lanes = sum(terms[first : first + _LANES] for first in range(0, whole, _LANES))
    return jnp.sum(lanes) + jnp.sum(terms[whole:])


def sparse_dot(table: SparseRows, row: Array, look_up: Callable[[Array], Any]) -> Array:
    """The sum of value * look_up(column) over a row's entries."""

    def add(total: Array, columns: Array, values: Array) -> Array:
        # As scalars they stay in registers.
        terms = [value * found for value, found in zip(values, look_up(columns), strict=True)]
        return total + (sum(terms[::2]) + sum(terms[1::2]))

    return _fold_runs(table, row, add, jnp.zeros((), table.dtype), LONGEST_RUN)


def sparse_add(table: SparseRows, row: Array, total: Array, amount: Array, native: bool) -> Array:
    """total + outer(the row, amount), at the cost of the row's entries. `amount` is a vector."""

    def scatter(total: Array, columns: Array, values: Array) -> Array:
        return total.at[columns].add(values[:, None] * amount[None])

    def one_by_one(total: Array, columns: Array, values: Array) -> Array:
        for k in range(len(values)):
            total = put(total, columns[k], at(total, columns[k]) + values[k] * amount)
        return total

    add, run = (one_by_one, LONGEST_RUN) if native else (scatter, _SCATTERED)
    return _fold_runs(table, row, add, total, run, jnp.any(amount != 0))


def _fold_runs(
    table: SparseRows, row: Array, add: Term, total: Array, run: int, is_needed: Any = True
) -> Array:
    """Folds `add(total, columns, values)` over a row, `run` at a time, with zeros past its end."""
    start, stored, run = at(table.starts, row), len(table.values), min(run, len(table.values))
    end = start + jnp.where(is_needed, at(table.lengths, row), 0)
    # A table that has an owner for each such run has filled its rows with zeros already.
    has_zeros_stored = table.owners is not None and stored == run * len(table.owners)

    def visit(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        first, total = carry
        columns, values = (
            lax.dynamic_slice_in_dim(array, first, run, allow_negative_indices=False)
            for array in (table.columns, table.values)
        )
        if not has_zeros_stored:
            places = jnp.minimum(first, stored - run) + jnp.arange(run, dtype=first.dtype)
            values = jnp.where((first <= places) & (places < end), values, 0)
        # An unsigned index is clamped at one end only.
        return first + run, add(total, columns.astype(jnp.uint32), values)

    return lax.while_loop(lambda carry: carry[0] < end, visit, (start, total))[1]
