"""The primal value, the dual value and the gap of any candidate. Every solver's come from here."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from kernax._data.arguments import as_floats, require_finite, show
from kernax._data.types import Numbers, Scalar
from kernax._fitting.model import Model
from kernax._losses.base import Loss
from kernax._operators.base import Gram
from kernax._problem import certificate, checks
from kernax._problem.arguments import as_operator, make_problem
from kernax._problem.certificate import Candidate
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution
from kernax._runtime.programs import program
from kernax._runtime.tracing import known_false


def primal_value(
    gram: Gram | Numbers,
    y: Numbers,
    loss: Loss,
    candidate: Model | Solution | Numbers,
    *,
    reg: Scalar,
    weights: Numbers | None = None,
    intercept: Numbers | None = None,
) -> Array:
    """sum_i w_i loss(y_i, f_i) + (reg / 2) coef' K coef, where f = K coef + intercept.

    Args:
        gram: The symmetric matrix K, (n, n), or an operator from `gram_operator(kernel, X)`.
        y: The targets, (n,) or (n, targets).
        loss: A `Loss`.
        candidate: A `Model`, a `Solution`, or a `coef` with the shape of `y`.
        reg: The weight of the penalty.
        weights: The w_i, (n,). None means 1 for each row.
        intercept: A scalar, or (targets,). None means the candidate's own, or 0 if it has none.

    Returns:
        The objective of `fit` at the candidate, a scalar.

    Raises:
        ValueError: If an argument has a wrong shape or value.

    >>> float(kx.primal_value(jnp.eye(2), [2, 4], kx.Squared(), [1, 1], reg=1))
    6.0
    """
    problem, validity = _problem(gram, y, loss, reg, weights, False)
    start, intercept = _parts(problem, candidate, intercept)
    validity += checks.require_valid(problem, (start, intercept), init_name="candidate")
    return _or_nan(_primal_value(problem, start, intercept), validity)


def dual_value(
    gram: Gram | Numbers,
    y: Numbers,
    loss: Loss,
    candidate: Model | Solution | Numbers,
    *,
    reg: Scalar,
    weights: Numbers | None = None,
    fit_intercept: bool = False,
) -> Array:
    """-sum_i w_i conjugate(y_i, -reg a_i / w_i) - (reg / 2) a' K a: a lower bound on the optimum.

    `a` is the feasible point nearest to the candidate's `coef`.

    Args:
        gram: The symmetric matrix K, (n, n), or an operator from `gram_operator(kernel, X)`.
        y: The targets, (n,) or (n, targets).
        loss: A `Loss`.
        candidate: A `Model`, a `Solution`, or a `coef` with the shape of `y`.
        reg: The weight of the penalty.
        weights: The w_i, (n,). None means 1 for each row.
        fit_intercept: Whether the problem has an intercept, so that `a` must sum to 0.

    Returns:
        The value of the dual at `a`, a scalar.

    Raises:
        ValueError: If an argument has a wrong shape or value.

    >>> float(kx.dual_value(jnp.eye(2), [2, 4], kx.Squared(), [1, 1], reg=1))
    4.0
    """
    problem, validity = _problem(gram, y, loss, reg, weights, fit_intercept)
    coef, _ = checks.as_start(candidate, problem, "candidate")
    validity += checks.require_valid(problem, coef, init_name="candidate")
    return _or_nan(_dual_value(problem, coef), validity)


def duality_gap(
    gram: Gram | Numbers,
    y: Numbers,
    loss: Loss,
    candidate: Model | Solution | Numbers,
    *,
    reg: Scalar,
    weights: Numbers | None = None,
    fit_intercept: bool = False,
    intercept: Numbers | None = None,
    dual: Model | Solution | Numbers | None = None,
) -> Array:
    """`primal_value` minus `dual_value`: a bound on how far the objective is above its optimum.

    It is summed from terms that are each at least 0, so it keeps its digits when it is small.

    Args:
        gram: The symmetric matrix K, (n, n), or an operator from `gram_operator(kernel, X)`.
        y: The targets, (n,) or (n, targets).
        loss: A `Loss`.
        candidate: A `Model`, a `Solution`, or a `coef` with the shape of `y`.
        reg: The weight of the penalty.
        weights: The w_i, (n,). None means 1 for each row.
        fit_intercept: Whether the problem has an intercept.
        intercept: A scalar, or (targets,). None means the candidate's own, or 0 if it has none.
        dual: The candidate for `dual_value`. None means `candidate`.

    Returns:
        The gap, a scalar.

    Raises:
        ValueError: If an argument has a wrong shape or value, or the intercept is not 0 and
            `fit_intercept` is False.

    >>> float(kx.duality_gap(jnp.eye(2), [2, 4], kx.Squared(), [1, 1], reg=1))
    2.0
    """
    problem, validity = _problem(gram, y, loss, reg, weights, fit_intercept)
    start, intercept = _parts(problem, candidate, intercept)
    dual = start[0] if dual is None else checks.as_start(dual, problem, "dual")[0]
    is_allowed = jnp.all(intercept == 0) | fit_intercept
    validity += checks.require_valid(problem, (start, intercept), init_name="candidate")
    validity += is_allowed, require_finite(dual, "dual")
    if known_false(is_allowed):
        raise ValueError(
            f"The candidate has the intercept {show(intercept)}, but fit_intercept is False. "
            "Pass fit_intercept=True."
        )
    return _or_nan(_gap(problem, start, intercept, dual), validity)


def primal_weights(gram: Gram, coef: Numbers) -> Array:
    """F' coef: the weights on the features F that a dual point stands for.

    Args:
        gram: An operator from `gram_operator`, for a kernel with features.
        coef: The coefficients, (n,) or (n, targets).

    Returns:
        The weights, (features,) or (features, targets).

    Raises:
        TypeError: If the operator has no features.
        ValueError: If `coef` has a wrong shape or is not finite.

    >>> kx.primal_weights(kx.gram_operator(kx.Linear(), [[1, 0], [1, 2]]), [3, -1]).tolist()
    [2.0, -2.0]
    """
    if not getattr(gram, "has_features", False):
        raise TypeError(
            f"gram must hold features, got {type(gram).__name__}. Build it as "
            "gram_operator(kernel, X), from a kernel with features such as kx.Linear()."
        )
    coef = as_floats(coef, "coef", gram.dtype)
    coef = checks.as_shaped(coef, "coef", (gram.shape[1], *coef.shape[1:2]), gram.dtype)
    return _or_nan(gram.primal_weights(coef), (require_finite(coef, "coef"),))


def _problem(gram: Any, *arguments: Any) -> tuple[Problem, tuple[Any, ...]]:
    operator, validity = as_operator(gram)
    return make_problem(operator, *arguments), validity


def _parts(problem: Problem, candidate: Any, intercept: Any) -> tuple[Any, Array]:
    solution = getattr(candidate, "solution", candidate)
    if intercept is None and isinstance(solution, Solution):
        intercept = solution.intercept
    intercept = as_floats(0 if intercept is None else intercept, "intercept", problem.y.dtype)
    shape = problem.y.shape[1:]
    if intercept.shape not in ((), shape):
        raise ValueError(f"intercept has shape {intercept.shape}. Give one for each target.")
    return checks.as_start(solution, problem, "candidate"), jnp.broadcast_to(intercept, shape)


def _or_nan(value: Array, validity: tuple[Any, ...]) -> Array:
    return jnp.where(checks.all_hold(validity), value, jnp.nan)


def _candidate(problem: Problem, start: Any, intercept: Array) -> Candidate:
    gram, (coef, weights) = problem.gram, start
    if not gram.has_features:
        return Candidate(coef, intercept, gram @ coef)
    weights = gram.primal_weights(coef) if weights is None else weights
    return Candidate(coef, intercept, gram.scores(weights), weights)


@program
def _primal_value(problem: Problem, start: Any, intercept: Array) -> Array:
    return certificate.primal_value(problem, _candidate(problem, start, intercept))


@program
def _gap(problem: Problem, start: Any, intercept: Array, dual: Array) -> Array:
    candidate = _candidate(problem, start, intercept)
    return certificate.objective_and_gap(problem, candidate, dual)[1]


_dual_value = program(certificate.dual_value)
