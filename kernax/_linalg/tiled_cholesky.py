"""A Cholesky factor whose order is known only at run time, in memory that is fixed before.

The matrix is cut into square tiles, and loops run over those in use. If they do not all fit, the
leading columns are factored and the rest is replaced by its diagonal: a preconditioner.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from kernax._linalg.blas import cholesky, dot, solve_lower
from kernax._runtime.tracing import in_any_lane


class Layout(NamedTuple):
    """The tiles (i, j) with j <= i < `height` and j < `width`, column by column."""

    height: Array
    width: Array

    @classmethod
    def of(cls, height: Array, most_height: int, slots: int) -> Self:
        columns = jnp.arange(most_height, dtype=jnp.int32)
        fits = (columns < height) & (cls(height, height).slot(height - 1, columns) < slots)
        return cls(height, jnp.sum(fits, dtype=jnp.int32))

    def slot(self, i: Any, j: Any) -> Array:
        return j * self.height - j * (j - 1) // 2 + i - j

    def fold(self, visit: Callable[[Array, Array, Any], Any], carry: Any) -> Any:
        def column(j: Array, carry: Any) -> Any:
            return lax.fori_loop(j, self.height, lambda i, c: visit(i, j, c), carry)

        return lax.fori_loop(jnp.int32(0), self.width, column, carry)


class Tiles(NamedTuple):
    """Part of a symmetric matrix. Its vectors have a row for each row of tiles."""

    layout: Layout
    values: Array

    @classmethod
    def build(
        cls, tile: Callable[[Array, Array], Array], layout: Layout, slots: int, like: Array
    ) -> Self:
        def fill(i: Array, j: Array, values: Array) -> Array:
            return values.at[layout.slot(i, j)].set(tile(i, j))

        size = like.shape[1]
        return cls(layout, layout.fold(fill, jnp.zeros((slots, size, size), like.dtype)))

    def at(self, i: Array, j: Array) -> Array:
        return self.values[self.layout.slot(i, j)]

    def multiply(self, vector: Array) -> Array:
        """The product, if all tiles are here."""

        def add(i: Array, j: Array, total: Array) -> Array:
            tile = self.at(i, j)
            total = total.at[j].add(jnp.where(i > j, dot(vector[i], tile), 0))
            return total.at[i].add(dot(tile, vector[j]))

        return self.layout.fold(add, jnp.zeros_like(vector))


class Factor(NamedTuple):
    lower: Tiles
    rest: Array
    """The diagonal that the factored columns leave, and 1 in their own rows."""

    @classmethod
    def of(cls, matrix: Tiles, diagonal: Array, lift: Array) -> Self:
        """Of matrix + lift lift', which is semidefinite and has a diagonal near 1."""
        factored = functools.partial(_factored, matrix, diagonal + lift**2, lift)
        values, rest = with_least_shift(factored, matrix.values, diagonal)
        is_factored = jnp.arange(len(rest), dtype=jnp.int32)[:, None] < matrix.layout.width
        return cls(Tiles(matrix.layout, values), jnp.where(is_factored, 1, rest))

    def solve(self, vector: Array) -> Array:
        lower, (height, width) = self.lower, self.lower.layout

        def forward(j: Array, v: Array) -> Array:
            own = solve_lower(lower.at(j, j), v[j])
            return lax.fori_loop(
                j + 1, height, lambda i, v: v.at[i].add(-dot(lower.at(i, j), own)), v.at[j].set(own)
            )

        def backward(done: Array, v: Array) -> Array:
            j = width - 1 - done
            own = lax.fori_loop(j + 1, height, lambda i, s: s - dot(v[i], lower.at(i, j)), v[j])
            return v.at[j].set(solve_lower(lower.at(j, j), own, trans=1))

        vector = lax.fori_loop(jnp.int32(0), width, forward, vector) / self.rest
        return lax.fori_loop(jnp.int32(0), width, backward, vector)


def with_least_shift(
    factored: Callable[[Array, Array], tuple[Array, Array]], values: Array, witness: Array
) -> tuple[Array, Array]:
    """`factored(shift, storage)` for the least shift that leaves its second result finite.

    `values` and `witness` give the shapes of the two results.
    """

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        shift, (values, witness) = carry[0], factored(*carry[:2])
        return jnp.where(jnp.all(jnp.isfinite(witness)), shift, 30 * shift), values, witness

    def has_failed(carry: tuple[Array, Array, Array]) -> Array:
        return in_any_lane(~jnp.all(jnp.isfinite(carry[2])) & (carry[0] < 30))

    shift = jnp.asarray(max(64 * jnp.finfo(values.dtype).eps, 1e-12), values.dtype)
    start = shift, jnp.zeros_like(values), jnp.full_like(witness, jnp.nan)
    return lax.while_loop(has_failed, attempt, start)[1:]


def _factored(
    matrix: Tiles, diagonal: Array, lift: Array, shift: Array, values: Array
) -> tuple[Array, Array]:
    """Overwrites `values` with the factor. A breakdown shows as NaN in the second result."""
    layout, identity = matrix.layout, jnp.eye(diagonal.shape[1], dtype=diagonal.dtype)

    def updated(i: Array, j: Array, values: Array) -> Array:
        def subtract(k: Array, tile: Array) -> Array:
            return tile - dot(values[layout.slot(i, k)], values[layout.slot(j, k)].T)

        tile = matrix.at(i, j) + lift[i][:, None] * lift[j][None]
        return lax.fori_loop(jnp.int32(0), j, subtract, tile)

    def column(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        values, rest = carry
        corner = cholesky(updated(j, j, values) + shift * identity)

        def below(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            values, rest = carry
            tile = solve_lower(corner, updated(i, j, values).T).T
            return values.at[layout.slot(i, j)].set(tile), rest.at[i].add(-jnp.sum(tile**2, 1))

        carry = values.at[layout.slot(j, j)].set(corner), rest.at[j].set(jnp.diagonal(corner))
        return lax.fori_loop(j + 1, layout.height, below, carry)

    values, rest = lax.fori_loop(jnp.int32(0), layout.width, column, (values, diagonal))
    return values, jnp.maximum(rest, 0) + shift
