"""Multisets of keys, and the inner products of their counts."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._data.arguments import require_indexable
from kernax._data.ragged import Indexed
from kernax._linalg.hashing import scrambled
from kernax._runtime import device
from kernax._runtime.native import gather
from kernax._runtime.tracing import ceil_divide

_RUN = 8
_GROUP = 128


class Bags(Indexed):
    """Item i has `runs[i]` rows of `columns` and `counts`, from `starts[i]` on. Row 0 is empty."""

    columns: Array
    counts: Array
    starts: Array
    runs: Array
    squared_norms: Array
    width: int = eqx.field(static=True)


def count_keys(classes: Sequence[tuple[Array, Array]], dtype: Any) -> Bags:
    """From keys (items, length, 2) with their masks."""
    lengths = np.concatenate([np.full(len(mask), mask.shape[1]) for _, mask in classes])
    items, size = len(lengths), int(lengths.sum())
    require_indexable(2 * size + _RUN * items, "slots for parts", "The batch", "Use fewer rows.")
    # XLA would work out all that follows from a constant while it compiles, and far more slowly.
    offsets = lax.optimization_barrier(jnp.asarray(np.cumsum(lengths) - lengths, jnp.int32))
    owner = jnp.cumsum(jnp.zeros(size, jnp.int32).at[offsets[1:]].set(1))
    is_real = jnp.concatenate([mask.ravel() for _, mask in classes])
    keys = jnp.concatenate([keys.reshape(-1, 2) for keys, _ in classes])
    columns = 1 + _first_equal(keys, is_real)
    firsts = _first_equal(jnp.stack([columns, owner], 1).astype(jnp.uint32), is_real)
    counts = jnp.zeros(size, jnp.int32).at[firsts].add(is_real.astype(jnp.int32))

    is_kept = (counts > 0).astype(jnp.int32)
    before = jnp.cumsum(is_kept) - is_kept
    runs = ceil_divide(jnp.zeros(items, jnp.int32).at[owner].add(is_kept), _RUN)
    starts, room = 1 + jnp.cumsum(runs) - runs, (1 + size // _RUN + items) * _RUN
    places = jnp.where(counts > 0, before + (starts * _RUN - before[offsets])[owner], room)

    def packed(values: Array) -> Array:
        return jnp.zeros(room, values.dtype).at[places].set(values, mode="drop").reshape(-1, _RUN)

    counts = counts.astype(dtype)
    norms = jnp.zeros(items, dtype).at[owner].add(counts**2)
    members = jnp.arange(items, dtype=jnp.int32)
    return Bags(members, packed(columns), packed(counts), starts, runs, norms, size + 1)


def _first_equal(keys: Array, is_real: Array) -> Array:
    """The index of the first equal key, by a hash table, since XLA sorts slowly on a CPU.

    In each round the first key in a slot takes it. Those that differ try again, with a new hash.
    """
    size = len(keys)
    index = jnp.arange(size, dtype=jnp.int32)

    def claim(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        firsts, is_open, salt = carry
        slots = scrambled(keys + salt)[:, 0] % np.uint32(2 * size)
        slots = jnp.where(is_open, slots.astype(jnp.int32), 0)
        owners = jnp.full(2 * size, size - 1, jnp.int32)
        found = gather(owners.at[slots].min(jnp.where(is_open, index, size)), slots)
        is_equal = is_open & jnp.all(gather(keys, found) == keys, 1)
        return jnp.where(is_equal, found, firsts), is_open & ~is_equal, salt + 1

    start = index, is_real, jnp.uint32(0)
    return lax.while_loop(lambda carry: jnp.any(carry[1]), claim, start)[0]


def shared_counts(a: Bags, b: Bags) -> Array:
    """The inner product for every pair of rows. The work follows the entries, not the longest row.

    A window of b's entries becomes a small dense table, in which all of a's look themselves up.
    """
    if a.shape < b.shape:
        return shared_counts(b, a).T
    (height,), (width,), dtype = a.shape, b.shape, a.counts.dtype
    group, typical = min(_GROUP, width), ceil_divide(len(a.counts), len(a.runs))
    window = min(group * typical, 2048)
    chunk = min(max(device.tuning().tile_entries // 8 // group, 1), height * typical)
    a_ends, b_ends = (jnp.cumsum(side.runs[side.members]) for side in (a, b))

    def entries(side: Bags, ends: Array, first: Array, size: int, stop: Array) -> tuple[Array, ...]:
        numbers = first + jnp.arange(size, dtype=jnp.int32)
        rows = jnp.minimum(jnp.searchsorted(ends, numbers, side="right"), len(ends) - 1)
        item = side.members[rows]
        end = side.starts[item] + side.runs[item]
        at = jnp.where(numbers < stop, end + numbers - ends[rows], 0)
        return rows, side.columns[at], side.counts[at]

    def add_window(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        products, slot_of, first = carry
        low = jnp.minimum(jnp.searchsorted(b_ends, first, side="right"), width - group)
        stop = jnp.minimum(first + window, b_ends[low + group - 1])
        rows, columns, counts = entries(b, b_ends, first, window, stop)
        own_slots = 1 + jnp.arange(columns.size, dtype=jnp.int32).reshape(columns.shape)
        slot_of = slot_of.at[columns].set(own_slots)
        table = jnp.zeros((columns.size + 1, group), dtype)
        table = table.at[slot_of[columns], (rows - low)[:, None]].add(counts, mode="drop")

        def add_chunk(number: Array, sums: Array) -> Array:
            rows, columns, counts = entries(a, a_ends, number * chunk, chunk, a_ends[-1])
            slots = gather(slot_of, columns)
            terms = sum(counts[:, k, None] * gather(table, slots[:, k]) for k in range(_RUN))
            return sums.at[rows].add(terms, indices_are_sorted=True)

        corner = jnp.zeros_like(low), low
        sums = lax.dynamic_slice(products, corner, (height, group))
        sums = lax.fori_loop(jnp.int32(0), ceil_divide(a_ends[-1], chunk), add_chunk, sums)
        return lax.dynamic_update_slice(products, sums, corner), slot_of.at[columns].set(0), stop

    start = jnp.zeros((height, width), dtype), jnp.zeros(a.width, jnp.int32), jnp.int32(0)
    return lax.while_loop(lambda carry: carry[2] < b_ends[-1], add_window, start)[0]
