"""A symmetric operator that computes, or stores, only the tiles of its lower triangle."""

import dataclasses
import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax import _device as device
from kernax._derivatives import constant, push_forward
from kernax._linalg.products import dot
from kernax._operators.base import Gram, matrix_bytes
from kernax._programs import program
from kernax._tracing import ceil_divide, even_size


class Triangular(eqx.Module):
    """For many products with several columns. It takes half the time and memory of a `Gram`."""

    source: Gram
    is_graph: bool = eqx.field(static=True)
    """Whether the diagonal counts as 0, and a negative entry as NaN."""
    tiles: Array | None = None

    @staticmethod
    def fits(source: Gram) -> bool:
        return matrix_bytes(source.shape, source.dtype) // 2 <= device.dense_room()

    @program
    def stored(self) -> Self:
        tiles = lax.map(lambda corner: constant(self)._tile(*corner), self._corners())
        return dataclasses.replace(self, tiles=tiles)

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    @property
    def _side(self) -> int:
        return even_size(self.shape[0], math.isqrt(device.tuning().tile_entries))

    def _corners(self) -> tuple[Array, ...]:
        numbers = np.tril_indices(ceil_divide(self.shape[0], self._side))
        return tuple(jnp.asarray(self._side * part, jnp.int32) for part in numbers)

    def _tile(self, top: Array, left: Array) -> Array:
        rows, columns = (first + jnp.arange(self._side, dtype=jnp.int32) for first in (top, left))
        tile = self.source.block(*(jnp.minimum(i, self.shape[0] - 1) for i in (rows, columns)))
        if self.is_graph:
            tile = jnp.where(rows[:, None] == columns[None], 0, jnp.where(tile < 0, jnp.nan, tile))
        return tile * jnp.where(top == left, 0.5, 1).astype(tile.dtype)  # it is used twice

    def _matmul(self, matrix: Array) -> Array:
        return _product((self, matrix))

    def _plain_product(self, matrix: Array) -> Array:
        side, count = self._side, len(matrix)
        padded = jnp.pad(matrix, ((0, -count % side), (0, 0)))

        @jax.checkpoint
        def both_ways(top: Array, left: Array, tile: Array | None) -> tuple[Array, Array]:
            tile = self._tile(top, left) if tile is None else tile
            upper, lower = (lax.dynamic_slice_in_dim(padded, first, side) for first in (left, top))
            return dot(tile, upper), dot(lower.T, tile).T

        def add(total: Array, parts: Any) -> tuple[Array, None]:
            for first, term in zip(parts, both_ways(*parts), strict=False):
                term += lax.dynamic_slice_in_dim(total, first, side)
                total = lax.dynamic_update_slice_in_dim(total, term, first, 0)
            return total, None

        return lax.scan(add, jnp.zeros_like(padded), (*self._corners(), self.tiles))[0][:count]


@eqx.filter_custom_jvp
def _product(both: tuple[Triangular, Array]) -> Array:
    return both[0]._plain_product(both[1])


@_product.def_jvp
def _product_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Stored tiles are constants. A derivative in the kernel or the data computes them again."""
    (gram, matrix), (d_gram, d_matrix) = primals[0], tangents[0]
    unstored = Triangular(
        gram.source, gram.is_graph
    )  # its own derivative, of second order, is right
    slope = jnp.zeros_like(matrix) if d_matrix is None else unstored._plain_product(d_matrix)
    if jax.tree.leaves(d_gram.source):

        def recomputed(source: Gram) -> Array:
            return Triangular(source, gram.is_graph)._plain_product(matrix)

        slope += push_forward(recomputed, gram.source, d_gram.source)[1]
    return gram._matmul(matrix), slope
