"""A quadratic program in the balanced units that its solvers work in."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._data.batches import densify
from kernax._data.sparse import SparseRows
from kernax._linalg.products import Table, dot, matmul, transposed_matmul
from kernax._operators.base import Gram
from kernax._runtime.arrays import Record
from kernax._runtime.derivatives import constant

_SWEEPS = 6
# A bound says nothing of x if it is this large, and as many times the low ones, as when 1e20 stands
# for none. The ratio alone would mistake ordinary bounds beside some that are rounding.
_REMOTE = 1e7
_LARGEST_BOUND = 1e4


class Point(NamedTuple):
    x: Array
    y: Array
    """A multiplier for each row: the inequalities, then the equalities."""


class Images(NamedTuple):
    """Q x, C' y and C x."""

    bend: Array
    push: Array
    rows: Array


class Program(Record):
    """Minimise x' Q x / 2 + c' x, where the rows of C x are at most b, or equal to it.

    The matrices stay as the caller gave them, and the methods apply the units. The caller's x is
    `x_unit * x`, the caller's objective is `cost_unit` times this one, and row i is multiplied by
    `row_factor[i]`. A factor of 0 stands for a row that does not depend on x.
    """

    Q: Gram
    blocks: tuple[Table, Table]
    """The inequalities' matrix and the equalities'."""
    c: Array
    b: Array
    x_unit: Array
    row_factor: Array
    cost_unit: Array

    @classmethod
    def as_given(cls, Q: Gram, c: Array, blocks: tuple[Table, Table], b: Array) -> Self:
        return cls(Q, blocks, c, b, jnp.ones_like(c), jnp.ones_like(b), jnp.ones((), c.dtype))

    def balanced(self, units: tuple[Array, Array, Array] | None = None) -> Self:
        """From `as_given` to these units, or ones where rows, columns, x and cost have size 1."""
        (x_unit, row_factor, cost_unit), b = units or _units(constant(self)), self.b
        # An idle row holds for every x or for none. Only the sign of its bound matters.
        idle = jnp.where(self.is_inequality & (b >= 0), 1, -jnp.abs(jnp.sign(constant(b))))
        b = jnp.where(row_factor > 0, row_factor * jnp.where(jnp.isinf(b), 0, b), idle)
        c = self.c * x_unit / cost_unit
        return self._replace(c=c, b=b, x_unit=x_unit, row_factor=row_factor, cost_unit=cost_unit)

    @property
    def dtype(self) -> np.dtype:
        return self.c.dtype

    @property
    def inequalities(self) -> int:
        return self.blocks[0].shape[0]

    @property
    def is_inequality(self) -> Array:
        return jnp.arange(len(self.b)) < self.inequalities

    def origin(self) -> Point:
        return Point(jnp.zeros_like(self.c), jnp.zeros_like(self.b))

    def curvature(self, x: Array) -> Array:
        """Q x."""
        return self.x_unit / self.cost_unit * self.Q._matmul((self.x_unit * x)[:, None])[:, 0]

    def rows(self, x: Array) -> Array:
        """C x."""
        given = (self.x_unit * x)[:, None]
        return self.row_factor * jnp.vstack([matmul(block, given) for block in self.blocks])[:, 0]

    def columns(self, y: Array) -> Array:
        """C' y."""
        first, second = (
            transposed_matmul(block, part[:, None])
            for block, part in self._by_block(self.row_factor * y)
        )
        return self.x_unit * (first + second)[:, 0]

    def images(self, point: Point) -> Images:
        return Images(self.curvature(point.x), self.columns(point.y), self.rows(point.x))

    def cone(self, y: Array) -> Array:
        """`y` without the negative entries of inequalities."""
        return jnp.where(self.is_inequality, jnp.maximum(y, 0), y)

    def hessian(self, weights: Array | None = None) -> Array:
        """Q + C' diag(weights) C, as a matrix."""
        total = self.Q._dense() / self.cost_unit
        if weights is not None:
            total += sum(_moments(*pair) for pair in self._by_block(weights * self.row_factor**2))
        return self.x_unit[:, None] * total * self.x_unit[None]

    def shifted_product(self, weights: Array, shift: Array | float, x: Array) -> Array:
        """(`hessian` + shift I) x, from products alone."""
        return self.curvature(x) + shift * x + self.columns(weights * self.rows(x))

    def diagonal(self, weights: Array) -> Array:
        """The diagonal of `hessian`."""
        own = jnp.abs(self.Q._diagonal()) * self.x_unit**2 / self.cost_unit
        return own + self.squared().columns(weights)

    def matrix(self, block: int) -> Array:
        table, factor = self._by_block(self.row_factor)[block]
        return factor[:, None] * densify(table) * self.x_unit[None]

    def moved(self, centre: Array) -> Self:
        """The program for x - `centre`."""
        return self._replace(c=self.c + self.curvature(centre), b=self.b - self.rows(centre))

    def squared(self) -> Self:
        """With each entry of C squared."""
        return self._entrywise(jnp.square)

    def pattern(self) -> Self:
        """With 1 for each nonzero entry of C."""
        return self._entrywise(lambda entry: jnp.abs(jnp.sign(entry)))

    def _entrywise(self, fn: Callable[[Array], Array]) -> Self:
        """With a function of each entry of C, for which fn(a b) = fn(a) fn(b)."""
        blocks = tuple(
            block.map_values(fn) if isinstance(block, SparseRows) else fn(block)
            for block in self.blocks
        )
        return self._replace(blocks=blocks, x_unit=fn(self.x_unit), row_factor=fn(self.row_factor))

    def _by_block(self, values: Array) -> list[tuple[Table, Array]]:
        return list(zip(self.blocks, jnp.split(values, [self.inequalities]), strict=True))


def _moments(table: Table, weights: Array) -> Array:
    if not isinstance(table, SparseRows):
        # With the transpose folded in, a CPU would make one call for each lane of a batch.
        return dot(lax.optimization_barrier(table.T * weights[None]), table)
    if table.longest**2 > table.width:
        return _moments(table.todense(), weights)
    columns, values = table._padded()
    outer = (weights[:, None] * values)[:, :, None] * values[:, None]
    zeros = jnp.zeros((table.width, table.width), table.dtype)
    return zeros.at[columns[:, :, None], columns[:, None]].add(outer)


def added(a: Any, b: Any, times: Any) -> Any:
    """a + times b, part by part."""
    return jax.tree.map(lambda a, b: a + times * b, a, b)


def largest(*vectors: Array) -> Array:
    return jnp.max(jnp.abs(jnp.hstack(vectors)), initial=0)


def _units(given: Program) -> tuple[Array, Array, Array]:
    """Ruiz's equilibration in the 2-norm. A semidefinite Q is bounded by its diagonal."""
    squared, diagonal = given.squared(), jnp.abs(given.Q._diagonal())
    is_bounded = jnp.isfinite(given.b)

    def inverse(values: Array, otherwise: Any) -> Array:
        return jnp.where(values > 0, 1 / values, otherwise)

    def row_weights(column_weights: Array) -> Array:
        return jnp.where(is_bounded, inverse(squared.rows(column_weights), 0), 0)

    def sweep(_: Array, weights: Array) -> Array:
        own = diagonal * weights
        sizes = own * inverse(jnp.mean(own, where=own > 0), 0)
        sizes += weights * squared.columns(row_weights(weights))
        return weights * jnp.sqrt(inverse(sizes / jnp.mean(sizes), 1))

    weights = lax.fori_loop(0, _SWEEPS, sweep, jnp.ones_like(diagonal))
    x_unit, row_factor = jnp.sqrt(weights), jnp.sqrt(row_weights(weights))

    # x is as far out as a row pushes it, or as the cost pulls it until a typical row stops it.
    b = jnp.where(row_factor > 0, row_factor * given.b, 0)
    slope, bend = largest(x_unit * given.c), largest(weights * diagonal)
    pushed = largest(given.cone(-b))
    low = _geometric_mean(b, b <= 2 * _geometric_mean(b, True))
    typical = _geometric_mean(b, (b <= _REMOTE * low) | (given.b < _REMOTE))
    pull = largest(jnp.where(_is_held(given), 0, x_unit * given.c))
    reach = jnp.fmax(pushed, jnp.fmin(pull / bend, typical))
    reach = jnp.where((reach > 0) & (reach < jnp.inf), reach, 1)
    cost = jnp.maximum(bend * reach, slope) * reach
    # A far row is scaled down, so that its slack does not swamp the others'.
    row_unit = jnp.where(given.is_inequality, jnp.maximum(reach, b / _LARGEST_BOUND), reach)
    return x_unit * reach, row_factor / row_unit, jnp.where(cost > 0, cost, 1)


def _geometric_mean(values: Array, is_used: Any) -> Array:
    """Of the positive ones in a mask."""
    is_used = is_used & (values > 0)
    return jnp.exp(jnp.mean(jnp.log(jnp.where(is_used, values, 1)), where=is_used))


def _is_held(given: Program) -> Array:
    """The variables, such as slacks, whose cost only presses them against a bound of their own."""
    entries = given.pattern().rows(jnp.ones_like(given.c))
    is_bound = (entries == 1) & (given.b <= 0)
    return given.columns(is_bound.astype(given.dtype)) * given.c < 0
