"""Kernel values for the host, from programs whose shapes do not depend on the number of rows.

The host cuts the rows into tiles of a few fixed shapes, and fills the last with copies of a row.
It also sees which rows are needed and which route is accurate, so the programs need not choose.
"""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax import _arrays as arrays
from kernax import _batches as batches
from kernax._batches import Batch
from kernax._linalg import distances
from kernax._linalg.products import add_compensated, contract, interleaved, wide_dot
from kernax._programs import start
from kernax._tracing import ceil_divide

Shape = tuple[int, int]

SIDE = 512
_SQUARE = SIDE, SIDE
_OTHER_SHAPES = (128, 128), (1024, 1024), (128, 4096), (8, 4096), (4096, 32)
# A product sums in its program, `_STRIDE` columns at a time, and stops after the last that is used.
_PRODUCT, _STRIDE = (2048, 1024), 256
_MANY_ROWS = 8192
# Rough nanoseconds: to start a program, and the least saving for which another shape is compiled.
_START, _WORTHWHILE = 100_000, 3_000_000


class _Tile(NamedTuple):
    rows: Batch
    places: slice
    """Of its real rows, among those that were asked for."""
    reach: float
    """The largest squared norm, where distances come from products."""

    @property
    def size(self) -> int:
        return self.places.stop - self.places.start


def _cut(batch: Batch, size: int, chosen: np.ndarray | None = None) -> Iterator[_Tile]:
    leaves, structure = jax.tree.flatten(batch)
    count = len(leaves[0] if chosen is None else chosen)
    for first in range(0, count, size):
        places = slice(first, min(first + size, count))
        if chosen is None and first + size <= count:
            parts = [leaf[places] for leaf in leaves]
        else:
            rows = np.minimum(np.arange(first, first + size), count - 1)
            parts = [_gather(leaf, rows if chosen is None else chosen[rows]) for leaf in leaves]
        norms = distances.largest_norms(tile := jax.tree.unflatten(structure, parts))
        reach = 0.0 if norms is None else float(norms.max())
        if first + size > count:
            distances.set_apart(tile, count - first)
        yield _Tile(tile, places, reach)


def _gather(leaf: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return leaf.take(rows, 0, arrays.empty((len(rows), *leaf.shape[1:]), leaf.dtype), "clip")


def _in_turn(started: Iterable[tuple[Any, Callable[[], Any]]]) -> Iterator[tuple[Any, Any]]:
    """Labels and results. The next program starts before a result is read, so that XLA is busy."""
    waiting: collections.deque[Any] = collections.deque()
    for entry in started:
        waiting.append(entry)
        if len(waiting) > 1:
            label, result = waiting.popleft()
            yield label, result()
    yield from ((label, result()) for label, result in waiting)


def map_rows(fn: Callable[..., Any], batch: Batch, *shared: Any) -> Any:
    """`fn(batch, *shared)`, for a JAX function that treats the rows separately."""
    if not arrays.is_on_host():
        return fn(batch, *shared)
    count, whole = batches.size(batch), list[np.ndarray]()
    tiles = _cut(batch, SIDE if count <= _MANY_ROWS else _MANY_ROWS // 2)
    for tile, result in _in_turn((tile, start(fn, tile.rows, *shared)) for tile in tiles):
        parts, structure = jax.tree.flatten(result)
        whole = whole or [arrays.empty((count, *part.shape[1:]), part.dtype) for part in parts]
        for array, part in zip(whole, parts, strict=True):
            array[tile.places] = part[: tile.size]
    return jax.tree.unflatten(structure, whole)


def _cost(size: Shape, shape: Shape, width: int) -> float:
    tiles = math.prod(map(ceil_divide, size, shape))
    return tiles * (_START + math.prod(shape) * (1 + width / 64) + sum(shape) * width)


def _best_shape(size: Shape, width: int, *, is_product: bool = False) -> Shape:
    costs = {shape: _cost(size, shape, width) for shape in _OTHER_SHAPES}
    costs[_SQUARE] = _cost(size, _SQUARE, width) - _WORTHWHILE
    if is_product:  # no value is written out and read back
        columns = min(_STRIDE * ceil_divide(size[1], _STRIDE), _PRODUCT[1])
        costs[_PRODUCT] = _cost(size, (_PRODUCT[0], columns), width) / 3
    return min(costs, key=costs.__getitem__)


def _on_pairs(
    fn: Callable[..., Array],
    gram: Any,
    shape: Shape,
    rows: np.ndarray | None = None,
    columns: np.ndarray | None = None,
    extras: Callable[[_Tile], tuple[Any, ...]] = lambda _: (),
) -> Iterator[tuple[tuple[_Tile, _Tile], np.ndarray]]:
    blank = gram._replace(sides=())
    has_dear_fallback = _width(gram) > distances.UNROLL  # else it is one kernel, and always there
    across = [(tile, extras(tile)) for tile in _cut(gram.sides[-1], shape[1], columns)]

    def started(a: _Tile, b: _Tile, extra: tuple[Any, ...]) -> Any:
        is_accurate = has_dear_fallback and bool(distances.is_product_accurate(a.reach, b.reach))
        return (a, b), start(fn, blank, a.rows, b.rows, is_accurate, *extra)

    return _in_turn(started(a, *b) for a in _cut(gram.sides[0], shape[0], rows) for b in across)


def kernel_values(blank: Any, a: Batch, b: Batch, is_accurate: bool) -> Array:
    return blank._tile(distances.vouched_for(a) if is_accurate else a, b)


def kernel_product(
    blank: Any, a: Batch, b: Batch, is_accurate: bool, weights: Array, count: Array
) -> Array:
    def add_columns(k: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        window = functools.partial(
            lax.dynamic_slice_in_dim,
            start_index=k * _STRIDE,
            slice_size=_STRIDE,
            allow_negative_indices=False,
        )
        tile = kernel_values(blank, a, jax.tree.map(window, b), is_accurate)
        return add_compensated(sums, contract(tile, window(weights)))

    zeros = jnp.zeros((batches.size(a), weights.shape[1]), weights.dtype)
    total, lost = lax.fori_loop(jnp.int32(0), count, add_columns, (zeros, zeros))
    return total + lost


def _width(gram: Any) -> int:
    return max(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(gram.sides[0]))


def dense(gram: Any) -> Any:
    """The matrix of a `Streamed` operator."""
    shape = _best_shape(gram.shape, _width(gram))
    if gram.shape == shape:
        return next(_on_pairs(kernel_values, gram, shape))[1]
    matrix = arrays.empty(gram.shape, gram.dtype)
    for (a, b), values in _on_pairs(kernel_values, gram, shape):
        matrix[a.places, b.places] = values[: a.size, : b.size]
    return matrix


def product(gram: Any, matrix: Any, wanted: Any = None, *, is_precise: bool = False) -> Any:
    """Of a `Streamed` operator, in the rows of a mask, and else 0. The sums are in float64."""
    columns = _needed(matrix.any(1), gram.sides[-1])
    rows = None if wanted is None else _needed(wanted, gram.sides[0])
    result = np.zeros((gram.shape[0], matrix.shape[1]), gram.dtype)
    total = np.zeros((len(result if rows is None else rows), matrix.shape[1]))
    if not (len(total) and len(columns)):
        return result
    shape = _best_shape((len(total), len(columns)), _width(gram), is_product=not is_precise)
    weights = matrix[columns]

    def extras(b: _Tile) -> tuple[np.ndarray, np.int32]:
        padded = np.zeros((shape[1], weights.shape[1]), gram.dtype)
        padded[: b.size] = weights[b.places]
        return padded, np.int32(ceil_divide(b.size, _STRIDE))

    if shape == _PRODUCT:
        for (a, _), sums in _on_pairs(kernel_product, gram, shape, rows, columns, extras):
            total[a.places] += sums[: a.size]
    else:
        for (a, b), values in _on_pairs(kernel_values, gram, shape, rows, columns):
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
