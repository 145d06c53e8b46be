"""The operator that computes kernel values a tile at a time."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._kernels.base import Kernel
from kernax._kernels.densified import for_batches
from kernax._kernels.functions import Unrepeatable
from kernax._kernels.hoisting import without_closures
from kernax._linalg.distances import is_product_accurate, largest_norms, marked, outlying
from kernax._linalg.products import (
    add_compensated,
    contract,
    interleaved,
    nonzero_first,
    precise_contract,
)
from kernax._operators import tiles
from kernax._operators.two_sided import TwoSided
from kernax._runtime import device
from kernax._runtime.arrays import is_on_host
from kernax._runtime.derivatives import is_differentiated
from kernax._runtime.tracing import ceil_divide, fold_while, in_any_lane

# A reverse derivative spends O(n d) on each group of rows, even one that is skipped.
_MOST_ROW_GROUPS = 12
_SAMPLED_ROWS = 256
_FEW_OUTLIERS = 512
_WIDEST = 2**14


class Streamed(TwoSided):
    """Holds the kernel and its encoded batches. A product skips the columns that meet a zero."""

    kernel: Kernel
    float_type: np.dtype = eqx.field(static=True)
    fingerprint: Hashable = eqx.field(static=True)

    @classmethod
    def build(cls, kernel: Kernel, sides: tuple[Batch, ...], fingerprint: Hashable = None) -> Self:
        if isinstance(fingerprint, Unrepeatable):
            types = [example for side in sides for example in batches.example_types(side)]
            kernel = without_closures(kernel, types)
        kernel = for_batches(kernel, *sides)
        return cls(kernel._encode(*sides), kernel, batches.dtype_of(sides), fingerprint)

    @classmethod
    def build_on_host(cls, kernel: Kernel, sides: tuple[Batch, ...], fingerprint: Hashable) -> Self:
        """Each tile is encoded beside one sample, which stands for the training data."""
        spread = np.linspace(0, batches.size(sides[-1]) - 1, _SAMPLED_ROWS).round().astype(int)
        shared = kernel, batches.take(sides[-1], spread), fingerprint  # type: ignore[arg-type]
        encoded = tuple(tiles.map_rows(encoded_rows, side, *shared) for side in sides)
        return cls(encoded, kernel, batches.dtype_of(sides), fingerprint)

    @property
    def _runs_on_host(self) -> bool:
        return tiles.can_tile(self.sides, self.fingerprint)

    @property
    def dtype(self) -> np.dtype:
        return self.float_type

    @property
    def _cost(self) -> int:
        return super()._cost + tiles.width_of(self)

    @property
    def _is_valid(self) -> bool:
        return self.kernel.valid_by_construction

    def _tile(self, a: Batch, b: Batch) -> Array:
        tile, expected = self.kernel._block(a, b), (batches.size(a), batches.size(b))
        if tile.shape != expected:
            raise ValueError(f"kernel.pairwise must return shape {expected}, got {tile.shape}.")
        return tile.astype(self.dtype)

    def _diagonal(self) -> Array:
        return tiles.map_rows(kernel_diagonal, self.sides[0], self._replace(sides=()))

    def _dense(self) -> Array:
        if is_on_host():
            return tiles.dense(self)
        is_small = min(self.shape) < 8 * _FEW_OUTLIERS
        if is_small or not device.tuning().is_cpu or largest_norms(self.sides[0]) is None:
            return self._by_strips()
        # A few outliers would send every strip the slow way, so their pairs are computed again.
        sides: Any = self.sides[0], self.sides[-1]
        norms: Any = [largest_norms(side) for side in sides]
        tops, (rows, columns) = zip(*(lax.top_k(own, _FEW_OUTLIERS) for own in norms), strict=True)
        others, largest = jnp.maximum(tops[0][-1], tops[1][-1]), jnp.max(jnp.hstack(norms))
        matrix = self._by_strips(is_trusted=~in_any_lane(~is_product_accurate(others, largest)))
        far = self._tile(*map(batches.take, sides, (rows, columns)))
        return matrix.at[rows[:, None], columns[None]].set(far, unique_indices=True)

    def _by_strips(self, **facts: Any) -> Array:
        def strip(rows: Batch) -> Array:
            return self._tile(marked(rows, **facts), self.sides[-1])

        height = max(device.tuning().tile_entries // self.shape[1], 512)
        return batches.map_tiles(strip, self.sides[0], height)

    def _write_block(self, rows: Any, columns: Any, out: Any) -> None:
        tiles.dense(self._part(rows, columns), out)

    def _matmul(self, matrix: Array) -> Array:
        return tiles.product(self, matrix) if is_on_host() else self._by_tiles(matrix, contract)

    def _sum_rows(self, rows: Array, weights: Array) -> Array:
        if not is_on_host():
            return super()._sum_rows(rows, weights)
        return tiles.product(self.T, np.bincount(rows, weights, self.shape[0])[:, None])[:, 0]

    def _precise_scores(self, coef: Array, is_needed: Array) -> Array:
        if is_on_host():
            return tiles.product(self, coef[:, None], is_precise=bool(is_needed))[:, 0]
        if not device.tuning().is_cpu:
            return super()._precise_scores(coef, is_needed)

        column = coef[:, None]

        def precisely() -> Array:
            largest = jnp.max(jnp.abs(self._diagonal()))
            return self._by_tiles(column, functools.partial(precise_contract, largest=largest))

        return lax.cond(in_any_lane(is_needed), precisely, lambda: self._matmul(column))[:, 0]

    @property
    def _is_one_tile(self) -> bool:
        """Then to skip zeros would save less than it takes to find them."""
        (height, width), tuning = self.shape, device.tuning()
        return height * width <= tuning.tile_entries // 2 and width <= 4 * tuning.widest_tile

    def _by_tiles(self, matrix: Array, multiply: Callable[[Array, Array], Array]) -> Array:
        (height, width), tuning = self.shape, device.tuning()
        if self._is_one_tile:
            order = interleaved(width)
            tile = self._tile(self.sides[0], batches.take(self.sides[-1], order))
            return multiply(tile, matrix[order])
        widest = max(min(tuning.tile_entries // height, tuning.widest_tile), tuning.tile_columns)
        columns = min(width, widest - widest % tuning.tile_columns)

        def times(chosen: Batch, weights: Array) -> Array:
            def of_rows(rows: Batch) -> Array:
                return multiply(self._tile(marked(rows, is_summed=True), chosen), weights)

            return batches.map_tiles(of_rows, self.sides[0], tuning.tile_entries // columns)

        if columns == width:
            return times(self.sides[-1], matrix)
        order, nonzero = nonzero_first(matrix, outlying(self.sides[-1]))

        def add_columns(sums: tuple[Array, Array], first: Array) -> tuple[Array, Array]:
            chosen, is_real = _window(order, first, columns, width)
            weights = jnp.where(is_real[:, None], matrix[chosen], 0)
            return add_compensated(sums, times(batches.take(self.sides[-1], chosen), weights))

        zeros = jnp.zeros((height, matrix.shape[1]), self.dtype)
        # A zero that has a tangent cannot be skipped.
        stop = jnp.where(is_differentiated(matrix), width, nonzero)
        total, lost = fold_while(
            add_columns, (zeros, zeros), stride=columns, stop=stop, bound=width
        )
        return total + lost

    @property
    def _has_cached_strips(self) -> bool:
        """Whether a strip of whole rows stays in a CPU's cache."""
        (height, width), tuning = self.shape, device.tuning()
        return tuning.is_cpu and height >= tuning.tile_columns and width <= _WIDEST

    def _there_and_back(self, column: Array, weights: Array, offset: Array) -> tuple[Array, Array]:
        """v = weights (K column - offset), and K' v. Each strip of rows serves both ways."""
        height, size = self.shape[0], device.tuning().tile_columns
        order, count = nonzero_first(weights[:, None], outlying(self.sides[0]))
        centres = marked(self.sides[-1], is_summed=True)

        def add_strip(sums: tuple[Array, Array], first: Array) -> tuple[tuple[Array, Array], Array]:
            rows, is_real = _window(order, first, size, count)
            transposed = self._tile(centres, batches.take(self.sides[0], rows))
            transposed = lax.optimization_barrier(transposed)  # or it would be computed twice
            scores = jnp.sum(transposed * column, 0) - offset[0]
            values = jnp.where(is_real, weights[rows] * scores, 0)
            return add_compensated(sums, contract(transposed, values[:, None])), values

        zeros, firsts = jnp.zeros_like(column), jnp.arange(0, height, size, dtype=jnp.int32)
        (total, lost), strips = lax.scan(add_strip, (zeros, zeros), firsts)
        values = jnp.zeros_like(weights).at[order].set(strips.ravel()[:height])
        return values[:, None], total + lost

    @property
    def _skips_rows(self) -> bool:
        return device.tuning().is_cpu  # elsewhere a loop's turn costs more than a tile

    def _sparse_product(self, wanted: Array, vector: Array) -> Array:
        if is_on_host():
            return tiles.product(self, vector[:, None], wanted)[:, 0]
        (height, width), tuning = self.shape, device.tuning()
        columns = min(tuning.tile_columns, width)
        rows = min(max(tuning.tile_entries // 2 // columns, 1), height)
        row_order, row_count = nonzero_first(wanted[:, None], outlying(self.sides[0]))
        order, count = nonzero_first(vector[:, None], outlying(self.sides[-1]))

        def add_rows(i: Array, product: Array) -> Array:
            chosen, is_real = _window(row_order, i * rows, rows, row_count)
            own = marked(batches.take(self.sides[0], chosen), is_summed=True)

            def of_columns(j: Array) -> Array:
                others, is_real = _window(order, j * columns, columns, count)
                tile = self._tile(own, batches.take(self.sides[-1], others))
                return contract(tile, jnp.where(is_real, vector[others], 0)[:, None])[:, 0]

            zeros = jnp.zeros(rows, self.dtype)
            total = tiles.compensated_sum(of_columns, ceil_divide(count, columns), zeros)
            return product.at[chosen].add(jnp.where(is_real, total, 0))

        zeros = jnp.zeros(height, self.dtype)
        return lax.fori_loop(jnp.int32(0), ceil_divide(row_count, rows), add_rows, zeros)

    def _matmul_rows(self, wanted: Array, matrix: Array) -> Array:
        if is_on_host():
            return tiles.product(self, matrix, wanted)
        height = self.shape[0]
        rows = max(ceil_divide(height, _MOST_ROW_GROUPS), device.tuning().factor_tile)
        if rows >= height or self._is_one_tile:
            return self._matmul(matrix)
        order, count = nonzero_first(wanted[:, None])

        def add_rows(product: Array, first: Array) -> Array:
            chosen, is_real = _window(order, first, rows, count)
            values = self.rows(chosen)._matmul(matrix)
            return product.at[chosen].add(jnp.where(is_real[:, None], values, 0))

        zeros = jnp.zeros((height, matrix.shape[1]), self.dtype)
        return fold_while(add_rows, zeros, stride=rows, stop=count, bound=height)


def encoded_rows(rows: Batch, kernel: Kernel, training: Batch, _fingerprint: Hashable) -> Batch:
    return kernel._encode(rows, training)[0]


def kernel_diagonal(rows: Batch, gram: Streamed) -> Array:
    return gram.kernel._diagonal(rows).astype(gram.dtype)


def _window(order: Array, first: Array, size: int, stop: Any) -> tuple[Array, Array]:
    """`size` entries from `first` on, and which of them lie before `stop`."""
    places = first + jnp.arange(size, dtype=jnp.int32)
    return order[jnp.minimum(places, len(order) - 1)], places < stop
