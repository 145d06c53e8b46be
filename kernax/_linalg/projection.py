"""The exact projection onto a box and a prescribed sum."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_MAX_STEPS = 100


class _Search(NamedTuple):
    shift: Array
    low: Array
    high: Array
    steps: Array
    done: Array


def project(
    point: Array,
    lower: Array,
    upper: Array,
    total: Array | float,
    *,
    rate: Array | float = 1.0,
) -> tuple[Array, Array]:
    """The nearest x to `point` with lower <= x <= upper and sum(x) = total, and its shift.

    The answer is clip(point - shift * rate), which is nearest in the norm sum(x^2 / rate).
    Its sum is piecewise linear in the shift, so Newton's method ends on the exact root once it
    reaches the right piece. Bounds may be infinite.
    """
    eps = jnp.finfo(point.dtype).eps
    movable = lower < upper
    # An entry lies strictly inside its bounds while enters < shift < leaves.
    enters, leaves = (point - upper) / rate, (point - lower) / rate

    def clipped(shift: Array) -> Array:
        return jnp.clip(point - shift * rate, lower, upper)

    def step(search: _Search) -> _Search:
        shift, x = search.shift, clipped(search.shift)
        excess = jnp.sum(x) - total
        rightward = excess > 0
        low, high = (
            jnp.where(rightward, shift, search.low),
            jnp.where(rightward, search.high, shift),
        )
        moving = jnp.where(
            rightward, (enters <= shift) & (shift < leaves), (enters < shift) & (shift <= leaves)
        )
        slope = jnp.sum(jnp.where(moving, rate, 0).astype(point.dtype))
        # On a flat piece, go to where the next entry starts to move.
        next_kink = jnp.where(
            rightward,
            jnp.min(jnp.where(movable & (enters > shift), enters, jnp.inf)),
            jnp.max(jnp.where(movable & (leaves < shift), leaves, -jnp.inf)),
        )
        newton = jnp.where(slope > 0, shift + excess / jnp.where(slope > 0, slope, 1), next_kink)
        proposal = jnp.where((low < newton) & (newton < high), newton, (low + high) / 2)
        done = (
            ~(jnp.abs(excess) > 2 * eps * jnp.sum(jnp.abs(x)))
            | (newton == shift)
            | ~((low < proposal) & (proposal < high))
        )
        return _Search(jnp.where(done, shift, proposal), low, high, search.steps + 1, done)

    infinity = jnp.array(jnp.inf, point.dtype)
    start = _Search(jnp.zeros_like(infinity), -infinity, infinity, jnp.int32(0), jnp.bool(0))
    shift = lax.while_loop(lambda s: ~s.done & (s.steps < _MAX_STEPS), step, start).shift
    return clipped(shift), shift
