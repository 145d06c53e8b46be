"""Keeps the digits of a result that is a small difference of large kernel values."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from kernax._data import batches
from kernax._fitting.finishing import takes_float64, with_all_digits
from kernax._fitting.setup import Inputs, checked_inputs
from kernax._kernels.lookup import Lookup
from kernax._kernels.origin import near_origin
from kernax._operators.base import NoRoomError
from kernax._runtime import device
from kernax._runtime.derivatives import constant, is_eager
from kernax._runtime.float64 import in_float64, narrowed, widened

T = TypeVar("T")

_LEAST_SHARE = 1e-4


def centred_inputs(kernel: Any, X: Any, name: str = "X") -> tuple[Inputs, Any]:
    """For a method that no offset in feature space changes. With what was taken off the rows."""
    kernel, X, shift = near_origin(kernel, X, name, is_centred=True)
    return checked_inputs(kernel, X, name), shift


def is_faint(value: Any, diagonal: Any) -> bool:
    """Whether a known sum of squares has few digits in float32. It errs by eps times the trace."""
    value, diagonal = map(np.asarray, constant((value, diagonal)))
    return bool(np.min(value) < _LEAST_SHARE * np.abs(diagonal).sum())


def can_widen(inputs: Inputs) -> bool:
    """Whether float64 would give these kernel values more digits. A stored matrix has no more."""
    is_narrow = batches.dtype_of(inputs.X) == np.float32 and not isinstance(inputs.kernel, Lookup)
    return is_narrow and device.tuning().float64 and takes_float64(inputs)


def repeated_if_faint(
    attempt: Callable[..., tuple[T, Any, Any]],
    inputs: Inputs,
    *others: Any,
    starts_wide: bool = False,
    has_model: bool = True,
) -> T:
    """The first result of `attempt`, which is repeated in float64 if the other two are faint.

    It comes back in float32, with a `_model` that keeps its digits.
    """

    def result(*given: Any) -> T:
        return attempt(*given)[0]

    def widely() -> T:
        if has_model:
            return with_all_digits(result, inputs, inputs.kernel, *others)
        return in_float64(lambda own, *rest: narrowed(result(widened(own), *rest)), inputs, *others)

    if not is_eager((inputs, others)):  # then there is no result to look at
        return widely() if starts_wide and can_widen(inputs) else result(inputs, *others)
    found, squares, diagonal = attempt(inputs, *others)
    # Under `vmap`, a user's function may close over a value that `is_eager` cannot see.
    if is_eager(squares) and is_faint(squares, diagonal) and can_widen(inputs):
        with contextlib.suppress(NoRoomError):
            return widely()
    return found
