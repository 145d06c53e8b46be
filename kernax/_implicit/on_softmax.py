"""The optimality conditions of a multinomial fit: reg coef + w (softmax(f) - y) = 0."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from kernax._implicit.on_loss import Answer, OnLoss, Unknown, objective
from kernax._linalg.krylov import norm
from kernax._problem.problem import Problem
from kernax._runtime.derivatives import with_value
from kernax._solvers.newton.softmax_system import SoftmaxSystem
from kernax._solvers.newton.systems import KernelSystem
from kernax._solvers.run import Solved


class OnSoftmax(OnLoss):
    f: Array
    system: SoftmaxSystem

    @classmethod
    def at(cls, problem: Problem, solved: Solved) -> Self:
        coef, intercept = solved.solution.coef, solved.solution.intercept[None]
        f, low_rank = solved.scores + intercept, KernelSystem.build(problem)
        return cls((coef, intercept), f, SoftmaxSystem.at(problem, f, low_rank))

    def _scores(self, problem: Problem, unknown: Unknown) -> Array:
        return with_value(self.f, problem.gram._moving._matmul(unknown[0]) + unknown[1])

    def residual(self, problem: Problem, unknown: Unknown) -> Unknown:
        coef, intercept = unknown
        slopes = problem.loss.derivative(problem.y, self._scores(problem, unknown))
        # Only differences of intercepts count, so their mean is held at 0.
        totals = _centred(jnp.sum(coef, 0, keepdims=True)) + jnp.mean(intercept)
        rows = problem.reg * coef + problem.weights[:, None] * slopes
        return rows, totals if problem.fit_intercept else intercept

    def solve(
        self, problem: Problem, right_side: Unknown, transposed: bool
    ) -> tuple[Unknown, Array]:
        (rows, totals), system, gram, reg = right_side, self.system, problem.gram, problem.reg
        if transposed:
            wanted, sums = system.gather(rows), _centred(totals)
        else:
            wanted = -system.gather(gram @ rows) / reg
            sums = _centred(totals - jnp.sum(rows, 0, keepdims=True) / reg)
        # What the solve leaves is divided by reg below, so it aims at the last digit.
        size = norm(wanted) + reg * norm(sums) * float(problem.fit_intercept)
        x, level, residual = system.solve(problem, wanted, sums, jnp.finfo(reg.dtype).eps * size)
        if transposed:
            solved = (rows - gram @ system.spread(x) - level) / reg
        else:
            solved = rows / reg + system.spread(x)
        level = level + jnp.mean(totals) if problem.fit_intercept else totals
        return (solved, level), residual / jnp.where(size > 0, size, 1)

    def answer(self, problem: Problem, unknown: Unknown) -> Answer:
        weights = problem.gram.primal_weights(unknown[0]) if problem.gram.has_features else None
        return *unknown, weights, objective(problem, self)

    def lagrangian(self, moved: Problem, problem: Problem, unknown: Unknown) -> Array:
        coef, f = unknown[0], self._scores(problem, unknown)
        losses = jnp.sum(moved.weights[:, None] * moved.loss(moved.y, f))
        moved_norm = jnp.sum(coef * moved.gram._moving._matmul(coef))
        own_norm = jnp.sum(coef * (f - unknown[1]))
        return losses + (moved.reg * own_norm - problem.reg * moved_norm) / 2


def _centred(row: Array) -> Array:
    return row - jnp.mean(row)
