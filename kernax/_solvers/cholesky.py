"""Ridge by a Cholesky factorisation."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from kernax import _device as device
from kernax._operators.base import matrix_bytes
from kernax._solvers.base import Limits, Problem
from kernax._solvers.conjugate_gradient import ConjugateGradient, Prepared
from kernax._solvers.ridge_systems import order


class Cholesky(ConjugateGradient):
    """Ridge by a direct solve: d x d on features if d < n, else n x n.

    Nothing is added to the diagonal but `reg`. A finite factor can still be a bad one, so the
    answer is checked, and refined by conjugate gradients with the factor as preconditioner.

    Args:
        tol: The relative residual, with the default of `ConjugateGradient`.
    """

    def __init__(self, *, tol: Any = None) -> None:
        super().__init__(tol=tol)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        size = order(problem)
        needed, free = bytes_to_factor(size, problem.y.dtype), device.free_bytes()
        if needed > free:
            raise ValueError(
                f"solver Cholesky needs {needed / 1e9:,.1f} GB for a {size:,} x {size:,} system, "
                f"and {free / 1e9:,.1f} GB are free. Use kx.ConjugateGradient() with "
                'mode="streamed".'
            )

    def _limits(self, problem: Problem, max_steps: int = 30) -> Limits:
        return super()._limits(problem, max_steps)

    def prepare(self, problem: Problem) -> Prepared:
        prepared = super().prepare(problem)
        # LAPACK and cuSOLVER read by columns, so these transposes spare XLA real ones.
        upper = lax.linalg.cholesky(prepared.system.matrix(problem).T, symmetrize_input=False).T
        normal = prepared.system.normal
        solved_normal = None if normal is None else cho_solve((upper.T, True), normal)
        return prepared._replace(preconditioner=(upper, solved_normal))

    def _precondition(self, prepared: Prepared, residual: Array) -> Array:
        (upper, solved_normal), normal = prepared.preconditioner, prepared.system.normal
        solved = cho_solve((upper.T, True), residual)
        if normal is None:
            return solved
        along = jnp.sum(normal * solved, 0, keepdims=True) / jnp.sum(normal * solved_normal)
        return prepared.system.confine(solved - along * solved_normal)


def bytes_to_factor(size: int, dtype: np.dtype) -> int:
    """The matrix, its factor, and a copy of the factor that XLA may make."""
    return 3 * matrix_bytes((size, size), dtype)
