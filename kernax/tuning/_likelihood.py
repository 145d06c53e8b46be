"""The marginal likelihood of a Gaussian process, as a criterion."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from kernax._gaussian.evidence import Estimate, estimate
from kernax._gaussian.process import Process
from kernax._problem import checks
from kernax._problem.problem import Problem
from kernax._runtime.programs import program, to_device
from kernax._runtime.status import Status, nan_unless
from kernax.tuning._closed_form import ClosedForm
from kernax.tuning._training import Training

# A row of weight 0 gets so much noise that it tells nothing.
_LEAST_ROOT = 1e-10


class MarginalLikelihood(ClosedForm):
    """-log N(y | 0, K + reg I) / n: the evidence of a Gaussian process with noise variance `reg`.

    It is that of `kx.gp`, by the same routes. Call it with (kernel, reg), or give it to `tune`,
    which also finds the signal variance, as `Tuned.amplitude`.

    Args:
        X: The n training rows.
        y: The targets, (n,) or (n, targets). The value is the mean over the targets.
        weights: One for each row, (n,). 0 deletes a row, and 2 repeats it. None means all 1.
        fit_intercept: Whether the process has a constant mean, with a flat prior.
        keep_unconverged: Whether a value under `jit` or `vmap` that rounding may have spoilt is
            kept. Otherwise it is NaN.

    Raises:
        ValueError: If an argument has a wrong shape or value.

    References:
        Rasmussen and Williams (2006), Gaussian processes for machine learning.

    >>> criterion = kx.tuning.MarginalLikelihood([[1.0], [1.0]], [2, 2])
    >>> print(f"{criterion(kx.Linear(), 1.0):.2f}")
    1.86
    """

    def _evaluate(self, kernel: Any, reg: Any, warm_start: Any) -> tuple[Array, Array, Any]:
        return *_estimate(self._training, kernel, reg, is_rescaled=False)[:2], None


class AtBestAmplitude(ClosedForm):
    """The least `MarginalLikelihood` over a factor on the kernel and `reg`, which changes no fit.

    That factor takes the place of a warm start.
    """

    def __init__(self, training: Training) -> None:
        self._training = training

    def _evaluate(self, kernel: Any, reg: Any, warm_start: Any) -> tuple[Array, Array, Any]:
        return _estimate(self._training, kernel, reg, is_rescaled=True)

    def _cold_start(self) -> Any:
        return 1.0


def _estimate(
    training: Training, kernel: Any, reg: Any, *, is_rescaled: bool
) -> tuple[Array, Array, Array]:
    inputs, fit = training._replace(mode="streamed").fit(kernel, reg)
    is_valid = to_device(checks.all_hold(fit.validity + checks.require_valid(fit.problem, None)))
    problem = fit.problem._replace(gram=None)
    targets, noise, freedom = _as_noisy(problem)
    parts = inputs.kernel, inputs.X, None, targets, noise, is_valid, problem.fit_intercept, "auto"
    found = estimate(Process(*parts).planned(), freedom=freedom if is_rescaled else None)
    return _for_each_row(found, problem, fit.withholds), found.status, found.amplitude


def _weights(problem: Problem) -> Array:
    return (jnp.sqrt(problem.weights) + _LEAST_ROOT) ** 2


@program
def _as_noisy(problem: Problem) -> tuple[Array, Array, Array]:
    y = problem.y.reshape(len(problem.y), -1)
    freedom = jnp.sum(problem.weights) - int(problem.fit_intercept)
    return y - problem.mean_row(y), problem.reg / _weights(problem), freedom


@program
def _for_each_row(found: Estimate, problem: Problem, withholds: bool) -> Array:
    """The terms beside the evidence make a weight of 2 repeat a row, and one of 0 delete it."""
    rows, count = len(problem.y), jnp.sum(problem.weights)
    excess = jnp.sum(jnp.log(_weights(problem))) + (count - rows) * jnp.log(
        2 * math.pi * problem.reg
    )
    value = (excess / 2 - found.value / (problem.y.size // rows)) / count
    return nan_unless(found.status == Status.CONVERGED.value, value) if withholds else value
