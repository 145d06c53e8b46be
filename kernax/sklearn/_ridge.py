"""Kernel ridge regression."""

import functools
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.model_selection import GridSearchCV

from kernax._arguments import hyperparameter
from kernax._fit import ridge
from kernax._solvers.solution import Solution
from kernax.sklearn._base import KernelEstimator, as_weights, assign, side_by_side
from kernax.sklearn._precision import with_enough_digits
from kernax.sklearn._rows import Scorer, View
from kernax.tuning import LeaveOneOut


class _Ridge(MultiOutputMixin, RegressorMixin, KernelEstimator):
    def _checked(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, View, Any, np.ndarray]:
        X, view = self._training(X)
        y = self._targets(X, y, is_numeric=True, multi_output=True)
        return X, view, y, as_weights(sample_weight, len(y))

    def _fit(self, alpha: Any, X: Any, view: View, y: np.ndarray, weights: np.ndarray) -> None:
        hyperparameter(alpha, "alpha", "positive", per_feature=True)
        alphas, columns = np.ravel(alpha), y.reshape(len(y), -1).T
        if len(alphas) not in (1, len(columns)):
            raise ValueError(f"alpha has {len(alphas)} entries. Give one, or one for each target.")

        def solve_one(reg: float, targets: np.ndarray) -> Solution:
            return view.solve(functools.partial(ridge, reg=reg), X, targets, weights)

        def solve() -> Solution:
            if len(alphas) == 1:
                return solve_one(alphas[0], y)
            return side_by_side(list(map(solve_one, alphas, columns)))

        self._scorer = Scorer.of(view, X, with_enough_digits(solve, X))
        self.dual_coef_ = np.asarray(self._scorer.solution.coef, getattr(X, "dtype", np.float64))
        self.X_fit_ = X if self._scorer.centres is None else self._scorer.centres

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)


class KernelRidge(_Ridge):
    """`sklearn.kernel_ridge.KernelRidge`, by `kx.ridge`. `alpha` must be above 0."""

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: Any = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: Any = None,
    ) -> None:
        assign(self, locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit(self.alpha, *self._checked(X, y, sample_weight))
        return self


def ridge_like(estimator: Any) -> KernelRidge:
    """With the kernel of another estimator."""
    names = KernelRidge().get_params().keys() - {"alpha"}
    return KernelRidge(**{name: getattr(estimator, name) for name in names})


class KernelRidgeCV(_Ridge):
    """`KernelRidge` with the one of `alphas` that has the least squared error out of sample.

    Args:
        cv: As in `GridSearchCV`. None leaves out one row at a time, in closed form.

    Attributes:
        alpha_: The chosen value.
        best_score_: Minus its mean squared error.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        kernel: Any = "linear",
        gamma: Any = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: Any = None,
        cv: Any = None,
    ) -> None:
        assign(self, locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        hyperparameter(self.alphas, "alphas", "positive", per_feature=True)
        alphas, checked = np.ravel(self.alphas), self._checked(X, y, sample_weight)
        scores = (self._left_out if self.cv is None else self._searched)(alphas, *checked)
        self.alpha_, self.best_score_ = float(alphas[np.argmax(scores)]), float(np.max(scores))
        self._fit(self.alpha_, *checked)
        return self

    def _left_out(self, alphas: Any, X: Any, view: View, y: Any, weights: Any) -> Any:
        if len(y) < 2:
            raise ValueError("X has 1 sample, so none would be left to fit. Give at least two.")

        def scores() -> list[float]:
            kernel, batch = view.inputs(X)
            criterion = LeaveOneOut(batch, y, weights=weights)  # type: ignore[call-arg]
            return [-2 * float(criterion(kernel, alpha)) for alpha in alphas]

        return with_enough_digits(scores, X)

    def _searched(self, alphas: Any, X: Any, _view: View, y: Any, weights: Any) -> Any:
        options = {"scoring": "neg_mean_squared_error", "refit": False, "error_score": "raise"}
        search = GridSearchCV(ridge_like(self), {"alpha": alphas}, cv=self.cv, **options)
        return search.fit(X, y, sample_weight=weights).cv_results_["mean_test_score"]
