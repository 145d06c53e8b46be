"""Newton's method for multinomial logistic regression."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax._linalg.products import dot
from kernax._linalg.roots import increasing_root
from kernax._solvers.base import Accuracy, Limits, Problem, Solver, SolverState
from kernax._solvers.newton import LONGEST_STEP, Newton
from kernax._solvers.newton_systems import KernelSystem
from kernax._solvers.softmax_system import SoftmaxSystem, intercept_inverse

# The share of the last step's decrease that a direction may miss.
_FORCING = 1e-3
_MAX_INTERCEPT_STEPS = 30


class _Memory(NamedTuple):
    low_rank: KernelSystem
    decrease: Array


class SoftmaxNewton(Solver):
    """`Newton`, with the same `tol` and `max_steps`, for the `Softmax` loss."""

    _patience: ClassVar[int] = 3
    _accuracy: ClassVar[Accuracy] = "exact"
    _takes_hard_margin: ClassVar[bool] = False

    def _limits(self, problem: Problem) -> Limits:
        return Newton(tol=self.tol, max_steps=self.max_steps)._limits(problem)

    def start(self, problem: Problem, coef: Array, key: Array) -> SolverState:
        unknown = jnp.full_like(problem.reg, jnp.inf)
        memory = _Memory(KernelSystem.build(problem, key), jnp.sum(problem.weights))
        return SolverState(coef, unknown, 0.0, memory, coef, certificate=(unknown, unknown))

    def step(self, problem: Problem, state: SolverState) -> SolverState:
        assert state.scores is not None
        coef, reg, (low_rank, decrease) = state.coef, problem.reg, state.memory
        f, old_scores = state.scores + state.intercept[None], state.scores
        system = SoftmaxSystem.at(problem, f, low_rank)
        known = _dual(problem, f) - coef
        x, level, _ = system.solve(
            problem,
            -system.gather(problem.gram @ known),
            -jnp.sum(coef + known, 0, keepdims=True),
            jnp.sqrt(_FORCING * decrease),
        )
        direction = known + system.spread(x)
        scores = problem.gram @ direction
        along, length = jnp.sum(coef * scores), jnp.sum(direction * scores)

        def slope(t: Array) -> Array:
            return _slope(problem, f, scores + level, t) + reg * (along + t * length)

        t = jnp.clip(increasing_root(slope, jnp.ones_like(reg), 1.0), 0, LONGEST_STEP)
        decrease = jnp.minimum(jnp.abs(slope(jnp.zeros_like(t))), decrease)
        state = state._replace(
            intercept=state.intercept + t * level[0], memory=_Memory(low_rank, decrease)
        )
        return _certified(problem, state, coef + t * direction, old_scores + t * scores)

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        return _certified(problem, state, state.coef, problem.gram._precise_matmul(state.coef))

    def _coef_sizes(self, problem: Problem, state: SolverState, f: Array) -> Array:
        return jnp.maximum(jnp.abs(state.coef), jnp.abs(_dual(problem, f)))


def _dual(problem: Problem, f: Array) -> Array:
    return -problem.weighted(problem.loss.derivative(problem.y, f)) / problem.reg


def _slope(problem: Problem, f: Array, direction: Array, t: Array) -> Array:
    slopes = problem.loss.derivative(problem.y, f + t * direction)
    return jnp.sum(problem.weighted(slopes * direction))


def _certified(problem: Problem, state: SolverState, coef: Array, scores: Array) -> SolverState:
    """At the best intercept the loss's derivative is a feasible dual point, with no slack."""
    intercept = _best_intercept(problem, scores, state.intercept)
    f = scores + intercept[None]
    mismatch = coef - _dual(problem, f)
    gap = problem.reg / 2 * jnp.abs(jnp.sum(mismatch * (problem.gram @ mismatch)))
    losses = jnp.sum(problem.weighted(problem.loss(problem.y, f)))
    objective = losses + problem.reg / 2 * jnp.sum(coef * scores)
    return state._replace(
        coef=coef,
        scores=scores,
        intercept=intercept,
        error=gap / jnp.abs(objective),
        floor=jnp.finfo(gap.dtype).eps ** 0.5,
        indefinite=jnp.sum(coef * scores) < -losses,
        certificate=(objective, gap),
    )


def _best_intercept(problem: Problem, scores: Array, intercept: Array) -> Array:
    if not problem.fit_intercept:
        return intercept

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        intercept, _, steps = carry
        f = scores + intercept[None]
        gradient = jnp.sum(problem.weighted(problem.loss.derivative(problem.y, f)), 0)
        direction = -dot(gradient, intercept_inverse(problem, jax.nn.softmax(f)))
        direction = direction - jnp.mean(direction)
        t = increasing_root(lambda t: _slope(problem, f, direction[None], t), one, 1.0)
        change = jnp.clip(t, 0, LONGEST_STEP) * direction
        return intercept + change, jnp.max(jnp.abs(change)), steps + 1

    one, close = jnp.ones_like(problem.reg), jnp.finfo(scores.dtype).eps ** 0.5
    return lax.while_loop(
        lambda carry: (carry[1] > close) & (carry[2] < _MAX_INTERCEPT_STEPS),
        improve,
        (intercept, one, jnp.int32(0)),
    )[0]
