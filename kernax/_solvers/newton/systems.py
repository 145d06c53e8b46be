"""A rough Newton direction, on features or on a kernel.

`slopes` and `curvatures` are the loss's first two derivatives times the weights. The intercept is
the best for the current point, and is eliminated. `solve` returns the direction as a point, and
the change of the scores, intercept included, along it.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from jax import Array
from jax.tree_util import Partial

from kernax._data import batches
from kernax._data.sparse import SparseRows
from kernax._linalg import blas
from kernax._linalg.krylov import CG
from kernax._linalg.noise import in_proportion
from kernax._linalg.pivoted_cholesky import LowRank
from kernax._linalg.products import dot, weighted_squares
from kernax._problem.problem import Problem
from kernax._runtime import arrays, device
from kernax._runtime.arrays import xp

_MAX_PRODUCTS = 200
_FORCING = 1e-2
"""The share of the possible decrease that a direction may miss."""
MOST_FACTORED_FEATURES = 1024
_RANK = 512


class FeatureSystem(NamedTuple):
    """(F' D F + reg I) direction = -gradient, preconditioned by the Hessian of a sample of rows."""

    squares: Array
    """The weighted sum of squares of each feature."""
    sizes: Array
    """The squared norm of each row."""

    @classmethod
    def build(cls, problem: Problem) -> Self:
        squares = weighted_squares(problem.gram.features, problem.weights)
        return cls(squares, problem.row_norms() ** 2)

    def solve(
        self, problem: Problem, point: Array, slopes: Array, curvatures: Array, turn: Any
    ) -> tuple[Array, Array]:
        gram, reg = problem.gram, problem.reg
        centre = _centring(problem, curvatures)

        def apply(direction: Array) -> tuple[Array, Array]:
            f = centre(gram.scores(direction))
            return gram.primal_weights(curvatures * f) + reg * direction, f

        if problem.fit_intercept:  # what rounding left of the intercept's own slope
            slopes = slopes - curvatures * (xp.sum(slopes) / xp.sum(curvatures))
        return _conjugate_gradient(
            apply,
            self.preconditioner(problem, curvatures, turn),
            -gram.primal_weights(slopes) - reg * point,
            xp.zeros_like(slopes),
            lambda now: now.energy <= _FORCING / 10 * now.first_energy,
        )

    def preconditioner(
        self, problem: Problem, curvatures: Array, turn: Any
    ) -> Callable[[Array], Array]:
        table = problem.gram.features
        count, width = table.shape
        diagonal = self.squares * (xp.sum(curvatures) / xp.sum(problem.weights))
        # On many dense rows, even a wide factor costs less than the products that it saves.
        widest = 0 if isinstance(table, SparseRows) else min(10 * count**0.5, 8192)
        if width > max(MOST_FACTORED_FEATURES, widest):
            # Full diagonal scaling would spread the cluster of eigenvalues at reg.
            return Partial(operator.mul, 1 / (diagonal / 100 + problem.reg))

        drawn = max(6 * width, 4096)
        if count <= drawn:
            sample, shares, unseen = batches.densify(table), curvatures, 0 * diagonal
        else:
            heft = curvatures * (self.sizes + xp.mean(self.sizes) + 1e-30)
            shift = 0.618 * xp.asarray(turn + 1, heft.dtype) % 1  # to new places at each turn
            rows, stands_for = in_proportion(heft, drawn, shift)
            sample, shares = (
                batches.densify(batches.take(table, rows)),
                stands_for * curvatures[rows],
            )
            unseen = diagonal / drawn  # a rare feature may be missing from the sample
        if problem.fit_intercept:
            sample = sample - dot(shares / xp.sum(shares), sample)[None]
        hessian = dot(sample.T, shares[:, None] * sample)
        # Only the preconditioner gets this guard against rounding, so the answer is unchanged.
        guard = 64 * xp.finfo(hessian.dtype).eps * xp.diagonal(hessian)
        factor = blas.cholesky(hessian + xp.diag(problem.reg + unseen + guard))
        return Partial(blas.solve_factored, factor)


class KernelSystem(NamedTuple):
    """(reg I + D K) direction = -(slopes + reg coef), made symmetric as in ridge.

    The preconditioner replaces K by a factor of low rank, plus the diagonal that this leaves.
    """

    low_rank: LowRank

    @classmethod
    def build(cls, problem: Problem) -> Self:
        most = device.tuning().low_rank_floats // problem.y.size  # each class copies it
        return cls(problem.low_rank(min(_RANK, max(most, 1))))

    def solve(
        self, problem: Problem, point: Array, slopes: Array, curvatures: Array, turn: Any
    ) -> tuple[Array, Array]:
        gram, reg, roots = problem.gram, problem.reg, xp.sqrt(curvatures)
        coef, centre = point[: len(slopes)], _centring(problem, curvatures)
        gradient = slopes + reg * coef

        def confine(v: Array) -> Array:
            if not problem.fit_intercept:
                return v
            return v - roots * (xp.sum(roots * v) / xp.sum(curvatures))

        # A row of little curvature is solved directly, since dividing by its root would blow up.
        is_weak = curvatures * self.low_rank.sizes <= 1e-2 * reg
        known = xp.where(is_weak, -gradient / reg, 0)
        if problem.fit_intercept:
            known = known - curvatures * (xp.sum(coef + known) / xp.sum(curvatures))
        known_scores = gram @ known
        rest = -(gradient + reg * known) / xp.where(roots > 0, roots, xp.inf)

        def apply(z: Array) -> tuple[Array, Array]:
            scores = gram @ (roots * z)
            return confine(roots * scores + reg * z), scores

        def is_done(now: _Iterate) -> Array:
            decrease = -xp.sum(gradient * centre(now.scores))
            return xp.sum(now.cg.residual**2) <= _FORCING * decrease

        precondition = self.low_rank.inverse(curvatures, reg)
        z, scores = _conjugate_gradient(
            apply,
            lambda residual: confine(precondition(residual)),
            confine(rest - roots * known_scores),
            known_scores,
            is_done,
        )
        return xp.concatenate([known + roots * z, scores]), centre(scores)


def _centring(problem: Problem, curvatures: Array) -> Callable[[Array], Array]:
    """Adds to a change of the scores the change of the intercept that answers it."""
    if not problem.fit_intercept:
        return lambda f: f
    return lambda f: f - xp.sum(curvatures * f) / xp.sum(curvatures)


class _Iterate(NamedTuple):
    cg: CG
    scores: Array
    preconditioned: Array
    energy: Array
    """residual . preconditioned residual."""
    first_energy: Array
    products: Array


def _conjugate_gradient(
    apply: Callable[[Array], tuple[Array, Array]],
    precondition: Callable[[Array], Array],
    right_side: Array,
    scores: Array,
    is_done: Callable[[_Iterate], Array],
) -> tuple[Array, Array]:
    """`apply` also returns the scores of its argument. Their sum is added to `scores`."""
    eps = xp.finfo(right_side.dtype).eps

    def step(old: _Iterate) -> _Iterate:
        cg, length, bend, scores = old.cg.step(old.preconditioned, apply, lambda bend: bend > 0)
        preconditioned = precondition(cg.residual)
        energy = xp.where(bend > 0, xp.sum(cg.residual * preconditioned), 0)
        scores = old.scores + length * scores
        return _Iterate(cg, scores, preconditioned, energy, old.first_energy, old.products + 1)

    def goes_on(now: _Iterate) -> Any:
        has_digits = now.energy > eps**2 * now.first_energy
        return has_digits & (now.products < _MAX_PRODUCTS) & ((now.products == 0) | ~is_done(now))

    preconditioned = precondition(right_side)
    energy = xp.sum(right_side * preconditioned)
    start = _Iterate(CG.start(right_side), scores, preconditioned, energy, energy, xp.int32(0))
    end = arrays.while_loop(goes_on, step, start)
    return end.cg.unknown, end.scores
