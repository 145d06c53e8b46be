"""Moves rows that lie far from 0, such as timestamps, before float32 rounds their differences."""

from typing import Any, Self

import jax
import numpy as np
from jax import lax

from kernax._data.arguments import (
    as_floats,
    as_numbers,
    is_narrowed,
    rounding_in_columns,
    used_rows,
)
from kernax._data.batches import is_dense_input
from kernax._kernels.base import Kernel
from kernax._kernels.closure import Elementwise, Normalized, Scaled, Shifted
from kernax._kernels.coregionalized import Coregionalized
from kernax._kernels.dot_product import Linear
from kernax._kernels.stationary import Stationary
from kernax._kernels.tabular import OnColumns, Projected
from kernax._runtime.derivatives import constant
from kernax._runtime.status import warn_caller
from kernax._runtime.tracing import concrete, is_traced

# Rows stay where they are unless rounding would move them by this share of a column's range.
_HARMFUL = 5e-5
# A length scale narrows that range to six of itself, but by no more than moving the rows can gain.
_SCALES_IN_RANGE, _LEAST_SHARE = 6, 0.02
_ROUNDING = 2.0**-24
_COARSE = 1e-3


class Movable(Kernel):
    """A feature map that, if its children are stationary, can follow the rows to the origin.

    One that sometimes cannot says so in `_can_move`.
    """

    def _moved(self, shift: Any) -> Self:
        return self


def is_stationary(kernel: Any) -> bool:
    """Whether its values stay the same when the rows move, and it is `moved` with them."""
    if isinstance(kernel, Elementwise | Normalized | Movable):
        return getattr(kernel, "_can_move", True) and all(map(is_stationary, kernel._children))
    if isinstance(kernel, OnColumns | Projected | Coregionalized):  # its centres could not follow
        return is_stationary(kernel.kernel) and not has_centres(kernel)
    return isinstance(kernel, Stationary)


def _is_movable(node: Any) -> bool:
    return isinstance(node, Movable)


def _with_centres(kernel: Any) -> list[Any]:
    nodes = jax.tree.leaves(kernel, is_leaf=_is_movable)
    return [node for node in nodes if hasattr(node, "centres")]


def has_centres(kernel: Any) -> bool:
    return bool(_with_centres(kernel))


def moved(kernel: Any, shift: Any) -> Any:
    """The same kernel, for rows less `shift`."""

    def move(node: Any) -> Any:
        return node._moved(shift) if _is_movable(node) else node

    return jax.tree.map(move, kernel, is_leaf=_is_movable)


def as_given(kernel: Any) -> Any:
    """For a model with a shift, whose caller may use its kernel again on rows that have not moved.

    A map with centres is marked by its low part, which a move takes away.
    """

    def mark(node: Any) -> Any:
        if not hasattr(node, "centres") or node._low is not None:
            return node
        return node._with(_low=jax.device_put(np.zeros(node.centres.shape, node.centres.dtype)))

    return jax.tree.map(mark, kernel, is_leaf=_is_movable)


def for_shifted_rows(kernel: Any, shift: Any) -> Any:
    """Undoes `as_given`."""
    if shift is None or all(node._low is None for node in _with_centres(kernel)):
        return kernel
    return moved(kernel, shift)


def _is_linear(kernel: Any) -> bool:
    if isinstance(kernel, Scaled | Shifted):
        return _is_linear(kernel.kernel)
    return isinstance(kernel, Linear)


def may_move(kernel: Any, *, is_centred: bool) -> bool:
    return is_stationary(kernel) or (is_centred and _is_linear(kernel))


def near_origin(
    kernel: Any,
    X: Any,
    name: str = "X",
    *,
    is_centred: bool,
    beside: Any = None,
    weights: Any = None,
    is_stiff: bool = False,
) -> tuple[Any, Any, Any]:
    """The kernel and `X` after a shift, and that shift: None without the need or right to move.

    `is_centred` says that the caller takes off a mean in feature space, or fits an intercept. Then
    a linear kernel allows the move too. `beside` holds other rows that would have to follow.
    A fit that `is_stiff` magnifies the rounding of its rows.

    Each column in which float32 would do harm moves to its median, and the others stay.
    """
    if not (is_dense_input(X) and may_move(kernel, is_centred=is_centred)):
        return kernel, X, None
    X = as_numbers(X, name)
    if X.ndim < 2 or not is_narrowed(X):
        return kernel, X, None
    used = used_rows(X, weights)
    if (columns := rounding_in_columns(used)) is None:
        return kernel, X, None

    length = _shortest(kernel, X.shape[1:])
    median, bulk = _median_and_bulk(columns.sample)
    reach = _reach(columns.range, bulk, length)
    harm = columns.rounding * np.where(is_stiff & (np.abs(median) > 16 * bulk), 100, 1)
    harms_rows = (harm > _HARMFUL * reach) & (np.abs(median) > bulk)
    is_moved = harms_rows | _harms_queries(columns.sample, reach, length, beside)

    origin = np.where(is_moved, median, 0)
    _warn_of_merged_rows(used, columns.sample, origin, length, name)
    if not is_moved.any():
        return kernel, X, None
    shift = in_two_parts(origin)
    return moved(kernel, shift), less_shift(X, shift, name), jax.device_put(shift)


def _shortest(kernel: Kernel, shape: tuple[int, ...]) -> np.ndarray:
    """For each column, the least length over which the kernel changes. A traced one may be any."""
    least = np.full(shape, np.inf)
    if isinstance(kernel, Projected):
        return least
    if isinstance(kernel, Coregionalized):  # the output's number is exact, and stays
        least[:-1] = _shortest(kernel.kernel, least[:-1].shape)
        return least
    if isinstance(kernel, OnColumns):
        np.put(least, kernel.columns, _shortest(kernel.kernel, (len(kernel.columns),)), "wrap")
        return least
    for name in (name for name in ("lengthscale", "period") if hasattr(kernel, name)):
        known = concrete(getattr(kernel, name))
        known = np.zeros(()) if known is None else known
        least = np.minimum(least, known.reshape(shape) if known.size == least.size else known.min())
    return np.min([least, *(_shortest(child, shape) for child in kernel._children)], 0)


def _median_and_bulk(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bulk is the range of the middle half, which one wild entry cannot widen."""
    ordered, count = np.sort(sample, 0), len(sample)
    with np.errstate(all="ignore"):  # the check for infinities comes later
        return ordered[count // 2], ordered[-1 - count // 4] - ordered[count // 4]


def _reach(whole_range: np.ndarray, bulk: np.ndarray, length: np.ndarray) -> np.ndarray:
    """The range within which differences matter."""
    usual_range = np.where(bulk > 0, np.minimum(4 * bulk, whole_range), whole_range)
    return np.clip(_SCALES_IN_RANGE * length, _LEAST_SHARE * usual_range, whole_range)


def _harms_queries(sample: np.ndarray, reach: np.ndarray, length: np.ndarray, beside: Any) -> Any:
    """These rows may be all alike, or happen to be exact, where a query near them is not."""
    size = np.max(np.abs(sample), 0)
    known_length = np.where((length > 0) & (length < np.inf), length, 1)
    reach = np.maximum(reach, _SCALES_IN_RANGE * known_length)
    is_large = (_ROUNDING * size > _HARMFUL * reach) & (size < np.finfo(np.float32).max)
    if beside is None or not is_large.any():
        return is_large
    if (others := concrete(beside)) is None or others.shape[1:] != size.shape:
        return False
    # Where the other rows are all small, a move would only cost them digits.
    return is_large & np.any(np.abs(others) > size / 2, 0)


def _warn_of_merged_rows(X: Any, sample: np.ndarray, origin: Any, length: Any, name: str) -> None:
    """Where rows lie in groups that are very many length scales apart, no one shift serves all."""
    size = np.max(np.abs(sample - origin), 0)
    is_coarse = (_ROUNDING * size > _COARSE * length) & (length > 0) & np.isfinite(size)
    for column in map(tuple, np.argwhere(is_coarse)):
        values = np.unique(np.asarray(X)[:, *column].astype(np.float64)) - origin[column]
        with np.errstate(all="ignore"):
            gaps, errors = np.diff(values), np.abs(np.diff(values.astype(np.float32) - values))
        if np.any((gaps < 3 * length[column]) & (errors > _COARSE * length[column])):
            warn_caller(
                f"Column {column[0]} of {name} spans so many length scales that float32 loses the "
                "differences between near rows. Enable x64, or fit its groups of rows apart."
            )
            return


def both_near_origin(
    kernel: Any, X: Any, Z: Any, names: tuple[str, str] = ("X", "Z"), *, is_centred: bool
) -> tuple[Any, Any, Any]:
    """All three after the shift of `X`, or if it needs none that of `Z`. `Z` may be None."""
    if not (is_dense_input(X) and is_dense_input(Z)):
        return kernel, X, Z
    others = None if Z is None or Z is X else as_numbers(Z, names[1])
    kernel, X, shift = near_origin(kernel, X, names[0], is_centred=is_centred, beside=others)
    if others is None:
        return kernel, X, None if Z is None else X
    if shift is not None:
        return kernel, X, less_shift(Z, shift, names[1])
    kernel, Z, shift = near_origin(kernel, Z, names[1], is_centred=is_centred, beside=X)
    return kernel, X if shift is None else less_shift(X, shift, names[0]), Z


def in_two_parts(point: np.ndarray) -> np.ndarray:
    """Two float32 rows, whose sum has more digits than their type."""
    high = point.astype(np.float32)
    return np.stack([high, (point - high).astype(np.float32)])


def less_shift(X: Any, shift: Any, name: str) -> Any:
    X, shift = as_numbers(X, name), constant(shift)
    if X.shape[1:] != shift.shape[1:]:
        return X  # the check of its shape comes next
    if not is_traced((X, shift)) and (isinstance(X, np.ndarray) or X.dtype.kind != "f"):
        return np.asarray(X) - np.sum(np.asarray(shift, np.float64), 0)
    rows = as_floats(X, name)
    high, low = shift.astype(rows.dtype)[:, None]
    if isinstance(X, np.ndarray):  # only the shift is traced, so the rows still have their digits
        low = low - as_floats(X - X.astype(rows.dtype).astype(np.float64), name, rows.dtype)
    return lax.optimization_barrier(rows - high) - low
