"""The exact projection onto a box and a prescribed sum."""

from typing import NamedTuple

from jax import Array

from kernax._runtime import arrays
from kernax._runtime.arrays import xp

_MAX_STEPS = 100


class _Search(NamedTuple):
    shift: Array
    low: Array
    high: Array
    steps: Array
    done: Array


def project(
    point: Array, lower: Array, upper: Array, total: Array | float, *, rate: Array | float = 1.0
) -> tuple[Array, Array]:
    """The nearest x to `point` with lower <= x <= upper and sum(x) = total, and its shift.

    The answer is clip(point - shift * rate), which is nearest in the norm sum(x^2 / rate).
    Its sum is piecewise linear in the shift, so Newton's method ends on the exact root once it
    reaches the right piece. Bounds may be infinite.
    """
    eps = xp.finfo(point.dtype).eps
    movable = lower < upper
    # An entry lies strictly inside its bounds while enters < shift < leaves.
    enters, leaves = (point - upper) / rate, (point - lower) / rate

    def clipped(shift: Array) -> Array:
        return xp.clip(point - shift * rate, lower, upper)

    def step(search: _Search) -> _Search:
        shift, x = search.shift, clipped(search.shift)
        excess = xp.sum(x) - total
        rightward = excess > 0
        low, high = xp.where(rightward, shift, search.low), xp.where(rightward, search.high, shift)
        moving = xp.where(
            rightward, (enters <= shift) & (shift < leaves), (enters < shift) & (shift <= leaves)
        )
        slope = xp.sum(xp.where(moving, rate, 0).astype(point.dtype))
        # On a flat piece, go to where the next entry starts to move.
        next_kink = xp.where(
            rightward,
            xp.min(xp.where(movable & (enters > shift), enters, xp.inf)),
            xp.max(xp.where(movable & (leaves < shift), leaves, -xp.inf)),
        )
        newton = xp.where(slope > 0, shift + excess / xp.where(slope > 0, slope, 1), next_kink)
        proposal = xp.where((low < newton) & (newton < high), newton, (low + high) / 2)
        is_off = xp.abs(excess) > 2 * eps * xp.sum(xp.abs(x))
        done = ~(is_off & (newton != shift) & (low < proposal) & (proposal < high))
        return _Search(xp.where(done, shift, proposal), low, high, search.steps + 1, done)

    infinity = xp.array(xp.inf, point.dtype)
    start = _Search(xp.zeros_like(infinity), -infinity, infinity, xp.int32(0), xp.array(False))
    shift = arrays.while_loop(lambda s: ~s.done & (s.steps < _MAX_STEPS), step, start).shift
    return clipped(shift), shift
