"""Ridge for many values of `reg`, from one eigendecomposition."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from kernax._linalg.products import dot
from kernax._problem.problem import Problem
from kernax._runtime import lapack
from kernax._solvers.ridge.conjugate_gradient import Direct
from kernax._solvers.ridge.preconditioners import Inverse
from kernax._solvers.ridge.systems import PrimalSystem, System, build_system


class Spectral(Direct):
    """Solves problems that differ from the one it was made for in `reg` and `y` alone."""

    values: Array
    vectors: Array

    _is_written_in_xp: ClassVar[bool] = False

    def __init__(self, problem: Problem) -> None:
        super().__init__(tol=None, max_steps=None, rank=None)
        system = build_system(problem)
        unit = _unit(system)
        matrix = system.matrix(problem._replace(reg=jnp.zeros_like(problem.reg)))
        self.values, self.vectors = lapack.eigh(matrix * unit * unit.T, symmetrize_input=False)

    def _invert(self, problem: Problem, system: System) -> Inverse:
        gains = 1 / (jnp.maximum(self.values, 0) + problem.reg)
        return Partial(_apply, self.vectors, gains[:, None], _unit(system))

    def __repr__(self) -> str:
        return "Spectral()"


def _unit(system: System) -> Array:
    """Undoes the scaling of the primal system, which depends on `reg`."""
    return 1 / system.scale if isinstance(system, PrimalSystem) else jnp.ones_like(system.scale)


def _apply(vectors: Array, gains: Array, unit: Array, matrix: Array) -> Array:
    return unit * dot(vectors, gains * dot((unit * matrix).T, vectors).T)
