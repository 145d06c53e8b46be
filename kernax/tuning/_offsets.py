"""Rows and targets far from 0, which must be moved before they are narrowed to float32."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
import scipy.sparse
from jax import Array

from kernax._data import batches
from kernax._data.arguments import as_numbers, used_rows
from kernax._data.batches import Batch
from kernax._data.parametric import is_built_in
from kernax._kernels.origin import has_centres, in_two_parts, less_shift, may_move, near_origin
from kernax._kernels.stationary import RBF
from kernax._losses.piecewise import Piecewise
from kernax._runtime import device
from kernax._runtime.float64 import in_float64, narrowed, widened
from kernax._runtime.programs import program
from kernax._runtime.status import held_warnings, warn_caller
from kernax._runtime.tracing import concrete

T = TypeVar("T")
Metric = Callable[[Array, Array], Array]

# Targets this many deviations from 0 would leave a residual only four digits.
_FAR = 1e3


class FarRows(eqx.Module):
    """Rows both ways, until a kernel says which it may see."""

    moved: Batch
    unmoved: Batch
    is_centred: bool = eqx.field(static=True)
    warnings: tuple[str, ...] = eqx.field(static=True)

    def seen_by(self, kernel: Any) -> Batch:
        if may_move(kernel, is_centred=self.is_centred) and not has_centres(kernel):
            return self.moved
        for message in self.warnings:
            warn_caller(message)
        return self.unmoved


def as_rows(X: Any, name: str, shift: Array | None, is_centred: bool) -> Batch:
    if shift is None:
        return batches.as_batch(X, name)
    X = X.toarray() if scipy.sparse.issparse(X) else X
    with held_warnings() as held:
        unmoved = batches.as_batch(X, name)
    moved = batches.as_batch(less_shift(X, shift, name), name)
    return FarRows(moved, unmoved, is_centred, tuple(map(str, held)))


def one_way(rows: Batch) -> Batch:
    """For its shape and type."""
    return rows.moved if isinstance(rows, FarRows) else rows


def seen_by(kernel: Any, tree: T) -> T:
    def is_far(node: Any) -> bool:
        return isinstance(node, FarRows)

    return jax.tree.map(lambda n: n.seen_by(kernel) if is_far(n) else n, tree, is_leaf=is_far)


def shift_of(X: Any, weights: Any, kernel: Any, is_centred: bool) -> Array | None:
    """That of a fit. A kernel of None is still to come, and may have any length scale."""
    if has_centres(kernel):
        return None  # a tuned kernel must suit the caller's own rows
    kernel = RBF(1e-30) if kernel is None else kernel
    with jax.ensure_compile_time_eval():  # a traced shift would come after the narrowing
        return near_origin(kernel, X, is_centred=is_centred, weights=weights)[2]  # type: ignore[no-any-return]


def level_of(y: Any, weights: Any) -> Array | None:
    """The median in two parts, if the targets are far from 0."""
    known = concrete(as_numbers(y, "y"))
    if known is None or not (used := used_rows(known, weights).astype(np.float64)).size:
        return None
    with np.errstate(all="ignore"):  # the check for infinities comes later
        level = np.median(used, 0)
        is_far = np.abs(level) > _FAR * np.median(np.abs(used - level), 0)
        parts = in_two_parts(np.where(is_far, level, 0))
    with jax.ensure_compile_time_eval():
        return jax.device_put(parts) if is_far.any() else None


@program
def raised(values: Array, level: Array) -> Array:
    """With `level` put back. The last axes are those of the targets."""
    high, low = level.reshape(2, *[1] * (values.ndim - level.ndim + 1), *level.shape[1:])
    return values + low + high


def is_of_residual(metric: Any) -> bool:
    """Whether it stays the same when a constant is added to both y and f."""
    return isinstance(metric, Piecewise) and not metric.takes_labels


def at_level(metric: Metric, level: Array | None) -> Metric:
    """The same metric, for targets and scores that have had `level` taken off."""
    if level is None or (is_of_residual(metric) and is_built_in(type(metric))):
        return metric
    return _AtLevel(metric, level)


class _AtLevel(eqx.Module):
    metric: Metric
    level: Array

    def __call__(self, y: Array, f: Array) -> Array:
        if device.tuning().float64:
            return in_float64(lambda own, *data: narrowed(own._raised(*widened(data))), self, y, f)
        warn_caller("y is so far from 0 that metric loses its digits. Subtract its mean first.")
        return self._raised(y, f)

    def _raised(self, y: Array, f: Array) -> Array:
        level = self.level.astype(y.dtype).sum(0, keepdims=True)
        return self.metric(y + level, f + level)
