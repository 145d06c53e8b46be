"""The dual quadratic program, and what its two solvers share."""

import abc
from typing import Any, ClassVar, NamedTuple

from jax import Array

from kernax._data.parametric import is_built_in
from kernax._loop.iteration import Limits, SolverState
from kernax._losses.piecewise import Piecewise
from kernax._problem.dual import Dual, midpoint
from kernax._problem.problem import STIFF_REG, Problem
from kernax._runtime.arrays import xp
from kernax._runtime.status import Status
from kernax._runtime.tolerances import tolerances
from kernax._solvers.base import Accuracy, Solver

# The violation bounds errors at the margin, and a kernel that grows with x magnifies them away from
# it. Such a K also tends to have low rank, where slow progress looks like a stall.
_UNEVEN_AIM = 2e-5
_UNEVEN_PATIENCE = 100


class Memory(NamedTuple):
    beta: Array
    own: Any


class DualSolver(Solver):
    """A solver of `Dual`. Its error is LIBSVM's optimality violation."""

    _keeps_dual_feasible: ClassVar[bool] = True
    _accuracy: ClassVar[Accuracy] = "violation"

    def check(self, problem: Problem) -> None:
        self._require_one_target(problem)
        if not isinstance(problem.loss, Piecewise):
            raise TypeError(
                f"solver {self._name} takes only the built-in losses with a quadratic "
                f"dual, got loss {problem.loss!r}. Use kx.SDCA(), which takes any, or solver=None."
            )

    def prepare(self, problem: Problem) -> Dual:
        return Dual.of(problem)

    def _violation_limits(self, problem: Problem, max_steps: int) -> Limits:
        limits = self._limits_or(problem, tol=1e-3, max_steps=max_steps)
        if self.tol is None:
            aim: Any = _UNEVEN_AIM
            is_uneven = (dual := problem.prepared).has_uneven_rows
            if problem.dtype == xp.float64:  # a huge C magnifies them too, and here more can be met
                is_stiff = problem.reg < STIFF_REG * dual.largest_norm**2
                size = 1 if problem.loss.takes_labels else xp.clip(dual.typical_target, 1, 500)
                is_uneven, aim = is_uneven | is_stiff, aim / 20 * size  # the unit is at most 1
                limits = limits._replace(first_tol=xp.where(is_uneven, 2 * aim, limits.tol))
            limits = limits._replace(
                aim=xp.where(is_uneven, aim, limits.aim),
                patience=xp.maximum(limits.patience, xp.where(is_uneven, _UNEVEN_PATIENCE, 0)),
            )
        if problem.is_differentiated is False:
            return limits
        close = xp.where(problem.is_differentiated, tolerances(problem.dtype).violation, xp.inf)
        close = close.astype(problem.dtype)
        return limits._replace(
            aim=xp.minimum(limits.aim, close), first_tol=xp.minimum(limits.first_tol, close)
        )

    @abc.abstractmethod
    def _first_memory(self, problem: Problem, beta: Array) -> Any: ...

    def start(self, problem: Problem, coef: Array, key: Array) -> SolverState:
        dual, nu = problem.prepared, problem.nu
        return self._state_at(problem, dual.feasible(coef) if nu is None else nu.start(dual, coef))

    def _cold_start(self, problem: Problem, key: Array) -> SolverState:
        if problem.nu is not None:
            return self._state_at(problem, problem.nu.start(problem.prepared, None))
        if not is_built_in(type(self)):
            return super()._cold_start(problem, key)
        return self._state_at(problem, xp.zeros_like(problem.prepared.target))  # it is feasible

    def _state_at(self, problem: Problem, beta: Array) -> SolverState:
        memory, coef = Memory(beta, self._first_memory(problem, beta)), xp.sum(beta, 0)
        return SolverState(coef, xp.array(xp.inf), memory=memory, scores=xp.zeros_like(coef))

    def _fresh_scores(self, problem: Problem, state: SolverState) -> Array:
        return problem.gram._precise_matmul(xp.sum(state.memory.beta, 0)[:, None])[:, 0]

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        dual, beta, scores = problem.prepared, state.memory.beta, self._fresh_scores(problem, state)
        state = self._measured(dual, state._replace(scores=scores), leeway=4)
        if not problem.fit_intercept:
            return state
        return state._replace(intercept=dual.levels(beta, dual.slope(beta, scores))[0])

    def _measured(
        self, dual: Dual, state: SolverState, active: Array | None = None, leeway: float = 1
    ) -> SolverState:
        """`state`, with all that follows from its `beta` and its scores."""
        beta, scores, eps = state.memory.beta, state.scores, float(xp.finfo(state.coef.dtype).eps)
        coef, slope = xp.sum(beta, 0), dual.slope(beta, scores)
        top, bottom = dual.extremes(slope, *dual.movable(beta, active))
        violation = xp.maximum(xp.max(top - bottom), 0)
        finite = xp.all(xp.isfinite(slope) & xp.isfinite(dual.row_norms)[None])
        unit, size = dual.sizes(scores, top, bottom)
        if dual.is_relative_to_margin:
            low, high = midpoint(top, bottom)
            unit = xp.where(unit > dual.unit, unit, xp.clip((high - low) / 2, 1e-3 * unit, unit))
        # The largest entry of `rounding`. In this unit no square overflows.
        noise = dual.largest_norm * xp.sqrt(xp.sum((coef * dual.row_norms / unit) ** 2))
        error, floor = xp.where(finite, violation / unit, xp.nan), 8 * eps * (noise + size / unit)
        state = state._replace(coef=coef, error=error, floor=floor, status=0)
        if not dual.may_be_cone:
            return state
        # Under a violation of 1 the classes are apart, however thin the margin.
        inseparable = (violation >= 1) & (dual.ray(beta, scores)[1] <= leeway * max(eps, 1e-12))
        failure = xp.where(state.indefinite, Status.UNBOUNDED.value, Status.INFEASIBLE.value)
        return state._replace(status=xp.where(finite & inseparable, failure, 0))


def growth(dual: Dual, beta: Array, scores: Array) -> Array | float:
    """The factor for a line search along beta itself, or 1 where that would gain little.

    On inseparable data it makes beta grow geometrically, so that the proof comes quickly.
    """
    if not dual.may_be_cone:
        return 1.0
    factor = dual.ray(beta, scores)[0]
    return xp.where(factor > 1.5, xp.minimum(factor, 100), 1)
