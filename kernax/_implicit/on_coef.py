"""The optimality conditions in `coef`, for any operator and any loss.

A row on a kink keeps f there. Any other row keeps reg coef + w loss'(f) = 0. An intercept adds
sum(coef) = 0. So the tangent equation of a row is own dcoef + pull df = right side, and only the
rows with a pull, the free rows, need a linear solve.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from kernax._implicit.free_system import FreeSystem
from kernax._implicit.kinks import Pieces, as_columns
from kernax._implicit.on_loss import Answer, OnLoss, Unknown, objective
from kernax._linalg.products import dot
from kernax._problem.problem import Problem
from kernax._runtime.derivatives import with_value
from kernax._solvers.run import Solved


class OnCoef(OnLoss):
    pieces: Pieces
    offset: Array
    """Makes a stiff row's loss'(f) agree with `coef`, which knows it better: f - y cancels."""
    feels_f: Array
    """The rows whose equation has f in it, or would with a positive weight."""
    own: Array
    pull: Array
    is_stiff: Array
    """Whether the pull outweighs the row's own term."""
    system: FreeSystem
    primal_weights: Array | None

    @classmethod
    def at(cls, problem: Problem, solved: Solved) -> Self:
        solution, pieces = solved.solution, Pieces.of(problem, solved)
        at_kink, curvatures = pieces.at_kink[:, 0], pieces.curvatures(problem)[:, 0]
        is_hard, sizes = problem.is_hard_margin, problem.row_norms() ** 2
        own = jnp.where(at_kink, 0, jnp.where(is_hard, 1, problem.reg))
        pull = jnp.where(at_kink, 1, problem.weighted(curvatures))
        is_stiff = pull * sizes >= own
        offset = pieces.slopes - problem.loss.derivative(as_columns(problem.y), pieces.f)
        return cls(
            unknown=(as_columns(solution.coef), solution.intercept.reshape(1, -1)),
            pieces=pieces,
            offset=jnp.where(is_stiff[:, None], offset, 0),
            feels_f=at_kink | (curvatures != 0),
            own=own,
            pull=pull,
            is_stiff=is_stiff,
            system=FreeSystem.build(problem, own, pull, sizes, solved.inverse),
            primal_weights=solution.primal_weights,
        )

    def residual(self, problem: Problem, unknown: Unknown) -> Unknown:
        (coef, intercept), gram = unknown, problem.gram._moving
        f = with_value(self.pieces.f, gram._matmul_rows(self.feels_f, coef) + intercept)
        slopes = problem.loss.derivative(as_columns(problem.y), f) + self.offset
        rows = jnp.where(
            problem.is_hard_margin, coef, problem.reg * coef + problem.weights[:, None] * slopes
        )
        if not problem.loss.is_smooth:
            rows = jnp.where(self.pieces.at_kink, f - self.pieces.kinks(problem), rows)
        return rows, jnp.where(self.system.has_sum, jnp.sum(coef, 0, keepdims=True), intercept)

    def solve(
        self, problem: Problem, right_side: Unknown, transposed: bool
    ) -> tuple[Unknown, Array]:
        one = self._solve_transposed if transposed else self._solve
        if right_side[0].shape[1] == 1:
            rows, level, residual = one(problem, right_side[0][:, 0], right_side[1][0, 0])
            return (rows[:, None], level[None, None]), residual
        rows, level, residual = jax.vmap(lambda r, t: one(problem, r, t[0]), 1)(*right_side)
        return (rows.T, level[None]), jnp.max(residual)

    def _solve(self, problem: Problem, rows: Array, total: Array) -> tuple[Array, Array, Array]:
        # Dividing by a weak pull would blow up, so such a row is first solved as if it had none.
        system, scale = self.system, self.system.scale
        known = jnp.where(self.is_stiff, 0, rows / self.own)
        wanted = jnp.where(self.is_stiff, rows / self.pull, 0)
        wanted = wanted - problem.gram._matmul_rows(self.pull > 0, known[:, None])[:, 0]
        x, level, residual = system.solve(problem, scale * wanted, total - jnp.sum(known))
        return known + scale * x, jnp.where(system.has_sum, level, total), residual

    def _solve_transposed(
        self, problem: Problem, rows: Array, total: Array
    ) -> tuple[Array, Array, Array]:
        system, scale = self.system, self.system.scale
        x, level, residual = system.solve(problem, scale * rows, total)
        pulled = scale * x
        rest = rows - level - problem.gram._matmul_rows(~self.is_stiff, pulled[:, None])[:, 0]
        solved = jnp.where(self.is_stiff, pulled / self.pull, rest / self.own)
        return solved, jnp.where(system.has_sum, level, total), residual

    def answer(self, problem: Problem, unknown: Unknown) -> Answer:
        (coef, intercept), gram, has_sum = unknown, problem.gram._moving, self.system.has_sum
        intercept = self.pieces.intercept(
            problem, intercept, has_sum, lambda rows: dot(gram.rows(rows)._dense(), coef)
        )
        weights = gram.primal_weights(coef) if gram.has_features else None
        return coef, intercept, weights, objective(problem, self)

    def lagrangian(self, moved: Problem, problem: Problem, unknown: Unknown) -> Array:
        (coef, intercept), gram, reg = unknown, problem.gram._moving, problem.reg
        f = held = with_value(self.pieces.f, gram._matmul(coef) + intercept)
        if not moved.loss.is_smooth:
            held = jnp.where(self.pieces.at_kink, self.pieces.kinks(moved), f)
        losses = jnp.sum(moved.weights[:, None] * moved.loss(as_columns(moved.y), held))
        # `norm` is coef' K coef, and `moved_norm` has its derivative in K.
        if gram.has_features:
            assert self.primal_weights is not None
            point = with_value(as_columns(self.primal_weights), gram.primal_weights(coef))
            norm, moved_norm = jnp.sum(point**2), 2 * jnp.sum(coef * moved.gram.scores(point))
        else:
            norm = jnp.sum(coef * (f - intercept))
            may_be_used = jnp.any((coef != 0) | (self.pieces.slopes != 0), 1) | self.feels_f
            moved_norm = jnp.sum(coef * moved.gram._moving._matmul_rows(may_be_used, coef))
        soft = losses + reg * (jnp.sum(coef * held) - moved_norm / 2) + moved.reg * norm / 2
        return jnp.where(problem.is_hard_margin, -moved_norm / 2, soft)
