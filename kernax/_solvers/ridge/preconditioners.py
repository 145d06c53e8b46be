"""Approximate inverses of the ridge systems."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from kernax._data.computed import ComputedRows
from kernax._linalg.panel_cholesky import cholesky_inverse
from kernax._linalg.products import inner, operand
from kernax._operators.base import Gram
from kernax._operators.dense import Dense
from kernax._problem.problem import Problem
from kernax._runtime import device
from kernax._solvers.ridge.systems import PrimalSystem, System

Inverse = Callable[[Array], Array]

# On fewer rows, compiling a preconditioner takes longer than the steps that it saves.
_LEAST_ROWS = 2048


def preconditioner(problem: Problem, system: System, rank: int | None) -> Inverse | None:
    gram = problem.gram
    if rank == 0:
        return None
    if gram.has_features:
        if isinstance(system, PrimalSystem) and isinstance(gram.features, ComputedRows):
            return _from_sample(problem, system, gram.features.sample())
        return None
    rank = _default_rank(problem.gram) if rank is None else rank
    return problem.low_rank(rank).inverse(problem.weights, problem.reg) if rank else None


def _default_rank(gram: Gram) -> int:
    tuning, count = device.tuning(), gram.shape[0]
    # Beside a stored matrix, a higher rank takes little more memory.
    wanted = max(tuning.rank, count // 16) if isinstance(gram, Dense) else tuning.rank
    most = min(wanted, max(tuning.low_rank_floats // count, 1))
    return 0 if count < _LEAST_ROWS else min(count // 4, most)


def _from_sample(problem: Problem, system: PrimalSystem, sample: Array) -> Inverse:
    """Takes the sample's second moments for those of all rows."""
    count, width = sample.shape
    columns = sample.T * (system.scale * jnp.sqrt(jnp.sum(problem.weights) / count))
    guard = 64 * jnp.finfo(sample.dtype).eps * jnp.sum(columns**2, 1)
    ridge, place = problem.reg * system.scale[:, 0] ** 2 + guard, jnp.arange(width)

    def block(rows: slice, others: slice) -> Array:
        own = jnp.where(place[rows, None] == place[None, others], ridge[rows, None], 0)
        return inner(operand(columns[rows]), operand(columns[others])) + own

    return cholesky_inverse(block, width)
