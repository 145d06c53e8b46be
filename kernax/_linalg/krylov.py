"""Conjugate gradients for a system that may be singular, with an honest residual."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

Map = Callable[[Array], Array]

_MAX_PRODUCTS = 10_000
_PATIENCE = 25


class _Iterate(NamedTuple):
    unknown: Array
    residual: Array
    direction: Array
    energy: Array
    """residual . preconditioned residual at the last step."""
    steps: Array
    best: Array
    best_error: Array
    best_step: Array


def solve_definite(apply: Map, precondition: Map, right_side: Array, aim: Array | float) -> Array:
    """The iterate of least residual, once that is below `aim` or has stopped falling."""

    def step(cg: _Iterate) -> _Iterate:
        preconditioned = precondition(cg.residual)
        energy = jnp.sum(cg.residual * preconditioned)
        direction = preconditioned + energy / cg.energy * cg.direction
        image = apply(direction)
        length = energy / jnp.sum(direction * image)
        unknown, residual = cg.unknown + length * direction, cg.residual - length * image
        error, steps = norm(residual), cg.steps + 1
        is_best = error < cg.best_error
        return _Iterate(
            unknown,
            residual,
            direction,
            energy,
            steps,
            jnp.where(is_best, unknown, cg.best),
            jnp.where(is_best, error, cg.best_error),
            jnp.where(is_best, steps, cg.best_step),
        )

    def goes_on(cg: _Iterate) -> Array:
        # The residual may rise for a while, and for longer in a long solve.
        is_hopeful = cg.steps <= _PATIENCE + 2 * cg.best_step
        return (cg.best_error > aim) & (cg.energy > 0) & is_hopeful & (cg.steps < _MAX_PRODUCTS)

    zeros, one, zero = jnp.zeros_like(right_side), jnp.ones((), right_side.dtype), jnp.int32(0)
    start = _Iterate(zeros, right_side, zeros, one, zero, zeros, norm(right_side), zero)
    return lax.while_loop(goes_on, step, start).best


def norm(array: Array) -> Array:
    return jnp.sqrt(jnp.sum(array * array))


def aim_for(dtype: jnp.dtype) -> float:
    """A relative residual that is worth reaching."""
    return 1e-5 if dtype == jnp.float32 else 1e-11
