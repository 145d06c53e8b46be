"""Gaussian process classification."""

from functools import partial
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.gaussian_process import kernels
from sklearn.multiclass import OneVsOneClassifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from kernax import gp
from kernax._data.types import Labels, Numbers
from kernax._gaussian.evidence import PROBES
from kernax.gp._laplace import as_laplace, for_each_class, laplace_estimate
from kernax.sklearn._base import as_targets, assign
from kernax.sklearn._gp.base import Covariance, GaussianProcess, Optimizer, evaluated, require_theta
from kernax.sklearn._gp.kernels import has_white, translated
from kernax.sklearn._types import Samples, Seed


class GaussianProcessClassifier(ClassifierMixin, GaussianProcess):
    """Gaussian process classification by the Laplace approximation, by `kx.gp`.

    With a kernel of scikit-learn's it fits the same model as scikit-learn. With one of kernax's it
    runs `kx.gp.fit_classifier`.

    Args:
        kernel: The prior covariance of the log-odds. None is the unit RBF, held fixed.
        optimizer: "fmin_l_bfgs_b", a function of (objective, theta, bounds) that returns theta
            and its value, or None to keep the kernel as it is.
        n_restarts_optimizer: The number of further searches from random starts.
        max_iter_predict: It has no effect. The logistic fit ends by its own certificate.
        warm_start: It has no effect.
        copy_X_train: It has no effect. The rows are always copied.
        random_state: The seed of the restarts.
        multi_class: "one_vs_rest", or "one_vs_one", which gives no probabilities.
        n_jobs: It has no effect. Each fit uses all cores.

    Attributes:
        classes_: The labels, sorted.
        n_classes_: Their number.
        kernel_: The kernel with its learned hyperparameters. With more than two classes, one for
            each binary fit: a `CompoundKernel`, or a list of kernax kernels.

    >>> from kernax.sklearn import GaussianProcessClassifier
    >>> GaussianProcessClassifier().fit([[0], [4]], ["a", "b"]).predict([[3]]).tolist()
    ['b']
    """

    def __init__(
        self,
        kernel: Covariance = None,
        *,
        optimizer: Optimizer = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        max_iter_predict: int = 100,
        warm_start: bool = False,
        copy_X_train: bool = True,
        random_state: Seed = None,
        multi_class: str = "one_vs_rest",
        n_jobs: int | None = None,
    ) -> None:
        assign(self, locals())

    def fit(self, X: Samples, y: Labels) -> Self:
        """Learns the hyperparameters, and conditions on the labels.

        Args:
            X: The n training rows.
            y: Their labels, (n,), of at least two classes.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        if self.multi_class not in ("one_vs_rest", "one_vs_one"):
            raise ValueError(
                f"multi_class must be 'one_vs_rest' or 'one_vs_one', got {self.multi_class!r}."
            )
        X = self._table(X, reset=True)
        y = as_targets(self, X, y, is_numeric=False)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.n_classes_, self._pairs = len(self.classes_), None
        if self.n_classes_ < 2:
            raise ValueError("y has only 1 class. Give rows of at least two classes.")
        if self.n_classes_ > 2 and self.multi_class == "one_vs_one":
            self._pairs = OneVsOneClassifier(clone(self)).fit(X, codes)
            self._fitted = [own._fitted for own in self._pairs.estimators_]
            found = [own.kernel_ for own in self._pairs.estimators_]
        else:
            with self._precision():
                fitted, found = self._learn(X, codes)
                self._fitted = jax.device_get(fitted)
        many = kernels.CompoundKernel if self._kernel is None else list
        self.kernel_ = found[0] if len(found) == 1 else many(found)
        return self

    def _learn(self, X: Any, codes: np.ndarray) -> tuple[gp.Laplace, list[Any]]:
        if self._kernel is not None:
            options = {} if self.optimizer is None else self._search_options()
            fit: Any = gp.fit_classifier if options else gp.classifier
            fitted = fit(self.kernel, X, self.classes_[codes], **options)
            return fitted, [own.kernel for own in fitted.latent]
        fixed = kernels.ConstantKernel(1.0, "fixed") * kernels.RBF(1.0, "fixed")
        given = fixed if self.kernel is None else self.kernel
        if has_white(given):
            raise ValueError("kernel has a WhiteKernel. Leave it out: labels have their own noise.")
        first = translated(given, given.theta, X.shape[1])[0]
        self._processes, frame, _ = for_each_class(first, X, codes, None, "auto", None)
        found = [self._best(given, partial(_evidence_of_labels, own)) for own in self._processes]
        own = [translated(kernel, kernel.theta, X.shape[1])[0] for kernel in found]
        parts = [
            (k, process._replace(kernel=k)) for k, process in zip(own, self._processes, strict=True)
        ]
        self._processes = jax.device_get(self._processes)
        return as_laplace(parts, frame, self.classes_), found

    def log_marginal_likelihood(
        self, theta: Numbers | None = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        """The approximate evidence of the labels. With many classes, the mean over the binary fits.

        Args:
            theta: The logarithms of the hyperparameters of a kernel of scikit-learn's, for two
                classes. None means those that were learned.
            eval_gradient: Whether to give the gradient in `theta` too.
            clone_kernel: It has no effect, since `kernel_` never changes.

        Returns:
            A number, or that and the gradient.

        Raises:
            ValueError: If there is a gradient without `theta`, or `theta` does not apply.
        """
        check_is_fitted(self)
        require_theta(self, theta, eval_gradient)
        if theta is not None and self.n_classes_ > 2:
            raise ValueError("theta is for two classes. Fit each class against the rest by itself.")
        with self._precision():
            if theta is not None:
                evidence = partial(_evidence_of_labels, jax.device_put(self._processes[0]))
                return evaluated(evidence, self.kernel_, theta, eval_gradient)
            fits = jax.device_put(self._fitted if self._pairs else [self._fitted])
            total = sum(float(own.log_marginal_likelihood()) for own in fits)
        return total / sum(len(own.latent) for own in fits)

    @property
    def log_marginal_likelihood_value_(self) -> float:
        """The evidence at `kernel_`, computed anew."""
        return self.log_marginal_likelihood()  # type: ignore[no-any-return]

    def predict(self, X: Samples) -> np.ndarray:
        """The most probable class.

        Args:
            X: The m rows to classify.

        Returns:
            Their labels, (m,).
        """
        check_is_fitted(self)
        X = self._table(X, reset=False)
        with self._precision():
            return self.classes_[self._pairs.predict(X)] if self._pairs else self._fitted.predict(X)

    def predict_proba(self, X: Samples) -> np.ndarray:
        """The chance of each class.

        Args:
            X: The m rows to classify.

        Returns:
            (m, classes), in the order of `classes_`.

        Raises:
            ValueError: If more than two classes were fitted one against one.
        """
        check_is_fitted(self)
        if self._pairs:
            raise ValueError("one_vs_one gives no probabilities. Use multi_class='one_vs_rest'.")
        with self._precision():
            return np.array(self._fitted.probabilities(self._table(X, reset=False)), np.float64)

    def latent_mean_and_variance(self, X: Samples) -> tuple[np.ndarray, np.ndarray]:
        """The posterior of the log-odds of the second of two classes.

        Args:
            X: The m rows.

        Returns:
            Its means and its variances, each (m,).

        Raises:
            ValueError: If there are more than two classes.
        """
        check_is_fitted(self)
        if self.n_classes_ > 2:
            raise ValueError("There are more than two classes. Use model_.latent.")
        X, [latent] = self._table(X, reset=False), self._fitted.latent
        with self._precision():
            return np.array(latent.mean(X), np.float64), np.array(latent.variance(X), np.float64)


def _evidence_of_labels(process: Any, kernel: Any, theta: Any) -> Any:
    kernel = translated(kernel, theta, process.X.shape[1])[0]
    return laplace_estimate(process._replace(kernel=kernel), None, PROBES).value
