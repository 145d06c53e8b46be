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
from kernax._batches import Batch
from kernax._losses.base import Loss
from kernax._losses.piecewise import Squared
from kernax._operators.build import build_operator
from kernax._setup import Inputs, checked_inputs
from kernax._solvers import checks
from kernax._solvers.base import Problem, Solver
from kernax._solvers.solve import make_problem
from kernax._tracing import concrete

Metric = Callable[[Array, Array], Array]


class Training(eqx.Module):
    X: Batch
    y: Array
    loss: Loss
    weights: Array
    fit_intercept: bool
    solver: Solver | None
    key: Array | None
    mode: str

    def __init__(
        self,
        X: Any,
        y: Any,
        loss: Loss | None,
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
        self.key, self.mode = key, mode

    def problem(
        self, kernel: Any, reg: Any, *, dense_rows: float = float("inf")
    ) -> tuple[Inputs, Problem]:
        """By default the Gram matrix is stored if it fits, since many solves will share it."""
        inputs = checked_inputs(kernel, self.X)
        gram = build_operator(inputs.kernel, (inputs.X,), self.mode, dense_rows=dense_rows)
        return inputs, make_problem(gram, self.y, self.loss, reg, self.weights, self.fit_intercept)

    def folds(self, folds: Any) -> Array:
        """A mask of each fold's rows. A count of folds deals each class out at random."""
        rows = len(self.y)
        if np.ndim(folds) == 0:
            count = whole_number(folds, "folds", least=2)
            if count > rows:
                raise ValueError(f"folds is {count}, but X has {rows} rows. Use fewer folds.")
            classes = self.y if self.loss.takes_labels else jnp.zeros(rows)
            noise = np.random.default_rng(0).permutation(rows)
            place = jnp.argsort(jnp.lexsort((noise, classes, self.weights == 0)))
            return place[None] % count == jnp.arange(count)[:, None]
        known = concrete(as_numbers(folds, "folds"))
        if known is None or known.shape != (rows,) or len(np.unique(known)) < 2:
            raise ValueError(
                f"folds must be a count, or a fold number for each of the {rows} rows that is "
                f"known outside jit and has at least two values, got shape {np.shape(folds)}."
            )
        return jnp.asarray(known[None] == np.unique(known)[:, None])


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
    by_row = jnp.mean(values.astype(f.dtype).reshape(len(y), -1), 1)
    mean = jnp.sum(jnp.where(weights > 0, weights * by_row, 0)) / jnp.sum(weights)
    return jnp.where(jnp.any(jnp.isnan(jax.lax.stop_gradient(f))), jnp.nan, mean)
