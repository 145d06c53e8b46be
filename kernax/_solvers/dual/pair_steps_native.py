"""The pair steps as one piece of machine code on a CPU, for `native.run`.

The size of the block is a value, not a shape, so one program serves all. A step is two passes over
the block, a chunk at a time, and each pass reads one row of K that is not yet in the cache.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from kernax._problem.problem import NEGATIVE_CURVATURE
from kernax._runtime.native import at, put
from kernax._runtime.tracing import next_power_of_two
from kernax._solvers.dual.pair_steps import LARGE_BLOCK, OVERSHOOT, Block, index_type

CHUNK = 128
_LANES = 16
_STEPS_PER_CHECK = 16
# Beyond four for each slot. They take about as long as the choice of another block.
_MORE_STEPS = 2048


class Square(NamedTuple):
    """K plus the curvature on its diagonal, for a block, in memory that may be far larger."""

    flat: Any
    stride: Array
    size: Array
    """A multiple of `CHUNK`. The vectors of the block may be longer."""
    checked: Array
    """The rows before this one need no search for negative curvature."""

    @classmethod
    def of(cls, kernel: Array, curvature: Array) -> Self:
        own = jnp.arange(len(kernel), dtype=jnp.int32)
        matrix = jnp.pad(kernel.at[own, own].add(curvature), (0, -len(kernel) % CHUNK))
        size = jnp.array(len(matrix), index_type(kernel.dtype))
        return cls(matrix.ravel(), size, size, 0 * size)


class _Slots(NamedTuple):
    """One slot or a chunk of them, so that a formula is written once for both."""

    first: Array
    is_chunk: bool = False

    def of(self, vector: Array, offset: Any = 0) -> Array:
        if not self.is_chunk:
            return at(vector, offset + self.first)
        first = offset + self.first
        return lax.dynamic_slice_in_dim(vector, first, CHUNK, allow_negative_indices=False)


class _Pair(NamedTuple):
    """A step that is chosen and not yet taken. XLA would copy a vector that is read first."""

    i: Array
    j: Array
    move: Array
    raised: Array
    lowered: Array


class _Iterate(NamedTuple):
    change: Array
    slope: Array
    shifts: tuple[Array, ...]
    """To take off each group's slopes. Near zero, they keep their digits and suit `_keys`."""
    pair: _Pair


def solve_natively(
    square: Square, diagonal: Array, curvature: Array, block: Block, target: Array, groups: int
) -> tuple[Array, Array]:
    """As `pair_steps`, and whether a pair has negative curvature."""
    loop, budget = _Loop(square, diagonal, block, groups), 4 * square.size + _MORE_STEPS

    def steps(_: Array, now: _Iterate) -> _Iterate:
        return functools.reduce(loop.step, range(groups), now)

    def sweep(state: tuple[_Iterate, Array, Array]) -> tuple[_Iterate, Array, Array]:
        now = lax.fori_loop(0, _STEPS_PER_CHECK, steps, state[0])
        worst = functools.reduce(jnp.maximum, (loop.violation(now, g) for g in range(groups)))
        return now, worst, state[2] + _STEPS_PER_CHECK

    zero, first = jnp.zeros((), diagonal.dtype), block.position[0]
    no_pair = _Pair(first, first, zero, zero, zero)
    start = _Iterate(jnp.zeros_like(diagonal), block.slope, (zero,) * groups, no_pair)
    end, *_ = lax.while_loop(
        lambda s: (s[1] > target) & (s[2] < budget), sweep, (start, zero + jnp.inf, 0 * budget)
    )
    return end.change, loop.has_negative_pair(curvature)


class _Loop(NamedTuple):
    square: Square
    diagonal: Array
    block: Block
    groups: int

    def step(self, now: _Iterate, group: int) -> _Iterate:
        """Takes the pair that is waiting, and chooses the next in this group."""
        now, i = self._moved(now, group)
        top = self._rising(now, group, _Slots(i))
        least = 2 * jnp.finfo(top.dtype).eps * jnp.abs(at(self.diagonal, i)) + 1e-18

        def drop_and_ideal(slots: _Slots) -> tuple[Array, Array]:
            drop = _at_least(top - self._falling(now, group, slots), 0)
            return drop, drop / _at_least(self._bend(i, slots), least)

        def gains(chunk: _Slots) -> Array:
            return self._keys(jnp.multiply(*drop_and_ideal(chunk)), chunk)

        j = self._largest(gains, self._lowest_key) & self._place_mask
        rise, fall = at(self.block.rise, i), at(self.block.fall, j)
        headroom, legroom = rise - at(now.change, i), at(now.change, j) - fall
        ideal = drop_and_ideal(_Slots(j))[1]
        ideal = jnp.where(self.square.size >= LARGE_BLOCK, OVERSHOOT * ideal, ideal)
        move = jnp.minimum(ideal, jnp.minimum(headroom, legroom))
        raised = jnp.where(move >= headroom, rise, at(now.change, i) + move)
        lowered = jnp.where(move >= legroom, fall, at(now.change, j) - move)
        # The nearer of the two, since a huge one would round the others away.
        shift = jnp.where(move > 0, jnp.clip(0, at(now.slope, j), top), 0)
        shifts = *now.shifts[:group], shift, *now.shifts[group + 1 :]
        return now._replace(shifts=shifts, pair=_Pair(i, j, move, raised, lowered))

    def _moved(self, now: _Iterate, group: int) -> tuple[_Iterate, Array]:
        """After its pair, and the steepest variable of the group that can rise."""
        i, j, move, raised, lowered = now.pair
        now = now._replace(change=put(put(now.change, i, raised), j, lowered))

        def update(chunk: _Slots, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            new = chunk.of(carry[0]) - jnp.where(self._is_in(group, chunk), now.shifts[group], 0)
            new -= move * (self._row(i, chunk) - self._row(j, chunk))
            slope = lax.dynamic_update_slice_in_dim(
                carry[0], new, chunk.first, 0, allow_negative_indices=False
            )
            keys = self._keys(self._rising(now._replace(slope=slope), group, chunk), chunk)
            # With this flip, the order of the integers is that of the floats below zero too.
            keys = jnp.where(keys < 0, keys ^ (~self._lowest_key & ~self._place_mask), keys)
            return slope, jnp.maximum(carry[1], keys)

        slope, keys = self._fold(update, (now.slope, jnp.full(CHUNK, self._lowest_key)))
        return now._replace(slope=slope), _folded_max(keys) & self._place_mask

    def violation(self, now: _Iterate, group: int) -> Array:
        least = jnp.array(-jnp.inf, now.slope.dtype)
        top = self._largest(lambda chunk: self._rising(now, group, chunk), least)
        return top + self._largest(lambda chunk: -self._falling(now, group, chunk), least)

    def has_negative_pair(self, curvature: Array) -> Array:
        _, fall, rise, position, _ = self.block
        eps = NEGATIVE_CURVATURE * jnp.finfo(fall.dtype).eps

        def in_row(i: Array, is_found: Array) -> Array:
            def flags(chunk: _Slots) -> Array:
                bend = self._bend(i, chunk) - (at(curvature, i) + chunk.of(curvature))
                size = jnp.abs(at(self.diagonal, i)) + jnp.abs(chunk.of(self.diagonal))
                is_other = (chunk.of(fall) < chunk.of(rise)) & (chunk.of(position) != i)
                return (is_other & (bend < -eps * size)).astype(position.dtype)

            can_move = at(fall, i) < at(rise, i)
            return is_found | (can_move & (self._largest(flags, position[0]) > 0))

        return lax.fori_loop(self.square.checked, self.square.size, in_row, False)

    def _row(self, i: Array, slots: _Slots) -> Array:
        return slots.of(self.square.flat, i * self.square.stride)

    def _bend(self, i: Array, slots: _Slots) -> Array:
        return at(self.diagonal, i) + slots.of(self.diagonal) - 2 * self._row(i, slots)

    def _is_in(self, group: int, slots: _Slots) -> Any:
        return self.groups < 2 or slots.of(self.block.group) == group

    def _rising(self, now: _Iterate, group: int, slots: _Slots) -> Array:
        can_rise = self._is_in(group, slots) & (slots.of(now.change) < slots.of(self.block.rise))
        return jnp.where(can_rise, slots.of(now.slope), -jnp.inf)

    def _falling(self, now: _Iterate, group: int, slots: _Slots) -> Array:
        can_fall = self._is_in(group, slots) & (slots.of(now.change) > slots.of(self.block.fall))
        return jnp.where(can_fall, slots.of(now.slope), jnp.inf)

    def _keys(self, values: Array, chunk: _Slots) -> Array:
        """The bits of the values with their place in the lowest, so that a maximum finds both."""
        bits = lax.bitcast_convert_type(values, self.block.position.dtype)
        return (bits & ~self._place_mask) | (self.block.position[:CHUNK] + chunk.first)

    @property
    def _place_mask(self) -> int:
        return next_power_of_two(len(self.diagonal)) - 1

    @property
    def _lowest_key(self) -> Array:
        return jnp.array(jnp.iinfo(self.block.position.dtype).min, self.block.position.dtype)

    def _fold(self, visit: Callable[[_Slots, Any], Any], carry: Any) -> Any:
        count = self.square.size // CHUNK
        return lax.fori_loop(
            0 * count, count, lambda k, c: visit(_Slots(k * CHUNK, True), c), carry
        )

    def _largest(self, of_chunk: Callable[[_Slots], Array], least: Array) -> Array:
        start = jnp.full(CHUNK, least)
        return _folded_max(
            self._fold(lambda chunk, most: jnp.maximum(most, of_chunk(chunk)), start)
        )


def _at_least(values: Array, least: Any) -> Array:
    """One instruction, where `maximum` takes three to pass on NaN."""
    return jnp.where(values > least, values, least)


def _folded_max(vector: Array) -> Array:
    """XLA vectorises a maximum of slices, and not a reduction."""
    return jnp.max(
        lax.optimization_barrier(functools.reduce(lax.max, jnp.split(vector, CHUNK // _LANES)))
    )
