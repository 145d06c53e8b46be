"""Support vector machines with one score and no classes."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin, RegressorMixin

from kernax._data.types import Numbers
from kernax._fitting.fit import nu_svr, one_class_svm, svr
from kernax.sklearn._base import as_targets, assign
from kernax.sklearn._support import SupportVectorMachine
from kernax.sklearn._types import Gamma, KernelChoice, Samples


class _Regressor(RegressorMixin, SupportVectorMachine):
    def fit(self, X: Samples, y: Numbers, sample_weight: Numbers | None = None) -> Self:
        """Fits the regression.

        Args:
            X: The n training rows, or for "precomputed" their Gram matrix, (n, n).
            y: The targets, (n,).
            sample_weight: A factor of at least 0 on each row's loss, (n,). None is 1 for all.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        X, view = self._training(X)
        self._fit_targets(X, view, as_targets(self, X, y, is_numeric=True), sample_weight)
        return self

    def predict(self, X: Samples) -> np.ndarray:
        """The fitted function's values.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).

        Returns:
            The predictions, (m,).
        """
        return self._scores(X)


class SVR(_Regressor):
    """Support vector regression, by `kx.svr`. The loss is max(|y - f| - epsilon, 0).

    Args:
        kernel: A name such as "rbf", "precomputed", a kernax kernel, or a function of two matrices.
        degree: The power of the "poly" kernel.
        gamma: The factor on distances or products in a named kernel. "scale" is 1 / (features *
            X.var()), and "auto" 1 / features.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        tol: The optimality violation at which to stop. With the defaults of this and `max_iter`,
            kernax picks the solver and its tolerance. Otherwise both go to `kx.WorkingSet`.
        C: The weight of the loss against the penalty, above 0. A larger one fits more closely.
        epsilon: The largest error that costs nothing, at least 0.
        shrinking: Accepted and ignored.
        cache_size: Accepted and ignored.
        verbose: Whether to show a progress bar.
        max_iter: The most steps, each a block of many pairs. -1 leaves the solver's own limit.

    Attributes:
        support_: The indices of the s support vectors among the training rows, (s,).
        support_vectors_: Those rows. It is empty for "precomputed" or a function.
        n_support_: Their number, (1,).
        dual_coef_: Their coefficients, (1, s).
        intercept_: The constant in the score, (1,).
        n_iter_: The solver's steps.
        fit_status_: 0 if the solver converged, and else 1.
        shape_fit_: The shape of the training `X`.

    >>> from kernax.sklearn import SVR
    >>> svr = SVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 1, 2])
    >>> svr.predict([[0], [2]]).round(2).tolist()
    [0.5, 1.5]
    """

    def __init__(
        self,
        *,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        assign(self, locals())

    def _recipe(self, kernel: Any, X: Any, y: Any, **options: Any) -> Any:
        return svr(kernel, X, y, C=self.C, epsilon=self.epsilon, **self._options(), **options)


class NuSVR(_Regressor):
    """Support vector regression that finds its own `epsilon`, by `kx.nu_svr`.

    Args:
        nu: In (0, 1]. At most this share of the rows lies outside the tube, and at least this share
            are support vectors.
        C: The weight of the loss against the penalty, above 0. A larger one fits more closely.
        kernel: A name such as "rbf", "precomputed", a kernax kernel, or a function of two matrices.
        degree: The power of the "poly" kernel.
        gamma: The factor on distances or products in a named kernel. "scale" is 1 / (features *
            X.var()), and "auto" 1 / features.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        shrinking: Accepted and ignored.
        tol: The optimality violation at which to stop. With the defaults of this and `max_iter`,
            kernax picks the solver and its tolerance. Otherwise both go to `kx.WorkingSet`.
        cache_size: Accepted and ignored.
        verbose: Whether to show a progress bar.
        max_iter: The most steps, each a block of many pairs. -1 leaves the solver's own limit.

    Attributes:
        support_: The indices of the s support vectors among the training rows, (s,).
        support_vectors_: Those rows. It is empty for "precomputed" or a function.
        n_support_: Their number, (1,).
        dual_coef_: Their coefficients, (1, s).
        intercept_: The constant in the score, (1,).
        n_iter_: The solver's steps.
        fit_status_: 0 if the solver converged, and else 1.
        shape_fit_: The shape of the training `X`.

    >>> from kernax.sklearn import NuSVR
    >>> svr = NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [0, 1, 2])
    >>> svr.predict([[3]]).round(1).tolist()
    [3.0]
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        assign(self, locals())

    def _recipe(self, kernel: Any, X: Any, y: Any, **options: Any) -> Any:
        return nu_svr(kernel, X, y, C=self.C, nu=self.nu, **self._options(), **options)


class OneClassSVM(OutlierMixin, SupportVectorMachine):
    """Finds a region that holds most of the rows, by `kx.one_class_svm`.

    Args:
        kernel: A name such as "rbf", "precomputed", a kernax kernel, or a function of two matrices.
        degree: The power of the "poly" kernel.
        gamma: The factor on distances or products in a named kernel. "scale" is 1 / (features *
            X.var()), and "auto" 1 / features.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        tol: The optimality violation at which to stop. With the defaults of this and `max_iter`,
            kernax picks the solver and its tolerance. Otherwise both go to `kx.WorkingSet`.
        nu: In (0, 1]. At most this share of the rows lies outside the region, and at least this
            share are support vectors.
        shrinking: Accepted and ignored.
        cache_size: Accepted and ignored.
        verbose: Whether to show a progress bar.
        max_iter: The most steps, each a block of many pairs. -1 leaves the solver's own limit.

    Attributes:
        support_: The indices of the s support vectors among the training rows, (s,).
        support_vectors_: Those rows. It is empty for "precomputed" or a function.
        n_support_: Their number, (1,).
        dual_coef_: Their coefficients, (1, s).
        intercept_: The constant in the score, (1,).
        offset_: Minus `intercept_`, (1,).
        n_iter_: The solver's steps.
        fit_status_: 0 if the solver converged, and else 1.
        shape_fit_: The shape of the training `X`.

    References:
        Schölkopf, Platt, Shawe-Taylor, Smola and Williamson (2001), Estimating the support of a
            high-dimensional distribution.

    >>> from kernax.sklearn import OneClassSVM
    >>> OneClassSVM(gamma=0.5).fit([[0.0], [0.1], [0.2], [0.3]]).predict([[0.15], [3]]).tolist()
    [1, -1]
    """

    def __init__(
        self,
        *,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
    ) -> None:
        assign(self, locals())

    def _recipe(self, kernel: Any, X: Any, y: Any, **options: Any) -> Any:
        return one_class_svm(kernel, X, nu=self.nu, **self._options(), **options)

    def fit(self, X: Samples, y: object = None, sample_weight: Numbers | None = None) -> Self:
        """Finds the region.

        Args:
            X: The n training rows, or for "precomputed" their Gram matrix, (n, n).
            y: Accepted and ignored.
            sample_weight: A factor of at least 0 on each row's loss, (n,). None is 1 for all.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        X, view = self._training(X)
        self._fit_targets(X, view, np.zeros(X.shape[0], np.float32), sample_weight)
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Samples) -> np.ndarray:
        """A score that is positive inside the region, and negative outside.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).

        Returns:
            The scores, (m,).
        """
        return self._scores(X)

    def score_samples(self, X: Samples) -> np.ndarray:
        """`decision_function` without its intercept.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).

        Returns:
            The scores, (m,). A lower one marks a more unusual row.
        """
        return self._scores(X) + self.offset_

    def predict(self, X: Samples) -> np.ndarray:
        """Tells which rows lie in the region.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).

        Returns:
            1 where `decision_function` is positive, and else -1, (m,).
        """
        return np.where(self._scores(X) > 0, 1, -1)
