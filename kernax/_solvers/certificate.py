"""The objective of an iterate, and the duality gap that bounds its distance from the optimum."""

import jax
import jax.numpy as jnp
from jax import Array

from kernax._linalg.projection import project
from kernax._operators.factored import Factored
from kernax._solvers.base import Problem, SolverState


def objective_and_gap(
    problem: Problem, state: SolverState, scores: Array, *, is_feasible: bool
) -> tuple[Array, Array]:
    """`scores` is a fresh K coef. `is_feasible` says that `coef` needs no projection."""
    y, loss, reg, coef = problem.y, problem.loss, problem.reg, state.coef
    weights = problem.weights.reshape(-1, *[1] * (y.ndim - 1))
    f = scores + state.intercept[None]
    dual = coef if is_feasible else _feasible_coef(problem, weights, coef)

    if state.primal_weights is not None:
        assert isinstance(problem.gram, Factored)
        norm = jnp.sum(state.primal_weights**2)
        mismatch = jnp.sum((state.primal_weights - problem.gram.primal_weights(dual)) ** 2)
    else:
        norm = jnp.sum(coef * scores)
        mismatch = (
            0 * norm if is_feasible else jnp.sum((coef - dual) * (problem.gram @ (coef - dual)))
        )

    def total(terms: Array) -> Array:
        return jnp.sum(jnp.where(weights > 0, weights * terms, 0))

    # Summed row by row, the gap is not a difference of two large numbers.
    u = jnp.clip(-reg * dual / jnp.where(weights > 0, weights, 1), *loss.domain(y))
    slack = jnp.maximum(loss(y, f) + loss.conjugate(y, u) - u * f, 0)
    objective, gap = total(loss(y, f)) + reg / 2 * norm, total(slack) + reg / 2 * mismatch
    hard_margin_gap = jnp.sum(coef * (scores - y))
    return (
        jnp.where(reg == 0, norm / 2, objective),
        jnp.maximum(jnp.where(reg == 0, hard_margin_gap, gap), 0),
    )


def times_weight_over_reg(bound: Array, weights: Array, reg: Array) -> Array:
    """A bound on -u as a bound on coef. It stays 0 where the bound or the weight is 0."""
    return jnp.where((bound == 0) | (weights == 0), 0, bound * (weights / reg))


def _feasible_coef(problem: Problem, weights: Array, coef: Array) -> Array:
    least, greatest = problem.loss.domain(problem.y)
    lower, upper = (times_weight_over_reg(-u, weights, problem.reg) for u in (greatest, least))
    if not problem.fit_intercept:
        return jnp.clip(coef, lower, upper)

    def balance(coef: Array, lower: Array, upper: Array) -> Array:
        return project(coef, lower, upper, 0.0)[0]

    return (balance if coef.ndim == 1 else jax.vmap(balance, 1, 1))(coef, lower, upper)
