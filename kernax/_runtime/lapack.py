"""JAX's factorisations, in forms that cannot hang on a few cores.

Before JAX 0.12, a LAPACK call on a large batch waits for XLA's threads from within one of them. As
many such calls at once as there are threads wait for ever. So `vmap` gives these small batches.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from kernax._runtime import device
from kernax._runtime.derivatives import constant, with_value
from kernax._runtime.host_limits import usable_cores
from kernax._runtime.tracing import vmap_in_groups

T = TypeVar("T")

# The most multiplications in a batch that jaxlib keeps on the caller's thread.
_INLINE = 199_999
_FEW_CORES = 4

_plain_cholesky = functools.partial(lax.linalg.cholesky, symmetrize_input=False)
_dot = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


@functools.cache
def _has_few_cores() -> bool:
    return usable_cores() <= _FEW_CORES


def _can_hang() -> bool:
    return jax.__version_info__ < (0, 12) and device.tuning().is_cpu and _has_few_cores()


def _in_small_batches(fn: Callable[..., T], work: int, *arguments: Array) -> T:
    return vmap_in_groups(fn, max(_INLINE // max(work, 1), 1), *arguments)


def cholesky(matrix: Array) -> Array:
    """The lower factor, from the lower triangle, or NaN."""
    return (_cholesky if _can_hang() else _plain_cholesky)(matrix)


@jax.custom_jvp
def _cholesky(matrix: Array) -> Array:
    return _in_small_batches(_plain_cholesky, len(matrix) ** 3, matrix)


@_cholesky.defjvp
def _cholesky_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    lower = _cholesky(*primals)
    inner = solve_lower(lower, solve_lower(lower, tangents[0]).T)
    return lower, _dot(lower, jnp.tril(inner) - jnp.diag(jnp.diagonal(inner)) / 2)


def solve_lower(lower: Array, matrix: Array, trans: int = 0) -> Array:
    def solve(trans: int, _: Any, matrix: Array) -> Array:
        plain = functools.partial(solve_triangular, trans=trans, lower=True)
        return _in_small_batches(plain, len(lower) * matrix.size, lower, matrix)

    def apply(solved: Array) -> Array:
        return _dot(jnp.tril(lower).T if trans else jnp.tril(lower), solved)

    if not _can_hang():
        return solve_triangular(lower, matrix, trans, lower=True)
    solves = (functools.partial(solve, own) for own in (trans, 1 - trans))
    return lax.custom_linear_solve(apply, matrix.astype(jnp.result_type(lower, matrix)), *solves)


def _on_one_matrix(fn: Callable[..., T]) -> Callable[..., T]:
    """For any other function of `jnp.linalg`. Its derivative stays JAX's own."""

    def call(matrix: Array, **options: Any) -> T:
        plain = functools.partial(fn, **options)
        if not _can_hang():
            return plain(matrix)
        work = 16 * matrix.size * max(matrix.shape)
        return with_value(_in_small_batches(plain, work, constant(matrix)), plain(matrix))

    return call


eigh = _on_one_matrix(jnp.linalg.eigh)
eigenvalues = _on_one_matrix(jnp.linalg.eigvalsh)
inverse = _on_one_matrix(jnp.linalg.inv)
pseudo_inverse = _on_one_matrix(jnp.linalg.pinv)
