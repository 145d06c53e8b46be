"""How far a derivative through a fit can be trusted."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from kernax._data import batches
from kernax._data.arguments import as_floats, hyperparameter
from kernax._data.types import Numbers, Scalar
from kernax._fitting.model import Model, Task
from kernax._implicit.kinks import Pieces, as_columns
from kernax._implicit.linearise import linearise
from kernax._implicit.rule import solve_scaled
from kernax._operators.build import build_operator
from kernax._operators.factored import Factored
from kernax._problem.centring import centre, uncentre
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution
from kernax._runtime import device
from kernax._runtime.derivatives import constant
from kernax._runtime.float64 import in_float64, narrowed, widened
from kernax._runtime.programs import program
from kernax._solvers.run import Solved


class GradientDiagnostics(NamedTuple):
    residual: Array
    """Of the backward linear solve, relative. Above 1e-2, or 1e-6 in float64, a gradient is NaN."""
    near_kink: Array
    """A mask of the training rows that a small change would move to another piece of the loss."""
    free: Array
    """A mask of the rows in the linear system: for an SVM, the free support vectors."""


def gradient_diagnostics(
    model: Model, cotangent: Model | Numbers, *, tol: Scalar = 1e-3
) -> GradientDiagnostics:
    """Tells how far a gradient through a fit can be trusted.

    It repeats the backward solve for a cotangent, and finds the rows near a kink of the loss.

    Args:
        model: The result of a fit, before any `compact`.
        cotangent: The gradient of your function in `model.coef`, with its shape. Or in the whole
            model, as `jax.grad(fn, allow_int=True)(model)` gives it.
        tol: What counts as near: a score's distance from a kink, relative to the largest target,
            or a free coefficient's distance from its bound, relative to the largest.

    Returns:
        A named tuple. `residual` is the relative residual of the backward solve: above 1e-2, or
        1e-6 in float64, a gradient is NaN. `near_kink`, (n,), marks the rows that a small change
        would move to another piece of the loss. `free`, (n,), marks the rows in the linear
        system, which for an SVM are the free support vectors.

    Raises:
        TypeError: If `model` is compacted, or comes from `nu_svm`, `nu_svr` or `one_class_svm`.
        ValueError: If `model` is a batch of models, or `cotangent` has a wrong shape.

    >>> model = kx.svm(kx.RBF(), [[0], [1], [3], [4]], [-1, -1, 1, 1], C=10)
    >>> report = kx.gradient_diagnostics(model, jnp.arange(4.0))
    >>> bool(report.residual < 1e-5), report.free.tolist(), bool(report.near_kink.any())
    (True, [True, True, True, True], False)
    """
    if not isinstance(model, Model) or model._task is None:
        raise TypeError(
            "model must be the result of one fit with a loss, such as kx.svm, and not a nu machine "
            f"or a compacted model, got {model!r}."
        )
    model._require_one()
    model, task = constant((model, model._task))
    if model._low is not None and device.tuning().float64:
        return in_float64(_of_finished, model, cotangent, tol)
    gram = build_operator(model._predictor().kernel, (model.centres,), task.mode, mesh=model._mesh)
    problem = Problem(gram, task.y, task.loss.fn, task.reg, task.weights, task.fit_intercept)
    parts = _as_parts(cotangent, model, gram.has_features)
    return _diagnose(problem, task, model.solution, parts, hyperparameter(tol, "tol", "positive"))


def _of_finished(model: Model, cotangent: Any, tol: Any) -> GradientDiagnostics:
    model = model._widened()
    model = dataclasses.replace(model, solution=model.solution._replace(coef=model.coef))
    return narrowed(gradient_diagnostics(model, widened(cotangent), tol=tol))


def _as_parts(cotangent: Any, model: Model, has_features: bool) -> tuple[Array, Array, Any]:
    """The cotangents of the coefficients, the intercept and the primal weights."""
    if not isinstance(cotangent, Model):
        coef = as_floats(cotangent, "cotangent", model.coef.dtype)
        if coef.shape != model.coef.shape:
            raise ValueError(
                f"cotangent has shape {coef.shape}, and model.coef has shape {model.coef.shape}. "
                "Give the gradient in model.coef, or in the whole model."
            )
        return coef, jnp.zeros_like(model.intercept), None
    coef, weights = cotangent.coef + cotangent.solution.coef, cotangent.primal_weights
    if weights is not None and not has_features:
        features = Factored.build(model._predictor().kernel, (batches.densify(model.centres),))
        coef, weights = coef + features.scores(weights), None
    return coef, cotangent.intercept, weights


@program
def _diagnose(
    problem: Problem, task: Task, solution: Solution, parts: Any, tol: Array
) -> GradientDiagnostics:
    (problem, mean), (coef, intercept, weights) = centre(problem), parts
    gram = problem.gram
    if mean is not None:
        solution = uncentre(solution, -mean)
        moved = jnp.tensordot(mean, intercept, 0, precision="highest")
        weights = -moved if weights is None else weights - moved
    if gram.has_features and solution.primal_weights is not None:
        scores = gram.scores(solution.primal_weights)
    else:
        scores = gram._precise_matmul(as_columns(solution.coef)).reshape(solution.coef.shape)
    solved, cotangent = Solved(solution, scores, True, None), (coef, intercept, weights, None)
    _, conditions = linearise(problem, solved, task.accuracy != "exact")

    def times_cotangent(unknown: Any) -> Any:
        pairs = zip(cotangent, conditions.answer(problem, unknown), strict=True)
        return sum(jnp.sum(own.ravel() * part.ravel()) for own, part in pairs if own is not None)

    right_side = jax.grad(times_cotangent)(conditions.unknown)
    _, residual = solve_scaled(conditions, problem, right_side, transposed=True)
    pieces: Pieces = conditions.pieces  # type: ignore[attr-defined]
    is_free = pieces.at_kink | (pieces.curvatures(problem) > 0)
    used, is_near = problem.weights > 0, pieces.near_kink(problem, tol.astype(scores.dtype))
    return GradientDiagnostics(residual, used & jnp.any(is_near, 1), used & jnp.any(is_free, 1))
