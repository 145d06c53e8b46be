"""Data sets: from a folder, bundled with scikit-learn, or generated."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.ndimage
import scipy.sparse
from sklearn import datasets


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def head(self, rows: int | None) -> Self:
        return self._replace(X=self.X[:rows], y=self.y[:rows])

    def standardised(self, columns: int | None = None) -> Self:
        """The first `columns` features at mean 0 and deviation 1 on the training rows."""
        X, X_test = self.X.copy(), self.X_test.copy()
        chosen = self.X[:, :columns].astype(np.float64)
        mean, deviation = chosen.mean(0), chosen.std(0)
        for table in (X, X_test):
            table[:, :columns] = (table[:, :columns] - mean) / np.where(deviation > 0, deviation, 1)
        return self._replace(X=X, X_test=X_test)

    def with_standard_targets(self) -> Self:
        mean, deviation = self.y.mean(), self.y.std()
        return self._replace(y=(self.y - mean) / deviation, y_test=(self.y_test - mean) / deviation)

    def one_against_rest(self, *positive: int) -> Self:
        y, y_test = (np.where(np.isin(y, positive), 1, -1) for y in (self.y, self.y_test))
        return self._replace(y=y, y_test=y_test)

    def above_the_median(self) -> Self:
        y, y_test = (np.where(y > np.median(self.y), 1, -1) for y in (self.y, self.y_test))
        return self._replace(y=y, y_test=y_test)

    def in_float64(self) -> Self:
        return type(self)(*(np.asarray(part, np.float64) for part in self))

    def rmse(self, predictions: Any) -> float:
        return float(np.sqrt(np.mean((np.asarray(predictions, np.float64) - self.y_test) ** 2)))

    def divided(self, divisor: float) -> Self:
        return self._replace(X=self.X / divisor, X_test=self.X_test / divisor)


def _open(path: Path) -> np.lib.npyio.NpzFile:
    if not path.is_file():
        raise SystemExit(f"{path} is missing. Choose other --tasks, or see docs/performance.md.")
    return np.load(path)


def load(folder: Path, name: str) -> Data:
    with _open(folder / f"{name}.npz") as file:
        X, X_test = (file[key].astype(np.float32) for key in ("X_train", "X_test"))
        return Data(X, file["y_train"], X_test, file["y_test"])


def load_sparse(folder: Path, name: str) -> Data:
    with _open(folder / "sparse" / f"{name}.npz") as file:
        X, X_test = (
            scipy.sparse.csr_matrix(
                tuple(file[f"{key}_{part}"] for part in ("data", "indices", "indptr")),
                tuple(file[f"{key}_shape"]),
                np.float32,
            )
            for key in ("X_train", "X_test")
        )
        return Data(X, file["y_train"], X_test, file["y_test"])


def _split(X: np.ndarray, y: np.ndarray) -> Data:
    test, train = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) // 5])
    X = X.astype(np.float32)
    return Data(X[train], y[train], X[test], y[test])


def shifted_digits() -> Data:
    """scikit-learn's handwritten digits, each also moved by one pixel in the eight directions.

    The split comes first, so that no test image has a copy among the training rows.
    """
    images = _split(*datasets.load_digits(return_X_y=True)).divided(16)
    moves = [(0, down, right) for down in (0, -1, 1) for right in (0, -1, 1)]

    def shifted(X: np.ndarray) -> np.ndarray:
        squares = X.reshape(-1, 8, 8)
        return np.vstack([scipy.ndimage.shift(squares, m, order=0).reshape(-1, 64) for m in moves])

    y, y_test = np.tile(images.y, len(moves)), np.tile(images.y_test, len(moves))
    return Data(shifted(images.X), y, shifted(images.X_test), y_test)


def generated_classes() -> Data:
    X, y = datasets.make_classification(20_000, 20, n_informative=10, flip_y=0.05, random_state=0)
    return _split(X, y).standardised().one_against_rest(1)


def generated_regression() -> Data:
    return _split(*datasets.make_friedman1(10_000, noise=1, random_state=0)).standardised()


def sine(rows: int) -> Data:
    """sin(sum(x) / sqrt(8)) plus noise of deviation 0.1, for x ~ N(0, I) in 8 dimensions."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + 20_000, 8), np.float32)
    y = np.sin(X.sum(1) / 8**0.5) + 0.1 * rng.standard_normal(len(X), np.float32)
    return Data(X[:rows], y[:rows], X[rows:], y[rows:])


def diabetes() -> Data:
    return _split(*datasets.load_diabetes(return_X_y=True)).standardised()
