"""What it takes to solve many problems in one program."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tqdm import tqdm

from kernax._problem.problem import Problem
from kernax._problem.solution import Solution
from kernax._runtime import arrays, device
from kernax._runtime.derivatives import constant
from kernax._runtime.host_limits import usable_cores
from kernax._runtime.programs import program, run_on_host, to_device, to_host
from kernax._runtime.tracing import is_traced
from kernax._solvers.base import Solver
from kernax._solvers.report import report

_FEW_ROWS = 3072
_MOST_HOST_THREADS = 4
# A stack, an arena of the allocator, and tiles.
_THREAD_BYTES = 2**27


def map_problems(
    fn: Callable[..., Any],
    solver: Solver,
    shared: Any,
    arguments: Any,
    bar: tqdm | None = None,
    *,
    on_host: bool = False,
) -> Any:
    """`fn(solver, shared, row)` for each row of `arguments`, stacked. It compiles once at most.

    `on_host` is for a function in `xp`, whose solves can run there.
    """
    count, lanes = _count(arguments), 1 if on_host else device.tuning().lanes
    has_threads, is_watched = lanes == 1 and solver._is_serial, bar is not None and not bar.disable
    if on_host and is_traced((solver, shared, arguments)):  # plain `grad`, with the same values
        rows = (jax.tree.map(itemgetter(k), arguments) for k in range(count))
        return jax.tree.map(lambda *parts: jnp.stack(parts), *(fn(solver, shared, r) for r in rows))
    if is_traced((solver, shared, arguments)) or not (on_host or has_threads or is_watched):
        return _in_one_loop(fn, solver, shared, arguments)
    # Settings are per thread.
    is_double, chosen = jax.config.jax_enable_x64, jax.config.jax_default_device  # type: ignore[attr-defined]
    solver, shared = to_host((solver, shared)) if on_host else (solver, shared)

    def with_settings(work: Callable[..., Any], *given: Any) -> Any:
        with jax.enable_x64(is_double), jax.default_device(chosen):
            return work(*given)

    def run(first: int) -> Any:
        def rows(leaf: Any) -> Any:
            return np.take(leaf, first + np.arange(min(lanes, count)), 0, mode="clip")

        own = jax.tree.map(rows, known)
        if on_host:
            return run_on_host(arrays.map_rows, functools.partial(fn, solver, shared), own)
        return jax.device_get(_in_one_loop(fn, solver, shared, own))

    known, results = jax.device_get(arguments), []
    threads = _threads(on_host, known) if has_threads else 1
    pool = ThreadPoolExecutor(threads)
    try:
        if threads > 1 and pool.submit(with_settings, _settings).result() != _settings():
            threads = 1  # the caller is inside a context that other threads would not see
        work, firsts = functools.partial(with_settings, run), range(0, count, lanes)
        for k, result in enumerate(pool.map(work, firsts) if threads > 1 else map(run, firsts)):
            results.append(result)
            if bar is not None:
                bar.update(min(lanes, count - k * lanes))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for the others
    return to_device(jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results))


def _threads(on_host: bool, arguments: Any) -> int:
    """XLA keeps a serial solver on one core, so threads fill the others."""
    rows = max(leaf[0].size for leaf in jax.tree.leaves(arguments))
    if on_host and rows < _FEW_ROWS:
        return 1  # small problems are mostly Python, and would only wait for each other
    # With three compiled loops for a core, none idles while the last problems finish.
    wanted = min(usable_cores(), _MOST_HOST_THREADS) if on_host else 3 * usable_cores()
    each = _THREAD_BYTES + min(8 * rows**2, device.dense_room())  # it may copy its part of K
    return max(min(wanted, device.free_bytes() // each - 1), 1)


def _settings() -> dict[str, Any]:
    return jax.config.values


@program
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
    problem = problem._replace(reg=np.broadcast_to(regs, status.shape)[worst])
    report(solver, problem, jax.tree.map(lambda leaf: np.asarray(leaf)[worst], solutions))
