"""The duals in which `nu` prescribes the sum of the coefficients, and how to read their optima."""

import abc
from typing import Any, ClassVar, NamedTuple

from jax import Array

from kernax._loop.driver import Run
from kernax._loop.iteration import SolverState
from kernax._problem.dual import Dual
from kernax._problem.problem import Problem, rounding
from kernax._runtime.arrays import Record, xp
from kernax._runtime.status import Status

# The most by which a prediction differs from the fit's own score, in units of its likely rounding.
_ROUNDINGS = 64


class Optimum(NamedTuple):
    beta: Array
    levels: Array
    """The multiplier of each total."""
    value: Array
    """Minus the value of `Dual`: a lower bound on the primal optimum."""

    @classmethod
    def at(cls, dual: Dual, beta: Array, scores: Array) -> "Optimum":
        value = xp.sum(beta * (dual.target - scores[None] / 2))
        return cls(beta, dual.levels(beta, dual.slope(beta, scores)), value)


class Nu(Record):
    """Turns a `Problem` into a nu machine."""

    nu: Array

    moves_with_intercept: ClassVar[bool] = True
    """Whether the coefficients sum to 0, so that a shift of the features moves only that."""

    @abc.abstractmethod
    def dual(self, problem: Problem, plain: Dual) -> Dual:
        """From the dual of the problem's own loss."""

    def start(self, dual: Dual, coef: Array | None) -> Array:
        """A feasible point with few nonzeros. What `coef` lacks goes to the first rows."""
        beta = xp.zeros_like(dual.target)
        if coef is not None:
            size = xp.sum(xp.abs(coef))
            scale = xp.sum(xp.abs(dual.totals)) / xp.where(size > 0, size, 1)
            beta = xp.clip(scale * coef[None], dual.lower, dual.upper)
        signs = xp.sign(dual.by_group(dual.totals))
        sums = xp.stack([xp.sum(xp.where(member, beta, 0)) for member in dual.members()])
        wanted = signs * dual.by_group(dual.totals - sums)
        room = xp.where(signs > 0, dual.upper - beta, beta - dual.lower)
        before = sum(
            xp.where(m, xp.cumsum(xp.where(m, room, 0), 1) - room, 0) for m in dual.members()
        )
        is_pinned = (before > 1.001 * wanted) & (beta == 0)  # the rest take up the rounding
        beta = beta + signs * xp.clip(wanted - before, 0, room)
        lower, upper = (xp.where(is_pinned, 0, bound) for bound in (dual.lower, dual.upper))
        return dual.project(beta, lower, upper, dual.totals)[0]

    def function(self, dual: Dual, state: SolverState, optimum: Optimum) -> tuple[Array, Array]:
        """The coefficients and the intercept. Only `optimum` has derivatives."""
        return xp.sum(optimum.beta, 0), xp.mean(optimum.levels)

    def faults(self, dual: Dual, run: Run, optimum: Optimum) -> tuple[Any, Any]:
        """A failure or 0, and whether the answer is doubtful."""
        return 0, False


class OneClass(Nu):
    moves_with_intercept: ClassVar[bool] = False

    def dual(self, problem: Problem, plain: Dual) -> Dual:
        return _on_weights(problem, plain, self.nu)

    def function(self, dual: Dual, state: SolverState, optimum: Optimum) -> tuple[Array, Array]:
        """Only a row at its upper bound may be an outlier, so the intercept gains what `tol` and
        rounding may take from a row on the boundary."""
        level = Optimum.at(dual, state.memory.beta, state.scores).levels[0]
        lowest = xp.min(xp.where(state.memory.beta < dual.upper, state.scores[None], -level))
        noise = xp.finfo(level.dtype).eps * xp.abs(lowest) / 8
        noise = xp.max(noise + rounding(dual.row_norms, state.coef))
        return optimum.beta[0], optimum.levels[0] + (_ROUNDINGS * noise - level - lowest)


class TwoClasses(Nu):
    def dual(self, problem: Problem, plain: Dual) -> Dual:
        dual, is_negative = _on_weights(problem, plain, self.nu), problem.y[None] < 0
        return dual._replace(
            lower=xp.where(is_negative, -dual.upper, 0),
            upper=xp.where(is_negative, 0, dual.upper),
            group=is_negative.astype(xp.int32),
            totals=xp.hstack([dual.totals, -dual.totals]) / 2,
            is_relative_to_margin=True,
        )

    def function(self, dual: Dual, state: SolverState, optimum: Optimum) -> tuple[Array, Array]:
        return optimum.beta[0] / _margin(optimum), xp.mean(optimum.levels) / _margin(optimum)

    def faults(self, dual: Dual, run: Run, optimum: Optimum) -> tuple[Any, Any]:
        """Dividing by a thin margin magnifies whatever error the scores have."""
        state, beta, margin = run.state, optimum.beta, _margin(optimum)
        top, bottom = dual.extremes(dual.slope(beta, state.scores), *dual.movable(beta))
        doubt = xp.maximum(xp.max(top - bottom), xp.max(rounding(dual.row_norms, state.coef)))
        is_rough = doubt > xp.maximum(4 * run.limits.tol, 2e-2) * margin
        return xp.where(margin > doubt, 0, Status.INFEASIBLE.value), (run.status == 0) & is_rough


class Tube(Nu):
    def dual(self, problem: Problem, plain: Dual) -> Dual:
        half = self.nu * xp.sum(problem.weights) / problem.reg / 2
        group = xp.stack([plain.group[0], plain.group[1] + 1])
        return plain._replace(group=group, totals=xp.stack([half, -half]))


def _on_weights(problem: Problem, plain: Dual, nu: Array) -> Dual:
    """One variable for each row, from 0 to its weight."""
    upper = problem.weights[None]
    zeros, totals = xp.zeros_like(upper), nu * xp.sum(upper)[None]
    unit = xp.minimum(plain.largest_norm**2 * xp.minimum(xp.max(upper), totals[0]), 1)
    return plain._replace(
        target=zeros,
        lower=zeros,
        upper=upper,
        curvature=zeros,
        group=zeros.astype(xp.int32),
        totals=totals,
        unit=xp.where(unit > 0, unit, 1),
        score_cap=xp.full_like(unit, xp.inf),
    )


def _margin(optimum: Optimum) -> Array:
    return (optimum.levels[1] - optimum.levels[0]) / 2


def gap_at(dual: Dual, beta: Array, scores: Any) -> Array:
    """What the dual's tangent could still gain within the bounds."""
    slope = dual.slope(beta, scores)
    pull = slope - dual.by_group(dual.levels(beta, slope))
    return xp.sum(xp.maximum(pull * (dual.upper - beta), pull * (dual.lower - beta)))
