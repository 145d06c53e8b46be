"""A new start for pair steps that crawl, as they do at a large C on a K of low rank.

The interior-point method solves the problem on a factor of K, in some tens of steps at any C. The
pair steps then only mend what the factor has left out. It runs on the host.
"""

from typing import Any

import jax
import numpy as np
from jax import Array

from kernax._loop import driver
from kernax._loop.driver import Run
from kernax._operators.factored import Factored
from kernax._problem.certificate import dual_value
from kernax._problem.problem import Problem
from kernax._runtime import device
from kernax._runtime.status import is_second_attempt
from kernax._solvers.newton.interior_point import InteriorPoint
from kernax._solvers.run import run_solver

_RANK = 1024
# The factor in float64, and the copies that the interior-point method makes.
_BYTES_PER_ENTRY, _MOST_BYTES = 48, 2**31


def restart_if_slow(solver: Any, problem: Problem, run: Run, progress: bool) -> Run:
    """`solver` first gets about as long as the new start would take."""
    count = len(problem.y)
    steps = (32 + count // 64) * (256 if is_second_attempt() else 1024) // solver.block_size
    run = driver.drive(solver, problem, run, progress=progress, until=steps)
    if not driver.is_running(run) or run.state.indefinite or (factor := _factor(problem)) is None:
        return run
    if problem.is_provisional:  # float32 would lose most of what the new start gains
        return driver.abandoned(run)
    on_factor = problem._replace(gram=Factored((factor.T,)), prepared=None, known_norms=None)
    solved = run_solver(jax.tree.map(_widened, on_factor), InteriorPoint(), None, ())
    coef = solved.solution.coef.astype(problem.dtype)
    if not dual_value(problem, coef) > dual_value(problem, run.state.coef):
        return run
    return driver.begin(solver, problem, solver.start(problem, coef, None), np.True_)  # type: ignore[arg-type]


def _factor(problem: Problem) -> Array | None:
    """None if there is no room, or if what it leaves of K would swamp the scores."""
    count, room = len(problem.y), min(device.free_bytes() // 4, _MOST_BYTES)  # threads share it
    if _BYTES_PER_ENTRY * count * min(count, _RANK) > room:
        return None
    found = problem.low_rank(_RANK)
    noise = 16 * np.finfo(problem.dtype).eps * found.sizes
    missed = problem.weights * np.maximum(found.leftover - noise, 0) / problem.reg
    factor = found.factor[np.any(found.factor**2 > noise[None] / 16, 1)]
    return factor if factor.size and problem.mean(missed - np.abs(problem.y)) < 0 else None


def _widened(leaf: Any) -> Any:
    return leaf.astype(np.float64) if getattr(leaf, "dtype", None) == np.float32 else leaf
