"""What the two Gaussian process estimators share: their precision and their search."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.optimize
from sklearn.base import clone
from sklearn.gaussian_process import kernels
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from typing_extensions import TypeAliasType

from kernax import gp
from kernax._data.arguments import on_device, whole_number
from kernax._gaussian.precision import TwoParts
from kernax._kernels.base import Kernel
from kernax._runtime import device, status
from kernax._runtime.float64 import narrowed
from kernax.sklearn._base import KernelEstimator, as_key
from kernax.sklearn._precision import ConvergenceWarning, in_float64, in_own_words

Covariance = TypeAliasType("Covariance", kernels.Kernel | Kernel | None)
"""A kernel of scikit-learn's or of kernax's, or None for the default."""

Optimizer = TypeAliasType("Optimizer", str | Callable[..., Any] | None)
"""The default's name, a function of (objective, theta, bounds), or None to learn nothing."""

_WORDS = status.Words(float64="float64 input", noise="a larger alpha, or a WhiteKernel")


class GaussianProcess(KernelEstimator):
    _fitted: Any
    """On the host, where pickle keeps its digits."""

    @property
    def _kernel(self) -> Kernel | None:
        return self.kernel if isinstance(self.kernel, Kernel) else None

    @property
    def model_(self) -> Any:
        """The differentiable model underneath."""
        check_is_fitted(self, "_fitted")
        is_posterior = lambda node: isinstance(node, gp.Posterior)  # noqa: E731
        return on_device(jax.tree.map(_in_own_type, self._fitted, is_leaf=is_posterior), "model_")

    @contextlib.contextmanager
    def _precision(self) -> Any:
        """scikit-learn's kernels get its float64, so that a search takes the same way."""
        with in_float64(self._kernel is None), in_own_words(_WORDS):
            yield

    def _table(self, X: Any, *, reset: bool) -> Any:
        if not (self.kernel is None or isinstance(self.kernel, Kernel | kernels.Kernel)):
            raise ValueError(
                "kernel must be a kernel of sklearn.gaussian_process.kernels or of kernax, got "
                f"{self.kernel!r}. For a function, use kx.as_kernel."
            )
        X = self._rows(X, reset=reset)
        return X.astype(np.float64) if self._kernel is None else X

    def _search_options(self) -> dict[str, Any]:
        if self.optimizer != "fmin_l_bfgs_b":
            raise ValueError(
                f"With a kernax kernel, optimizer must be 'fmin_l_bfgs_b' or None, got "
                f"{self.optimizer!r}."
            )
        key = as_key(self.random_state) if self.n_restarts_optimizer else None
        return {"restarts": self.n_restarts_optimizer, "key": key, "progress": False}

    def _best(self, kernel: Any, evidence: Callable[[Any, Any], Any]) -> Any:
        """A copy of scikit-learn's `kernel` with the `theta` of the largest `evidence`."""
        if self.optimizer is None or not kernel.n_dims:
            return clone(kernel)
        if not (callable(self.optimizer) or self.optimizer == "fmin_l_bfgs_b"):
            raise ValueError(
                f"optimizer must be 'fmin_l_bfgs_b', a function or None, got {self.optimizer!r}."
            )
        restarts = whole_number(self.n_restarts_optimizer, "n_restarts_optimizer", least=0)
        if restarts and not np.isfinite(kernel.bounds).all():
            raise ValueError("With n_restarts_optimizer above 0, give the kernel finite bounds.")

        def objective(theta: np.ndarray, eval_gradient: bool = True) -> Any:
            return jax.tree.map(np.negative, evaluated(evidence, kernel, theta, eval_gradient))

        draw, optimizer = check_random_state(self.random_state).uniform, self.optimizer
        starts = [kernel.theta, *(draw(*kernel.bounds.T) for _ in range(restarts))]
        optimizer = optimizer if callable(optimizer) else _by_lbfgs
        found = [optimizer(objective, start, bounds=kernel.bounds) for start in starts]
        return kernel.clone_with_theta(min(found, key=lambda own: own[1])[0])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")


def evaluated(evidence: Any, kernel: Any, theta: Any, has_gradient: bool) -> Any:
    """A singular covariance has an evidence of minus infinity, as in scikit-learn."""
    theta = np.asarray(theta, np.float64)
    value, gradient = -np.inf, np.zeros_like(theta)
    with status.held_warnings(), contextlib.suppress(status.SolveError):
        if has_gradient:
            value, gradient = jax.value_and_grad(evidence, 1)(kernel, theta)
        else:
            value = evidence(kernel, theta)
    value = -np.inf if np.isnan(value) else float(value)
    return (value, np.nan_to_num(np.asarray(gradient, np.float64))) if has_gradient else value


def _by_lbfgs(objective: Any, theta: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, float]:
    found = scipy.optimize.minimize(objective, theta, method="L-BFGS-B", jac=True, bounds=bounds)
    if found.status == 1:
        status.warn_caller("The optimizer ran out of steps. Scale X and y.", ConvergenceWarning)
    return found.x, found.fun


def _in_own_type(found: gp.Posterior) -> gp.Posterior:
    """Without x64, a float64 posterior becomes the float32 one that keeps its digits."""
    is_narrowed = jax.dtypes.canonicalize_dtype(np.float64) != found._process.dtype
    if not (is_narrowed and found._process.dtype == np.float64):
        return found

    def in_two_parts(value: np.ndarray) -> TwoParts:
        high: Any = value.astype(np.float32)
        return TwoParts(high, (value - high).astype(np.float32))

    process = found._process._replace(is_wide=device.tuning().float64)
    given = jax.tree.map(in_two_parts, found._given)
    return narrowed(dataclasses.replace(found, _process=process, _given=given))


def require_theta(estimator: GaussianProcess, theta: Any, eval_gradient: bool) -> None:
    if theta is None and eval_gradient:
        raise ValueError("A gradient needs theta. Give kernel_.theta.")
    if theta is not None and estimator._kernel is not None:
        raise ValueError("A kernax kernel has no theta. Use the functions of kx.gp with jax.grad.")
