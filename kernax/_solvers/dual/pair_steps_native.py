"""The pair steps as one piece of machine code on a CPU, for `native.run`.

The size of the block is a value, not a shape, so one program serves all. A step is two passes over
the block, a chunk at a time, and each pass reads one row of K that is not yet in the cache.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from kernax._problem.problem import NEGATIVE_CURVATURE
from kernax._runtime.native import at, put
from kernax._solvers.dual.pair_steps import HUGE, Block, step_budget

CHUNK = 128
_LANES = 16
_STEPS_PER_CHECK = 16


class Square(NamedTuple):
    """K plus the curvature on its diagonal, for a block, in memory that may be far larger."""

    flat: Any
    stride: Array
    size: Array
    """A multiple of `CHUNK`. The vectors of the block may be longer."""
    checked: Array
    """The rows before this one need no search for negative curvature."""


class _Pair(NamedTuple):
    """A step that is chosen and not yet taken. XLA would copy a vector that is read first."""

    i: Array
    j: Array
    move: Array
    raised: Array
    lowered: Array


def solve_natively(
    square: Square, diagonal: Array, curvature: Array, block: Block, target: Array, groups: int
) -> tuple[Array, Array]:
    """As `pair_steps`, and whether a pair has negative curvature."""
    slope, fall, rise, index, group = block
    chunks, index_mask = square.size // CHUNK, (1 << (len(slope) - 1).bit_length()) - 1
    eps, integers = jnp.finfo(slope.dtype).eps, jnp.iinfo(index.dtype)

    def row(i: Array, read: Callable[..., Array], first: Array) -> Array:
        return read(square.flat, i * square.stride + first)

    def bend(i: Array, read: Callable[..., Array], first: Array) -> Array:
        return at(diagonal, i) + read(diagonal, first) - 2 * row(i, read, first)

    def among(g: int, mask: Array, read: Callable[..., Array], first: Array) -> Array:
        return mask if groups < 2 else mask & (read(group, first) == g)

    def rising(g: int, change: Array, slope: Array, read: Any, first: Array) -> Array:
        can_rise = among(g, read(change, first) < read(rise, first), read, first)
        return jnp.where(can_rise, read(slope, first), -HUGE)

    def falling(g: int, change: Array, slope: Array, read: Any, first: Array) -> Array:
        can_fall = among(g, read(change, first) > read(fall, first), read, first)
        return jnp.where(can_fall, read(slope, first), HUGE)

    def keys(values: Array, first: Array, *, is_signed: bool = False) -> Array:
        """Integers in the order of the values, with the place in their lowest bits."""
        bits = lax.bitcast_convert_type(values, index.dtype)
        bits = jnp.where(bits < 0, bits ^ integers.max, bits) if is_signed else bits
        return (bits & ~index_mask) | (index[:CHUNK] + first)

    def largest(of_chunk: Callable[[Array], Array], least: Array) -> Array:
        def fold(k: Array, most: Array) -> Array:
            return jnp.maximum(most, of_chunk(k * CHUNK))

        return _folded_max(lax.fori_loop(0 * chunks, chunks, fold, jnp.full(CHUNK, least)))

    def step(g: int, change: Array, slope: Array, level: Array, last: _Pair) -> tuple[Any, ...]:
        change = put(put(change, last.i, last.raised), last.j, last.lowered)

        def update(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (slope, best), first = carry, k * CHUNK
            # Keeping the top near zero leaves the bits above the place enough precision.
            shift = level if groups < 2 else jnp.where(_chunk(group, first) == g, level, 0)
            difference = row(last.i, _chunk, first) - row(last.j, _chunk, first)
            new = _chunk(slope, first) - shift - last.move * difference
            slope = lax.dynamic_update_slice_in_dim(
                slope, new, first, 0, allow_negative_indices=False
            )
            own = keys(rising(g, change, slope, _chunk, first), first, is_signed=True)
            return slope, jnp.maximum(best, own)

        lowest = jnp.array(integers.min, index.dtype)
        slope, best = lax.fori_loop(0 * chunks, chunks, update, (slope, jnp.full(CHUNK, lowest)))
        i = _folded_max(best) & index_mask
        top, least = rising(g, change, slope, at, i), 2 * eps * jnp.abs(at(diagonal, i)) + 1e-18

        def drop_and_ideal(read: Any, first: Array) -> tuple[Array, Array]:
            drop = _at_least(top - falling(g, change, slope, read, first), 0)
            return drop, drop / _at_least(bend(i, read, first), least)

        j = largest(lambda first: keys(jnp.multiply(*drop_and_ideal(_chunk, first)), first), lowest)
        j = j & index_mask
        headroom, legroom = at(rise, i) - at(change, i), at(change, j) - at(fall, j)
        move = jnp.minimum(drop_and_ideal(at, j)[1], jnp.minimum(headroom, legroom))
        raised = jnp.where(move >= headroom, at(rise, i), at(change, i) + move)
        lowered = jnp.where(move >= legroom, at(fall, j), at(change, j) - move)
        return change, slope, jnp.where(top > -HUGE, top, 0), _Pair(i, j, move, raised, lowered)

    def steps(_: Array, iterate: tuple[Any, ...]) -> tuple[Any, ...]:
        change, slope, levels, pair = iterate
        for g in range(groups):
            change, slope, level, pair = step(g, change, slope, levels[g], pair)
            levels = (*levels[:g], level, *levels[g + 1 :])
        return change, slope, levels, pair

    def violation(g: int, change: Array, slope: Array) -> Array:
        least = jnp.array(-HUGE, slope.dtype)
        top = largest(lambda first: rising(g, change, slope, _chunk, first), least)
        return top + largest(lambda first: -falling(g, change, slope, _chunk, first), least)

    def sweep(state: tuple[Any, ...]) -> tuple[Any, ...]:
        change, slope, *_ = iterate = lax.fori_loop(0, _STEPS_PER_CHECK, steps, state[0])
        worst = functools.reduce(jnp.maximum, (violation(g, change, slope) for g in range(groups)))
        return iterate, worst, state[2] + _STEPS_PER_CHECK

    def has_negative_pair(i: Array, is_found: Array) -> Array:
        def shortfall(first: Array) -> Array:
            added = at(curvature, i) + _chunk(curvature, first)
            rounding = eps * (jnp.abs(at(diagonal, i)) + jnp.abs(_chunk(diagonal, first)))
            is_negative = bend(i, _chunk, first) - added < -NEGATIVE_CURVATURE * rounding
            is_other = (_chunk(fall, first) < _chunk(rise, first)) & (_chunk(index, first) != i)
            return (is_negative & is_other).astype(index.dtype)

        return is_found | ((largest(shortfall, index[0]) > 0) & (at(fall, i) < at(rise, i)))

    zero, budget = jnp.zeros((), slope.dtype), step_budget(square.size)
    iterate = (
        jnp.zeros_like(slope),
        slope,
        (zero,) * groups,
        _Pair(index[0], index[0], zero, zero, zero),
    )
    start = iterate, zero + jnp.inf, 0 * budget
    change = lax.while_loop(lambda s: (s[1] > target) & (s[2] < budget), sweep, start)[0][0]
    return change, lax.fori_loop(square.checked, square.size, has_negative_pair, False)


def _chunk(vector: Array, first: Array) -> Array:
    return lax.dynamic_slice_in_dim(vector, first, CHUNK, allow_negative_indices=False)


def _at_least(values: Array, least: Any) -> Array:
    """One instruction, where `maximum` takes three to pass on NaN."""
    return jnp.where(values > least, values, least)


def _folded_max(vector: Array) -> Array:
    """XLA vectorises a maximum of slices, and not a reduction."""
    return jnp.max(
        lax.optimization_barrier(functools.reduce(lax.max, jnp.split(vector, CHUNK // _LANES)))
    )
