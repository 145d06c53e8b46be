"""A fitted model."""

import dataclasses
import os
from collections.abc import Hashable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.sharding import Mesh

from kernax._data import batches
from kernax._data.arguments import require_finite, whole_number
from kernax._data.batches import Batch
from kernax._data.mesh import adopted
from kernax._data.types import Examples, Numbers, Rows
from kernax._fitting.prediction import Predictor, needed_rows, nonzero_rows, predict
from kernax._kernels.base import Kernel
from kernax._kernels.functions import Function, Unrepeatable, fingerprint
from kernax._kernels.origin import for_shifted_rows, less_shift
from kernax._losses.piecewise import Hinge
from kernax._operators.build import require_in_domain
from kernax._problem.checks import as_targets
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution
from kernax._runtime import device
from kernax._runtime.arrays import rsqrt, xp
from kernax._runtime.derivatives import constant
from kernax._runtime.float64 import in_float64, joined, narrowed, widened
from kernax._runtime.programs import check, is_readable, to_device, to_host
from kernax._runtime.status import warn_caller
from kernax._runtime.tracing import concrete, known_false
from kernax._solvers.base import Accuracy, Solver


class Task(eqx.Module):
    """The rest of the problem that a model solves, for `gradient_diagnostics`."""

    y: Array
    loss: Function
    reg: Array
    weights: Array
    fit_intercept: bool = eqx.field(static=True)
    mode: str = eqx.field(static=True)
    accuracy: Accuracy = eqx.field(static=True)

    @classmethod
    def of(cls, problem: Problem, solver: Solver) -> Self:
        mode = "auto" if problem.gram.has_features else "streamed"
        data = constant((problem.y, Function(problem.loss), problem.reg, problem.weights))
        return cls(*data, problem.fit_intercept, mode, solver._accuracy)


class Model(eqx.Module):
    """f(x) = sum_i coef_i k(x, centres_i) + intercept. Call it on a batch for its scores.

    Every fit returns one. It is a pytree, so it passes through `jit`, `vmap` and `grad`.

    Attributes:
        kernel: The kernel.
        centres: The n training rows, or after `compact` the support vectors. See also `shift`.
        coef: One coefficient for each centre, (centres,) or (centres, targets).
        solution: The certificate of the fit, with a `coef` for each training row.
    """

    kernel: Kernel
    centres: Examples
    coef: Array
    solution: Solution
    _stamp: tuple[Hashable, bytes] | None = eqx.field(static=True, default=None)
    _task: Task | None = None
    _mesh: Mesh | None = eqx.field(static=True, default=None)
    _shift: Array | None = None
    """Two rows, whose sum has more digits than their type."""
    _low: tuple[Array, Array, Array | None] | None = None
    """After a fit in float64: what `coef`, `intercept` and `primal_weights` lost to float32."""

    @property
    def shift(self) -> np.ndarray | None:
        """What is taken off each row before it meets the `centres`, if they were far from 0."""
        return None if self._shift is None else np.sum(np.asarray(self._shift, np.float64), 0)

    @property
    def intercept(self) -> Array:
        """A scalar, or (targets,). Zero unless it was fitted."""
        return self.solution.intercept

    @property
    def primal_weights(self) -> Array | None:
        """If the kernel has features, these predict: features(x) @ primal_weights + intercept."""
        return self.solution.primal_weights

    @property
    def support(self) -> np.ndarray:
        """The indices of the support vectors: the training rows with a nonzero coefficient."""
        self._require_one()
        return nonzero_rows(self.solution.coef)

    def __call__(self, X: Rows) -> Array:
        """Real-valued scores for the rows of `X`, in bounded memory.

        Args:
            X: The m rows to score, of the same kind as the training rows.

        Returns:
            The scores f, (m,) or (m, targets).

        Raises:
            ValueError: If `X` is not finite, or its rows differ in shape from the training rows.
        """
        self._require_one()
        return self._scores(adopted(self._moved(X), self._mesh))

    def _moved(self, X: Any) -> Any:
        if self._shift is None:
            return X
        return less_shift(X.toarray() if scipy.sparse.issparse(X) else X, self._shift, "X")

    def _scores(self, X: Any) -> Array:
        X = batches.as_batch(X, "X")
        require_finite(X, "X")
        batches.require_same_examples(X, self.centres, ("X", "the training data"))
        require_in_domain(self.kernel, X, "X")
        version = fingerprint(self.kernel, batches.example_type(self.centres))
        fitted, now = self._stamp, stamp(version)
        if fitted and now and fitted[0] == now[0] and fitted != now:
            warn_caller(
                f"kernel {self.kernel!r} reads a variable that has changed since the fit, so these "
                "scores are not those of the fitted model. Pass it as kx.as_kernel(fn, params)."
            )
        is_finished = self._low is not None and device.tuning().float64
        if is_finished and not isinstance(version, Unrepeatable):
            return in_float64(_precise_scores, self, X)
        return predict(self._predictor(), X, self._mesh, version)

    def _predictor(self) -> Predictor:
        """With the kernel that suits `centres`."""
        kernel = for_shifted_rows(self.kernel, self._shift)
        return Predictor(kernel, self.centres, self.coef, self.primal_weights, self.intercept)

    def margin(self) -> Array:
        """1 / |f|: the distance in feature space from the boundary f = 0 to where |f| = 1.

        Returns:
            A scalar, or one for each target. The norm |f| leaves out the intercept.

        >>> model = kx.svm(kx.Linear(), [[0], [1], [5]], [-1, -1, 1], C=10)
        >>> print(f"{model.margin():.2f}", model.slacks([[2], [4]], [-1, -1]).round(2))
        2.00 [0.5 1.5]
        """
        self._require_one()
        if self.primal_weights is not None:
            return to_device(_margin(self.primal_weights, self.primal_weights, None))
        return to_device(_margin(self.coef, self._scores(self.centres), self.intercept))

    def slacks(self, X: Rows, y: Numbers) -> Array:
        """max(0, 1 - y f) for each row. Above 1, a row is on the wrong side.

        Args:
            X: The m rows to score.
            y: Their labels, (m,), each -1 or +1.

        Returns:
            The slacks, (m,).

        Raises:
            ValueError: If `y` holds other labels, or the model has several targets.
        """
        scores = self(X)
        y = as_targets(y, Hinge(), len(scores), scores.dtype)
        if scores.ndim == 1:
            slacks, are_labels = _slacks(y, scores)
            if not known_false(are_labels):
                return to_device(slacks)
        raise ValueError("y must hold the labels -1 and +1, for a model with one score a row.")

    def compact(self, size: int | None = None) -> "Model":
        """The same function, holding only its support vectors.

        Args:
            size: The number of centres to keep, which `jit` and `vmap` must know. None keeps just
                the support vectors.

        Returns:
            A `Model`. If a traced one has more support vectors than `size`, it predicts NaN.

        Raises:
            ValueError: If there are more support vectors than `size`.
            TypeError: If the model is traced and `size` is None.
        """
        self._require_one()
        rows: Any
        overflow: Any
        if size is None:
            rows, overflow = needed_rows(self.coef), False
        else:
            used = jnp.any(self.coef.reshape(len(self.coef), -1) != 0, 1)
            rows = jnp.argsort(~used, stable=True)[: whole_number(size, "size")]
            overflow = jnp.sum(used) > size
            if concrete(overflow):
                raise ValueError(
                    f"size is {size}, but there are {int(jnp.sum(used))} support vectors. "
                    "Give at least that, or None."
                )
        if size is None and batches.is_plain(self.centres) and is_readable(self):
            centres, coef = to_device(batches.take(to_host((self.centres, self.coef)), rows))
        else:
            centres = batches.own_copy(self.centres, rows)
            coef = jnp.where(overflow, jnp.nan, self.coef[rows])
        low = self._low and (self._low[0][rows], *self._low[1:])
        return dataclasses.replace(self, centres=centres, coef=coef, _task=None, _low=low)

    def _widened(self) -> "Model":
        """With all its digits, for use inside `in_float64`."""
        high = self.coef, self.intercept, self.primal_weights
        coef, intercept, weights = jax.tree.map(joined, high, self._low)
        model = widened(dataclasses.replace(self, _low=None, _stamp=None))
        solution = model.solution._replace(intercept=intercept, primal_weights=weights)
        return dataclasses.replace(model, coef=coef, solution=solution)

    def _require_one(self) -> None:
        if self.solution.status.ndim:
            raise ValueError(
                f"This is a batch of models, of shape {self.solution.status.shape}. "
                "Use jax.vmap(lambda model: model(X))(models)."
            )

    def __hash__(self) -> int:
        return id(self)  # for jax.jit(model); the default would hash the arrays

    def __repr__(self) -> str:
        return f"Model({self.kernel!r}, coef={list(self.coef.shape)}, {self.solution!r})"


def _precise_scores(model: Model, X: Batch) -> Array:
    model = model._widened()
    version = fingerprint(model.kernel, batches.example_type(model.centres))
    return narrowed(predict(model._predictor(), widened(X), None, version))


@check
def _margin(coef: Array, scores: Array, intercept: Array | None) -> Array:
    return rsqrt(xp.sum(coef * (scores if intercept is None else scores - intercept[None]), 0))


@check
def _slacks(y: Array, scores: Array) -> tuple[Array, Array]:
    is_label = xp.abs(y) == 1
    return xp.where(is_label, Hinge()(y, scores), np.nan), xp.all(is_label)


def stamp(version: Hashable) -> tuple[Hashable, bytes] | None:
    """A kernel's fingerprint, with the setting within which two can be compared."""
    setting = os.getpid(), jax.dtypes.canonicalize_dtype(np.float64)
    return (setting, version) if isinstance(version, bytes) else None
