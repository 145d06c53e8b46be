"""The route of m features, in O(n m^2) time and O(m^2) memory.

They are the kernel's own, or those of Nystrom's projection onto the inducing points. Then the
evidence is the collapsed variational bound of Titsias (2009).
"""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._data import batches, mesh
from kernax._data.batches import Batch
from kernax._gaussian.process import Process, rounding
from kernax._gaussian.route import Route, Solved, Terms, status_of
from kernax._linalg import blas
from kernax._linalg.products import dot
from kernax._operators.streamed import Streamed
from kernax._runtime.tracing import even_size
from kernax.features._nystrom import Nystrom

_ROWS_AT_ONCE = 4096
# The jitter is noise on the inducing values, so the bound stays one.
_FLOAT64_JITTER = 1e-12


def _nystrom(process: Process) -> Nystrom:
    jitter = _FLOAT64_JITTER if process.dtype == np.float64 else None
    return Nystrom(process.kernel, process.inducing, jitter=jitter)


def _reader(process: Process, Z: Batch) -> Callable[[Array], tuple[Array, Array]]:
    """From indices to those rows' features, and the variance that the features leave out."""
    kernel = process.kernel if process.inducing is None else _nystrom(process)
    table = kernel._computed_rows(Z, Streamed.build) if kernel._computed_width else None
    whole = None if process.inducing is None else process.operator(Z)._diagonal()

    def read(rows: Array) -> tuple[Array, Array]:
        own = kernel._feature_rows(batches.take(Z, rows)) if table is None else table.take(rows)
        own = batches.densify(own).astype(process.dtype)
        return own, jnp.zeros_like(own[:, 0]) if whole is None else whole[rows] - jnp.sum(own**2, 1)

    return read


def _for_each_row(fn: Callable[[Array, Array], Array], process: Process, Z: Batch) -> Array:
    read, rows = _reader(process._replace(mesh=None), Z), jnp.arange(batches.size(Z))
    return batches.map_tiles(lambda rows: fn(*read(rows)), rows, _ROWS_AT_ONCE)


def _sums(process: Process, X: Batch, sides: Array, precisions: Array) -> tuple[Array, ...]:
    """F' W F, F' W sides, and the weighted sum of the variances that F leaves out."""
    read, count = _reader(process, X), len(sides)
    size = even_size(count, _ROWS_AT_ONCE)

    @jax.checkpoint
    def of_rows(first: Array) -> tuple[Array, ...]:
        places = first + jnp.arange(size, dtype=jnp.int32)
        rows = jnp.minimum(places, count - 1)
        (features, left), weights = read(rows), jnp.where(places < count, precisions[rows], 0)
        weighted = features.T * weights[None]
        return dot(weighted, features), dot(weighted, sides[rows]), jnp.sum(weights * left)

    firsts = jnp.arange(0, count, size, dtype=jnp.int32)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_rows, firsts[0]))
    return lax.scan(lambda sums, k: (jax.tree.map(jnp.add, sums, of_rows(k)), None), zeros, firsts)[
        0
    ]


def _shared_sums(process: Process, sides: Array, precisions: Array) -> tuple[Array, ...]:
    blank = process._replace(X=None, mesh=None)
    if process.mesh is None:
        return _sums(blank, process.X, sides, precisions)

    def of_share(X: Batch, blank: Process, *by_row: Array) -> tuple[Array, ...]:
        return lax.psum(_sums(blank, X, *map(mesh.share_of, by_row)), mesh.AXIS)

    specs, X = (mesh.SPLIT, *[mesh.WHOLE] * 3), mesh.share_out(process.X, process.mesh)
    return mesh.on_each_device(of_share, process.mesh, specs, X, blank, sides, precisions)


class OnFeatures(Route):
    lower: Array
    """The Cholesky factor of the precision of the features' weights."""

    @classmethod
    def _with_terms(cls, process: Process) -> tuple[Self, Terms]:
        sides, noises = process.sides(), process.noises()
        moments, along, left = _shared_sums(process, sides, 1 / noises)
        precision = moments + jnp.eye(len(moments), dtype=moments.dtype)
        lower = blas.cholesky(precision)
        white, weighted = blas.solve_lower(lower, along), sides / noises[:, None]
        plain = jnp.sum(weighted * sides, 0)
        squares = plain - jnp.sum(white**2, 0)
        with_constant = jnp.sum(weighted * sides[:, -1:], 0) - jnp.sum(white * white[:, -1:], 0)
        status = status_of(rounding(jnp.diagonal(precision), jnp.diagonal(lower)))
        solved = Solved(blas.solve_lower(lower, white, trans=1), squares, with_constant, status)
        volume = blas.log_determinant(lower) + jnp.sum(jnp.log(noises)) + left
        return cls(lower), Terms(solved, volume, jnp.zeros_like(volume))

    @classmethod
    def condition(cls, process: Process, rank: int | None) -> tuple[Self, Solved]:
        own, terms = cls._with_terms(process)
        return own, terms.solved

    @classmethod
    def terms(cls, process: Process, white: Any) -> Terms:
        return cls._with_terms(process)[1]

    @classmethod
    def scores(cls, process: Process, coef: Array, Z: Batch) -> Array:
        if process.inducing is not None:
            return _nystrom(process)._computed_rows(Z, Streamed.build).matmul(coef)
        return _for_each_row(lambda features, _: dot(features, coef), process, Z)

    def variance(self, process: Process, Z: Batch) -> Array:
        def of_rows(features: Array, left: Array) -> Array:
            return left + jnp.sum(blas.solve_lower(self.lower, features.T) ** 2, 0)

        return _for_each_row(of_rows, process, Z)

    def covariance(self, process: Process, Z: Batch) -> Array:
        features = _for_each_row(lambda features, _: features, process, Z)
        white = blas.solve_lower(self.lower, features.T)
        if process.inducing is None:
            return dot(white.T, white)
        return process.operator(Z)._dense() - dot(features, features.T) + dot(white.T, white)

    def update(self, process: Process, prior: Array, white: Array) -> Array:
        weights = blas.solve_lower(self.lower, white, trans=1)
        if process.inducing is None:  # the features are the whole prior
            return weights
        return weights - blas.solve_lower(_nystrom(process)._factor(), prior)
