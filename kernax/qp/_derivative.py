"""The optimality conditions of a program: with its active rows held fixed, a linear system."""

from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax

from kernax._implicit.rule import Conditions
from kernax._linalg import blas
from kernax._linalg.krylov import Map, norm, solve_definite, solve_flexibly
from kernax._operators.dense import Dense
from kernax._runtime.arrays import where_tree
from kernax._runtime.tolerances import tolerances
from kernax.qp._optimality import optimality_error
from kernax.qp._program import Point, Program
from kernax.qp._saddle import shifted_cholesky

_MOST_FACTORED = 4096
_ROUNDS = 6


class OnActiveRows(Conditions):
    """The unknown is x and the multipliers, in one vector."""

    active: Array

    is_symmetric: ClassVar[bool] = True

    def _apply(self, program: Program, flat: Array) -> Array:
        x, y = self.answer(program, flat)
        stationarity = program.curvature(x) + program.columns(jnp.where(self.active, y, 0))
        return jnp.hstack([stationarity, jnp.where(self.active, program.rows(x), -y)])

    def residual(self, program: Program, flat: Array) -> Array:
        offset = jnp.hstack([program.c, jnp.where(self.active, -program.b, 0)])
        return self._apply(program, flat) + offset

    def solve(self, program: Program, right_side: Array, transposed: bool) -> tuple[Array, Array]:
        apply, size = partial(self._apply, program), norm(right_side)
        aim = tolerances(program.dtype).backward_aim * size
        solved = solve_flexibly(apply, self._preconditioner(program), right_side, aim)
        return solved, norm(apply(solved) - right_side) / jnp.where(size > 0, size, 1)

    def answer(self, program: Program, flat: Array) -> Point:
        return Point(*jnp.split(flat, [len(program.c)]))

    def _preconditioner(self, program: Program) -> Map:
        """The system may be singular, so this inverts a regularised one."""
        closeness, penalty = (1e-5, 30.0) if program.dtype == jnp.float32 else (1e-9, 1e4)
        weights = jnp.where(self.active, penalty, 0).astype(program.dtype)
        condensed: Map
        if isinstance(program.Q, Dense) and len(program.c) <= _MOST_FACTORED:
            lower = shifted_cholesky(program.hessian(weights), closeness)
            condensed = partial(blas.solve_factored, lower)
        else:
            diagonal = program.diagonal(weights) + closeness
            apply = partial(program.shifted_product, weights, closeness)

            def condensed(f: Array) -> Array:
                return solve_definite(apply, lambda v: v / diagonal, f, 1e-2 / penalty * norm(f))

        def precondition(flat: Array) -> Array:
            f, g = self.answer(program, flat)
            x = condensed(f + program.columns(weights * g))
            return jnp.hstack([x, jnp.where(self.active, weights * (program.rows(x) - g), -g)])

        return precondition


def linearise(program: Program, point: Point) -> tuple[Point, OnActiveRows]:
    """The conditions at the best point of a few active-set steps."""

    def judged(x: Array, y: Array) -> tuple[OnActiveRows, Array]:
        """With the rows that hold at this point, and its error."""
        # At NaN every row holds, or a failed solve would have a derivative of 0 in b.
        active = ~(program.is_inequality & (y + program.rows(x) - program.b <= 0))
        nearest = Point(x, program.cone(y))
        error = optimality_error(program, nearest, program.images(nearest))
        return OnActiveRows(jnp.hstack([x, jnp.where(active, y, 0)]), active), error

    def step(carry: Any) -> Any:
        now, best, best_error, rounds, _ = carry
        flat = now.unknown - now.solve(program, now.residual(program, now.unknown), False)[0]
        following, error = judged(*now.answer(program, flat))
        best = where_tree(error < best_error, OnActiveRows(flat, now.active), best)
        goes_on = jnp.any(following.active != now.active) & (rounds < _ROUNDS)
        return following, best, jnp.fmin(error, best_error), rounds + 1, goes_on

    first, error = judged(*point)
    start = first, first, error, jnp.int32(1), jnp.bool(True)
    return point, lax.while_loop(lambda carry: carry[-1], step, start)[1]
