"""Stochastic (sub)gradient descent with averaging."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from kernax._loop.iteration import SolverState
from kernax._problem import certificate
from kernax._problem.intercept import lift
from kernax._problem.problem import Problem
from kernax._solvers.gap.base import Memory
from kernax._solvers.stochastic import sampling
from kernax._solvers.stochastic.primal import PrimalSolver, derivative_at
from kernax._solvers.stochastic.sweep import Batches, Intercept, Plan, Sweep
from kernax._solvers.stochastic.sweep_route import run_sweep


class _Own(NamedTuple):
    latest: Array
    """The last iterate. The solver's point is the average."""
    offset: Array
    mean_slopes: Array


class SGD(PrimalSolver):
    """A baseline: stochastic subgradient steps that shrink, and a weighted average of them all.

    It takes any loss. Its error falls only as a power of the passes, so prefer `SDCA` or `SAGA`.

    Args:
        tol: The duality gap, relative to the objective. None means 1e-2.
        max_steps: The most passes. None means 1,000 + 5,000,000 / (n + 100).
        history: Whether `solution.history` records the objective and the gap of each pass.

    It is given as `solver=`, as in the example of `SDCA`.
    """

    _needs_smooth_loss: ClassVar[bool] = False
    _default_tol: ClassVar[float] = 1e-2

    def prepare(self, problem: Problem) -> tuple[Batches, Array]:
        size = lift(problem)
        return Batches.of(problem, problem.row_norms() ** 2 + size), size

    def _first_own(self, problem: Problem, point: Array, coef: Array, key: Array) -> _Own:
        return _Own(point, jnp.zeros_like(problem.reg), certificate.slopes(problem, coef))

    def _dual(self, problem: Problem, memory: Memory, f: Array) -> Array:
        if problem.loss.is_smooth:
            return super()._dual(problem, memory, f)
        # One subgradient says nothing about an example on a kink. Their average does.
        return certificate.coefficients(problem, memory.own.own.mean_slopes)

    def _descend(
        self, problem: Problem, state: SolverState, own: _Own, curvature: Array, key: Array
    ) -> tuple[Array, _Own]:
        (examples, size), (average, _, passes, _) = problem.prepared, state.memory
        count, reg = len(problem.y), problem.reg
        number = (passes + 1).astype(reg.dtype)
        stiffness = curvature * jnp.max(examples.weights * examples.stiffness)
        rate = 1 / (stiffness * jnp.sqrt(number) + reg * number / 2)

        # The iterate is kept * the first track. The second gathers the mean over the pass.
        kept = jnp.exp(-rate * reg / count * jnp.arange(count + 1, dtype=reg.dtype))
        later = jnp.cumsum(kept[:0:-1])[::-1] / count
        to_first = -rate / kept[1:]
        plan = Plan(
            sampling.shuffled(key, count),
            read=jnp.stack([kept[:-1], jnp.zeros_like(later)], 1),
            write=jnp.stack([to_first, to_first * later], 1),
        )
        latest = jnp.where(passes == 0, average, own.latest)
        offset = jnp.where(passes == 0, state.intercept, own.offset)
        start = Sweep(
            jnp.stack([latest, later[0] * latest], 1), jnp.zeros(2, reg.dtype), 0 * examples.y
        )
        tracks, sums, slopes = run_sweep(
            problem, derivative_at, examples, plan, start, Intercept(offset, size)
        )
        share = 2 / (number + 1)  # pass k has weight k
        return average + share * (tracks[:, 1] - average), _Own(
            kept[-1] * tracks[:, 0],
            offset + size * kept[-1] * sums[0],
            own.mean_slopes + share * (slopes[:, 0] - own.mean_slopes),
        )
