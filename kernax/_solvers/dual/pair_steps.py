"""The inner loop of `WorkingSet`: second-order pair steps on one block of the dual.

The same code runs in XLA and in a Mosaic GPU kernel, so it keeps to what both have.
A step is three reductions, since on a GPU their latency is most of its time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_HUGE = 1e30
_STEPS_PER_CHECK = 8
OVERSHOOT, LARGE_BLOCK = 1.4, 1024
"""Many coupled variables settle sooner if each step goes past its optimum. A few do not."""


class Block(NamedTuple):
    """Variables that may each change by `fall` <= 0 up to `rise` >= 0, at a constant sum."""

    slope: Array
    fall: Array
    rise: Array
    position: Array
    """0, 1, 2, ..., in an integer type as wide as the floats."""
    group: Array


def index_type(dtype: Any) -> str:
    return f"int{8 * dtype.itemsize}"


def solve_in_xla(distances: Array, block: Block, target: Array, groups: int) -> Array:
    return pair_steps(
        lambda i: lax.dynamic_index_in_dim(distances, i, keepdims=False), block, target, groups
    )


def pair_steps(row: Callable[[Array], Array], block: Block, target: Array, groups: int) -> Array:
    """The change that brings the block's violation down to `target`, within a budget of steps.

    `row(i)` gives the curvatures K_ii + K_jj - 2 K_ij for all j. They are enough: two rows of K
    differ from two of these by a constant, and a pair step sees only differences of slopes.
    """
    _, fall, rise, index, group = block
    size = index.shape[0]
    index_mask = (1 << (size - 1).bit_length()) - 1
    members = [None] if groups < 2 else [group == g for g in range(groups)]

    def among(member: Any, mask: Array) -> Array:
        return mask if member is None else mask & member

    def to_bits(value: Array) -> Array:
        return lax.bitcast_convert_type(value, index.dtype)

    def to_float(bits: Array) -> Array:
        return lax.bitcast_convert_type(bits, fall.dtype)

    def ordered(bits: Array) -> Array:
        """Makes integer order agree with float order below zero too. It is its own inverse."""
        return jnp.where(bits < 0, bits ^ jnp.iinfo(index.dtype).max, bits)

    def best(bits: Array) -> tuple[Array, Array]:
        """The maximum, rounded down, and its place: the index rides in the lowest bits."""
        key = jnp.max((bits & ~index_mask) | index)
        return key & ~index_mask, key & index_mask

    def step(member: Any, change: Array, slope: Array) -> tuple[Array, Array]:
        rising = jnp.where(among(member, change < rise), slope, -_HUGE)
        top_bits, i = best(ordered(to_bits(rising)))
        top, row_i = to_float(ordered(top_bits)), row(i)
        drop = jnp.where(among(member, change > fall), jnp.maximum(top - slope, 0.0), 0.0)
        ideal = (OVERSHOOT * drop if size >= LARGE_BLOCK else drop) / row_i
        _, j = best(to_bits(drop * ideal))
        at_i, at_j, headroom, legroom = index == i, index == j, rise - change, change - fall
        room = jnp.where(at_j, jnp.minimum(ideal, legroom), jnp.where(at_i, headroom, _HUGE))
        move = jnp.min(room)
        raised = jnp.where(move >= headroom, rise, change + move)
        lowered = jnp.where(move >= legroom, fall, change - move)
        change = jnp.where(at_j, lowered, jnp.where(at_i, raised, change))
        # Keeping the top near zero leaves the bits above the index enough precision.
        recentred = slope - jnp.where(top > -_HUGE / 2, top, 0.0)
        slope = recentred if member is None else jnp.where(member, recentred, slope)
        return change, slope + (0.5 * move) * (row_i - row(j))

    def steps(_: Any, iterate: tuple[Array, Array]) -> tuple[Array, Array]:
        for member in members:
            iterate = step(member, *iterate)
        return iterate

    def violation(change: Array, slope: Array) -> Array:
        worst = jnp.zeros((), slope.dtype)
        for member in members:
            top = jnp.max(jnp.where(among(member, change < rise), slope, -_HUGE))
            bottom = -jnp.max(jnp.where(among(member, change > fall), -slope, -_HUGE))
            worst = jnp.maximum(worst, top - bottom)
        return worst

    def sweep(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        change, slope = lax.fori_loop(0, _STEPS_PER_CHECK, steps, state[:2])
        return change, slope, violation(change, slope), state[3] + _STEPS_PER_CHECK

    budget, unchanged = max(4 * size, 256), jnp.minimum(rise, 0.0)
    start = (unchanged, block.slope, violation(unchanged, block.slope), jnp.int32(0))
    return lax.while_loop(lambda s: (s[2] > target) & (s[3] < budget), sweep, start)[0]
