"""The rows of a batch in feature space: products with their Gram matrix, and linear functions."""

from typing import Any, Self

import jax
import numpy as np
from jax import Array

from kernax._fitting.model import Model
from kernax._fitting.setup import Inputs, as_model
from kernax._geometry.eigen import Operator
from kernax._geometry.route import routed
from kernax._linalg.products import dot
from kernax._operators.base import Gram
from kernax._operators.build import build_operator
from kernax._operators.factored import Factored
from kernax._operators.triangular import Triangular
from kernax._problem.checks import all_hold
from kernax._problem.solution import Solution
from kernax._runtime.arrays import is_array, xp
from kernax._runtime.derivatives import constant
from kernax._runtime.programs import to_device
from kernax._runtime.tracing import concrete


class Space(Operator):
    """As an operator, it is the Gram matrix of the rows less their mean."""

    gram: Gram | Triangular
    diagonal: Array
    is_valid: Array
    origin: Array | None = None
    """The mean that was taken off dense features, or else their products would cancel."""

    @classmethod
    def of(cls, inputs: Inputs, *, is_stored: bool = True) -> Self:
        """If it `is_stored` and has no features, it keeps one triangle where that fits."""
        gram: Any = build_operator(inputs.kernel, (inputs.X,), "auto", dense_rows=0)
        origin = None
        if gram.has_features and isinstance(gram.features, Array):
            gram, origin = _centred(gram.features)
        is_triangular = is_stored and not gram.has_features
        products = as_triangular(gram, is_graph=False) if is_triangular else gram
        is_valid = to_device(all_hold(inputs.validity))
        return cls(gram.shape[0], gram.dtype, products, _diagonal(gram), is_valid, origin)

    def __call__(self, matrix: Array) -> Array:
        return centre(self.gram._matmul(centre(matrix)))

    @property
    def noise(self) -> Array:
        limits = xp.finfo(self.dtype)
        return limits.eps * xp.sum(xp.abs(self.diagonal)) / 2 + limits.tiny**0.75

    def row_products(self, rows: Array) -> Array:
        """`rows @ K`."""
        if isinstance(self.gram, Factored) and is_array(features := self.gram.features):
            return dot(dot(rows, features), features.T)
        return self.gram._matmul(rows.T).T.copy()

    def offset(self, coef: Array) -> Array:
        """What gives a function a mean of 0 on the rows, if its coefficients sum to 0."""
        means = self.gram._matmul(xp.full_like(coef[:, :1], 1 / self.size))
        return -xp.sum(centre(means) * coef, 0)

    def functions(self, inputs: Inputs, coef: Array, offset: Array, weights: Any = None) -> Model:
        """x -> sum_i coef_i <x, row i> + offset. Of its `solution`, only the parts that predict."""
        if isinstance(self.gram, Factored):
            offset, weights = _on_features(self, coef, offset, weights)
        unknown, zero = jax.device_put((np.full((), np.inf, coef.dtype), np.int32(0)))
        solution = Solution(coef, offset, unknown, unknown, unknown, zero, zero, weights)
        return as_model(inputs.kernel, inputs.X, solution)


@routed
def _on_features(space: Space, coef: Array, offset: Array, weights: Any) -> tuple[Array, Array]:
    assert isinstance(space.gram, Factored)
    weights = space.gram.primal_weights(coef) if weights is None else weights
    return offset if space.origin is None else offset - dot(space.origin, weights), weights


@routed
def _diagonal(gram: Gram) -> Array:
    return gram._diagonal()


def are_rows(indices: Any, count: int) -> Any:
    known = concrete(indices)
    indices = indices if known is None else known
    return ((indices >= 0) & (indices < count)).all()


def as_triangular(gram: Gram, *, is_graph: bool) -> Triangular:
    tiles = _tiles(constant(gram), is_graph) if Triangular.fits(gram) else None
    return Triangular(gram, is_graph, tiles)


@routed
def _tiles(gram: Gram, is_graph: bool) -> Array:
    return Triangular(gram, is_graph).every_tile()


def centre(matrix: Array) -> Array:
    return matrix - column_means(matrix)[None]


def column_means(matrix: Array) -> Array:
    return xp.sum(matrix, 0) / len(matrix)  # NumPy's own mean would pile up its rounding


@routed
def _centred(features: Array) -> tuple[Factored, Array]:
    moved = features - features[:1]  # makes a constant column exactly 0
    return Factored((centre(moved),)), features[0] + column_means(moved)
