"""A low-rank factor of a kernel matrix, by randomly pivoted Cholesky in blocks."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from kernax._linalg import blas
from kernax._linalg.noise import gumbel_noise
from kernax._linalg.products import dot
from kernax._runtime import arrays
from kernax._runtime.arrays import Record, xp
from kernax._runtime.tracing import ceil_divide

_BLOCK = 128
# The pivots of one block cannot avoid each other.
_LEAST_ROUNDS = 8


class Woodbury(Record):
    """The inverse of P = D + F' F, where D is diagonal. Call it for a product."""

    scale: Array
    """The diagonal of D^-1/2."""
    scaled: Array
    """F D^-1/2."""
    core: Array
    """The Cholesky factor of I + F D^-1 F'."""

    def __call__(self, residual: Array) -> Array:
        scale, scaled = self.scale[:, None], self.scaled
        columns = scale * residual.reshape(len(scale), -1)
        explained = dot(blas.solve_factored(self.core, dot(scaled, columns)).T, scaled).T
        return (scale * (columns - explained)).reshape(residual.shape)

    def log_determinant(self) -> Array:
        """That of P."""
        return blas.log_determinant(self.core) - 2 * xp.sum(xp.log(self.scale))

    def coloured(self, white: Array) -> Array:
        """Columns whose covariance is P, from standard normal ones of rank + n rows."""
        rank = len(self.scaled)
        return (dot(white[:rank].T, self.scaled).T + white[rank:]) / self.scale[:, None]


class LowRank(NamedTuple):
    """K is close to factor' factor + diag(leftover)."""

    factor: Array
    leftover: Array
    sizes: Array
    """The diagonal of K."""
    pivots: Array

    def inverse(self, weights: Array, reg: Array) -> Woodbury:
        """Inverts S K S + reg I, with S = diag(sqrt(weights)), roughly."""
        # Woodbury's formula cancels, so its shift stays above the rounding of the trace.
        guard = 16 * xp.finfo(reg.dtype).eps * xp.sum(weights * self.sizes)
        scale = arrays.rsqrt(reg + guard + weights * self.leftover)
        scaled = self.factor * (scale * xp.sqrt(weights))[None]
        core = blas.row_products(scaled) + xp.eye(len(scaled), dtype=reg.dtype).T
        return Woodbury(scale, scaled, blas.cholesky(core))


def pivoted_cholesky(
    rows_of: Callable[[Array], Array], diagonal: Array, rank: int, seed: Any = 0
) -> LowRank:
    """Pivots are drawn in proportion to the leftover, and none twice."""
    count, dtype = len(diagonal), diagonal.dtype
    rank = min(rank, count)
    size = ceil_divide(rank, max(ceil_divide(rank, _BLOCK), _LEAST_ROUNDS))
    rounds = ceil_divide(rank, size)

    def add_block(k: Array, found: LowRank) -> LowRank:
        leftover = found.leftover
        known = found.factor[: k * size] if arrays.is_on_host() else found.factor  # the rest is 0
        noise = gumbel_noise(seed + k, count, dtype)
        urge = xp.log(xp.maximum(leftover, xp.finfo(dtype).tiny)) + noise
        pivots = arrays.top_k(arrays.set_at(urge, found.pivots, -xp.inf), size)[1]
        used = leftover[pivots] > 0
        rest = xp.where(used[:, None], rows_of(pivots) - dot(known[:, pivots].T, known), 0)
        # Two pivots of a block may be copies of each other.
        guard = xp.where(used, 8 * size * xp.finfo(dtype).eps * diagonal[pivots], 1)
        core = blas.cholesky(xp.where(used[None], rest[:, pivots], 0) + xp.diag(guard))
        new = blas.solve_lower(core, rest)
        new = xp.where(xp.all(xp.isfinite(core)), new, 0)  # for an indefinite K
        return LowRank(
            arrays.write_rows(found.factor, k * size, new),
            xp.maximum(leftover - xp.sum(new * new, 0), 0),
            diagonal,
            arrays.write_rows(found.pivots, k * size, pivots),
        )

    unset = xp.full(rounds * size, count, xp.int32)
    found = LowRank(xp.zeros((rounds * size, count), dtype), diagonal, diagonal, unset)
    return arrays.fori_loop(0, rounds, add_block, found)
