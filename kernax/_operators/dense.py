"""The operator that holds its matrix."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._derivatives import constant
from kernax._linalg.products import dot, precise_dot
from kernax._operators.base import Gram


class Dense(Gram):
    matrix: Array
    source: Gram | None = None
    """What computed the matrix. A derivative through it needs no n x n cotangent."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[-2], self.matrix.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    @property
    def T(self) -> "Dense":
        return Dense(self.matrix.T)

    def rows(self, indices: Array) -> "Dense":
        return Dense(self.matrix[jnp.asarray(indices)])

    def block(self, rows: Array, columns: Array) -> Array:
        return self.matrix[jnp.asarray(rows)][:, jnp.asarray(columns)]

    def dense(self) -> Array:
        return self.matrix

    @property
    def _is_symmetric(self) -> bool:
        return self.shape[0] == self.shape[1]

    def _subset(self, indices: Array) -> "Dense":
        source = None if self.source is None else self.source._subset(indices)
        return Dense(self.block(indices, indices), source)

    def _for_derivative(self) -> "Dense":
        return self if self.source is None else Dense(constant(self.matrix), self.source)

    @property
    def _moving(self) -> Gram:
        return self if self.source is None else self.source

    def _diagonal(self) -> Array:
        return jnp.diagonal(self.matrix)

    def _dense(self) -> Array:
        return self.matrix

    def _matmul(self, matrix: Array) -> Array:
        return dot(self.matrix, matrix)

    def _precise_matmul(self, matrix: Array) -> Array:
        return precise_dot(self.matrix, matrix, jnp.max(jnp.abs(self._diagonal())))
