"""Runs a solver on a problem that is already checked."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from kernax._loop import driver
from kernax._problem import checks
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution
from kernax._runtime.arrays import is_on_host
from kernax._runtime.programs import stage
from kernax._runtime.status import Status
from kernax._runtime.tracing import concrete, is_traced
from kernax._solvers.base import Solver
from kernax._solvers.conclusion import conclude


class Solved(NamedTuple):
    solution: Solution
    scores: Array
    """Without the intercept, and from a fresh product."""
    is_near: Any
    """Whether it is near enough to the optimum to be returned without a warning."""
    inverse: Any
    """What the solver lends to the derivative. For a nu machine it is its last state."""

    @property
    def is_answered(self) -> Array:
        """False after a failure, which leaves NaN."""
        return ~jnp.isnan(self.solution.intercept.ravel()[0])


def run_solver(
    problem: Problem,
    solver: Solver,
    init: tuple[Array, Array | None] | None,
    validity: tuple[Any, ...],
    *,
    key: Array | None = None,
    progress: bool = False,
) -> Solved:
    shortcut = solver._first
    if shortcut is not None and not is_traced((problem, shortcut, init, validity, key)):
        solved = run_solver(problem, shortcut, init, validity, key=key, progress=progress)
        solution = solved.solution
        status, steps = concrete(solution.status), concrete(solution.steps)
        if status == Status.CONVERGED and steps != concrete(shortcut.max_steps):
            return solved
        del solved  # frees its preconditioner
    prepared, norms, run = _begin(solver, problem, init, key, validity)
    problem = problem._replace(prepared=prepared, known_norms=norms)
    run = driver.drive(solver, problem, run, progress=progress)
    lent = solver._lend_inverse(prepared) if problem.nu is None else run.state
    return Solved(*_conclude(solver, problem, run), lent)


@stage
def _begin(
    solver: Solver, problem: Problem, init: Any, key: Any, validity: Any
) -> tuple[Any, Array | None, driver.Run]:
    norms = problem.row_norms() if solver._reads_norms(problem) else None
    problem = problem._replace(known_norms=norms)
    problem = problem._replace(prepared=solver.prepare(problem))
    key = jax.random.key(0) if key is None and not is_on_host() else key
    state = solver._cold_start(problem, key) if init is None else solver._start(problem, *init, key)  # type: ignore[call-arg]
    return problem.prepared, norms, driver.begin(solver, problem, state, checks.all_hold(validity))


_conclude = stage(conclude)
