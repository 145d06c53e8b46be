"""A loss with a kink on few features, by Mehrotra's primal-dual interior-point method.

Coordinate methods crawl where the features differ in scale by orders of magnitude. This takes some
tens of steps at any scale, each a d x d system as in Ferris and Munson (2000), Interior point
methods for massive support vector machines. It needs float64.
"""

from typing import ClassVar, NamedTuple

from jax import Array

from kernax._data import batches
from kernax._linalg import blas
from kernax._loop.iteration import Limits, SolverState
from kernax._problem.certificate import Candidate, primal_value
from kernax._problem.dual import Dual
from kernax._problem.intercept import target_spread
from kernax._problem.problem import Problem
from kernax._runtime.arrays import where_tree, xp
from kernax._solvers.base import Accuracy
from kernax._solvers.gap.base import GapSolver, Memory
from kernax._solvers.newton.newton import newton_limits

MOST_FEATURES = 512
_ROUNDING = 1e-14
_TO_BOUNDARY = 0.99


class _Prepared(NamedTuple):
    dual: Dual
    axes: Array
    """Of the space that the rows span. Outside it, only rounding would move the weights."""
    table: Array
    """The features along those axes, and a column for the intercept."""
    penalty: Array


class _Iterate(NamedTuple):
    weights: Array
    rooms: Array
    """(2, pieces, rows): the shares of its range that lie below and above each variable."""
    multipliers: Array
    """Of its lower and its upper bound."""


class InteriorPoint(GapSolver):
    _patience: ClassVar[int] = 0
    _accuracy: ClassVar[Accuracy] = "exact"
    _is_random: ClassVar[bool] = False
    _is_written_in_xp: ClassVar[bool] = True

    def __init__(self) -> None:
        super().__init__()

    def _limits(self, problem: Problem) -> Limits:
        # The gap has the rounding of F' coef, which on raw features is far above Newton's.
        limits = newton_limits(self, problem)
        return limits._replace(tol=100 * limits.tol)

    def prepare(self, problem: Problem) -> _Prepared:
        features = batches.densify(problem.gram.features)
        features = xp.where(problem.weights[:, None] > 0, features, 0)
        if features.shape[1] > MOST_FEATURES:  # only a factor of K, whose columns are independent
            axes = xp.eye(features.shape[1], dtype=features.dtype)
        else:
            _, sizes, axes = xp.linalg.svd(xp.linalg.qr(features, "r"), full_matrices=False)
            axes = xp.where(sizes[:, None] > _ROUNDING * sizes[0], axes, 0)
        constant = xp.full_like(features[:, :1], problem.fit_intercept)
        table = xp.concatenate([blas.dot(features, axes.T), constant], 1)
        penalty = xp.append(xp.ones_like(axes[:, 0]), 1.0 - problem.fit_intercept)
        return _Prepared(Dual.of(problem), axes, table, penalty)

    def _start(
        self, problem: Problem, coef: Array, primal_weights: Array | None, key: Array
    ) -> SolverState:
        """It gains nothing from a warm start."""
        return super()._start(problem, xp.zeros_like(coef), None, key)

    def _first_memory(self, problem: Problem, point: Array, coef: Array, key: Array) -> _Iterate:
        dual, _, _, penalty = problem.prepared
        multipliers = xp.maximum(xp.stack([-dual.target, dual.target]), 0) + target_spread(problem)
        return _Iterate(xp.zeros_like(penalty), xp.full_like(multipliers, 0.5), multipliers)

    def _dual(self, problem: Problem, memory: Memory, f: Array) -> Array:
        # If the function 0 has no loss, only the dual point 0 can certify it.
        return xp.where(memory.passes > 0, _coef(problem.prepared.dual, memory.own.rooms), 0)

    def _pass(self, problem: Problem, state: SolverState, key: Array) -> tuple[Array, _Iterate]:
        (dual, axes, table, penalty), now = problem.prepared, state.memory.own
        weights, rooms, multipliers = now
        width, signs = dual.upper - dual.lower, xp.array([1.0, -1.0])[:, None, None]
        is_used = (width > 0)[None]
        slope = dual.target - blas.dot(table, weights)[None]
        give = 1 / xp.sum(multipliers / rooms, 0)
        matrix = blas.row_products(table.T * xp.sqrt(xp.sum(width * give, 0))[None])
        factor = blas.cholesky(matrix + xp.diag(penalty + _ROUNDING * xp.diagonal(matrix)))

        def direction(products: Array) -> _Iterate:
            """Newton's, towards these products of a room and its multiplier."""
            pull = slope + xp.sum(signs * products / rooms, 0)
            coef = _coef(dual, rooms) + xp.sum(width * give * pull, 0)
            step = blas.solve_factored(factor, blas.dot(coef, table) - penalty * weights)
            moves = signs * (give * (pull - blas.dot(table, step)[None]))[None]
            changes = (products - multipliers * moves) / rooms - multipliers
            return _Iterate(step, xp.where(is_used, moves, 0), xp.where(is_used, changes, 0))

        def moved(along: _Iterate, share: float) -> _Iterate:
            rate = xp.max(xp.maximum(-along.rooms / rooms, -along.multipliers / multipliers))
            length = share / xp.maximum(rate, share)
            return _Iterate(*(old + length * new for old, new in zip(now, along, strict=True)))

        predictor, slack = direction(xp.zeros_like(rooms)), _slack(dual, now)
        centring = (_slack(dual, moved(predictor, 1.0)) / slack) ** 3 * slack / (2 * xp.sum(width))
        new = moved(direction(centring - predictor.rooms * predictor.multipliers), _TO_BOUNDARY)
        new = where_tree(_is_spent(problem, state), now, new)
        return blas.dot(new.weights[:-1], axes), new

    def _after_pass(self, problem: Problem, state: SolverState, memory: Memory) -> SolverState:
        state = super()._after_pass(problem, state, memory)
        return state._replace(floor=xp.where(_is_spent(problem, state), xp.inf, state.floor))

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        """Variables that have all but reached a bound are reported on it, for exact zeros."""
        state, dual = super().refresh(problem, state), problem.prepared.dual
        _, rooms, multipliers = state.memory.own
        width = dual.upper - dual.lower
        size = xp.minimum(width, xp.max(xp.abs(state.coef)))
        is_at = (width * target_spread(problem))[None] * rooms < size[None] * multipliers
        rooms = xp.where(is_at, 0, xp.where(is_at[::-1], 1, rooms))
        return state._replace(coef=xp.where(state.memory.passes > 0, _coef(dual, rooms), 0))


def _slack(dual: Dual, at: _Iterate) -> Array:
    """The gap over `reg`, if the iterate met its equations exactly."""
    return xp.sum((dual.upper - dual.lower)[None] * at.rooms * at.multipliers)


def _is_spent(problem: Problem, state: SolverState) -> Array:
    """Whether more steps would only magnify rounding."""
    slack = problem.reg * _slack(problem.prepared.dual, state.memory.own)
    found = Candidate(state.coef, state.intercept, state.scores, state.primal_weights)
    return slack < _ROUNDING * primal_value(problem.tamed(found.f()), found)


def _coef(dual: Dual, rooms: Array) -> Array:
    """In this form a variable keeps its digits near whichever bound is 0."""
    return xp.sum(dual.upper * rooms[0] + dual.lower * rooms[1], 0)
