"""The primal-dual hybrid gradient method, with Halpern's anchor and restarts."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

from kernax._data.types import Scalar
from kernax._linalg.krylov import norm
from kernax._linalg.lanczos import spectrum_ends
from kernax._loop.iteration import SolverState
from kernax._runtime.arrays import where_tree
from kernax.qp._base import ProgramSolver, measured, unmeasured
from kernax.qp._program import Point, Program, added

_ITERATIONS = 32


class _Own(NamedTuple):
    iterate: Point
    anchor: Point
    age: Array
    """Iterations since the last restart."""
    total: Array
    first_move: Array
    """The length of the first iteration after it."""
    rate: Array
    balance: Array
    """The dual step is rate * balance, and the primal one rate / balance."""


class PrimalDual(ProgramSolver):
    """The primal-dual hybrid gradient method, with restarts.

    It needs only products, so it takes large, sparse and operator input.

    Args:
        tol: The relative error in the optimality conditions. None accepts 1e-4, or 1e-8 in float64,
            and aims a hundred times lower.
        max_steps: The most steps, each of 32 iterations. None means 10,000.

    References:
        Chambolle and Pock (2011), A first-order primal-dual algorithm for convex problems with
            applications to imaging.

    >>> solution = kx.qp.solve([[2.0]], [-4], [[1]], [1], solver=kx.qp.PrimalDual())
    >>> print(f"{solution.x[0]:.2f}")
    1.00
    """

    _default_steps: ClassVar[int] = 10_000
    _patience: ClassVar[int] = 30

    def __init__(self, *, tol: Scalar | None = None, max_steps: int | Array | None = None) -> None:
        super().__init__(tol=tol, max_steps=max_steps)

    def start(self, program: Program) -> SolverState:
        origin, one = program.origin(), jnp.ones((), program.dtype)
        squared_norm = spectrum_ends(
            lambda x: program.columns(program.rows(x)), len(origin.x), program.dtype, 24
        )[1]
        rate = 0.95 * lax.rsqrt(jnp.maximum(squared_norm, 1))
        return unmeasured(origin, _Own(origin, origin, 0 * one, 0 * one, one, rate, one))

    def step(self, program: Program, state: SolverState) -> SolverState:
        def iterate(_: Array, own: _Own) -> _Own:
            move = _move(program, own)
            reflected = added(own.iterate, move, 2)
            anchored = added(reflected, added(own.anchor, reflected, -1), 1 / (own.age + 2))
            first_move = jnp.where(own.age == 0, _length(own, move), own.first_move)
            return own._replace(iterate=anchored, age=own.age + 1, first_move=first_move)

        own = lax.fori_loop(0, _ITERATIONS, iterate, state.memory.own)
        own, move = own._replace(total=own.total + _ITERATIONS), _move(program, own)
        x, y = added(own.iterate, move, 1)
        point = Point(x, program.cone(y))

        travelled = added(point, own.anchor, -1)
        ratio = norm(travelled.y) / norm(travelled.x)
        is_usable = (ratio > 0) & (ratio < jnp.inf)
        balance = jnp.where(is_usable, jnp.sqrt(ratio * own.balance), own.balance).clip(1e-4, 1e4)
        restarted = own._replace(iterate=point, anchor=point, age=0 * own.age, balance=balance)
        is_due = (_length(own, move) <= 0.2 * own.first_move) | (own.age >= 0.36 * own.total)
        own = where_tree(is_due, restarted, own)
        return measured(program, point, own, added(point, state.memory.point, -1))


def _move(program: Program, own: _Own) -> Point:
    """One iteration. Its primal step is implicit in Q, so a stiff Q does not shorten it."""
    (x, y), stiffness = own.iterate, own.balance / own.rate
    downhill = -(program.curvature(x) + program.c + program.columns(y))
    d_x, _ = cg(lambda v: program.curvature(v) + stiffness * v, downhill, tol=1e-3, maxiter=200)
    d_y = own.rate * own.balance * (program.rows(x + 2 * d_x) - program.b)
    return Point(d_x, jnp.where(program.is_inequality, jnp.maximum(d_y, -y), d_y))


def _length(own: _Own, move: Point) -> Array:
    return jnp.sqrt(own.balance * jnp.sum(move.x**2) + jnp.sum(move.y**2) / own.balance)
