"""How a solve ended, and the warning and the error that report it."""

import contextlib
import dataclasses
import enum
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
from jax import Array

from kernax._runtime.arrays import setting, xp


class Status(enum.IntEnum):
    """How a solve ended. From `INVALID_INPUT` on, the results are NaN.

    Attributes:
        CONVERGED: The error met the tolerance.
        MAX_STEPS: The steps ran out first.
        STALLED: Rounding keeps the error from falling, or from being certified.
        INVALID_INPUT: A traced argument had a wrong value. `Solution.invalid_input` names it.
        BREAKDOWN: Values overflowed, or a system was singular or indefinite.
        INFEASIBLE: No point meets the constraints, as for a hard margin on overlapping classes.
        UNBOUNDED: The objective has no finite optimum.
        NON_CONVEX: The solver needs a semidefinite matrix, and met one that is not.

    >>> solution = kx.solve(jnp.eye(2), [2, 4], kx.Squared(), reg=1)
    >>> kx.Status(int(solution.status)).name
    'CONVERGED'
    """

    CONVERGED = 0
    MAX_STEPS = 1
    STALLED = 2
    INVALID_INPUT = 3
    BREAKDOWN = 4
    INFEASIBLE = 5
    UNBOUNDED = 6
    NON_CONVEX = 7


INPUTS = None, "X", "kernel", "gram", "y", "weights", "reg", "loss", "nu", "init"
"""What `INVALID_INPUT` can mean."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Valid:
    """The result of checks on inputs, for use under `jit`, where they cannot raise."""

    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    holds: Any
    """A flag for each name."""


class ConvergenceWarning(UserWarning):
    """An eager solve returned an answer that it cannot certify.

    It ran out of steps, stalled in rounding, or found the kernel to be indefinite.
    """


class SolveError(RuntimeError):
    """An eager solve has no answer to return.

    Args:
        message: What went wrong, and what to try.
        status: The `Status` that says why. It is kept as the attribute `status`.
    """

    def __init__(self, message: str, status: Status) -> None:
        super().__init__(message, status)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])


def nan_unless(flag: Array, values: Array) -> Array:
    """It multiplies, so that the derivatives are NaN too."""
    return values * xp.where(flag, 1, xp.nan).astype(values.dtype)


def or_nan(status: Array, values: Array) -> Array:
    """NaN after a failure."""
    return nan_unless(status < Status.INVALID_INPUT.value, values)


class Words(NamedTuple):
    """How a message names the caller's own remedies."""

    penalty: str = "a larger reg (a smaller C)"
    steps: str = "max_steps or tol"
    float64: str = "float64 data with jax_enable_x64"
    noise: str = "a larger noise"


_INSIDE = "kernax.", "equinox.", "contextlib"
_FUNCTIONS = Words()
_words = ContextVar("words", default=_FUNCTIONS)
_held: ContextVar[list[Warning] | None] = ContextVar("held", default=None)
_provisional = ContextVar("provisional", default=False)
_second_attempt = ContextVar("second_attempt", default=False)
words, is_provisional, is_second_attempt = _words.get, _provisional.get, _second_attempt.get


def in_words(own: Words) -> contextlib.AbstractContextManager[Words]:
    return setting(_words, own)


def held_warnings() -> contextlib.AbstractContextManager[list[Warning]]:
    """Collects kernax's warnings in this thread. `warnings.catch_warnings` would affect all."""
    return setting(_held, [])  # type: ignore[arg-type]


@contextlib.contextmanager
def provisional() -> Iterator[list[Warning]]:
    """For a fit that can be repeated in float64. It accepts less rounding, and holds warnings."""
    with setting(_provisional, True), held_warnings() as held:
        yield held


def second_attempt() -> contextlib.AbstractContextManager[bool]:
    """For the fit in float64 that follows a provisional one."""
    return setting(_second_attempt, True)


def warn_unconverged(message: str) -> None:
    warn_caller(message, ConvergenceWarning)


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Points the warning at the first caller outside kernax."""
    if (held := _held.get()) is not None:
        held.append(category(message))
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_INSIDE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
