"""The route that stores nothing n x n: solves by conjugate gradients, and estimates of the rest."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._data.batches import Batch
from kernax._fitting.solve import solve_problem
from kernax._gaussian import cache
from kernax._gaussian.process import Process
from kernax._gaussian.route import (
    Moving,
    Route,
    Slopes,
    Solved,
    Terms,
    explained,
    like_noise,
    moving_part,
)
from kernax._linalg.krylov import column_dots
from kernax._linalg.lanczos import Quadrature, solve_with_quadrature
from kernax._linalg.pivoted_cholesky import LowRank
from kernax._loop.iteration import Limits
from kernax._losses.piecewise import Squared
from kernax._operators.base import Gram, require_memory
from kernax._problem.problem import Problem
from kernax._runtime import device
from kernax._runtime.arrays import is_on_host, xp
from kernax._runtime.derivatives import constant, with_value
from kernax._runtime.programs import program
from kernax._runtime.status import Status, nan_unless
from kernax._solvers.ridge.conjugate_gradient import ConjugateGradient
from kernax._solvers.ridge.preconditioners import Inverse
from kernax._solvers.ridge.systems import System

# Far below the error that the random probes bring.
_TOL, _MAX_STEPS = 3e-3, 2000


def _ridge(process: Process, gram: Gram, y: Array) -> Problem:
    """The problem whose coefficients are A^-1 y."""
    one = xp.ones((), process.dtype)
    return Problem(gram, y, Squared(), one, 1 / process.noises(), False, may_be_hard_margin=False)


class _MeanSolver(ConjugateGradient):
    """It stops sooner than for ridge, since the posterior's own doubt is far above the residual."""

    images: Array | None

    def __init__(self, images: Array | None, tol: float) -> None:
        super().__init__(tol=tol)
        self.images = images

    def _limits(self, problem: Problem, max_steps: int = 10_000) -> Limits:
        limits = super()._limits(problem, max_steps)
        return limits._replace(aim=limits.tol / 10, first_tol=limits.tol / 10)

    def _invert(self, problem: Problem, system: System) -> Inverse | None:
        """The cache is a better factor of K than the solver's own, and is there already."""
        if self.images is None:
            return super()._invert(problem, system)
        sizes = problem.row_norms() ** 2
        leftover = xp.maximum(sizes - xp.sum(self.images**2, 1), 0)
        return LowRank(self.images.T, leftover, sizes, sizes).inverse(problem.weights, problem.reg)


def solve(process: Process, sides: Array, images: Array | None = None) -> tuple[Array, Array]:
    """A^-1 sides, and the status. `images` are those of the cache, if there is one."""
    problem = _ridge(process, process.operator(process.X), sides)
    solver = _MeanSolver(images, 1e-3 if process.dtype == np.float32 else 1e-5)
    solution = solve_problem(problem, solver, None, None, False, (), reports=False)
    return solution.coef, solution.status


def _rank(count: int, most: int) -> int:
    return max(min(count // 3, most, device.tuning().low_rank_floats // (2 * count)), 1)


class Iterative(Route):
    directions: Array
    images: Array
    """See `cache.Cache`."""

    @classmethod
    def condition(cls, process: Process, rank: int | None) -> tuple[Self, Solved]:
        rank = min(rank or _rank(process.count, 2 * device.tuning().rank), process.count)
        require_memory((process.count, 5 * rank), process.dtype, "Use a lower rank, or inducing.")
        sides, gram = process.sides(), process.operator(process.X)
        own = cls(*cache.Cache.of(_ridge(process, gram, sides), rank))
        coef, status = solve(process, sides, own.images)
        return own, Solved.of(sides, coef, status)

    @classmethod
    def white_noise(cls, process: Process, key: Array | None, probes: int) -> Any:
        rows = process.count + _rank(process.count, 2 * device.tuning().rank) + cache.SPARE_RANK
        return _normal(key, (rows, probes))

    @classmethod
    def terms(cls, process: Process, white: Any) -> Terms:
        """With S = noise^-1/2, the probes z have the covariance P of a preconditioner of S A S."""
        gram, sides, count = process.operator(process.X), process.sides(), process.count
        problem = constant(_ridge(process, gram, sides))
        low_rank = problem.low_rank(_rank(count, device.tuning().rank * 3 // 2))
        inverse, roots = low_rank.inverse(problem.weights, problem.reg), process.noises() ** -0.5
        probes, roots = inverse.coloured(white[: count + len(inverse.scaled)]), roots[:, None]

        sides_and_probes, first = xp.hstack([roots * sides, probes]), sides.shape[1]

        def solved_by(apply: Any, right_sides: Array) -> Quadrature:
            return solve_with_quadrature(apply, inverse, right_sides, _TOL, _MAX_STEPS)

        apply = functools.partial(_scaled_product, gram, roots)
        fixed = functools.partial(_scaled_product, *constant((gram, roots)))
        unknown, logarithms, error = solved_by(fixed, constant(sides_and_probes))
        # Each probe counts by its direction alone, which takes its length out of the variance.
        draws, plain = count * logarithms[first:], inverse(probes)
        plain = plain * (count / len(draws) / column_dots(probes, plain))
        volume = xp.mean(draws) + inverse.log_determinant()
        if not is_on_host():  # only a second derivative of the evidence computes these
            volume = with_value(volume, jnp.sum(unknown[:, first:] * apply(plain)))
            again = lambda *own: solved_by(*own).solved  # noqa: E731
            unknown = with_value(
                unknown, lax.custom_linear_solve(apply, sides_and_probes, again, symmetric=True)
            )

        status = xp.where(error <= _TOL, Status.CONVERGED.value, Status.MAX_STEPS.value)
        status = xp.where(xp.isfinite(error), status, Status.BREAKDOWN.value).astype(xp.int32)
        solved = Solved.of(sides, roots * unknown[:, :first], status)
        slopes = functools.partial(
            _slopes, process, solved, roots * unknown[:, first:], roots * plain
        )
        volume = volume + xp.sum(xp.log(process.noises()))
        return Terms(solved, volume, xp.std(draws, ddof=1) / len(draws) ** 0.5, slopes)

    def variance(self, process: Process, Z: Batch) -> Array:
        return cache.Cache(self.directions, self.images).variance(process, Z)

    def covariance(self, process: Process, Z: Batch) -> Array:
        return cache.Cache(self.directions, self.images).covariance(process, Z)

    def update(self, process: Process, prior: Array, white: Array) -> Array:
        coef, status = solve(
            process, prior + xp.sqrt(process.noises())[:, None] * white, self.images
        )
        return -nan_unless(status == Status.CONVERGED.value, coef)


def _scaled_product(gram: Gram, roots: Array, matrix: Array) -> Array:
    return roots * gram._matmul(roots * matrix) + matrix


@program
def _normal(key: Array | None, shape: tuple[int, int]) -> Array:
    return jax.random.normal(jax.random.key(0) if key is None else key, shape, np.float32)


def _slopes(
    process: Process, solved: Solved, left: Array, right: Array, amplitude: Array, moving: Moving
) -> Slopes:
    """`left @ right.T` estimates A^-1."""
    along, outputs = explained(solved, amplitude), process.targets.shape[1]
    left, right = xp.hstack([along, -outputs * left]) / 2, xp.hstack([along, right])
    slopes = _pulled_back(process, moving, left, right) if any(moving) else [None] * len(moving)
    by_row = xp.sum(left * right, 1)
    return Slopes(slopes, -solved.centred_coef / amplitude, like_noise(process, by_row))


@program
def _pulled_back(process: Process, moving: Moving, left: Array, right: Array) -> Any:
    leaves, with_leaves = moving_part(process, moving)

    def total(leaves: Any) -> Array:
        own = with_leaves(leaves)
        return jnp.sum(left * own.operator(own.X)._matmul(right))

    return jax.grad(total)(leaves)
