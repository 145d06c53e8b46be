"""Kernel values for the host, from programs whose shapes do not depend on the number of rows.

The host cuts the rows into tiles of a few fixed shapes, and fills the last with copies of a row.
It also sees which rows are needed and which route is accurate, so the programs need not choose.
"""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._kernels.functions import Costly
from kernax._linalg import distances
from kernax._linalg.products import add_compensated, contract, interleaved, wide_dot
from kernax._runtime import arrays
from kernax._runtime.programs import start
from kernax._runtime.tracing import ceil_divide

Shape = tuple[int, int]

SIDE = 512
_SQUARE = SIDE, SIDE
_OTHER_SHAPES = (128, 128), (1024, 1024), (128, 4096), (8, 4096), (4096, 32)
# A product sums in its program, in loops over strides that stop after the last real row and column.
_STRIDE, _PRODUCT = (2048, 256), (16384, 4096)
_MOST_GATHERED = 2**22
_MANY_ROWS = 8192
# From this many features, to transpose a tile is quicker than to compute it.
_LEAST_MIRRORED = 96
_VERY_WIDE = 2**15
# Rough nanoseconds: to start a program, and the least saving for which another shape is compiled.
_START, _WORTHWHILE = 200_000, 3_000_000


class _Tile(NamedTuple):
    rows: Batch
    places: slice
    """Of its real rows, among those that were asked for."""
    reach: float
    """The largest squared norm, where distances come from products."""

    @property
    def size(self) -> int:
        return self.places.stop - self.places.start


def can_tile(sides: tuple[Batch, ...], fingerprint: Hashable) -> bool:
    """Not where the copies that fill a tile would be most of the time, or of the memory."""
    return (
        batches.is_plain(sides)
        and not isinstance(fingerprint, Costly)
        and all(
            leaf.size <= _VERY_WIDE * len(leaf) or len(leaf) >= SIDE
            for leaf in jax.tree.leaves(sides[-1:])
        )
    )


def cut(
    batch: Batch, size: int, chosen: np.ndarray | None = None, stride: int | None = None
) -> Iterator[_Tile]:
    """Tiles of all rows, or of these. The last is filled only up to a multiple of `stride`."""
    leaves, structure = jax.tree.flatten(batch)
    count, stride = len(leaves[0] if chosen is None else chosen), stride or size
    for first in range(0, count, size):
        real = min(size, count - first)
        if chosen is None and real == size:
            parts = [leaf[first : first + size] for leaf in leaves]
        else:
            rows = np.minimum(first + np.arange(stride * ceil_divide(real, stride)), count - 1)
            rows, distinct = rows if chosen is None else chosen[rows], {id(a): a for a in leaves}
            gathered = {key: _gather(leaf, rows, size) for key, leaf in distinct.items()}
            parts = [gathered[id(leaf)] for leaf in leaves]
        norms = distances.largest_norms(tile := jax.tree.unflatten(structure, parts))
        reach = 0.0 if norms is None else float(norms[:real].max())
        if real < size:
            distances.set_apart(tile, real)
        yield _Tile(tile, slice(first, first + real), reach)


def _gather(leaf: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    tile = arrays.empty((size, *leaf.shape[1:]), leaf.dtype)
    leaf.take(rows, 0, tile[: len(rows)], "clip")
    return tile


@functools.cache
def _keep_freed_memory() -> None:
    """glibc returns each freed tile to the system, until it has once freed a larger block."""
    np.empty(2**25 - 2**16, np.uint8)


def in_turn(started: Iterable[tuple[Any, Callable[[], Any]]]) -> Iterator[tuple[Any, Any]]:
    """Labels and results. The next program starts before a result is read, so that XLA is busy."""
    padded: Iterator[Any] = itertools.chain(started, [None])
    for (label, result), _next in itertools.pairwise(padded):
        yield label, result()


def map_rows(fn: Callable[..., Any], batch: Batch, *shared: Any) -> Any:
    """`fn(batch, *shared)`, for a JAX function that treats the rows separately."""
    if not arrays.is_on_host():
        return fn(batch, *shared)
    count, whole = batches.size(batch), list[np.ndarray]()
    tiles = cut(batch, SIDE if count <= _MANY_ROWS else _MANY_ROWS // 2)
    for tile, result in in_turn((tile, start(fn, tile.rows, *shared)) for tile in tiles):
        parts, structure = jax.tree.flatten(result)
        whole = whole or [arrays.empty((count, *part.shape[1:]), part.dtype) for part in parts]
        for array, part in zip(whole, parts, strict=True):
            array[tile.places] = part[: tile.size]
    return jax.tree.unflatten(structure, whole)


def _cost(size: Shape, shape: Shape, width: int) -> float:
    tiles = math.prod(map(ceil_divide, size, shape))
    return tiles * (_START + math.prod(shape) * (1 + width / 48) + sum(shape) * width)


def _best_shape(size: Shape, width: int, *, is_product: bool = False) -> Shape:
    costs = {shape: _cost(size, shape, width) for shape in _OTHER_SHAPES}
    costs[_SQUARE] = _cost(size, _SQUARE, width) - _WORTHWHILE
    if is_product:  # no value is written out and read back
        costs[_PRODUCT] = _cost(size, _STRIDE, width) / 2
    return min(costs, key=costs.__getitem__)


def on_pairs(
    fn: Callable[..., Array],
    gram: Any,
    shape: Shape,
    rows: np.ndarray | None = None,
    columns: np.ndarray | None = None,
    extras: Callable[[_Tile, _Tile], tuple[Any, ...]] = lambda a, b: (),
    stride: Shape | None = None,
    *,
    is_lower: bool = False,
    is_trusted: bool = False,
) -> Iterator[tuple[tuple[_Tile, _Tile], np.ndarray]]:
    """Each pair of tiles, with `fn(the operator without rows, a, b, is_accurate, *extras)`.

    `is_lower` leaves out the tiles that lie above the diagonal. `is_trusted` takes distances from
    products even between outliers, for a caller that computes those again.
    """
    blank, stride = gram._replace(sides=()), stride or shape
    # On few features the fallback is one kernel, and always there. It would slow a loop of strides.
    has_dear_fallback = width_of(gram) > distances.UNROLL or stride != shape
    sides, norms = gram.sides, [distances.largest_norms(side) for side in gram.sides]
    is_central = (own is not None and own.max() <= distances.CENTRAL_NORM for own in norms)
    if has_dear_fallback and all(is_central):
        sides = distances.without_raw(sides)
    _keep_freed_memory()
    across = list(cut(sides[-1], shape[1], columns, stride[1]))

    def started(a: _Tile, b: _Tile) -> Any:
        is_near = has_dear_fallback and bool(distances.is_product_accurate(a.reach, b.reach))
        is_accurate = is_trusted or is_near
        return (a, b), start(fn, blank, a.rows, b.rows, is_accurate, *extras(a, b))

    down = cut(sides[0], shape[0], rows, stride[0])
    pairs = ((a, b) for a in down for b in across if not is_lower or b.places.start < a.places.stop)
    return in_turn(itertools.starmap(started, pairs))


def kernel_values(blank: Any, a: Batch, b: Batch, is_accurate: bool) -> Array:
    return blank._tile(distances.marked(a, is_known_accurate=is_accurate), b)


def compensated_sum(term: Callable[[Array], Array], count: Array, zeros: Array) -> Array:
    """The sum of term(k) for k below a traced `count`. It has no reverse derivative."""
    total, lost = lax.fori_loop(
        jnp.int32(0), count, lambda k, sums: add_compensated(sums, term(k)), (zeros, zeros)
    )
    return total + lost


def kernel_product(
    blank: Any, a: Batch, b: Batch, is_accurate: bool, weights: Array, strides: Array
) -> Array:
    def window(tree: Any, k: Array, size: int) -> Any:
        part = functools.partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
        # Fused into the loop over the tile, a slice would keep that from being vectorised.
        return lax.optimization_barrier(jax.tree.map(lambda a: part(a, k * size, size), tree))

    def add_rows(i: Array, product: Array) -> Array:
        rows = window(distances.marked(a, is_summed=True), i, _STRIDE[0])

        def of_columns(j: Array) -> Array:
            columns, own = window((b, weights), j, _STRIDE[1])
            return contract(kernel_values(blank, rows, columns, is_accurate), own)

        zeros = jnp.zeros((_STRIDE[0], weights.shape[1]), weights.dtype)
        total = compensated_sum(of_columns, strides[1], zeros)
        return lax.dynamic_update_slice_in_dim(product, total, i * _STRIDE[0], 0)

    zeros = jnp.zeros((batches.size(a), weights.shape[1]), weights.dtype)
    return lax.fori_loop(jnp.int32(0), strides[0], add_rows, zeros)


def width_of(gram: Any) -> int:
    return max(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(gram.sides[0]))


def transpose_into(out: Any, matrix: Any) -> None:
    """By way of a copy, since rows that are a power of two apart evict each other from a cache."""
    spaced = np.empty((min(len(matrix), SIDE), SIDE + 16), matrix.dtype)
    for i, j in itertools.product(*(range(0, size, SIDE) for size in matrix.shape)):
        part = matrix[i : i + SIDE, j : j + SIDE]
        (own := spaced[: len(part), : part.shape[1]])[...] = part
        out[j : j + SIDE, i : i + SIDE] = own.T


def dense(gram: Any, out: Any = None) -> Any:
    """The matrix of a `Streamed` operator."""
    width, outliers = width_of(gram), _few_outliers(gram)
    is_mirrored = width >= _LEAST_MIRRORED and gram._is_symmetric and gram._is_valid
    if out is None and not (is_mirrored or outliers) and gram.shape in (_SQUARE, *_OTHER_SHAPES):
        return next(on_pairs(kernel_values, gram, gram.shape))[1]
    shape = _best_shape(gram.shape, width)
    matrix = arrays.empty(gram.shape, gram.dtype) if out is None else out
    pairs = on_pairs(kernel_values, gram, shape, is_lower=is_mirrored, is_trusted=bool(outliers))
    for (a, b), values in pairs:
        matrix[a.places, b.places] = own = values[: a.size, : b.size]
        if is_mirrored and b.places.stop <= a.places.start:
            transpose_into(matrix[b.places, a.places], own)
    if outliers:
        for (a, b), values in on_pairs(kernel_values, gram, _SQUARE, outliers[0], outliers[1]):
            rows, columns = outliers[0][a.places], outliers[1][b.places]
            matrix[rows[:, None], columns] = values[: a.size, : b.size]
    return matrix


def _few_outliers(gram: Any) -> tuple[np.ndarray, ...]:
    """Those of each side, if they would spoil many tiles and are quicker to compute again."""
    norms: Any = [distances.largest_norms(gram.sides[k]) for k in (0, -1)]
    if norms[0] is None or not distances.is_product_accurate(0, np.max(np.hstack(norms))):
        return ()
    outliers = tuple(np.flatnonzero(own > distances.CENTRAL_NORM) for own in norms)
    pairs = math.prod(map(len, outliers))
    # To scatter an entry takes as long as to compute several, and few tiles are not worth it.
    return outliers if 0 < 16 * pairs < math.prod(gram.shape) - 4 * SIDE**2 else ()


def product(gram: Any, matrix: Any, wanted: Any = None, *, is_precise: bool = False) -> Any:
    """Of a `Streamed` operator, in the rows of a mask, and else 0. The sums are in float64."""
    columns = _needed(matrix.any(1), gram.sides[-1])
    rows = None if wanted is None else _needed(wanted, gram.sides[0])
    result = np.zeros((gram.shape[0], matrix.shape[1]), gram.dtype)
    total = np.zeros((len(result if rows is None else rows), matrix.shape[1]))
    if not (len(total) and len(columns)):
        return result
    shape = _best_shape((len(total), len(columns)), width_of(gram), is_product=not is_precise)
    if not is_precise and len(total) > SIDE and min(gram.shape) > 2 * SIDE:
        shape = _PRODUCT  # a solver on so large an operator compiles it in any case
    weights = matrix[columns]

    def extras(a: _Tile, b: _Tile) -> tuple[np.ndarray, np.ndarray]:
        padded = np.zeros((shape[1], weights.shape[1]), gram.dtype)
        padded[: b.size] = weights[b.places]
        return padded, np.array([*map(ceil_divide, (a.size, b.size), _STRIDE)], np.int32)

    if shape == _PRODUCT:
        if shape[0] * max(width_of(gram), weights.shape[1]) > _MOST_GATHERED:
            shape = _STRIDE[0], shape[1]
        for (a, _), sums in on_pairs(kernel_product, gram, shape, rows, columns, extras, _STRIDE):
            total[a.places] += sums[: a.size]
    else:
        for (a, b), values in on_pairs(kernel_values, gram, shape, rows, columns):
            total[a.places] += wide_dot(values[: a.size, : b.size], weights[b.places])
    result[slice(None) if rows is None else rows] = total
    return result


def _needed(mask: np.ndarray, side: Batch) -> np.ndarray:
    """The rows of a mask, in the order of `nonzero_first`."""
    rows = np.flatnonzero(mask)
    rows = rows[interleaved(len(rows))]
    is_late = distances.outlying(side)
    if is_late is None or not is_late.any():
        return rows
    return rows[np.argsort(is_late[rows], kind="stable")]
