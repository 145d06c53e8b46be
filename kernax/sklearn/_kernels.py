"""What `kernel=` and its companions mean."""

import copy
import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels

from kernax._kernels.base import Kernel
from kernax._kernels.dot_product import Linear, Polynomial, Sigmoid
from kernax._kernels.stationary import RBF, Laplacian
from kernax.images import ChiSquared


@dataclasses.dataclass(frozen=True)
class OnHost:
    """A kernel that JAX cannot run. Without a function, rows are already its values."""

    between: Callable[[Any, Any], Any] | None


@dataclasses.dataclass(frozen=True)
class Objects:
    """Examples that are no table of floats, for a function that takes them as they were given."""

    given: Any
    dtype = np.dtype(np.float64)  # that of the kernel's values

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.given, "shape", None) or (len(self.given),)

    def copy(self) -> "Objects":
        return Objects(copy.copy(self.given))


def resolve(estimator: Any, kernel: Any, X: Any) -> Kernel | OnHost:
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel):
        # The support vector machines call it on two matrices, and the others on two rows.
        if not hasattr(estimator, "kernel_params"):
            return OnHost(kernel)
        options = estimator.kernel_params or {}
        return OnHost(functools.partial(pairwise_kernels, metric=kernel, **options))
    if kernel == "precomputed":
        return OnHost(None)
    if not isinstance(kernel, str) or kernel not in kernel_metrics():
        raise ValueError(
            f"kernel must be a kernax kernel, a function, 'precomputed' or one of "
            f"{list(kernel_metrics())}, got {kernel!r}."
        )
    gamma = gamma_for(estimator.gamma, kernel, X)
    options = {"gamma": gamma, "degree": estimator.degree, "coef0": estimator.coef0}
    named = functools.partial(pairwise_kernels, metric=kernel, filter_params=True, **options)
    return _built_in(kernel, **options) or OnHost(named)


def _built_in(name: str, gamma: float, degree: Any, coef0: float) -> Kernel | None:
    if name in ("linear", "cosine"):
        return Linear() if name == "linear" else Linear().normalize()
    if name in ("poly", "polynomial") and degree >= 1 and degree % 1 == 0 and coef0 >= 0:
        return Polynomial(int(degree), scale=gamma, offset=coef0)
    if name == "sigmoid":
        return Sigmoid(scale=gamma, offset=coef0)
    if name == "rbf" and gamma > 0:
        return RBF((2 * gamma) ** -0.5)
    if name == "laplacian" and gamma > 0:
        return Laplacian(1 / gamma)
    return ChiSquared(gamma) if name == "chi2" and gamma > 0 else None


def gamma_for(gamma: Any, kernel: Any, X: Any) -> float:
    if gamma is None and kernel == "chi2":
        return 1.0
    if isinstance(gamma, numbers.Real) and 0 <= float(gamma) < np.inf:
        return float(gamma)
    if gamma is None or gamma == "auto":
        return 1 / X.shape[1]
    if gamma != "scale":
        raise ValueError(f"gamma must be 'scale', 'auto', None or at least 0, got {gamma!r}.")
    if scipy.sparse.issparse(X):
        variance = X.multiply(X).mean(dtype=np.float64) - X.mean(dtype=np.float64) ** 2
    else:
        variance = X.var(dtype=np.float64)
    return float(1 / (X.shape[1] * variance)) if variance > 0 else 1.0
