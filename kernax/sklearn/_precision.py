"""Float32 for speed, and float64 for float64 input where float32 says that it is not enough."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
import sklearn.exceptions

from kernax import _device as device
from kernax import _status
from kernax._status import SolveError, held_warnings, warn_caller

T = TypeVar("T")


class ConvergenceWarning(_status.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning):
    """A filter for either library's warning catches it."""


def in_float64(is_wanted: bool) -> contextlib.AbstractContextManager[Any]:
    return jax.enable_x64() if is_wanted and device.tuning().float64 else contextlib.nullcontext()


def with_enough_digits(fit: Callable[[], T], X: Any, *, may_retry: bool = True) -> T:
    is_narrowed = jax.dtypes.canonicalize_dtype(np.float64) != np.float64
    may_retry &= is_narrowed and getattr(X, "dtype", None) == np.float64 and device.tuning().float64
    if may_retry:
        with held_warnings() as held, contextlib.suppress(SolveError):
            result = fit()
            if not held:
                return result
    with held_warnings() as held, in_float64(may_retry):
        result = fit()
    for warning in held:
        is_unconverged = isinstance(warning, _status.ConvergenceWarning)
        warn_caller(str(warning), ConvergenceWarning if is_unconverged else type(warning))
    return result
