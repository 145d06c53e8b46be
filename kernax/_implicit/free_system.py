"""The symmetric linear system on the free rows, at a cost that follows their number.

It is B x + level scale = right side, with B = diag(own share) + diag(scale) K diag(scale). The
scale gives B a unit diagonal. With an intercept, scale . x is prescribed, and else level = 0.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from kernax._linalg import blas
from kernax._linalg.krylov import norm, solve_definite
from kernax._linalg.noise import gumbel_noise
from kernax._linalg.tiled_cholesky import Factor, Layout, Tiles, with_least_shift
from kernax._operators.base import Gram
from kernax._problem.problem import Problem
from kernax._runtime import device
from kernax._runtime.tolerances import tolerances
from kernax._runtime.tracing import ceil_divide, in_any_lane


class _Gathered(NamedTuple):
    """B on the free rows, in tiles, and its factor."""

    rows: Array
    """The free rows first. Places past the last row hold its number plus one."""
    matrix: Tiles
    factor: Factor

    @classmethod
    def build(cls, gram: Gram, scale: Array, own_share: Array, lift: Array) -> Self:
        count, tuning = len(scale), device.tuning()
        size = tuning.factor_tile
        most = ceil_divide(count, size)
        # The matrix and its factor together stay near a fifth of n x n.
        slots = min(most * (most + 1) // 2, max(most**2 // 10, 6), tuning.factor_floats // size**2)

        # If the factor is partial, it takes a random sample that favours the stiff rows.
        noise = gumbel_noise(0, count, scale.dtype)
        urge = jnp.where(scale > 0, jnp.log1p(1e-6 - own_share) + noise, -jnp.inf)
        rows = jnp.argsort(-urge).astype(jnp.int32)
        rows = jnp.pad(rows, (0, most * size - count), constant_values=count).reshape(most, size)
        scale, own_share = _in_tiles(scale, rows), _in_tiles(own_share, rows, 1)
        height = jnp.sum(in_any_lane(scale[:, 0] > 0), dtype=jnp.int32)

        def tile(i: Array, j: Array) -> Array:
            block = gram.block(*(jnp.minimum(rows[k], count - 1) for k in (i, j)))
            own = jnp.diag(jnp.where(i == j, own_share[i], 0))
            return scale[i][:, None] * block * scale[j][None] + own

        matrix = Tiles.build(tile, Layout.of(height, most, slots), slots, scale)
        return cls(rows, matrix, Factor.of(matrix, jnp.ones_like(scale), lift * scale))

    def through_tiles(self, fn: Callable[[Array], Array], vector: Array) -> Array:
        result = fn(_in_tiles(vector, self.rows))
        return jnp.zeros_like(vector).at[self.rows].set(result, mode="drop")


class _Whole(NamedTuple):
    """B on all rows and its factor, for a problem of one tile."""

    matrix: Array
    factor: Array

    @classmethod
    def build(cls, gram: Gram, scale: Array, own_share: Array, lift: Array) -> Self:
        matrix = scale[:, None] * gram._dense() * scale[None] + jnp.diag(own_share)

        def factored(shift: Array, _: Array) -> tuple[Array, Array]:
            raised = matrix + jnp.outer(lift * scale, lift * scale)
            factor = blas.cholesky(raised + shift * jnp.eye(len(scale), dtype=scale.dtype))
            return factor, factor[-1, -1]

        return cls(matrix, with_least_shift(factored, matrix, scale[0])[0])


def _in_tiles(vector: Array, rows: Array, padding: int = 0) -> Array:
    return vector.at[rows].get(mode="fill", fill_value=padding)


class FreeSystem(NamedTuple):
    scale: Array
    """0 outside the free rows."""
    own_share: Array
    has_sum: Array
    gathered: _Gathered | _Whole | None
    inverse: Any
    """A solver's own inverse of K + diag(own / pull), which takes the place of `gathered`."""

    @classmethod
    def build(cls, problem: Problem, own: Array, pull: Array, sizes: Array, inverse: Any) -> Self:
        is_free = pull > 0
        typical = jnp.sum(jnp.where(is_free, sizes, 0)) / jnp.sum(is_free, dtype=sizes.dtype)
        typical = jnp.where(typical > 0, typical, 1)
        whole = own + pull * jnp.maximum(sizes, 1e-6 * typical)
        scale, own_share = jnp.sqrt(pull / whole), own / whole
        has_sum = problem.fit_intercept & jnp.any(is_free)
        if inverse is not None:
            return cls(scale, own_share, has_sum, None, inverse)
        # Where the sum is prescribed, adding a constant to K changes nothing, and adds a rank.
        lift = jnp.where(has_sum, jnp.sqrt(typical) / 2, 0)
        form = _Whole if len(scale) <= device.tuning().factor_tile else _Gathered
        gathered = form.build(problem.gram, scale, own_share, lift)
        return cls(scale, own_share, has_sum, gathered, None)

    def solve(
        self, problem: Problem, right_side: Array, total: Array
    ) -> tuple[Array, Array, Array]:
        """x, the level, and the relative residual."""
        apply = functools.partial(self._apply, problem.gram)
        aim = tolerances(right_side.dtype).backward_aim
        if right_side.dtype == jnp.float64 and self.gathered is not None:
            aim /= 1000  # raw features need it, and with a factor it is a step or two
        if not problem.fit_intercept:
            size = norm(right_side)
            x = solve_definite(apply, self._precondition, right_side, aim * size)
            left = right_side - apply(x)
            return x, jnp.zeros_like(total), norm(left) / jnp.where(size > 0, size, 1)
        normal = jnp.where(self.has_sum, self.scale, 0)
        solved_normal = self._precondition(normal)
        length, reach = (
            jnp.where(self.has_sum, jnp.sum(normal * v), 1) for v in (normal, solved_normal)
        )

        def confine(v: Array) -> Array:
            return v - normal * (jnp.sum(normal * v) / length)

        def precondition(residual: Array) -> Array:
            solved = self._precondition(residual)
            return confine(solved - solved_normal * (jnp.sum(normal * solved) / reach))

        start = solved_normal * (total / reach)
        pushed = apply(start)
        size = norm(right_side) + norm(pushed)
        correction = solve_definite(
            lambda v: confine(apply(v)), precondition, confine(right_side - pushed), aim * size
        )
        left = right_side - pushed - apply(correction)
        residual = norm(confine(left)) / jnp.where(size > 0, size, 1)
        return start + correction, jnp.sum(normal * left) / length, residual

    def _apply(self, gram: Gram, x: Array) -> Array:
        def by_operator() -> Array:
            scores = gram._matmul_rows(self.scale > 0, (self.scale * x)[:, None])[:, 0]
            return self.own_share * x + self.scale * scores

        gathered = self.gathered
        if gathered is None:
            return by_operator()
        if isinstance(gathered, _Whole):
            return blas.dot(gathered.matrix, x)

        def by_tiles() -> Array:
            return gathered.through_tiles(gathered.matrix.multiply, x)

        most, (height, width) = len(gathered.rows), gathered.matrix.layout
        if len(gathered.matrix.values) == most * (most + 1) // 2:
            return by_tiles()
        return lax.cond(width == height, by_tiles, by_operator)

    def _precondition(self, residual: Array) -> Array:
        if isinstance(self.gathered, _Whole):
            return blas.solve_factored(self.gathered.factor, residual)
        if self.gathered is not None:
            return self.gathered.through_tiles(self.gathered.factor.solve, residual)
        unscale = jnp.where(self.scale > 0, 1 / self.scale, 0)
        return unscale * self.inverse(unscale * residual)
