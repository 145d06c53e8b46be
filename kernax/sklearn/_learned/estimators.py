"""Estimators that learn their kernel from a raw table."""

from typing import Any, Self

import jax
import numpy as np
import scipy.optimize
import scipy.special
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from kernax._data.arguments import float_type, on_device, whole_number
from kernax._data.types import Labels, Numbers
from kernax._fitting.model import Model
from kernax._kernels.tabular import Projected
from kernax._runtime.status import Words
from kernax.features._nystrom import Nystrom
from kernax.metric._learn import Learned, names_of
from kernax.metric._search import search, solved
from kernax.sklearn._base import as_targets, assign
from kernax.sklearn._learned.tables import Encoder, Numeric
from kernax.sklearn._precision import in_float64, in_own_words
from kernax.sklearn._types import Seed

_CENTRES = 8192


class _LearnedKernel(BaseEstimator):
    def __init__(self, *, max_exact_rows: int = 50_000, random_state: Seed = 0) -> None:
        assign(self, locals())

    @property
    def model_(self) -> Model:
        """The ridge model underneath. It takes `encode(X)`, and its targets are standardised."""
        check_is_fitted(self)
        return on_device(self._model, "model_")  # type: ignore[no-any-return]

    def encode(self, X: Numbers) -> np.ndarray:
        """The features that the kernel sees. `metric_.names` names them.

        Args:
            X: m rows with the columns of the training table.

        Returns:
            (m, features).
        """
        check_is_fitted(self)
        return self._encoder(self._table(X, reset=False))

    def _table(self, X: Any, *, reset: bool) -> Any:
        is_mixed = any(
            not isinstance(own, Numeric) for own in ([] if reset else self._encoder.columns)
        )
        if not (hasattr(X, "columns") and hasattr(X, "items")):
            if is_mixed:
                raise TypeError("X must be a DataFrame, as in the fit, which had categories.")
            return validate_data(self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan")
        if 0 in X.shape:
            raise ValueError(f"X is empty, with shape {X.shape}. Give it a row and a column.")
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _fit(self, X: Any, y: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows that were set aside, and their scores."""
        most = whole_number(self.max_exact_rows, "max_exact_rows")
        if len(y) < 2:
            raise ValueError("X has 1 sample, so none can be set aside. Give at least two.")
        self._encoder = Encoder.of(X)
        rows, y, sources = self._encoder(X), np.float32(y), self._encoder.sources  # type: ignore[assignment]
        is_plain = np.array([suffix != " (rank)" for _, suffix in sources])
        best, held, losses = search(rows, y, is_plain, order)
        self.kernel_, self.alpha_ = (
            Projected(best.setting.kernel, best.setting.root),
            best.setting.reg,
        )
        kernel: Any = self.kernel_
        if len(y) > most:
            kernel = Nystrom(kernel, rows[order[: min(most, _CENTRES)]])
        with in_own_words(Words("fewer rows", "max_exact_rows", "another random_state")):
            self._model = jax.device_get(solved(kernel, rows, y, self.alpha_))

        columns = names_of(getattr(self, "feature_names_in_", None), self.n_features_in_)
        names = tuple(columns[k] + suffix for k, suffix in sources)
        self.metric_ = Learned(self.kernel_, losses, rows.std(0, np.float64), names)
        places = [k for k, _ in sources]
        self.feature_importances_ = np.bincount(places, self.metric_.importances, len(columns))
        return held, best.scores

    def _scores(self, X: Any) -> np.ndarray:
        rows = self.encode(X)
        with in_float64(True):  # so that a prediction has the same digits in any batch
            return np.array(self.model_(rows.astype(float_type())), np.float64)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class LearnedKernelRegressor(MultiOutputMixin, RegressorMixin, _LearnedKernel):
    """Ridge regression with a learned metric, which chooses its own settings.

    It takes a raw table: numbers on any scale, times, categories and missing values. The metric,
    the kernel's shape and the penalty are chosen on rows that are set aside. Then all are fitted.

    Args:
        max_exact_rows: Past this many rows, the last fit is on up to 8,192 Nystrom centres.
        random_state: The seed that chooses the rows to set aside.

    Attributes:
        feature_importances_: Each column's share of the metric, (columns,).
        metric_: A `kx.metric.Learned`, on the features that `encode` gives.
        kernel_: Its kernel.
        alpha_: The weight of the penalty.

    >>> from kernax.sklearn import LearnedKernelRegressor
    >>> X = np.random.default_rng(0).uniform(0, 100, (100, 3))
    >>> LearnedKernelRegressor().fit(X, X[:, 2] ** 2).feature_importances_.round(1).tolist()
    [0.0, 0.0, 1.0]
    """

    def fit(self, X: Numbers, y: Numbers) -> Self:
        """Learns the kernel, and fits it.

        Args:
            X: The n training rows: a DataFrame, or an array of numbers with NaN for a gap.
            y: The targets, (n,) or (n, targets).

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        X = self._table(X, reset=True)
        y = np.float64(as_targets(self, X, y, is_numeric=True, multi_output=True))
        self._level, self._scale = y.mean(0), np.where(y.std(0) > 0, y.std(0), 1)
        order = check_random_state(self.random_state).permutation(X.shape[0])
        self._fit(X, (y - self._level) / self._scale, order)
        return self

    def predict(self, X: Numbers) -> np.ndarray:
        """The fitted function's values.

        Args:
            X: m rows with the columns of the training table.

        Returns:
            The predictions, (m,) or (m, targets), as `y` was.
        """
        return self._scores(X) * self._scale + self._level


class LearnedKernelClassifier(ClassifierMixin, _LearnedKernel):
    """`LearnedKernelRegressor` for labels. It fits a column of 0 and 1 for each class.

    The probabilities are a softmax of those scores, at the temperature that suits the rows that
    were set aside.

    Args:
        max_exact_rows: Past this many rows, the last fit is on up to 8,192 Nystrom centres.
        random_state: The seed that chooses the rows to set aside.

    Attributes:
        classes_: The labels, sorted.
        feature_importances_: Each column's share of the metric, (columns,).
        metric_: A `kx.metric.Learned`, on the features that `encode` gives.
        kernel_: Its kernel.
        alpha_: The weight of the penalty.

    >>> from kernax.sklearn import LearnedKernelClassifier
    >>> X = np.random.default_rng(0).uniform(0, 100, (100, 3))
    >>> LearnedKernelClassifier().fit(X, X[:, 2] > 50).predict([[0, 0, 90]]).tolist()
    [True]
    """

    def fit(self, X: Numbers, y: Labels) -> Self:
        """Learns the kernel, and fits it.

        Args:
            X: The n training rows: a DataFrame, or an array of numbers with NaN for a gap.
            y: Their labels, (n,), of at least two classes.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        X = self._table(X, reset=True)
        check_classification_targets(y := as_targets(self, X, y, is_numeric=False))
        self.classes_, codes = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) < 2:
            raise ValueError("y has only 1 class. Give rows of at least two classes.")
        columns = codes - 0.5 if count == 2 else codes[:, None] == np.arange(count)
        held, scores = self._fit(X, columns, _stratified(codes, self.random_state))
        self._sharpness = _sharpness(_by_class(scores), codes[held])
        return self

    def predict_proba(self, X: Numbers) -> np.ndarray:
        """The chance of each class.

        Args:
            X: m rows with the columns of the training table.

        Returns:
            (m, classes), in the order of `classes_`.
        """
        scores = _by_class(self._scores(X))
        return scipy.special.softmax(self._sharpness * scores, 1)  # type: ignore[no-any-return]

    def predict(self, X: Numbers) -> np.ndarray:
        """The most probable class.

        Args:
            X: m rows with the columns of the training table.

        Returns:
            Their labels, (m,).
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]  # type: ignore[no-any-return]


def _by_class(scores: np.ndarray) -> np.ndarray:
    return np.stack([-scores, scores], 1) if scores.ndim == 1 else scores


def _stratified(codes: np.ndarray, random_state: Any) -> np.ndarray:
    """A random order, in any stretch of which each class has about its share."""
    order = check_random_state(random_state).permutation(len(codes))
    order, counts = order[np.argsort(codes[order], kind="stable")], np.bincount(codes)
    places = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
    return order[np.argsort((places + 0.5) / np.repeat(counts, counts), kind="stable")]


def _sharpness(scores: np.ndarray, codes: np.ndarray) -> float:
    """As in Platt's scaling, the labels are softened, so that a clean sample gives no certainty."""
    doubt = 1 / (len(codes) + 2)
    truth = (1 - doubt) * np.eye(scores.shape[1])[codes] + doubt / scores.shape[1]

    def loss(logarithm: float) -> float:
        return -np.sum(truth * scipy.special.log_softmax(np.exp(logarithm) * scores, 1))  # type: ignore[no-any-return]

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-2, 5)).x))
