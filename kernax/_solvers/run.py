"""Runs a solver on a problem that is already checked."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from kernax._loop import driver
from kernax._problem import checks
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution
from kernax._runtime.arrays import is_on_host, where_tree
from kernax._runtime.programs import check, program, stage
from kernax._runtime.tracing import in_any_lane, is_traced
from kernax._solvers.base import Solver
from kernax._solvers.conclusion import conclude
from kernax._solvers.duplicates import Duplicates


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
    if (shortcut := solver._first) is not None:
        solved = run_solver(problem, shortcut, init, validity, key=key, progress=progress)
        stands = _has_steps_to_spare(solved.solution, shortcut.max_steps)
        if is_traced(stands):
            return _or_else(stands, solved, problem, solver._replace(_first=None), init, validity)
        if stands:
            return solved
        del solved  # frees its preconditioner
    is_default_with_bounds = solver._restart is not None
    if not (is_on_host() and is_default_with_bounds and (duplicates := Duplicates.of(problem))):
        return _run(problem, solver, init, validity, key, progress)
    merged, init = duplicates.merged(problem), init and (duplicates.start(init[0]), init[1])
    solution, scores, *rest = _run(merged, solver, init, validity, key, progress)
    solution = solution._replace(coef=duplicates.shared_out(solution.coef, merged, problem))
    return Solved(solution, scores[duplicates.groups], *rest)


def _run(
    problem: Problem, solver: Solver, init: Any, validity: Any, key: Any, progress: bool
) -> Solved:
    known, run = _begin(solver, problem, init, key, validity)
    problem = problem._replace(**known)
    if restarts := solver._restart is not None and is_on_host():
        run = solver._restart(solver, problem, run, progress)
    if not restarts or driver.is_running(run):
        run = driver.drive(solver, problem, run, progress=progress)
    lent: Any = solver._lend_inverse(problem.prepared)
    if problem.nu is not None:
        lent = run.state._replace(memory=run.state.memory._replace(own=None))
    return Solved(*_conclude(solver, problem, run), lent)


@check
def _has_steps_to_spare(solution: Solution, max_steps: Any) -> Array:
    return solution.converged & (solution.steps < max_steps)


@program
def _or_else(stands: Array, first: Solved, *arguments: Any) -> Solved:
    """`first` where it stands. The other solver runs only if some lane needs it."""
    solve = functools.partial(run_solver, *arguments)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve))
    second = lax.cond(is_needed := in_any_lane(~stands), solve, lambda: blank)
    # A flag for each lane would make `vmap` copy both inverses for each.
    inverse = first.inverse and Partial(_one_of, is_needed, first.inverse, second.inverse)
    return Solved._make((*where_tree(stands, first[:3], second[:3]), inverse))


def _one_of(is_second: Array, first: Any, second: Any, vector: Array) -> Array:
    return lax.cond(is_second, lambda: second(vector), lambda: first(vector))


@stage
def _begin(
    solver: Solver, problem: Problem, init: Any, key: Any, validity: Any
) -> tuple[dict[str, Any], driver.Run]:
    """The fields of the problem that are computed once, and the run."""
    known = {"known_norms": problem.row_norms() if solver._reads_norms(problem) else None}
    if problem.resists_wild_targets:
        known["known_ordinary_miss"] = problem._replace(**known).ordinary_miss()
    known["prepared"] = solver.prepare(problem._replace(**known))
    problem = problem._replace(**known)
    key = jax.random.key(0) if key is None and not is_on_host() else key
    state = solver._cold_start(problem, key) if init is None else solver._start(problem, *init, key)  # type: ignore[call-arg]
    return known, driver.begin(solver, problem, state, checks.all_hold(validity))


_conclude = stage(conclude)
