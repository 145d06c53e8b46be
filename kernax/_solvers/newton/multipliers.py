"""A loss with a kink on many rows of features, by the method of multipliers.

Pulling the dual towards a centre rounds off the kinks, and Newton's method can take the smooth
problem that results. Its slopes are the next centre. So the rounding need not vanish for the answer
to be exact, and some tens of steps do where coordinate ascent needs thousands of passes. See Yan
and Li (2020), An efficient augmented Lagrangian method for support vector machine.
"""

from typing import ClassVar, NamedTuple

from jax import Array

from kernax._loop.iteration import SolverState
from kernax._losses.piecewise import Conjugate, Piecewise
from kernax._problem import certificate
from kernax._problem.intercept import best_intercept, target_spread
from kernax._problem.problem import Problem
from kernax._runtime.arrays import where_tree, xp
from kernax._runtime.tolerances import tolerances
from kernax._solvers.base import Accuracy
from kernax._solvers.gap.base import GapSolver, Memory
from kernax._solvers.newton.newton import newton_step
from kernax._solvers.newton.systems import FeatureSystem

# Relative to the targets' spread. A narrower piece moves the centre further, but holds fewer rows
# to guide Newton's steps.
_NARROWEST = 1e-3
# Nearly all rows lie on flat pieces, so Newton's usual curvature for them would outweigh `reg`.
_LEAST_CURVATURE = 1e-10
_VIOLATION = 20  # times the aim for the gap


class _Rounded(Piecewise):
    """A loss whose kinks have become quadratic pieces of this width."""

    kinked: Conjugate
    width: Array

    def _conjugate(self, y: Array) -> Conjugate:
        lower, upper = (xp.broadcast_to(end, y.shape) for end in self.kinked[:2])
        return Conjugate(lower, upper, self.width, self.kinked.tube)

    def _value(self, y: Array, f: Array) -> Array:
        u = self.derivative(y, f)
        return u * (f - y) - self._beyond_linear(y, u)

    def _curvature(self, y: Array, f: Array) -> Array:
        (lower, upper, *_), u = self._conjugate(y), self.derivative(y, f)
        return ((u > lower) & (u < upper) & (u != 0)).astype(f.dtype) / self.width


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
        spread = target_spread(problem)
        return _Own(FeatureSystem.build(problem), slopes, slopes, spread, spread)

    def _dual(self, problem: Problem, memory: Memory, f: Array) -> Array:
        return certificate.coefficients(problem, memory.own.slopes)

    def _pass(self, problem: Problem, state: SolverState, key: Array) -> tuple[Array, _Own]:
        point, _, passes, (system, _, centre, width, _) = state.memory
        rounded = _Rounded(problem.loss._conjugate(problem.y), width)  # type: ignore[attr-defined, call-arg]
        # On residuals, which are small at a kink, a slope keeps its digits at any width.
        smooth = problem._replace(y=-width * centre, loss=rounded)
        residuals = state.scores + state.intercept - problem.y
        residuals = residuals + best_intercept(smooth, residuals, xp.zeros_like(width))
        step = newton_step(smooth, system, point, residuals, passes, _LEAST_CURVATURE)
        slopes = rounded.derivative(smooth.y, step.f)
        violation = width * xp.max(xp.where(problem.weights > 0, xp.abs(slopes - centre), 0))

        # The centre moves once that gains more than another Newton step would.
        gain = width * xp.sum(problem.weighted((slopes - centre) ** 2)) / 2
        is_solved = (step.decrement <= gain) & (step.length > 0.5)
        narrower = xp.maximum(width / 2, _NARROWEST * target_spread(problem))
        centre, width = where_tree(is_solved, (slopes, narrower), (centre, width))
        return step.point, _Own(system, slopes, centre, width, violation)

    def _certified(self, problem: Problem, state: SolverState, memory: Memory) -> SolverState:
        """A sum over many rows can hide a few that miss their kinks, so those count too."""
        state, aim = super()._certified(problem, state, memory), self._limits(problem).aim
        needed = xp.where(problem.is_differentiated, tolerances(problem.dtype).violation, xp.inf)
        most = xp.minimum(_VIOLATION * aim, needed) * target_spread(problem)
        excess = memory.own.violation * xp.where(aim > 0, aim / most, 0)
        return state._replace(error=xp.maximum(state.error, excess))
