"""The way from an estimator's rows to a kernax batch, and from a fit back to scores."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse

from kernax._data.arguments import float_type, on_device
from kernax._data.batches import as_batch, in_type
from kernax._data.ragged import Ragged
from kernax._data.sparse import SparseRows
from kernax._fitting.model import Model
from kernax._geometry.outcome import OVERFLOW
from kernax._kernels.base import Kernel
from kernax._kernels.dot_product import Linear
from kernax._kernels.functions import has_user_code
from kernax._kernels.lookup import Lookup
from kernax._kernels.origin import as_given, has_centres, in_two_parts, is_stationary, moved
from kernax._operators.build import gram
from kernax._problem.arguments import as_operator
from kernax._problem.solution import Solution
from kernax._runtime import device
from kernax._runtime.float64 import narrowed
from kernax.features._nystrom import with_fine_jitter
from kernax.sklearn._kernels import Objects, OnHost
from kernax.sklearn._precision import in_float64

# Sparse rows that are this narrow, and this small when dense, are faster so.
_DENSE_WIDTH, _DENSE_ENTRIES = 512, 2**26
_MOST_ASYMMETRY = 0.2


@dataclasses.dataclass(frozen=True)
class View:
    """A kernel, and the shift that keeps the digits of float64 rows when they are narrowed."""

    kernel: Kernel | OnHost
    shift: np.ndarray | None = None
    """As a `Model` holds it."""
    given: Kernel | None = None
    """The kernel before its centres moved with the rows."""

    @classmethod
    def of(cls, kernel: Kernel | OnHost, X: Any) -> Self:
        if isinstance(kernel, Kernel) and device.tuning().float64 and not has_user_code(kernel):
            kernel = with_fine_jitter(kernel)  # fits and queries of both types share the features
        is_wide = isinstance(X, np.ndarray) and X.dtype == np.float64
        if not (is_wide and isinstance(kernel, Kernel) and is_stationary(kernel)):
            return cls(kernel)
        shift = in_two_parts(np.median(X[:: len(X) // 256 + 1], 0))
        return cls(moved(kernel, shift), shift, kernel if has_centres(kernel) else None)

    def batch(self, X: Any, dtype: Any = None) -> Any:
        if isinstance(X, Ragged):
            return X
        if scipy.sparse.issparse(X):
            is_small = X.shape[1] <= _DENSE_WIDTH and X.shape[0] * X.shape[1] <= _DENSE_ENTRIES
            if self.shift is None and not is_small:
                return SparseRows.from_scipy(X.astype(dtype or X.dtype), "X")
            X = X.toarray()
        X = X if self.shift is None else X - self.shift.sum(0, np.float64)
        return X.astype(dtype or X.dtype, copy=False)

    def inputs(self, X: Any, rows: np.ndarray | None = None) -> tuple[Kernel, Any]:
        """The kernel and the batch for a fit, on all rows or on these."""
        if isinstance(self.kernel, Kernel):
            # The fit must not move these again, since primal weights belong to one origin.
            is_placed = self.shift is not None and self.kernel.has_features
            dtype = float_type(X.dtype) if is_placed else None
            return self.kernel, self.batch(X if rows is None else X[rows], dtype)
        matrix = self.values(X, X)
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(
                f"A precomputed kernel matrix X must be square, got shape {matrix.shape}. "
                "Give it a row and a column for each training row."
            )
        kept = _symmetric(matrix if rows is None else matrix[np.ix_(rows, rows)])
        return Lookup(as_operator(kept, "X")[0].dense()), (np.arange(len(kept), dtype=np.int32),)

    def matrix(self, X: Any) -> np.ndarray:
        """The Gram matrix in float64."""
        with in_float64(True):
            kernel, rows = self.inputs(X)
            matrix = np.asarray(gram(kernel, in_type(as_batch(rows, "X"), float_type())), float)
        if not np.isfinite(matrix).all():
            raise ValueError(OVERFLOW)
        return matrix

    def values(self, X: Any, Z: Any) -> np.ndarray:
        assert isinstance(self.kernel, OnHost)
        sides = (side.given if isinstance(side, Objects) else side for side in (X, Z))
        matrix = X if self.kernel.between is None else self.kernel.between(*sides)
        matrix = matrix.toarray() if scipy.sparse.issparse(matrix) else np.asarray(matrix)
        if self.kernel.between is not None and matrix.shape != (X.shape[0], Z.shape[0]):
            raise ValueError(
                f"kernel must return a matrix of shape {X.shape[0], Z.shape[0]}, got "
                f"{matrix.shape}. For a JAX function of two examples, use kx.as_kernel(fn)."
            )
        return matrix

    def solve(
        self, fit: Callable[..., Any], X: Any, y: np.ndarray, weights: np.ndarray, rows: Any = None
    ) -> Solution:
        """`fit(kernel, X, y, weights=)`, on all rows or on these."""
        chosen = slice(None) if rows is None else rows
        result = fit(*self.inputs(X, rows), y[chosen], weights=weights[chosen])
        solution = solution_of(getattr(result, "model", result))
        coef: Any = np.zeros((X.shape[0], *solution.coef.shape[1:]), solution.coef.dtype)
        coef[chosen] = solution.coef
        return solution._replace(coef=coef)

    def regress(
        self, fit: Callable[..., Any], X: Any, y: np.ndarray, weights: np.ndarray
    ) -> Solution:
        """`solve`, for a fit with an intercept, which keeps the digits of y."""
        level = np.median(y[weights > 0], 0)
        solution = self.solve(fit, X, y - level, weights)
        return solution._replace(intercept=solution.intercept + level)


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    """Averages away a small asymmetry, such as noise. A larger one is refused later."""
    rows = slice(None, None, max(len(matrix) // 64, 1))
    across, down = matrix[rows].astype(float), matrix[:, rows].T
    difference = np.linalg.norm(across - down)
    is_noisy = 1e-6 < difference / (np.linalg.norm(across) or 1) < _MOST_ASYMMETRY
    return matrix / 2 + matrix.T / 2 if is_noisy else matrix


def as_solution(coef: Any) -> Solution:
    """For coefficients that no solver of kernax's has certified."""
    unknown, zero = np.array(np.inf), np.zeros((), np.int32)
    parts: Any = np.zeros(coef.shape[1:]), unknown, unknown, unknown, zero, zero, None
    return Solution(coef, *parts)


def solution_of(model: Model) -> Solution:
    """On the host. If the fit moved the rows, the intercept is for those that were given."""
    solution, shift = jax.device_get(model.solution), model.shift
    if model._low is not None:
        high = solution.coef, solution.intercept, solution.primal_weights
        coef, intercept, weights = jax.tree.map(
            lambda *parts: np.sum(parts, 0, np.float64), high, jax.device_get(model._low)
        )
        solution = solution._replace(coef=coef, intercept=intercept, primal_weights=weights)
    if shift is None or solution.primal_weights is None:
        return solution
    with in_float64(True):
        features = np.diff([model.kernel.features(row) for row in (0 * shift, shift)], axis=0)[0]
    return solution._replace(intercept=solution.intercept - features @ solution.primal_weights)


def with_low_parts(model: Model) -> Model:
    """With the digits that it would lose to float32."""
    function = model.coef, model.intercept, model.primal_weights
    low = jax.tree.map(lambda part: np.asarray(in_two_parts(np.asarray(part))[1]), function)
    return dataclasses.replace(model, _low=low)


@dataclasses.dataclass(frozen=True)
class Scorer:
    """A fitted function on the host, where pickle keeps its digits."""

    view: View
    solution: Solution
    kept: np.ndarray
    centres: Any
    """The rows `kept` of the training data, unshifted. All of it, for a kernel on the host."""

    @classmethod
    def of(cls, view: View, X: Any, solution: Solution, kept: np.ndarray | None = None) -> Self:
        kept = np.arange(X.shape[0]) if kept is None else kept if len(kept) else np.zeros(1, int)
        centres = X[kept] if isinstance(view.kernel, Kernel) else view.kernel.between and X.copy()
        return cls(view, jax.device_get(solution), kept, centres)

    def model(self) -> Model:
        model = self.on_host()
        if self.view.given is not None:
            model = dataclasses.replace(model, kernel=as_given(self.view.given))
        if model.coef.dtype == np.float64 and getattr(self.centres, "dtype", None) == np.float32:
            # As the functions return it. Float64 rows could not be narrowed without loss.
            model = narrowed(with_low_parts(model))
        return on_device(model, "model_")

    def on_host(self, size: int | None = None, dtype_of_rows: Any = None) -> Model:
        """The model, with all of its centres or the first few."""
        kernel, solution = self.view.kernel, self.solution
        dtype = solution.coef.dtype
        if isinstance(kernel, OnHost):  # it is linear in a row of kernel values
            solution = solution._replace(primal_weights=solution.coef)
            parts: Any = np.zeros((1, len(solution.coef)), dtype), 0 * solution.coef[:1]
            return Model(Linear(), parts[0], parts[1], solution)
        centres: Any = self.view.batch(self.centres[:size], dtype_of_rows or dtype)
        coef: Any = solution.coef[self.kept[:size]]
        return Model(kernel, centres, coef, solution, _shift=self.view.shift)  # type: ignore[arg-type]

    def __call__(self, X: Any) -> np.ndarray:
        """Scores, in float64 unless the rows are float32 and the intercept is no finer."""
        dtype = getattr(X, "dtype", np.float64)
        if isinstance(self.view.kernel, OnHost):
            X = self.view.values(X, self.centres)
        is_wide = np.float64 in (getattr(X, "dtype", None), self.solution.coef.dtype)
        with in_float64(is_wide):
            size = None if self.solution.primal_weights is None else 1  # features need no centres
            is_double = self.view.shift is not None and dtype == np.float64  # so were the centres
            model = self.on_host(size, dtype if is_double else None)
            # The intercept may have more digits than the rest, so the host adds it.
            intercept = self.solution.intercept
            zero = np.zeros(np.shape(intercept), self.solution.coef.dtype)
            solution = model.solution._replace(intercept=zero)  # type: ignore[arg-type]
            model = on_device(dataclasses.replace(model, solution=solution, _shift=None), "model_")
            scores = model(self.view.batch(X))
        is_finer = intercept.dtype != self.solution.coef.dtype
        return np.asarray(np.asarray(scores) + intercept, None if is_finer else dtype)
