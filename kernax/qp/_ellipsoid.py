"""The ellipsoid method with deep cuts."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._data.types import Scalar
from kernax._linalg.krylov import norm
from kernax._linalg.products import dot
from kernax._loop.iteration import Limits, SolverState
from kernax._runtime import lapack
from kernax._runtime.arrays import where_tree
from kernax._runtime.status import Status
from kernax._runtime.tolerances import tolerances
from kernax.qp._base import Memory, ProgramSolver
from kernax.qp._optimality import least_term
from kernax.qp._program import Point, Program, largest

_MOST_VARIABLES = 64
_CUTS = 16
_FIRST_RADIUS = 32.0
_GROWTH = 32.0
_NO_BOUND = 1e30  # to the driver, an infinite error is a breakdown


class _Plane(NamedTuple):
    """The points that meet the equalities."""

    origin: Array
    projector: Array
    dimension: Array


class _Search(NamedTuple):
    """If the ball of this radius holds a solution, centre + axes u does, for some |u| <= 1."""

    radius: Array
    centre: Array
    axes: Array
    best: Array
    bound: Array
    """How far the objective at `best` can be above the least in the ball."""
    is_empty: Array


class _Own(NamedTuple):
    plane: _Plane
    search: _Search
    last_value: Array
    """The least objective in the last, smaller ball."""


class Ellipsoid(ProgramSolver):
    """The ellipsoid method, for n up to 64 variables. It takes O(n^2) cuts for each digit.

    It searches a ball, and a larger one if the answer lies near the rim or there is none.

    Args:
        tol: Its own bound on the objective's excess, relative to the objective's terms. None means
            1e-6, or 1e-12 in float64. The error in x can be its square root.
        max_steps: The most steps, each of 16 cuts. None means 100,000.

    >>> solution = kx.qp.solve([[2.0]], [-4], [[1]], [1], solver=kx.qp.Ellipsoid())
    >>> print(f"{solution.x[0]:.2f}")
    1.00
    """

    _default_steps: ClassVar[int] = 100_000

    def __init__(self, *, tol: Scalar | None = None, max_steps: int | Array | None = None) -> None:
        super().__init__(tol=tol, max_steps=max_steps)

    def check(self, variables: int, rows: int, dtype: np.dtype) -> None:
        if variables > _MOST_VARIABLES:
            raise ValueError(
                f"solver Ellipsoid takes at most {_MOST_VARIABLES} variables, got {variables}. "
                "Use kx.qp.InteriorPoint()."
            )

    def _limits(self, problem: Any) -> Limits:
        tol = tolerances(problem.dtype).least_gap
        return self._limits_or(problem, tol=tol, max_steps=self._default_steps)

    def start(self, program: Program) -> SolverState:
        matrix, b = program.matrix(1), program.b[program.inequalities :]
        inverse = lapack.pseudo_inverse(matrix)
        projector = jnp.eye(len(inverse), dtype=b.dtype) - dot(inverse, matrix)
        plane = _Plane(dot(inverse, b), projector, jnp.round(jnp.trace(projector)))
        miss = largest(dot(matrix, plane.origin) - b)
        is_met = miss <= 64 * _leeway(program, plane.origin, largest(b))
        infinity = jnp.array(jnp.inf, b.dtype)
        own = _Own(plane, _ball(plane, jnp.array(_FIRST_RADIUS, b.dtype)), infinity)
        return _state(program, own, infinity, jnp.where(is_met, 0, Status.INFEASIBLE.value))

    def step(self, program: Program, state: SolverState) -> SolverState:
        plane, search, last_value = state.memory.own
        search = lax.fori_loop(0, _CUTS, lambda _, s: _cut(program, plane, s), search)
        x, tol = search.best, self._limits(program).tol
        terms = jnp.stack([jnp.sum(x * program.curvature(x)) / 2, jnp.sum(x * program.c)])
        value, size = jnp.sum(terms), jnp.maximum(largest(terms), least_term(program))
        is_found = search.bound < jnp.inf
        has_ended = (search.bound <= tol * size) | search.is_empty
        # By convexity, nothing outside the ball beats a minimum that is well inside it.
        is_inside = norm(x - plane.origin) <= search.radius / 2
        is_final = is_found & (is_inside | (value >= last_value - 4 * tol * size))
        grows = has_ended & ~is_final
        is_last = search.radius >= (1e4 if program.dtype == jnp.float32 else 1e7)
        failure = jnp.where(is_found, Status.UNBOUNDED.value, Status.INFEASIBLE.value)
        status = jnp.where(grows & is_last, failure, 0)
        status = jnp.where(search.is_empty & is_final, Status.STALLED.value, status)
        error = jnp.where(is_final, search.bound / size, _NO_BOUND)
        larger = _Own(
            plane, _ball(plane, _GROWTH * search.radius), jnp.where(is_found, value, jnp.inf)
        )
        own = where_tree(grows, larger, _Own(plane, search, last_value))
        return _state(program, own, error, jnp.where(error <= tol, 0, status))

    def answer(self, program: Program, state: SolverState) -> Point:
        x = state.memory.point.x
        return Point(x, _multipliers(program, x))


def _state(program: Program, own: _Own, error: Array, status: Array) -> SolverState:
    point = Point(own.search.best, jnp.zeros_like(program.b))
    return SolverState(point.x, error, memory=Memory(point, own), status=status)


def _ball(plane: _Plane, radius: Array) -> _Search:
    axes = jnp.where(plane.dimension > 0, radius * plane.projector, 0)
    return _Search(radius, plane.origin, axes, plane.origin, jnp.inf * radius, jnp.bool(False))


def _leeway(program: Program, x: Array, b: Array) -> Array:
    """Rows are this much thicker, so that a feasible set without volume can still be hit."""
    return 4 * jnp.finfo(program.dtype).eps * (jnp.abs(b) + jnp.maximum(norm(x), 1))


def _cut(program: Program, plane: _Plane, search: _Search) -> _Search:
    radius, centre, axes, best, bound, is_empty = search
    count, offset = program.inequalities, centre - plane.origin
    excess = program.rows(centre) - program.b - _leeway(program, centre, program.b)
    depths = jnp.append(excess[:count], norm(offset) - radius)
    worst = jnp.argmax(depths)
    is_feasible = depths[worst] <= 0
    wall = program.columns((jnp.arange(len(excess)) == worst).astype(centre.dtype))
    wall = jnp.where(worst == count, offset / norm(offset), wall)
    normal = dot(jnp.where(is_feasible, program.curvature(centre) + program.c, wall), axes)
    width = norm(normal)
    depth = jnp.where(is_feasible, 0, depths[worst] / width)

    is_best = is_feasible & (width < bound)
    best, bound = jnp.where(is_best, centre, best), jnp.where(is_best, width, bound)
    is_empty |= ~(depth < 1)
    n = jnp.maximum(plane.dimension, 2)  # a line is cut as a flat ellipse would be
    depth = depth / 2  # rounding would let a full cut lose a thin set
    unit = normal / width
    reach = dot(axes, unit)
    along = n * (1 - depth) / (n + 1)
    across = n * jnp.sqrt((1 - depth**2) / (n * n - 1))
    moved = centre - (1 + n * depth) / (n + 1) * reach
    shrunk = across * axes + (along - across) * jnp.outer(reach, unit)
    shrunk = dot(plane.projector, shrunk)
    stays = is_empty | (width == 0)
    centre, axes = jnp.where(stays, centre, moved), jnp.where(stays, axes, shrunk)
    return _Search(radius, centre, axes, best, bound, is_empty)


def _multipliers(program: Program, x: Array) -> Array:
    """The dual of one projected gradient step from x, which at a solution are its multipliers."""
    gradient, slack = program.curvature(x) + program.c, program.b - program.rows(x)
    rate = 1 / max(len(slack), 1)  # each row has length 1

    def step(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        y, velocity, age = carry
        ahead = y + age / (age + 3) * velocity
        new = program.cone(ahead - rate * (program.rows(gradient + program.columns(ahead)) + slack))
        return new, new - y, jnp.where(jnp.sum((ahead - new) * (new - y)) > 0, 0, age + 1)

    zeros = jnp.zeros_like(slack)
    return lax.fori_loop(0, 4000, step, (zeros, zeros, jnp.zeros((), x.dtype)))[0]
