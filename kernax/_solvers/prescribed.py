"""Solves a `Dual` whose totals are prescribed, as those of the nu variants are."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from kernax._arrays import is_on_host, xp
from kernax._derivatives import constant, push_forward, with_value
from kernax._linalg.krylov import solve_or_nan
from kernax._programs import program, stage
from kernax._solvers import driver
from kernax._solvers.base import Problem, SolverState
from kernax._solvers.dual import Dual, DualSolver


class Optimum(NamedTuple):
    beta: Array
    levels: Array
    """The multiplier of each total."""
    value: Array
    """Minus the value of `Dual`: a lower bound on the primal optimum."""


def filled(dual: Dual) -> Array:
    """A feasible point with few nonzeros: each total fills the first variables of its group."""
    totals = dual.by_group(dual.totals)
    room = xp.where(totals > 0, dual.upper, -dual.lower)
    before = sum(xp.where(m, xp.cumsum(xp.where(m, room, 0), 1) - room, 0) for m in dual.members())
    beta = xp.sign(totals) * xp.clip(xp.abs(totals) - before, 0, room)
    is_pinned = before > 1.001 * xp.abs(totals)  # the rest take up the rounding in the sums
    lower, upper = (xp.where(is_pinned, 0, bound) for bound in (dual.lower, dual.upper))
    return dual.project(beta, lower, upper, dual.totals)[0]


def run_from(
    solver: DualSolver, problem: Problem, beta: Array | None, valid: Array, progress: bool = False
) -> driver.Run:
    """`problem.prepared` is the dual."""
    return driver.drive(solver, problem, _begin(solver, problem, beta, valid), progress=progress)


@stage
def _begin(solver: DualSolver, problem: Problem, beta: Array | None, valid: Array) -> driver.Run:
    beta = filled(problem.prepared) if beta is None else beta
    return driver.begin(solver, problem, solver._state_at(problem, beta), valid)


def optimum_at(dual: Dual, beta: Array, scores: Array) -> Optimum:
    value = xp.sum(beta * (dual.target - scores[None] / 2))
    return Optimum(beta, dual.levels(beta, dual.slope(beta, scores)), value)


def gap_at(dual: Dual, state: SolverState) -> Array:
    """What the dual's tangent could still gain within the bounds."""
    beta, scores = state.memory.beta, state.scores
    assert scores is not None
    slope = dual.slope(beta, scores)
    pull = slope - dual.by_group(dual.levels(beta, slope))
    return xp.sum(xp.maximum(pull * (dual.upper - beta), pull * (dual.lower - beta)))


def optimum(problem: Problem, beta: Array, scores: Array) -> Optimum:
    """With derivatives in the problem, unless on the host."""
    if is_on_host():
        return optimum_at(problem.prepared, beta, scores)
    return _differentiable(problem, beta, scores)


@eqx.filter_custom_jvp
def _differentiable(problem: Problem, beta: Array, scores: Array) -> Optimum:
    return optimum_at(problem.prepared, beta, scores)


@_differentiable.def_jvp
@program
def _differentiable_jvp(primals: Any, tangents: Any) -> tuple[Optimum, Optimum]:
    """Variables on a bound move with it. The free ones keep their slopes level within a group."""
    problem, (beta, scores) = primals[0], constant(primals[1:])
    held: Dual = constant(problem.prepared)
    margin = 16 * jnp.finfo(beta.dtype).eps * (held.upper - held.lower)
    is_low, is_high = beta <= held.lower + margin, beta >= held.upper - margin
    is_free = ~is_low & ~is_high
    # A variable with no room, of weight 0, follows the bound that it pulls towards.
    slope = held.slope(beta, scores)
    is_high &= ~is_low | (slope > held.by_group(held.levels(beta, slope)))
    shares = [
        free / jnp.maximum(jnp.sum(free), 1)
        for free in ((member & is_free).astype(beta.dtype) for member in held.members())
    ]

    def level_off(values: Array) -> Array:
        means = jnp.stack([jnp.sum(share * values) for share in shares])
        return jnp.where(is_free, values - held.by_group(means), 0)

    def moving(problem: Problem) -> Optimum:
        dual: Dual = problem.prepared

        def scores_of(beta: Array) -> Array:
            return problem.gram._moving._matmul(jnp.sum(beta, 0)[:, None])[:, 0]

        base = jnp.where(is_free, beta, jnp.where(is_high, dual.upper, dual.lower))
        for total, member, share in zip(dual.totals, dual.members(), shares, strict=True):
            base += share * (total - jnp.sum(jnp.where(member, base, 0)))
        unlevel = with_value(jnp.zeros_like(beta), level_off(dual.slope(base, scores_of(base))))
        step = solve_or_nan(
            lambda v: level_off(scores_of(level_off(v))[None]) + v - level_off(v), unlevel
        )
        moved = with_value(beta, base + step)
        found = optimum_at(dual, moved, scores_of(moved))
        return with_value(optimum_at(held, beta, scores), found)

    return push_forward(moving, problem, tangents[0])
