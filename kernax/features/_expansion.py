"""Kernels whose features are the values of another kernel against fixed rows."""

import abc
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.arguments import as_floats, as_numbers
from kernax._data.batches import Batch
from kernax._data.computed import ComputedRows
from kernax._data.types import Example
from kernax._kernels.base import Kernel, StagedKernel
from kernax._kernels.dot_product import Linear
from kernax._kernels.origin import Movable, in_two_parts, less_shift, moved, near_origin
from kernax._linalg import blas
from kernax._linalg.products import Operand
from kernax._operators.base import Gram
from kernax._operators.streamed import Streamed
from kernax._runtime.derivatives import constant

Builder = Callable[[Kernel, tuple[Batch, ...]], Gram]


class CrossRows(ComputedRows):
    """`cross @ inv(lower).T`. A product solves on its short side, so no row costs m^2."""

    cross: Gram
    lower: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.cross.shape

    @property
    def dtype(self) -> np.dtype:
        return self.cross.dtype

    def _solve(self, matrix: Array, trans: int = 0) -> Array:
        if self.lower is None:
            return matrix
        return blas.solve_lower(self.lower, matrix, trans)

    def matmul(self, matrix: Array) -> Array:
        return self.cross._matmul(self._solve(matrix, 1))

    def transposed_matmul(self, matrix: Array) -> Array:
        return self._solve(self.cross.T._matmul(matrix))

    def there_and_back(self, matrix: Array, weights: Array, offset: Array) -> tuple[Array, Array]:
        cross = self.cross
        if not (isinstance(cross, Streamed) and cross._has_cached_strips and matrix.shape[1] == 1):
            return super().there_and_back(matrix, weights, offset)
        values, back = cross._there_and_back(self._solve(matrix, 1), weights, offset)
        return values, self._solve(back)

    def take(self, rows: Array) -> Array:
        return self._solve(self.cross.rows(rows)._dense().T).T

    def todense(self) -> Array:
        return self._solve(self.cross._dense().T).T

    def sample(self) -> Array:
        """`lower` holds the features of the centres, which alone give Falkon's preconditioner."""
        if self.lower is None:
            return super().sample()
        if (rows := self.affordable_rows(2 * (width := self.shape[1]))) == 2 * width:
            return self.random_rows(rows)  # beside these, the centres would hide rare rows
        return self.lower if rows < width else jnp.vstack([self.lower, self.random_rows(rows)])


class OnFeatures(StagedKernel):
    """A kernel that is defined by its `_feature_rows`."""

    valid_by_construction = True

    @abc.abstractmethod
    def _feature_rows(self, X: Batch) -> Array: ...

    def features(self, x: Example) -> Array:
        x = as_floats(x, "x") if isinstance(x, list | np.ndarray) else x
        return self._feature_rows(jax.tree.map(lambda array: array[None], x))[0]

    def __call__(self, x: Example, z: Example) -> Array:
        return jnp.sum(self.features(x) * self.features(z))

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        return Linear()._encode(*map(self._feature_rows, sides))

    def _block(self, a: Operand, b: Operand) -> Array:
        return Linear()._block(a, b)

    def _diagonal(self, a: Operand) -> Array:
        return Linear()._diagonal(a)


class Expansion(OnFeatures):
    _reads_sparse = _keeps_sparse = True

    def _feature_rows(self, X: Batch) -> Array:
        return self._computed_rows(X, Streamed.build).todense()


class OnCentres(OnFeatures, Movable):
    """Its features come from the values of `kernel` against `centres`."""

    kernel: Kernel
    centres: Batch
    _low: Array | None
    """What centres far from 0 lost to float32."""

    def features(self, x: Example) -> Array:
        if self._low is None or not isinstance(x, list | np.ndarray):
            return super().features(x)
        # Centres far from 0 move with a row that still has its digits.
        own, row, _ = near_origin(self, as_numbers(x, "x")[None], "x", is_centred=False)
        return own._feature_rows(as_floats(row, "x"))[0]

    @property
    def _can_move(self) -> bool:
        return batches.is_dense_input(self.centres)

    def _moved(self, shift: Any) -> Self:
        centres = less_shift(self.centres, shift, "centres")
        centres = centres if self._low is None else centres + constant(self._low)
        return self._with(kernel=moved(self.kernel, shift), centres=centres, _low=None)

    def _beside(self, X: Batch) -> tuple[Self, Batch]:
        """Itself in the type of `X`, and `X`. Far centres move here if no caller has moved them."""
        centres, low = batches.in_type((self.centres, self._low), batches.dtype_of(X))
        own = self._with(centres=centres, _low=low)
        if low is None:
            return own, X
        shift = jnp.stack([centres[0], jnp.zeros_like(centres[0])])
        return own._moved(shift), less_shift(batches.densify(X), shift, "X")

    def _with(self, **changes: Any) -> Self:
        """A copy that skips the constructor."""
        own = object.__new__(type(self))
        vars(own).update(vars(self), **changes)
        return own


def as_centres(kernel: Kernel, X: Any, name: str) -> tuple[Batch, Array | None]:
    """The batch, and if it lies far from 0, what it loses to float32."""
    if near_origin(kernel, X, name, is_centred=False)[2] is None:
        return batches.as_batch(X, name), None
    with np.errstate(all="ignore"):  # the check for infinities comes later
        high, low = in_two_parts(np.asarray(X, np.float64))
    return batches.as_batch(high, name), as_floats(low, name)
