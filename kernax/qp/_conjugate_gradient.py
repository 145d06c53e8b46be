"""Conjugate gradients inside a proximal augmented Lagrangian."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import cg

from kernax._data.types import Scalar
from kernax._linalg.roots import increasing_root
from kernax._loop.iteration import SolverState
from kernax._runtime.arrays import where_tree
from kernax.qp._base import ProgramSolver, measured, unmeasured
from kernax.qp._program import Point, Program, added, largest


class _Own(NamedTuple):
    centre: Point
    """The point that the inner problem stays near."""
    pulls: Array
    """centre.y + penalty (C x - b), carried so that the penalty does not magnify rounding."""
    penalty: Array
    last_error: Array


class ConjugateGradient(ProgramSolver):
    """Conjugate gradients, and with constraints an augmented Lagrangian. It needs only products.

    A step solves for the minimum with the rows that now pull, and searches along that line.

    Args:
        tol: The relative error in the optimality conditions. None accepts 1e-4, or 1e-8 in float64,
            and aims a hundred times lower.
        max_steps: The most steps. None means 2,000.

    >>> solution = kx.qp.solve([[2.0]], [-4], [[1]], [1], solver=kx.qp.ConjugateGradient())
    >>> print(f"{solution.x[0]:.2f}")
    1.00
    """

    _default_steps: ClassVar[int] = 2000

    def __init__(self, *, tol: Scalar | None = None, max_steps: int | Array | None = None) -> None:
        super().__init__(tol=tol, max_steps=max_steps)

    def start(self, program: Program) -> SolverState:
        origin, one = program.origin(), jnp.ones((), program.dtype)
        return unmeasured(origin, _Own(origin, -program.b, one, jnp.inf * one))

    def step(self, program: Program, state: SolverState) -> SolverState:
        (x, _), (centre, pulls, penalty, last_error) = state.memory
        is_single = program.dtype == jnp.float32
        closeness = 1e-2 / penalty  # gives a singular Q a minimum to find
        slope = program.curvature(x) + program.c + closeness * (x - centre.x)
        downhill = -(slope + program.columns(program.cone(pulls)))
        weights = jnp.where(program.is_inequality & (pulls <= 0), 0, penalty)
        diagonal = program.diagonal(weights) + closeness
        direction, _ = cg(
            lambda v: program.shifted_product(weights, closeness, v),
            downhill,
            M=lambda v: v / diagonal,
            tol=1e-3,
            maxiter=min(20 + 4 * len(x), 2000),
        )
        rows = program.rows(direction)
        bend = jnp.sum(direction * (program.curvature(direction) + closeness * direction))

        def along(t: Array) -> Array:
            change = program.cone(pulls + t * penalty * rows) - program.cone(pulls)
            return t * bend + jnp.sum(rows * change) - jnp.sum(direction * downhill)

        length = increasing_root(along, jnp.zeros_like(bend), 1.0)
        length = jnp.where(jnp.isfinite(length), length, 0)
        x, pulls = x + length * direction, pulls + length * penalty * rows
        point = Point(x, program.cone(pulls))

        # A step that changes no row's side has reached the inner minimum.
        is_solved = jnp.all(~program.is_inequality | ((pulls > 0) == (weights > 0)))
        is_solved |= length == 0
        ray = added(point, centre, -1)
        error = largest(ray.y / penalty, closeness * ray.x)
        grown = jnp.where(error > 0.1 * last_error, 10 * penalty, penalty)
        grown = jnp.minimum(grown, 1e3 if is_single else 1e6)
        moved = _Own(point, point.y + grown * (program.rows(x) - program.b), grown, error)
        own = where_tree(is_solved, moved, _Own(centre, pulls, penalty, last_error))
        return measured(program, point, own, ray)
