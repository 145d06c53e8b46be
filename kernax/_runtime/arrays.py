"""One spelling for array code that runs in two ways: traced by JAX, or on the host by NumPy.

XLA takes some milliseconds to compile each small operation, and a solver has hundreds. NumPy runs
them at once and at any size, and skips the branches that are not taken. So the solvers call `xp`
and the functions here in place of `jax.numpy` and `lax`. `programs.py` decides which way they run.
"""

import contextlib
import functools
import math
import types
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jax import Array, lax

if TYPE_CHECKING:
    from typing_extensions import TypeIs

T = TypeVar("T")

_ALIGNMENT = 64
_LONG = 2048

_is_on_host = ContextVar("is_on_host", default=False)
is_on_host = _is_on_host.get


@contextlib.contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[T]:
    """Gives `variable` this value for the length of a `with` block."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@contextlib.contextmanager
def on_host(is_wanted: bool = True) -> Iterator[None]:
    # As in XLA, NaN and infinity are ordinary values.
    with setting(_is_on_host, is_wanted), np.errstate(all="ignore"):
        yield


class Record(eqx.Module):
    """A module for the host's loops, where Equinox's 30 us for a method or a copy would add up."""

    __getattribute__ = object.__getattribute__  # Equinox would make a pytree of each method

    def _replace(self, **changes: Any) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy


def is_array(value: Any) -> "TypeIs[Array]":
    return isinstance(value, np.ndarray | Array)


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A host array at an address where XLA can use it without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: Any, dtype: Any) -> np.ndarray:
    (copy := empty(array.shape, dtype))[...] = array
    return copy


# Where NumPy's own function is slow, or gives another type than JAX's.


def _where(mask: Any, chosen: Any, otherwise: Any) -> Any:
    if type(mask) is not np.ndarray:
        if type(chosen) is type(otherwise) and isinstance(chosen, np.generic):
            return chosen if mask else otherwise
        return np.where(mask, chosen, otherwise)[()]
    if mask.size < _LONG:
        return np.where(mask, chosen, otherwise)
    # NumPy branches on each entry, which is eight times slower than masking the bits.
    dtype = np.result_type(chosen, otherwise)
    a, b = (np.asarray(side, dtype).view(f"u{dtype.itemsize}") for side in (chosen, otherwise))
    picked = (a ^ b) * mask
    picked ^= b
    return picked.view(dtype)


_add: Any = np.add.reduce


def _sum(values: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    if axis == 0 and values.ndim > 1 and len(values) > 64 and values.dtype == np.float32:
        # Down the rows NumPy adds one term after another, and the rounding would pile up.
        return _add(values, 0, np.float64, keepdims=keepdims).astype(np.float32)
    return _add(values, axis, dtype, keepdims=keepdims)


def _reduction(operation: np.ufunc) -> Callable[..., Any]:
    return lambda values, axis=None, **options: operation.reduce(values, axis, **options)


_numpy = types.SimpleNamespace(
    **vars(np)
    | {
        "where": _where,
        "sum": _sum,
        "max": _reduction(np.maximum),
        "min": _reduction(np.minimum),
        "any": _reduction(np.logical_or),
        "all": _reduction(np.logical_and),
        "clip": lambda values, least, most: np.minimum(np.maximum(values, least), most),
    }
)


class _Namespace:
    def __getattribute__(self, name: str) -> Any:
        return getattr(_numpy if is_on_host() else jnp, name)


if TYPE_CHECKING:
    xp = jnp
else:
    xp = _Namespace()


def either(host: Callable[..., Any], traced: Callable[..., T]) -> Callable[..., T]:
    """One function from its two forms."""
    return lambda *given, **options: (host if is_on_host() else traced)(*given, **options)


logistic = either(scipy.special.expit, lax.logistic)
xlogy = either(scipy.special.xlogy, jax.scipy.special.xlogy)
xlog1py = either(scipy.special.xlog1py, jax.scipy.special.xlog1py)
softmax = either(lambda f: scipy.special.softmax(f, -1), jax.nn.softmax)
log_softmax = either(lambda f: scipy.special.log_softmax(f, -1), jax.nn.log_softmax)
rsqrt = either(lambda values: 1 / np.sqrt(values), lax.rsqrt)
stop_gradient = either(lambda values: values, lax.stop_gradient)


def while_loop(goes_on: Callable[[T], Any], step: Callable[[T], T], carry: T) -> T:
    if not is_on_host():
        return lax.while_loop(goes_on, step, carry)
    while goes_on(carry):
        carry = step(carry)
    return carry


def fori_loop(start: Any, stop: Any, step: Callable[[Any, T], T], carry: T) -> T:
    if not is_on_host():
        return lax.fori_loop(start, stop, step, carry)
    for index in range(start, stop):
        carry = step(index, carry)
    return carry


def _for_each_row(fn: Callable[..., Any], *arguments: Any) -> Any:
    leaves, structure = jax.tree.flatten(arguments)
    results = [fn(*jax.tree.unflatten(structure, row)) for row in zip(*leaves, strict=True)]
    return jax.tree.map(lambda *parts: np.stack(parts), *results)


map_rows = either(_for_each_row, lax.map)
vmap = either(lambda fn: functools.partial(_for_each_row, fn), jax.vmap)


def where_tree(flag: Array, chosen: T, otherwise: T) -> T:
    """`where`, leaf by leaf."""
    if is_on_host() and np.ndim(flag) == 0:
        return chosen if flag else otherwise
    return jax.tree.map(lambda a, b: xp.where(flag, a, b), chosen, otherwise)


def when(flag: Array, compute: Callable[[], T], otherwise: T) -> T:
    """`where_tree`, for a value that the host computes only if it is chosen."""
    if is_on_host():
        return compute() if flag else otherwise
    return where_tree(flag, compute(), otherwise)


def set_at(vector: Array, places: Array, values: Any) -> Array:
    """A copy with new entries. A place just past the end is dropped."""
    if not is_on_host():
        return vector.at[places].set(values, mode="drop", wrap_negative_indices=False)
    longer: Any = np.concatenate([vector, vector[:1]])
    longer[places] = values
    return longer[:-1]


def add_at(array: Array, places: Any, values: Any) -> Array:
    """A copy with `values` added. Places may repeat."""
    if not is_on_host():
        return array.at[places].add(values)
    result: Any = np.array(array)
    np.add.at(result, places, values)
    return result


def write_rows(array: Array, first: Any, rows: Array) -> Array:
    """`array` with new rows from `first` on. The host overwrites the argument."""
    if not is_on_host():
        return lax.dynamic_update_slice_in_dim(array, rows, first, 0)
    array[first : first + len(rows)] = rows
    return array


def _top_k(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    if values.ndim > 1:
        tops, places = zip(*(_top_k(row, count) for row in values), strict=True)
        return np.array(tops), np.array(places)
    least = np.partition(values, -count)[-count]
    above = np.flatnonzero(~(values <= least))
    places = np.concatenate([above, np.flatnonzero(values == least)])[:count]
    places = places[np.argsort(-values[places], kind="stable")].astype(np.int32)
    return values[places], places


top_k = either(_top_k, lax.top_k)
"""The largest entries along the last axis, and their places. Of a tie, the first."""
