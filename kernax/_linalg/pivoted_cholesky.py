"""A low-rank factor of a kernel matrix, by randomly pivoted Cholesky in blocks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from kernax._linalg.products import dot
from kernax._tracing import ceil_divide

_BLOCK = 128
# The most floats in a factor. On very many rows the rank gives way.
_MOST_FLOATS = 2**28


def pivoted_cholesky(
    rows_of: Callable[[Array], Array], diagonal: Array, rank: int, key: Array
) -> tuple[Array, Array]:
    """R, of shape (about `rank`, n), with K close to R' R, and the diagonal of K - R' R.

    Pivots are drawn in proportion to that diagonal. Rows where `diagonal` is 0 are never drawn.
    """
    count, dtype = len(diagonal), diagonal.dtype
    size = min(_BLOCK, count)
    rounds = ceil_divide(min(rank, count, max(_MOST_FLOATS // count, 1)), size)

    def add_block(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        factor, leftover = carry
        noise = jax.random.gumbel(jax.random.fold_in(key, k), (count,), dtype)
        pivots = lax.top_k(jnp.log(leftover) + noise, size)[1]
        used = leftover[pivots] > 0
        rest = jnp.where(used[:, None], rows_of(pivots) - dot(factor[:, pivots].T, factor), 0)
        # Two pivots of a block may be copies of each other.
        guard = jnp.where(used, 8 * size * jnp.finfo(dtype).eps * diagonal[pivots], 1)
        core = jnp.linalg.cholesky(jnp.where(used[None], rest[:, pivots], 0) + jnp.diag(guard))
        new = solve_triangular(core, rest, lower=True)
        new = jnp.where(jnp.all(jnp.isfinite(core)), new, 0)  # for an indefinite K
        leftover = jnp.maximum(leftover - jnp.sum(new * new, 0), 0)
        return lax.dynamic_update_slice_in_dim(factor, new, k * size, 0), leftover

    return lax.fori_loop(0, rounds, add_block, (jnp.zeros((rounds * size, count), dtype), diagonal))
