"""The log marginal likelihood, and how a failure is reported."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from kernax._data.arguments import show, show_status, whole_number
from kernax._data.options import options_of
from kernax._data.types import KernelLike, Key, Numbers, Rows
from kernax._gaussian.evidence import PROBES, estimate_well
from kernax._gaussian.process import Process
from kernax._runtime.arrays import xp
from kernax._runtime.programs import check, to_device
from kernax._runtime.status import SolveError, Status, nan_unless, warn_unconverged, words
from kernax._runtime.tracing import concrete
from kernax.gp._arguments import Frame, as_process


class Evidence(NamedTuple):
    """A log marginal likelihood, with its accuracy.

    Attributes:
        value: log p(y | X), summed over the outputs. With inducing points it is a lower bound.
        error: The standard error of a stochastic estimate, and else 0.
        status: A `Status`. Under `jit` or `vmap`, `value` is NaN unless it is `CONVERGED`.
    """

    value: Array
    error: Array
    status: Array

    def __repr__(self) -> str:
        value, error, status = show(self.value), show(self.error), show_status(self.status)
        return f"Evidence(value={value}, error={error}, status={status})"


@options_of(as_process)
def evidence(
    kernel: KernelLike,
    X: Rows,
    y: Numbers,
    *,
    noise: Numbers,
    key: Key | None = None,
    probes: int = PROBES,
    **options: Any,
) -> Evidence:
    """log N(y | mean, K + noise), with its standard error and its status.

    Past the exact route, the determinant and its gradient are estimated from random probes.

    Args:
        kernel: The prior covariance: a `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The targets, (n,) or (n, outputs). The outputs are independent.
        noise: The variance of the errors in `y`, at least 0: a scalar, or (n,).
        key: The random key of the probes. None means a fixed seed.
        probes: Their number. Four times as many halve the error.
        **options: Those of `posterior`.

    Returns:
        An `Evidence`, whose `value` has derivatives in every array among the arguments.

    Raises:
        ValueError: If an argument has a wrong shape or value, or the kernel is not valid.
        SolveError: If the covariance of `y` is singular.

    References:
        Gardner, Pleiss, Weinberger, Bindel and Wilson (2018), GPyTorch: blackbox matrix-matrix
        Gaussian process inference with GPU acceleration.

    >>> kx.gp.evidence(kx.RBF(), [[0.0]], [0.0], noise=1.0)
    Evidence(value=-1.26551, error=0, status=CONVERGED)
    """
    probes = whole_number(probes, "probes", least=2)
    return evidence_of(*as_process(kernel, X, y, noise=noise, **options), key, probes)


@options_of(evidence)
def log_marginal_likelihood(
    kernel: KernelLike, X: Rows, y: Numbers, *, noise: Numbers, **options: Any
) -> Array:
    """log N(y | mean, K + noise): the `value` of `evidence`.

    Args:
        kernel: The prior covariance: a `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The targets, (n,) or (n, outputs). The outputs are independent.
        noise: The variance of the errors in `y`, at least 0: a scalar, or (n,).
        **options: Those of `evidence`.

    Returns:
        A scalar, with derivatives in every array among the arguments. Under `jit` or `vmap` it is
        NaN where an eager call would raise or warn.

    Raises:
        ValueError: If an argument has a wrong shape or value, or the kernel is not valid.
        SolveError: If the covariance of `y` is singular.

    References:
        Rasmussen and Williams (2006), Gaussian processes for machine learning, chapter 5.

    >>> print(f"{kx.gp.log_marginal_likelihood(kx.RBF(), [[0.0]], [0.0], noise=1.0):.3f}")
    -1.266
    """
    return evidence(kernel, X, y, noise=noise, **options).value


def evidence_of(process: Process, frame: Frame, key: Array | None, probes: int) -> Evidence:
    value, error, status, _ = estimate_well(process, key, probes)
    freedom = np.array(process.count - process.has_constant, process.dtype)
    value = _in_units(value, frame.scales, freedom, is_kept(status, process))
    return Evidence(to_device(value), error, status)


@check
def _in_units(value: Array, scales: Array, freedom: Any, is_right: Array) -> Array:
    return nan_unless(is_right, value - freedom * xp.sum(xp.log(scales)))


def is_kept(status: Array, process: Process) -> Any:
    """Warns or raises if the status is known. If not, a doubtful result must be NaN."""
    if (known := concrete(status)) is None:
        return status == Status.CONVERGED.value
    remedy = f"Use {words().noise}" + f", or {words().float64}" * (
        process.dtype == np.float32 and not process.may_widen()
    )
    if known >= Status.INVALID_INPUT:
        raise SolveError(
            "The covariance of y is singular, as it is for equal rows without noise, or kernel "
            f"values overflowed. {remedy}, and check the kernel with kx.check_kernel.",
            Status(int(known)),
        )
    if known != Status.CONVERGED:
        warn_unconverged(
            f"The covariance of y is so nearly singular that the result is in doubt. {remedy}."
        )
    return np.True_
