"""Which piece of the loss each row lies on."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from kernax._data.parametric import is_built_in
from kernax._losses.base import just_around
from kernax._losses.logistic import Logistic
from kernax._losses.piecewise import Squared
from kernax._problem.dual import midpoint
from kernax._problem.problem import Problem
from kernax._solvers.run import Solved


class Pieces(NamedTuple):
    """All arrays are (rows, targets)."""

    f: Array
    """The scores. One that an inexact solve left on the wrong side of a kink is put back."""
    slopes: Array
    at_kink: Array
    """The rows whose score must stay on a kink: an SVM's free support vectors."""
    room: Array
    """For those, how far the slope is from leaving the kink, relative to the largest slope."""

    @classmethod
    def of(cls, problem: Problem, solved: Solved) -> Self:
        f = as_columns(solved.scores) + solved.solution.intercept.reshape(1, -1)
        y, loss, weights = as_columns(problem.y), problem.loss, problem.weights[:, None]
        coef, used = as_columns(solved.solution.coef), weights > 0
        # A row of weight 0 has no say in the fit, so the loss may overflow on it.
        f = jnp.where(used | jnp.isfinite(loss(y, f) + loss._curvature(y, f)), f, y)
        ratio = jnp.where(used, coef / jnp.where(used, weights, 1), 0)
        # A hard margin's slopes are all 0. Any scale that keeps them inside their range will do.
        scale = jnp.where(problem.is_hard_margin, 0.5 / jnp.max(jnp.abs(ratio)), problem.reg)
        slopes = jnp.where(used, -ratio * scale, loss.derivative(y, f))
        if loss.is_smooth:
            return cls(f, slopes, jnp.zeros(f.shape, bool), jnp.ones_like(f))

        size = jnp.abs(y) + jnp.abs(f)
        if not is_built_in(type(loss)):  # its kink is searched for from beyond the largest row
            size = jnp.full_like(size, 4 * jnp.max(size))
        below, above = just_around(loss._kink(y, slopes, f), size)
        least, greatest = loss.derivative(y, below), loss.derivative(y, above)
        jumps = used & (greatest - least > 100 * (above - below) * loss._curvature(y, below))
        largest, eps = jnp.max(jnp.where(used, jnp.abs(slopes), 0)), jnp.finfo(f.dtype).eps
        is_below = slopes - least <= 16 * eps * jnp.maximum(largest, jnp.abs(least))
        is_above = greatest - slopes <= 16 * eps * jnp.maximum(largest, jnp.abs(greatest))
        f = jnp.where(jumps & is_below, jnp.minimum(f, below), f)
        f = jnp.where(jumps & is_above, jnp.maximum(f, above), f)
        room = jnp.minimum(slopes - least, greatest - slopes) / largest
        return cls(f, slopes, jumps & ~is_below & ~is_above, room)

    def kinks(self, problem: Problem) -> Array:
        """Where the rows `at_kink` must stay, as the targets and the loss move."""
        return problem.loss._kink(as_columns(problem.y), self.slopes, self.f)

    def curvatures(self, problem: Problem) -> Array:
        return jnp.where(self.at_kink, 0, problem.loss._curvature(as_columns(problem.y), self.f))

    def intercept(
        self, problem: Problem, held: Array, is_held: Array, scores_of: Callable[[Array], Array]
    ) -> Array:
        """If no row holds it in place, it is the midpoint of an interval, as in LIBSVM."""
        if not problem.fit_intercept or isinstance(problem.loss, Squared | Logistic):
            return held
        f, used = self.f[:, 0], problem.weights > 0
        low, high = problem.loss._flat_range(problem.y, f)
        lowest = jnp.argmax(jnp.where(used, low - f, -jnp.inf))
        ends = jnp.stack([lowest, jnp.argmin(jnp.where(used, high - f, jnp.inf))])
        low, high = problem.loss._flat_range(problem.y[ends], f[ends])
        scores = scores_of(ends)[:, 0]
        return jnp.where(is_held, held, midpoint(low[0] - scores[0], high[1] - scores[1]))

    def near_kink(self, problem: Problem, tol: Array) -> Array:
        y, loss, reach = as_columns(problem.y), problem.loss, tol * problem.largest_target()
        sides = self.f - reach, self.f + reach
        if not loss.is_smooth:
            distance = jnp.abs(self.f - self.kinks(problem))
            rise = loss.derivative(y, sides[1]) - loss.derivative(y, sides[0])
            is_near = (distance <= reach) & (rise > 4 * reach * self.curvatures(problem))
            return jnp.where(self.at_kink, self.room <= tol, is_near)
        left, right = (loss._curvature(y, side) for side in sides)
        return jnp.abs(right - left) > jnp.maximum(left, right) / 2


def as_columns(array: Array) -> Array:
    return array.reshape(len(array), -1)
