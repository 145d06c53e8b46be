"""A low-rank factor of a kernel matrix, by randomly pivoted Cholesky in blocks."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.tree_util import Partial

from kernax._linalg.products import dot
from kernax._tracing import ceil_divide

_BLOCK = 128
# The pivots of one block cannot avoid each other.
_LEAST_ROUNDS = 8


class LowRank(NamedTuple):
    """K is close to factor' factor + diag(leftover)."""

    factor: Array
    leftover: Array
    sizes: Array
    """The diagonal of K."""
    pivots: Array

    def inverse(self, weights: Array, reg: Array) -> Callable[[Array], Array]:
        """A pytree that inverts S K S + reg I, with S = diag(sqrt(weights)), roughly."""
        # Woodbury's formula cancels, so its shift stays above the rounding of the trace.
        guard = 16 * jnp.finfo(reg.dtype).eps * jnp.sum(weights * self.sizes)
        scale = lax.rsqrt(reg + guard + weights * self.leftover)
        scaled = self.factor * (scale * jnp.sqrt(weights))[None]
        core = dot(scaled, scaled.T) + jnp.eye(len(scaled), dtype=reg.dtype)
        return Partial(_woodbury, scale, scaled, jnp.linalg.cholesky(core))


def _woodbury(scale: Array, scaled: Array, core: Array, residual: Array) -> Array:
    columns = scale[:, None] * residual.reshape(len(scale), -1)
    explained = dot(cho_solve((core, True), dot(scaled, columns)).T, scaled).T
    return (scale[:, None] * (columns - explained)).reshape(residual.shape)


def pivoted_cholesky(
    rows_of: Callable[[Array], Array], diagonal: Array, rank: int, key: Array
) -> LowRank:
    """Pivots are drawn in proportion to the leftover, and none twice."""
    count, dtype = len(diagonal), diagonal.dtype
    rank = min(rank, count)
    size = ceil_divide(rank, max(ceil_divide(rank, _BLOCK), _LEAST_ROUNDS))
    rounds = ceil_divide(rank, size)

    def add_block(k: Array, found: LowRank) -> LowRank:
        leftover, known = found.leftover, found.factor
        noise = jax.random.gumbel(jax.random.fold_in(key, k), (count,), dtype)
        urge = jnp.log(jnp.maximum(leftover, jnp.finfo(dtype).tiny)) + noise
        pivots = lax.top_k(urge.at[found.pivots].set(-jnp.inf, mode="drop"), size)[1]
        used = leftover[pivots] > 0
        rest = jnp.where(used[:, None], rows_of(pivots) - dot(known[:, pivots].T, known), 0)
        # Two pivots of a block may be copies of each other.
        guard = jnp.where(used, 8 * size * jnp.finfo(dtype).eps * diagonal[pivots], 1)
        core = jnp.linalg.cholesky(jnp.where(used[None], rest[:, pivots], 0) + jnp.diag(guard))
        new = solve_triangular(core, rest, lower=True)
        new = jnp.where(jnp.all(jnp.isfinite(core)), new, 0)  # for an indefinite K
        return LowRank(
            lax.dynamic_update_slice_in_dim(found.factor, new, k * size, 0),
            jnp.maximum(leftover - jnp.sum(new * new, 0), 0),
            diagonal,
            lax.dynamic_update_slice_in_dim(found.pivots, pivots, k * size, 0),
        )

    unset = jnp.full(rounds * size, count, jnp.int32)
    found = LowRank(jnp.zeros((rounds * size, count), dtype), diagonal, diagonal, unset)
    return lax.fori_loop(0, rounds, add_block, found)
