"""Random functions whose covariance is a kernel."""

import functools
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._gaussian.process import Process
from kernax._kernels import closure
from kernax._kernels.base import Kernel, as_dense_table
from kernax._kernels.coregionalized import Coregionalized
from kernax._kernels.dot_product import Linear, Polynomial
from kernax._kernels.spectral_mixture import SpectralMixture
from kernax._kernels.stationary import RBF, Laplacian, Matern, Periodic, Radial, RationalQuadratic
from kernax._kernels.tabular import Mixture
from kernax._linalg import blas
from kernax._linalg.products import dot
from kernax._runtime.tracing import ceil_divide
from kernax.features._fourier import spectrum

_FEATURES, _ROWS_AT_ONCE = 2048, 2048
# Paths that share their features also share those features' error in the covariance.
_MOST_SETS = 32
_JITTER_IN_EPS = 64
_WITH_SPECTRUM = RBF | Matern | RationalQuadratic | Laplacian | Periodic | SpectralMixture


def normal(key: Array, shape: tuple[int, ...], like: Array) -> Array:
    """Drawn in float32, so that a key gives the same paths in both precisions."""
    return jax.random.normal(key, shape, jnp.float32).astype(like.dtype)


def has_random_features(kernel: Kernel) -> bool:
    if kernel.has_features or isinstance(kernel, _WITH_SPECTRUM | Polynomial):
        return True
    rules = closure.Elementwise | closure.Mapped | closure.Rescaled | Coregionalized
    is_rule = isinstance(kernel, rules) and not isinstance(kernel, closure.Exp)
    return is_rule and all(map(has_random_features, kernel._children))


def _waves(key: Array, angles: Array) -> Array:
    phases = jax.random.uniform(key, (1, angles.shape[1]), jnp.float32, 0, 2 * math.pi)
    return math.sqrt(2) * jnp.cos(angles + phases.astype(angles.dtype))


def _features(kernel: Kernel, key: Array, X: Batch) -> Array:
    """Columns that are independent random functions, each with mean 0 and covariance `kernel`.

    So those of a sum of kernels are sums, and those of a product are products.
    """
    first, second = jax.random.split(key)

    def mixed(key: Array, table: Array) -> Array:
        return dot(table, normal(key, (table.shape[1], _FEATURES), table))

    def product(parts: list[Kernel]) -> Array:
        keys = jax.random.split(key, len(parts))
        return functools.reduce(jnp.multiply, map(_features, parts, keys, [X] * len(parts)))

    match kernel:
        case _ if kernel.has_features:
            return mixed(key, batches.densify(kernel._feature_rows(X)))
        case Radial() | Laplacian():
            table = as_dense_table(X, kernel)
            frequencies = spectrum(kernel, (_FEATURES, table.shape[1]), first).astype(table.dtype)
            scaled = table * kernel._inverse_scale(table).reshape(1, -1)
            return _waves(second, dot(scaled, frequencies.T))
        case Periodic():
            return _features(RBF(), key, kernel._on_circles(as_dense_table(X, kernel)))
        case SpectralMixture():
            return _of_mixture(kernel, key, as_dense_table(X, kernel))
        case Polynomial():
            return product([kernel.scale * Linear() + kernel.offset] * kernel.degree)
        case closure.Sum():
            return _features(kernel.left, first, X) + _features(kernel.right, second, X)
        case Mixture():
            keys = jax.random.split(key, len(kernel.kernels))
            parts = jnp.stack(
                [_features(*own, X) for own in zip(kernel.kernels, keys, strict=True)]
            )
            return jnp.sum(jnp.sqrt(kernel.weights).astype(parts.dtype)[:, None, None] * parts, 0)
        case closure.Product():
            return product(kernel._children)
        case closure.Power():
            return product([kernel.kernel] * kernel.exponent)
        case closure.Mapped():
            return _features(kernel.kernel, key, batches.map_examples(kernel._map, X))
        case Coregionalized():
            rows, loadings = kernel._parts(X)
            return _features(kernel.kernel, first, rows) * mixed(second, loadings)
    inner = _features(kernel._children[0], first, X)
    if isinstance(kernel, closure.Rescaled):
        return inner * batches.map_examples(kernel._factor, X)[:, None]
    assert isinstance(kernel, closure.Scaled | closure.Shifted)
    root = jnp.sqrt(kernel._constant_like(inner))
    if isinstance(kernel, closure.Scaled):
        return root * inner
    return inner + root * normal(second, (1, _FEATURES), inner)


def _of_mixture(kernel: SpectralMixture, key: Array, table: Array) -> Array:
    terms = []
    for k, (weight, envelope, angles) in enumerate(kernel._components(table)):
        own, *keys = jax.random.split(jax.random.fold_in(key, k), 1 + table.shape[1])
        columns = (jnp.broadcast_to(a[:, None], (len(table), _FEATURES)) for a in angles.T)
        waves = functools.reduce(jnp.multiply, map(_waves, keys, columns))
        terms.append(jnp.sqrt(weight) * waves * _features(envelope, own, table))
    return functools.reduce(jnp.add, terms)


def from_features(process: Process, key: Array, count: int, Z: Batch) -> Array:
    """The values of `count` paths, (m, count). The key alone says which paths they are."""
    sets = min(count, _MOST_SETS)

    def of_rows(rows: Batch) -> Array:
        def of_set(key: Array) -> Array:
            first, second = jax.random.split(key)
            features = _features(process.kernel, first, batches.densify(rows))
            weights = normal(second, (_FEATURES, ceil_divide(count, sets)), features)
            return dot(features, weights) / _FEATURES**0.5

        values = lax.map(jax.checkpoint(of_set), jax.random.split(key, sets))
        return jnp.moveaxis(values, 0, -1).reshape(batches.size(rows), -1)[:, :count]

    return batches.map_tiles(of_rows, Z, _ROWS_AT_ONCE).astype(process.dtype)


class Anchored(NamedTuple):
    """Paths of any kernel. They are exact at the anchors, and elsewhere have the right variance."""

    anchors: Batch
    lower: Array

    @classmethod
    def of(cls, process: Process, anchors: Batch) -> Self:
        matrix = process.operator(anchors)._dense()
        limits, sizes = jnp.finfo(matrix.dtype), jnp.diagonal(matrix)
        jitter = _JITTER_IN_EPS * len(sizes) ** 0.5 * limits.eps * sizes + limits.tiny
        return cls(anchors, blas.cholesky(matrix + jnp.diag(jitter)))

    def values(self, process: Process, key: Array, count: int, Z: Batch) -> Array:
        keys, cross = jax.random.split(key, 3), process.operator(Z, self.anchors)
        weights = normal(keys[0], (len(self.lower), count), self.lower)

        def of_rows(own: tuple[Array, Array]) -> Array:
            rows, prior = own
            known = blas.solve_lower(self.lower, cross.rows(rows)._dense().T).T
            left = prior - jnp.sum(known**2, 1)
            is_left = left > jnp.finfo(left.dtype).eps * prior
            spread = jnp.where(is_left, jnp.sqrt(jnp.where(is_left, left, 1)), 0)
            # The rest is smooth too: it is alike on rows that the anchors cannot tell apart.
            unit = 2 * lax.rsqrt(jnp.mean(jnp.sum(self.lower**2, 1)))
            features = _features(RBF(), keys[1], unit * known)
            rest = dot(features, normal(keys[2], (_FEATURES, count), known)) / _FEATURES**0.5
            return dot(known, weights) + spread[:, None] * rest

        rows = jnp.arange(batches.size(Z), dtype=jnp.int32)
        return batches.map_tiles(of_rows, (rows, process.operator(Z)._diagonal()), _ROWS_AT_ONCE)
