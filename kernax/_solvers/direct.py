"""Ridge by an inverse, which conjugate gradients check and refine."""

import abc
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from kernax._solvers.base import Limits, Problem
from kernax._solvers.conjugate_gradient import ConjugateGradient, Prepared
from kernax._solvers.ridge_systems import System

Inverse = Callable[[Array], Array]


class Direct(ConjugateGradient):
    @abc.abstractmethod
    def _invert(self, problem: Problem, system: System) -> Inverse:
        """A pytree that multiplies a matrix by the inverse of `system.matrix`."""

    def _limits(self, problem: Problem, max_steps: int = 30) -> Limits:
        return super()._limits(problem, max_steps)

    def prepare(self, problem: Problem) -> Prepared:
        prepared = super().prepare(problem)
        inverse, normal = self._invert(problem, prepared.system), prepared.system.normal
        solved_normal = None if normal is None else inverse(normal)
        return prepared._replace(preconditioner=(inverse, solved_normal))

    def _precondition(self, prepared: Prepared, residual: Array) -> Array:
        (inverse, solved_normal), normal = prepared.preconditioner, prepared.system.normal
        solved = inverse(residual)
        if normal is None:
            return solved
        along = jnp.sum(normal * solved, 0, keepdims=True) / jnp.sum(normal * solved_normal)
        return prepared.system.confine(solved - along * solved_normal)

    def _lend_inverse(self, prepared: Prepared) -> Inverse:
        return Partial(_unscaled, prepared.preconditioner[0], prepared.system.scale)


def _unscaled(inverse: Inverse, scale: Array, vector: Array) -> Array:
    return (scale * inverse(scale * vector[:, None]))[:, 0]
