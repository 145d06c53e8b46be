"""From arguments to a `Solution`: checks, the choice of a solver, the run and the report."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.sharding import Mesh

from kernax._arguments import as_floats, require_finite
from kernax._derivatives import constant
from kernax._losses.base import Loss
from kernax._mesh import as_mesh
from kernax._operators.base import Gram
from kernax._operators.dense import Dense
from kernax._operators.sharded import on_mesh
from kernax._solvers import checks
from kernax._solvers.base import Problem, Solver
from kernax._solvers.centring import centre, uncentre
from kernax._solvers.choice import choose_solver
from kernax._solvers.implicit.rule import differentiable
from kernax._solvers.report import report
from kernax._solvers.run import run_solver
from kernax._solvers.solution import Solution
from kernax._tracing import is_traced, known_false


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
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Solution:
    """`fit`, for a precomputed symmetric matrix or an operator from `gram_operator`.

    >>> kx.solve(jnp.eye(2), [2.0, 4.0], kx.Squared(), reg=1.0).coef.round(4).tolist()
    [1.0, 2.0]
    """
    operator, verdicts = as_operator(gram)
    if (mesh := as_mesh(mesh)) is not None:
        operator = on_mesh(gram if isinstance(gram, Gram) else operator, mesh)
    problem = make_problem(operator, y, loss, reg, weights, fit_intercept)
    return solve_problem(
        problem, choose_solver(problem, solver, reg), key, init, progress, verdicts
    )


def as_operator(gram: Any, name: str = "gram") -> tuple[Gram, tuple[Array, ...]]:
    if isinstance(gram, Gram) and not isinstance(gram, Dense):
        if not gram._is_symmetric:
            raise ValueError(
                f"{name} must be on one batch, got an operator of shape {gram.shape} on two. "
                "Build it as gram_operator(kernel, X)."
            )
        return gram, ()
    if scipy.sparse.issparse(gram):
        raise TypeError(f"{name} must be a dense matrix or an operator. Use {name}.toarray().")
    matrix = gram.matrix if isinstance(gram, Dense) else as_floats(gram, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(
            f"{name} must be square, got shape {matrix.shape}. "
            "Give it a row and a column for each example."
        )
    finite, symmetric = require_finite(matrix, name), _is_symmetric(matrix)
    if known_false(symmetric):
        raise ValueError(f"{name} is not symmetric. Use ({name} + {name}.T) / 2.")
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


def solve_problem(
    problem: Problem,
    solver: Solver,
    key: Array | None,
    init: Any,
    progress: bool,
    verdicts: tuple[Array, ...],
) -> Solution:
    """A verdict is False if the caller found a wrong value under `jit`, where it cannot raise."""
    solver.check(problem)
    init = None if init is None else checks.as_start(init, problem)
    verdicts += checks.require_valid(problem, init, takes_hard_margin=solver._takes_hard_margin)
    problem, mean = centre(problem)
    solver, init, key = constant((solver, init, key))
    fixed = constant(problem)
    solved = run_solver(fixed, solver, init, verdicts, key=key, progress=progress)
    report(solver, fixed, solved.solution)
    if not is_traced(problem):
        return uncentre(solved.solution, mean)
    return uncentre(differentiable(problem, solved, solver._accuracy), mean)
