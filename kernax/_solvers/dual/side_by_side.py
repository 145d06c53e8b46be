"""Several blocks of the dual at once, since the pair steps of one fill only one multiprocessor.

The blocks are neighbourhoods, so they interact little. Each keeps its own sum, and a step length
for each makes up for the interaction that is left.
"""

import jax
import jax.numpy as jnp
from jax import Array

from kernax._data import batches
from kernax._linalg.products import dot
from kernax._operators import tiles
from kernax._operators.fused.formula import can_fuse
from kernax._operators.streamed import Streamed
from kernax._problem.dual import Dual
from kernax._problem.problem import Problem
from kernax._runtime import device
from kernax._solvers.dual.block import solve_block
from kernax._solvers.dual.pair_steps import Block

# On wider rows, the kernel values of the additional rounds cost more than the pair steps saved.
_MOST_FEATURES = 128
_SEARCH_STEPS = 6


def most_blocks(problem: Problem, block_size: int) -> int:
    gram, count = problem.gram, device.tuning().blocks
    is_cheap = (
        isinstance(gram, Streamed)
        and can_fuse(gram.kernel)
        and batches.is_plain(gram.sides)
        and tiles.width_of(gram) <= _MOST_FEATURES
    )
    is_large = len(problem.y) >= 4 * count * block_size
    return count if is_cheap and is_large and len(problem.prepared.totals) == 1 else 1


def blocks_in_use(dual: Dual, beta: Array, block_size: int, most: int) -> Array:
    """A power of two. Free variables that nearly fit in one block converge far sooner in one."""
    free = jnp.sum((dual.lower < beta) & (beta < dual.upper))
    count = jnp.int32(1)
    for power in range(1, most.bit_length()):
        count = jnp.where(free >= 0.75 * 2**power * block_size, 2**power, count)
    return count


def solve_side_by_side(
    kernel: Array, real: Array, curvature: Array, block: Block, count: int, tol: Array, gain: int
) -> tuple[Array, Array]:
    """`solve_block` for one prescribed sum, in `count` parts."""
    parts = _neighbourhoods(kernel, real, _is_worst_pair(block), count)
    own = jax.tree.map(lambda vector: vector[parts], (real, curvature, block))
    solve = jax.vmap(lambda *given: solve_block(*given, 1, tol, gain))  # type: ignore[call-arg]
    changes, indefinite = solve(kernel[parts[:, :, None], parts[:, None]], *own)
    directions = jnp.zeros((count, len(real)), kernel.dtype)
    directions = directions.at[jnp.arange(count)[:, None], parts].set(changes)
    gains = jnp.sum(directions * block.slope[None], 1)
    hessian = dot(dot(directions, kernel) + directions * curvature[None], directions.T)
    return jnp.sum(_step_lengths(gains, hessian)[:, None] * directions, 0), jnp.any(indefinite)


def _is_worst_pair(block: Block) -> Array:
    """These two share a block, or blocks that are each solved could all be stuck."""
    top = jnp.argmax(jnp.where(block.rise > 0, block.slope, -jnp.inf))
    bottom = jnp.argmin(jnp.where(block.fall < 0, block.slope, jnp.inf))
    slots = jnp.arange(len(block.slope))
    return (slots == top) | (slots == bottom)


def _neighbourhoods(kernel: Array, real: Array, together: Array, count: int) -> Array:
    """Halves the slots again and again, by which of two unlike ones each is more like.

    Empty slots go last, so the others fill as few blocks as they can.
    """
    parts = jnp.arange(len(kernel), dtype=jnp.int32)[None]

    def likeness(places: Array) -> Array:
        pivots = jnp.take_along_axis(parts, places[:, None], 1)
        return jnp.log(jnp.abs(kernel[pivots, parts]) + jnp.finfo(kernel.dtype).tiny)

    while len(parts) < count:
        first = likeness(jnp.argmax(real[parts], 1))
        second = likeness(jnp.argmin(jnp.where(real[parts], first, jnp.inf), 1))
        place = jnp.where(together[parts], -jnp.inf, first - second)
        order = jnp.argsort(jnp.where(real[parts], place, jnp.inf), 1)
        parts = jnp.take_along_axis(parts, order, 1).reshape(2 * len(parts), -1)
    return parts


def _step_lengths(gains: Array, hessian: Array) -> Array:
    """From 0 to 1, near the maximum of gains . t - t' hessian t / 2."""

    def slope(t: Array) -> Array:
        return gains - jnp.sum(hessian * t[None], 1)

    t = whole = jnp.ones_like(gains)
    bound = jnp.sum(jnp.abs(hessian), 1) + jnp.finfo(gains.dtype).tiny  # no step overshoots
    for _ in range(_SEARCH_STEPS):
        t = jnp.clip(t + slope(t) / bound, 0, 1)
    # Only a whole step puts variables on their bounds, which is worth half of the gain.
    return jnp.where(
        jnp.sum(whole * (gains + slope(whole))) >= jnp.sum(t * (gains + slope(t))) / 2, whole, t
    )
