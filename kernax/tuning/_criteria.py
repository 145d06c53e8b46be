"""Criteria that fit a model and judge it on rows that it has not seen."""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.arguments import require_finite, show
from kernax._data.batches import Batch
from kernax._data.padding import can_pad, resized
from kernax._data.types import KernelLike, Key, Numbers, Rows, Scalar
from kernax._fitting.finishing import may_finish, takes_float64
from kernax._fitting.many import map_problems, report_worst
from kernax._fitting.setup import Inputs, as_model
from kernax._kernels.functions import as_kernel
from kernax._kernels.origin import less_shift
from kernax._losses.base import Loss
from kernax._problem import checks
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant
from kernax._runtime.float64 import in_float64, narrowed, widened
from kernax._runtime.programs import check
from kernax._runtime.status import Status
from kernax._runtime.tracing import concrete, known_false, size_class
from kernax._solvers.base import Solver
from kernax._solvers.choice import choose_solver, dense_rows
from kernax.tuning import _offsets as offsets
from kernax.tuning._offsets import Metric
from kernax.tuning._training import Fit, Training, mean_metric, takes_padding


class Criterion(eqx.Module):
    _training: Training

    def __call__(self, kernel: KernelLike, reg: Scalar) -> Array:
        """Evaluates the criterion.

        Args:
            kernel: A `Kernel`, or any function k(x, z) of two examples.
            reg: The weight of the penalty.

        Returns:
            A scalar, of which less is better. It has derivatives in both arguments.
        """
        return self._for_kernel(kernel)._evaluate(kernel, reg, None)[0]

    def _for_kernel(self, kernel: Any, **changes: Any) -> Self:
        """Ready to `_evaluate` kernels of this structure, with `changes` to its options."""
        seen = offsets.seen_by(kernel, self)
        training = seen._training.tamed(kernel)._replace(**changes)
        return eqx.tree_at(lambda own: own._training, seen, training)  # type: ignore[no-any-return]

    @abc.abstractmethod
    def _evaluate(self, kernel: Any, reg: Any, warm_start: Any) -> tuple[Array, Array, Any]:
        """The value, the worst status, and the next warm start."""

    def _cold_start(self) -> Any:
        return None

    def _needs_float64(self, kernel: Any, status: Array) -> bool:
        """Whether `status` is known, and one that more digits may mend, and it can have them."""
        if concrete(status) not in (Status.STALLED, Status.BREAKDOWN):
            return False
        inputs = Inputs(as_kernel(kernel), self._training.X, ())
        options = {"solver": self._training.solver, "mode": self._training.mode}
        return may_finish(inputs, options) and takes_float64(inputs)

    def _in_float64(self, kernel: Any, reg: Any, warm_start: Any) -> tuple[Array, Array, Any]:
        """`_evaluate` with more digits. It still takes and gives float32."""

        def evaluate(own: Criterion, *given: Any) -> tuple[Array, Array, Any]:
            return narrowed(widened(own)._evaluate(*widened(given)))

        return in_float64(evaluate, self, as_kernel(kernel), reg, warm_start)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({show(self._training.rows)} rows, {self._training.loss!r})"


@check
def _are_signs(y: Array) -> Array:
    return xp.all(xp.abs(y) == 1)


class HoldOut(Criterion):
    """The mean loss on validation rows, of a fit to the training rows.

    Call it with (kernel, reg), or give it to `tune`.

    Args:
        X: The n training rows.
        y: Their targets, (n,), or for the squared loss also (n, targets).
        X_valid: The m validation rows.
        y_valid: Their targets, (m,) or (m, targets).
        loss: The loss of the fit. None means `Squared()`.
        metric: A differentiable function of (y, f), entry by entry. None means the loss.
        weights: One for each row of `X`, (n,). 0 deletes a row. None means all 1.
        fit_intercept: Whether to add an unpenalised constant. None adds one unless the loss is
            `Squared()`.
        solver: A `Solver`. None picks one, as `fit` does.
        key: A random key for a solver that needs one. None means a fixed seed.
        mode: The Gram operator, as in `gram_operator`.
        keep_unconverged: Whether a fit under `jit` or `vmap` that ends far from the optimum keeps
            its last iterate. Otherwise it gives NaN.

    Raises:
        ValueError: If an argument has a wrong shape or value.

    >>> criterion = kx.tuning.HoldOut([[1.0], [1.0]], [3, 3], [[1.0]], [3])
    >>> print(f"{criterion(kx.Linear(), 1.0):.2f}")
    0.50
    """

    _X_valid: Batch
    _y_valid: Array
    _is_real: Array
    _metric: Metric

    def __init__(
        self,
        X: Rows,
        y: Numbers,
        X_valid: Rows,
        y_valid: Numbers,
        loss: Loss | None = None,
        *,
        metric: Metric | None = None,
        weights: Numbers | None = None,
        fit_intercept: bool | None = None,
        solver: Solver | None = None,
        key: Key | None = None,
        mode: str = "auto",
        keep_unconverged: bool = False,
    ) -> None:
        self._training = training = Training(
            X, y, loss, None, weights, fit_intercept, solver, key, mode, keep_unconverged
        )
        self._X_valid = offsets.as_rows(X_valid, "X_valid", training.shift, training.fit_intercept)
        sides = offsets.one_way(self._X_valid), offsets.one_way(training.X)
        batches.require_same_examples(*sides, ("X_valid", "X"))
        if training.level is not None:
            y_valid = less_shift(y_valid, training.level, "y_valid")
        shape = batches.size(self._X_valid), *training.y.shape[1:]
        self._y_valid = checks.as_shaped(y_valid, "y_valid", shape, training.y.dtype)
        require_finite(self._X_valid, "X_valid")
        require_finite(self._y_valid, "y_valid")
        if training.loss.takes_labels and known_false(_are_signs(constant(self._y_valid))):
            raise ValueError("y_valid must hold the labels -1 and +1. Recode it like y.")
        self._metric = training.metric(metric)
        is_padded = takes_padding(metric) and can_pad(self._X_valid, self._y_valid)
        size = size_class(shape[0]) if is_padded else shape[0]
        self._is_real = jax.device_put(np.arange(size) < shape[0])
        self._X_valid = resized(self._X_valid, size, repeats=True)
        self._y_valid = resized(self._y_valid, size, repeats=True)

    def _cold_start(self) -> Array:
        return jnp.zeros_like(self._training.y)

    def _evaluate(self, kernel: Any, reg: Any, warm_start: Any) -> tuple[Array, Array, Any]:
        training = self._training
        rows = dense_rows(training.solver, training.loss)
        inputs, fit = training.fit(kernel, reg, dense_rows=rows)
        solution = fit.solve(choose_solver(fit.problem, training.solver, reg), warm_start)
        f = as_model(inputs.kernel, inputs.X, solution)(self._X_valid)
        value = mean_metric(self._metric, self._y_valid, f, self._is_real.astype(f.dtype))
        return value, solution.status, solution.coef


class KFold(Criterion):
    """The mean over folds of the mean loss on the fold that was left out of the fit.

    Call it with (kernel, reg), or give it to `tune`.

    Args:
        X: The n rows.
        y: The targets, (n,), or for the squared loss also (n, targets).
        loss: The loss of the fits. None means `Squared()`.
        folds: Their number, or a fold number for each row, (n,). A number deals the rows out in a
            fixed random order, and each class evenly.
        metric: A differentiable function of (y, f), entry by entry. None means the loss.
        weights: One for each row, (n,), in the fits and in each fold's mean. None means all 1.
        fit_intercept: Whether to add an unpenalised constant. None adds one unless the loss is
            `Squared()`.
        solver: A `Solver`. None picks one, as `fit` does.
        key: A random key for a solver that needs one. None means a fixed seed.
        mode: The Gram operator, as in `gram_operator`.
        keep_unconverged: Whether a fit under `jit` or `vmap` that ends far from the optimum keeps
            its last iterate. Otherwise it gives NaN.

    Raises:
        ValueError: If an argument has a wrong shape or value.

    >>> criterion = kx.tuning.KFold([[1.0], [1.0]], [2, 2], folds=2)
    >>> print(f"{criterion(kx.Linear(), 1.0):.2f}")
    0.50
    """

    _folds: Array
    _metric: Metric

    def __init__(
        self,
        X: Rows,
        y: Numbers,
        loss: Loss | None = None,
        *,
        folds: int | Numbers = 5,
        metric: Metric | None = None,
        weights: Numbers | None = None,
        fit_intercept: bool | None = None,
        solver: Solver | None = None,
        key: Key | None = None,
        mode: str = "auto",
        keep_unconverged: bool = False,
    ) -> None:
        self._training = Training(
            X, y, loss, metric, weights, fit_intercept, solver, key, mode, keep_unconverged
        )
        self._folds = self._training.folds(folds)
        self._metric = self._training.metric(metric)

    def _cold_start(self) -> Array:
        y = self._training.y
        return jnp.zeros((len(self._folds), *y.shape), y.dtype)

    def _evaluate(self, kernel: Any, reg: Any, warm_start: Any) -> tuple[Array, Array, Any]:
        _, fit = self._training.fit(kernel, reg, self._metric)
        solver = choose_solver(fit.problem, self._training.solver, reg)
        require_valid_folds(fit.problem, solver, self._folds)
        shared, by_fold = (fit, self._metric), (self._folds, warm_start)
        values, solutions = map_problems(_one_fold, solver, shared, by_fold)
        report_worst(solver, fit.problem, fit.problem.reg, solutions)
        return jnp.mean(values), jnp.max(solutions.status), solutions.coef


def _one_fold(solver: Solver, shared: tuple[Fit, Metric], own: Any) -> tuple[Array, Solution]:
    (fit, metric), (fold, start) = shared, own
    solution = fit.without(fold).solve(solver, start)
    return fit.on_fold(metric, fold, solution)[0], solution


def require_valid_folds(problem: Problem, solver: Solver, folds: Array) -> None:
    """Names a wrong value, which inside the compiled program would only give a status."""
    if isinstance(folds, jax.core.Tracer):
        return
    checks.require_valid(problem, None, takes_hard_margin=solver._takes_hard_margin)
    if (weights := concrete(problem.weights)) is None:
        return
    if not np.any(np.asarray(folds) & (weights > 0)[None], 1).all():
        raise ValueError("A fold has no row of positive weight. Use fewer folds, or other ones.")
    for number, fold in enumerate(np.asarray(folds)):
        try:
            left: Any = np.where(fold, 0, weights)
            checks.require_valid(problem._replace(weights=left), None)
        except ValueError as error:
            raise ValueError(f"Without fold {number} of folds: {error}") from error
