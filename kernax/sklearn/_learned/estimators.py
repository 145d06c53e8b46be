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
from kernax._runtime.status import Words
from kernax.features._nystrom import Nystrom
from kernax.metric._learn import Learned, names_of, standardised
from kernax.metric._search import search, solved
from kernax.sklearn._base import as_targets, assign
from kernax.sklearn._learned.tables import RANK, Categories, Encoder
from kernax.sklearn._precision import in_float64, in_own_words
from kernax.sklearn._types import Seed

# With a given jitter no fit is repeated in float64, which on so many centres takes far longer.
_CENTRES, _JITTER = 8192, 2.0**-20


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
        if reset or self._encoder.labels is not None:
            if hasattr(X, "columns") and hasattr(X, "items"):
                return self._frame(X, reset)
            if not reset and any(isinstance(own, Categories) for own in self._encoder.columns):
                raise TypeError("X must be a DataFrame, as in the fit, which had categories.")
        return validate_data(self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan")

    def _frame(self, X: Any, reset: bool) -> Any:
        if 0 in X.shape:
            raise ValueError(f"X is empty, with shape {X.shape}. Give it a row and a column.")
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _fit(self, X: Any, y: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows that were set aside, and their scores."""
        most = whole_number(self.max_exact_rows, "max_exact_rows")
        if len(y) < 2:
            raise ValueError("X has 1 sample, so none can be set aside. Give at least two.")
        self._encoder = Encoder.of(X)
        rows, sources = self._encoder(X), self._encoder.sources
        y = y.astype(np.float32)
        found = search(rows, y, np.array([suffix != RANK for _, suffix in sources]), order)
        self.kernel_, self.alpha_ = found.best.setting.kernel(), found.best.setting.reg
        kernel: Any = self.kernel_
        if len(y) > most:
            kernel = Nystrom(kernel, rows[order[: min(most, _CENTRES)]], jitter=_JITTER)
        with in_own_words(Words("fewer rows", "max_exact_rows", "another random_state")):
            self._model = jax.device_get(solved(kernel, rows, y, self.alpha_))

        columns = names_of(self._encoder.labels, self.n_features_in_)
        names = tuple(columns[k] + suffix for k, suffix in sources)
        self.metric_ = Learned(found.metric, found.losses, standardised(found.moments, rows), names)
        places = [k for k, _ in sources]
        self.feature_importances_ = np.bincount(places, self.metric_.importances, len(columns))
        return found.held, np.concatenate(found.best.scores)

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
        feature_importances_: Each column's share of the fit's squared gradient, (columns,).
        metric_: A `kx.metric.Learned`, on the features that `encode` gives.
        kernel_: The kernel of the fit: that of `metric_`, a Laplacian, a plain RBF, or a sum.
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
        y = as_targets(self, X, y, is_numeric=True, multi_output=True).astype(np.float64)
        self._level, self._scale = y.mean(0), np.where(y.std(0) > 0, y.std(0), 1)
        order = check_random_state(self.random_state).permutation(X.shape[0])
        standard = (y - self._level) / self._scale
        self._fit(X, standard.ravel() if y.size == len(y) else standard, order)
        return self

    def predict(self, X: Numbers) -> np.ndarray:
        """The fitted function's values.

        Args:
            X: m rows with the columns of the training table.

        Returns:
            The predictions, (m,) or (m, targets), as `y` was.
        """
        return self._scores(X).reshape(-1, *self._level.shape) * self._scale + self._level


class LearnedKernelClassifier(ClassifierMixin, _LearnedKernel):
    """`LearnedKernelRegressor` for labels. It fits a column of 0 and 1 for each class.

    Those scores estimate the chances, which are then calibrated on the rows that were set aside.

    Args:
        max_exact_rows: Past this many rows, the last fit is on up to 8,192 Nystrom centres.
        random_state: The seed that chooses the rows to set aside.

    Attributes:
        classes_: The labels, sorted.
        feature_importances_: Each column's share of the fit's squared gradient, (columns,).
        metric_: A `kx.metric.Learned`, on the features that `encode` gives.
        kernel_: The kernel of the fit: that of `metric_`, a Laplacian, a plain RBF, or a sum.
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
        classes, codes = np.unique(y, return_inverse=True)
        if (count := len(classes)) < 2:
            raise ValueError("y has only 1 class. Give rows of at least two classes.")
        columns = codes if count == 2 else codes[:, None] == np.arange(count)
        held, scores = self._fit(X, columns, _stratified(codes, self.random_state))
        self.classes_, self._link = classes, _fitted_link(scores, codes[held])
        return self

    def predict_proba(self, X: Numbers) -> np.ndarray:
        """The chance of each class.

        Args:
            X: m rows with the columns of the training table.

        Returns:
            (m, classes), in the order of `classes_`.
        """
        return np.exp(_log_chances(self._scores(X), self._link))

    def predict(self, X: Numbers) -> np.ndarray:
        """The most probable class.

        Args:
            X: m rows with the columns of the training table.

        Returns:
            Their labels, (m,).
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]  # type: ignore[no-any-return]


def _stratified(codes: np.ndarray, random_state: Any) -> np.ndarray:
    """A random order, in any stretch of which each class has about its share."""
    order = check_random_state(random_state).permutation(len(codes))
    order = order[np.argsort(codes[order], kind="stable")]
    places = np.concatenate([(np.arange(count) + 0.5) / count for count in np.bincount(codes)])
    return order[np.argsort(places, kind="stable")]


def _log_chances(scores: np.ndarray, link: np.ndarray) -> np.ndarray:
    """Each score is made positive by a softplus of some width, and raised to some power."""
    power, width = np.exp(link)
    scores = np.stack([1 - scores, scores], 1) if scores.ndim == 1 else scores
    positive = np.logaddexp(0, np.maximum(np.float64(scores) / width, -500))
    return scipy.special.log_softmax(power * np.log(positive), 1)  # type: ignore[no-any-return]


def _fitted_link(scores: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """As in Platt's scaling, the labels are softened, so that a clean sample gives no certainty."""
    doubt = 1 / (len(codes) + 2)

    def loss(link: np.ndarray) -> float:
        logs = _log_chances(scores, link)
        return -(1 - doubt) * logs[np.arange(len(codes)), codes].mean() - doubt * logs.mean()  # type: ignore[no-any-return]

    bounds = np.log([[0.1, 100], [1e-3, 1]])
    return scipy.optimize.minimize(loss, np.log([1, 0.05]), bounds=bounds).x  # type: ignore[no-any-return]
