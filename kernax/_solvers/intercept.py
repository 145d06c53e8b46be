"""The unpenalised intercept, for solvers that cannot keep sum(coef) = 0 at every step."""

import jax
import jax.numpy as jnp
from jax import Array

from kernax._linalg.roots import increasing_root
from kernax._losses.piecewise import Huber, SmoothHinge
from kernax._solvers.base import Problem

# The constant feature's share of a mean row's squared size. More would shorten every step.
_LIFT = 0.25


def best_intercept(problem: Problem, scores: Array, guess: Array) -> Array:
    """The intercept of least loss for these scores. Of an interval, as in LIBSVM, the midpoint."""
    if not problem.fit_intercept:
        return jnp.zeros_like(guess)

    def slope(intercept: Array, allowance: Array | float) -> Array:
        terms = problem.weighted(problem.loss.derivative(problem.y, scores + intercept))
        return jnp.sum(terms) + allowance * jnp.sum(jnp.abs(terms))

    if problem.loss.is_smooth and not isinstance(problem.loss, Huber | SmoothHinge):
        return increasing_root(lambda b: slope(b, 0.0), guess, target_spread(problem))
    # The slope on a flat piece is 0 only up to rounding.
    allowances = jnp.finfo(guess.dtype).eps * jnp.array([2, -2], guess.dtype)
    ends = increasing_root(
        lambda b: jax.vmap(slope)(b, allowances), jnp.stack([guess, guess]), target_spread(problem)
    )
    return jnp.mean(ends)


def lift(problem: Problem) -> Array:
    """The squared size of the constant feature that stands for the intercept within a pass.

    Its second term keeps the intercept mobile when `reg` is so large that the rows cannot move.
    """
    if not problem.fit_intercept:
        return jnp.zeros_like(problem.reg)
    loss_curvature = jnp.sum(problem.weights) * secant_curvature(problem)
    return _LIFT * problem.mean(problem.row_norms() ** 2) + 8 * problem.reg / loss_curvature


def target_spread(problem: Problem) -> Array:
    """How far the scores have to travel, roughly."""
    y = problem.y
    spread = problem.mean(jnp.abs(y - problem.mean(y) if problem.fit_intercept else y))
    return jnp.where((spread > 0) & (not problem.loss.takes_labels), spread, 1)


def secant_curvature(problem: Problem) -> Array:
    """The loss's mean curvature over that distance, which a kink has too."""
    y, spread = problem.y, target_spread(problem)
    rise = problem.mean(
        problem.loss.derivative(y, y + spread) - problem.loss.derivative(y, y - spread)
    )
    return jnp.where((rise > 0) & (rise < jnp.inf), rise, 1) / (2 * spread)
