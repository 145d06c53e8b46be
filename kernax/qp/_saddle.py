"""The linear system of a program's optimality conditions, made safe to factorise."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from kernax._linalg import blas
from kernax._linalg.products import dot
from kernax.qp._program import Point, Program

_MOST_INVERTED = 128


def shifted_cholesky(matrix: Array, least: Array | float) -> Array:
    """The factor after a shift of the diagonal that rounding could explain."""
    eps = jnp.finfo(matrix.dtype).eps
    shift = 2 * eps * jnp.abs(jnp.diagonal(matrix)) + least

    def again(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        shifted = matrix + jnp.diag(carry[1] * shift)
        return blas.cholesky(shifted), 16 * carry[1]

    def has_failed(carry: tuple[Array, Array]) -> Array:
        return ~jnp.all(jnp.diagonal(carry[0]) > 0) & (carry[1] * eps < 1)

    return lax.while_loop(has_failed, again, (jnp.zeros_like(matrix), jnp.ones_like(eps)))[0]


class _Whitening(NamedTuple):
    """Multiplies by the inverse of a Cholesky factor."""

    matrix: Array
    """If it is small, the inverse: in a batch a product is far faster than a triangular solve."""

    @classmethod
    def of(cls, matrix: Array) -> Self:
        if not matrix.size:
            return cls(matrix)
        lower = shifted_cholesky(matrix, float(jnp.finfo(matrix.dtype).eps) ** 0.85)
        if len(lower) > _MOST_INVERTED:
            return cls(lower)
        return cls(blas.solve_lower(lower, jnp.eye(len(lower), dtype=lower.dtype)))

    def __call__(self, values: Array, transposed: bool = False) -> Array:
        if len(self.matrix) > _MOST_INVERTED:
            return blas.solve_lower(self.matrix, values, int(transposed))
        return dot(values, self.matrix) if transposed else dot(self.matrix, values)


class Saddle(NamedTuple):
    """Solves Q x + C' y = f and C x - y / weights = g, where an equality's weight is infinite.

    Inequalities are folded into Q. Equalities get a Schur complement.
    """

    weights: Array
    """With 1 for each equality, which keeps the folded Q definite and changes no solution."""
    whiten: _Whitening
    equalities: Array
    """whiten(A_eq')."""
    schur: _Whitening

    @classmethod
    def factor(cls, program: Program, weights: Array) -> Self:
        weights = jnp.where(program.is_inequality, weights, 1)
        whiten = _Whitening.of(program.hessian(weights))
        equalities = whiten(program.matrix(1).T)
        return cls(weights, whiten, equalities, _Whitening.of(dot(equalities.T, equalities)))

    def solve(self, program: Program, f: Array, g: Array) -> Point:
        count, half = program.inequalities, self.whiten(f + program.columns(self.weights * g))
        equal = self.schur(self.schur(dot(half, self.equalities) - g[count:]), transposed=True)
        x = self.whiten(half - dot(self.equalities, equal), transposed=True)
        return Point(x, jnp.hstack([(self.weights * (program.rows(x) - g))[:count], equal]))
