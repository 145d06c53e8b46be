"""A precomputed matrix as a kernel, so that every method takes one."""

from typing import Any

from jax import Array

from kernax._data.batches import Batch
from kernax._kernels.base import Kernel


class Lookup(Kernel):
    """An example is a tuple of one row number."""

    matrix: Array
    valid_by_construction = False

    def __call__(self, x: Any, z: Any) -> Array:
        return self.matrix[x[0], z[0]]

    def pairwise(self, X: Batch, Z: Batch) -> Array:
        return self.matrix[X[0][:, None], Z[0][None]]
