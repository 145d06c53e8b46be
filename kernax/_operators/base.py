"""The interface of a Gram operator."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.arguments import as_floats
from kernax._data.types import Numbers
from kernax._linalg.products import Features, matmul, transposed_matmul
from kernax._runtime import device
from kernax._runtime.arrays import Record, is_on_host, xp
from kernax._runtime.programs import is_local, program, run_on_host, to_device
from kernax._runtime.tracing import is_traced


class Gram(Record):
    """A matrix of kernel values, (n, m), which may never be stored. `gram_operator` builds one.

    `G @ v` multiplies it by a vector (m,) or a matrix (m, columns).

    >>> G = kx.gram_operator(kx.Linear(), [[1, 0], [1, 2]])
    >>> G.shape, (G @ jnp.ones(2)).tolist(), G.diagonal().tolist()
    ((2, 2), [2.0, 6.0], [1.0, 5.0])
    """

    __array_ufunc__ = None

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype:
        """The float type of the entries."""

    @property
    @abc.abstractmethod
    def T(self) -> "Gram":
        """The transpose."""

    @property
    def has_features(self) -> bool:
        """Whether it is F F' for features F that it holds or computes."""
        return False

    @property
    def features(self) -> Features:
        """The features of the rows, if it has any."""
        raise AttributeError(f"{self!r} has no features.")

    def primal_weights(self, coef: Array) -> Array:
        """F' coef, where F are the features of the columns. It needs `has_features`.

        Args:
            coef: The coefficients, (m,) or (m, targets).

        Returns:
            The weights, (features,) or (features, targets).
        """
        weights = transposed_matmul(self.T.features, coef.reshape(len(coef), -1))
        return weights.reshape(-1, *coef.shape[1:])

    def scores(self, primal_weights: Array) -> Array:
        """F primal_weights, where F are the features of the rows. It needs `has_features`.

        Args:
            primal_weights: The weights, (features,) or (features, targets).

        Returns:
            The scores, (n,) or (n, targets).
        """
        scores = matmul(self.features, primal_weights.reshape(len(primal_weights), -1))
        return scores.reshape(-1, *primal_weights.shape[1:])

    @abc.abstractmethod
    def rows(self, indices: Array) -> "Gram":
        """The operator of these rows.

        Args:
            indices: The indices of r rows, (r,).

        Returns:
            A `Gram` of shape (r, m).
        """

    def block(self, rows: Array, columns: Array) -> Array:
        """The entries in these rows and columns, as an array.

        Args:
            rows: The indices of r rows, (r,).
            columns: The indices of c columns, (c,).

        Returns:
            The entries, (r, c).

        Raises:
            IndexError: If an index is out of range.
        """
        return self._evaluate(type(self)._block, self._checked(rows), self._checked(columns, 1))

    def _checked(self, indices: Any, axis: int = 0) -> Array:
        """JAX would clamp an index that is out of range."""
        if is_on_host():
            return indices
        if is_traced(indices):
            return jnp.asarray(indices)
        count, known = self.shape[axis], np.asarray(indices)
        if known.dtype == bool:
            known = np.arange(count)[known]
        if np.any((known < -count) | (known >= count)):
            raise IndexError(
                f"Indices must lie from {-count} to {count - 1}, for an operator of shape "
                f"{self.shape}, got {known.min()} to {known.max()}."
            )
        return jax.device_put(known)

    def diagonal(self) -> Array:
        """k(x, x) for each row of an operator on one batch.

        Returns:
            The diagonal, (n,).

        Raises:
            ValueError: If the operator is on two batches.
        """
        if not self._is_symmetric:
            raise ValueError(
                f"Only an operator on one batch has a diagonal, and this one, of shape "
                f"{self.shape}, is on two. Build it as gram_operator(kernel, X)."
            )
        return self._evaluate(type(self)._diagonal)

    def dense(self) -> Array:
        """The whole matrix.

        Returns:
            An array, (n, m).

        Raises:
            ValueError: If it is too large for memory.
        """
        require_memory(self.shape, self.dtype)
        return self._evaluate(type(self)._dense)

    def __matmul__(self, v: Numbers) -> Array:
        """The product with a vector or a matrix."""
        v = as_floats(v, "v", self.dtype)
        if v.ndim not in (1, 2) or len(v) != self.shape[1]:
            raise ValueError(
                f"v has shape {v.shape} and the operator has shape {self.shape}. "
                f"Give v the shape ({self.shape[1]},) or ({self.shape[1]}, columns)."
            )
        return self._evaluate(_product, v)

    def _evaluate(self, fn: Callable[..., Array], *arguments: Array) -> Array:
        if is_on_host():
            return fn(self, *arguments)
        if self._runs_on_host and is_local((self, arguments)):
            return to_device(run_on_host(fn, self, *arguments))
        return program(fn)(self, *arguments)

    @property
    def _runs_on_host(self) -> bool:
        """Whether its methods also work on NumPy arrays."""
        return False

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"

    @property
    @abc.abstractmethod
    def _is_symmetric(self) -> bool: ...

    @property
    def _cost(self) -> int:
        """On the host, roughly the multiplications that take as long as one entry of a block."""
        return 64

    @property
    def _is_valid(self) -> bool:
        """Whether its kernel is known to be symmetric and positive semidefinite."""
        return self.has_features

    @abc.abstractmethod
    def _diagonal(self) -> Array: ...

    @abc.abstractmethod
    def _dense(self) -> Array: ...

    @abc.abstractmethod
    def _matmul(self, matrix: Array) -> Array: ...

    def _block(self, rows: Array, columns: Array) -> Array:
        return self.rows(rows).T.rows(columns).T._dense()

    def _write_block(self, rows: Any, columns: Any, out: Any) -> None:
        """`block` on the host, into an array that is there."""
        out[...] = self._block(rows, columns)

    def _slab(self, rows: slice, columns: slice) -> Array:
        """`block`, for two ranges."""
        every_row, every_column = (xp.arange(size, dtype=xp.int32) for size in self.shape)
        return self.block(every_row[rows], every_column[columns])

    def _matmul_rows(self, wanted: Array, matrix: Array) -> Array:
        """The product in the rows of a mask. The other rows hold either theirs or 0."""
        return self._matmul(matrix)

    @property
    def _skips_rows(self) -> bool:
        """Whether `_sparse_product` costs only the rows that are wanted."""
        return False

    def _sparse_product(self, wanted: Array, vector: Array) -> Array:
        """The product in the rows of a mask, and else 0. It may have no derivative."""
        return xp.where(wanted, self._matmul(vector[:, None])[:, 0], 0)

    @abc.abstractmethod
    def _subset(self, indices: Array) -> "Gram":
        """For an operator on one batch, the operator on these rows of it."""

    def _for_derivative(self) -> "Gram":
        """The same operator, in which only `_moving` is sure to have derivatives."""
        return self

    @property
    def _moving(self) -> "Gram":
        """The form of this operator that is cheapest to differentiate."""
        return self

    def _sum_rows(self, rows: Array, weights: Array) -> Array:
        """The sum of these rows, each times its weight. Many weights may be 0."""
        return self.rows(rows).T @ weights

    def _precise_scores(self, coef: Array, is_needed: Array) -> Array:
        """`_precise_matmul` for a symmetric operator, and a vector with many zeros.

        Unless `is_needed`, an operator on which the precision costs time may leave it out.
        """
        return self._precise_matmul(coef[:, None])[:, 0]

    def _precise_matmul(self, matrix: Array) -> Array:
        """The product for a certificate, where large coefficients cancel and rounding shows."""
        return self._matmul(matrix)


def _product(gram: Gram, v: Array) -> Array:
    return gram._matmul(v[:, None])[:, 0] if v.ndim == 1 else gram._matmul(v)


def matrix_bytes(shape: tuple[int, int], dtype: np.dtype) -> int:
    return shape[0] * shape[1] * dtype.itemsize


class NoRoomError(ValueError):
    """A matrix was refused for its size."""


def require_memory(
    shape: tuple[int, int],
    dtype: np.dtype,
    remedy: str = 'Use mode="streamed", which never stores it.',
) -> None:
    needed, free = matrix_bytes(shape, dtype), device.free_bytes()
    if needed > free:
        raise NoRoomError(
            f"A dense {shape[0]:,} x {shape[1]:,} matrix takes {_shown(needed)}, and "
            f"{_shown(free)} are free. {remedy}"
        )


def _shown(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
