"""The optimality conditions in the primal weights, for a smooth loss on few features.

They say that the primal's gradient is 0. Going through `coef` would lose most of float32's digits.
"""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from kernax._implicit.kinks import Pieces, as_columns
from kernax._implicit.on_loss import Answer, OnLoss, Unknown, objective
from kernax._linalg.krylov import norm, solve_definite
from kernax._linalg.products import weighted_squares
from kernax._problem.problem import Problem
from kernax._runtime.derivatives import with_value
from kernax._runtime.tolerances import tolerances
from kernax._solvers.newton.systems import FeatureSystem
from kernax._solvers.run import Solved


class OnFeatures(OnLoss):
    pieces: Pieces
    curvatures: Array
    """Times the weights."""
    has_sum: Array
    scale: Array
    """Gives the Hessian a diagonal near 1, or the residual would not see small features."""
    inverse: Callable[[Array], Array]

    @classmethod
    def at(cls, problem: Problem, solved: Solved) -> Self:
        solution, pieces, inverse = solved.solution, Pieces.of(problem, solved), solved.inverse
        assert solution.primal_weights is not None
        curvatures = problem.weighted(pieces.curvatures(problem)[:, 0])
        is_held = jnp.any(curvatures > 0)
        if inverse is None:
            sampled = jnp.where(is_held, curvatures, 1e-30)
            inverse = FeatureSystem.build(problem).preconditioner(problem, sampled, 0)
        squares = weighted_squares(problem.gram.features, curvatures)
        return cls(
            unknown=(as_columns(solution.primal_weights), solution.intercept.reshape(1, -1)),
            pieces=pieces,
            curvatures=curvatures,
            has_sum=problem.fit_intercept & is_held,
            scale=jax.lax.rsqrt(squares + problem.reg),
            inverse=inverse,
        )

    def _scores(self, problem: Problem, unknown: Unknown) -> Array:
        return with_value(self.pieces.f, problem.gram.scores(unknown[0]) + unknown[1])

    def _weighted_slopes(self, problem: Problem, unknown: Unknown) -> Array:
        slopes = problem.loss.derivative(as_columns(problem.y), self._scores(problem, unknown))
        return problem.weights[:, None] * slopes

    def residual(self, problem: Problem, unknown: Unknown) -> Unknown:
        (weights, intercept), slopes = unknown, self._weighted_slopes(problem, unknown)
        total = jnp.where(self.has_sum, jnp.sum(slopes, 0, keepdims=True), intercept)
        return problem.reg * weights + problem.gram.primal_weights(slopes), total

    def solve(
        self, problem: Problem, right_side: Unknown, transposed: bool
    ) -> tuple[Unknown, Array]:
        gram, scale, curvatures = problem.gram, self.scale, self.curvatures
        mass = jnp.where(self.has_sum, jnp.sum(curvatures), jnp.inf)
        mean = gram.primal_weights(curvatures / mass)

        def apply(x: Array) -> Array:
            f = gram.scores(scale * x)
            f = f - jnp.sum(curvatures * f) / mass
            return scale * (gram.primal_weights(curvatures * f) + problem.reg * scale * x)

        def one_target(gradient: Array, total: Array) -> tuple[Array, Array, Array]:
            wanted = scale * (gradient - mean * total)
            size = norm(wanted)
            x = solve_definite(
                apply,
                lambda r: self.inverse(r / scale) / scale,
                wanted,
                tolerances(size.dtype).backward_aim * size,
            )
            level = jnp.where(self.has_sum, total / mass - jnp.sum(mean * scale * x), total)
            return scale * x, level, norm(wanted - apply(x)) / jnp.where(size > 0, size, 1)

        weights, level, residual = jax.vmap(one_target)(right_side[0].T, right_side[1][0])
        return (weights.T, level[None]), jnp.max(residual)

    def answer(self, problem: Problem, unknown: Unknown) -> Answer:
        (weights, intercept), gram = unknown, problem.gram
        intercept = self.pieces.intercept(
            problem, intercept, self.has_sum, lambda rows: gram.rows(rows).scores(weights)
        )
        coef = -self._weighted_slopes(problem, unknown) / problem.reg
        return coef, intercept, weights, objective(problem, self)

    def lagrangian(self, moved: Problem, problem: Problem, unknown: Unknown) -> Array:
        losses = moved.loss(as_columns(moved.y), self._scores(moved, unknown))
        return jnp.sum(moved.weights[:, None] * losses) + moved.reg * jnp.sum(unknown[0] ** 2) / 2
