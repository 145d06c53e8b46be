"""What the estimators share: checked input, and the fitted function."""

import dataclasses
from typing import Any

import jax
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from kernax import strings
from kernax._data.ragged import Ragged
from kernax._kernels.base import Kernel
from kernax.sklearn._kernels import Objects, resolve
from kernax.sklearn._rows import Scorer, View

FLOATS = np.float64, np.float32


class KernelEstimator(BaseEstimator):
    _scorer: Scorer
    _balances_weights = True
    """Whether "balanced" counts a row by its weight. In scikit-learn's SVMs it does not."""

    @property
    def model_(self) -> Any:
        """The differentiable model underneath."""
        check_is_fitted(self)
        return self._scorer.model()

    @property
    def _kernel(self) -> Any:
        return self.kernel

    def _rows(self, X: Any, *, reset: bool, min_rows: int = 1) -> Any:
        encoded: Ragged | Objects | None = None
        if isinstance(self._kernel, Kernel):
            encoded = _encoded(X)
        elif callable(self._kernel) and not hasattr(self, "kernel_params"):
            # Queries go the way of the training rows, which is not plain from one of them alone.
            is_table = _is_table_of_floats(X) if reset else hasattr(self, "n_features_in_")
            encoded = None if is_table else Objects(X)
        if encoded is None:
            options = {"accept_sparse": "csr", "dtype": FLOATS, "ensure_min_samples": min_rows}
            return validate_data(self, X, reset=reset, **options)
        for name in ("n_features_in_", "feature_names_in_") if reset else ():
            self.__dict__.pop(name, None)
        return encoded

    def _training(self, X: Any) -> tuple[Any, View]:
        X = self._rows(X, reset=True)
        return X, self._view(self._kernel, X)

    def _view(self, kernel: Any, X: Any) -> View:
        return View.of(resolve(self, kernel, X), X)

    def _classes(self, X: Any, y: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray]:
        """Sets `classes_`, without those of no weight. Returns each row's class and weight."""
        y = as_targets(self, X, y, is_numeric=False)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        weights = as_weights(sample_weight, len(y))
        by_class = compute_class_weight(self.class_weight, classes=classes, y=y)
        if isinstance(self.class_weight, str) and self._balances_weights:
            totals = np.bincount(codes, weights)
            by_class = totals[totals > 0].mean() / np.where(totals > 0, totals, np.inf)
        weights = weights * by_class[codes]
        is_kept = np.bincount(codes, weights != 0) > 0
        if is_kept.sum() < 2:
            raise ValueError(
                f"y has only {is_kept.sum()} class among the rows of positive weight. "
                "Give rows of at least two classes."
            )
        self.classes_, self.class_weight_ = classes[is_kept], by_class[is_kept]
        return np.maximum(np.cumsum(is_kept) - 1, 0)[codes], weights

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._scorer(self._rows(X, reset=False))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_scorer")

    def __sklearn_tags__(self) -> Any:
        tags, kernel = super().__sklearn_tags__(), self._kernel
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = isinstance(kernel, str) and kernel.startswith("precomputed")
        return tags


def _is_table_of_floats(X: Any) -> bool:
    """Or one that becomes so. An array of integers does not, since they may be indices."""
    if isinstance(X, np.ndarray) or scipy.sparse.issparse(X):
        return X.ndim == 2 and (X.dtype.kind == "f" or scipy.sparse.issparse(X))
    try:
        table = np.asarray(X)
    except ValueError:  # its rows differ in length
        return False
    return table.ndim == 2 and table.dtype.kind in "biuf"


def _encoded(X: Any) -> Ragged | None:
    """Strings go by characters, and lists of strings by words."""
    if isinstance(X, Ragged):
        return X
    if not (isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1):
        return None
    first = next(iter(X), None)
    if isinstance(first, str):
        return strings.encode(X)
    if isinstance(first, list | tuple) and any(isinstance(word, str) for row in X for word in row):
        return strings.encode(X, by="words")
    return None


def as_targets(
    estimator: Any, X: Any, y: Any, *, is_numeric: bool, multi_output: bool = False
) -> Any:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if hasattr(y, "isna") and np.any(y.isna()):
        raise ValueError("y contains NaN or another missing value. Drop those rows.")
    # Without X, this would forget the names of the features.
    y = validate_data(BaseEstimator(), y=y, multi_output=multi_output, y_numeric=is_numeric)
    check_consistent_length(np.empty(X.shape[0]), y)
    return check_array(y, dtype=FLOATS, ensure_2d=False, input_name="y") if is_numeric else y


def as_weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(rows, 1.0 if sample_weight is None else sample_weight)
    weights = check_array(
        sample_weight, dtype=np.float64, ensure_2d=False, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}. Give it the shape ({rows},).")
    if weights.min() < 0 or not weights.any():
        raise ValueError(
            "sample_weight must not be negative or all zero. Use 0 to leave a row out."
        )
    return weights


def as_key(random_state: Any) -> jax.Array:
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


def side_by_side(solutions: list[Any]) -> Any:
    """Solutions on the host, as one with a column for each."""
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves, -1), *solutions)
    return dataclasses.replace(stacked, status=np.asarray(stacked.status.max()))


def assign(estimator: Any, arguments: dict[str, Any]) -> None:
    """Keeps the `locals()` of a constructor as they are, which is all that it may do."""
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})
