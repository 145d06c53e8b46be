"""Kernel ridge regression."""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import sklearn.kernel_ridge
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.model_selection import BaseCrossValidator, GridSearchCV

from kernax._data.arguments import hyperparameter, whole_number
from kernax._data.types import Numbers
from kernax._fitting.fit import ridge
from kernax._kernels.base import Kernel
from kernax._kernels.dot_product import Sigmoid
from kernax._operators.base import require_memory
from kernax._problem.solution import Solution
from kernax._runtime.status import SolveError
from kernax.features._nystrom import Nystrom
from kernax.sklearn._base import KernelEstimator, as_targets, as_weights, assign, side_by_side
from kernax.sklearn._kernels import resolve
from kernax.sklearn._precision import with_enough_digits
from kernax.sklearn._rows import Scorer, View, as_solution
from kernax.sklearn._types import Gamma, KernelChoice, Samples
from kernax.tuning import LeaveOneOut


class _Ridge(MultiOutputMixin, RegressorMixin, KernelEstimator):
    fit_intercept = False

    def _checked(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, View, Any, np.ndarray]:
        X, view = self._training(X)
        y = as_targets(self, X, y, is_numeric=True, multi_output=True)
        return X, view, y, as_weights(sample_weight, len(y))

    def _fit(self, alpha: Any, X: Any, view: View, y: np.ndarray, weights: np.ndarray) -> None:
        hyperparameter(alpha, "alpha", "non-negative", axes=1)
        alphas, columns = np.ravel(alpha), y.reshape(len(y), -1).T
        if len(alphas) not in (1, len(columns)):
            raise ValueError(f"alpha has {len(alphas)} entries. Give one, or one for each target.")

        def solve_one(reg: float, targets: np.ndarray) -> Solution:
            fit = functools.partial(ridge, reg=reg, fit_intercept=self.fit_intercept)
            return (view.regress if self.fit_intercept else view.solve)(fit, X, targets, weights)

        def solve() -> Solution:
            if len(alphas) == 1:
                return solve_one(alphas[0], y)
            return side_by_side(list(map(solve_one, alphas, columns)))

        solution = None
        if alphas.all():
            with contextlib.suppress(*[] if self.fit_intercept else [SolveError]):
                solution = with_enough_digits(self, solve, X)
        if solution is None:
            solution = _by_least_squares(alpha, X, view, y, weights)
        self._scorer = Scorer.of(view, X, solution)
        self.dual_coef_ = np.asarray(self._scorer.solution.coef, getattr(X, "dtype", np.float64))
        self.X_fit_ = X if self._scorer.centres is None else self._scorer.centres

    def predict(self, X: Samples) -> np.ndarray:
        """The fitted function's values.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).

        Returns:
            The predictions, (m,) or (m, targets), as `y` was.
        """
        return self._scores(X)


def _by_least_squares(alpha: Any, X: Any, view: View, y: Any, weights: np.ndarray) -> Solution:
    """For a system that may be singular, scikit-learn's own solver on the float64 matrix."""
    require_memory((len(y), 3 * len(y)), np.dtype(float), "Use a larger alpha, or fewer rows.")
    matrix = view.matrix(X)
    solver = sklearn.kernel_ridge.KernelRidge(alpha, kernel="precomputed")
    return as_solution(solver.fit(matrix, y, weights).dual_coef_)


class KernelRidge(_Ridge):
    """Kernel ridge regression, by `kx.ridge`: dual_coef_ = (K + alpha I)^-1 y, with no intercept.

    Args:
        alpha: The weight of the penalty, at least 0, or one for each target. With 0, or a singular
            system, scikit-learn's dense solver takes over.
        kernel: A name such as "rbf", "precomputed", a kernax kernel, or a function of two rows.
        gamma: The factor on distances or products in a named kernel. None is 1 / features, or 1 for
            "chi2".
        degree: The power of the "poly" kernel.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        kernel_params: Keywords for a kernel that is a function. Other kernels ignore them.
        n_centres: For very many rows, the number of them to draw as Nystrom centres. None fits
            exactly.

    Attributes:
        dual_coef_: The coefficient of each training row, (n,) or (n, targets). With `n_centres`
            they go with the approximate kernel, `model_.kernel`, which holds the centres.
        X_fit_: The training rows.

    >>> from kernax.sklearn import KernelRidge
    >>> KernelRidge(alpha=1).fit([[1], [2]], [3, 6]).predict([[2]]).round(2).tolist()
    [5.0]
    """

    def __init__(
        self,
        alpha: Numbers = 1,
        *,
        kernel: KernelChoice = "linear",
        gamma: Gamma = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_centres: int | None = None,
    ) -> None:
        assign(self, locals())

    def _view(self, kernel: Any, X: Any) -> View:
        if self.n_centres is None or whole_number(self.n_centres, "n_centres") >= X.shape[0]:
            return super()._view(kernel, X)
        if not isinstance(own := resolve(self, kernel, X), Kernel) or isinstance(own, Sigmoid):
            raise ValueError(
                f"n_centres needs a valid kernel that JAX can run, got {kernel!r}. Use 'rbf'."
            )
        return View.of(Nystrom.uniform(own, X, self.n_centres), X)

    def fit(self, X: Samples, y: Numbers, sample_weight: Numbers | None = None) -> Self:
        """Solves for the coefficients.

        Args:
            X: The n training rows, or for "precomputed" their Gram matrix, (n, n).
            y: The targets, (n,) or (n, targets).
            sample_weight: A factor of at least 0 on each row's loss, (n,). None is 1 for all.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        self._fit(self.alpha, *self._checked(X, y, sample_weight))
        return self


class _RidgeWithIntercept(KernelRidge):
    fit_intercept = True


def ridge_like(estimator: Any, *, fit_intercept: bool = False) -> KernelRidge:
    """With the kernel of another estimator."""
    names = KernelRidge().get_params().keys() - {"alpha", "n_centres"}
    cls = _RidgeWithIntercept if fit_intercept else KernelRidge
    return cls(**{name: getattr(estimator, name) for name in names})


class KernelRidgeCV(_Ridge):
    """`KernelRidge` with the one of `alphas` that has the least squared error out of sample.

    Args:
        alphas: The weights of the penalty to try, each above 0. All targets share the chosen one.
        kernel: A name such as "rbf", "precomputed", a kernax kernel, or a function of two rows.
        gamma: The factor on distances or products in a named kernel. None is 1 / features, or 1 for
            "chi2".
        degree: The power of the "poly" kernel.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        kernel_params: Keywords for a kernel that is a function. Other kernels ignore them.
        fit_intercept: Whether to add an unpenalised constant, as `RidgeCV` does.
        cv: A number of folds, a splitter, or pairs of (train, test) indices. None leaves out one
            row at a time, in closed form.

    Attributes:
        alpha_: The chosen value.
        best_score_: Minus its mean squared error out of sample.
        intercept_: A number, or (targets,). It is 0 unless it is fitted.
        dual_coef_: The coefficient of each training row, (n,) or (n, targets).
        X_fit_: The training rows.

    >>> from kernax.sklearn import KernelRidgeCV
    >>> KernelRidgeCV([0.1, 10]).fit([[0], [1], [2], [3]], [1, 3, 5, 7]).alpha_
    0.1
    """

    def __init__(
        self,
        alphas: Numbers = (0.1, 1.0, 10.0),
        *,
        kernel: KernelChoice = "linear",
        gamma: Gamma = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = True,
        cv: int | BaseCrossValidator | Iterable[tuple[Numbers, Numbers]] | None = None,
    ) -> None:
        assign(self, locals())

    def fit(self, X: Samples, y: Numbers, sample_weight: Numbers | None = None) -> Self:
        """Scores each of `alphas`, then fits all rows with the best.

        Args:
            X: The n training rows, or for "precomputed" their Gram matrix, (n, n).
            y: The targets, (n,) or (n, targets).
            sample_weight: A factor of at least 0 on each row's loss, (n,). None is 1 for all.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        hyperparameter(self.alphas, "alphas", "positive", axes=1)
        alphas, checked = np.ravel(self.alphas), self._checked(X, y, sample_weight)
        scores = (self._left_out if self.cv is None else self._searched)(alphas, *checked)
        self.alpha_, self.best_score_ = float(alphas[np.argmax(scores)]), float(np.max(scores))
        self._fit(self.alpha_, *checked)
        self.intercept_ = np.asarray(self._scorer.solution.intercept, np.float64)[()]
        return self

    def _left_out(self, alphas: Any, X: Any, view: View, y: Any, weights: Any) -> Any:
        if len(y) < 2:
            raise ValueError("X has 1 sample, so none would be left to fit. Give at least two.")

        def scores() -> list[float]:
            kernel, batch = view.inputs(X)
            options = {"weights": weights, "fit_intercept": self.fit_intercept}
            criterion = LeaveOneOut(batch, y - self.fit_intercept * np.median(y, 0), **options)  # type: ignore[call-arg]
            return [-2 * float(criterion(kernel, alpha)) for alpha in alphas]

        return with_enough_digits(self, scores, X)

    def _searched(self, alphas: Any, X: Any, _view: View, y: Any, weights: Any) -> Any:
        options = {"scoring": "neg_mean_squared_error", "refit": False, "error_score": "raise"}
        plain = ridge_like(self, fit_intercept=self.fit_intercept)
        search = GridSearchCV(plain, {"alpha": alphas}, cv=self.cv, **options)
        return search.fit(X, y, sample_weight=weights).cv_results_["mean_test_score"]
