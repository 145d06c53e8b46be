"""A symmetric operator that computes, or stores, only the tiles of one triangle."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax import _device as device
from kernax._arrays import Record, empty, is_on_host, xp
from kernax._batches import cut
from kernax._derivatives import push_forward
from kernax._linalg.products import dot
from kernax._operators import tiles as host_tiles
from kernax._operators.base import Gram, matrix_bytes
from kernax._operators.streamed import Streamed
from kernax._tracing import ceil_divide, even_size


class Triangular(Record):
    """For many products with several columns. It takes half the time and memory of a `Gram`."""

    source: Gram
    is_graph: bool = eqx.field(static=True)
    """Whether the diagonal counts as 0, and a negative entry as NaN."""
    tiles: Array | None = None

    @staticmethod
    def fits(source: Gram) -> bool:
        return matrix_bytes(source.shape, source.dtype) // 2 <= device.dense_room()

    def every_tile(self) -> Array:
        if not is_on_host():
            return lax.map(lambda corner: self._tile(*corner), self._corners())
        corners = list(zip(*self._corners(), strict=True))
        kept: Any = empty((len(corners), self._side, self._side), self.dtype)
        for tile, corner in zip(kept, corners, strict=True):
            tile[:] = self._tile(*corner)
        return kept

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
        """Down each column of the upper triangle, so that its stored tiles form one matrix."""
        numbers = np.tril_indices(ceil_divide(self.shape[0], self._side))[::-1]
        return tuple(xp.asarray(self._side * part, xp.int32) for part in numbers)

    def _tile(self, top: Array, left: Array) -> Array:
        rows, columns = (first + xp.arange(self._side, dtype=xp.int32) for first in (top, left))
        tile = self.source.block(*(xp.minimum(i, self.shape[0] - 1) for i in (rows, columns)))
        return self._as_used(tile, top == left)

    def _as_used(self, tile: Array, is_on_diagonal: Any) -> Array:
        """A tile on the diagonal is halved, since it is used twice."""
        if is_on_host() and not (is_on_diagonal or (self.is_graph and tile.min() < 0)):
            return tile
        if self.is_graph:
            is_own = is_on_diagonal & xp.eye(len(tile), dtype=bool)
            tile = xp.where(is_own, 0, xp.where(tile < 0, xp.nan, tile))
        return tile * xp.where(is_on_diagonal, 0.5, 1).astype(tile.dtype)

    def _matmul(self, matrix: Array) -> Array:
        return self._product_on_host(matrix) if is_on_host() else _product((self, matrix))

    def _product_on_host(self, matrix: Any) -> Any:
        if self.tiles is not None and len(self.tiles) == 1:
            return 2 * dot(self.tiles[0], matrix)
        padded = np.zeros(
            (len(matrix) + max(self._side, host_tiles.SIDE), matrix.shape[1]), self.dtype
        )
        padded[: len(matrix)], total = matrix, np.zeros_like(padded)
        for top, left, block in self._blocks_on_host():
            rows, columns = slice(top, top + block.shape[0]), slice(left, left + block.shape[1])
            total[rows] += dot(block, padded[columns])  # type: ignore[arg-type]
            total[columns] += dot(block.T, padded[rows])  # type: ignore[arg-type]
        return total[: len(matrix)]

    def _blocks_on_host(self) -> Iterator[tuple[int, int, Any]]:
        count, source = self.shape[0], self.source
        if self.tiles is not None:
            for k, left in enumerate(range(0, count, self._side)):
                first = k * (k + 1) // 2
                yield 0, left, self.tiles[first : first + k + 1].reshape(-1, self._side)
        elif isinstance(source, Streamed):
            for top, left, tile in _upper_tiles(source):
                yield top, left, self._as_used(tile, top == left)
        else:
            for corner in zip(*self._corners(), strict=True):
                yield *corner, self._tile(*corner)  # type: ignore[misc]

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


def _upper_tiles(gram: Streamed) -> Iterator[tuple[int, int, Any]]:
    shape, count = (host_tiles.SIDE,) * 2, gram.shape[0]
    for top in range(0, count, host_tiles.SIDE):
        band = dataclasses.replace(
            gram, sides=tuple(cut(gram.sides[0], top, stop) for stop in (top + shape[0], count))
        )
        for (_, b), tile in host_tiles._on_pairs(host_tiles.kernel_values, band, shape):
            yield top, top + b.places.start, tile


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
