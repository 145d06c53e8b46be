"""Runs work on a process: on the host or as a program, and in float32 or in float64."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax import Array

from kernax._data.batches import Batch
from kernax._gaussian.process import Process
from kernax._operators.build import builds_on_host
from kernax._runtime import device
from kernax._runtime.arrays import either
from kernax._runtime.float64 import in_float64, joined, split, wide_mode
from kernax._runtime.programs import is_local, program, run_on_host, to_device

T = TypeVar("T")


class TwoParts(NamedTuple):
    """A float64 array, outside the region in which JAX has that type."""

    high: Array
    low: Array


def _split_on_host(value: np.ndarray) -> tuple[Any, Any]:
    high = value.astype(np.float32)
    return high, np.subtract(value, high, out=np.empty_like(high), casting="same_kind")


_split = either(_split_on_host, split)
_joined = either(lambda high, low: np.add(high, low, dtype=np.float64), joined)


def _is_in_parts(node: Any) -> bool:
    return isinstance(node, TwoParts)


def _has_type(leaf: Any, dtype: type) -> bool:
    return eqx.is_array(leaf) and leaf.dtype == dtype


def high_parts(tree: T) -> T:
    return jax.tree.map(lambda a: a.high if _is_in_parts(a) else a, tree, is_leaf=_is_in_parts)


def suits_host(process: Process, *queries: Batch) -> bool:
    """For a process that is `current`."""
    is_plain = process.route != "features" and process.mesh is None and process.mode != "fused"
    return is_plain and builds_on_host(process.kernel, (*queries, process.X), process.version)


def run(
    fn: Callable[..., T],
    process: Process,
    *arguments: Any,
    queries: Batch | None = None,
    is_in_xp: bool = True,
    keeps_digits: bool = False,
) -> T:
    """`fn(process, *arguments)`, with the `queries` last if there are any.

    A function that `is_in_xp` runs on the host if it can, where no size needs its own program.
    With `keeps_digits`, each float64 result comes back as `TwoParts`, and can be passed in again.
    """
    given: Any = process.current(), *arguments, *(last := [queries] * (queries is not None))
    is_wide = process.is_wide and device.tuning().float64
    if not (is_in_xp and is_local(given) and suits_host(given[0], *last)):
        return _compiled(fn, is_wide, keeps_digits, given)
    with wide_mode() if is_wide else contextlib.nullcontext():
        if is_wide:
            return to_device(run_on_host(_widely, fn, keeps_digits, given))
        return to_device(run_on_host(fn, *high_parts(given)))


@program
def _compiled(fn: Callable[..., T], is_wide: bool, keeps_digits: bool, given: Any) -> T:
    return in_float64(_widely, fn, keeps_digits, given) if is_wide else fn(*high_parts(given))


def _widely(fn: Callable[..., T], keeps_digits: bool, given: Any) -> T:
    def widen(node: Any) -> Any:
        if _is_in_parts(node):
            return _joined(*node)
        return node.astype(np.float64) if _has_type(node, np.float32) else node

    def narrow(leaf: Any) -> Any:
        if not _has_type(leaf, np.float64):
            return leaf
        return TwoParts(*_split(leaf)) if keeps_digits else leaf.astype(np.float32)

    return jax.tree.map(narrow, fn(*jax.tree.map(widen, given, is_leaf=_is_in_parts)))
