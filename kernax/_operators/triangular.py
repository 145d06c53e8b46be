"""A symmetric operator that computes, or stores, only the tiles of one triangle."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._linalg.products import dot
from kernax._operators.base import Gram, matrix_bytes
from kernax._operators.tiles import in_turn
from kernax._runtime import device
from kernax._runtime.arrays import Record, empty, is_on_host, xp
from kernax._runtime.derivatives import push_forward
from kernax._runtime.programs import start
from kernax._runtime.tracing import ceil_divide, even_size

# On more rows the host leaves products to XLA and its threads, with sides of a few sizes.
_FEW_ROWS, _GRAIN = 4096, 72  # no multiple is a power of two, whose rows would collide in the cache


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
    def _runs_on_host(self) -> bool:
        """A matrix that is too large to store costs far more than its compilation."""
        return self.tiles is not None and self.source._runs_on_host

    @property
    def _side(self) -> int:
        if self.tiles is not None:
            return self.tiles.shape[-1]
        side = even_size(self.shape[0], math.isqrt(device.tuning().tile_entries))
        return side + -side % _GRAIN if is_on_host() and self.shape[0] > _FEW_ROWS else side

    def _corners(self) -> tuple[Array, ...]:
        numbers = np.tril_indices(ceil_divide(self.shape[0], self._side))
        return tuple(xp.asarray(self._side * part, xp.int32) for part in numbers)

    def _tile(self, top: Array, left: Array) -> Array:
        rows, columns = (first + xp.arange(self._side, dtype=xp.int32) for first in (top, left))
        tile = self.source.block(*(xp.minimum(i, self.shape[0] - 1) for i in (rows, columns)))
        return _as_used(tile, self.is_graph, top == left)

    def _matmul(self, matrix: Array) -> Array:
        return self._product_on_host(matrix) if is_on_host() else _product((self, matrix))

    def _product_on_host(self, matrix: Any) -> Any:
        assert self.tiles is not None
        if len(self.tiles) == 1:
            return 2 * dot(self.tiles[0], matrix)
        padded = np.pad(np.ascontiguousarray(matrix), ((0, -len(matrix) % self._side), (0, 0)))
        total, corners = np.zeros_like(padded), zip(*self._corners(), strict=True)
        places = [[slice(first, first + self._side) for first in corner] for corner in corners]
        run: Any = start if len(matrix) > _FEW_ROWS else functools.partial
        started = (
            ((top, left), run(_both_ways, tile, padded[top], padded[left]))
            for (top, left), tile in zip(places, self.tiles, strict=True)
        )
        for (top, left), (down, across) in in_turn(started):
            total[top] += down
            total[left] += across.T
        return total[: len(matrix)]

    def _plain_product(self, matrix: Array) -> Array:
        side, count = self._side, len(matrix)
        padded = jnp.pad(matrix, ((0, -count % side), (0, 0)))

        @jax.checkpoint
        def both_ways(top: Array, left: Array, tile: Array | None) -> tuple[Array, Array]:
            parts = (lax.dynamic_slice_in_dim(padded, first, side) for first in (top, left))
            down, across = _both_ways(self._tile(top, left) if tile is None else tile, *parts)
            return down, across.T

        def add(total: Array, parts: Any) -> tuple[Array, None]:
            for first, term in zip(parts, both_ways(*parts), strict=False):
                term += lax.dynamic_slice_in_dim(total, first, side)
                total = lax.dynamic_update_slice_in_dim(total, term, first, 0)
            return total, None

        return lax.scan(add, jnp.zeros_like(padded), (*self._corners(), self.tiles))[0][:count]


def _as_used(tile: Array, is_graph: bool, is_on_diagonal: Any) -> Array:
    """A tile on the diagonal is halved, since it is used twice."""
    if is_on_host() and not (is_on_diagonal or (is_graph and tile.min() < 0)):
        return tile
    if is_graph:
        is_own = is_on_diagonal & xp.eye(len(tile), dtype=bool)
        tile = xp.where(is_own, 0, xp.where(tile < 0, xp.nan, tile))
    return tile * xp.where(is_on_diagonal, 0.5, 1).astype(tile.dtype)


def _both_ways(tile: Array, at_top: Array, at_left: Array) -> tuple[Array, Array]:
    """The second is left transposed, or XLA would transpose the tile."""
    return dot(tile, at_left), dot(at_top.T, tile)


@eqx.filter_custom_jvp
def _product(both: tuple[Triangular, Array]) -> Array:
    return both[0]._plain_product(both[1])


@_product.def_jvp
def _product_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Stored tiles are constants. A derivative in the kernel or the data computes them again."""
    (gram, matrix), (d_gram, d_matrix) = primals[0], tangents[0]
    unstored = gram._replace(tiles=None)  # its own derivative, of second order, is right
    slope = jnp.zeros_like(matrix) if d_matrix is None else unstored._plain_product(d_matrix)
    if jax.tree.leaves(d_gram.source):

        def recomputed(source: Gram) -> Array:
            return unstored._replace(source=source)._plain_product(matrix)

        slope += push_forward(recomputed, gram.source, d_gram.source)[1]
    return gram._matmul(matrix), slope
