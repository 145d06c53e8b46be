"""The one loop: it steps a solver, audits what it claims, and decides how the solve ended.

A solver's running error drifts from the true one. So a step only makes an audit due, and the
status comes from the audit, after `refresh`.
"""

import time
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from tqdm import tqdm

from kernax._loop.iteration import Iteration, Limits, SolverState
from kernax._runtime import arrays
from kernax._runtime.arrays import xp
from kernax._runtime.programs import stage
from kernax._runtime.status import Status
from kernax._runtime.tracing import is_traced

_RUNNING = -1
# A stall is this many audits in a row that each fail to cut the error by `_PROGRESS`.
_STRIKES = 3
_PROGRESS = 0.7
_CHUNK_SECONDS = 0.25
_NEAR, _MOST_NEAR = 10, 2e-2


class Run(NamedTuple):
    state: SolverState
    limits: Limits
    status: Array
    steps: Array
    audit_due: Array
    best: Array
    """The running error when it last fell by `_PROGRESS`, at `best_step`."""
    best_step: Array
    best_audited: Array
    strikes: Array


def begin(solver: Iteration, problem: Any, state: SolverState, valid: Array) -> Run:
    dtype, zero = problem.dtype, xp.int32(0)
    infinity = xp.array(xp.inf, dtype)
    status = xp.where(valid, _RUNNING, Status.INVALID_INPUT.value).astype(xp.int32)
    limits = solver._limits(problem)
    return Run(typed(state, dtype), limits, status, zero, valid, infinity, zero, infinity, zero)


def drive(
    solver: Iteration, problem: Any, run: Run, *, progress: bool, until: int | None = None
) -> Run:
    """Runs to the end, or to a step. An eager program runs in chunks, so that Ctrl-C is heard."""
    if (arrays.is_on_host() and not progress) or is_traced((solver, problem, run)):
        return _advance(solver, problem, run, until)
    steps, length, last = int(run.steps) if arrays.is_on_host() else 0, 4, until or 2**31 - 1
    with tqdm(desc=solver._name, unit="step", initial=steps, disable=not progress) as bar:
        while True:
            started = time.perf_counter()
            run = _advance_stage(solver, problem, run, np.int32(min(steps + length, last)))
            status, reached, error = jax.device_get((run.status, run.steps, run.state.error))
            bar.set_postfix(error=f"{error:.1e}", refresh=False)
            bar.update(int(reached) - steps)
            if status != _RUNNING or reached == last:
                return run
            growth = min(_CHUNK_SECONDS / (time.perf_counter() - started), 64)
            # Hosts must pause alike, and their clocks differ.
            if not getattr(run.steps, "is_fully_addressable", True):
                growth = 2 if length < 64 else 1
            steps, length = int(reached), min(max(int(length * growth), 1), 2**20)


def is_running(run: Run) -> Array:
    return run.status == _RUNNING


def abandoned(run: Run) -> Run:
    return run._replace(status=xp.int32(Status.STALLED.value))


def _advance(solver: Iteration, problem: Any, run: Run, pause_at: Any) -> Run:
    def active(run: Run) -> Array:
        return is_running(run) if pause_at is None else is_running(run) & (run.steps < pause_at)

    def steps_then_audit(run: Run) -> Run:
        run = arrays.while_loop(
            lambda run: active(run) & ~run.audit_due, lambda run: _step(solver, problem, run), run
        )
        # This runs once or not at all. Under `vmap`, a `cond` would always run.
        return arrays.while_loop(
            lambda run: run.audit_due, lambda run: _audit(solver, problem, run), run
        )

    return arrays.while_loop(active, steps_then_audit, run)


_advance_stage = stage(_advance)


def _step(solver: Iteration, problem: Any, run: Run) -> Run:
    state, steps = typed(solver.step(problem, run.state), problem.dtype), run.steps + 1
    is_record = state.error < _PROGRESS * run.best
    best_step = xp.where(is_record, steps, run.best_step)
    # A slow solve is also slow to set records, so it gets more patience.
    stuck = (state.error <= state.floor) & (steps - best_step > run.limits.patience + steps // 8)
    going_on = (state.error > run.limits.aim) & (state.error < xp.inf) & (state.status == 0)
    return run._replace(
        state=state,
        steps=steps,
        audit_due=~going_on | stuck | (steps >= run.limits.max_steps),
        best=xp.where(is_record, state.error, run.best),
        best_step=best_step,
    )


def _audit(solver: Iteration, problem: Any, run: Run) -> Run:
    state = typed(solver.refresh(problem, run.state), problem.dtype)
    error, (tol, first_tol, aim, max_steps, _) = state.error, run.limits
    stepped, spent = run.steps > 0, run.steps >= max_steps
    strikes = xp.where(stepped & ~(error < _PROGRESS * run.best_audited), run.strikes + 1, 0)
    # A solver that got stuck short of its aim has one more try, from the refreshed state.
    strikes = xp.where(stepped & (run.state.error > aim), run.strikes + _STRIKES - 1, strikes)
    outcomes = [
        (state.status != 0, state.status),
        (xp.isnan(error) | (stepped & xp.isinf(error)), Status.BREAKDOWN.value),
        (error <= xp.where(spent, tol, first_tol), Status.CONVERGED.value),
        (spent, Status.MAX_STEPS.value),
        (strikes >= _STRIKES, Status.STALLED.value),
    ]
    status = xp.array(_RUNNING, np.int32)
    for happened, outcome in reversed(outcomes):
        status = xp.where(happened, outcome, status)
    return run._replace(
        state=state,
        # The running error was too hopeful, so ask more of it next time.
        limits=run.limits._replace(
            first_tol=xp.where(stepped, tol, first_tol), aim=xp.where(stepped, aim / 2, aim)
        ),
        status=status.astype(np.int32),
        audit_due=xp.array(False),
        best=error,
        best_step=run.steps,
        best_audited=xp.minimum(error, run.best_audited),
        strikes=strikes,
    )


def end(
    solver: Iteration, problem: Any, run: Run, failure: Any, is_doubtful: Any
) -> tuple[Array, Array]:
    """The final status, and whether the answer is near the optimum.

    The certificate may have found a `failure`, which is a status or 0, or doubts about the error.
    """
    status = xp.where((run.status == 0) & is_doubtful, Status.STALLED.value, run.status)
    status = xp.where((status < Status.INVALID_INPUT.value) & (failure != 0), failure, status)
    is_sound = (failure == 0) & xp.logical_not(is_doubtful)
    return status.astype(xp.int32), is_sound & is_near_optimum(solver, problem, run)


def is_near_optimum(solver: Iteration, problem: Any, run: Run) -> Array:
    """Whether the error is within `tol`, or not far beyond the solver's default for it."""
    usual = solver._replace(tol=None)._limits(problem).tol
    return run.state.error <= xp.maximum(run.limits.tol, xp.minimum(_NEAR * usual, _MOST_NEAR))


def typed(state: SolverState, dtype: Any) -> SolverState:
    """Python scalars become arrays of the types that the loop carries."""
    return state._replace(
        error=xp.asarray(state.error, dtype),
        intercept=xp.full(state.coef.shape[1:], state.intercept, dtype),
        floor=xp.asarray(state.floor, dtype),
        status=xp.asarray(state.status, xp.int32),
        indefinite=xp.asarray(state.indefinite, bool),
    )
