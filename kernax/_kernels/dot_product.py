"""Kernels that are a function of x . z."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from kernax._data.arguments import as_floats, whole_number
from kernax._data.batches import Batch
from kernax._data.parametric import leaf
from kernax._data.types import Example, Scalar
from kernax._kernels.base import StagedKernel, as_table, as_vectors
from kernax._linalg.products import Operand, Table, inner, operand, squared_norms


class DotProduct(StagedKernel):
    _reads_sparse = True

    @abc.abstractmethod
    def _profile(self, product: Array) -> Array: ...

    def _fused_profile(self, product: Array) -> Array:
        return self._profile(product)

    def __call__(self, x: Example, z: Example) -> Array:
        x, z = as_vectors(x, z)
        return self._profile(jnp.sum(x * z))

    def _encode(self, *sides: Batch) -> tuple[Operand, ...]:
        return tuple(operand(as_table(side, self)) for side in sides)

    def _block(self, a: Operand, b: Operand) -> Array:
        return self._profile(inner(a, b))

    def _diagonal(self, a: Operand) -> Array:
        norms = squared_norms(a.rows)
        return self._profile(norms if a.unit is None else norms * a.unit**2)


class Linear(DotProduct):
    """x . z. Its features are the example itself, so a fit has `primal_weights`.

    >>> float(kx.Linear()([1, 2], [3, 4]))
    11.0
    """

    _keeps_sparse = True

    def _profile(self, product: Array) -> Array:
        return product

    def features(self, x: Example) -> Array:
        return as_floats(x, "x").ravel()

    def _feature_rows(self, X: Batch) -> Table:
        return as_table(X, self)


class Polynomial(DotProduct):
    """(scale x . z + offset) ** degree.

    Args:
        degree: A Python integer of at least 1.
        scale: At least 0. It is scikit-learn's `gamma`.
        offset: At least 0. It is scikit-learn's `coef0`, and 0 leaves only the highest degree.

    >>> float(kx.Polynomial(2, offset=1.0)([1, 2], [3, 4]))
    144.0
    """

    degree: int = eqx.field(static=True)
    scale: Array = leaf("scale", "non-negative")
    offset: Array = leaf("offset", "non-negative")

    def __init__(self, degree: int, *, scale: Scalar = 1.0, offset: Scalar = 1.0) -> None:
        self.degree = whole_number(degree, "degree")
        self.scale = scale  # type: ignore[assignment]
        self.offset = offset  # type: ignore[assignment]

    def _profile(self, product: Array) -> Array:
        return _affine(product, self.scale, self.offset) ** self.degree


class Sigmoid(DotProduct):
    """tanh(scale x . z + offset). Not a valid kernel: its Gram matrix can be indefinite.

    Args:
        scale: Any real number. It is scikit-learn's `gamma`.
        offset: Any real number. It is scikit-learn's `coef0`.

    >>> print(f"{kx.Sigmoid(scale=0.1)([1, 2], [3, 4]):.2f}")
    0.80
    """

    scale: Array = leaf("scale", "real")
    offset: Array = leaf("offset", "real")
    valid_by_construction = False

    def __init__(self, *, scale: Scalar = 1.0, offset: Scalar = 0.0) -> None:
        self.scale = scale  # type: ignore[assignment]
        self.offset = offset  # type: ignore[assignment]

    def _profile(self, product: Array) -> Array:
        return jnp.tanh(_affine(product, self.scale, self.offset))


class OfProducts(StagedKernel):
    """A function of x . z, x . x and z . z, each as a mean over the features."""

    _reads_sparse = True

    @abc.abstractmethod
    def _combine(self, between: Array, left: Array, right: Array) -> Array: ...

    def __call__(self, x: Example, z: Example) -> Array:
        x, z = as_vectors(x, z)
        return self._combine(jnp.mean(x * z), jnp.mean(x * x), jnp.mean(z * z))

    def _encode(self, *sides: Batch) -> tuple[tuple[Operand, Array], ...]:
        def encoded(table: Table) -> tuple[Operand, Array]:
            unit = jnp.asarray(table.shape[1] ** -0.5, table.dtype)
            rows = table * unit if isinstance(table, Array) else table.scale_columns(unit)
            return operand(rows), squared_norms(rows)

        return tuple(encoded(as_table(side, self)) for side in sides)

    def _block(self, a: tuple[Operand, Array], b: tuple[Operand, Array]) -> Array:
        return self._combine(inner(a[0], b[0]), a[1][:, None], b[1][None])

    def _diagonal(self, a: tuple[Operand, Array]) -> Array:
        return self._combine(a[1], a[1], a[1])


def _affine(product: Array, scale: Array, offset: Array) -> Array:
    return jnp.asarray(scale, product.dtype) * product + jnp.asarray(offset, product.dtype)
