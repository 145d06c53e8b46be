"""Newton's method on the primal."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from kernax._linalg.roots import increasing_root
from kernax._operators.factored import Factored
from kernax._solvers import points
from kernax._solvers.base import Accuracy, Limits, Problem, SolverState
from kernax._solvers.gap_solver import GapSolver
from kernax._solvers.newton_systems import FeatureSystem, KernelSystem
from kernax._solvers.primal import require_smooth

# Keeps the system definite where a loss is flat or linear. It is relative to the largest curvature.
_LEAST_CURVATURE = 1e-6
LONGEST_STEP = 16


class Newton(GapSolver):
    """Newton steps with an exact line search. It takes any smooth loss, on any operator.

    Each step solves a weighted ridge problem roughly, by preconditioned conjugate gradients. The
    number of steps hardly depends on `reg` or on the scale of the features.

    Args:
        tol: The duality gap, relative to the objective. The default aims at 1e-6 and accepts
            1e-4, since rounding may lie between; in float64, 1e-12 and 1e-8.
        max_steps: The most Newton steps. The default is 200.
        history: Whether `solution.history` records the objective and the gap of each step.
    """

    _patience: ClassVar[int] = 3
    _accuracy: ClassVar[Accuracy] = "exact"

    def __init__(self, *, tol: Any = None, max_steps: Any = None, history: bool = False) -> None:
        super().__init__(tol=tol, max_steps=max_steps, history=history)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        require_smooth(self, problem.loss)

    def _limits(self, problem: Problem) -> Limits:
        aim, tol = (1e-6, 1e-4) if problem.y.dtype == jnp.float32 else (1e-12, 1e-8)
        limits = self._limits_or(problem, tol=tol, max_steps=200)
        first_tol = limits.tol * (aim / tol if self.tol is None else 1)
        return limits._replace(first_tol=first_tol, aim=first_tol)

    def _first_memory(self, problem: Problem, point: Array, coef: Array, key: Array) -> Any:
        system = FeatureSystem if isinstance(problem.gram, Factored) else KernelSystem
        return system.build(problem, key)

    def _pass(self, problem: Problem, state: SolverState, key: Array) -> tuple[Array, Any]:
        assert state.scores is not None
        point, system = state.memory.point, state.memory.own
        y, loss, gram, f = problem.y, problem.loss, problem.gram, state.scores + state.intercept
        curvature = jnp.where(problem.weights > 0, loss._curvature(y, f), 0)
        least = _LEAST_CURVATURE * jnp.where(jnp.any(curvature > 0), jnp.max(curvature), 1)
        slopes = problem.weighted(loss.derivative(y, f))
        direction, f_direction = system.solve(
            problem, point, slopes, problem.weighted(jnp.maximum(curvature, least)), key
        )

        along, length = (points.inner(gram, a, direction) for a in (point, direction))

        def slope(t: Array) -> Array:
            terms = problem.weighted(loss.derivative(y, f + t * f_direction) * f_direction)
            return jnp.sum(terms) + problem.reg * (along + t * length)

        t = increasing_root(slope, jnp.ones_like(along), 1.0)
        return point + jnp.clip(t, 0, LONGEST_STEP) * direction, system
