"""Training data and the options of a fit, waiting for a kernel and a `reg`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax import _batches as batches
from kernax._arguments import as_numbers, whole_number
from kernax._arrays import xp
from kernax._batches import Batch
from kernax._derivatives import constant
from kernax._losses.base import Loss
from kernax._losses.piecewise import Squared
from kernax._operators.build import build_operator
from kernax._padding import can_pad, resized
from kernax._parametric import is_built_in
from kernax._programs import check, program, to_device
from kernax._setup import Inputs, checked_inputs
from kernax._solvers import checks
from kernax._solvers.base import Problem, Solver
from kernax._solvers.solve import make_problem
from kernax._tracing import concrete, size_class

Metric = Callable[[Array, Array], Array]


# On more rows, the cubic cost of padding a ridge problem would show in every later call.
_MOST_PADDED_FOR_RIDGE = 1024


def takes_padding(metric: Metric | None) -> bool:
    """A user's own may read all of y, or hold an array with an entry for each row."""
    return metric is None or is_built_in(type(metric))


class Training(eqx.Module):
    """Eagerly it is padded to a size class with rows of weight 0, so near sizes share programs."""

    X: Batch
    y: Array
    loss: Loss
    weights: Array
    fit_intercept: bool
    solver: Solver | None
    key: Array | None
    mode: str
    rows: np.ndarray
    """The number of real rows. As an array, it is no part of a program's identity."""

    def __init__(
        self,
        X: Any,
        y: Any,
        loss: Loss | None,
        metric: Metric | None = None,
        /,
        *,
        weights: Any = None,
        fit_intercept: bool | None = None,
        solver: Solver | None = None,
        key: Array | None = None,
        mode: str = "auto",
    ) -> None:
        self.X, self.loss = batches.as_batch(X, "X"), Squared() if loss is None else loss
        rows, dtype = batches.size(self.X), batches.dtype_of(self.X)
        self.y = checks.as_targets(y, self.loss, rows, dtype)
        weights = np.ones(rows) if weights is None else weights
        self.weights = checks.as_shaped(weights, "weights", (rows,), dtype)
        as_in_recipes = not isinstance(self.loss, Squared)
        self.fit_intercept = as_in_recipes if fit_intercept is None else fit_intercept
        self.solver = None if solver is None else checks.as_solver(solver)
        self.key, self.mode, self.rows = key, mode, np.array(rows, np.int32)
        if takes_padding(metric) and (size := self._padded_size()) > rows:
            self.X, self.y = (resized(part, size, repeats=True) for part in (self.X, self.y))
            self.weights = resized(self.weights, size)

    def _padded_size(self) -> int:
        rows, solver = len(self.y), self.solver
        is_able = solver is None or (is_built_in(type(solver)) and solver._takes_padding)
        is_dear = isinstance(self.loss, Squared) and rows > _MOST_PADDED_FOR_RIDGE
        # A key must draw the same rows as it does under `jit`.
        if (
            is_dear
            or self.key is not None
            or not (is_able and can_pad(self.X, self.y, self.weights))
        ):
            return rows
        # More rows than features would change which of the two a solver takes as its unknowns.
        width = batches.example_size(self.X)
        return min(size_class(rows), width) if rows <= width else size_class(rows)

    def problem(
        self, kernel: Any, reg: Any, *, dense_rows: float = float("inf")
    ) -> tuple[Inputs, Problem]:
        """By default the Gram matrix is stored if it fits, since many solves will share it."""
        inputs = checked_inputs(kernel, self.X)
        gram = build_operator(inputs.kernel, (inputs.X,), self.mode, dense_rows=dense_rows)
        return inputs, make_problem(gram, self.y, self.loss, reg, self.weights, self.fit_intercept)

    def folds(self, folds: Any) -> Array:
        """A mask of each fold's rows. A count of folds deals each class out at random."""
        rows, spare = int(self.rows), (0, len(self.y) - int(self.rows))
        if np.ndim(folds) == 0:
            count = whole_number(folds, "folds", least=2)
            if count > rows:
                raise ValueError(f"folds is {count}, but X has {rows} rows. Use fewer folds.")
            noise = np.random.default_rng(0).permutation(rows).astype(np.int32)
            classes, weights = constant((self.y if self.loss.takes_labels else None, self.weights))
            return to_device(
                _dealt(count, np.pad(noise, spare, constant_values=-1), classes, weights)
            )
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


def without(problem: Problem, fold: Array) -> Problem:
    return dataclasses.replace(problem, weights=jnp.where(fold, 0, problem.weights))


def mean_metric(metric: Metric, y: Array, f: Array, weights: Array) -> Array:
    """The weighted mean over the rows, and the plain mean over the targets."""
    values = metric(y, f)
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
    return jnp.where(jnp.any(jnp.isnan(jax.lax.stop_gradient(f))), jnp.nan, mean)
