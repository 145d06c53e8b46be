"""Training data and the options of a fit, waiting for a kernel and a `reg`."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.arguments import as_floats, as_numbers, whole_number
from kernax._data.batches import Batch
from kernax._data.padding import can_pad, resized
from kernax._data.parametric import is_built_in
from kernax._fitting.setup import Inputs, checked_inputs
from kernax._fitting.solve import solve_problem
from kernax._kernels.functions import as_kernel
from kernax._kernels.origin import less_shift
from kernax._losses.base import Loss
from kernax._losses.piecewise import Squared
from kernax._operators.build import build_operator
from kernax._problem import checks
from kernax._problem.arguments import make_problem
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution, fitted_scores
from kernax._problem.unused_rows import with_tame_rows
from kernax._runtime.arrays import Record, xp
from kernax._runtime.derivatives import constant, is_eager
from kernax._runtime.programs import check, program, to_device
from kernax._runtime.status import Valid, nan_unless
from kernax._runtime.tracing import concrete, is_traced, size_class
from kernax._solvers.base import Solver, as_solver
from kernax.tuning import _offsets as offsets
from kernax.tuning._offsets import Metric

# On more rows, the cubic cost of padding a ridge problem would show in every later call.
_MOST_PADDED_FOR_RIDGE = 1024


def takes_padding(metric: Metric | None) -> bool:
    """A user's own may read all of y, or hold an array with an entry for each row."""
    return metric is None or is_built_in(type(metric))


class Fit(Record):
    """A problem, and all but the solver and the start that its solves need."""

    problem: Problem
    key: Array | None
    validity: tuple[Valid, ...]
    withholds: bool
    """Whether a far result must be NaN, since the caller's `jit` or `vmap` hides its status."""

    def solve(self, solver: Solver, start: Any) -> Solution:
        return solve_problem(
            self.problem, solver, self.key, start, False, self.validity, withholds=self.withholds
        )

    def changed(self, **changes: Any) -> Self:
        return self._replace(problem=self.problem._replace(**changes))

    def without(self, fold: Array) -> Self:
        return self.changed(weights=jnp.where(fold, 0, self.problem.weights))

    def on_fold(self, metric: Metric, fold: Array, solution: Solution) -> tuple[Array, Array]:
        """The metric's mean on a fold, and scores that are right on it."""
        f = fitted_scores(self.problem.gram, solution, fold)
        return mean_metric(metric, self.problem.y, f, jnp.where(fold, self.problem.weights, 0)), f


class Training(Record):
    """Eagerly it is padded to a size class with rows of weight 0, so near sizes share programs."""

    X: Batch
    y: Array
    shift: Array | None
    """What is taken off the rows, for a kernel that allows it."""
    level: Array | None
    """What has been taken off y, where an intercept can absorb it. Both are in two parts."""
    loss: Loss
    weights: Array
    fit_intercept: bool
    solver: Solver | None
    key: Array | None
    mode: str
    keep_unconverged: bool
    rows: np.ndarray
    """The number of real rows. As an array, it is no part of a program's identity."""

    def __init__(
        self,
        X: Any,
        y: Any,
        loss: Loss | None,
        metric: Metric | None = None,
        /,
        weights: Any = None,
        fit_intercept: bool | None = None,
        solver: Solver | None = None,
        key: Array | None = None,
        mode: str = "auto",
        keep_unconverged: bool = False,
        kernel: Any = None,
    ) -> None:
        self.loss = Squared() if loss is None else loss
        as_in_recipes = not isinstance(self.loss, Squared)
        self.fit_intercept = as_in_recipes if fit_intercept is None else fit_intercept
        is_centred = self.fit_intercept is True
        self.shift = offsets.shift_of(X, weights, kernel, is_centred)
        self.X = offsets.as_rows(X, "X", self.shift, is_centred)
        rows, dtype = batches.size(self.X), batches.dtype_of(self.X)
        self.y = checks.as_targets(y, self.loss, rows, dtype)
        may_move = is_centred and offsets.is_of_residual(self.loss) and dtype == np.float32
        self.level = offsets.level_of(y, weights) if may_move else None
        if self.level is not None:
            self.y = as_floats(less_shift(y, self.level, "y"), "y", dtype)
        weights = np.ones(rows) if weights is None else weights
        self.weights = checks.as_shaped(weights, "weights", (rows,), dtype)
        self.keep_unconverged = keep_unconverged
        self.solver = None if solver is None else as_solver(solver)
        self.key, self.mode, self.rows = key, mode, np.array(rows, np.int32)
        if takes_padding(metric) and (size := self._padded_size()) > rows:
            self.X, self.y = (resized(part, size, repeats=True) for part in (self.X, self.y))
            self.weights = resized(self.weights, size)

    def _padded_size(self) -> int:
        rows, solver = len(self.y), self.solver
        is_able = solver is None or (is_built_in(type(solver)) and solver._takes_padding)
        is_dear = isinstance(self.loss, Squared) and rows > _MOST_PADDED_FOR_RIDGE
        has_key = self.key is not None  # which must draw the same rows as it does under `jit`
        if is_dear or has_key or not (is_able and can_pad(self.X, self.y, self.weights)):
            return rows
        # More rows than features would change which of the two a solver takes as its unknowns.
        width = batches.example_size(offsets.one_way(self.X))
        return min(size_class(rows), width) if rows <= width else size_class(rows)

    def tamed(self, kernel: Any) -> Self:
        """With no row of weight 0 that would break a fit. It comes after `seen_by`."""
        weights = concrete(self.weights)
        if weights is not None and weights[: concrete(self.rows)].all():
            return self
        return self._replace(X=with_tame_rows(as_kernel(kernel), self.X, self.weights))

    def metric(self, given: Metric | None) -> Metric:
        return offsets.at_level(self.loss if given is None else given, self.level)

    def fit(
        self, kernel: Any, reg: Any, *others: Any, dense_rows: float = np.inf
    ) -> tuple[Inputs, Fit]:
        """By default the Gram matrix is stored if it fits, since many solves will share it.

        `others` enter the same program, so they too hide its status if they are traced.
        """
        inputs = checked_inputs(kernel, self.X)
        gram = build_operator(inputs.kernel, (inputs.X,), self.mode, dense_rows=dense_rows)
        problem = make_problem(gram, self.y, self.loss, reg, self.weights, self.fit_intercept)
        withholds = not self.keep_unconverged and not is_eager((self, problem, others))
        return inputs, Fit(problem, self.key, inputs.validity, withholds)

    def folds(self, folds: Any) -> Array:
        """A mask of each fold's rows. A count of folds deals each class out at random."""
        rows, spare = int(self.rows), (0, len(self.y) - int(self.rows))
        if np.ndim(folds) == 0:
            count = whole_number(folds, "folds", least=2)
            if count > rows:
                raise ValueError(f"folds is {count}, but X has {rows} rows. Use fewer folds.")
            noise = np.random.default_rng(0).permutation(rows).astype(np.int32)
            noise = np.pad(noise, spare, constant_values=-1)
            classes, weights = constant((self.y if self.loss.takes_labels else None, self.weights))
            return to_device(_dealt(count, noise, classes, weights))
        known = concrete(as_numbers(folds, "folds"))
        if known is None or known.shape != (rows,) or len(np.unique(known)) < 2:
            raise ValueError(
                f"folds must be a count, or a fold number for each of the {rows} rows that is "
                f"known outside jit and has at least two values, got shape {np.shape(folds)}."
            )
        return jax.device_put(np.pad(known[None] == np.unique(known)[:, None], ((0, 0), spare)))


@check
def _dealt(count: int, noise: Any, classes: Array | None, weights: Array) -> Array:
    """The noise is negative in a row that only pads."""
    keys = noise, *([] if classes is None else [classes]), weights == 0, noise < 0
    place = xp.argsort(xp.lexsort(keys))
    return (place[None] % count == xp.arange(count)[:, None]) & (noise >= 0)[None]


def mean_metric(metric: Metric, y: Array, f: Array, weights: Array) -> Array:
    """The weighted mean over the rows, and the plain mean over the targets."""
    # The metric may have no derivative at the target of a row of weight 0.
    is_used = (weights > 0).reshape(-1, *[1] * (f.ndim - 1)) if is_traced(f) else None
    values = metric(y, f if is_used is None else jnp.where(is_used, f, constant(f)))
    if jnp.shape(values) != y.shape:
        raise ValueError(
            f"metric must return a value for each score, of shape {y.shape}, got "
            f"{jnp.shape(values)}. Leave out the sum or the mean."
        )
    return _weighted_mean(values, f, weights)


@program
def _weighted_mean(values: Array, f: Array, weights: Array) -> Array:
    by_row = jnp.mean(values.astype(f.dtype).reshape(len(f), -1), 1)
    mean = jnp.sum(jnp.where(weights > 0, weights * by_row, 0)) / jnp.sum(weights)
    return nan_unless(~jnp.any(jnp.isnan(f)), mean)
