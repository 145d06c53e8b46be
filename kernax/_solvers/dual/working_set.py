"""The dual by blocks of its worst violators."""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
from jax import Array

from kernax._data.arguments import whole_number
from kernax._data.types import Scalar, Steps
from kernax._loop.iteration import Limits, SolverState
from kernax._operators.row_cache import RowCache
from kernax._problem.dual import Dual, moved
from kernax._problem.problem import Problem
from kernax._runtime import arrays, native
from kernax._runtime.arrays import xp
from kernax._runtime.programs import compile_ahead
from kernax._runtime.tracing import next_power_of_two
from kernax._solvers.dual.base import DualSolver, Memory, growth
from kernax._solvers.dual.block import compile_block_ahead, solve_block
from kernax._solvers.dual.pair_steps import Block
from kernax._solvers.dual.selection import worst_violators, worth_keeping
from kernax._solvers.dual.shrinking import Shrinking
from kernax._solvers.dual.side_by_side import blocks_in_use, most_blocks, solve_side_by_side
from kernax._solvers.dual.stored_block import StoredBlock

_LEAST_SLOTS = 256
# Where rows of K are kept, more steps cost little, and a large block would double the memory.
_GROWTH, _GROWTH_BESIDE_ROWS = 8, 2


class _Own(NamedTuple):
    kept: Array
    shrinking: Shrinking | None = None
    cache: RowCache | None = None
    stored: StoredBlock | None = None


class WorkingSet(DualSolver):
    """The dual in blocks, in bounded memory. The fastest way to one large SVM or SVR.

    A step keeps half of the last block, adds the worst violators, and makes pair steps on the
    block until its violation has fallen tenfold. In an eager fit on a CPU, the block grows to keep
    the variables that are between their bounds. On an NVIDIA GPU the pair steps run inside one
    kernel, and an H100 takes several blocks at once. It takes every built-in loss but `Logistic`.

    Args:
        tol: LIBSVM's optimality violation. None accepts 1e-3. It aims at 2.5e-4 if one block holds
            all variables, and where k(x, x) varies at 2e-5, or 1e-6 in float64.
        max_steps: The most blocks. None means 1,000 + 256 n / block_size.
        block_size: Variables in a block: a power of two from 8 to 2,048. A block that grows
            has up to eight times as many, and at most 8,192.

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

    def _first_memory(self, problem: Problem, beta: Array) -> _Own:
        dual, gram, count = problem.prepared, problem.gram, len(problem.y)
        slots = most_blocks(problem, self.block_size) * self.block_size
        own = _Own(xp.full(slots // 2, beta.size, xp.int32))
        keeps_rows = RowCache.suits(gram)
        if arrays.is_on_host() and native.available():
            factor = _GROWTH_BESIDE_ROWS if keeps_rows else _GROWTH
            stored = StoredBlock(gram, dual.curvature.ravel(), self.block_size, factor)
            free = xp.flatnonzero((dual.lower < beta) & (beta < dual.upper))
            own = _Own(free[: stored.kept_count(len(free))], stored=stored)
        if keeps_rows:
            return own._replace(cache=RowCache(gram))
        if not gram._skips_rows or count < 4 * self.block_size:
            return own
        if own.stored is not None:  # the two slowest programs compile side by side
            compile_block_ahead(own.stored, len(dual.totals))
            some = xp.arange(count) < 1024
            compile_ahead(gram._sparse_product, some, some.astype(problem.dtype))
        return own._replace(shrinking=Shrinking.blank(problem.y))

    def _fresh_scores(self, problem: Problem, state: SolverState) -> Array:
        may_stall = state.floor > self._limits(problem).tol
        coef, cache = xp.sum(state.memory.beta, 0), state.memory.own.cache
        if cache is not None:
            return cache.product(coef, is_precise=bool(may_stall))
        return problem.gram._precise_scores(coef, may_stall)

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        state = super().refresh(problem, state)
        beta, own = state.memory
        if own.shrinking is None:
            return state
        shrinking = own.shrinking.checked(problem.prepared, beta, state.scores)
        return state._replace(memory=Memory(beta, own._replace(shrinking=shrinking)))

    def step(self, problem: Problem, state: SolverState) -> SolverState:
        dual: Dual = problem.prepared
        (beta, own), scores = state.memory, state.scores
        slope, tol = dual.slope(beta, scores), self._limits(problem).aim * dual.unit
        places, is_whole = self._next_places(dual, beta, slope, own), beta.size < self.block_size
        blocks = 1 if own.stored else len(places) // self.block_size
        places, kernel = own.stored.holding(places) if own.stored else (places, None)

        rows, real, inside = places % len(scores), places < beta.size, places % beta.size
        old, lower, upper, own_slope, curvature, group = (
            xp.where(real, array.ravel()[inside], 0)
            for array in (beta, dual.lower, dual.upper, slope, dual.curvature, dual.group)
        )
        block = Block(own_slope, lower - old, upper - old, places, group)
        # A block that holds everything gains nothing by ending early, unless steps are counted.
        gain = 10_000 if is_whole and self.max_steps is None else 10
        parts: tuple[Any, Array, Array, Block]
        parts = kernel or problem.gram.block(rows, rows), real, curvature, block
        if blocks > 1:
            change, indefinite = solve_side_by_side(*parts, blocks, tol, gain)
        else:
            change, indefinite = solve_block(*parts, len(dual.totals), tol, gain)
        new = moved(old, change, lower, upper)
        beta = arrays.set_at(beta.ravel(), places, new).reshape(beta.shape)
        if not is_whole:
            is_free = (lower < new) & (new < upper)
            count = own.stored.kept_count(xp.sum(is_free)) if own.stored else len(own.kept)
            kept = worth_keeping(places, real, is_free, new != old, min(count, len(places)))
            own = own._replace(kept=kept)

        shrinking, gram = own.shrinking, problem.gram
        if own.cache is None and shrinking is None:
            scores = scores + gram._sum_rows(rows, new - old)
        elif shrinking is None:
            scores = scores + own.cache.product(
                arrays.add_at(xp.zeros_like(scores), rows, new - old)
            )
        else:
            change = arrays.add_at(xp.zeros_like(scores), rows, new - old)
            scores, shrinking = shrinking.after(
                change, gram._sparse_product, dual, beta, scores, tol
            )
        if dual.may_be_cone:
            factor = growth(dual, beta, scores)
            beta, scores = factor * beta, factor * scores
            shrinking = shrinking and shrinking._replace(pending=factor * shrinking.pending)
        memory = Memory(beta, own._replace(shrinking=shrinking))
        state = state._replace(
            memory=memory, scores=scores, indefinite=state.indefinite | indefinite
        )
        return self._measured(dual, state, shrinking.active if shrinking else None)

    def _next_places(self, dual: Dual, beta: Array, slope: Array, own: _Own) -> Array:
        if beta.size < self.block_size:
            places = beta.size - xp.arange(self._slots(beta.size + 1), dtype=xp.int32)
            return xp.where(places < 0, beta.size, places)
        kept, active = own.kept, own.shrinking.active if own.shrinking else None
        kept = kept if active is None else xp.where(active[kept % beta.shape[1]], kept, beta.size)
        if own.stored:
            count = own.stored.new_count(len(kept))
            return xp.concatenate([kept, worst_violators(dual, beta, slope, kept, active, count)])
        slots, in_use = xp.arange(len(kept)), len(kept)
        if (most := 2 * len(kept) // self.block_size) > 1:
            in_use = self.block_size // 2 * blocks_in_use(dual, beta, self.block_size, most)  # type: ignore[assignment]
        # `solve_block` wants an empty first slot.
        kept = xp.where(slots > len(kept) - in_use, kept, beta.size)
        new = worst_violators(dual, beta, slope, kept, active, len(kept))
        return xp.concatenate(
            [kept, new if most == 1 else xp.where(slots < in_use, new, beta.size)]
        )

    def _slots(self, needed: int) -> int:
        """The host adds empty slots, so that one program solves the blocks of many sizes."""
        if not arrays.is_on_host():
            return needed
        return min(max(next_power_of_two(needed), _LEAST_SLOTS), self.block_size)
