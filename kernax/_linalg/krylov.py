"""Krylov methods for a system that may be singular, with an honest residual."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from kernax._runtime import arrays
from kernax._runtime.arrays import xp
from kernax._runtime.tolerances import tolerances

T = TypeVar("T")
Map = Callable[[Array], Array]

_MAX_PRODUCTS = 10_000
_PATIENCE = 25
_KEPT_DIRECTIONS = 32


def _dot(a: Array, b: Array) -> Array:
    return xp.sum(a * b)


def column_dots(a: Array, b: Array) -> Array:
    return xp.sum(a * b, 0, keepdims=True)


class CG(NamedTuple):
    """An iterate of conjugate gradients. Its callers differ in when they stop."""

    unknown: Array
    residual: Array
    direction: Array
    energy: Array
    """residual . preconditioned residual at the last step, and 0 before the first."""

    @classmethod
    def start(cls, right_side: Array, dot: Callable[[Array, Array], Array] = _dot) -> "CG":
        zeros = xp.zeros_like(right_side)
        return cls(zeros, right_side, zeros, dot(zeros, zeros))

    def step(
        self,
        preconditioned: Array,
        apply: Callable[[Array], tuple[Array, T]],
        may_move: Callable[[Array], Array],
        dot: Callable[[Array, Array], Array] = _dot,
    ) -> tuple["CG", Array, Array, T]:
        """The next iterate, the step's length, its curvature, and the second result of `apply`.

        It moves only where `may_move(curvature)`. A `dot` by columns solves each separately.
        """
        energy = dot(self.residual, preconditioned)
        direction = preconditioned + _ratio(energy, self.energy, self.energy > 0) * self.direction
        image, other = apply(direction)
        curvature = dot(direction, image)
        length = _ratio(energy, curvature, may_move(curvature))
        unknown, residual = self.unknown + length * direction, self.residual - length * image
        return CG(unknown, residual, direction, energy), length, curvature, other


def _ratio(numerator: Array, denominator: Array, wanted: Array) -> Array:
    return xp.where(wanted, numerator / xp.where(wanted, denominator, 1), 0)


class _Search(NamedTuple):
    cg: CG
    steps: Array
    best: Array
    best_error: Array
    best_step: Array


def solve_definite(apply: Map, precondition: Map, right_side: Array, aim: Array | float) -> Array:
    """The iterate of least residual, once that is below `aim` or has stopped falling."""

    def step(old: _Search) -> _Search:
        preconditioned = precondition(old.cg.residual)
        cg = old.cg.step(preconditioned, lambda v: (apply(v), None), lambda bend: bend != 0)[0]
        error, steps = norm(cg.residual), old.steps + 1
        best = arrays.where_tree(error < old.best_error, (cg.unknown, error, steps), old[2:])
        return _Search(cg, steps, *best)

    def goes_on(now: _Search) -> Array:
        # The residual may rise for a while, and for longer in a long solve.
        is_hopeful = (now.steps <= _PATIENCE + 2 * now.best_step) & (now.steps < _MAX_PRODUCTS)
        return (now.best_error > aim) & ((now.cg.energy > 0) | (now.steps == 0)) & is_hopeful

    cg, zero = CG.start(right_side), xp.int32(0)
    start = _Search(cg, zero, cg.unknown, norm(right_side), zero)
    return arrays.while_loop(goes_on, step, start).best


def solve_or_nan(apply: Map, right_side: Array) -> Array:
    """For a symmetric, definite `apply`, with derivatives. NaN if the residual stays large."""

    def solve(apply: Map, right_side: Array) -> Array:
        solved, left = solve_at_any_scale(apply, right_side)
        return xp.where(left <= tolerances(left.dtype).backward_limit, solved, xp.nan)

    if arrays.is_on_host():
        return solve(apply, right_side)
    return lax.custom_linear_solve(apply, right_side, solve, symmetric=True)


def solve_at_any_scale(apply: Map, right_side: Array) -> tuple[Array, Array]:
    """The solution and its relative residual. Squares of a small right side would underflow."""
    largest = xp.max(xp.abs(right_side))
    scaled = right_side / xp.where(largest > 0, largest, 1)
    aim = tolerances(scaled.dtype).backward_aim / 30 * norm(scaled)
    solved = solve_definite(apply, lambda v: v, scaled, aim)
    return solved * largest, norm(apply(solved) - scaled) / xp.maximum(norm(scaled), 1)


def solve_flexibly(apply: Map, precondition: Map, right_side: Array, aim: Array) -> Array:
    """Conjugate residuals, for an indefinite system and a preconditioner that may be inexact."""

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        unknown, residual, directions, images, steps, idle = carry
        direction = precondition(residual)
        image = apply(direction)
        size = norm(image)
        for _ in range(2):
            along = jnp.sum(images * image[None], 1, keepdims=True)
            direction -= jnp.sum(along * directions, 0)
            image -= jnp.sum(along * images, 0)
        # An image that is mostly rounding would lead far along a null direction.
        is_new = norm(image) > jnp.finfo(image.dtype).eps ** 0.5 * size
        direction, image = (jnp.where(is_new, v / norm(image), 0) for v in (direction, image))
        length, slot = jnp.sum(image * residual), steps % _KEPT_DIRECTIONS
        gains = jnp.abs(length) > 0.03 * norm(residual)
        unknown, residual = unknown + length * direction, residual - length * image
        directions, images = directions.at[slot].set(direction), images.at[slot].set(image)
        return unknown, residual, directions, images, steps + 1, jnp.where(gains, 0, idle + 1)

    def goes_on(carry: tuple[Array, ...]) -> Array:
        _, residual, _, _, steps, idle = carry
        return (norm(residual) > aim) & (idle < 4) & (steps < 10 * _KEPT_DIRECTIONS)

    kept, zero = jnp.zeros((_KEPT_DIRECTIONS, len(right_side)), right_side.dtype), jnp.int32(0)
    start: tuple[Array, ...] = kept[0], right_side, kept, kept, zero, zero
    return lax.while_loop(goes_on, step, start)[0]


def norm(array: Array) -> Array:
    return xp.sqrt(xp.sum(array * array))
