"""The operator K = F F' of a kernel with features."""

from collections.abc import Hashable
from typing import Self

import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._data.computed import ComputedRows
from kernax._data.sparse import SparseRows
from kernax._kernels.base import Kernel
from kernax._kernels.dot_product import Linear
from kernax._linalg.products import Features, dot, squared_norms
from kernax._operators import tiles
from kernax._operators.streamed import Streamed
from kernax._operators.two_sided import TwoSided
from kernax._runtime.arrays import is_array, is_on_host


def can_factor(kernel: Kernel, *sides: Batch) -> bool:
    """Whether there are features, and computing them makes no sparse batch dense."""
    is_sparse = any(isinstance(side, SparseRows) for side in sides)
    return kernel.has_features and (kernel._keeps_sparse or not is_sparse)


def _stored(table: Features) -> Features:
    return table.todense() if isinstance(table, ComputedRows) else table


class Factored(TwoSided):
    """Has the features, dense, sparse or computed, so that a product costs O(n d)."""

    has_features = True

    @classmethod
    def build(cls, kernel: Kernel, sides: tuple[Batch, ...]) -> Self:
        dtype = batches.dtype_of(sides)
        return cls(tuple(kernel._feature_rows(side).astype(dtype) for side in sides))

    @classmethod
    def build_on_host(cls, kernel: Kernel, sides: tuple[Batch, ...], fingerprint: Hashable) -> Self:
        if isinstance(kernel, Linear):
            return cls(tuple(map(kernel._feature_rows, sides)))
        return cls(tuple(tiles.map_rows(feature_rows, side, kernel, fingerprint) for side in sides))

    @property
    def features(self) -> Features:
        return self.sides[0]

    @property
    def dtype(self) -> np.dtype:
        return self.features.dtype

    @property
    def _runs_on_host(self) -> bool:
        return all(map(is_array, self.sides))

    def _diagonal(self) -> Array:
        return squared_norms(self.features)

    def _dense(self) -> Array:
        if is_on_host():
            return dot(self.sides[0], self.sides[-1].T)
        return Streamed.build(Linear(), tuple(map(_stored, self.sides)))._dense()

    def _matmul(self, matrix: Array) -> Array:
        return self.scores(self.primal_weights(matrix))


def feature_rows(rows: Batch, kernel: Kernel, _fingerprint: Hashable) -> Features:
    return Factored.build(kernel, (rows,)).features
