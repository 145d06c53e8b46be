"""From arguments to a `Solution`: checks, the choice of a solver, the run and the report."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from kernax import _device as device
from kernax._arguments import as_floats, require_finite
from kernax._losses import Loss, Squared
from kernax._operators.base import Gram
from kernax._operators.build import require_one_device
from kernax._operators.dense import Dense
from kernax._operators.factored import Factored
from kernax._parametric import require_in_range
from kernax._solvers import checks, driver
from kernax._solvers.base import Problem, Solver
from kernax._solvers.centring import centre, uncentre
from kernax._solvers.cholesky import Cholesky, bytes_to_factor
from kernax._solvers.conjugate_gradient import ConjugateGradient
from kernax._solvers.report import report
from kernax._solvers.ridge_systems import order
from kernax._solvers.solution import Solution, conclude
from kernax._solvers.working_set import WorkingSet
from kernax._sparse import SparseRows
from kernax._tracing import known_false


def solve(
    gram: Any,
    y: Any,
    loss: Loss,
    *,
    reg: Any,
    weights: Any = None,
    fit_intercept: bool = False,
    solver: Solver | None = None,
    key: Array | None = None,
    init: Any = None,
    mesh: None = None,
    progress: bool = False,
) -> Solution:
    """`fit`, for a precomputed symmetric matrix or an operator from `gram_operator`.

    >>> kx.solve(jnp.eye(2), [2.0, 4.0], kx.Squared(), reg=1.0).coef.round(4).tolist()
    [1.0, 2.0]
    """
    require_one_device(mesh)
    operator, verdicts = _as_operator(gram)
    problem = make_problem(operator, y, loss, reg, weights, fit_intercept)
    return solve_problem(problem, solver, key, init, progress, verdicts)


def _as_operator(gram: Any) -> tuple[Gram, tuple[Array, ...]]:
    if isinstance(gram, Gram) and not isinstance(gram, Dense):
        if not gram._is_symmetric:
            raise ValueError(
                f"gram must be on one batch, got an operator of shape {gram.shape} on two. "
                "Build it as gram_operator(kernel, X)."
            )
        return gram, ()
    if scipy.sparse.issparse(gram):
        raise TypeError("gram must be a dense matrix or an operator. Use gram.toarray().")
    matrix = gram.matrix if isinstance(gram, Dense) else as_floats(gram, "gram")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(f"gram must be square, got shape {matrix.shape}. Use kx.gram(kernel, X).")
    finite, symmetric = require_finite(matrix, "gram"), _is_symmetric(matrix)
    if known_false(symmetric):
        raise ValueError("gram is not symmetric. Use kx.gram(kernel, X), or (gram + gram.T) / 2.")
    return Dense(matrix), (finite, symmetric)


@jax.jit
def _is_symmetric(matrix: Array) -> Array:
    """Compares K v with K' v for one fixed v, since a transposed copy would be large and slow."""
    operator = Dense(matrix)
    v = jnp.sin(jnp.arange(1, len(matrix) + 1, dtype=matrix.dtype) ** 1.5)
    size = jnp.max(jnp.abs(matrix)) * jnp.linalg.norm(v)
    return jnp.max(jnp.abs(operator @ v - operator.T @ v)) <= 1e-3 * size


def make_problem(
    gram: Gram, y: Any, loss: Loss, reg: Any, weights: Any, fit_intercept: bool
) -> Problem:
    rows, dtype = gram.shape[0], gram.dtype
    if not isinstance(fit_intercept, bool | np.bool_):
        raise TypeError(f"fit_intercept must be True or False, got {fit_intercept!r}.")
    return Problem(
        gram=gram,
        y=checks.as_targets(y, loss, rows, dtype),
        loss=loss,
        reg=checks.as_shaped(reg, "reg", (), dtype),
        weights=checks.as_shaped(
            np.ones(rows, dtype) if weights is None else weights, "weights", (rows,), dtype
        ),
        fit_intercept=bool(fit_intercept),
    )


def dense_rows(solver: Solver | None, loss: Loss) -> float:
    """The most rows at which the solver, given or still to be chosen, gains from a stored K."""
    if solver is None:
        return float("inf") if isinstance(loss, Squared) else WorkingSet()._dense_rows()
    return checks.as_solver(solver)._dense_rows()


def _choose_solver(problem: Problem) -> Solver:
    if not isinstance(problem.loss, Squared):
        return WorkingSet()
    gram, size = problem.gram, order(problem)
    if isinstance(gram, Factored) and isinstance(gram.features, SparseRows) and size > 2048:
        return ConjugateGradient()  # a product costs the nonzeros, and a factor size^3
    fits = bytes_to_factor(size, problem.y.dtype) <= 0.8 * device.free_bytes()
    return Cholesky() if fits else ConjugateGradient()


def solve_problem(
    problem: Problem,
    solver: Solver | None,
    key: Array | None,
    init: Any,
    progress: bool,
    verdicts: tuple[Array, ...],
) -> Solution:
    """A verdict is False if the caller found a wrong value under `jit`, where it cannot raise."""
    solver = _choose_solver(problem) if solver is None else checks.as_solver(solver)
    solver.check(problem)
    init = checks.as_start(init, problem.y)
    faults = checks.find_faults(problem, init)
    verdicts = *verdicts, require_in_range(problem.loss, "loss")
    problem, mean = centre(_without_derivative(problem))
    prepared, run = _begin(solver, problem, init, key, faults, verdicts)
    problem = dataclasses.replace(problem, prepared=prepared)
    run = driver.drive(solver, problem, run, progress=progress)
    solution = _without_derivative(uncentre(_conclude(solver, problem, run), mean))
    report(solver, problem, solution)
    return solution


@eqx.filter_jit
def _begin(
    solver: Solver, problem: Problem, init: Any, key: Any, faults: Array, verdicts: Any
) -> tuple[Any, driver.Run]:
    prepared = solver.prepare(problem)
    return prepared, driver.begin(
        solver,
        dataclasses.replace(problem, prepared=prepared),
        jnp.zeros_like(problem.y) if init is None else init,
        jax.random.key(0) if key is None else key,
        jnp.all(jnp.array(verdicts)) & ~jnp.any(faults),
    )


_conclude = eqx.filter_jit(conclude)


def _without_derivative(tree: Any) -> Any:
    """Refuses a derivative, since one taken through the iterations would be silently wrong."""
    return jax.tree.map(
        lambda leaf: _refuse(leaf) if isinstance(leaf, jax.core.Tracer) else leaf, tree
    )


@jax.custom_jvp
def _refuse(value: Array) -> Array:
    return value


@_refuse.defjvp
def _refuse_jvp(_primals: Any, _tangents: Any) -> Any:
    raise NotImplementedError(
        "A fit cannot be differentiated in this version. Kernels, Gram products and a fitted "
        "model's predictions can: apply jax.lax.stop_gradient to the inputs of the fit."
    )
