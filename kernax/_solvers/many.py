"""What it takes to solve many problems in one program."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from kernax import _device as device
from kernax._derivatives import constant
from kernax._solvers.base import Problem, Solver
from kernax._solvers.report import report
from kernax._solvers.solution import Solution
from kernax._tracing import is_traced


def map_problems(fn: Callable[[Any], Any], arguments: Any) -> Any:
    """One after another on a CPU, where a lane of a `vmap` would only wait for the others."""
    lanes = min(device.tuning().lanes, len(jax.tree.leaves(arguments)[0]))
    return lax.map(fn, arguments, batch_size=lanes if lanes > 1 else None)


def report_worst(solver: Solver, problem: Problem, regs: Array, solutions: Solution) -> None:
    """`report`, for a batch of solutions. `regs` broadcasts against the batch."""
    regs, solutions = constant((regs, solutions))
    if is_traced((regs, solutions)):
        return
    status, gap = jax.device_get((solutions.status, solutions.gap))
    worst = np.unravel_index(np.argmax(2 * status + np.isinf(gap)), status.shape)
    problem = dataclasses.replace(problem, reg=np.broadcast_to(regs, status.shape)[worst])
    report(solver, problem, jax.tree.map(lambda leaf: np.asarray(leaf)[worst], solutions))
