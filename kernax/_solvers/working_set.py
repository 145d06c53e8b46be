"""The dual by blocks of its worst violators."""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from kernax._arguments import whole_number
from kernax._solvers.base import NEGATIVE_CURVATURE, Limits, Problem, SolverState
from kernax._solvers.dual import (
    Dual,
    DualSolver,
    Memory,
    growth,
    midpoint,
    moved,
)
from kernax._solvers.pair_route import run_pair_steps
from kernax._solvers.pair_steps import Block
from kernax._solvers.shrinking import Rest
from kernax._tracing import ceil_divide


class _Own(NamedTuple):
    kept: Array
    rest: Rest | None


class WorkingSet(DualSolver):
    """The dual in blocks, without storing K. The fastest way to one large SVM or SVR.

    A step keeps half of the last block, adds the worst violators, and makes pair steps on the
    block until its violation has fallen tenfold. On a Hopper GPU those run inside one kernel.

    Args:
        tol: LIBSVM's optimality violation. The default is 1e-3. Where k(x, x) varies, it aims
            at 2e-5, and accepts 1e-3 if it gets no further.
        max_steps: The most blocks. The default is 1,000 + n / 4.
        block_size: Variables in a block: a power of two from 8 to 2,048.
    """

    block_size: int = eqx.field(static=True)

    _is_serial: ClassVar[bool] = True

    def __init__(self, *, tol: Any = None, max_steps: Any = None, block_size: int = 1024) -> None:
        super().__init__(tol=tol, max_steps=max_steps)
        self.block_size = whole_number(block_size, "block_size")
        if block_size not in [2**power for power in range(3, 12)]:
            raise ValueError(f"block_size must be a power of two from 8 to 2048, got {block_size}.")

    def _limits(self, problem: Problem) -> Limits:
        blocks = len(problem.y) * 256 // self.block_size
        return self._violation_limits(problem, max_steps=1000 + blocks)

    def _dense_rows(self) -> float:
        return self.block_size

    # A block lists places in the flattened beta. The place `beta.size` marks an empty slot.

    def _first_memory(self, problem: Problem, beta: Array) -> _Own:
        kept, count = jnp.full(self.block_size // 2, beta.size, jnp.int32), len(problem.y)
        if not problem.gram._skips_rows or count < 4 * self.block_size:
            return _Own(kept, None)
        return _Own(kept, Rest.begin(problem.prepared, beta, jnp.zeros_like(problem.y)))

    def _fresh_scores(self, problem: Problem, state: SolverState) -> Array:
        may_stall = state.floor > self._limits(problem).tol
        return problem.gram._precise_scores(jnp.sum(state.memory.beta, 0), may_stall)

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        state = super().refresh(problem, state)
        beta, (kept, rest) = state.memory
        if rest is None:
            return state
        assert state.scores is not None
        rest = Rest.begin(problem.prepared, beta, state.scores)
        return state._replace(memory=Memory(beta, _Own(kept, rest)))

    def step(self, problem: Problem, state: SolverState) -> SolverState:
        dual: Dual = problem.prepared
        (beta, (kept, rest)), scores = state.memory, state.scores
        assert scores is not None
        slope, tol = dual.slope(beta, scores), self._limits(problem).aim * dual.unit
        is_whole = beta.size < self.block_size
        if is_whole:
            places = jnp.minimum(jnp.arange(beta.size + 1, dtype=jnp.int32), beta.size)[::-1]
        else:
            kept = kept.at[0].set(beta.size)  # `_solve_block` wants an empty first slot
            if rest is not None:
                kept = jnp.where(rest.awake[kept % len(scores)], kept, beta.size)
            fresh = _worst_violators(dual, beta, slope, kept, _awake(rest))
            places = jnp.concatenate([kept, fresh])

        def at(array: Array) -> Array:
            return array.ravel().at[places].get(mode="fill", fill_value=0)

        rows, real = places % len(scores), places < beta.size
        kernel = jnp.where(real[:, None] & real[None], problem.gram.block(rows, rows), 0)
        old, lower, upper = at(beta), at(dual.lower), at(dual.upper)
        block = Block(at(slope), lower - old, upper - old, places, at(dual.group))
        change, indefinite = _solve_block(kernel, at(dual.curvature), block, tol, len(dual.totals))
        new = moved(old, change, lower, upper)
        beta = beta.ravel().at[places].set(new, mode="drop").reshape(beta.shape)
        if not is_whole:
            kept = _worth_keeping(places, real, (lower < new) & (new < upper), new != old)
        if rest is None:
            scores = scores + problem.gram._sum_rows(rows, new - old)
        else:
            change = jnp.zeros_like(scores).at[rows].add(new - old)
            scores, rest = rest.after(change, problem.gram, dual, beta, scores, tol)
        factor = growth(dual, beta, scores)
        rest = rest and rest._replace(owed=factor * rest.owed)
        state = state._replace(indefinite=state.indefinite | indefinite)
        memory = Memory(factor * beta, _Own(kept, rest))
        return self._measured(dual, state, memory, factor * scores, awake=_awake(rest))


def _awake(rest: Rest | None) -> Any:
    return True if rest is None else rest.awake[None]


def _worth_keeping(places: Array, real: Array, is_free: Array, has_moved: Array) -> Array:
    """The half of a block that is likeliest to move again, the least likely first."""
    newness = jnp.linspace(0, 0.5, len(places), dtype=jnp.float32)
    rank = jnp.where(is_free, 2 + newness, newness)
    rank = jnp.where(real, jnp.where(has_moved, rank + 1, rank), -1)
    return places[lax.top_k(rank, len(places) // 2)[1]][::-1]


def _worst_violators(dual: Dual, beta: Array, slope: Array, kept: Array, awake: Any) -> Array:
    """As many new places as `kept` has: half that want to rise, half that want to fall."""
    can_rise, can_fall = awake & (beta < dual.upper), awake & (beta > dual.lower)
    pull = slope - dual.by_group(midpoint(*dual.extremes(slope, can_rise, can_fall)))
    rising = can_rise & (~can_fall | (pull > 0))  # a free variable joins one side only
    urge = jnp.stack(
        [jnp.where(rising, pull, -jnp.inf), jnp.where(can_fall & ~rising, -pull, -jnp.inf)]
    )
    urge = urge.reshape(2, -1).at[:, kept].set(-jnp.inf, mode="drop")
    values, places = _nearly_top(urge, len(kept) // 2)
    return jnp.where(values > -jnp.inf, places, beta.size).T.ravel()


def _nearly_top(values: Array, count: int) -> tuple[Array, Array]:
    """`top_k` of each row among the maxima of strided bins, which spares a long sort."""
    bins, width = 8 * count, values.shape[1]
    if width <= 2 * bins:
        return lax.top_k(values, count)
    depth = ceil_divide(width, bins)
    padded = jnp.pad(values, ((0, 0), (0, depth * bins - width)), constant_values=-jnp.inf)
    binned = padded.reshape(-1, depth, bins)
    top, chosen = lax.top_k(jnp.max(binned, 1), count)
    levels = jnp.take_along_axis(jnp.argmax(binned, 1).astype(jnp.int32), chosen, 1)
    return top, levels * bins + chosen


def _solve_block(
    kernel: Array, curvature: Array, block: Block, tol: Array, groups: int
) -> tuple[Array, Array]:
    """The change in the block, and whether a pair in it has negative curvature."""
    size, dtype = len(kernel), kernel.dtype
    eps, diagonal = jnp.finfo(dtype).eps, jnp.diagonal(kernel)
    scale = jnp.abs(diagonal)[:, None] + jnp.abs(diagonal)[None]
    distances = diagonal[:, None] + diagonal[None] - 2 * kernel
    movable = block.fall < block.rise
    if groups == 0:
        # Without a prescribed sum, the empty first slot takes up the difference. A pair step
        # with it is then a step in one coordinate.
        block = block._replace(
            fall=block.fall.at[0].set(-jnp.inf), rise=block.rise.at[0].set(jnp.inf)
        )
        movable = movable.at[0].set(True)
    negative = distances < -NEGATIVE_CURVATURE * eps * scale
    indefinite = jnp.any(negative & movable[:, None] & movable[None])
    index = jnp.arange(size, dtype=f"int{8 * dtype.itemsize}")
    distances = jnp.maximum(distances + curvature[:, None] + curvature[None], eps * scale + 1e-18)
    distances = jnp.where(index[:, None] == index[None], eps * scale + 1e-18, distances)

    slope, violation = block.slope, jnp.zeros((), dtype)
    for g in range(max(groups, 1)):
        member = block.group == g
        top = jnp.max(jnp.where(member & (block.rise > 0), block.slope, -jnp.inf))
        bottom = jnp.min(jnp.where(member & (block.fall < 0), block.slope, jnp.inf))
        slope = jnp.where(member, slope - midpoint(top, bottom), slope)
        violation = jnp.maximum(violation, top - bottom)
    target = jnp.maximum(violation / 10, jnp.minimum(tol, violation) / 2)
    block = block._replace(slope=slope, position=index)
    return run_pair_steps(distances, block, target, groups), indefinite
