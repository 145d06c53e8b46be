"""The dual by blocks of its worst violators."""

from typing import ClassVar, NamedTuple

import equinox as eqx
from jax import Array

from kernax._data.arguments import whole_number
from kernax._data.types import Scalar, Steps
from kernax._loop.iteration import Limits, SolverState
from kernax._operators.block_cache import BlockCache
from kernax._operators.row_cache import RowCache
from kernax._problem.dual import Dual, midpoint, moved
from kernax._problem.problem import Problem
from kernax._runtime import arrays
from kernax._runtime.arrays import xp
from kernax._runtime.programs import compile_ahead
from kernax._runtime.tracing import ceil_divide, next_power_of_two
from kernax._solvers.dual.base import DualSolver, Memory, growth
from kernax._solvers.dual.block import compile_block_ahead, solve_block
from kernax._solvers.dual.pair_steps import Block
from kernax._solvers.dual.shrinking import Shrinking
from kernax._solvers.dual.side_by_side import blocks_in_use, most_blocks, solve_side_by_side

_LEAST_SLOTS = 256


class _Own(NamedTuple):
    kept: Array
    shrinking: Shrinking | None = None
    cache: RowCache | BlockCache | None = None


class WorkingSet(DualSolver):
    """The dual in blocks, in bounded memory. The fastest way to one large SVM or SVR.

    A step keeps half of the last block, adds the worst violators, and makes pair steps on the
    block until its violation has fallen tenfold. On an NVIDIA GPU those run inside one kernel, and
    an H100 takes several blocks at once. It takes every built-in loss but `Logistic`.

    Args:
        tol: LIBSVM's optimality violation. None accepts 1e-3. It aims at 2.5e-4 if one block holds
            all variables, and where k(x, x) varies at 2e-5, or 1e-6 in float64.
        max_steps: The most blocks. None means 1,000 + 256 n / block_size.
        block_size: Variables in a block: a power of two from 8 to 2,048.

    References:
        Fan, Chen and Lin (2005), Working set selection using second order information for
        training support vector machines.

    >>> model = kx.svm(kx.Linear(), [[0], [1], [3], [4]], [-1, -1, 1, 1], solver=kx.WorkingSet())
    >>> model.support.tolist()
    [1, 2]
    """

    block_size: int = eqx.field(static=True)

    _is_serial: ClassVar[bool] = True
    _is_written_in_xp: ClassVar[bool] = True

    def __init__(
        self, *, tol: Scalar | None = None, max_steps: Steps | None = None, block_size: int = 1024
    ) -> None:
        super().__init__(tol=tol, max_steps=max_steps)  # type: ignore[arg-type]
        self.block_size = whole_number(block_size, "block_size")
        if block_size not in [2**power for power in range(3, 12)]:
            raise ValueError(f"block_size must be a power of two from 8 to 2048, got {block_size}.")

    def _limits(self, problem: Problem) -> Limits:
        blocks = len(problem.y) * 256 // self.block_size
        limits = self._violation_limits(problem, max_steps=1000 + blocks)
        if self.tol is None and problem.prepared.target.size < self.block_size:
            # On few rows a score may err by ten times the violation, and steps are cheap.
            return limits._replace(aim=xp.minimum(limits.aim, 2.5e-4))
        if not problem.gram._skips_rows:
            return limits
        # A check costs many of the last steps, and should not fail for a little rounding.
        return limits._replace(aim=0.8 * limits.aim)

    def _dense_rows(self) -> float:
        return self.block_size

    # A block lists places in the flattened beta. The place `beta.size` marks an empty slot.

    def _first_memory(self, problem: Problem, beta: Array) -> _Own:
        slots, count = most_blocks(problem, self.block_size) * self.block_size, len(problem.y)
        kept = xp.full(slots // 2, beta.size, xp.int32)
        if RowCache.suits(problem.gram):
            return _Own(kept, cache=RowCache(problem.gram))
        if not problem.gram._skips_rows or count < 4 * self.block_size:
            return _Own(kept)
        if not arrays.is_on_host():
            return _Own(kept, Shrinking.blank(problem.y))
        # The two slowest programs compile side by side.
        compile_block_ahead(self.block_size, problem.dtype, len(problem.prepared.totals))
        some = xp.arange(count) < 1024
        compile_ahead(problem.gram._sparse_product, some, some.astype(problem.dtype))
        return _Own(kept, Shrinking.blank(problem.y), BlockCache(problem.gram))

    def _fresh_scores(self, problem: Problem, state: SolverState) -> Array:
        may_stall = state.floor > self._limits(problem).tol
        coef, cache = xp.sum(state.memory.beta, 0), state.memory.own.cache
        if isinstance(cache, RowCache):
            return cache.product(coef, is_precise=bool(may_stall))
        return problem.gram._precise_scores(coef, may_stall)

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        state = super().refresh(problem, state)
        beta, (kept, shrinking, cache) = state.memory
        if shrinking is None:
            return state
        shrinking = shrinking.checked(problem.prepared, beta, state.scores)
        return state._replace(memory=Memory(beta, _Own(kept, shrinking, cache)))

    def step(self, problem: Problem, state: SolverState) -> SolverState:
        dual: Dual = problem.prepared
        (beta, (kept, shrinking, cache)), scores = state.memory, state.scores
        slope, tol = dual.slope(beta, scores), self._limits(problem).aim * dual.unit
        is_whole = beta.size < self.block_size
        active = None if shrinking is None else shrinking.active
        if is_whole:
            places = beta.size - xp.arange(self._slots(beta.size + 1), dtype=xp.int32)
            places = xp.where(places < 0, beta.size, places)
        else:
            places = self._next_places(dual, beta, slope, kept, active)

        rows, real, inside = places % len(scores), places < beta.size, places % beta.size
        old, lower, upper, own_slope, curvature, group = (
            xp.where(real, array.ravel()[inside], 0)
            for array in (beta, dual.lower, dual.upper, slope, dual.curvature, dual.group)
        )
        block = Block(own_slope, lower - old, upper - old, places, group)
        kernel = problem.gram.block(rows, rows)
        # A block that holds everything gains nothing by ending early, unless steps are counted.
        gain = 10_000 if is_whole and self.max_steps is None else 10
        parts = kernel, real, curvature, block
        if (blocks := len(places) // self.block_size) > 1:
            change, indefinite = solve_side_by_side(*parts, blocks, tol, gain)
        else:
            change, indefinite = solve_block(*parts, len(dual.totals), tol, gain)
        new = moved(old, change, lower, upper)
        beta = arrays.set_at(beta.ravel(), places, new).reshape(beta.shape)
        if not is_whole:
            kept = _worth_keeping(places, real, (lower < new) & (new < upper), new != old)
        if isinstance(cache, RowCache):
            scores = scores + cache.product(arrays.add_at(xp.zeros_like(scores), rows, new - old))
        elif shrinking is None:
            scores = scores + problem.gram._sum_rows(rows, new - old)
        else:
            change = arrays.add_at(xp.zeros_like(scores), rows, new - old)
            product = problem.gram._sparse_product if cache is None else cache.product
            scores, shrinking = shrinking.after(change, product, dual, beta, scores, tol)
        if dual.may_be_cone:
            factor = growth(dual, beta, scores)
            beta, scores = factor * beta, factor * scores
            shrinking = shrinking and shrinking._replace(pending=factor * shrinking.pending)
        memory, indefinite = (
            Memory(beta, _Own(kept, shrinking, cache)),
            state.indefinite | indefinite,
        )
        state = state._replace(memory=memory, scores=scores, indefinite=indefinite)
        return self._measured(dual, state, shrinking.active if shrinking else None)

    def _next_places(
        self, dual: Dual, beta: Array, slope: Array, kept: Array, active: Array | None
    ) -> Array:
        slots, in_use = xp.arange(len(kept)), len(kept)
        if (most := 2 * len(kept) // self.block_size) > 1:
            in_use = self.block_size // 2 * blocks_in_use(dual, beta, self.block_size, most)  # type: ignore[assignment]
        is_kept = slots > len(kept) - in_use  # `solve_block` wants an empty first slot
        is_kept = is_kept if active is None else is_kept & active[kept % beta.shape[1]]
        kept = xp.where(is_kept, kept, beta.size)
        new = _worst_violators(dual, beta, slope, kept, active)
        return xp.concatenate(
            [kept, new if most == 1 else xp.where(slots < in_use, new, beta.size)]
        )

    def _slots(self, needed: int) -> int:
        """The host adds empty slots, so that one program solves the blocks of many sizes."""
        if not arrays.is_on_host():
            return needed
        return min(max(next_power_of_two(needed), _LEAST_SLOTS), self.block_size)


def _worth_keeping(places: Array, real: Array, is_free: Array, has_moved: Array) -> Array:
    """The half of a block that is likeliest to move again, the least likely first."""
    newness = xp.arange(len(places), dtype=xp.float32) / (2 * len(places))
    rank = xp.where(is_free, 2 + newness, newness)
    rank = xp.where(real, xp.where(has_moved, rank + 1, rank), -1)
    return places[arrays.top_k(rank, len(places) // 2)[1]][::-1]


def _worst_violators(
    dual: Dual, beta: Array, slope: Array, kept: Array, active: Array | None
) -> Array:
    """As many new places as `kept` has: half that want to rise, half that want to fall."""
    can_rise, can_fall = dual.movable(beta, active)
    pull = slope - dual.by_group(midpoint(*dual.extremes(slope, can_rise, can_fall)))
    rising = can_rise & (~can_fall | (pull > 0))  # a free variable joins one side only
    is_new = arrays.set_at(xp.ones(beta.size, bool), kept, False).reshape(beta.shape)
    wishes = (is_new & rising, pull), (is_new & can_fall & ~rising, -pull)
    urge = xp.stack([xp.where(wants, size, -xp.inf).ravel() for wants, size in wishes])
    values, places = _nearly_top(urge, len(kept) // 2)
    return xp.where(values > -xp.inf, places, beta.size).T.ravel()


def _nearly_top(values: Array, count: int) -> tuple[Array, Array]:
    """`top_k` of each row among the maxima of strided bins, which spares a long sort."""
    bins, width = 8 * count, values.shape[1]
    if width <= 2 * bins:
        return arrays.top_k(values, count)
    depth = ceil_divide(width, bins)
    filler = xp.full((len(values), depth * bins - width), -xp.inf, values.dtype)
    binned = xp.concatenate([values, filler], 1).reshape(-1, depth, bins)
    top, chosen = arrays.top_k(xp.max(binned, 1), count)
    levels = xp.argmax(xp.take_along_axis(binned, chosen[:, None], 2), 1).astype(xp.int32)
    return top, levels * bins + chosen
