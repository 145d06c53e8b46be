"""A Cholesky factor in panels, so that nearly all its work is large matrix products.

Only one triangle is ever computed or stored, and on a GPU the products run on tensor cores.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from kernax._data import batches
from kernax._linalg import blas
from kernax._linalg.products import dot, inner, operand
from kernax._runtime import arrays, device
from kernax._runtime.tracing import ceil_divide

# Compilation grows with the square of their number.
_MOST_PANELS = 12

Slabs = Callable[[slice, slice], Array]
"""Gives a matrix in these rows and columns."""


def cholesky_inverse(slab: Slabs, size: int) -> Callable[[Array], Array]:
    """A pytree that multiplies by a positive definite matrix's inverse. A failure gives NaN."""
    if size > device.tuning().panel and not arrays.is_on_host():
        return Partial(_solve_in_panels, _panels(slab, size))
    # LAPACK and cuSOLVER read by columns, so these transposes spare XLA real ones.
    matrix = slab(slice(None), slice(None))
    return Partial(_solve_with, blas.cholesky(matrix.T).T)


def _solve_with(upper: Array, matrix: Array) -> Array:
    return blas.solve_factored(upper.T, matrix)


def _panels(slab: Slabs, size: int) -> list[Array]:
    """In turn a triangle on the diagonal and what lies below it, and at the end a last triangle."""
    count = min(math.ceil(size / device.tuning().panel), _MOST_PANELS)
    width = 16 * ceil_divide(size, 16 * count)
    starts = range(0, size, width)
    waiting = [slab(slice(s, size), slice(s, min(s + width, size))) for s in starts]
    parts: list[Array] = []
    while len(waiting) > 1:
        first = waiting.pop(0)
        corner = blas.cholesky(first[:width])
        parts += corner, blas.solve_lower(corner, first[width:].T).T
        rows = operand(parts[-1])
        for k, start in enumerate(starts[: len(waiting)]):
            below, own = (batches.cut(rows, start, stop) for stop in (size, start + width))
            waiting[k] -= inner(below, own)
    return [*parts, blas.cholesky(waiting[0])]


def _solve_in_panels(parts: list[Array], matrix: Array) -> Array:
    if len(parts) == 1:
        return blas.solve_factored(parts[0], matrix)
    corner, panel, *later = parts
    half_solved = blas.solve_lower(corner, matrix[: len(corner)])
    rest = _solve_in_panels(later, matrix[len(corner) :] - dot(panel, half_solved))
    own = blas.solve_lower(corner, half_solved - dot(rest.T, panel).T, trans=1)
    return jnp.concatenate([own, rest])
