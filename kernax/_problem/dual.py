"""The dual of a piecewise quadratic loss, as a quadratic program."""

from typing import Any

import equinox as eqx
from jax import Array

from kernax._linalg.projection import project
from kernax._losses.piecewise import Piecewise
from kernax._problem.certificate import times_weight_over_reg
from kernax._problem.problem import Problem
from kernax._runtime.arrays import Record, xp

# A violation of 1e-3 of this many eps of a score is still clear of its rounding.
_RESOLVED = 1e5


class Dual(Record):
    """Minimise coef' K coef / 2 + sum(curvature beta^2) / 2 - target . beta over beta.

    The constraints are lower <= beta <= upper and, for each g, sum(beta[group == g]) = totals[g].
    There are 0, 1 or 2 totals. `beta` is (pieces, rows) and coef = sum(beta, 0): a classifier has
    one variable for each row, and a regression with a tube has two.
    """

    target: Array
    lower: Array
    upper: Array
    curvature: Array
    group: Array
    totals: Array
    row_norms: Array
    """sqrt(k(x, x))."""
    unit: Array
    """The least unit of the violation: 1 as in LIBSVM, unless the scores will be smaller."""
    typical_target: Array
    largest_target: Array
    largest_norm: Array
    has_uneven_rows: Array
    may_be_cone: bool = eqx.field(static=True)
    """False if no hard margin can be meant."""
    score_cap: Array | None
    """Scores up to this size make the unit larger, so that rounding stays below `tol`."""
    is_relative_to_margin: bool = eqx.field(static=True, default=False)
    """Whether the scores will be divided by half the distance between two groups' multipliers."""

    @classmethod
    def of(cls, problem: Problem) -> "Dual":
        y, reg, weights = problem.y, problem.reg, problem.weights[None]
        assert isinstance(problem.loss, Piecewise)
        *_, curvature, tube = problem.loss._conjugate(y)
        target, (lower, upper) = y[None], (bound[None] for bound in coef_bounds(problem))
        if tube is not None:
            target, zeros = xp.stack([y - tube, y + tube]), xp.zeros_like(lower)
            lower, upper = xp.vstack([zeros, lower]), xp.vstack([upper, zeros])
        curvature = xp.full_like(target, curvature)
        has_labels = problem.loss.takes_labels
        typical = xp.ones_like(reg) if has_labels else problem.typical_target()
        tame = (
            xp.minimum(typical, problem.ordinary_miss())
            if problem.resists_wild_targets
            else typical
        )
        unit = xp.clip(1.0, _RESOLVED * xp.finfo(y.dtype).eps * tame, typical)
        norms = problem.row_norms()
        dual = cls(
            target=target,
            lower=lower,
            upper=upper,
            curvature=xp.where(weights > 0, curvature * reg / xp.where(weights > 0, weights, 1), 0),
            group=xp.zeros(target.shape, xp.int32),
            totals=xp.zeros(int(problem.fit_intercept), y.dtype),
            row_norms=norms,
            unit=xp.where(typical > 0, unit, 1),
            typical_target=typical,
            largest_target=xp.max(xp.where(lower < upper, xp.abs(target), 0)),
            largest_norm=xp.max(norms),
            has_uneven_rows=problem.has_uneven_rows(),
            may_be_cone=problem.may_be_hard_margin,
            score_cap=None if has_labels else problem.largest_target(),
        )
        return dual if problem.nu is None else problem.nu.dual(problem, dual)

    def sizes(self, scores: Array, top: Array, bottom: Array) -> tuple[Array, Array]:
        """The unit of the violation at these scores, and the size of the terms in a slope.

        Both follow the scores, so a wild target that the fit does not reach loosens nothing. The
        intercept lies between the `extremes`, `top` and `bottom`.
        """
        if self.score_cap is None:
            return self.unit, self.largest_target
        intercept = xp.max(xp.abs(midpoint(top, bottom)))
        size = xp.maximum(xp.max(xp.abs(scores)), xp.minimum(intercept, self.typical_target))
        coarse = _RESOLVED * xp.minimum(size, self.score_cap)
        in_float32 = float(xp.finfo(xp.float32).eps) * coarse
        needed = xp.minimum(in_float32, xp.maximum(xp.finfo(scores.dtype).eps * coarse, 1))
        return xp.maximum(self.unit, needed), size + self.unit

    def members(self) -> list[Any]:
        """A mask for each group that has a total."""
        count = len(self.totals)
        return [True] if count == 1 else [self.group == g for g in range(count)]

    def by_group(self, values: Array) -> Array:
        """From a value for each group to one for each variable."""
        return values[0] if len(values) == 1 else values[self.group]

    def slope(self, beta: Array, scores: Array) -> Array:
        """Minus the gradient."""
        return self.target - scores[None] - self.curvature * beta

    def movable(self, beta: Array, active: Array | None = None) -> tuple[Array, Array]:
        """The variables that can rise and those that can fall, in the rows of a mask."""
        rises, falls = beta < self.upper, beta > self.lower
        return (rises, falls) if active is None else (active[None] & rises, active[None] & falls)

    def extremes(self, slope: Array, can_rise: Array, can_fall: Array) -> tuple[Array, Array]:
        """For each group, the steepest way up and the steepest way down."""
        rising, falling = xp.where(can_rise, slope, -xp.inf), xp.where(can_fall, slope, xp.inf)
        if len(self.totals) > 1:
            top = xp.array([xp.max(xp.where(m, rising, -xp.inf)) for m in self.members()])
            return top, xp.array([xp.min(xp.where(m, falling, xp.inf)) for m in self.members()])
        top, bottom = xp.max(rising)[None], xp.min(falling)[None]
        if len(self.totals) == 0:  # as if a free variable of slope 0 took up the sum
            return xp.maximum(top, 0), xp.minimum(bottom, 0)
        return top, bottom

    def levels(self, beta: Array, slope: Array) -> Array:
        """Each total's multiplier: its free variables' mean slope, or its interval's midpoint."""
        size = xp.minimum(self.upper - self.lower, xp.max(xp.abs(beta)))
        margin = 16 * xp.finfo(beta.dtype).eps * size
        can_rise, can_fall = beta < self.upper - margin, beta > self.lower + margin
        middles, levels = midpoint(*self.extremes(slope, can_rise, can_fall)), []
        for g, member in enumerate(self.members()):
            free = (member & can_rise & can_fall).astype(beta.dtype)
            excess = xp.sum(free * (slope - middles[g])) / xp.maximum(xp.sum(free), 1)
            levels.append(middles[g] + excess)
        return xp.array(levels) if levels else middles

    def project(
        self, point: Array, lower: Array, upper: Array, totals: Array, rate: Any = 1.0
    ) -> tuple[Array, Array]:
        """The projection onto these bounds and this problem's groups, and a shift for each."""
        result, shifts = xp.clip(point, lower, upper), []
        for g, member in enumerate(self.members()):
            own, least, most = (xp.where(member, part, 0) for part in (point, lower, upper))
            projected, shift = project(own, least, most, totals[g], rate=rate)
            result = xp.where(member, projected, result)
            shifts.append(shift)
        return result, xp.array(shifts, totals.dtype)

    def feasible(self, coef: Array) -> Array:
        """A feasible point near `coef`, which keeps its zeros if the totals allow.

        If the free variables can easily take up the excess, all others stay on their bounds.
        """
        shares = xp.clip(coef[None], self.lower, self.upper)
        allows_zero = xp.all(self.totals == 0) & xp.all((self.lower <= 0) & (self.upper >= 0))
        room = xp.minimum(self.upper - shares, shares - self.lower)
        is_slight = 1000 * xp.abs(xp.sum(shares)) < xp.sum(room)
        pinned = allows_zero & ((shares == 0) | (is_slight & (room == 0)))
        lower, upper = xp.where(pinned, shares, self.lower), xp.where(pinned, shares, self.upper)
        return self.project(shares, lower, upper, self.totals)[0]

    def ray(self, beta: Array, scores: Array) -> tuple[Array, Array]:
        """For a hard margin, where beta may be scaled: the best factor, and a bound on the margin.

        The bound is squared, and relative to the size of the rows that carry beta. For any other
        problem this returns 1 and infinity.
        """
        is_cone = xp.all(self.totals == 0) & xp.all(
            ((self.lower == 0) | xp.isinf(self.lower))
            & ((self.upper == 0) | xp.isinf(self.upper))
            & (self.curvature == 0)
        )
        gain, limits = xp.sum(self.target * beta), xp.finfo(beta.dtype)
        applies = is_cone & (gain > 0)
        gain = xp.where(applies, gain, 1)
        cost = xp.sum(beta / gain * scores[None])
        radius = xp.sum(xp.abs(beta) / gain * self.row_norms[None])
        # A row at the origin can carry all of beta and has no size.
        squared = xp.maximum(radius**2, limits.eps * self.largest_norm**2 + limits.tiny)
        factor = 1 / xp.where(applies & (cost > 0), cost, 1)
        return factor, xp.where(applies, cost / gain / squared, xp.inf)


def coef_bounds(problem: Problem) -> tuple[Array, Array]:
    """The least and the greatest coefficient of each row."""
    least, greatest = problem.loss.domain(problem.y)
    lower, upper = (
        times_weight_over_reg(-end, problem.weights, problem.reg) for end in (greatest, least)
    )
    return lower, upper


def midpoint(top: Array, bottom: Array) -> Array:
    """Halfway between the ends of an interval. An infinite end yields to the other."""
    has_top, has_bottom = xp.isfinite(top), xp.isfinite(bottom)
    total = xp.where(has_top, top, 0) + xp.where(has_bottom, bottom, 0)
    return xp.where(has_top & has_bottom, total / 2, total)


def moved(beta: Array, change: Array, lower: Array, upper: Array) -> Array:
    """beta + change, exactly on a bound where the change reaches it."""
    inside = xp.clip(beta + change, lower, upper)
    return xp.where(change >= upper - beta, upper, xp.where(change <= lower - beta, lower, inside))
