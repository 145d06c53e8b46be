"""Turns arguments as users have them into arrays, or says what is wrong with them."""

import dataclasses
import numbers
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.types import Numbers
from kernax._runtime import device
from kernax._runtime.arrays import aligned_copy, is_on_host, xp
from kernax._runtime.programs import check, is_local
from kernax._runtime.status import Status, warn_caller
from kernax._runtime.tracing import MOST_INDEXED, ceil_divide, concrete, is_traced, known_false

Sign = Literal["positive", "non-negative", "between 0 and 1", "above 0 and at most 2", "real"]

_SAMPLE = 256


def float_type(dtype: Any = int) -> np.dtype:
    """The type to compute in: at least float32, and JAX's default float for integers."""
    if jnp.issubdtype(dtype, jnp.floating) and np.dtype(dtype).itemsize <= 4:
        return np.dtype(np.float32)
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def as_numbers(value: Any, name: str) -> Array | np.ndarray:
    """`value` as a real array of its own type, which stays where it is."""
    try:
        if isinstance(value, list | tuple) and is_traced(value):
            value = jnp.asarray(value)
        elif not isinstance(value, Array):
            if np.ma.is_masked(value):
                raise ValueError("it has masked entries")
            value = np.asarray(value)
            if value.dtype == object:
                value = value.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a rectangular array of numbers ({error}). Encode text and "
            "categories as numbers, fill in missing values and pad rows to one length."
        ) from error
    if not any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise TypeError(
            f"{name} must hold real numbers, got {value.dtype}. Encode it as numbers, "
            "or strings with kx.strings.encode."
        )
    return value


def as_floats(value: Any, name: str, dtype: Any = None) -> Array:
    """`value` as a strongly typed float array that shares no memory with a NumPy original."""
    if is_on_host():  # the arguments were checked on their way there
        return np.asarray(value, dtype)  # type: ignore[return-value]
    value = as_numbers(value, name)
    dtype = float_type(value.dtype) if dtype is None else dtype
    if isinstance(value, Array) and value.dtype == dtype and not value.weak_type:
        return value
    if isinstance(value, Array) and not is_local(value):
        return value.astype(dtype)
    # JAX may alias host memory on a CPU, and elsewhere reads it until the transfer ends.
    convert = aligned_copy if device.default_device().platform == "cpu" else np.asarray
    with np.errstate(over="ignore"):  # the check for infinities names this cause
        return jax.block_until_ready(jax.device_put(convert(value, dtype)))


class Columns(NamedTuple):
    sample: np.ndarray
    range: np.ndarray
    rounding: np.ndarray
    """The most by which float32 moves an entry, and 0 in a column that is constant or overflows."""


def is_narrowed(values: Array | np.ndarray) -> bool:
    dtype = values.dtype
    return float_type(dtype) == np.float32 and dtype != np.float32 and dtype.itemsize >= 4


def used_rows(values: Any, weights: Any) -> Any:
    """A row of weight 0 may hold anything, so it has no say in a shift."""
    if weights is None or is_traced(values):
        return values
    if (weights := as_numbers(weights, "weights")).shape != values.shape[:1]:
        return values  # the check of its shape comes later
    if (known := concrete(weights)) is None:
        values = np.asarray(values)
        return values[np.isfinite(values).all(tuple(range(1, values.ndim)))]
    return values if known.all() else np.asarray(values)[known != 0]


def rounding_in_columns(values: Array | np.ndarray) -> Columns | None:
    """From a sample of the rows. None if float32 is not the type to come, or holds them all."""
    if not is_narrowed(values) or is_traced(values) or not values.size:
        return None
    sample = np.asarray(values)[:: ceil_divide(len(values), _SAMPLE)].astype(np.float64)
    with np.errstate(all="ignore"):  # the check for infinities comes later
        spread, size = np.ptp(sample, axis=0), np.max(np.abs(sample), 0)
        lost = np.max(np.abs(sample.astype(np.float32) - sample), 0)
        # A far smaller spread is the rounding in a column that is meant to be constant.
        return Columns(sample, spread, np.where((spread > 1e-13 * size) & (lost < np.inf), lost, 0))


def on_device(tree: Any, name: str) -> Any:
    """A stored result with its NumPy arrays on the device, which without x64 narrows them."""
    arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, np.ndarray) and leaf.ndim]
    if any(jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype for array in arrays):
        warn_caller(
            f"{name} holds 64-bit arrays, which lose digits without x64. To keep them, first call "
            'jax.config.update("jax_enable_x64", True).'
        )
    # A transfer compiles nothing, and the copy keeps it from sharing the host's memory.
    return jax.tree.map(
        lambda a: jax.device_put(a.copy()) if isinstance(a, np.ndarray) else a, tree
    )


def has_sign(value: Any, sign: Sign) -> Any:
    return {
        "positive": value > 0,
        "non-negative": value >= 0,
        "between 0 and 1": (value > 0) & (value < 1),
        "above 0 and at most 2": (value > 0) & (value <= 2),
        "real": True,
    }[sign]


def hyperparameter(value: Numbers, name: str, sign: Sign, *, axes: int = 0) -> Array:
    """A checked leaf. A Python float would be weakly typed, and would trace a second time."""
    value = as_numbers(value, name)
    if value.ndim > axes or value.size == 0:
        wanted = ("a scalar", "a scalar, or a vector with an entry per feature", "a matrix")[axes]
        raise ValueError(
            f"{name} must be {wanted}, got shape {value.shape}. Use jax.vmap to try many values."
        )
    known = concrete(value)
    if known is not None and not np.all(np.isfinite(known) & has_sign(known, sign)):
        raise ValueError(f"{name} must be finite and {sign}, got {known}.")
    dtype = float_type(value.dtype) if isinstance(value, Array) else float_type()
    if known is not None and known.dtype.itemsize > dtype.itemsize:
        sizes, limits = np.abs(known[known != 0]), np.finfo(dtype)
        if np.any((sizes < float(limits.tiny)) | (sizes > float(limits.max))):
            raise ValueError(
                f"{name} is {known!s:.80}, which {dtype} cannot hold. Rescale the data."
            )
    return as_floats(value, name, dtype)


def whole_number(value: Any, name: str, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python integer of at least {least}, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")
    return int(value)


def count_up_to(value: Any, name: str, most: int) -> int:
    if whole_number(value, name) > most:
        raise ValueError(
            f"{name} is {value}, but the data allows at most {most}. Use fewer, or more rows."
        )
    return int(value)


def require_indexable(count: int, things: str, name: str, remedy: str) -> None:
    if count > MOST_INDEXED:
        raise ValueError(
            f"{name} has {count:,} {things}, and the limit is {MOST_INDEXED:,}. {remedy}"
        )


@check
def all_finite(tree: Any) -> Array:
    def telling(leaf: Any) -> Any:  # NumPy would fill a mask of its size
        return [leaf.min(), leaf.max()] if is_on_host() and np.size(leaf) > 2**20 else leaf

    return xp.all(xp.array([xp.all(xp.isfinite(telling(leaf))) for leaf in jax.tree.leaves(tree)]))


def require_finite(tree: Any, name: str) -> Array:
    """Raises if `tree` is known to hold NaN or infinity. Returns the flag for traced callers."""
    finite = all_finite(tree)
    if known_false(finite):
        raise ValueError(
            f"{name} holds NaN, infinity or a value too large for its float type. "
            "Drop, fill in or rescale those entries."
        )
    return finite


def show(value: Any) -> str:
    """A number or a short vector, as a `repr` should print it."""
    known = concrete(value)
    if known is None or not np.issubdtype(known.dtype, np.number):
        return repr(value)
    if known.size > 6 or known.ndim > 1:
        return f"{known.dtype}{list(known.shape)}"
    text = ", ".join(f"{entry:.6g}" for entry in known.ravel())
    return f"[{text}]" if known.ndim else text


def show_uncalled(value: Any) -> str:
    """`repr`, with the remedy if the value is a class."""
    if not isinstance(value, type):
        return repr(value)
    return f"the class {value.__name__} itself. Add parentheses, as in {value.__name__}(...)"


def show_status(status: Any) -> str:
    known = concrete(status)
    is_one = known is not None and known.ndim == 0 and known.dtype.kind == "i"
    return Status(int(status)).name if is_one else show(status)


def show_fields(module: Any) -> str:
    fields = [field.name for field in dataclasses.fields(module) if field.repr]
    shown = ", ".join(f"{name}={show(getattr(module, name))}" for name in fields)
    return f"{type(module).__name__}({shown})"
