"""The operator that holds a sparse square matrix, and stands for its symmetric part."""

import numpy as np
from jax import Array

from kernax._data.sparse import SparseRows
from kernax._operators.base import Gram
from kernax._operators.dense import Dense


class Sparse(Gram):
    table: SparseRows
    _is_symmetric = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.shape

    @property
    def dtype(self) -> np.dtype:
        return self.table.dtype

    @property
    def T(self) -> "Sparse":
        return self

    def rows(self, indices: Array) -> Dense:
        return Dense(self._dense()).rows(indices)

    def _subset(self, indices: Array) -> Dense:
        return Dense(self._dense())._subset(indices)

    def _diagonal(self) -> Array:
        return self.table.diagonal()

    def _dense(self) -> Array:
        matrix = self.table.todense()
        return (matrix + matrix.T) / 2

    def _matmul(self, matrix: Array) -> Array:
        return (self.table.matmul(matrix) + self.table.transposed_matmul(matrix)) / 2
