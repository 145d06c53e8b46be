"""Kernel PCA and kernel CCA."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from kernax import embed
from kernax._data.arguments import hyperparameter, on_device, whole_number
from kernax._data.ragged import Ragged
from kernax._data.types import Numbers
from kernax._geometry.precision import is_faint
from kernax._kernels.dot_product import Linear
from kernax._kernels.lookup import Lookup
from kernax._kernels.origin import in_two_parts
from kernax._runtime.float64 import narrowed
from kernax.sklearn._base import FLOATS, KernelEstimator, as_targets, assign
from kernax.sklearn._kernels import gamma_for
from kernax.sklearn._precision import with_enough_digits
from kernax.sklearn._ridge import ridge_like
from kernax.sklearn._rows import Scorer, View, solution_of, with_low_parts
from kernax.sklearn._types import Gamma, KernelChoice, Samples, Seed


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    @property
    def _n_features_out(self) -> int:
        return self._scorer.solution.coef.shape[1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def centred(X: Any, view: View) -> tuple[Any, View]:
    """For a method that centres, where a linear kernel allows the shift too."""
    if isinstance(view.kernel, Linear) and isinstance(X, np.ndarray) and X.dtype == np.float64:
        view = View(view.kernel, in_two_parts(X.mean(0)))
    return X, view


def result_of(estimator: Any) -> Any:
    """As the function returns it: in the type of its own numbers, with a model in two parts."""
    check_is_fitted(estimator)
    found, model = estimator._found, estimator._scorer.on_host()
    if model.intercept.dtype == jax.dtypes.canonicalize_dtype(found.error.dtype):
        found = dataclasses.replace(found, _model=model)
    else:
        found = narrowed(dataclasses.replace(found, _model=with_low_parts(model)))
    return on_device(found, "model_")


def _as_fitted(view: View, X: Any) -> Any:
    """The rows as float32 rounded them. Large coefficients are right for these alone."""
    if view.shift is None:
        return X.astype(np.float32)
    return view.batch(X, np.float32) + view.shift.sum(0, np.float64)


class KernelPCA(_Transformer):
    """Principal components in feature space, by `kx.embed.pca`.

    Args:
        n_components: How many to find, cut to n. None keeps all whose eigenvalue is not 0.
        kernel: A name such as "rbf", "precomputed", a kernax kernel, or a function of two rows.
        gamma: The factor on distances or products in a named kernel. None is 1 / features, or 1 for
            "chi2".
        degree: The power of the "poly" kernel.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        kernel_params: Keywords for a kernel that is a function. Other kernels ignore them.
        alpha: The penalty of the ridge regression behind `inverse_transform`.
        fit_inverse_transform: Whether to also fit that regression, from coordinates to rows.
        eigen_solver: Accepted and ignored.
        tol: Each residual, relative to its eigenvalue. 0 is the default of `kx.embed.pca`.
        max_iter: The most products with the Gram matrix. None is the default of `kx.embed.pca`.
        iterated_power: Accepted and ignored.
        remove_zero_eig: Whether to drop components whose eigenvalue is 0. One always stays.
        random_state: Accepted and ignored.
        copy_X: Accepted and ignored.
        n_jobs: Accepted and ignored.

    Attributes:
        eigenvalues_: Those of the centred Gram matrix, descending, (components,).
        eigenvectors_: Their unit eigenvectors, (n, components). An eigenvalue of 0 has zeros.
        X_fit_: The training rows.
        gamma_: `gamma` as a number, also for None. It is None for strings and graphs.
        dual_coef_: With `fit_inverse_transform`, the regression's coefficients, (n, features).
        X_transformed_fit_: With `fit_inverse_transform`, the training coordinates, (n, components).

    References:
        Schölkopf, Smola and Müller (1998), Nonlinear component analysis as a kernel eigenvalue
            problem.

    >>> from kernax.sklearn import KernelPCA
    >>> pca = KernelPCA(1).fit([[0, 0], [1, 1], [5, 5]])
    >>> print(f"{pca.eigenvalues_[0]:.1f} {pca.transform([[2, 3]])[0, 0]:.3f}")
    28.0 0.707
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: KernelChoice = "linear",
        gamma: Gamma = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: Numbers = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        remove_zero_eig: bool = False,
        random_state: Seed = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        assign(self, locals())

    def fit(self, X: Samples, y: object = None) -> Self:
        """Finds the components.

        Args:
            X: The n training rows, or for "precomputed" their Gram matrix, (n, n).
            y: Accepted and ignored.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Samples, y: object = None) -> np.ndarray:
        """Finds the components, and places the training rows on them.

        Args:
            X: The n training rows, or for "precomputed" their Gram matrix, (n, n).
            y: Accepted and ignored.

        Returns:
            The coordinates, (n, components).

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        if self.fit_inverse_transform and self.kernel == "precomputed":
            raise ValueError(
                "fit_inverse_transform needs rows. Use a kernel that is not precomputed."
            )
        X, view = centred(*self._training(X))
        count, dtype = X.shape[0], getattr(X, "dtype", np.float64)
        if self.n_components is not None:
            count = min(whole_number(self.n_components, "n_components"), count)

        def solve() -> Any:
            return embed.pca(*view.inputs(X), count, tol=self.tol or None, max_steps=self.max_iter)

        def is_resolved(found: Any) -> bool:
            """`pca` sees to that itself, but it gets a matrix from the host already narrowed."""
            if not isinstance(kernel := found._model.kernel, Lookup):
                return True
            return not is_faint(found.eigenvalues, kernel.matrix.diagonal())

        may_retry = self.max_iter is None
        found = with_enough_digits(self, solve, X, may_retry=may_retry, is_enough=is_resolved)
        if self.remove_zero_eig or self.n_components is None:
            count = max(int(np.count_nonzero(found.eigenvalues)), 1)
        solution = solution_of(found._model)
        is_wide = found._model._low is not None
        is_rounded = is_wide and solution.primal_weights is None and not isinstance(X, Ragged)
        parts = dataclasses.replace(found, _model=None), solution
        self._found, solution = jax.tree.map(lambda a: a[..., :count] if a.ndim else a, parts)
        self._scorer = Scorer.of(view, _as_fitted(view, X) if is_rounded else X, solution)
        coordinates = np.array(self._found.coordinates, dtype)
        self.eigenvalues_ = values = np.array(self._found.eigenvalues, dtype)
        self.eigenvectors_ = coordinates / np.sqrt(np.where(values, values, 1))
        self.X_fit_ = X if self._scorer.centres is None else self._scorer.centres
        if is_rounded:
            self.X_fit_ = X.copy()
        self.gamma_ = gamma_for(self.gamma, self.kernel, X) if X.shape[1:] else None
        if self.fit_inverse_transform:
            inverse = ridge_like(self).set_params(alpha=self.alpha, gamma=self.gamma_)
            self._inverse = inverse.fit(coordinates, X)
            self.dual_coef_, self.X_transformed_fit_ = inverse.dual_coef_, inverse.X_fit_
        return coordinates

    @property
    def model_(self) -> embed.PCA:
        """The `kx.embed.PCA`."""
        return result_of(self)

    def transform(self, X: Samples) -> np.ndarray:
        """Projects rows onto the components.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).

        Returns:
            The coordinates, (m, components).
        """
        return self._scores(X)

    def inverse_transform(self, X: Numbers) -> np.ndarray:
        """Estimates the rows that have these coordinates, by kernel ridge regression.

        Args:
            X: Coordinates, (m, components).

        Returns:
            The rows, (m, features).

        Raises:
            NotFittedError: Without a fit with `fit_inverse_transform=True`.
        """
        check_is_fitted(self)
        if not self.fit_inverse_transform:
            raise NotFittedError("inverse_transform needs a fit with fit_inverse_transform=True.")
        return self._inverse.predict(np.asarray(X))


class KernelCCA(_Transformer):
    """Pairs of functions of `X` and of `y` that correlate, by `kx.embed.cca`.

    Args:
        n_components: How many pairs to find, cut to n.
        kernel: The kernel on `X`. A name such as "rbf", "precomputed", a kernax kernel, or a
            function of two rows.
        kernel_y: The kernel on `y`. None means `kernel`. Both share the next four parameters.
        gamma: The factor on distances or products in a named kernel. None is 1 / features, or 1 for
            "chi2".
        degree: The power of the "poly" kernel.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        kernel_params: Keywords for a kernel that is a function. Other kernels ignore them.
        alpha: The ridge penalty, above 0, or a pair of them, for `X` and for `y`.

    Attributes:
        correlations_: The regularised correlation of each pair, descending, (components,).

    >>> from kernax.sklearn import KernelCCA
    >>> X = np.linspace(-1, 1, 9)[:, None]
    >>> cca = KernelCCA(1, kernel_y="linear", alpha=0.01).fit(X, X**2)
    >>> print(f"{cca.correlations_[0]:.1f}")
    1.0
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: KernelChoice = "rbf",
        kernel_y: KernelChoice | None = None,
        gamma: Gamma = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: Numbers = 1.0,
    ) -> None:
        assign(self, locals())

    def fit(self, X: Samples, y: Numbers) -> Self:
        """Finds the pairs of functions.

        Args:
            X: The n training rows, or for "precomputed" their Gram matrix, (n, n).
            y: The second view of the same examples, (n,) or (n, features of y).

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        X, view = self._training(X)
        y = as_targets(self, X, y, is_numeric=True, multi_output=True)
        y = y.reshape(len(y), -1).astype(getattr(X, "dtype", np.float64))
        y_view = self._view(self.kernel if self.kernel_y is None else self.kernel_y, y)
        count = min(whole_number(self.n_components, "n_components"), len(y))
        hyperparameter(self.alpha, "alpha", "positive", axes=1)

        def solve() -> Any:
            (kernel_x, rows_x), (kernel_y, rows_y) = view.inputs(X), y_view.inputs(y)
            return embed.cca(kernel_x, kernel_y, rows_x, rows_y, count, reg=self.alpha)

        found = with_enough_digits(self, solve, X)
        self._y_scorer = Scorer.of(y_view, y, solution_of(found._y_model))
        self._scorer = Scorer.of(view, X, solution_of(found._x_model))
        self._found = dataclasses.replace(found, _x_model=None, _y_model=None)
        self.correlations_ = np.array(found.correlations, y.dtype)
        return self

    @property
    def model_(self) -> embed.CCA:
        """The `kx.embed.CCA`."""
        models = {"_x_model": super().model_, "_y_model": self._y_scorer.model()}
        return dataclasses.replace(on_device(self._found, "model_"), **models)

    def transform(
        self, X: Samples, y: Numbers | None = None
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Evaluates the functions of `X`, and those of `y` if it is given.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).
            y: Rows of the second view, (m,) or (m, features of y).

        Returns:
            The scores of `X`, (m, components), or with `y` a pair of those of both.
        """
        scores = self._scores(X)
        if y is None:
            return scores
        rows = check_array(y, dtype=FLOATS, ensure_2d=False, input_name="y")
        return scores, self._y_scorer(rows.reshape(len(rows), -1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags
