"""A new start for pair steps that crawl, as they do at a large C on a K of low rank.

The interior-point method solves the problem on a factor of K, in some tens of steps at any C. The
pair steps then only mend what the factor has left out. It runs on the host.
"""

from typing import Any

import jax
import numpy as np
from jax import Array

from kernax._loop.iteration import as_max_steps
from kernax._operators.factored import Factored
from kernax._problem.certificate import dual_value
from kernax._problem.intercept import target_spread
from kernax._problem.problem import Problem
from kernax._runtime import device
from kernax._runtime.status import is_second_attempt
from kernax._solvers.base import Solver
from kernax._solvers.newton.interior_point import InteriorPoint
from kernax._solvers.run import run_solver

_RANK = 1024
# The factor in float64, and the copies that the interior-point method makes.
_BYTES_PER_ENTRY = 48


def with_low_rank_start(solver: Any, problem: Problem) -> Solver:
    """`solver` first gets about as long as the new start would take."""
    count = len(problem.y)
    if _BYTES_PER_ENTRY * count * min(count, _RANK) > min(device.free_bytes(), 2**31):
        return solver  # type: ignore[no-any-return]
    steps = (32 + count // 64) * (256 if is_second_attempt() else 1024) // solver.block_size
    return solver._replace(_restart=low_rank_start, _restart_after=as_max_steps(steps))  # type: ignore[no-any-return]


def low_rank_start(problem: Problem, coef: Array) -> Array | None:
    """`coef`, or a point with a higher dual value. None leaves that to a fit in float64."""
    found = problem.low_rank(_RANK)
    noise = 16 * np.finfo(problem.dtype).eps * found.sizes
    missed = problem.weights * np.maximum(found.leftover - noise, 0) / problem.reg
    if not problem.mean(missed) < target_spread(problem):  # the factor says little of the scores
        return coef
    if problem.is_provisional:
        return None
    factor = found.factor[np.any(found.factor**2 > noise[None] / 16, 1)]
    on_factor = jax.tree.map(_widened, problem._replace(gram=Factored((factor.T,))))
    solved = run_solver(on_factor, InteriorPoint(), None, ())
    new = solved.solution.coef.astype(coef.dtype)
    return new if dual_value(problem, new) > dual_value(problem, coef) else coef


def _widened(leaf: Any) -> Any:
    return leaf.astype(np.float64) if getattr(leaf, "dtype", None) == np.float32 else leaf
