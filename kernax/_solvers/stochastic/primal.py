"""What the first-order primal solvers share: a step size that needs no tuning."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from kernax._loop.iteration import SolverState
from kernax._losses.base import Loss
from kernax._problem.intercept import secant_curvature
from kernax._problem.problem import Problem
from kernax._runtime.arrays import where_tree
from kernax._solvers.gap.base import GapSolver, Memory, recorded, require_smooth

# These methods do not descend at every pass. A pass that ends this many times higher diverged.
_DIVERGED = 10


class Guarded(NamedTuple):
    curvature: Array
    """The largest second derivative of the loss so far."""
    ceiling: Array
    """The objective above which a pass is undone."""
    own: Any


class PrimalSolver(GapSolver):
    """Takes its step from the curvature that it has met, so a loss need not declare a bound."""

    _needs_smooth_loss: ClassVar[bool] = True

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self._needs_smooth_loss:
            require_smooth(self, problem.loss)

    @abc.abstractmethod
    def _first_own(self, problem: Problem, point: Array, coef: Array, key: Array) -> Any: ...

    @abc.abstractmethod
    def _descend(
        self, problem: Problem, state: SolverState, own: Any, curvature: Array, key: Array
    ) -> tuple[Array, Any]:
        """The point and the solver's own memory after one pass."""

    def _first_memory(self, problem: Problem, point: Array, coef: Array, key: Array) -> Guarded:
        zero = jnp.zeros_like(problem.reg)
        return Guarded(zero, zero, self._first_own(problem, point, coef, key))

    def _pass(self, problem: Problem, state: SolverState, key: Array) -> tuple[Array, Guarded]:
        (curvature, ceiling, own), (objective, _) = state.memory.own, state.certificate
        met = problem.loss._curvature(problem.y, state.scores + state.intercept)
        curvature = jnp.maximum(curvature, jnp.max(jnp.where(problem.weights > 0, met, 0)))
        curvature = jnp.where(curvature > 0, curvature, secant_curvature(problem))
        first_ceiling = objective + (_DIVERGED - 1) * jnp.abs(objective)
        ceiling = jnp.where(state.memory.passes == 0, first_ceiling, ceiling)
        point, own = self._descend(problem, state, own, curvature, key)
        return point, Guarded(curvature, ceiling, own)

    def _after_pass(self, problem: Problem, state: SolverState, memory: Memory) -> SolverState:
        new, (curvature, ceiling, _) = self._certified(problem, state, memory), memory.own
        retry = Guarded(4 * curvature, ceiling, state.memory.own.own)
        undone = state._replace(
            memory=memory._replace(point=state.memory.point, own=retry),
            history=recorded(state.history, memory.passes, state.certificate),
        )
        is_sound = (new.certificate[0] <= ceiling) & jnp.isfinite(new.error)
        return where_tree(is_sound, new, undone)


def derivative_at(loss: Loss, y: Array, _slope: Array, f: Array, _stiffness: Array) -> Array:
    return loss.derivative(y, f)
