"""What the five support vector machines share: LIBSVM's options and attributes."""

import abc
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from kernax._problem.solution import Solution
from kernax._solvers.dual.working_set import WorkingSet
from kernax.sklearn._base import KernelEstimator, as_weights
from kernax.sklearn._kernels import OnHost
from kernax.sklearn._precision import with_enough_digits
from kernax.sklearn._rows import Scorer, View


class SupportVectorMachine(KernelEstimator, abc.ABC):
    _balances_weights = False

    @property
    def coef_(self) -> np.ndarray:
        """The weights of the features, for a linear kernel, with a row for each `intercept_`."""
        check_is_fitted(self)
        weights = self._scorer.solution.primal_weights
        if weights is None:
            raise AttributeError("coef_ needs a kernel with features. Use kernel='linear'.")
        return np.atleast_2d(weights.T).astype(np.float64)

    @abc.abstractmethod
    def _recipe(self, kernel: Any, X: Any, y: Any, **options: Any) -> Any:
        """A fit with one score."""

    def _options(self) -> dict[str, Any]:
        is_default = self.tol == 1e-3 and self.max_iter == -1
        steps = None if self.max_iter == -1 else self.max_iter
        solver = None if is_default else WorkingSet(tol=self.tol, max_steps=steps)
        return {"solver": solver, "progress": bool(self.verbose)}

    def _fit(self, solve: Callable[[], Solution], X: Any, view: View, codes: np.ndarray) -> None:
        """`codes` has each row's class, or 0 if there are no classes."""
        solution = with_enough_digits(self, solve, X, may_retry=self.max_iter == -1)
        coef = np.asarray(solution.coef, np.float64).reshape(X.shape[0], -1)
        support = np.flatnonzero(coef.any(1))
        self.support_ = support[np.argsort(codes[support], kind="stable")].astype(np.int32)
        self.n_support_ = np.bincount(codes[support], minlength=codes.max() + 1).astype(np.int32)
        self._scorer = Scorer.of(view, X, solution, self.support_)
        is_on_host = isinstance(view.kernel, OnHost)
        self.support_vectors_ = np.empty((0, 0)) if is_on_host else self._scorer.centres
        if not (is_on_host or len(support)):
            self.support_vectors_ = np.empty((0, *X.shape[1:]))
        self.intercept_ = np.asarray(solution.intercept, np.float64).reshape(-1)
        steps = np.maximum(solution.steps, 1)
        self.n_iter_ = steps.reshape(-1) if is_classifier(self) else int(steps)
        self.fit_status_, self.shape_fit_ = int(solution.status != 0), X.shape
        coef = _by_opponent(coef[self.support_], codes[self.support_], len(self.n_support_))
        self.dual_coef_ = type(X)(coef) if scipy.sparse.issparse(X) else coef  # as scikit-learn's

    def _fit_targets(self, X: Any, view: View, y: np.ndarray, sample_weight: Any) -> None:
        weights = as_weights(sample_weight, len(y))
        self._fit(lambda: view.regress(self._recipe, X, y, weights), X, view, np.zeros(len(y), int))


def _by_opponent(coef: np.ndarray, codes: np.ndarray, classes: int) -> np.ndarray:
    """LIBSVM's layout: a support vector has a row for each class but its own."""
    if classes <= 2:
        return coef.T
    laid_out = np.zeros((classes - 1, len(coef)))
    for pair, (first, second) in enumerate(itertools.combinations(range(classes), 2)):
        laid_out[second - 1, codes == first] = coef[codes == first, pair]
        laid_out[first, codes == second] = coef[codes == second, pair]
    return laid_out
