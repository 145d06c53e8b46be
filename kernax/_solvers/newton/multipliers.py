"""A loss with a kink on many rows of features, by the method of multipliers.

Pulling the dual towards a centre rounds off the kinks, and Newton's method can take the smooth
problem that results. Its slopes are the next centre. So the rounding need not vanish for the answer
to be exact, and some tens of steps do where coordinate ascent needs thousands of passes. See Yan
and Li (2020), An efficient augmented Lagrangian method for support vector machine.
"""

from typing import Any, ClassVar, NamedTuple

from jax import Array

from kernax._loop.iteration import SolverState
from kernax._losses.base import Loss
from kernax._problem import certificate
from kernax._problem.intercept import best_intercept, target_spread
from kernax._problem.problem import Problem
from kernax._runtime.arrays import where_tree, xp
from kernax._runtime.tolerances import tolerances
from kernax._solvers.base import Accuracy
from kernax._solvers.gap.base import GapSolver, Memory
from kernax._solvers.newton.newton import newton_step
from kernax._solvers.newton.systems import FeatureSystem

# Relative to the scores. A narrower piece moves the centre further, but holds fewer rows
# to guide Newton's steps.
_NARROWEST = 1e-3
# Nearly all rows lie on flat pieces, so Newton's usual curvature for them would outweigh `reg`.
_LEAST_CURVATURE = 1e-10
_VIOLATION = 20  # times the aim for the gap


class _Rounded(Loss):
    """The loss of a change in the scores, with quadratic pieces of this width for its kinks.

    Near a kink all its terms are small, so a slope keeps its digits at any width.
    """

    ends: Array
    """(2, n): the changes between which the loss is 0."""
    slopes: Array
    """(2, n): the least and the greatest."""
    width: Array

    def _excess(self, y: Any, f: Any) -> Array:
        return f - xp.clip(f, *self.ends.reshape(2, *y.shape))

    def __call__(self, y: Any, f: Any) -> Array:
        u = self.derivative(y, f)
        return u * (self._excess(y, f) - self.width * u / 2)

    def derivative(self, y: Any, f: Any) -> Array:
        return xp.clip(self._excess(y, f) / self.width, *self.slopes.reshape(2, *y.shape))

    def _curvature(self, y: Array, f: Array) -> Array:
        (least, greatest), u = self.slopes.reshape(2, *y.shape), self.derivative(y, f)
        return ((u > least) & (u < greatest) & (u != 0)).astype(f.dtype) / self.width


def _tube(problem: Problem) -> Any:
    tube = problem.loss._conjugate(problem.y).tube  # type: ignore[attr-defined]
    return 0 if tube is None else tube


def _unit(problem: Problem) -> Array:
    """The size of the scores."""
    return xp.maximum(target_spread(problem), _tube(problem))


class _Own(NamedTuple):
    system: FeatureSystem
    slopes: Array
    centre: Array
    width: Array
    violation: Array
    """How far a score is, at most, from one that has its slope."""


class Multipliers(GapSolver):
    _accuracy: ClassVar[Accuracy] = "violation"
    _patience: ClassVar[int] = 10
    _is_random: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__(tol=1e-5, max_steps=1000)
        self._aim = 0.1

    def _first_memory(self, problem: Problem, point: Array, coef: Array, key: Array) -> _Own:
        slopes = certificate.slopes(problem, coef)
        unit = _unit(problem)
        return _Own(FeatureSystem.build(problem), slopes, slopes, unit, unit)

    def _dual(self, problem: Problem, memory: Memory, f: Array) -> Array:
        return certificate.coefficients(problem, memory.own.slopes)

    def _pass(self, problem: Problem, state: SolverState, key: Array) -> tuple[Array, _Own]:
        point, _, passes, (system, _, centre, width, _) = state.memory
        y, tube, unit = problem.y, _tube(problem), _unit(problem)
        missing = y - (state.scores + state.intercept)
        ends = xp.stack([missing - tube, missing + tube]) - (width * centre)[None]
        rounded = _Rounded(ends, xp.stack(problem.loss.domain(y)), width)  # type: ignore[call-arg]
        # The rounded loss does not read y, which only gives the search its scale.
        smooth, zeros = problem._replace(loss=rounded, y=problem.tamed().y), xp.zeros_like(y)
        change = zeros + best_intercept(smooth, zeros, xp.zeros_like(width))
        step = newton_step(smooth, system, point, change, passes, _LEAST_CURVATURE, 16 * unit)
        slopes = rounded.derivative(y, step.f)
        violation = width * xp.max(xp.where(problem.weights > 0, xp.abs(slopes - centre), 0))

        # The centre moves once that gains more than another Newton step would.
        gain = width * xp.sum(problem.weighted((slopes - centre) ** 2)) / 2
        is_rounding = step.decrement <= xp.finfo(gain.dtype).eps ** 1.5 * state.certificate[0]
        is_solved = is_rounding | ((step.decrement <= gain) & (step.length > 0.5))
        narrower = xp.maximum(width / 2, _NARROWEST * unit)
        centre, width = where_tree(is_solved, (slopes, narrower), (centre, width))
        return step.point, _Own(system, slopes, centre, width, violation)

    def _certified(self, problem: Problem, state: SolverState, memory: Memory) -> SolverState:
        """A sum over many rows can hide a few that miss their kinks, so those count too."""
        state, aim = super()._certified(problem, state, memory), self._limits(problem).aim
        needed = xp.where(problem.is_differentiated, tolerances(problem.dtype).violation, xp.inf)
        most = xp.minimum(_VIOLATION * aim, needed) * _unit(problem)
        excess = memory.own.violation * xp.where(aim > 0, aim / most, 0)
        return state._replace(error=xp.maximum(state.error, excess))
