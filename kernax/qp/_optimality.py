"""How near a point is to optimal, and the proofs that a program has no solution."""

import jax.numpy as jnp
from jax import Array

from kernax._linalg import blas
from kernax._linalg.lanczos import spectrum_ends
from kernax._operators.dense import Dense
from kernax._runtime.status import Status
from kernax.qp._program import Images, Point, Program, largest

_MOST_FACTORED = 2048


def least_term(program: Program) -> Array:
    """Terms count as at least this large, so that a solution at 0 can converge.

    A row that pushes x off 0 by little shows that the units may be far too large.
    """
    pushed = largest(program.cone(-program.b))
    return 1e-2 * jnp.where(pushed > 0, jnp.minimum(pushed, 1), 1)


def optimality_error(program: Program, point: Point, images: Images) -> Array:
    """The worst of the violation, the stationarity and the gap, each relative to its terms."""
    (x, y), c, b = point, program.c, program.b
    (bend, push, rows), least = images, least_term(program)
    violation = largest(program.cone(rows - b) / (jnp.abs(b) + jnp.maximum(largest(x), least)))
    stationarity = largest(bend + c + push) / jnp.maximum(largest(bend, c, push), least)
    terms = jnp.stack([jnp.sum(x * bend), jnp.sum(x * c), jnp.sum(y * b)])
    gap = largest(jnp.sum(terms), jnp.sum(y * (b - rows)))
    return largest(violation, stationarity, gap / jnp.maximum(largest(terms), least))


def proof(program: Program, ray: Point, images: Images) -> Array:
    """`INFEASIBLE` or `UNBOUNDED` if this direction proves it, and else 0.

    Its y must lie in the cone. A proof rules out any solution within 1 / `slack` of the origin.
    """
    slack = 1e-4 if program.dtype == jnp.float32 else 1e-9
    noise = 16 * jnp.finfo(program.dtype).eps

    def gain(terms: Array) -> Array:
        return -jnp.sum(terms + noise * jnp.abs(terms)) - jnp.finfo(program.dtype).tiny ** 0.5

    infeasible = largest(images.push) < slack * gain(program.b * ray.y)
    resistance = largest(images.bend, program.cone(images.rows))
    # An interior point's Q x grows as the root of x, so far out that is all that can be asked.
    is_far = largest(ray.x) > 100 / slack
    unbounded = resistance < jnp.where(is_far, slack**0.5, slack) * gain(program.c * ray.x)
    return jnp.where(
        infeasible, Status.INFEASIBLE.value, jnp.where(unbounded, Status.UNBOUNDED.value, 0)
    )


def is_convex(program: Program) -> Array:
    """By a factorisation. Of a large Q, only a pronounced negative eigenvalue is found."""
    size, limits = len(program.c), jnp.finfo(program.dtype)
    leeway = max((256 + 4 * size) * float(limits.eps), 1e-10)
    if not isinstance(program.Q, Dense) or size > _MOST_FACTORED:
        least, greatest = spectrum_ends(program.curvature, size, program.dtype, 40)
        return least >= -max(256 * float(limits.eps), 1e-10) * greatest
    matrix = program.hessian()
    diagonal = jnp.abs(jnp.diagonal(matrix))
    shift = leeway * (diagonal + jnp.mean(diagonal)) + limits.tiny**0.5
    return jnp.all(jnp.isfinite(blas.cholesky(matrix + jnp.diag(shift))))
