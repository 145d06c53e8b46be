"""Kernels that are defined by a feature map in closed form."""

import functools
import itertools
import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.arguments import as_floats, whole_number
from kernax._data.batches import Batch
from kernax._data.types import Example
from kernax._kernels.base import as_dense_table
from kernax._kernels.dot_product import Polynomial
from kernax._kernels.stationary import RBF
from kernax._operators.base import require_memory
from kernax.features._expansion import OnFeatures

_MOST_FEATURES = 2**20


class _Explicit(OnFeatures):
    def features(self, x: Example) -> Array:
        return self._feature_rows(as_floats(x, "x").reshape(1, -1))[0]


class Monomials(_Explicit):
    """A polynomial kernel's features: every monomial up to its degree, weighted. Low ones first.

    Rows of d numbers get (d + degree)! / (d! degree!) features. Asking for over 2^20 raises a
    `ValueError`.

    Args:
        kernel: The `Polynomial` whose values the features reproduce.

    Raises:
        TypeError: If `kernel` is no `Polynomial`.

    >>> kernel = kx.features.Monomials(kx.Polynomial(2))
    >>> (kernel.features([3.0]) ** 2).round().tolist()  # of 1, sqrt(2) x and x^2
    [1.0, 18.0, 81.0]
    """

    kernel: Polynomial

    def __init__(self, kernel: Polynomial) -> None:
        if not isinstance(kernel, Polynomial):
            raise TypeError(f"kernel must be a kx.Polynomial, got {kernel!r}.")
        self.kernel = kernel

    def _feature_rows(self, X: Batch) -> Array:
        table, degree = as_dense_table(X, self), self.kernel.degree
        scale = jnp.asarray(self.kernel.scale, table.dtype)
        offset = jnp.asarray(self.kernel.offset, table.dtype)
        factors, repeats = _monomials(table, degree)
        weights = np.sqrt(np.arange(1, degree + 1) / repeats)  # the multinomial, factor by factor
        return _products(jnp.sqrt(offset), jnp.sqrt(scale) * table, factors, weights)


class Taylor(_Explicit):
    """The RBF kernel, with the series of exp(x . z / lengthscale^2) cut after this order.

    It is accurate within about sqrt(order) / 2 length scales of the origin, so centre the data.
    Rows of d numbers get (d + order)! / (d! order!) features. Asking for over 2^20 raises a
    `ValueError`.

    Args:
        kernel: The `RBF` to approximate.
        order: The highest power that is kept, at least 1.

    Raises:
        TypeError: If `kernel` is no `RBF`.
        ValueError: If `order` is below 1.

    References:
        Cotter, Keshet and Srebro (2011), Explicit approximations of the Gaussian kernel.

    >>> print(f"{kx.features.Taylor(kx.RBF(), 8)([1.0], [0.5]):.5f} {kx.RBF()([1.0], [0.5]):.5f}")
    0.88250 0.88250
    """

    kernel: RBF
    order: int = eqx.field(static=True)

    def __init__(self, kernel: RBF, order: int) -> None:
        if not isinstance(kernel, RBF):
            raise TypeError(f"kernel must be a kx.RBF, got {kernel!r}. Try kx.features.Nystrom.")
        self.kernel, self.order = kernel, whole_number(order, "order")

    def _feature_rows(self, X: Batch) -> Array:
        table = as_dense_table(X, self)
        factors, repeats = _monomials(table, self.order)
        scaled = table * self.kernel._inverse_scale(table).reshape(1, -1)
        # Each factor takes its share of the envelope, so that none overflows.
        share = jnp.exp(-0.5 / self.order * jnp.sum(scaled**2, 1, keepdims=True))
        return _products(share, share * scaled, factors, np.where(factors > 0, repeats**-0.5, 1))


class Powers(_Explicit):
    """The plain polynomial basis: 1, then x, x^2, ... x^degree for each feature, unmixed.

    Args:
        degree: The highest power, at least 1. Rows of d numbers get 1 + degree * d features.

    Raises:
        ValueError: If `degree` is below 1.

    >>> kx.features.Powers(2).features([2.0, 3.0]).tolist()
    [1.0, 2.0, 3.0, 4.0, 9.0]
    """

    degree: int = eqx.field(static=True)

    def __init__(self, degree: int) -> None:
        self.degree = whole_number(degree, "degree")

    def _feature_rows(self, X: Batch) -> Array:
        table = as_dense_table(X, self)
        _require_room(table, self.degree, 1 + self.degree * table.shape[1])
        powers = [table**power for power in range(1, self.degree + 1)]
        return jnp.hstack([jnp.ones_like(table[:, :1]), *powers])


def _require_room(table: Any, degree: int, count: int) -> None:
    remedy = "Use a lower degree, or the kernel itself."
    if count > _MOST_FEATURES:
        raise ValueError(
            f"A map of degree {degree} on {table.shape[1]:,} features has {count:,} entries, and "
            f"the limit is {_MOST_FEATURES:,}. {remedy}"
        )
    require_memory((len(table), count), table.dtype, remedy)


def _monomials(table: Any, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Each monomial's factors, with 0 for the constant, and how often each has come so far."""
    width = table.shape[1]
    _require_room(table, degree, math.comb(width + degree, degree))
    factors = np.array(list(itertools.combinations_with_replacement(range(width + 1), degree)))
    repeats = np.ones(factors.shape)
    for k in range(1, degree):
        repeats[:, k] += (factors[:, k] == factors[:, k - 1]) * repeats[:, k - 1]
    return factors, repeats


def _products(constant: Array, table: Array, factors: np.ndarray, weights: np.ndarray) -> Array:
    table = jnp.hstack([jnp.broadcast_to(constant, (len(table), 1)), table])
    columns = zip(factors.T, weights.T.astype(table.dtype), strict=True)
    return functools.reduce(jnp.multiply, (table[:, f] * w[None] for f, w in columns))
