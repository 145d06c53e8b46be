"""The operator that holds its matrix."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._linalg.products import dot, precise_dot
from kernax._operators.base import Gram


class Dense(Gram):
    matrix: Array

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

    def _diagonal(self) -> Array:
        return jnp.diagonal(self.matrix)

    def _dense(self) -> Array:
        return self.matrix

    def _matmul(self, matrix: Array) -> Array:
        return dot(self.matrix, matrix)

    def _precise_matmul(self, matrix: Array) -> Array:
        return precise_dot(self.matrix, matrix, jnp.max(jnp.abs(self._diagonal())))
