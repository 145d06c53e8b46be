"""Ridge as a positive definite linear system: n x n in the dual, or d x d on features.

Unknowns and right-hand sides are matrices with a column for each target.
"""

from typing import Any, Self

from jax import Array

from kernax._data import batches
from kernax._data.computed import ComputedRows
from kernax._linalg.panel_cholesky import Slabs
from kernax._linalg.products import dot, matmul, transposed_matmul, weighted_squares
from kernax._problem.certificate import Candidate
from kernax._problem.problem import Problem
from kernax._runtime.arrays import Record, is_on_host, xp
from kernax._runtime.tracing import fold_while


def is_primal(problem: Problem) -> bool:
    return problem.gram.has_features and problem.gram.features.shape[1] < len(problem.y)


def order(problem: Problem) -> int:
    """The number of equations."""
    return min(problem.gram.features.shape) if problem.gram.has_features else len(problem.y)


def _targets(problem: Problem) -> tuple[Array, Array]:
    """The centred targets, and their mean."""
    y = problem.y.reshape(len(problem.y), -1)
    mean = problem.mean_row(y)
    return y - mean, mean


class DualSystem(Record):
    """(S K S + reg I) a = S y, with S = diag(sqrt(weights)) and coef = S a.

    An intercept confines a to the vectors orthogonal to `normal`, where sum(coef) = 0.
    """

    scale: Array
    normal: Array | None

    @classmethod
    def build(cls, problem: Problem) -> Self:
        roots = xp.sqrt(problem.weights)[:, None]
        return cls(roots, roots / xp.linalg.norm(roots) if problem.fit_intercept else None)

    def confine(self, a: Array) -> Array:
        if self.normal is None:
            return a
        return a - self.normal * xp.sum(self.normal * a, 0, keepdims=True)

    def right_side(self, problem: Problem) -> Array:
        return self.confine(self.scale * _targets(problem)[0])

    def matrix(self, problem: Problem) -> Array:
        return self._regularised(problem, problem.gram._dense(), slice(None), slice(None))

    def slabs(self, problem: Problem) -> Slabs:
        return lambda *at: self._regularised(problem, problem.gram._slab(*at), *at)

    def _regularised(self, problem: Problem, values: Array, rows: slice, columns: slice) -> Array:
        if is_on_host():  # the whole matrix, with no temporary of its size
            matrix: Any = values * self.scale
            matrix *= self.scale.T
            matrix.flat[:: len(matrix) + 1] += problem.reg
            return matrix
        index = xp.arange(len(self.scale))
        ridge = xp.where(index[rows, None] == index[None, columns], problem.reg, 0)
        return values * (self.scale[rows] * self.scale[columns].T) + ridge

    def apply(self, problem: Problem, a: Array, is_precise: bool) -> Array:
        multiply = problem.gram._precise_matmul if is_precise else problem.gram._matmul
        return self.confine(self.scale * multiply(self.scale * a) + problem.reg * a)

    def unknown(self, problem: Problem, coef: Array) -> Array:
        used = self.scale > 0
        return self.confine(xp.where(used, coef / xp.where(used, self.scale, 1), 0))

    def fit(self, problem: Problem, a: Array) -> tuple[Candidate, Array]:
        """What a value of the unknown means, and its residual, from a fresh product."""
        (y, y_mean), coef = _targets(problem), self.scale * a
        scores = problem.gram._precise_matmul(coef)
        shift = problem.mean_row(y - scores)
        residual = self.confine(self.scale * (y - scores - shift) - problem.reg * a)
        return Candidate(coef, y_mean + shift, scores), residual


class PrimalSystem(Record):
    """(F' W F + reg I) primal_weights = F' W y, on centred features if there is an intercept.

    It is scaled to a unit diagonal, or the residual would not see the features of small size.
    """

    mean: Array
    """Each product takes it off the features, since sparse ones would fill in if centred."""
    scale: Array
    normal: None = None

    @classmethod
    def build(cls, problem: Problem) -> Self:
        features, weights = problem.gram.features, problem.weights[:, None]
        mean = problem.mean_row(features)
        squares = weighted_squares(features, problem.weights)[:, None]
        spread = xp.maximum(squares - xp.sum(weights) * mean.T**2, 1e-6 * squares)
        return cls(mean, 1 / xp.sqrt(spread + problem.reg))

    def confine(self, a: Array) -> Array:
        return a

    def _forward(self, problem: Problem, primal_weights: Array) -> Array:
        return matmul(problem.gram.features, primal_weights) - dot(self.mean, primal_weights)

    def _backward(self, problem: Problem, values: Array) -> Array:
        values = problem.weights[:, None] * values
        centring = self.mean.T * xp.sum(values, 0, keepdims=True)
        return transposed_matmul(problem.gram.features, values) - centring

    def right_side(self, problem: Problem) -> Array:
        return self.scale * self._backward(problem, _targets(problem)[0])

    def matrix(self, problem: Problem) -> Array:
        count, width = problem.gram.features.shape
        rows = min(count, batches.rows_at_once(width))

        def add_rows(total: Array, first: Array) -> Array:
            places = first + xp.arange(rows, dtype=xp.int32)
            chosen = xp.minimum(places, count - 1)
            tile = batches.densify(batches.take(problem.gram.features, chosen)) - self.mean
            weights = xp.where(places < count, problem.weights[chosen], 0)
            return total + dot(tile.T, weights[:, None] * tile)

        ridge = problem.reg * xp.eye(width, dtype=self.scale.dtype)
        moments = fold_while(add_rows, ridge, stride=rows, stop=xp.int32(count), bound=count)
        return moments * (self.scale * self.scale.T)

    def slabs(self, problem: Problem) -> Slabs:
        matrix = self.matrix(problem)
        return lambda rows, columns: matrix[rows, columns]

    def apply(self, problem: Problem, a: Array, is_precise: bool) -> Array:
        features, weights = problem.gram.features, self.scale * a
        if isinstance(features, ComputedRows):
            values, back = features.there_and_back(
                weights, problem.weights, dot(self.mean, weights)
            )
            product = back - self.mean.T * xp.sum(values, 0, keepdims=True)
        else:
            product = self._backward(problem, self._forward(problem, weights))
        return self.scale * (product + problem.reg * weights)

    def unknown(self, problem: Problem, coef: Array) -> Array:
        return transposed_matmul(problem.gram.features, coef) / self.scale

    def fit(self, problem: Problem, a: Array) -> tuple[Candidate, Array]:
        (y, y_mean), weights = _targets(problem), self.scale * a
        centred_scores, offset = self._forward(problem, weights), dot(self.mean, weights)
        shift = problem.mean_row(y - centred_scores)
        misfit = y - centred_scores - shift
        residual = self.scale * (self._backward(problem, misfit) - problem.reg * weights)
        coef = problem.weights[:, None] * misfit / problem.reg
        return Candidate(coef, y_mean + shift - offset, centred_scores + offset, weights), residual


System = DualSystem | PrimalSystem


def build_system(problem: Problem) -> System:
    return (PrimalSystem if is_primal(problem) else DualSystem).build(problem)
