"""What it takes to solve many problems in one program."""

import dataclasses
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array, lax

from kernax import _device as device
from kernax._derivatives import constant
from kernax._solvers.base import Problem, Solver
from kernax._solvers.report import report
from kernax._solvers.solution import Solution
from kernax._tracing import is_traced


def map_problems(fn: Callable[..., Any], solver: Solver, shared: Any, arguments: Any) -> Any:
    """`fn(solver, shared, row)` for each row of `arguments`, stacked. It compiles once."""
    if is_traced((solver, shared, arguments)) or device.tuning().lanes > 1 or not solver._is_serial:
        return _in_one_loop(fn, solver, shared, arguments)

    # XLA keeps such a solver on one core, so threads fill the others. Settings are per thread.
    is_double, chosen = jax.config.jax_enable_x64, device.default_device()  # type: ignore[attr-defined]

    def run(index: int) -> Any:
        with jax.enable_x64(is_double), jax.default_device(chosen):
            return jax.block_until_ready(_one_row(fn, solver, shared, arguments, np.int32(index)))

    # More threads than cores, so that none idles while the last problems finish.
    pool = ThreadPoolExecutor(3 * (os.cpu_count() or 1))
    try:
        results = jax.device_get(list(pool.map(run, range(_count(arguments)))))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for the others
    return jax.tree.map(lambda *leaves: jax.device_put(np.stack(leaves)), *results)


@eqx.filter_jit
def _one_row(fn: Any, solver: Solver, shared: Any, arguments: Any, index: Any) -> Any:
    return fn(solver, shared, jax.tree.map(lambda leaf: leaf[index], arguments))


@eqx.filter_jit
def _in_one_loop(fn: Any, solver: Solver, shared: Any, arguments: Any) -> Any:
    """On a CPU one after another, since a lane of a `vmap` would only wait for the others."""
    lanes = min(device.tuning().lanes, _count(arguments))
    one = functools.partial(fn, solver, shared)
    return lax.map(one, arguments, batch_size=lanes if lanes > 1 else None)


def _count(arguments: Any) -> int:
    return len(jax.tree.leaves(arguments)[0])


def report_worst(solver: Solver, problem: Problem, regs: Array, solutions: Solution) -> None:
    """`report`, for a batch of solutions. `regs` broadcasts against the batch."""
    regs, solutions = constant((regs, solutions))
    if is_traced((regs, solutions)):
        return
    status, gap = jax.device_get((solutions.status, solutions.gap))
    worst = np.unravel_index(np.argmax(2 * status + np.isinf(gap)), status.shape)
    problem = dataclasses.replace(problem, reg=np.broadcast_to(regs, status.shape)[worst])
    report(solver, problem, jax.tree.map(lambda leaf: np.asarray(leaf)[worst], solutions))
