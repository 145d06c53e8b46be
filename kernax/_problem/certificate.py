"""The primal value, the dual value, and the gap that bounds how far a candidate is from optimal.

A dual point is written as coefficients: its slopes are u = -reg coef / weights.
"""

from typing import NamedTuple

import jax
from jax import Array

from kernax._linalg.projection import project
from kernax._problem.problem import Problem
from kernax._runtime.arrays import xp

Certificate = tuple[Array, Array]
"""The objective and the gap."""


class Candidate(NamedTuple):
    coef: Array
    intercept: Array
    scores: Array
    """K coef, or the scores of the primal weights."""
    primal_weights: Array | None = None
    """If given, these are the function, and `coef` is only a dual point."""

    def f(self) -> Array:
        return self.scores + self.intercept[None]

    def squared_norm(self) -> Array:
        if self.primal_weights is None:
            return xp.sum(self.coef * self.scores)
        return xp.sum(self.primal_weights**2)


def primal_value(problem: Problem, candidate: Candidate) -> Array:
    losses, penalty = problem.loss(problem.y, candidate.f()), candidate.squared_norm() / 2
    soft = _total(problem, losses) + problem.reg * penalty
    return xp.where(problem.is_hard_margin, penalty, soft)


def dual_value(problem: Problem, coef: Array) -> Array:
    dual = feasible(problem, coef)
    penalty = _squared_norm(problem, dual) / 2
    conjugates = _total(problem, problem.loss.conjugate(problem.y, slopes(problem, dual)))
    hard_margin = xp.sum(dual * problem.y) - penalty
    return xp.where(problem.is_hard_margin, hard_margin, -conjugates - problem.reg * penalty)


def objective_and_gap(problem: Problem, candidate: Candidate, dual: Array | None) -> Certificate:
    """`dual` need not be feasible. None means `candidate.coef`, which then must be."""
    point, mismatch = witness(problem, candidate, dual)
    return primal_value(problem, candidate), gap(problem, candidate, point, mismatch)


def witness(problem: Problem, candidate: Candidate, dual: Array | None) -> tuple[Array, Array]:
    """The last two arguments of `gap`."""
    point = candidate.coef if dual is None else feasible(problem, dual)
    if candidate.primal_weights is not None:
        return point, xp.sum((candidate.primal_weights - problem.gram.primal_weights(point)) ** 2)
    if dual is None:
        return point, xp.zeros_like(problem.reg)
    return point, _squared_norm(problem, candidate.coef - point)


def gap(problem: Problem, candidate: Candidate, dual: Array, mismatch: Array) -> Array:
    """Primal minus dual value, summed row by row, so that no two large numbers cancel.

    `dual` is feasible, and `mismatch` is its squared distance from the candidate as a function.
    """
    slack = xp.maximum(problem.loss._slack(problem.y, candidate.f(), slopes(problem, dual)), 0)
    soft = _total(problem, slack) + problem.reg / 2 * xp.abs(mismatch)
    hard = xp.sum(dual * (candidate.scores - problem.y)) + mismatch / 2
    return xp.maximum(xp.where(problem.is_hard_margin, hard, soft), 0)


def feasible(problem: Problem, coef: Array) -> Array:
    """The nearest point within the conjugate's domain, and with an intercept of sum 0."""
    least, greatest = problem.loss.domain(problem.y)
    weights = _row_weights(problem)
    lower, upper = (times_weight_over_reg(-u, weights, problem.reg) for u in (greatest, least))
    if not problem.fit_intercept:
        return xp.clip(coef, lower, upper)

    def balance(coef: Array, lower: Array, upper: Array) -> Array:
        return project(coef, lower, upper, 0.0)[0]

    return (balance if coef.ndim == 1 else jax.vmap(balance, 1, 1))(coef, lower, upper)


def slopes(problem: Problem, coef: Array) -> Array:
    """The u of a dual point. The clip undoes rounding."""
    weights = _row_weights(problem)
    u = -problem.reg * coef / xp.where(weights > 0, weights, 1)
    return xp.clip(u, *problem.loss.domain(problem.y))


def coefficients(problem: Problem, u: Array) -> Array:
    return times_weight_over_reg(-u, _row_weights(problem), problem.reg)


def times_weight_over_reg(bound: Array, weights: Array, reg: Array) -> Array:
    """A bound on -u as a bound on coef. It stays 0 where the bound or the weight is 0."""
    return xp.where((bound == 0) | (weights == 0), 0, bound * (weights / reg))


def _squared_norm(problem: Problem, coef: Array) -> Array:
    if problem.gram.has_features:
        return xp.sum(problem.gram.primal_weights(coef) ** 2)
    return xp.sum(coef * (problem.gram @ coef))


def _row_weights(problem: Problem) -> Array:
    return problem.weights.reshape(-1, *[1] * (problem.y.ndim - 1))


def _total(problem: Problem, terms: Array) -> Array:
    return xp.sum(problem.weighted(terms))
