"""Matrix products at the full precision of their type, on every device."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._data import batches
from kernax._data.computed import ComputedRows
from kernax._data.sparse import SparseRows
from kernax._linalg import blas
from kernax._runtime import device
from kernax._runtime.arrays import Record, is_array, xp
from kernax._runtime.tracing import in_any_lane

Table = Array | SparseRows
Features = Table | ComputedRows

_STRANDS = 13  # odd, so that no SIMD lane meets one strand only


def dot(a: Array, b: Array) -> Array:
    """`a @ b`. By default an accelerator would round float32 operands to 11 bits or fewer."""
    return blas.dot(a, b)


@contextlib.contextmanager
def at_full_precision() -> Iterator[None]:
    """Gives the products in a user's code the precision of `dot`, unless the user has set one."""
    chosen = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    with jax.default_matmul_precision(chosen or "highest"):
        yield


def contract(tile: Array, matrix: Array) -> Array:
    """`dot`, for a tile that was just computed: XLA fuses a sum with that work, and a dot not."""
    if matrix.shape[1] == 1:
        return jnp.sum(tile * matrix.T, 1, keepdims=True)
    return dot(tile, matrix)


def add_compensated(sums: tuple[Array, Array], term: Array) -> tuple[Array, Array]:
    """Adds to a running total, and beside it collects exactly what the addition rounds off."""
    total, lost = sums
    new = total + term
    kept = new - total
    return new, lost + lax.stop_gradient((total - (new - kept)) + (term - kept))


def interleaved(count: int) -> Array:
    """An order of the rows in which neighbours come from far apart."""
    index, whole = xp.arange(count, dtype=xp.int32), count // _STRANDS * _STRANDS
    return xp.concatenate(
        [index[:whole].reshape(_STRANDS, whole // _STRANDS).T.ravel(), index[whole:]]
    )


def nonzero_first(matrix: Array, late: Array | None = None) -> tuple[Array, Array]:
    """An order that puts the nonzero rows first, and their number. `vmap` lanes share both.

    It also interleaves the rows. Data sorted by class would have all its positive coefficients
    first, and partial sums far larger than the result. The mask `late` goes last among the nonzero.
    """
    index, mixed = jnp.arange(len(matrix), dtype=jnp.int32), interleaved(len(matrix))
    nonzero = in_any_lane(jnp.any(lax.stop_gradient(matrix).astype(bool), 1))[mixed]
    seen = jnp.cumsum(nonzero, dtype=jnp.int32)
    places = jnp.where(nonzero, seen - 1, seen[-1] + index - seen)
    if late is not None:
        late = nonzero & in_any_lane(late)[mixed]
        put_off = jnp.cumsum(late, dtype=jnp.int32)
        places = jnp.where(late, seen[-1] - put_off, jnp.where(nonzero, places - put_off, places))
    return jnp.zeros_like(index).at[places].set(mixed, unique_indices=True), seen[-1]


def precise_dot(a: Array, b: Array, largest: Array) -> Array:
    """`a @ b` with some tens of times less rounding in its sums. `largest` bounds |a|.

    The leading bits of both sides lie on grids so coarse that their products add up exactly.
    Only the small remainder is rounded.
    """
    bits = jnp.finfo(a.dtype).nmant
    a_bits = max((bits - len(b).bit_length()) // 2 + 1, 1)

    b_high = _on_grid(b, jnp.sum(jnp.abs(b), 0, keepdims=True), bits - a_bits)

    def rows(tile: Array) -> Array:
        high = _on_grid(tile, largest, a_bits)
        return contract(high, b_high) + (contract(high, b - b_high) + contract(tile - high, b))

    return batches.map_tiles(rows, a, max(device.tuning().tile_entries // len(b), 64))


def wide_dot(a: Any, b: Any) -> Any:
    """`a @ b` on the host, in float64, with only a few rows of `a` widened at a time."""
    b, rows = b.astype(np.float64, copy=False), max(2**16 // len(b), 1)
    return np.concatenate(
        [dot(a[first : first + rows].astype(np.float64), b) for first in range(0, len(a), rows)]
    )


def precise_contract(tile: Array, column: Array, largest: Array) -> Array:
    """`contract` with one column, whose sums round next to nothing. `largest` bounds |tile|."""
    terms = tile * column.T
    high = _on_grid(terms, largest * jnp.sum(jnp.abs(column)), jnp.finfo(tile.dtype).nmant)
    return jnp.sum(high, 1, keepdims=True) + jnp.sum(terms - high, 1, keepdims=True)


def _on_grid(value: Array, bound: Array, kept_bits: int) -> Array:
    limits, bound = jnp.finfo(bound.dtype), lax.stop_gradient(bound)
    bits = lax.bitcast_convert_type(bound, f"int{limits.bits}")
    power = lax.bitcast_convert_type(bits >> limits.nmant << limits.nmant, bound.dtype)
    step = jnp.maximum(power * 2.0 ** (1 - kept_bits), 2.0**-100)
    return jnp.round(value * (1 / step)) * step


def matmul(table: Features, matrix: Array) -> Array:
    return dot(table, matrix) if is_array(table) else table.matmul(matrix)


def transposed_matmul(table: Features, matrix: Array) -> Array:
    return dot(matrix.T, table).T if is_array(table) else table.transposed_matmul(matrix)


def squared_norms(table: Features) -> Array:
    if isinstance(table, ComputedRows):
        rows = batches.rows_at_once(table.shape[1])
        return batches.map_tiles(lambda tile: squared_norms(batches.densify(tile)), table, rows)
    return table.squared_norms() if isinstance(table, SparseRows) else xp.sum(table * table, 1)


def weighted_squares(table: Features, weights: Array) -> Array:
    """The weighted sum of squares of each column. For computed rows, an estimate."""
    if isinstance(table, ComputedRows):
        return jnp.sum(weights) * jnp.mean(table.sample() ** 2, 0)
    if isinstance(table, SparseRows):
        return table.map_values(jnp.square).transposed_matmul(weights[:, None])[:, 0]
    return xp.sum(weights[:, None] * table * table, 0)


class Operand(Record):
    """Rows made ready for `inner`.

    On a GPU each float32 is split into two float16 halves, which keep 22 of its 24 bits. Three
    products of halves then run on tensor cores, several times faster than one in float32.
    """

    rows: Table
    halves: Array | None = None
    unit: Array | None = None
    """The power of two that each row was divided by, to bring it into float16's range."""


def operand(rows: Table, *, rescale: bool = True) -> Operand:
    """Without `rescale`, the caller must deal with the infinities of entries above 65,504."""
    if isinstance(rows, SparseRows) or rows.dtype != jnp.float32 or not device.tuning().split:
        return Operand(rows)
    unit = None
    if rescale:
        exponent = jnp.frexp(jnp.max(jnp.abs(lax.stop_gradient(rows)), 1))[1]
        unit = power_of_two(exponent - 8)
        rows = rows / unit[:, None]
    padded = jnp.pad(lax.stop_gradient(rows), ((0, 0), (0, -rows.shape[1] % 8)))
    low, high = halves(padded)
    return Operand(rows, jnp.hstack([low, high, high]), unit)


def halves(values: Array) -> tuple[Array, Array]:
    """The low and the high float16 half."""
    # XLA would remove a plain round trip through float16.
    high = lax.reduce_precision(values, exponent_bits=5, mantissa_bits=10)
    return (values - high).astype(jnp.float16), high.astype(jnp.float16)


def power_of_two(exponent: Array) -> Array:
    """Exact, and within a range where the product of two does not underflow."""
    return lax.bitcast_convert_type((jnp.clip(exponent, -60, 120) + 127) << 23, jnp.float32)


def inner(a: Operand, b: Operand) -> Array:
    """The dot product of every row of `a` with every row of `b`."""
    if isinstance(a.rows, SparseRows) and isinstance(b.rows, SparseRows):
        if batches.size(a) < batches.size(b):  # only the second side is put into tables
            return inner(b, a).T
        return a.rows.pair_sums(b.rows, lambda mine, theirs, _: mine * theirs)
    assert isinstance(a.rows, Array)
    assert isinstance(b.rows, Array)
    if a.halves is None:
        return dot(a.rows, b.rows.T)
    product = _split_inner(a.rows, b.rows, a.halves, b.halves)
    return product if a.unit is None or b.unit is None else product * jnp.outer(a.unit, b.unit)


@jax.custom_jvp
def _split_inner(_a: Array, _b: Array, a_halves: Any, b_halves: Any) -> Array:
    # Pairs (low, high, high) with (high, low, high). The small terms come first, because
    # tensor cores truncate their running sum.
    low, high, _ = jnp.split(b_halves, 3, axis=1)
    # The halves are exact as they are, whatever precision the caller has set for products.
    options: dict[str, Any] = {"precision": "default", "preferred_element_type": jnp.float32}
    return jnp.matmul(a_halves, jnp.hstack([high, low, high]).T, **options)


@_split_inner.defjvp
def _split_inner_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (a, b, *_), (a_dot, b_dot, *_) = primals, tangents
    return _split_inner(*primals), dot(a_dot, b.T) + dot(a, b_dot.T)
