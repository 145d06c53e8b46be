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
from kernax._solvers.dual.base import DualSolver, Memory, growth
from kernax._solvers.dual.block import compile_block_ahead, solve_block
from kernax._solvers.dual.fixed_blocks import FixedBlocks
from kernax._solvers.dual.growing_blocks import GrowingBlocks
from kernax._solvers.dual.pair_steps import Block
from kernax._solvers.dual.shrinking import Shrinking
from kernax._solvers.dual.side_by_side import solve_side_by_side

# On fewer rows than this many blocks, shrinking does not pay.
FEW_BLOCKS = 4


class _Own(NamedTuple):
    blocks: FixedBlocks | GrowingBlocks
    shrinking: Shrinking | None = None
    rows: RowCache | None = None

    @property
    def cache(self) -> GrowingBlocks | RowCache | None:
        """What holds rows of K, and so is the quickest way to a product."""
        has_all = isinstance(self.blocks, GrowingBlocks) and self.blocks.is_whole
        return self.blocks if has_all else self.rows  # type: ignore[return-value]


class WorkingSet(DualSolver):
    """The dual in blocks, in bounded memory. The fastest way to one large SVM or SVR.

    A step keeps half of the last block, adds the worst violators, and makes pair steps on the
    block until its violation has fallen tenfold. In an eager fit on a CPU, the block grows to keep
    the variables that are between their bounds. On an NVIDIA GPU the pair steps run inside one
    kernel, and an H100 takes several blocks at once. It takes every built-in loss but `Logistic`.

    Args:
        tol: LIBSVM's optimality violation. None accepts 1e-3. It aims at 2.5e-4 on fewer variables
            than `block_size`, and where k(x, x) varies at 2e-5, or 1e-6 in float64.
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
        gram, size, few = problem.gram, self.block_size, FEW_BLOCKS * self.block_size
        rows = RowCache(gram) if RowCache.suits(gram) else None
        shrinks = rows is None and gram._skips_rows and len(problem.y) >= few
        shrinking = Shrinking.blank(problem.y) if shrinks else None
        if not (arrays.is_on_host() and native.available()):
            return _Own(FixedBlocks.first(problem, beta, size), shrinking, rows)
        blocks = GrowingBlocks(problem, beta, size, few)
        if shrinks:  # the two slowest programs compile side by side
            compile_block_ahead(blocks, len(problem.prepared.totals))
            some = xp.arange(len(problem.y)) < 1024
            compile_ahead(gram._sparse_product, some, some.astype(problem.dtype))
        return _Own(blocks, shrinking, rows)

    def _fresh_scores(self, problem: Problem, state: SolverState) -> Array:
        may_stall = state.floor > self._limits(problem).tol
        coef, cache = xp.sum(state.memory.beta, 0), state.memory.own.cache
        if cache is not None:  # the floor comes from the diagonal, which bounds only a valid K
            return cache.product(coef, is_precise=bool(may_stall) or not problem.gram._is_valid)
        return problem.gram._precise_scores(coef, may_stall)

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        state = super().refresh(problem, state)
        beta, own = state.memory
        if own.shrinking is None:
            return state
        shrinking = own.shrinking.checked(problem.prepared, beta, state.scores)
        return state._replace(memory=Memory(beta, own._replace(shrinking=shrinking)))

    def step(self, problem: Problem, state: SolverState) -> SolverState:
        dual, gram, (old, own), scores = problem.prepared, problem.gram, state.memory, state.scores
        shrinking, tol = own.shrinking, self._limits(problem).aim * dual.unit
        beta, blocks, rows, indefinite = self._in_next_block(problem, old, scores, own, tol)
        change = xp.sum(beta - old, 0)
        if shrinking is not None:
            holds = isinstance(blocks, GrowingBlocks)
            product = blocks.sparse_product if holds else gram._sparse_product  # type: ignore[union-attr]
            scores, shrinking = shrinking.after(change, product, dual, beta, scores, tol)
        elif own.cache is not None:
            scores = scores + own.cache.product(change)
        else:
            scores = scores + gram._sum_rows(*rows)
        if dual.may_be_cone:
            factor = growth(dual, beta, scores)
            beta, scores = factor * beta, factor * scores
            shrinking = shrinking and shrinking._replace(pending=factor * shrinking.pending)
        memory, indefinite = (
            Memory(beta, _Own(blocks, shrinking, own.rows)),
            state.indefinite | indefinite,
        )
        state = state._replace(memory=memory, scores=scores, indefinite=indefinite)
        return self._measured(dual, state, shrinking and shrinking.active)

    def _in_next_block(
        self, problem: Problem, beta: Array, scores: Array, own: _Own, tol: Array
    ) -> tuple[Array, FixedBlocks | GrowingBlocks, tuple[Array, Array], Array]:
        """The new beta and blocks, the block's rows with their change, and if K is indefinite."""
        dual: Dual = problem.prepared
        blocks, slope = own.blocks, dual.slope(beta, scores)
        kernel: Any
        places, kernel = blocks.next(problem, beta, slope, own.shrinking and own.shrinking.active)
        real, inside = places < beta.size, places % beta.size
        old, lower, upper, own_slope, curvature, group = (
            xp.where(real, array.ravel()[inside], 0)
            for array in (beta, dual.lower, dual.upper, slope, dual.curvature, dual.group)
        )
        parts = kernel, real, curvature, Block(own_slope, lower - old, upper - old, places, group)
        # A block that holds everything gains nothing by ending early, unless steps are counted.
        gain = 10_000 if blocks.is_whole and self.max_steps is None else 10
        if blocks.side_by_side > 1:
            change, indefinite = solve_side_by_side(*parts, blocks.side_by_side, tol, gain)
        else:
            change, indefinite = solve_block(*parts, len(dual.totals), tol, gain)
        new = moved(old, change, lower, upper)
        beta = arrays.set_at(beta.ravel(), places, new).reshape(beta.shape)
        blocks = blocks.after(places, real, (lower < new) & (new < upper), new != old)
        return beta, blocks, (places % len(scores), new - old), indefinite
