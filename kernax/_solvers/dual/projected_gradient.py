"""The dual by accelerated projected gradient."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from kernax._data.types import Scalar, Steps
from kernax._loop.iteration import Limits, SolverState
from kernax._problem.dual import Dual, moved
from kernax._problem.problem import NEGATIVE_CURVATURE, Problem
from kernax._runtime.arrays import where_tree
from kernax._solvers.dual.base import DualSolver, Memory, growth


class _Momentum(NamedTuple):
    """The iterate is base + offset, so that steps below the last bit of beta still add up."""

    base: Array
    offset: Array
    velocity: Array
    velocity_scores: Array
    age: Array
    """Steps since the last restart."""
    stiffness: Array
    """An estimate of the curvature that the next step will meet, relative to the diagonal."""
    levels: Array


class ProjectedGradient(DualSolver):
    """The dual by accelerated gradient steps, with restarts and an exact projection.

    A step is one product, which `vmap` lanes share, so it suits many problems on one kernel.
    For one large problem `WorkingSet` is many times faster. It takes every built-in loss but
    `Logistic`.

    Args:
        tol: LIBSVM's optimality violation. None means 1e-3, but where k(x, x) varies it then aims
            at 2e-5, or 1e-6 in float64, and accepts 1e-3 if it gets no further.
        max_steps: The most products. None means 50,000.

    References:
        O'Donoghue and Candès (2013), Adaptive restart for accelerated gradient schemes.

    >>> solution = kx.solve(jnp.eye(2), [-1, 1], kx.Hinge(), reg=2, solver=kx.ProjectedGradient())
    >>> solution.coef.round(2).tolist()
    [-0.5, 0.5]
    """

    _patience: ClassVar[int] = 200

    def __init__(self, *, tol: Scalar | None = None, max_steps: Steps | None = None) -> None:
        super().__init__(tol=tol, max_steps=max_steps)  # type: ignore[arg-type]

    def _limits(self, problem: Problem) -> Limits:
        return self._violation_limits(problem, max_steps=50_000)

    def _first_memory(self, problem: Problem, beta: Array) -> _Momentum:
        zeros, one = jnp.zeros_like(beta), jnp.ones((), beta.dtype)
        levels = jnp.zeros_like(problem.prepared.totals)
        return _Momentum(beta, zeros, zeros, zeros[0], 0 * one, one, levels)

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        beta, own = state.memory
        own = own._replace(base=beta, offset=jnp.zeros_like(beta), age=jnp.zeros_like(own.age))
        return super().refresh(problem, state._replace(memory=Memory(beta, own)))

    def step(self, problem: Problem, state: SolverState) -> SolverState:
        dual: Dual = problem.prepared
        (beta, own), scores = state.memory, state.scores
        eps = jnp.finfo(beta.dtype).eps
        diagonal = dual.row_norms[None] ** 2 + dual.curvature
        metric = jnp.maximum(diagonal, jnp.maximum(eps * jnp.max(dual.row_norms) ** 2, 1e-18))

        momentum = own.age / (own.age + 3)
        coast, coast_scores = momentum * own.velocity, momentum * own.velocity_scores
        slope = dual.slope(beta + coast, scores + coast_scores)
        # Slopes are taken from the last multipliers, which keeps the projected point small.
        for g, member in enumerate(dual.members()):
            slope = jnp.where(member, slope - own.levels[g], slope)
        lower, upper = dual.lower - own.base, dual.upper - own.base
        rate, room = 1 / (own.stiffness * metric), (lower - own.offset, upper - own.offset)
        change, shifts = dual.project(coast + rate * slope, *room, 0 * dual.totals, rate)
        offset = moved(own.offset, change, lower, upper)
        change_scores = problem.gram @ jnp.sum(offset - own.offset, 0)

        # The step length adapts to the curvature along the step, at no extra product.
        push = offset - own.offset - coast
        push_coef = jnp.sum(push, 0)
        bend = jnp.sum(push_coef * (change_scores - coast_scores))
        length = jnp.sum(metric * push**2)
        met = (bend + jnp.sum(dual.curvature * push**2)) / jnp.where(length > 0, length, 1)
        too_long = (met > own.stiffness) & (own.stiffness < beta.size)  # the trace bounds it
        uphill = jnp.sum(metric * push * change) < 0
        reach = jnp.sum((jnp.abs(change) + jnp.abs(coast)) * dual.row_norms[None])
        indefinite = state.indefinite | (bend < -NEGATIVE_CURVATURE * eps * reach**2)

        taken = own._replace(
            offset=offset,
            velocity=offset - own.offset,
            velocity_scores=change_scores,
            age=jnp.where(uphill, 0, own.age + 1),
            stiffness=jnp.maximum(0.95 * own.stiffness, 1e-2),
            levels=own.levels + shifts,
        )
        refused = own._replace(stiffness=jnp.clip(met, 2 * own.stiffness, beta.size))
        own, scores = where_tree(too_long, (refused, scores), (taken, scores + change_scores))

        factor = growth(dual, own.base + own.offset, scores)
        own = own._replace(
            base=factor * own.base,
            offset=factor * own.offset,
            age=jnp.where(factor > 1, 0, own.age),
        )
        memory = Memory(moved(own.base, own.offset, dual.lower, dual.upper), own)
        state = state._replace(memory=memory, scores=factor * scores, indefinite=indefinite)
        return self._measured(dual, state)
