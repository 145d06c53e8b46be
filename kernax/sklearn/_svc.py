"""Support vector classifiers."""

import functools
import itertools
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from kernax._data.types import Labels, Numbers
from kernax._fitting.fit import nu_svm, svm
from kernax._fitting.model import Model
from kernax._problem.solution import Solution
from kernax.multiclass import Classifier, one_vs_one
from kernax.sklearn._base import as_weights, assign, side_by_side
from kernax.sklearn._rows import View
from kernax.sklearn._support import SupportVectorMachine
from kernax.sklearn._types import ClassWeight, Gamma, KernelChoice, Samples, Seed

_FOLDS = 5


def _has_probabilities(estimator: Any) -> bool:
    if not estimator.probability or estimator.probability == "deprecated":
        raise AttributeError("For probabilities, wrap this in CalibratedClassifierCV.")
    return True


class _Classifier(ClassifierMixin, SupportVectorMachine):
    def _pairs(self, view: View, X: Any, codes: np.ndarray, weights: np.ndarray) -> Solution:
        def solve(first: int, second: int) -> Solution:
            rows = np.flatnonzero(np.isin(codes, (first, second)))
            return view.solve(self._recipe, X, np.where(codes == first, 1, -1), weights, rows)

        pairs = itertools.combinations(range(len(self.classes_)), 2)
        return side_by_side(list(itertools.starmap(solve, pairs)))

    def fit(self, X: Samples, y: Labels, sample_weight: Numbers | None = None) -> Self:
        """Fits a machine to each pair of classes.

        Args:
            X: The n training rows, or for "precomputed" their Gram matrix, (n, n).
            y: Their labels, (n,), of at least two classes.
            sample_weight: A factor of at least 0 on each row's loss, (n,). None is 1 for all.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        if self.decision_function_shape not in ("ovr", "ovo"):
            shape = self.decision_function_shape
            raise ValueError(f"decision_function_shape must be 'ovr' or 'ovo', got {shape!r}.")
        rows, view = self._training(X)
        codes, weights = self._classes(rows, y, sample_weight)
        if len(self.classes_) == 2:
            solve = functools.partial(view.solve, self._recipe, rows, 2 * codes - 1, weights)
        else:
            solve = functools.partial(self._pairs, view, rows, codes, weights)
        self._fit(solve, rows, view, codes)
        if hasattr(self, "predict_proba"):
            given = as_weights(sample_weight, len(codes))
            self._calibrate(X, codes, np.where(weights > 0, given, 0))
        return self

    def _calibrate(self, X: Any, codes: np.ndarray, weights: np.ndarray) -> None:
        options = {"probability": False, "decision_function_shape": "ovr"}
        plain = clone(self).set_params(class_weight=dict(enumerate(self.class_weight_)), **options)
        calibrated = CalibratedClassifierCV(plain, cv=_folds(codes, weights), ensemble=False)
        self._calibrated = calibrated.fit(X, codes, weights)

    @property
    def model_(self) -> Model | Classifier:
        """For two classes a `Model`, which is positive for the second. For more, a `Classifier`."""
        model = super().model_
        return model if len(self.classes_) == 2 else Classifier(model, "one_vs_one", self.classes_)

    def decision_function(self, X: Samples) -> np.ndarray:
        """The scores behind `predict`.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).

        Returns:
            For two classes (m,), positive for the second. For more, "ovr" gives (m, classes) of
                votes, each moved by less than 1/3 by the scores. "ovo" gives (m, pairs), in the
                order (0, 1), (0, 2), ..., positive for the first of a pair.
        """
        scores = self._scores(X)
        if scores.ndim == 1 or self.decision_function_shape == "ovo":
            return scores
        return self._votes(scores, with_confidence=True)

    def predict(self, X: Samples) -> np.ndarray:
        """The class that wins the most pairs.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).

        Returns:
            Labels from `classes_`, (m,).

        Raises:
            ValueError: If `break_ties` is set and `decision_function_shape` is "ovo".
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        scores = self._scores(X)
        if scores.ndim == 1:
            return self.classes_[(scores > 0).astype(int)]
        return self.classes_[self._votes(scores, with_confidence=self.break_ties).argmax(1)]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Samples) -> np.ndarray:
        """Calibrated probabilities. It exists only with `probability=True`.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).

        Returns:
            (m, classes), in the order of `classes_`. The greatest need not be that of `predict`.
        """
        check_is_fitted(self)
        return self._calibrated.predict_proba(X)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Samples) -> np.ndarray:
        """The logarithm of `predict_proba`. It exists only with `probability=True`.

        Args:
            X: m rows, or for "precomputed" their kernel values with the training rows, (m, n).

        Returns:
            (m, classes), in the order of `classes_`.
        """
        return np.log(self.predict_proba(X))

    def _votes(self, scores: np.ndarray, *, with_confidence: bool) -> np.ndarray:
        """The confidence adds less than a third of a vote, so it only decides ties."""
        one_hot = np.eye(len(self.classes_), dtype=scores.dtype)
        first, second = (one_hot[own] for own in np.triu_indices(len(one_hot), 1))
        votes, sums = (scores > 0) @ first + (scores <= 0) @ second, scores @ (first - second)
        return votes + sums / (3 * (np.abs(sums) + 1)) if with_confidence else votes


def _folds(codes: np.ndarray, weights: np.ndarray) -> Any:
    """Stratified. A class of one row also trains in the fold that tests it."""
    counts = np.bincount(codes, weights > 0)
    if counts.min() >= _FOLDS and weights.all():
        return _FOLDS
    fold = np.argsort(np.lexsort((codes, weights == 0))) % min(_FOLDS, len(codes))
    return [
        (np.flatnonzero((fold != k) | (counts[codes] == 1)), np.flatnonzero(fold == k))
        for k in np.unique(fold)
    ]


class SVC(_Classifier):
    """A support vector classifier, by `kx.svm` and `kx.multiclass.one_vs_one`.

    Args:
        C: The weight of the loss against the penalty, above 0. A larger one fits more closely.
        kernel: A name such as "rbf", "precomputed", a kernax kernel, or a function of two matrices.
        degree: The power of the "poly" kernel.
        gamma: The factor on distances or products in a named kernel. "scale" is 1 / (features *
            X.var()), and "auto" 1 / features.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        shrinking: Accepted and ignored.
        probability: Whether `fit` also calibrates on five folds, so that `predict_proba` exists.
        tol: The optimality violation at which to stop. With the defaults of this and `max_iter`,
            kernax picks the solver and its tolerance. Otherwise both go to `kx.WorkingSet`.
        cache_size: Accepted and ignored.
        class_weight: A dict from a label to a factor on its rows' weights. "balanced" makes the
            factors inverse to the classes' row counts. None is 1 for all.
        verbose: Whether to show a progress bar.
        max_iter: The most steps, each a block of many pairs. -1 leaves the solver's own limit.
        decision_function_shape: "ovr" for a score for each class, or "ovo" for one for each pair.
        break_ties: Whether the scores decide a tied vote. Otherwise the first such class wins.
        random_state: Accepted and ignored.

    Attributes:
        classes_: The sorted labels, without those of no weight, (classes,).
        class_weight_: The factor that each class got from `class_weight`, (classes,).
        support_: The indices of the s support vectors among the training rows, class by class,
            (s,).
        support_vectors_: Those rows. It is empty for "precomputed" or a function.
        n_support_: How many each class has, (classes,).
        dual_coef_: Each support vector's coefficient against each other class, (classes - 1, s).
        intercept_: One for each pair of classes, (pairs,).
        n_iter_: The solver's steps, (pairs,).
        fit_status_: 0 if the solver converged, and else 1.
        shape_fit_: The shape of the training `X`.

    References:
        Cortes and Vapnik (1995), Support-vector networks.

    >>> from kernax.sklearn import SVC
    >>> SVC().fit([[0], [1], [4], [5]], ["no", "no", "yes", "yes"]).predict([[6]]).tolist()
    ['yes']
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
    ) -> None:
        assign(self, locals())

    def _recipe(self, kernel: Any, X: Any, y: Any, **options: Any) -> Any:
        return svm(kernel, X, y, C=self.C, **self._options(), **options)

    def _pairs(self, view: View, X: Any, codes: np.ndarray, weights: np.ndarray) -> Solution:
        fit = functools.partial(one_vs_one, C=self.C, **self._options())
        return view.solve(fit, X, codes, weights)


class NuSVC(_Classifier):
    """A support vector classifier with `nu` in place of `C`, by `kx.nu_svm`, one against one.

    Args:
        nu: In (0, 1]. At most this share of a pair's rows lies within the margin, and at least this
            share are support vectors.
        kernel: A name such as "rbf", "precomputed", a kernax kernel, or a function of two matrices.
        degree: The power of the "poly" kernel.
        gamma: The factor on distances or products in a named kernel. "scale" is 1 / (features *
            X.var()), and "auto" 1 / features.
        coef0: The constant in the "poly" and "sigmoid" kernels.
        shrinking: Accepted and ignored.
        probability: Whether `fit` also calibrates on five folds, so that `predict_proba` exists.
        tol: The optimality violation at which to stop. With the defaults of this and `max_iter`,
            kernax picks the solver and its tolerance. Otherwise both go to `kx.WorkingSet`.
        cache_size: Accepted and ignored.
        class_weight: A dict from a label to a factor on its rows' weights. "balanced" makes the
            factors inverse to the classes' row counts. None is 1 for all.
        verbose: Whether to show a progress bar.
        max_iter: The most steps, each a block of many pairs. -1 leaves the solver's own limit.
        decision_function_shape: "ovr" for a score for each class, or "ovo" for one for each pair.
        break_ties: Whether the scores decide a tied vote. Otherwise the first such class wins.
        random_state: Accepted and ignored.

    Attributes:
        classes_: The sorted labels, without those of no weight, (classes,).
        class_weight_: The factor that each class got from `class_weight`, (classes,).
        support_: The indices of the s support vectors among the training rows, class by class,
            (s,).
        support_vectors_: Those rows. It is empty for "precomputed" or a function.
        n_support_: How many each class has, (classes,).
        dual_coef_: Each support vector's coefficient against each other class, (classes - 1, s).
        intercept_: One for each pair of classes, (pairs,).
        n_iter_: The solver's steps, (pairs,).
        fit_status_: 0 if the solver converged, and else 1.
        shape_fit_: The shape of the training `X`.

    >>> from kernax.sklearn import NuSVC
    >>> NuSVC().fit([[0], [1], [4], [5]], ["no", "no", "yes", "yes"]).predict([[6]]).tolist()
    ['yes']
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
    ) -> None:
        assign(self, locals())

    def _recipe(self, kernel: Any, X: Any, y: Any, **options: Any) -> Any:
        return nu_svm(kernel, X, y, nu=self.nu, **self._options(), **options)
