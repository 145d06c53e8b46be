"""The support vector machines in which `nu` sets the share of support vectors."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax import _batches as batches
from kernax._arguments import show
from kernax._derivatives import constant
from kernax._losses.base import Loss
from kernax._losses.piecewise import EpsilonInsensitive, Hinge
from kernax._model import Model
from kernax._operators.build import build_operator
from kernax._setup import as_model, checked_inputs
from kernax._solvers import checks, prescribed
from kernax._solvers.base import Problem, rounding
from kernax._solvers.driver import Run
from kernax._solvers.dual import Dual
from kernax._solvers.projected_gradient import ProjectedGradient
from kernax._solvers.report import report
from kernax._solvers.solution import Solution
from kernax._solvers.solve import make_problem
from kernax._solvers.working_set import WorkingSet
from kernax._status import SolveError, Status, or_nan
from kernax._tracing import concrete, known_false


def one_class_svm(kernel: Any, X: Any, *, nu: Any = 0.5, **options: Any) -> Model:
    """Scores are positive where the data is dense, and negative on at most a share `nu` of it.

    The options are `weights`, `solver`, `mode` and `progress`, as in `fit`.

    >>> model = kx.one_class_svm(kx.RBF(), [[0.0], [0.1], [0.2], [0.3]])
    >>> (model([[0.15], [3.0]]) > 0).tolist()
    [True, False]
    """
    return _fit(_one_class, kernel, X, None, EpsilonInsensitive(0), nu, 1.0, **options)


def nu_svm(kernel: Any, X: Any, y: Any, *, nu: Any = 0.5, **options: Any) -> Model:
    """A classifier for y in {-1, +1}. At most a share `nu` of the rows lies within its margin.

    >>> model = kx.nu_svm(kx.Linear(), [[0], [1], [3], [4]], [-1, -1, 1, 1], nu=0.25)
    >>> model([[0], [5]]).round(2).tolist()
    [-2.0, 3.0]
    """
    return _fit(_two_classes, kernel, X, y, Hinge(), nu, 1.0, **options)


def nu_svr(kernel: Any, X: Any, y: Any, *, nu: Any = 0.5, C: Any = 1.0, **options: Any) -> Model:
    """Support vector regression with the tube that leaves at most a share `nu` of the rows out."""
    return _fit(_tube, kernel, X, y, EpsilonInsensitive(0), nu, checks.reg_from(C), **options)


def _one_class(problem: Problem, nu: Array) -> Dual:
    upper = problem.weights[None]
    zeros = jnp.zeros_like(upper)
    unit = jnp.minimum(jnp.max(problem.row_norms()) ** 2 * jnp.max(upper), 1)
    totals = nu * jnp.sum(upper)[None]
    return Dual(
        zeros,
        zeros,
        upper,
        zeros,
        zeros.astype(jnp.int32),
        totals,
        problem.row_norms(),
        jnp.where(unit > 0, unit, 1),
    )


def _two_classes(problem: Problem, nu: Array) -> Dual:
    dual, is_negative = _one_class(problem, nu), problem.y[None] < 0
    return dataclasses.replace(
        dual,
        lower=jnp.where(is_negative, -dual.upper, 0),
        upper=jnp.where(is_negative, 0, dual.upper),
        group=is_negative.astype(jnp.int32),
        totals=jnp.hstack([dual.totals, -dual.totals]) / 2,
    )


def _tube(problem: Problem, nu: Array) -> Dual:
    dual, half = Dual.of(problem), nu * jnp.sum(problem.weights) / problem.reg / 2
    return dataclasses.replace(dual, group=dual.group.at[1].set(1), totals=jnp.stack([half, -half]))


def _fit(
    dual_of: Callable[[Problem, Array], Dual],
    kernel: Any,
    X: Any,
    y: Any,
    loss: Loss,
    nu: Any,
    reg: Any,
    *,
    weights: Any = None,
    solver: Any = None,
    mode: str = "auto",
    progress: bool = False,
) -> Model:
    solver = constant(WorkingSet() if solver is None else solver)
    if not isinstance(solver, WorkingSet | ProjectedGradient):
        raise TypeError(
            f"solver must be kx.WorkingSet() or kx.ProjectedGradient(), got {solver!r}."
        )
    kernel, X, verdicts = checked_inputs(kernel, X)
    gram = build_operator(kernel, (X,), mode, dense_rows=solver._dense_rows())
    y = np.zeros(batches.size(X)) if y is None else y
    problem = make_problem(gram._for_derivative(), y, loss, reg, weights, True)
    solver.check(problem)
    nu = checks.as_shaped(nu, "nu", (), problem.dtype)
    is_valid = checks.all_hold(
        (*verdicts, *checks.require_valid(problem, None), _require_feasible(problem, nu))
    )
    problem = _with_dual(dual_of, problem, nu)
    fixed = constant(problem)
    run = prescribed.run_from(solver, fixed, None, is_valid, progress)
    if loss.takes_labels:  # the scores are divided by the margin, and so is the tolerance
        again = prescribed.run_from(
            solver, _in_units_of_the_margin(fixed, run), run.state.memory.beta, is_valid
        )
        run = again._replace(steps=run.steps + again.steps)
    solution = _conclude(problem, run)
    if concrete(solution.status) == Status.INFEASIBLE:
        raise SolveError(
            f"At nu={show(nu)} the classes overlap too much to leave a margin. Use a larger nu.",
            Status.INFEASIBLE,
        )
    report(solver, fixed, constant(solution))
    return as_model(kernel, X, solution)


def _require_feasible(problem: Problem, nu: Array) -> Array:
    most = 1 - jnp.abs(problem.mean(problem.y)) if problem.loss.takes_labels else jnp.ones_like(nu)
    is_feasible = (nu > 0) & (nu <= most * (1 + 4 * jnp.finfo(nu.dtype).eps))
    if known_false(is_feasible):
        cause = ", twice the smaller class's share" if problem.loss.takes_labels else ""
        raise ValueError(f"nu must be above 0 and at most {show(most)}{cause}, got {show(nu)}.")
    return is_feasible


@eqx.filter_jit
def _with_dual(dual_of: Callable[[Problem, Array], Dual], problem: Problem, nu: Array) -> Problem:
    problem = dataclasses.replace(problem, known_norms=constant(problem).row_norms())
    return dataclasses.replace(problem, prepared=dual_of(problem, nu))


def _margin(levels: Array) -> Array:
    return (levels[1] - levels[0]) / 2


@eqx.filter_jit
def _in_units_of_the_margin(problem: Problem, run: Run) -> Problem:
    dual = problem.prepared
    assert run.state.scores is not None
    margin = _margin(prescribed.optimum_at(dual, run.state.memory.beta, run.state.scores).levels)
    return eqx.tree_at(
        lambda p: p.prepared.unit, problem, jnp.clip(margin, 1e-3 * dual.unit, dual.unit)
    )


@eqx.filter_jit
def _conclude(problem: Problem, run: Run) -> Solution:
    state, status, dual = run.state, run.status, constant(problem.prepared)
    beta, levels, value = prescribed.differentiable(problem, state.memory.beta, state.scores)
    margin = jnp.ones_like(value)
    if problem.loss.takes_labels:
        margin = _margin(levels)
        status = _status_at_margin(dual, run, margin)
    gap = or_nan(status, prescribed.gap_at(dual, state))
    return Solution(
        coef=or_nan(status, jnp.sum(beta, 0) / margin),
        intercept=or_nan(status, jnp.mean(levels) / margin),
        objective=problem.reg * (value + gap),
        gap=jnp.where(state.indefinite, jnp.inf, constant(problem.reg) * gap),
        error=state.error,
        steps=run.steps,
        status=status,
        primal_weights=None,
    )


def _status_at_margin(dual: Dual, run: Run, margin: Array) -> Array:
    """Dividing by a thin margin magnifies whatever error the scores have."""
    state, beta = run.state, run.state.memory.beta
    assert state.scores is not None
    top, bottom = dual.extremes(
        dual.slope(beta, state.scores), beta < dual.upper, beta > dual.lower
    )
    doubt = jnp.maximum(jnp.max(top - bottom), jnp.max(rounding(dual.row_norms, state.coef)))
    is_rough = doubt > jnp.maximum(4 * run.limits.tol, 2e-2) * margin
    status = jnp.where((run.status == 0) & is_rough, Status.STALLED.value, run.status)
    has_none = (status < Status.INVALID_INPUT.value) & ~(margin > doubt)
    return jnp.where(has_none, Status.INFEASIBLE.value, status)
