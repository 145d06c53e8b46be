"""Newton's method on the primal."""

from typing import Any, ClassVar, NamedTuple

from jax import Array

from kernax._data.types import Scalar, Steps
from kernax._linalg.roots import root_by_slopes
from kernax._loop.iteration import Limits, SolverState
from kernax._problem.intercept import target_spread
from kernax._problem.problem import Problem
from kernax._runtime.arrays import xp
from kernax._runtime.tolerances import tolerances
from kernax._solvers.base import Accuracy, Solver
from kernax._solvers.gap import points
from kernax._solvers.gap.base import GapSolver, Memory, require_smooth
from kernax._solvers.newton.systems import FeatureSystem, KernelSystem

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

    >>> model = kx.logistic(kx.Linear(), [[-1], [1]], [-1, 1], reg=1, solver=kx.Newton())
    >>> print(f"{model.primal_weights[0]:.2f}")
    0.67
    """

    _patience: ClassVar[int] = 3
    _accuracy: ClassVar[Accuracy] = "exact"
    _is_random: ClassVar[bool] = False
    _is_written_in_xp: ClassVar[bool] = True

    def __init__(
        self, *, tol: Scalar | None = None, max_steps: Steps | None = None, history: bool = False
    ) -> None:
        super().__init__(tol=tol, max_steps=max_steps, history=history)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        require_smooth(self, problem.loss)

    def _limits(self, problem: Problem) -> Limits:
        return newton_limits(self, problem)

    def _first_memory(self, problem: Problem, point: Array, coef: Array, key: Array) -> Any:
        system = FeatureSystem if problem.gram.has_features else KernelSystem
        return system.build(problem)

    def _pass(self, problem: Problem, state: SolverState, key: Array) -> tuple[Array, Any]:
        point, _, passes, system = state.memory
        f = state.scores + state.intercept
        return newton_step(problem, system, point, f, passes, _LEAST_CURVATURE).point, system

    def _after_pass(self, problem: Problem, state: SolverState, memory: Memory) -> SolverState:
        return until_settled(self, problem, state, super()._after_pass(problem, state, memory))


class Step(NamedTuple):
    point: Array
    f: Array
    length: Array
    decrement: Array
    """The rate at which the objective fell at the start of the step."""


def newton_step(
    problem: Problem,
    system: Any,
    point: Array,
    f: Array,
    turn: Array,
    least_curvature: float,
    reach: Array | None = None,
) -> Step:
    """The line search starts from the full step, or from one that moves no score beyond `reach`."""
    y, loss, gram = problem.y, problem.loss, problem.gram
    curvature = xp.where(problem.weights > 0, loss._curvature(y, f), 0)
    least = least_curvature * xp.where(xp.any(curvature > 0), xp.max(curvature), 1)
    slopes = problem.weighted(loss.derivative(y, f))
    curvatures = problem.weighted(xp.maximum(curvature, least))
    direction, f_direction = system.solve(problem, point, slopes, curvatures, turn)

    along, length = (points.inner(gram, a, direction) for a in (point, direction))

    def slope(t: Array) -> tuple[Array, Array]:
        moved = f + t * f_direction
        first = xp.sum(problem.weighted(loss.derivative(y, moved) * f_direction))
        second = xp.sum(problem.weighted(loss._curvature(y, moved) * f_direction**2))
        return first + problem.reg * (along + t * length), second + problem.reg * length

    first = xp.ones_like(along)
    if reach is not None:
        first = reach / xp.maximum(
            xp.max(xp.where(problem.weights > 0, xp.abs(f_direction), 0)), reach
        )
    t = xp.clip(root_by_slopes(slope, first, first), 0, LONGEST_STEP)
    decrement = -xp.sum(slopes * f_direction) - problem.reg * along
    return Step(point + t * direction, f + t * f_direction, t, decrement)


def until_settled(
    solver: Solver, problem: Problem, old: SolverState, new: SolverState
) -> SolverState:
    """`new`, with its error kept above the default aim while a score may still be far off.

    Where the loss is flat, a gap at the level of rounding leaves much room in the scores.
    """
    if solver.tol is not None:
        return new
    change = new.scores - old.scores + (new.intercept - old.intercept)[None]
    room = xp.sqrt(2 * new.certificate[1] / problem.reg) * xp.max(problem.row_norms())
    size = 1 if problem.y.ndim == 2 else target_spread(problem)
    is_moving = (room > 4e-3 * size) & (xp.max(xp.abs(change)) > 3e-2 * size)
    least = xp.where(is_moving, 1.5 * newton_limits(solver, problem).aim, 0).astype(problem.dtype)
    return new._replace(error=xp.maximum(new.error, least), floor=xp.maximum(new.floor, least))


def newton_limits(solver: Solver, problem: Problem) -> Limits:
    tol, aim, *_ = tolerances(problem.dtype)
    limits = solver._limits_or(problem, tol=tol, max_steps=200)
    first_tol = limits.tol * (aim / tol if solver.tol is None else 1)
    return limits._replace(first_tol=first_tol, aim=first_tol)
