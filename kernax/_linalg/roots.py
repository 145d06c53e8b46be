"""Roots of increasing functions, many at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax._tracing import where_tree

_MAX_STEPS = 200
# The search for a bracket ends this many times `scale` from its start.
_FARTHEST = 1e18


class _Search(NamedTuple):
    x: Array
    low: Array
    high: Array
    reach: Array
    """The longest step while there is no bracket."""
    last_step: Array
    overflowed: Array
    """Whether the bracket's outer end is a NaN, and so no proof of a root."""
    done: Array


def increasing_root(fn: Callable[[Array], Array], start: Array, scale: Any) -> Array:
    """Where `fn` crosses zero, entry by entry, or the infinity towards which it falls short.

    `fn` may have flat parts and jumps, and may overflow far out. Newton's steps give way to
    bisection whenever they stop shrinking. `scale` is the likely distance to the root.
    """
    eps = float(jnp.finfo(start.dtype).eps)
    scale = jnp.full_like(start, jnp.where(scale > 0, scale, 1))

    def step(carry: tuple[_Search, Array]) -> tuple[_Search, Array]:
        old, steps = carry
        x, size = old.x, jnp.abs(old.x) + scale
        value, slope = jax.jvp(fn, (x,), (jnp.ones_like(x),))
        is_nan = jnp.isnan(value)
        below = jnp.where(is_nan, x < start, value < 0)
        low, high = jnp.where(below, x, old.low), jnp.where(below, old.high, x)
        overflowed = jnp.where(below == (x < start), is_nan, old.overflowed)
        bracketed = high - low < jnp.inf

        length = jnp.where((slope > 0) & (slope < jnp.inf), jnp.abs(value / slope), jnp.inf)
        towards = jnp.where(below, 1, -1).astype(x.dtype)
        is_last = length <= eps**0.75 * size
        limit = jnp.minimum(old.last_step / 2, jnp.where(bracketed, high - low, old.reach))
        fallback = jnp.where(bracketed, (high - low) / 2, old.reach)
        length = jnp.where(is_last | (length < limit), length, fallback)
        length = jnp.where(value == 0, 0, length)

        found, closed = is_last | (value == 0), high - low <= 2 * eps * size
        lost = ~found & jnp.where(bracketed, closed & overflowed, old.reach > _FARTHEST * scale)
        x = jnp.where(lost, jnp.where(x < start, -jnp.inf, jnp.inf), x + towards * length)
        x = jnp.where(is_nan & (steps == 0), jnp.nan, x)
        done = found | closed | ~jnp.isfinite(x)
        new = _Search(x, low, high, 4 * old.reach, length, overflowed, done)
        return where_tree(old.done, old, new), steps + 1

    infinity, no = jnp.full_like(scale, jnp.inf), jnp.zeros(start.shape, bool)
    first = _Search(start, -infinity, infinity, scale, infinity, no, no), jnp.int32(0)
    return lax.while_loop(lambda c: ~jnp.all(c[0].done) & (c[1] < _MAX_STEPS), step, first)[0].x
