"""The rows of a batch in feature space: products with their Gram matrix, and linear functions."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._batches import Batch
from kernax._kernels.base import Kernel
from kernax._linalg.products import dot
from kernax._model import Model
from kernax._operators.base import Gram
from kernax._operators.build import build_operator
from kernax._operators.factored import Factored
from kernax._operators.triangular import Triangular
from kernax._programs import program
from kernax._setup import as_model, checked_inputs
from kernax._solvers.checks import all_hold
from kernax._solvers.solution import Solution


class Space(eqx.Module):
    gram: Factored | Triangular
    origin: Array | None
    """The mean that was taken off dense features, or else their products would cancel."""
    diagonal: Array
    is_valid: Array

    @classmethod
    def of(cls, kernel: Any, X: Any, name: str = "X") -> tuple[Kernel, Batch, Self]:
        kernel, X, verdicts = checked_inputs(kernel, X, name)
        gram: Any = build_operator(kernel, (X,), "auto", dense_rows=0)
        origin = None
        if isinstance(gram, Factored) and isinstance(gram.features, Array):
            gram, origin = _centred(gram.features)
        products = gram if isinstance(gram, Factored) else as_triangular(gram, is_graph=False)
        return kernel, X, cls(products, origin, gram.diagonal(), all_hold(verdicts))

    @property
    def size(self) -> int:
        return self.gram.shape[0]

    @property
    def dtype(self) -> np.dtype:
        return self.gram.dtype

    def centred_product(self, matrix: Array) -> Array:
        """With the Gram matrix of the rows less their mean."""
        return centre(self.gram._matmul(centre(matrix)))

    def offset(self, coef: Array) -> Array:
        """What gives a function a mean of 0 on the rows, if its coefficients sum to 0."""
        means = self.gram._matmul(jnp.full_like(coef[:, :1], 1 / self.size))
        return -jnp.sum(centre(means) * coef, 0)

    def functions(
        self, kernel: Kernel, X: Batch, coef: Array, offset: Array, weights: Array | None = None
    ) -> Model:
        """x -> sum_i coef_i <x, row i> + offset. Of its `solution`, only the parts that predict."""
        if isinstance(self.gram, Factored) and weights is None:
            weights = self.gram.primal_weights(coef)
        if self.origin is not None and weights is not None:
            offset = offset - dot(self.origin, weights)
        unknown, zero = jnp.full((), jnp.inf, coef.dtype), jnp.int32(0)
        return as_model(
            kernel, X, Solution(coef, offset, unknown, unknown, unknown, zero, zero, weights)
        )


def as_triangular(gram: Gram, *, is_graph: bool) -> Triangular:
    triangular = Triangular(gram, is_graph)
    return triangular.stored() if Triangular.fits(gram) else triangular


def centre(matrix: Array) -> Array:
    return matrix - jnp.mean(matrix, 0, keepdims=True)


@program
def _centred(features: Array) -> tuple[Factored, Array]:
    moved = features - features[:1]  # makes a constant column exactly 0
    return Factored((centre(moved),)), features[0] + jnp.mean(moved, 0)
