"""Gaussian process regression."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.gaussian_process import kernels
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from kernax import gp
from kernax._data.batches import as_batch
from kernax._data.types import Numbers
from kernax._gaussian.precision import TwoParts
from kernax._operators.build import diagonal_of, gram
from kernax.sklearn._base import as_targets, assign
from kernax.sklearn._gp.base import Covariance, GaussianProcess, Optimizer, evaluated, require_theta
from kernax.sklearn._gp.kernels import translated
from kernax.sklearn._types import Samples, Seed

# The default alpha. It stands for no noise, also when the targets are tiny.
_JITTER = 1e-10


class GaussianProcessRegressor(MultiOutputMixin, RegressorMixin, GaussianProcess):
    """Gaussian process regression, by `kx.gp`. Before a fit it predicts the prior.

    With a kernel of scikit-learn's it fits the same model as scikit-learn. With one of kernax's it
    runs `kx.gp.fit`, which also learns a constant mean, and a noise of at least `alpha`. That
    noise counts in a predicted deviation as a `WhiteKernel` does.

    Args:
        kernel: The prior covariance. None is `ConstantKernel() * RBF()`.
        alpha: A known variance of the errors, at least 0: a scalar, or one for each row.
        optimizer: "fmin_l_bfgs_b", a function of (objective, theta, bounds) that returns theta
            and its value, or None to keep the kernel as it is.
        n_restarts_optimizer: The number of further searches from random starts.
        normalize_y: Whether each target is brought to mean 0 and variance 1 for the fit.
        copy_X_train: Whether `X_train_` is a copy.
        n_targets: The number of targets of the prior. None is 1.
        random_state: The seed of the restarts.

    Attributes:
        kernel_: The kernel with its learned hyperparameters.
        X_train_: The training rows.
        y_train_: Their targets, after any normalisation.

    >>> from kernax.sklearn import GaussianProcessRegressor
    >>> model = GaussianProcessRegressor(alpha=1, optimizer=None).fit([[0]], [2])
    >>> [part.round(2).tolist() for part in model.predict([[0]], return_std=True)]
    [[1.0], [0.71]]
    """

    def __init__(
        self,
        kernel: Covariance = None,
        *,
        alpha: Numbers = _JITTER,
        optimizer: Optimizer = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        normalize_y: bool = False,
        copy_X_train: bool = True,
        n_targets: int | None = None,
        random_state: Seed = None,
    ) -> None:
        assign(self, locals())

    def fit(self, X: Samples, y: Numbers) -> Self:
        """Learns the hyperparameters, and conditions on the data.

        Args:
            X: The n training rows.
            y: The targets, (n,) or (n, targets).

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
            SolveError: If the covariance of `y` is singular.
        """
        X = self._table(X, reset=True)
        y = as_targets(self, X, y, is_numeric=True, multi_output=True).astype(np.float64)
        if self.n_targets not in (None, y.size // len(y)):
            raise ValueError(f"y has shape {y.shape}, and n_targets is {self.n_targets}.")
        alpha = self._alpha(len(y))
        learns_level = self._kernel is not None and self.optimizer is not None
        self._level = y.mean(0) if self.normalize_y or learns_level else 0.0
        self._scale = np.where(y.std(0) > 0, y.std(0), 1) if self.normalize_y else 1.0
        self.X_train_ = X.copy() if self.copy_X_train and hasattr(X, "copy") else X
        given, y = y, (y - self._level) / self._scale
        self.y_train_ = y if self.normalize_y else given
        with self._precision():
            if self._kernel is None:
                self.kernel_ = self._best(self._given_kernel(), self._evidence)
                kernel, self._white = translated(self.kernel_, self.kernel_.theta, X.shape[1])
                found = gp.posterior(kernel, X, y, noise=alpha + self._white)
            elif self.optimizer is None:
                found, self._white = gp.posterior(self.kernel, X, y, noise=alpha), 0.0
            else:
                if np.all(alpha == _JITTER):
                    alpha = alpha * min(np.var(y, 0).min() or 1, 1)
                noise: Any = {"noise": alpha, "frozen": "noise"}
                noise = noise if alpha.ndim else {"bounds": {"noise": (alpha, None)}}
                found = gp.fit(self.kernel, X, y, **noise, **self._search_options())
                self._white = 0.0 if alpha.ndim else max(float(found.noise) - alpha, 0)
            self._fitted = jax.device_get(found)
        self.kernel_ = self.kernel_ if self._kernel is None else found.kernel
        return self

    def _given_kernel(self) -> Any:
        return kernels.ConstantKernel() * kernels.RBF() if self.kernel is None else self.kernel

    def _alpha(self, count: int) -> np.ndarray:
        alpha = np.asarray(self.alpha, np.float64)
        alpha = alpha.reshape(()) if alpha.size == 1 else alpha
        if alpha.shape not in ((), (count,)) or not np.all((alpha >= 0) & (alpha < np.inf)):
            raise ValueError(
                f"alpha must be a variance of at least 0, or one for each of {count} rows, got "
                f"{self.alpha!r:.60}."
            )
        return alpha

    def _evidence(self, kernel: Any, theta: Any) -> Any:
        X, y = self.X_train_, self.y_train_
        kernel, white = translated(kernel, theta, X.shape[1])
        return gp.log_marginal_likelihood(kernel, X, y, noise=white + self._alpha(len(y)))

    def log_marginal_likelihood(
        self, theta: Numbers | None = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        """The evidence of the training data.

        Args:
            theta: The logarithms of the hyperparameters of a kernel of scikit-learn's. None means
                those that were learned.
            eval_gradient: Whether to give the gradient in `theta` too.
            clone_kernel: It has no effect, since `kernel_` never changes.

        Returns:
            A number, or that and the gradient.

        Raises:
            ValueError: If there is a gradient without `theta`, or `theta` with a kernax kernel.
        """
        check_is_fitted(self, "_fitted")
        require_theta(self, theta, eval_gradient)
        with self._precision():
            if theta is None:
                return float(self._fitted.evidence().value)
            return evaluated(self._evidence, self.kernel_, theta, eval_gradient)

    @property
    def log_marginal_likelihood_value_(self) -> float:
        """The evidence at `kernel_`, computed anew."""
        return self.log_marginal_likelihood()  # type: ignore[no-any-return]

    @property
    def model_(self) -> gp.Posterior:
        """The differentiable posterior underneath, in the units of `y`."""
        found = super().model_
        frame = found._frame
        scale, level = (np.asarray(a, frame.level.dtype) for a in (self._scale, self._level))
        frame = frame._replace(level=frame.level * scale + level, scales=frame.scales * scale)
        return dataclasses.replace(found, _frame=frame)  # type: ignore[no-any-return]

    @property
    def alpha_(self) -> np.ndarray:
        """The coefficient of each training row, (n,) or (n, targets)."""
        check_is_fitted(self, "_fitted")
        if (found := self._fitted).route != "features":
            return _with_all_digits(found._given.coef)[:, :-1].reshape(self.y_train_.shape)
        values = self.predict(self.X_train_).reshape(self.y_train_.shape)
        values = (values - self._level) / self._scale if self.normalize_y else values
        return ((self.y_train_ - values).T / found.noise).T  # type: ignore[no-any-return]

    @property
    def L_(self) -> np.ndarray:
        """The lower Cholesky factor of the targets' covariance. Only the exact route has it."""
        check_is_fitted(self, "_fitted")
        if (route := self._fitted.route) != "exact":
            raise AttributeError(f"L_ is not formed on the {route} route. Factor kernel_(X).")
        return _with_all_digits(self._fitted._given.route.upper).T

    def predict(self, X: Samples, return_std: bool = False, return_cov: bool = False) -> Any:
        """The mean, and if asked one measure of the doubt in it.

        Args:
            X: The m rows to predict.
            return_std: Whether to give the standard deviations too, in the shape of the means.
            return_cov: Whether to give the covariance too, (m, m) or (m, m, targets).

        Returns:
            The means, (m,) or (m, targets), or a pair that starts with them.

        Raises:
            RuntimeError: If both are asked for.
        """
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        X, is_doubted = self._table(X, reset=False), return_std or return_cov
        with self._precision():
            moments = self._posterior if hasattr(self, "_fitted") else self._prior
            mean, spread = moments(X, return_cov if is_doubted else None)
        if mean.shape[1] == 1:
            mean, spread = mean[:, 0], spread[..., 0] if is_doubted else None
        return (mean, np.sqrt(spread) if return_std else spread) if is_doubted else mean

    def _posterior(self, X: Any, is_joint: bool | None) -> tuple[Any, Any]:
        """Both have a last axis for the targets."""
        found, count = self._fitted, X.shape[0]
        mean = np.asarray(found.mean(X), np.float64).reshape(count, -1) * self._scale + self._level
        if is_joint is None:
            return mean, None
        spread = np.asarray((found.covariance if is_joint else found.variance)(X), np.float64)
        white = self._white * (np.eye(count) if is_joint else np.ones(count))[..., None]
        spread = spread.reshape(*white.shape[:-1], -1) + white * np.square(found.scales)
        return mean, spread * self._scale**2

    def _prior(self, X: Any, is_joint: bool | None) -> tuple[Any, Any]:
        kernel, ones = self._given_kernel(), np.ones(self.n_targets or 1)
        if self._kernel is None:
            spread = kernel(X) if is_joint else kernel.diag(X)
        else:
            spread = gram(kernel, X) if is_joint else diagonal_of(kernel, as_batch(X, "X"))
        return np.zeros((X.shape[0], len(ones))), np.multiply.outer(np.asarray(spread), ones)

    def sample_y(self, X: Samples, n_samples: int = 1, random_state: Seed = 0) -> np.ndarray:
        """Joint draws at these rows. For very many rows, use `model_.sample`.

        Args:
            X: The m rows.
            n_samples: The number of draws.
            random_state: Their seed.

        Returns:
            (m, n_samples), or (m, targets, n_samples).
        """
        draw = check_random_state(random_state).multivariate_normal
        mean, covariance = self.predict(X, return_cov=True)
        each = zip(mean.reshape(len(mean), -1).T, np.atleast_3d(covariance).T, strict=True)
        draws = np.stack([draw(*own, n_samples, check_valid="ignore").T for own in each], 1)
        return draws if mean.ndim > 1 else draws[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def _with_all_digits(value: Any) -> Any:
    return np.sum(value, 0, np.float64) if isinstance(value, TwoParts) else np.asarray(value)
