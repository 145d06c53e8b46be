"""Variances without a solve for each query.

A variance given only some linear combinations of the targets is never below the one given all. The
combinations are a fixed few that span the smooth part of the process, and for each query its most
similar training rows, which carry the rough part.
"""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._gaussian.process import Process
from kernax._linalg import blas
from kernax._linalg.krylov import norm, solve_definite
from kernax._linalg.products import dot
from kernax._operators.base import Gram
from kernax._problem.problem import Problem
from kernax._runtime import arrays
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant
from kernax._runtime.tracing import ceil_divide, even_size, in_any_lane

SPARE_RANK = 128
"""A factor is made of equal blocks, and may have up to this many more rows than were asked for."""
_COLUMNS_AT_ONCE, _QUERIES_AT_ONCE = 512, 256
# A query gets the larger number if the farther half of the smaller still lowers its variance.
_FEW_NEIGHBOURS, _MANY_NEIGHBOURS, _LEAST_GAIN = 128, 1024, 1e-2
_RESIDUAL = 2e-2
_JITTER_IN_EPS = 8


class _Local(NamedTuple):
    """What a query's neighbours add to the directions."""

    rows: Array
    weights: Array
    gain: Array


class Cache(NamedTuple):
    directions: Array
    """R, (n, rank), with R' A R = I."""
    images: Array
    """A R."""

    @classmethod
    def of(cls, problem: Problem, rank: int) -> Self:
        """For A = K + diag(1 / weights)."""
        directions = _directions(constant(problem), rank)
        size = even_size(len(directions), _COLUMNS_AT_ONCE)

        def add_images(k: Array, images: Array) -> Array:
            first = xp.minimum(k * size, len(directions) - size)
            own = directions[first + xp.arange(size, dtype=xp.int32)].T
            product = problem.gram._matmul(own) + own / problem.weights[:, None]
            return arrays.write_rows(images, first, product.T)

        rounds = ceil_divide(len(directions), size)
        images = arrays.fori_loop(0, rounds, add_images, xp.zeros_like(directions))
        # Rounding shows as a lack of symmetry, and no direction below that level can be trusted.
        core = dot(directions, images.T)
        doubt = xp.sqrt(xp.max(xp.sum((core - core.T) ** 2, 1)))
        lower = _factor((core + core.T) / 2, 1 + xp.full(len(core), doubt / _jitter(core)))
        directions = _whitened(lower, directions)
        return cls(directions, _whitened(lower, images))

    def variance(self, process: Process, Z: Batch) -> Array:
        cross, gram = process.operator(Z, process.X), _unshared(process)

        def of_rows(own: tuple[Array, Array]) -> Array:
            rows, prior = own
            _, left, local = self._explain(process, gram, cross.rows(rows)._dense(), prior)
            return left - local.gain

        rows = jnp.arange(batches.size(Z), dtype=jnp.int32)
        return batches.map_tiles(of_rows, (rows, process.operator(Z)._diagonal()), _QUERIES_AT_ONCE)

    def covariance(self, process: Process, Z: Batch) -> Array:
        """That of the errors of the linear predictors on which `variance` rests."""
        cross, prior = process.operator(Z, process.X)._dense(), process.operator(Z)._dense()
        along, _, local = self._explain(process, _unshared(process), cross, jnp.diagonal(prior))
        queries = jnp.arange(len(cross))[:, None]
        near = jnp.zeros_like(cross).at[queries, local.rows].add(local.weights)
        # The part of the neighbours' weights that lies outside the span of the directions.
        shared = dot(near, self.images)
        images = process.operator(process.X)._matmul(near.T) + process.noises()[:, None] * near.T
        gains = dot(near, cross.T) - dot(shared, along.T)
        own = dot(near, images) - dot(shared, shared.T)
        prior = jnp.fill_diagonal(prior, _widened(jnp.diagonal(prior)), inplace=False)
        return prior - dot(along, along.T) - gains - gains.T + own

    def _explain(
        self, process: Process, gram: Gram, cross: Array, prior: Array
    ) -> tuple[Array, Array, _Local]:
        """The coordinates along the directions, the variance that they leave, and the rest."""
        along, noises = dot(cross, self.directions), process.noises()
        left, most = _widened(prior) - jnp.sum(along**2, 1), min(_MANY_NEIGHBOURS, process.count)
        likeness = constant(jnp.abs(cross) * lax.rsqrt(gram._diagonal() + noises)[None])
        nearest = lax.top_k(likeness.astype(jnp.float32), most)[1]

        def of_query(own: tuple[Array, ...]) -> _Local:
            rows, values, along, left = own

            def system(count: int) -> tuple[Array, Array, Array]:
                """Given the directions, the neighbours' covariance is matrix - images images'."""
                images, used = self.images[rows[:count]], rows[:count]
                matrix = gram.block(used, used) + jnp.diag(noises[used])
                return matrix, images, values[:count] - dot(images, along)

            def of_many() -> _Local:
                parts = system(most)
                apply, right_side = functools.partial(_times, *constant(parts[:2])), parts[2]
                aim = _RESIDUAL * norm(constant(right_side))
                weights = solve_definite(apply, lambda v: v, constant(right_side), aim)
                # Any weights give a bound, and an error in them counts only squared.
                return _Local(
                    rows, weights, dot(weights, 2 * right_side - _times(*parts[:2], weights))
                )

            matrix, images, right_side = system(few := min(_FEW_NEIGHBOURS, most))
            lower = _factor(matrix - dot(images, images.T), jnp.diagonal(matrix))
            white = blas.solve_lower(lower, right_side)
            weights = jnp.pad(blas.solve_lower(lower, white, trans=1), (0, most - few))
            first = _Local(rows, weights, jnp.sum(white**2))
            is_enough = jnp.sum(white[few // 2 :] ** 2) <= _LEAST_GAIN * (left - first.gain)
            second = lax.cond(in_any_lane(~is_enough), of_many, lambda: first)
            return arrays.where_tree(is_enough | (second.gain < first.gain), first, second)

        values = jnp.take_along_axis(cross, nearest, 1)
        return along, left, lax.map(jax.checkpoint(of_query), (nearest, values, along, left))


def _widened(prior: Array) -> Array:
    """By the rounding of what is taken from it."""
    return prior * (1 + 2 * _jitter(prior))


def _times(matrix: Array, images: Array, vector: Array) -> Array:
    return dot(matrix, vector) - dot(images, dot(vector, images))


def _unshared(process: Process) -> Gram:
    return process._replace(mesh=None, mode="streamed").operator(process.X)


def _directions(problem: Problem, rank: int) -> Array:
    """P^-1 L as rows, where L is a low-rank factor of K, and P the preconditioner from it."""
    inverse = problem.low_rank(rank).inverse(problem.weights, problem.reg)
    directions = blas.solve_factored(inverse.core, inverse.scaled)
    directions *= (inverse.scale * xp.sqrt(problem.weights))[None]
    return directions


def _jitter(like: Array) -> float:
    return _JITTER_IN_EPS * float(xp.finfo(like.dtype).eps)


def _factor(matrix: Array, sizes: Array) -> Array:
    """Its jitter stands for more noise, so a variance can only widen by it."""
    return blas.cholesky(matrix + xp.diag(_jitter(matrix) * sizes))


def _whitened(lower: Array, rows: Array) -> Array:
    """As columns, in the order that makes a training row quick to read."""
    columns = blas.solve_lower(lower, rows).T
    return columns.copy() if arrays.is_on_host() else columns
