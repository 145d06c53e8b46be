"""What a few products show of a symmetric operator's spectrum: its ends, and its logarithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._linalg.krylov import CG, Map, column_dots, norm
from kernax._linalg.products import dot
from kernax._runtime import arrays, lapack
from kernax._runtime.arrays import xp

# log(x) is the integral of s / (1 + s) - s / (x + s) over log(s), and these nodes give 7 digits.
_SHIFTS = np.exp(np.arange(-24.0, 37.0))[:, None]


def spectrum_ends(apply: Callable[[Array], Array], size: int, dtype: Any, steps: int) -> Array:
    """The least and the greatest Ritz value. Both lie within the spectrum, or are 0."""
    steps = min(steps, size)

    def extend(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        basis, projected, vector = carry
        basis, image = basis.at[k].set(vector), apply(vector)
        along = dot(basis, image)
        once = image - dot(along, basis)
        twice = once - dot(dot(basis, once), basis)
        is_new = norm(twice) > 0.5 * norm(once)  # or else only rounding is left
        return basis, projected.at[k].set(along), jnp.where(is_new, twice / norm(twice), 0)

    first = jax.random.normal(jax.random.key(0), (size,), dtype)
    start = jnp.zeros((steps, size), dtype), jnp.zeros((steps, steps), dtype), first / norm(first)
    projected = lax.fori_loop(0, steps, extend, start)[1]
    values = lapack.eigh(projected + jnp.tril(projected, -1).T)[0]
    return jnp.stack([values[0], values[-1]])


class Quadrature(NamedTuple):
    solved: Array
    logarithms: Array
    """For each column b, the mean of log(P^-1 A) in the direction of P^-1/2 b."""
    error: Array
    """The largest relative residual, in the norm of P^-1. It is NaN if A is not definite."""


class _Resolvent(NamedTuple):
    """The first entry of (T + s)^-1 for each shift s, where T is Lanczos's tridiagonal matrix.

    It is a continued fraction, which each step of conjugate gradients makes one term longer.
    """

    total: Array
    numerator: Array
    excess: Array
    """The share of the last pivot of T + s that is due to s."""
    pivot: Array
    """The last pivot of T."""

    def extended(self, length: Array, decay: Array) -> "_Resolvent":
        """From a step's length and the ratio of its energy to the last, both 0 after the end."""
        moves = length > 0
        excess = _SHIFTS.astype(length.dtype) + decay * self.excess * self.pivot
        own = 1 / xp.where(moves, length, 1)
        numerator = xp.where(self.total > 0, self.numerator * decay * (1 - self.excess) ** 2, 1)
        total = self.total + xp.where(moves, numerator / (own + excess), 0)
        return _Resolvent(total, numerator, excess / (own + excess), own)


def solve_with_quadrature(
    apply: Map, precondition: Map, right_sides: Array, tol: float, max_steps: int
) -> Quadrature:
    """Conjugate gradients on each column, whose coefficients also give Lanczos quadrature."""
    preconditioned = precondition(right_sides)
    first = column_dots(right_sides, preconditioned)

    def errors(cg: CG, preconditioned: Array) -> Array:
        energy = xp.abs(column_dots(cg.residual, preconditioned))
        return xp.sqrt(energy / xp.where(first == 0, 1, first))

    def step(carry: Any) -> Any:
        old, preconditioned, resolvent, steps = carry
        unsolved = errors(old, preconditioned) > tol / 10
        cg, length, curvature, _ = old.step(
            preconditioned, lambda v: (apply(v), None), lambda _: unsolved, column_dots
        )
        decay = xp.where(unsolved, cg.energy / xp.where(old.energy > 0, old.energy, xp.inf), 0)
        residual = xp.where(unsolved & ~(curvature > 0), xp.nan, cg.residual)
        cg = cg._replace(residual=residual)
        return cg, precondition(residual), resolvent.extended(length, decay), steps + 1

    def goes_on(carry: Any) -> Array:
        return (xp.max(errors(*carry[:2])) > tol) & (carry[3] < max_steps)

    zeros = xp.zeros((len(_SHIFTS), first.shape[1]), first.dtype)
    resolvent = _Resolvent(zeros, zeros, zeros, xp.zeros_like(first))
    start = CG.start(right_sides, column_dots), preconditioned, resolvent, xp.int32(0)
    cg, preconditioned, resolvent, _ = arrays.while_loop(goes_on, step, start)
    shifts = _SHIFTS.astype(first.dtype)
    logarithms = xp.sum(shifts / (1 + shifts) - shifts * resolvent.total, 0)
    return Quadrature(cg.unknown, logarithms, xp.max(errors(cg, preconditioned)))
