"""How an iterative method ended."""

from typing import Self

from jax import Array

from kernax._loop.outcome import Outcome, report
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant
from kernax._runtime.programs import check
from kernax._runtime.status import Status
from kernax._runtime.tracing import known_false

OVERFLOW = "The kernel's values overflowed or are NaN. Rescale the features, or check the kernel."


class Result(Outcome):
    """How an iterative method ended.

    Attributes:
        status: A `Status`, as an integer array.
        steps: The steps taken.
        error: The method's own measure, which it compared with `tol`.
    """

    status: Array
    steps: Array
    error: Array

    def _reported(self, name: str, breakdown: str = OVERFLOW) -> Self:
        report(name, constant(self), {Status.BREAKDOWN: breakdown}, [])
        return self


def refusal(status: Array, is_near: Array) -> Array:
    """The status for `or_nan` where no warning can be given: far from converged is a failure."""
    is_kept = (status == Status.CONVERGED.value) | is_near
    return xp.where(is_kept, status, Status.BREAKDOWN.value)


@check
def _are_numbers(values: Array) -> Array:
    return ~xp.any(xp.isnan(values))


def require_numbers(values: Array, message: str = OVERFLOW) -> Array:
    """Raises for a NaN that is known, which checked input can only get from the kernel."""
    if known_false(_are_numbers(constant(values))):
        raise ValueError(message)
    return values
