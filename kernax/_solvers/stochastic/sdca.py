"""Stochastic dual coordinate ascent."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from kernax._data.parametric import is_built_in
from kernax._data.types import Scalar, Steps
from kernax._loop.iteration import SolverState
from kernax._losses.base import Loss
from kernax._losses.piecewise import Piecewise
from kernax._problem import certificate
from kernax._problem.intercept import lift, secant_curvature
from kernax._problem.problem import Problem
from kernax._solvers.gap import points
from kernax._solvers.gap.base import GapSolver, Memory, as_candidate, recorded
from kernax._solvers.stochastic import sampling
from kernax._solvers.stochastic.sweep import Batches, Intercept, Plan, Sweep
from kernax._solvers.stochastic.sweep_route import run_sweep

# An example is visited if this share of the last pass's change in the scores could move it.
_DRIFT = 0.1


# Easy problems end in so few passes, and momentum would only disturb them.
_PLAIN_PASSES = 4
_DAMPING, _MOST_MOMENTUM, _SETBACK = 5, 0.95, 0.7


class _Start(NamedTuple):
    """Where a pass starts. The point and the scores are linear in the slopes."""

    point: Array
    slopes: Array
    scores: Array


class _Own(NamedTuple):
    slopes: Array
    offset: Array
    last: _Start
    """Before the last pass, without its momentum."""
    last_dual: Array
    streak: Array
    """Roughly, the passes for which the dual has been rising."""


class SDCA(GapSolver):
    """Maximises the dual exactly in one example at a time. It takes any loss.

    A pass is n visits in a fresh random order. Examples that rest firmly on a bound give their
    visits to the others. A visit costs O(d) on features, O(nonzeros) on sparse ones, and else n
    kernel values. With a built-in loss, momentum carries each pass's change into the next.

    Args:
        tol: The duality gap, relative to the objective. None means 1e-4.
        max_steps: The most passes. None means 1,000 + 5,000,000 / (n + 100).
        history: Whether `solution.history` records the objective and the gap of each pass.

    References:
        Shalev-Shwartz and Zhang (2012), Stochastic dual coordinate ascent methods for regularized
        loss minimization.

    >>> solver = kx.SDCA(tol=1e-6)
    >>> model = kx.ridge(kx.Linear(), [[0], [0], [0], [2]], [0, 0, 0, 4], reg=1, solver=solver)
    >>> print(f"{model.primal_weights[0]:.2f}")
    1.60
    """

    _is_serial: ClassVar[bool] = True

    def __init__(
        self, *, tol: Scalar | None = None, max_steps: Steps | None = None, history: bool = False
    ) -> None:
        super().__init__(tol=tol, max_steps=max_steps, history=history)

    def _dense_rows(self) -> float:
        return 0

    def prepare(self, problem: Problem) -> tuple[Batches, Array, Array]:
        size = lift(problem)
        stiffness = problem.weights * (problem.row_norms() ** 2 + size) / problem.reg
        return Batches.of(problem, stiffness), size, _most_momentum(problem)

    def _start(
        self, problem: Problem, coef: Array, primal_weights: Array | None, key: Array
    ) -> SolverState:
        # The point must be the one that its dual gives, so a warm start's own weights are no use.
        return super()._start(problem, certificate.feasible(problem, coef), None, key)

    def _first_memory(self, problem: Problem, point: Array, coef: Array, key: Array) -> _Own:
        slopes, zero = certificate.slopes(problem, coef), jnp.zeros_like(problem.reg)
        return _Own(slopes, zero, _Start(point, slopes, jnp.zeros_like(coef)), zero, zero)

    def _dual(self, problem: Problem, memory: Memory, f: Array) -> Array:
        return certificate.coefficients(problem, memory.own.slopes)

    def _pass(self, problem: Problem, state: SolverState, key: Array) -> tuple[Array, _Own]:
        (examples, size, most), (point, _, passes, own) = problem.prepared, state.memory
        offset = jnp.where(passes == 0, state.intercept, own.offset)
        now, dual = _Start(point, own.slopes, state.scores), jnp.subtract(*state.certificate)
        streak = jnp.where(dual > own.last_dual, own.streak + 1, _SETBACK * own.streak)
        streak = jnp.where(passes < _PLAIN_PASSES, 0, streak)
        momentum = jnp.minimum(streak / (streak + _DAMPING), most)
        # A slope that this takes out of its domain is unsettled, so a visit brings it back.
        point, slopes, scores = (a + momentum * (a - b) for a, b in zip(now, own.last, strict=True))
        change = jnp.where(passes == 0, jnp.inf, now.scores - own.last.scores)
        order = sampling.among(
            key, _unsettled(problem, slopes, scores + offset, change), len(slopes)
        )
        ones = jnp.ones((len(slopes), 1), slopes.dtype)
        total = jnp.sum(certificate.coefficients(problem, slopes))
        plan, intercept = Plan(order, ones, -ones / problem.reg), Intercept(offset, size)
        start = Sweep(point[:, None], total[None], slopes[:, None])
        tracks, sums, slopes = run_sweep(problem, _respond, examples, plan, start, intercept)
        return tracks[:, 0], _Own(slopes[:, 0], offset + size * sums[0], now, dual, streak)

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        # Momentum stops, or it would take the rounding that is mended here for a direction.
        state, zero = super().refresh(problem, state), jnp.zeros_like(problem.reg)
        own = state.memory.own._replace(streak=zero, last_dual=zero + jnp.inf)
        return state._replace(memory=state.memory._replace(own=own))

    def _after_pass(self, problem: Problem, state: SolverState, memory: Memory) -> SolverState:
        """Bounds the mismatch by the triangle inequality, where the certificate has a product."""
        scores = points.scores(problem.gram, memory.point)
        coef = self._dual(problem, memory, scores)
        candidate = as_candidate(problem, memory.point, coef, scores, memory.own.offset)
        dual = certificate.feasible(problem, coef) if problem.fit_intercept else coef
        mismatch = jnp.sum(jnp.abs(coef - dual) * problem.row_norms()) ** 2
        state = self._with(problem, state._replace(memory=memory), candidate, dual, mismatch)
        if state.history is None:
            return state
        exact = certificate.objective_and_gap(problem, candidate, coef)
        return state._replace(history=recorded(state.history, memory.passes, exact))


def _most_momentum(problem: Problem) -> Array:
    """With a smooth loss, Nesterov's for twice the mean condition number of a visit."""
    if not is_built_in(type(problem.loss)):  # its dual value may be too rough to show any harm
        return jnp.zeros_like(problem.reg)
    if not problem.loss.is_smooth:
        return jnp.full_like(problem.reg, _MOST_MOMENTUM)
    stiffness = problem.mean_weighted_diagonal() / problem.reg
    root = jnp.sqrt(1 + 2 * stiffness * secant_curvature(problem))
    return jnp.minimum(1 - 2 / (root + 1), _MOST_MOMENTUM)


def _respond(loss: Loss, y: Array, slope: Array, f: Array, stiffness: Array) -> Array:
    return loss._dual_step(y, slope, f, stiffness)


def _unsettled(problem: Problem, slopes: Array, f: Array, change: Array) -> Array:
    """The examples that would move if the scores drifted by a little of their last change."""
    used, loss = problem.weights > 0, problem.loss
    if loss.is_smooth and not isinstance(loss, Piecewise):
        return used
    drift = _DRIFT * jnp.sqrt(problem.mean(change**2))
    drift = jnp.minimum(drift, jnp.max(jnp.abs(f) + jnp.abs(problem.y)))
    below, above = (loss.derivative(problem.y, f + side * drift) for side in (-1, 1))
    unsettled = used & ((below != slopes) | (above != slopes))
    return jnp.where(jnp.any(unsettled), unsettled, used)
