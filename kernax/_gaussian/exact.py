"""The exact route, by a Cholesky factor of A."""

import functools
from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._gaussian.process import Process, rounding
from kernax._gaussian.route import (
    Moving,
    Route,
    Slopes,
    Solved,
    Terms,
    explained,
    like_noise,
    moving_part,
    status_of,
)
from kernax._geometry.route import map_tiles
from kernax._linalg import blas
from kernax._linalg.distances import marked
from kernax._linalg.products import dot
from kernax._operators import tiles
from kernax._runtime.arrays import empty, is_on_host, xp
from kernax._runtime.programs import program, start

_FLOATS_AT_ONCE = 2**24


class Exact(Route):
    upper: Array
    """The transpose of the factor, which is the order in which LAPACK reads it."""

    has_variance_in_xp: ClassVar[bool] = True

    @classmethod
    def condition(cls, process: Process, rank: int | None = None) -> tuple[Self, Solved]:
        matrix = _with_noise(_upper_triangle(process.operator(process.X)), process.noises())
        diagonal = xp.array(xp.diagonal(matrix))
        return cls(blas.cholesky(matrix.T).T)._solved(process, diagonal)

    def extended(self, process: Process) -> tuple[Self, Solved]:
        """For a process with more rows after those of this factor."""
        old, gram = len(self.upper), process.operator(process.X)
        new_rows = gram.rows(xp.arange(old, process.count, dtype=xp.int32))._dense()
        across = blas.solve_lower(self.upper.T, new_rows[:, :old].T)
        rest = _with_noise(new_rows[:, old:] - dot(across.T, across), process.noises()[old:])
        zeros = xp.zeros_like(across.T)
        upper = xp.block([[self.upper, across], [zeros, blas.cholesky(rest).T]])
        return type(self)(upper)._solved(process, gram._diagonal() + process.noises())

    def _solved(self, process: Process, diagonal: Array) -> tuple[Self, Solved]:
        sides, status = process.sides(), status_of(rounding(diagonal, xp.diagonal(self.upper)))
        return self, Solved.of(sides, blas.solve_factored(self.upper.T, sides), status)

    @classmethod
    def terms(cls, process: Process, white: Any) -> Terms:
        own, solved = cls.condition(process)
        volume = blas.log_determinant(own.upper)
        slopes = functools.partial(_slopes, process, own.upper.T, solved)
        return Terms(solved, volume, xp.zeros_like(volume), slopes)

    def variance(self, process: Process, Z: Batch) -> Array:
        cross = process.operator(Z, process.X)

        def squares(rows: Array) -> Array:
            return xp.sum(blas.solve_lower(self.upper.T, cross.rows(rows)._dense().T) ** 2, 0)

        rows = xp.arange(batches.size(Z), dtype=xp.int32)
        known = map_tiles(squares, rows, max(_FLOATS_AT_ONCE // process.count, 512))
        return process.operator(Z)._diagonal() - known

    def covariance(self, process: Process, Z: Batch) -> Array:
        white = blas.solve_lower(self.upper.T, process.operator(Z, process.X)._dense().T)
        return process.operator(Z)._dense() - dot(white.T, white)

    def update(self, process: Process, prior: Array, white: Array) -> Array:
        errors = xp.sqrt(process.noises())[:, None] * white
        return -blas.solve_factored(self.upper.T, prior + errors)


def _upper_triangle(gram: Any) -> Array:
    """The host leaves the rest of the matrix unset."""
    if not is_on_host() or (count := gram.shape[0]) <= tiles.SIDE:
        return gram._dense()  # type: ignore[no-any-return]
    matrix: Any = empty(gram.shape, gram.dtype)
    for first in range(0, count, tiles.SIDE):
        sides = (batches.cut(gram.sides[0], first, stop) for stop in (first + tiles.SIDE, count))
        tiles.dense(gram._replace(sides=tuple(sides)), matrix[first : first + tiles.SIDE, first:])
    return matrix  # type: ignore[no-any-return]


def _with_noise(matrix: Any, noises: Array) -> Array:
    if not is_on_host():
        return matrix + jnp.diag(noises)
    matrix = np.require(matrix, requirements="W")  # a single tile is still XLA's own
    matrix[np.diag_indices(len(matrix))] += noises
    return matrix


def _slopes(
    process: Process, lower: Array, solved: Solved, amplitude: Array, moving: Moving
) -> Slopes:
    """It takes one inverse, where the factorisation's own derivative would take several."""
    inverse, outputs = blas.invert_factored(lower), process.targets.shape[1]
    along = explained(solved, amplitude)
    by_row = (xp.sum(along**2, 1) - outputs * xp.diagonal(inverse)) / 2
    if not any(moving):
        slopes: list[Any] = [None] * len(moving)
    elif is_on_host() and not any(moving[len(jax.tree.leaves(process.kernel)) :]):
        slopes = _by_tiles(process, inverse, along, moving)
    else:
        inverse = inverse + np.tril(inverse, -1).T if is_on_host() else inverse
        weights = (dot(along, along.T) - outputs * inverse) / 2
        slopes = program(_pulled_back)(process, moving, weights, None)
    return Slopes(slopes, -solved.centred_coef / amplitude, like_noise(process, by_row))


def _pulled_back(process: Process, moving: Moving, weights: Array, rows: Batch | None) -> Any:
    """The gradient of the weighted sum of the kernel's values, against `rows` or against X."""
    leaves, with_leaves = moving_part(process, moving)

    def total(leaves: Any) -> Array:
        own = with_leaves(leaves)
        gram = own.operator(own.X) if rows is None else own.operator(rows, own.X)
        if gram.dtype == np.float64:  # distances by products have digits to spare for a gradient
            gram = marked(gram, is_known_accurate=True)
        return jnp.sum(weights * gram._dense())

    return jax.grad(total)(leaves)


def _by_tiles(process: Process, inverse: Any, along: Any, moving: Moving) -> list[Any]:
    """`_pulled_back` on one triangle, by a program that serves any number of rows."""
    side, outputs = tiles.SIDE if process.count > 256 else 128, process.targets.shape[1]
    parts, blank = list(tiles.cut(process.X, side)), process._replace(targets=None, noise=None)

    def started() -> Iterator[tuple[Hashable, Any]]:
        for k, a in enumerate(parts):
            for b in parts[k:]:
                block = inverse.T[a.places, b.places]
                block = block + np.triu(block, 1).T if a is b else block
                weights = np.zeros((side, side), process.dtype)
                block = dot(along[a.places], along[b.places].T) - outputs * block
                weights[: a.size, : b.size] = block / 2 if a is b else block
                yield None, start(_pulled_back, blank._replace(X=b.rows), moving, weights, a.rows)

    slopes = (own for _, own in tiles.in_turn(started()))
    return functools.reduce(lambda a, b: jax.tree.map(np.add, a, b), slopes)
