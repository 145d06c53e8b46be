"""Approximate inverses of the ridge systems."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._data.computed import ComputedRows
from kernax._linalg.noise import in_proportion
from kernax._linalg.panel_cholesky import cholesky_inverse
from kernax._linalg.pivoted_cholesky import LowRank
from kernax._linalg.products import dot, inner, operand
from kernax._operators.base import Gram
from kernax._operators.dense import Dense
from kernax._problem.problem import Problem
from kernax._runtime import device
from kernax._solvers.ridge.systems import PrimalSystem, System

Inverse = Callable[[Array], Array]

# On fewer rows, compiling a preconditioner takes longer than the steps that it saves.
_LEAST_ROWS = 2048
_PROBES, _MOST_DRAWS, _FEW_ROWS = 12, 4, 2**20


def preconditioner(
    problem: Problem, system: System, rank: int | None, known: LowRank | None
) -> Inverse | None:
    if (factor := known or low_rank_factor(problem, rank)) is not None:
        return factor.inverse(problem.weights, problem.reg)
    if rank != 0 and isinstance(system, PrimalSystem):
        features = problem.gram.features
        return (
            _from_samples(problem, system, features) if isinstance(features, ComputedRows) else None
        )
    return None


def low_rank_factor(problem: Problem, rank: int | None) -> LowRank | None:
    """The part of a kernel's preconditioner that does not depend on `reg`."""
    rank = _default_rank(problem.gram) if rank is None else rank
    return problem.low_rank(rank) if rank and not problem.gram.has_features else None


def _default_rank(gram: Gram) -> int:
    tuning, count = device.tuning(), gram.shape[0]
    # Beside a stored matrix, a higher rank takes little more memory.
    wanted = max(tuning.rank, count // 16) if isinstance(gram, Dense) else tuning.rank
    most = min(wanted, max(tuning.low_rank_floats // count, 1))
    return 0 if count < _LEAST_ROWS else min(count // 4, most)


class _Estimate(NamedTuple):
    inverse: Inverse
    probes: Array
    """Random weights whose covariance is that inverse."""


def _from_samples(problem: Problem, system: PrimalSystem, features: ComputedRows) -> Inverse:
    """A uniform sample misses the rare rows that matter most, but can tell which those are."""
    (count, width), weights, sample = features.shape, problem.weights, features.sample()
    first = _from_rows(problem, system, sample, jnp.full(1, jnp.sum(weights) / len(sample)))
    drawn = features.affordable_rows(max(6 * width, 4096))
    if drawn < 2 * width or count <= len(sample):
        return first.inverse

    def draw_again(carry: tuple[_Estimate, Array, Array]) -> tuple[_Estimate, Array, Array]:
        old, turn, _ = carry
        # A product holds several n x probes arrays.
        groups = jnp.stack(jnp.split(old.probes, 1 if count <= _FEW_ROWS else 2, 1))
        squares = lax.map(lambda probes: jnp.mean(features.matmul(probes) ** 2, 1), groups)
        leverages = jnp.minimum(problem.weighted(jnp.mean(squares, 0)), 1)
        rows, stands_for = in_proportion(leverages + 1e-20 * weights, drawn, 0.5)
        new = _from_rows(problem, system, features.take(rows), weights[rows] * stands_for)
        # True leverages add up to at most the width. With far more, rare rows are still missed.
        return new, turn + 1, (jnp.sum(leverages) > 2 * width) & (turn + 1 < _MOST_DRAWS)

    start = first, jnp.int32(0), jnp.array(True)
    return lax.while_loop(lambda carry: carry[2], draw_again, start)[0].inverse


def _from_rows(problem: Problem, system: PrimalSystem, rows: Array, weights: Array) -> _Estimate:
    count, width = rows.shape
    columns = rows.T * system.scale * jnp.sqrt(weights)[None]
    guard = 64 * jnp.finfo(rows.dtype).eps * jnp.sum(columns**2, 1)
    ridge, place = problem.reg * system.scale[:, 0] ** 2 + guard, jnp.arange(width)

    def block(rows: slice, others: slice) -> Array:
        own = jnp.where(place[rows, None] == place[None, others], ridge[rows, None], 0)
        return inner(operand(columns[rows]), operand(columns[others])) + own

    inverse = cholesky_inverse(block, width)
    noise = np.random.default_rng(0).standard_normal((count + width, _PROBES)).astype(rows.dtype)
    pushes = dot(columns, jnp.asarray(noise[:count])) + jnp.sqrt(ridge)[:, None] * noise[count:]
    return _Estimate(inverse, system.scale * inverse(pushes))
