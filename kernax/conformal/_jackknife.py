"""The jackknife+ for ridge, whose n fits that each lack a row have a closed form.

Ridge is linear in y: f(z) = h(z) . y and coef = P y. Without row i, the error on that row is
r_i = coef_i / P_ii, and the prediction is f(z) - h_i(z) r_i. A fit to the identity gives h and P.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.arguments import as_floats
from kernax._data.types import KernelLike, Numbers, Rows, Scalar
from kernax._fitting.finishing import may_finish, takes_float64, with_all_digits, with_model
from kernax._fitting.fit import ridge
from kernax._fitting.model import Model
from kernax._fitting.setup import Inputs
from kernax._linalg.panel_cholesky import cholesky_inverse
from kernax._operators.base import require_memory
from kernax._operators.build import build_operator
from kernax._problem.solution import Solution
from kernax._runtime.arrays import xp
from kernax._runtime.programs import check, to_device
from kernax._runtime.status import SolveError, Status
from kernax._runtime.tracing import is_traced, known_false
from kernax.conformal._ranks import around, rank_for

# K, the identity, the factor and the inverse, with their copies.
_MATRICES, _MOST_ERROR = 8, 1e-2
_FLOATS_AT_ONCE = 2**23


class Jackknife(eqx.Module):
    """A ridge model with its jackknife+ intervals. `jackknife` makes one.

    Attributes:
        model: The ridge `Model` on all n rows.
        residuals: y - f on each row, for the fit that lacks that row, (n,) or (n, targets).
    """

    model: Model
    residuals: Array
    _influence: Model

    def __call__(self, X: Rows, coverage: float = 0.9) -> tuple[Array, Array]:
        """An interval for each row, and for each target.

        Args:
            X: The m rows to predict.
            coverage: The chance at which an interval aims to hold its target, between 0 and 1.

        Returns:
            The lower and the upper ends, each (m,) or (m, targets).

        Raises:
            ValueError: If `coverage` is above n / (n + 1).
        """
        rank, centre = rank_for(coverage, len(self.residuals)), self.model(X)
        rows = batches.as_batch(self._influence._moved(X), "X")
        size = max(_FLOATS_AT_ONCE // self.residuals.size, 1)
        tiles = (batches.cut(rows, first, first + size) for first in range(0, len(centre), size))
        parts = [_ends(self._influence._scores(tile), self.residuals, rank) for tile in tiles]
        join: Any = jnp.concatenate if is_traced(parts) else np.concatenate
        return around(centre, *join(parts, 1))

    def __hash__(self) -> int:
        return id(self)  # for jax.jit(intervals); the default would hash the arrays

    def __repr__(self) -> str:
        return f"Jackknife({self.model!r})"


def jackknife(
    kernel: KernelLike, X: Rows, y: Numbers, *, reg: Scalar, fit_intercept: bool = False
) -> Jackknife:
    """Ridge, with intervals from the quantiles over i of f_i(x) +- |y_i - f_i(x_i)|.

    Here f_i is the fit without row i, so no rows are set aside for calibration. At a coverage of
    1 - a, the chance to hold a new target is at least 1 - 2 a, and usually near 1 - a. It takes
    O(n^3) time and O(n^2) memory, and O(n^2) time for each prediction.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows, at least two.
        y: The targets, (n,) or (n, targets).
        reg: The weight of the ridge penalty, above 0.
        fit_intercept: Whether the fit has an unpenalised constant.

    Returns:
        A `Jackknife`. Call it with new rows and a coverage.

    Raises:
        ValueError: If an argument has a wrong shape or value, or the rows are too many for memory.
        SolveError: If the ridge system is singular or indefinite.

    References:
        Barber, Candes, Ramdas and Tibshirani (2021), Predictive inference with the jackknife+.

    >>> band = kx.conformal.jackknife(kx.Linear(), np.ones((3, 1)), [0, 3, 6], reg=1.0)
    >>> [f"{end[0]:.1f}" for end in band([[1.0]], coverage=0.75)]
    ['-4.0', '6.0']
    """
    count = len(y) if np.ndim(y) else 0  # type: ignore[arg-type]
    if count < 2:
        raise ValueError(f"y has shape {np.shape(y)}. Give the targets of at least two rows.")
    remedy = "Fit on most of the rows, and use kx.conformal.intervals on the others."
    require_memory((count, _MATRICES * count), np.dtype(np.float64), remedy)
    model = ridge(kernel, X, y, reg=reg, fit_intercept=fit_intercept)
    influence = _influence(model, as_floats(reg, "reg", model.coef.dtype), fit_intercept)
    residuals, is_right = _left_out(model.coef, influence.coef, influence.solution.gap)
    if known_false(is_right):
        raise SolveError(
            "The ridge system is too close to singular to leave rows out. Use a larger reg, or "
            "standardise X.",
            Status.BREAKDOWN,
        )
    return Jackknife(model, to_device(residuals), influence)


def _influence(model: Model, reg: Array, fit_intercept: bool) -> Model:
    """The fit to the identity. Its products cancel, so it is in float64 wherever it can be.

    The `gap` of its solution holds its relative error.
    """

    def attempt(inputs: Inputs, reg: Array, solution: Solution) -> Model:
        matrix = build_operator(inputs.kernel, (inputs.X,), "dense").dense()
        coef, intercept, error = to_device(_inverse(matrix, reg, fit_intercept))
        solution = solution._replace(coef=coef, intercept=intercept, gap=error, primal_weights=None)
        return Model(inputs.kernel, inputs.X, coef, solution)

    inputs = Inputs(model._predictor().kernel, model.centres, ())
    if may_finish(inputs, {}) and takes_float64(inputs):
        found = with_all_digits(attempt, inputs, inputs.kernel, reg, model.solution)
    else:
        found = attempt(inputs, reg, model.solution)
    return with_model(found, kernel=model.kernel, _shift=model._shift)


@check
def _inverse(matrix: Array, reg: Array, fit_intercept: bool) -> tuple[Array, Array, Array]:
    """P, the intercept's weights on y, and an estimate of their relative error."""
    identity = xp.eye(len(matrix), dtype=matrix.dtype)
    system = matrix + reg * identity
    inverse = cholesky_inverse(lambda rows, columns: system[rows, columns], len(system))(identity)
    sizes = xp.diagonal(system)
    error = xp.finfo(matrix.dtype).eps * xp.max(sizes * xp.diagonal(inverse)) * len(matrix) ** 0.5
    sums = xp.sum(inverse, 1)
    if not fit_intercept:
        return inverse, xp.zeros_like(sums), error
    weights = sums / xp.sum(sums)
    return inverse - sums[:, None] * weights[None], weights, error


@check
def _left_out(coef: Array, inverse: Array, error: Array) -> tuple[Array, Array]:
    residuals = coef / xp.diagonal(inverse).reshape(-1, *[1] * (coef.ndim - 1))
    return xp.where(error <= _MOST_ERROR, residuals, np.nan), error <= _MOST_ERROR


@check
def _ends(influence: Array, residuals: Array, rank: int) -> Array:
    """The two ends, less the prediction of the fit on all rows."""
    moves = -influence.reshape(*influence.shape, *[1] * (residuals.ndim - 1)) * residuals[None]
    lower, upper = (xp.sort(moves + side * xp.abs(residuals)[None], 1) for side in (-1, 1))
    return xp.stack([lower[:, -rank], upper[:, rank - 1]])
