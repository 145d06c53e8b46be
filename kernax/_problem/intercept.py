"""The unpenalised intercept, for solvers that cannot keep sum(coef) = 0 at every step."""

from jax import Array

from kernax._linalg.roots import root_by_slopes
from kernax._losses.piecewise import Huber, SmoothHinge
from kernax._problem.problem import Problem
from kernax._runtime.arrays import xp

# The constant feature's share of a mean row's squared size. More would shorten every step.
_LIFT = 0.25


def best_intercept(problem: Problem, scores: Array, guess: Array) -> Array:
    """The intercept of least loss for these scores. Of an interval, as in LIBSVM, the midpoint."""
    if not problem.fit_intercept:
        return xp.zeros_like(guess)

    y, loss = problem.y[None], problem.loss
    # The slope on a flat piece is 0 only up to rounding, so both its ends are searched for.
    has_flat_pieces = not loss.is_smooth or isinstance(loss, Huber | SmoothHinge)
    allowances = xp.finfo(guess.dtype).eps * xp.array([2, -2], guess.dtype)

    def weighted(terms: Array) -> Array:
        return xp.where(problem.weights[None] > 0, problem.weights[None] * terms, 0)

    def slopes(intercepts: Array) -> tuple[Array, Array]:
        f = scores[None] + intercepts[:, None]
        terms = weighted(loss.derivative(y, f))
        allowed = allowances * xp.sum(xp.abs(terms), 1) if has_flat_pieces else 0
        return xp.sum(terms, 1) + allowed, xp.sum(weighted(loss._curvature(y, f)), 1)

    start = xp.full(1 + has_flat_pieces, guess)
    return xp.mean(root_by_slopes(slopes, start, target_spread(problem)))


def lift(problem: Problem) -> Array:
    """The squared size of the constant feature that stands for the intercept within a pass.

    Its second term keeps the intercept mobile when `reg` is so large that the rows cannot move.
    """
    if not problem.fit_intercept:
        return xp.zeros_like(problem.reg)
    loss_curvature = xp.sum(problem.weights) * secant_curvature(problem)
    return _LIFT * problem.mean(problem.row_norms() ** 2) + 8 * problem.reg / loss_curvature


def target_spread(problem: Problem) -> Array:
    """How far the scores have to travel, roughly."""
    if problem.loss.takes_labels:
        return xp.ones_like(problem.reg)
    y = problem.tamed().y
    spread = problem.mean(xp.abs(y - problem.mean(y) if problem.fit_intercept else y))
    return xp.where(spread > 0, spread, 1)


def secant_curvature(problem: Problem) -> Array:
    """The loss's mean curvature over that distance, which a kink has too."""
    y, spread = problem.y, target_spread(problem)
    rise = problem.mean(
        problem.loss.derivative(y, y + spread) - problem.loss.derivative(y, y - spread)
    )
    return xp.where((rise > 0) & (rise < xp.inf), rise, 1) / (2 * spread)
