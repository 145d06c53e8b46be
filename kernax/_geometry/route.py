"""Whether a stage of a method runs on the host, where it compiles nothing for its own size."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._operators.base import Gram
from kernax._operators.triangular import Triangular
from kernax._runtime.arrays import either, is_on_host
from kernax._runtime.derivatives import constant, with_value
from kernax._runtime.programs import is_local, program, run_on_host, to_device
from kernax._runtime.tracing import is_traced

P = ParamSpec("P")
T = TypeVar("T")


def _is_gram(node: Any) -> bool:
    return isinstance(node, Gram | Triangular)


def routed(fn: Callable[P, T], *, is_loop: bool = False) -> Callable[P, T]:
    """For a function in `xp`: by NumPy if the call and its operators allow it, else a program.

    One that `is_loop` calls the driver, which starts its own programs.
    """
    otherwise: Any = fn if is_loop else program(fn)

    @functools.wraps(fn)
    def call(*given: Any) -> T:
        if is_on_host():
            return run_on_host(fn, *given)
        grams = filter(_is_gram, jax.tree.leaves(given, is_leaf=_is_gram))
        if not (all(gram._runs_on_host for gram in grams) and is_local(fixed := constant(given))):
            return otherwise(*given)
        found = to_device(run_on_host(fn, *fixed))
        if not is_traced(given):
            return found
        # Under plain `grad` the values must be those without it.
        return jax.tree.map(_with_slope, found, otherwise(*given))

    return call  # type: ignore[return-value]


def routed_loop(fn: Callable[P, T]) -> Callable[P, T]:
    return routed(fn, is_loop=True)


def _with_slope(value: Any, expression: Any) -> Any:
    return with_value(value, expression) if is_traced(expression) else value


def _in_parts(fn: Callable[[Batch], Any], batch: Batch, rows: int) -> Any:
    starts = range(0, batches.size(batch), rows := max(rows, 1))
    results = [fn(batches.cut(batch, first, first + rows)) for first in starts]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


map_tiles = either(_in_parts, batches.map_tiles)
