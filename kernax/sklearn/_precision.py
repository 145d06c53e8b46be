"""Float32 for speed, and float64 for float64 input where float32 says that it is not enough."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
import sklearn.exceptions

from kernax._runtime import device, status

T = TypeVar("T")


class ConvergenceWarning(status.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning):
    """A filter for either library's warning catches it."""


def in_float64(is_wanted: bool) -> contextlib.AbstractContextManager[Any]:
    return jax.enable_x64() if is_wanted and device.tuning().float64 else contextlib.nullcontext()


_PENALTIES = {"C": "a smaller C", "alpha": "a larger alpha", "alphas": "larger alphas"}


def with_enough_digits(
    estimator: Any,
    fit: Callable[[], T],
    X: Any,
    *,
    may_retry: bool = True,
    is_enough: Callable[[T], Any] = lambda _: True,
) -> T:
    """The result is on the host. Warnings and errors name the estimator's own parameters."""
    penalties = (words for name, words in _PENALTIES.items() if hasattr(estimator, name))
    steps = next((n for n in ("max_iter", "eigen_tol") if hasattr(estimator, n)), "tol")
    own = status.Words(next(penalties, "another nu"), steps, "float64 input")
    is_narrowed = jax.dtypes.canonicalize_dtype(np.float64) != np.float64
    may_retry &= is_narrowed and getattr(X, "dtype", None) == np.float64 and device.tuning().float64
    if may_retry:
        with status.provisional() as held, contextlib.suppress(status.SolveError):
            result = jax.device_get(fit())
            if not held and is_enough(result):
                return result
    attempt = status.second_attempt() if may_retry else contextlib.nullcontext()
    with in_own_words(own), in_float64(may_retry), attempt:
        return jax.device_get(fit())  # type: ignore[no-any-return]


@contextlib.contextmanager
def in_own_words(words: status.Words) -> Iterator[None]:
    with status.held_warnings() as held, status.in_words(words):
        yield
    for warning in held:
        is_unconverged = isinstance(warning, status.ConvergenceWarning)
        status.warn_caller(str(warning), ConvergenceWarning if is_unconverged else type(warning))
