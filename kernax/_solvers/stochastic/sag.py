"""Stochastic average gradient: SAG, and its unbiased form SAGA.

With g the sum of the remembered gradients, a visit moves the point x to
(x - rate (g + boost * change)) / (1 + rate reg). That would touch every coordinate. But after
t visits x = s v + (1 - s) a, where s = (1 + rate reg)^-t and a = -g / reg, and both v and a change
only by multiples of the visited example. So they are the two tracks of a sweep.
"""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from kernax._data.arguments import whole_number
from kernax._data.types import Scalar, Steps
from kernax._loop.iteration import SolverState
from kernax._problem import certificate
from kernax._problem.intercept import lift
from kernax._problem.problem import Problem
from kernax._runtime.tracing import in_any_lane
from kernax._solvers.gap import points
from kernax._solvers.gap.base import GapSolver
from kernax._solvers.stochastic import sampling
from kernax._solvers.stochastic.primal import PrimalSolver, derivative_at
from kernax._solvers.stochastic.sweep import Batches, Intercept, Plan, Sweep
from kernax._solvers.stochastic.sweep_route import run_sweep

_PASSES_PER_RENEWAL = 8
_POWER_STEPS = 6


class _Lottery(NamedTuple):
    """Draws heavy batches more often, so that the mean batch sets the step, and not the worst."""

    tickets: Array
    """The batch of each ticket. Only the first `issued` are in use."""
    issued: Array
    odds: Array
    """1 / the probability of each batch."""
    stiffness: Array
    """A bound on the Hessian of one draw's estimate of the whole loss, at curvature 1."""


class _Own(NamedTuple):
    batches: Batches
    lottery: _Lottery
    slopes: Array
    anchor: Array
    """The point a."""
    offset: Array


class _AverageGradient(PrimalSolver):
    batch_size: int = eqx.field(static=True)

    _is_unbiased: ClassVar[bool]
    _boldness: ClassVar[float]
    """The step times the curvature bound. Both methods can diverge at 2, and slow down at 1."""

    def __init__(
        self,
        *,
        tol: Scalar | None = None,
        max_steps: Steps | None = None,
        batch_size: int = 1,
        history: bool = False,
    ) -> None:
        GapSolver.__init__(self, tol=tol, max_steps=max_steps, history=history)
        self.batch_size = whole_number(batch_size, "batch_size")

    def prepare(self, problem: Problem) -> Array:
        return lift(problem)

    def _first_own(self, problem: Problem, point: Array, coef: Array, key: Array) -> _Own:
        count = len(coef)
        size = min(self.batch_size, count)
        order = None if size == 1 else sampling.shuffled(key, count)
        batches = Batches.of(problem, problem.row_norms() ** 2 + problem.prepared, order, size)
        slopes = certificate.slopes(problem, coef)[batches.rows]
        return _Own(batches, _lottery(problem, batches), slopes, point, jnp.zeros_like(problem.reg))

    def _descend(
        self, problem: Problem, state: SolverState, own: _Own, curvature: Array, key: Array
    ) -> tuple[Array, _Own]:
        (point, _, passes, _), reg = state.memory, problem.reg
        batches, lottery, visits = own.batches, own.lottery, len(own.slopes)
        if self._is_unbiased:  # SAG needs independent draws, and SAGA is faster without
            is_issued = jnp.arange(len(lottery.tickets), dtype=jnp.int32) < lottery.issued
            drawn = sampling.among(key, is_issued, visits)
        else:
            drawn = sampling.with_replacement(key, lottery.issued, visits)
        order = lottery.tickets[drawn]

        rate = self._boldness / (curvature * lottery.stiffness + visits * reg)
        logs = -jnp.log1p(rate * reg) * jnp.arange(visits + 1, dtype=reg.dtype)
        kept, forgotten = jnp.exp(logs), -jnp.expm1(logs)
        boost = lottery.odds[order] if self._is_unbiased else 1
        to_v = (forgotten[1:] / reg - kept[1] * rate * boost) / kept[1:]
        plan = Plan(
            order,
            read=jnp.stack([kept[:-1], forgotten[:-1]], 1),
            write=jnp.stack([to_v, jnp.full_like(to_v, -1 / reg)], 1),
        )

        shares = -batches.weights * own.slopes / reg
        # A running sum keeps the rounding of its large early terms for ever.
        coef = jnp.zeros_like(problem.y).at[batches.rows].add(shares)
        is_due = in_any_lane(passes % _PASSES_PER_RENEWAL == 0)
        anchor = lax.cond(is_due, lambda: points.from_coef(problem.gram, coef), lambda: own.anchor)
        offset = jnp.where(passes == 0, state.intercept, own.offset)
        start = Sweep(
            jnp.stack([point, anchor], 1), jnp.stack([0 * reg, jnp.sum(shares)]), own.slopes
        )
        tracks, sums, slopes = run_sweep(
            problem, derivative_at, batches, plan, start, Intercept(offset, problem.prepared)
        )
        offset = offset + problem.prepared * (kept[-1] * sums[0] + forgotten[-1] * sums[1])
        point = kept[-1] * tracks[:, 0] + forgotten[-1] * tracks[:, 1]
        return point, _Own(batches, lottery, slopes, tracks[:, 1], offset)


class SAG(_AverageGradient):
    """Steps along the sum of every example's last gradient. It takes any smooth loss.

    It keeps one scalar for each example, and finds its own step size. A visit costs O(d) on
    features, O(nonzeros) on sparse ones, and else a few times n kernel values.

    Args:
        tol: The duality gap, relative to the objective. None means 1e-4.
        max_steps: The most passes. None means 1,000 + 5,000,000 / (n + 100).
        batch_size: The examples in a visit. They are grouped once, at random.
        history: Whether `solution.history` records the objective and the gap of each pass.

    References:
        Schmidt, Le Roux and Bach (2013), Minimizing finite sums with the stochastic average
        gradient.

    >>> model = kx.ridge(kx.Linear(), [[1], [2]], [2, 5], reg=1, solver=kx.SAG())
    >>> print(f"{model.primal_weights[0]:.1f}")
    2.0
    """

    _is_unbiased: ClassVar[bool] = False
    _boldness: ClassVar[float] = 0.7


class SAGA(_AverageGradient):
    """`SAG` with an unbiased step, which usually needs fewer passes. It takes any smooth loss.

    Args:
        tol: The duality gap, relative to the objective. None means 1e-4.
        max_steps: The most passes. None means 1,000 + 5,000,000 / (n + 100).
        batch_size: The examples in a visit. They are grouped once, at random.
        history: Whether `solution.history` records the objective and the gap of each pass.

    References:
        Defazio, Bach and Lacoste-Julien (2014), SAGA: a fast incremental gradient method with
        support for non-strongly convex composite objectives.

    >>> model = kx.ridge(kx.Linear(), [[1], [2]], [2, 5], reg=1, solver=kx.SAGA())
    >>> print(f"{model.primal_weights[0]:.1f}")
    2.0
    """

    _is_unbiased: ClassVar[bool] = True
    _boldness: ClassVar[float] = 0.5


def _lottery(problem: Problem, batches: Batches) -> _Lottery:
    count, size = batches.rows.shape
    heft = jnp.sum(batches.weights * batches.stiffness, 1)
    if size > 1:  # the rows of a batch point in different directions
        heft = heft * (1 + (size - 1) * _alignment(problem)) / size
    used = jnp.any(batches.weights > 0, 1)
    mean = jnp.sum(heft) / jnp.sum(used, dtype=heft.dtype)
    held = jnp.round(heft / jnp.where(mean > 0, mean, 1)).astype(jnp.int32)
    held = jnp.where(used, jnp.maximum(held, 1), 0)
    total = jnp.sum(held, dtype=jnp.int32)
    tickets = jnp.repeat(jnp.arange(count, dtype=jnp.int32), held, total_repeat_length=2 * count)
    odds = total.astype(heft.dtype) / jnp.maximum(held, 1).astype(heft.dtype)
    return _Lottery(tickets, total, odds, jnp.max(heft * odds))


def _alignment(problem: Problem) -> Array:
    """The largest eigenvalue of the weighted K over its trace, by power iteration."""
    roots, size = jnp.sqrt(problem.weights), problem.prepared

    def multiply(_: Any, v: Array) -> Array:
        v = roots * v / jnp.maximum(jnp.linalg.norm(v), 1e-30)
        return roots * (problem.gram @ v + size * jnp.sum(v))

    start = 1 + 2 * jnp.sin(jnp.arange(len(roots), dtype=roots.dtype) ** 1.5)
    largest = jnp.linalg.norm(lax.fori_loop(0, _POWER_STEPS, multiply, start))
    trace = jnp.sum(problem.weights * (problem.row_norms() ** 2 + size))
    return jnp.minimum(1.25 * largest / jnp.maximum(trace, 1e-30), 1)  # the iteration falls short
