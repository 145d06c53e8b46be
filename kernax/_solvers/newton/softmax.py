"""Newton's method for multinomial logistic regression."""

from typing import ClassVar, NamedTuple

from jax import Array

from kernax._linalg.products import dot
from kernax._linalg.roots import root_by_slopes
from kernax._loop.iteration import Limits, SolverState
from kernax._problem.problem import Problem
from kernax._runtime import arrays
from kernax._runtime.arrays import xp
from kernax._solvers.base import Accuracy, Solver
from kernax._solvers.newton.newton import LONGEST_STEP, newton_limits, until_settled
from kernax._solvers.newton.softmax_system import SoftmaxSystem, intercept_inverse
from kernax._solvers.newton.systems import KernelSystem

# The share of the last step's decrease that a direction may miss.
_FORCING = 1e-3
_MAX_INTERCEPT_STEPS = 30
# A fit that needs more is lost in rounding, where each inner search also runs to its limit.
_PROVISIONAL_STEPS = 25


class _Memory(NamedTuple):
    low_rank: KernelSystem
    decrease: Array


class SoftmaxNewton(Solver):
    """`Newton`, with the same `tol` and `max_steps`, for the `Softmax` loss."""

    _patience: ClassVar[int] = 3
    _accuracy: ClassVar[Accuracy] = "exact"
    _takes_hard_margin: ClassVar[bool] = False
    _is_written_in_xp: ClassVar[bool] = True

    def _limits(self, problem: Problem) -> Limits:
        limits = newton_limits(self, problem)
        if problem.is_provisional and self.max_steps is None:
            return limits._replace(max_steps=xp.int32(_PROVISIONAL_STEPS))
        return limits

    def start(self, problem: Problem, coef: Array, key: Array) -> SolverState:
        unknown = xp.full_like(problem.reg, xp.inf)
        memory = _Memory(KernelSystem.build(problem), xp.sum(problem.weights))
        return SolverState(coef, unknown, 0.0, memory, coef, certificate=(unknown, unknown))

    def step(self, problem: Problem, state: SolverState) -> SolverState:
        coef, reg, (low_rank, decrease) = state.coef, problem.reg, state.memory
        f, old_scores = state.scores + state.intercept[None], state.scores
        system = SoftmaxSystem.at(problem, f, low_rank)
        known = _dual(problem, f) - coef
        x, level, _ = system.solve(
            problem,
            -system.gather(problem.gram @ known),
            -xp.sum(coef + known, 0, keepdims=True),
            xp.sqrt(_FORCING * decrease),
        )
        direction = known + system.spread(x)
        scores = problem.gram @ direction
        along, length = xp.sum(coef * scores), xp.sum(direction * scores)

        def slope(t: Array) -> tuple[Array, Array]:
            first, second = _slopes(problem, f, scores + level, t)
            return first + reg * (along + t * length), second + reg * length

        t = xp.clip(root_by_slopes(slope, xp.ones_like(reg), 1.0), 0, LONGEST_STEP)
        decrease = xp.minimum(xp.abs(slope(xp.zeros_like(t))[0]), decrease)
        new = state._replace(
            intercept=state.intercept + t * level[0], memory=_Memory(low_rank, decrease)
        )
        new = _certified(problem, new, coef + t * direction, old_scores + t * scores)
        return until_settled(self, problem, state, new)

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        return _certified(problem, state, state.coef, problem.gram._precise_matmul(state.coef))

    def _coef_sizes(self, problem: Problem, state: SolverState, f: Array) -> Array:
        return xp.maximum(xp.abs(state.coef), xp.abs(_dual(problem, f)))


def _dual(problem: Problem, f: Array) -> Array:
    return -problem.weighted(problem.loss.derivative(problem.y, f)) / problem.reg


def _slopes(problem: Problem, f: Array, direction: Array, t: Array) -> tuple[Array, Array]:
    """The loss's first two derivatives along a line."""
    p = arrays.softmax(f + t * direction)
    spread = direction - xp.sum(p * direction, 1, keepdims=True)
    first = xp.sum(problem.weighted((p - problem.y) * direction))
    return first, xp.sum(problem.weighted(p * spread**2))


def _certified(problem: Problem, state: SolverState, coef: Array, scores: Array) -> SolverState:
    """At the best intercept the loss's derivative is a feasible dual point, with no slack."""
    intercept = _best_intercept(problem, scores, state.intercept)
    f = scores + intercept[None]
    mismatch = coef - _dual(problem, f)
    gap = problem.reg / 2 * xp.abs(xp.sum(mismatch * (problem.gram @ mismatch)))
    losses = xp.sum(problem.weighted(problem.loss(problem.y, f)))
    objective = losses + problem.reg / 2 * xp.sum(coef * scores)
    return state._replace(
        coef=coef,
        scores=scores,
        intercept=intercept,
        error=gap / xp.abs(objective),
        floor=xp.finfo(gap.dtype).eps ** 0.5,
        indefinite=xp.sum(coef * scores) < -losses,
        certificate=(objective, gap),
    )


def _best_intercept(problem: Problem, scores: Array, intercept: Array) -> Array:
    if not problem.fit_intercept:
        return intercept

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        intercept, _, steps = carry
        f = scores + intercept[None]
        gradient = xp.sum(problem.weighted(problem.loss.derivative(problem.y, f)), 0)
        direction = -dot(gradient, intercept_inverse(problem, arrays.softmax(f)))
        direction = direction - xp.mean(direction)
        t = root_by_slopes(lambda t: _slopes(problem, f, direction[None], t), one, 1.0)
        change = xp.clip(t, 0, LONGEST_STEP) * direction
        return intercept + change, xp.max(xp.abs(change)), steps + 1

    one, close = xp.ones_like(problem.reg), xp.finfo(scores.dtype).eps ** 0.5
    return arrays.while_loop(
        lambda carry: (carry[1] > close) & (carry[2] < _MAX_INTERCEPT_STEPS),
        improve,
        (intercept, one, xp.int32(0)),
    )[0]
