"""The dual quadratic program, and what its two solvers share."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from kernax._linalg.projection import project
from kernax._losses.piecewise import Piecewise
from kernax._solvers.base import Accuracy, Limits, Problem, Solver, SolverState, rounding
from kernax._solvers.certificate import times_weight_over_reg
from kernax._status import Status

# The violation bounds errors at the margin, and a kernel that grows with x magnifies them away from
# it. Such a K also tends to have low rank, where slow progress looks like a stall.
_UNEVEN_AIM = 2e-5
_UNEVEN_PATIENCE = 100


class Dual(eqx.Module):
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
    """The unit of the violation: 1 as in LIBSVM, unless the targets are too small or large."""

    @classmethod
    def of(cls, problem: Problem) -> Self:
        y, reg, weights = problem.y, problem.reg, problem.weights[None]
        assert isinstance(problem.loss, Piecewise)
        least, greatest = problem.loss.domain(y)
        *_, curvature, tube = problem.loss._conjugate(y)
        target, lower, upper = y[None], -greatest[None], -least[None]
        if tube is not None:
            target = jnp.stack([y - tube, y + tube])
            lower, upper = jnp.vstack([0 * lower, lower]), jnp.vstack([upper, 0 * upper])
        curvature = jnp.full_like(target, curvature)
        largest = problem.largest_target()
        unit = jnp.clip(1, 1e5 * jnp.finfo(y.dtype).eps * largest, largest)
        return cls(
            target=target,
            lower=times_weight_over_reg(lower, weights, reg),
            upper=times_weight_over_reg(upper, weights, reg),
            curvature=jnp.where(
                weights > 0, curvature * reg / jnp.where(weights > 0, weights, 1), 0
            ),
            group=jnp.zeros(target.shape, jnp.int32),
            totals=jnp.zeros(int(problem.fit_intercept), y.dtype),
            row_norms=problem.row_norms(),
            unit=jnp.where(largest > 0, unit, 1),
        )

    def has_uneven_rows(self) -> Array:
        """Whether k(x, x) varies, as it does for a linear or a polynomial kernel."""
        used = jnp.any(self.lower < self.upper, 0)
        least = jnp.min(jnp.where(used, self.row_norms, jnp.inf))
        return jnp.max(jnp.where(used, self.row_norms, 0)) > 1.01 * least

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

    def extremes(self, slope: Array, can_rise: Array, can_fall: Array) -> tuple[Array, Array]:
        """For each group, the steepest way up and the steepest way down."""
        members = self.members() or [True]
        top = jnp.stack([jnp.max(jnp.where(m & can_rise, slope, -jnp.inf)) for m in members])
        bottom = jnp.stack([jnp.min(jnp.where(m & can_fall, slope, jnp.inf)) for m in members])
        if len(self.totals) == 0:  # as if a free variable of slope 0 took up the sum
            return jnp.maximum(top, 0), jnp.minimum(bottom, 0)
        return top, bottom

    def levels(self, beta: Array, slope: Array) -> Array:
        """Each total's multiplier: its free variables' mean slope, or its interval's midpoint."""
        size = jnp.minimum(self.upper - self.lower, jnp.max(jnp.abs(beta)))
        margin = 16 * jnp.finfo(beta.dtype).eps * size
        can_rise, can_fall = beta < self.upper - margin, beta > self.lower + margin
        levels = midpoint(*self.extremes(slope, can_rise, can_fall))
        for g, member in enumerate(self.members()):
            free = (member & can_rise & can_fall).astype(beta.dtype)
            excess = jnp.sum(free * (slope - levels[g])) / jnp.maximum(jnp.sum(free), 1)
            levels = levels.at[g].add(excess)
        return levels

    def project(
        self, point: Array, lower: Array, upper: Array, totals: Array, rate: Any = 1.0
    ) -> tuple[Array, Array]:
        """The projection onto these bounds and this problem's groups, and a shift for each."""
        result, shifts = jnp.clip(point, lower, upper), jnp.zeros_like(totals)
        for g, member in enumerate(self.members()):
            own, least, most = (jnp.where(member, part, 0) for part in (point, lower, upper))
            projected, shift = project(own, least, most, totals[g], rate=rate)
            result, shifts = jnp.where(member, projected, result), shifts.at[g].set(shift)
        return result, shifts

    def feasible(self, coef: Array) -> Array:
        """A feasible point near `coef`, which keeps its zeros if the totals allow."""
        shares = jnp.clip(coef[None], self.lower, self.upper)
        allows_zero = jnp.all(self.totals == 0) & jnp.all((self.lower <= 0) & (self.upper >= 0))
        pinned = allows_zero & (shares == 0)
        lower, upper = jnp.where(pinned, 0, self.lower), jnp.where(pinned, 0, self.upper)
        return self.project(shares, lower, upper, self.totals)[0]

    def ray(self, beta: Array, scores: Array) -> tuple[Array, Array]:
        """For a hard margin, where beta may be scaled: the best factor, and a bound on the margin.

        The bound is squared, and relative to the size of the rows that carry beta. For any other
        problem this returns 1 and infinity.
        """
        is_cone = jnp.all(self.totals == 0) & jnp.all(
            ((self.lower == 0) | jnp.isinf(self.lower))
            & ((self.upper == 0) | jnp.isinf(self.upper))
            & (self.curvature == 0)
        )
        gain, limits = jnp.sum(self.target * beta), jnp.finfo(beta.dtype)
        applies = is_cone & (gain > 0)
        gain = jnp.where(applies, gain, 1)
        cost = jnp.sum(beta / gain * scores[None])
        radius = jnp.sum(jnp.abs(beta) / gain * self.row_norms[None])
        # A row at the origin can carry all of beta and has no size.
        squared = jnp.maximum(radius**2, limits.eps * jnp.max(self.row_norms) ** 2 + limits.tiny)
        factor = 1 / jnp.where(applies & (cost > 0), cost, 1)
        return factor, jnp.where(applies, cost / gain / squared, jnp.inf)


def midpoint(top: Array, bottom: Array) -> Array:
    """Halfway between the ends of an interval. An infinite end yields to the other."""
    ends = jnp.stack([top, bottom])
    finite = jnp.isfinite(ends)
    return jnp.sum(jnp.where(finite, ends, 0), 0) / jnp.maximum(jnp.sum(finite, 0, ends.dtype), 1)


def moved(beta: Array, change: Array, lower: Array, upper: Array) -> Array:
    """beta + change, exactly on a bound where the change reaches it."""
    inside = jnp.clip(beta + change, lower, upper)
    return jnp.where(
        change >= upper - beta, upper, jnp.where(change <= lower - beta, lower, inside)
    )


class Memory(NamedTuple):
    beta: Array
    own: Any


class DualSolver(Solver):
    """A solver of `Dual`. Its error is LIBSVM's optimality violation."""

    _keeps_dual_feasible: ClassVar[bool] = True
    _accuracy: ClassVar[Accuracy] = "violation"

    def check(self, problem: Problem) -> None:
        self._require_one_target(problem)
        if not isinstance(problem.loss, Piecewise):
            raise TypeError(
                f"solver {self._name} takes only the built-in losses with a quadratic "
                f"dual, got loss {problem.loss!r}. Use kx.SDCA(), which takes any, or solver=None."
            )

    def prepare(self, problem: Problem) -> Dual:
        return Dual.of(problem)

    def _violation_limits(self, problem: Problem, max_steps: int) -> Limits:
        limits = self._limits_or(problem, tol=1e-3, max_steps=max_steps)
        if self.tol is not None:
            return limits
        is_uneven = problem.prepared.has_uneven_rows()
        return limits._replace(
            aim=jnp.where(is_uneven, _UNEVEN_AIM, limits.aim),
            patience=jnp.maximum(limits.patience, jnp.where(is_uneven, _UNEVEN_PATIENCE, 0)),
        )

    @abc.abstractmethod
    def _first_memory(self, problem: Problem, beta: Array) -> Any: ...

    def start(self, problem: Problem, coef: Array, key: Array) -> SolverState:
        return self._state_at(problem, problem.prepared.feasible(coef))

    def _state_at(self, problem: Problem, beta: Array) -> SolverState:
        memory, coef = Memory(beta, self._first_memory(problem, beta)), jnp.sum(beta, 0)
        return SolverState(coef, jnp.array(jnp.inf), memory=memory, scores=jnp.zeros_like(coef))

    def _fresh_scores(self, problem: Problem, state: SolverState) -> Array:
        return problem.gram._precise_matmul(jnp.sum(state.memory.beta, 0)[:, None])[:, 0]

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        dual, beta, scores = problem.prepared, state.memory.beta, self._fresh_scores(problem, state)
        state = self._measured(dual, state, state.memory, scores, leeway=4)
        if not problem.fit_intercept:
            return state
        return state._replace(intercept=dual.levels(beta, dual.slope(beta, scores))[0])

    def _measured(
        self,
        dual: Dual,
        state: SolverState,
        memory: Memory,
        scores: Array,
        leeway: float = 1,
        awake: Any = True,
    ) -> SolverState:
        beta, eps = memory.beta, float(jnp.finfo(scores.dtype).eps)
        coef, slope = jnp.sum(beta, 0), dual.slope(beta, scores)
        top, bottom = dual.extremes(slope, awake & (beta < dual.upper), awake & (beta > dual.lower))
        violation = jnp.maximum(jnp.max(top - bottom), 0)
        finite = jnp.all(jnp.isfinite(slope) & jnp.isfinite(dual.row_norms)[None])
        largest_target = jnp.max(jnp.where(dual.lower < dual.upper, jnp.abs(dual.target), 0))
        # Under a violation of 1 the classes are apart, however thin the margin.
        inseparable = (violation >= 1) & (dual.ray(beta, scores)[1] <= leeway * max(eps, 1e-12))
        failure = jnp.where(state.indefinite, Status.UNBOUNDED.value, Status.INFEASIBLE.value)
        return state._replace(
            coef=coef,
            scores=scores,
            memory=memory,
            error=jnp.where(finite, violation / dual.unit, jnp.nan),
            floor=8 * (jnp.max(rounding(dual.row_norms, coef)) + eps * largest_target) / dual.unit,
            status=jnp.where(finite & inseparable, failure, 0),
        )


def growth(dual: Dual, beta: Array, scores: Array) -> Array:
    """The factor for a line search along beta itself, or 1 where that would gain little.

    On inseparable data it makes beta grow geometrically, so that the proof comes quickly.
    """
    factor = dual.ray(beta, scores)[0]
    return jnp.where(factor > 1.5, jnp.minimum(factor, 100), 1)
