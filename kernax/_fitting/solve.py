"""From arguments to a `Solution`: checks, the choice of a solver, the run and the report."""

import logging
from typing import Any

from jax import Array
from jax.sharding import Mesh

from kernax._data.mesh import as_mesh
from kernax._data.padding import resized
from kernax._data.types import Key, Numbers, Scalar, Steps
from kernax._fitting.model import Model
from kernax._implicit.linearise import with_derivative
from kernax._losses.base import Loss
from kernax._losses.piecewise import Piecewise
from kernax._operators.base import Gram
from kernax._operators.sharded import on_mesh
from kernax._problem import checks
from kernax._problem.arguments import as_operator, make_problem
from kernax._problem.centring import centre, centre_targets, raised, shifted, uncentre
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution, unpadded, withheld
from kernax._runtime.derivatives import constant, is_differentiated
from kernax._runtime.programs import run_on_host, to_device
from kernax._runtime.status import Valid
from kernax._runtime.tracing import is_traced
from kernax._solvers.base import Solver, as_limits
from kernax._solvers.choice import choose_solver, runs_on_host
from kernax._solvers.report import report
from kernax._solvers.run import Solved, run_solver

_log = logging.getLogger("kernax")


def solve(
    gram: Gram | Numbers,
    y: Numbers,
    loss: Loss,
    *,
    reg: Scalar,
    weights: Numbers | None = None,
    fit_intercept: bool = False,
    solver: Solver | None = None,
    tol: Scalar | None = None,
    max_steps: Steps | None = None,
    key: Key | None = None,
    init: Model | Solution | Numbers | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
    keep_unconverged: bool = False,
) -> Solution:
    """`fit`, for a precomputed symmetric matrix or an operator from `gram_operator`.

    Args:
        gram: The symmetric matrix K, (n, n), or an operator from `gram_operator(kernel, X)`.
        y: The targets, (n,), or for the squared loss also (n, targets).
        loss: A `Loss`.
        reg: The weight of the penalty, above 0, or with `Hinge` also 0 for a hard margin.
        weights: The weight of each row, (n,). 0 deletes a row, and 2 repeats it. None means 1.
        fit_intercept: Whether to add an unpenalised constant.
        solver: A `Solver`. None picks the fastest that is right for the problem and the device.
        tol: The tolerance of the solver that `solver=None` picks. None means its default.
        max_steps: The most steps of the solver that `solver=None` picks. None means its default.
        key: A random key for a solver that needs one. None means a fixed seed.
        init: A warm start: a `Model`, a `Solution`, or its `coef`. None starts afresh.
        mesh: Devices over which to share out the rows. None leaves `gram` where it is.
        progress: Whether an eager solve shows a progress bar.
        keep_unconverged: Whether a solve under `jit` or `vmap` that ends far from the optimum
            returns its last iterate, as an eager one does.

    Returns:
        A `Solution`. The scores of new rows are gram(kernel, new, X) @ coef + intercept.

    Raises:
        ValueError: If `gram` is not symmetric, or an argument has a wrong shape or value.
        TypeError: If `solver` cannot take the loss, or is given along with `tol` or `max_steps`.
        SolveError: If the solve ends with no answer.

    >>> kx.solve(jnp.eye(2), [2.0, 4.0], kx.Squared(), reg=1.0).coef.round(4).tolist()
    [1.0, 2.0]
    """
    operator, validity = as_operator(gram)
    if (mesh := as_mesh(mesh)) is not None:
        operator = on_mesh(gram if isinstance(gram, Gram) else operator, mesh)
    problem = make_problem(operator, y, loss, reg, weights, fit_intercept)
    solver = choose_solver(problem, solver, reg, as_limits(solver, tol, max_steps))
    return solve_problem(
        problem, solver, key, init, progress, validity, withholds=not keep_unconverged
    )


def solve_problem(
    problem: Problem,
    solver: Solver,
    key: Array | None,
    init: Any,
    progress: bool,
    validity: tuple[Valid, ...],
    *,
    reports: bool = True,
    withholds: bool = False,
) -> Solution:
    """`validity` holds the results of the caller's own checks, which under `jit` cannot raise.

    With `withholds`, a traced answer that is far from the optimum is NaN.
    """
    solver.check(problem)
    init = None if init is None else checks.as_start(init, problem)
    rows, problem = len(problem.y), problem.filled()
    init = init and (resized(init[0], len(problem.y)), init[1])
    validity += checks.require_valid(problem, init, takes_hard_margin=solver._takes_hard_margin)
    problem, level = centre_targets(problem)
    solver, init, key, fixed = constant((solver, init, key, problem))
    if isinstance(problem.loss, Piecewise):
        fixed = fixed._replace(is_differentiated=is_differentiated(problem))
    on_host = runs_on_host(solver, fixed, init, validity)
    if reports:
        way = "on the host" if on_host else "in a compiled loop"
        _log.info("%s runs %s, with the operator %r.", solver._name, way, fixed.gram)
    if on_host:
        solved, mean = run_on_host(_centre_and_run, fixed, solver, init, validity, None, progress)
        solved = solved._replace(solution=to_device(solved.solution))
    else:
        solved, mean = _centre_and_run(fixed, solver, init, validity, key, progress)
    solution = solved.solution
    if reports:
        report(solver, fixed, solution)
    if is_traced(problem):
        solution = with_derivative(shifted(problem, mean), solved, solver._accuracy == "rough")
    solution = solution._replace(_invalid=to_device(checks.first_invalid(validity)))
    if withholds:
        solution = withheld(solution, solved.is_near)
    return unpadded(raised(uncentre(solution, mean), level), rows)


def _centre_and_run(
    problem: Problem, solver: Solver, init: Any, validity: Any, key: Array | None, progress: bool
) -> tuple[Solved, Array | None]:
    problem, mean = centre(problem)
    return run_solver(problem, solver, init, validity, key=key, progress=progress), mean
