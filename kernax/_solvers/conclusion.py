"""From the end of a run to a certified `Solution`. It finds facts, and the driver judges them."""

from typing import Any

import jax
from jax import Array

from kernax._loop import driver
from kernax._loop.driver import Run
from kernax._losses.piecewise import Squared
from kernax._problem.certificate import Candidate, objective_and_gap
from kernax._problem.nu import Optimum, gap_at
from kernax._problem.problem import STIFF_REG, Problem, rounding
from kernax._problem.solution import Solution
from kernax._runtime.arrays import xp
from kernax._runtime.status import Status, or_nan
from kernax._runtime.tolerances import tolerances
from kernax._solvers.base import Solver


def conclude(solver: Solver, problem: Problem, run: Run) -> tuple[Solution, Array, Array]:
    """The solution, its scores without the intercept, and whether it is near the optimum."""
    state, gram, nu, weights = run.state, problem.gram, problem.nu, run.state.primal_weights
    scores = gram @ state.coef if state.scores is None else state.scores
    if nu is None:
        coef, intercept = state.coef, state.intercept
        candidate = Candidate(coef, intercept, scores, weights)
        objective, gap = state.certificate or objective_and_gap(
            problem, candidate, None if solver._keeps_dual_feasible else coef
        )
        failure = xp.where(xp.all(xp.isfinite(scores)), 0, Status.BREAKDOWN.value)
        is_doubtful = _is_doubtful(solver, problem, run, candidate, gap)
        if weights is None and gram.has_features:
            weights = gram.primal_weights(coef)
    else:
        optimum = Optimum.at(dual := problem.prepared, state.memory.beta, scores)
        coef, intercept = nu.function(dual, state, optimum)
        gap = problem.reg * gap_at(dual, optimum.beta, scores)
        objective = problem.reg * optimum.value + gap
        failure, is_doubtful = nu.faults(dual, run, optimum)
    status, is_near = driver.end(solver, problem, run, failure, is_doubtful)
    numbers = coef, intercept, objective, xp.where(state.indefinite, xp.inf, gap), state.error
    masked, weights = jax.tree.map(lambda part: or_nan(status, part), (numbers, weights))
    solution = Solution(*masked, run.steps, status, weights, state.history)  # type: ignore[call-arg, arg-type]
    return solution, scores, is_near


def _is_doubtful(solver: Solver, problem: Problem, run: Run, found: Candidate, gap: Array) -> Any:
    """Whether a small error may be luck, since the rounding in K coef is large."""
    # Primal weights do without the products with `coef`, but at a kink their derivative does not.
    reads_coef = found.primal_weights is None or (
        not problem.loss.is_smooth and problem.is_differentiated
    )
    if reads_coef is False:
        return False
    # A link may put the scores on another scale, and a hard margin asks only that they pass 1.
    is_relative, f = problem.is_hard_margin | (not problem.loss.takes_labels), found.f()
    own = xp.where(is_relative, xp.max(xp.abs(f).reshape(len(f), -1), 1), 0)
    size = xp.maximum(problem.largest_target(), own)
    noise = rounding(problem.row_norms(), solver._coef_sizes(problem, run.state, f))
    is_noisy = reads_coef & xp.any(noise > _most_rounding(solver, problem, run) * size)
    if not (problem.is_provisional and solver._accuracy == "violation" and solver.tol is None):
        return is_noisy
    # The penalty alone fixes the function away from the margin, and the gap may hide much of it.
    is_hidden = gap > 5e-3 * problem.reg * found.squared_norm()
    has_room = 2 * gap * problem.row_norms() ** 2 > problem.reg * (4e-3 * size) ** 2
    return is_noisy | (is_hidden & xp.any(has_room) & problem.has_uneven_rows() & (problem.reg > 0))


def _most_rounding(solver: Solver, problem: Problem, run: Run) -> Any:
    """Relative to the largest target. The worst error in a prediction is about three times it."""
    is_ridge = isinstance(problem.loss, Squared)
    # Where float32 is final, a stricter limit would refuse ordinary SVMs at a large C.
    limit = xp.maximum(run.limits.tol, 1.5e-3 if is_ridge or problem.dtype == xp.float64 else 7e-3)
    if problem.is_provisional:
        # New rows lie far outside a few, where a kernel that grows magnifies their errors.
        share = xp.sum(problem.weights > 0).astype(problem.dtype) / 200
        limit = 5e-4 * xp.where(problem.has_uneven_rows(), xp.minimum(share, 1), 1)
    if problem.is_differentiated is not False and run.state.primal_weights is not None:
        return xp.minimum(limit, tolerances(problem.dtype).near_rounding)
    if problem.is_differentiated is not False:
        # A derivative rounds as the scores do, and at a small `reg` is far smaller than they.
        is_stiff = problem.reg < STIFF_REG * problem.mean_weighted_diagonal()
        is_strict = problem.is_differentiated & (is_stiff | (is_ridge and problem.is_provisional))
        limit = xp.where(is_strict, 3e-5, limit).astype(problem.dtype)
    return limit if solver.tol is None else xp.maximum(run.limits.tol, limit)
