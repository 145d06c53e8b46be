"""The operator and the table of features whose rows are spread over a mesh."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from kernax._data import mesh as spread
from kernax._data.batches import Batch, is_plain
from kernax._data.computed import ComputedRows
from kernax._data.mesh import AXIS, SPLIT, WHOLE
from kernax._linalg.products import dot
from kernax._operators.base import Gram
from kernax._operators.factored import Factored
from kernax._operators.streamed import Streamed
from kernax._runtime.programs import program


class Sharded(Gram):
    """Of two batches the larger is shared out, and every device has all of the other."""

    inner: Streamed
    counts: tuple[int, ...] = eqx.field(static=True)
    """The rows of each side, without padding."""
    is_split: tuple[bool, ...] = eqx.field(static=True)
    mesh: Mesh = eqx.field(static=True)

    @classmethod
    def build(cls, inner: Streamed, mesh: Mesh) -> Self:
        counts = inner.shape[: len(inner.sides)]
        is_split = tuple(side == int(np.argmax(counts)) for side in range(len(counts)))
        sides = tuple(
            (spread.share_out if split else spread.whole)(side, mesh)
            for side, split in zip(inner.sides, is_split, strict=True)
        )
        return cls(inner._replace(sides=sides), counts, is_split, mesh)

    @property
    def shape(self) -> tuple[int, int]:
        return self.counts[0], self.counts[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.inner.dtype

    @property
    def T(self) -> "Sharded":
        return Sharded(self.inner.T, self.counts[::-1], self.is_split[::-1], self.mesh)

    def rows(self, indices: Array) -> Gram:
        indices = self._checked(indices)
        counts = len(indices), self.counts[-1]
        if not self.is_split[0]:
            return Sharded(self.inner.rows(indices), counts, self.is_split, self.mesh)
        inner = self.inner._replace(sides=(self._fetch(indices), self.inner.sides[-1]))
        return Sharded(inner, counts, (False, True), self.mesh) if self.is_split[-1] else inner

    def _fetch(self, indices: Array) -> Batch:
        count = self.counts[0]
        rows = jnp.clip(jnp.where(indices < 0, indices + count, indices), 0, count - 1)
        return spread.fetch(self.inner.sides[0], rows, self.mesh)

    def _subset(self, indices: Array) -> Gram:
        return self.inner._replace(sides=(self._fetch(indices),))

    @property
    def _is_symmetric(self) -> bool:
        return self.inner._is_symmetric

    def _on_shares(self, fn: Callable[..., Array], *arguments: Array) -> Array:
        """`fn(the operator on a device's share, *arguments)`."""
        arrays, others = eqx.partition(self.inner._replace(sides=()), eqx.is_array)

        def local(sides: Any, arrays: Any, arguments: Any) -> Array:
            return fn(eqx.combine(arrays, others)._replace(sides=sides), *arguments)

        specs: Any = tuple(SPLIT if split else WHOLE for split in self.is_split), WHOLE, WHOLE
        return spread.on_each_device(local, self.mesh, specs, self.inner.sides, arrays, arguments)

    def _diagonal(self) -> Array:
        return self._on_shares(lambda local: spread.joined(local._diagonal(), self.counts[0]))

    def _dense(self) -> Array:
        if self._is_symmetric:
            return self.rows(jnp.arange(self.counts[0]))._dense()
        if not self.is_split[0]:
            return self.T._dense().T
        return self._on_shares(lambda local: spread.joined(local._dense(), self.counts[0]))

    def _matmul(self, matrix: Array) -> Array:
        def product(local: Streamed, matrix: Array) -> Array:
            if not self.is_split[0]:
                return lax.psum(local._matmul(spread.share_of(matrix)), AXIS)
            share = _around_the_ring(local, matrix) if self._is_symmetric else local._matmul(matrix)
            return spread.joined(share, self.counts[0])

        return self._on_shares(product, matrix)


def on_mesh(gram: Gram, mesh: Mesh) -> Gram:
    """An operator that was built without a mesh, shared out over one."""
    if is_sharded(gram):
        return gram
    source = gram._moving
    if source.has_features and isinstance(source.features, Array):
        return Factored((program(ShardedRows.build)(source.features, mesh),))
    if not isinstance(source, Streamed) or not is_plain(source):
        raise TypeError(
            "mesh cannot share out this gram. Use mesh=None, or build it from dense rows as "
            "gram_operator(kernel, X, mesh=mesh)."
        )
    return program(Sharded.build)(source, mesh)


def is_sharded(gram: Gram) -> bool:
    def is_spread(node: Any) -> bool:
        return isinstance(node, Sharded | ShardedRows)

    return any(map(is_spread, jax.tree.leaves(gram, is_leaf=is_spread)))


def _around_the_ring(local: Streamed, matrix: Array) -> Array:
    """Each share of the columns visits each device, so that none holds all the data."""
    own = local.sides[0]

    @jax.checkpoint
    def visit(carry: tuple[Array, Batch], turn: Array) -> tuple[tuple[Array, Batch], None]:
        total, visitor = carry
        total += local._replace(sides=(own, visitor))._matmul(spread.share_of(matrix, turn))
        return (total, spread.passed_on(visitor)), None

    start = jnp.zeros((local.shape[0], matrix.shape[1]), local.dtype), own
    return lax.scan(visit, start, jnp.arange(lax.axis_size(AXIS), dtype=jnp.int32))[0][0]


class ShardedRows(ComputedRows):
    shares: Array
    count: int = eqx.field(static=True)
    mesh: Mesh = eqx.field(static=True)

    @classmethod
    def build(cls, table: Array, mesh: Mesh) -> Self:
        return cls(spread.share_out(table, mesh), len(table), mesh)

    @property
    def shape(self) -> tuple[int, int]:
        return self.count, self.shares.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.shares.dtype

    def matmul(self, matrix: Array) -> Array:
        def product(share: Array, matrix: Array) -> Array:
            return spread.joined(dot(share, matrix), self.count)

        return spread.on_each_device(product, self.mesh, (SPLIT, WHOLE), self.shares, matrix)

    def transposed_matmul(self, matrix: Array) -> Array:
        def product(share: Array, matrix: Array) -> Array:
            return lax.psum(dot(spread.share_of(matrix).T, share).T, AXIS)

        return spread.on_each_device(product, self.mesh, (SPLIT, WHOLE), self.shares, matrix)

    def take(self, rows: Array) -> Array:
        return spread.fetch(self.shares, jnp.where(rows < 0, rows + self.count, rows), self.mesh)
