"""The one loop: it steps a solver, audits what it claims, and decides how the solve ended.

A solver's running error drifts from the true one. So a step only makes an audit due, and the
status comes from the audit, after `refresh`.
"""

import time
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tqdm import tqdm

from kernax import _device as device
from kernax._programs import release_if_crowded
from kernax._solvers.base import Iteration, Limits, SolverState
from kernax._status import Status
from kernax._tracing import is_traced

_RUNNING = -1
# A stall is this many audits in a row that each fail to cut the error by `_PROGRESS`.
_STRIKES = 3
_PROGRESS = 0.7
_CHUNK_SECONDS = 0.25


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
    dtype, zero = problem.dtype, jnp.int32(0)
    infinity = jnp.array(jnp.inf, dtype)
    status = jnp.where(valid, _RUNNING, Status.INVALID_INPUT.value).astype(jnp.int32)
    limits = solver._limits(problem)
    return Run(typed(state, dtype), limits, status, zero, valid, infinity, zero, infinity, zero)


def drive(solver: Iteration, problem: Any, run: Run, *, progress: bool) -> Run:
    """Runs to the end: as one loop if traced, else in chunks, so that Ctrl-C is heard."""
    if is_traced((solver, problem, run)):
        return _advance(solver, problem, run, jnp.iinfo(jnp.int32).max)
    release_if_crowded()
    advance = _advance_jitted if device.tuning().triton_products else _advance_without_triton
    steps, length = 0, 4
    with tqdm(desc=solver._name, unit="step", disable=not progress) as bar:
        while True:
            started = time.perf_counter()
            run = advance(solver, problem, run, np.int32(steps + length))
            status, reached, error = jax.device_get((run.status, run.steps, run.state.error))
            bar.set_postfix(error=f"{error:.1e}", refresh=False)
            bar.update(int(reached) - steps)
            if status != _RUNNING:
                return run
            growth = min(_CHUNK_SECONDS / (time.perf_counter() - started), 64)
            # Hosts must pause alike, and their clocks differ.
            if not run.steps.is_fully_addressable:
                growth = 2 if length < 64 else 1
            steps, length = int(reached), min(max(int(length * growth), 1), 2**20)


def _advance(solver: Iteration, problem: Any, run: Run, pause_at: Any) -> Run:
    def active(run: Run) -> Array:
        return (run.status == _RUNNING) & (run.steps < pause_at)

    def steps_then_audit(run: Run) -> Run:
        run = lax.while_loop(
            lambda run: active(run) & ~run.audit_due, lambda run: _step(solver, problem, run), run
        )
        # This runs once or not at all. Under `vmap`, a `cond` would always run.
        return lax.while_loop(
            lambda run: run.audit_due, lambda run: _audit(solver, problem, run), run
        )

    return lax.while_loop(active, steps_then_audit, run)


_advance_jitted = eqx.filter_jit(_advance)
# Only an outermost `jit` may have such options.
_advance_without_triton = eqx.filter_jit(
    _advance,
    compiler_options={"xla_gpu_enable_triton_gemm": False},  # type: ignore[call-overload]
)


def _step(solver: Iteration, problem: Any, run: Run) -> Run:
    state, steps = typed(solver.step(problem, run.state), problem.dtype), run.steps + 1
    is_record = state.error < _PROGRESS * run.best
    best_step = jnp.where(is_record, steps, run.best_step)
    # A slow solve is also slow to set records, so it gets more patience.
    stuck = (state.error <= state.floor) & (steps - best_step > run.limits.patience + steps // 8)
    going_on = (state.error > run.limits.aim) & (state.error < jnp.inf) & (state.status == 0)
    return run._replace(
        state=state,
        steps=steps,
        audit_due=~going_on | stuck | (steps >= run.limits.max_steps),
        best=jnp.where(is_record, state.error, run.best),
        best_step=best_step,
    )


def _audit(solver: Iteration, problem: Any, run: Run) -> Run:
    state = typed(solver.refresh(problem, run.state), problem.dtype)
    error, (tol, first_tol, aim, max_steps, _) = state.error, run.limits
    stepped, spent = run.steps > 0, run.steps >= max_steps
    strikes = jnp.where(stepped & ~(error < _PROGRESS * run.best_audited), run.strikes + 1, 0)
    # A solver that got stuck short of its aim has one more try, from the refreshed state.
    strikes = jnp.where(stepped & (run.state.error > aim), run.strikes + _STRIKES - 1, strikes)
    outcomes = [
        (state.status != 0, state.status),
        (jnp.isnan(error) | (stepped & jnp.isinf(error)), Status.BREAKDOWN.value),
        (error <= jnp.where(spent, tol, first_tol), Status.CONVERGED.value),
        (spent, Status.MAX_STEPS.value),
        (strikes >= _STRIKES, Status.STALLED.value),
    ]
    status = jnp.int32(_RUNNING)
    for happened, outcome in reversed(outcomes):
        status = jnp.where(happened, outcome, status)
    return run._replace(
        state=state,
        # The running error was too hopeful, so ask more of it next time.
        limits=run.limits._replace(
            first_tol=jnp.where(stepped, tol, first_tol), aim=jnp.where(stepped, aim / 2, aim)
        ),
        status=status,
        audit_due=jnp.bool(False),
        best=error,
        best_step=run.steps,
        best_audited=jnp.minimum(error, run.best_audited),
        strikes=strikes,
    )


def typed(state: SolverState, dtype: Any) -> SolverState:
    """Python scalars become arrays of the types that the loop carries."""
    return state._replace(
        error=jnp.asarray(state.error, dtype),
        intercept=jnp.broadcast_to(jnp.asarray(state.intercept, dtype), state.coef.shape[1:]),
        floor=jnp.asarray(state.floor, dtype),
        status=jnp.asarray(state.status, jnp.int32),
        indefinite=jnp.asarray(state.indefinite, bool),
    )
