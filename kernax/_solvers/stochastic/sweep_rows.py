"""A pass as a plain scan over rows of features: O(d) a visit, or O(nonzeros)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax._data.parametric import is_built_in
from kernax._data.sparse import SparseRows
from kernax._linalg.products import Table, dot
from kernax._linalg.single_rows import sparse_add, sparse_dot, vector_dot
from kernax._losses.base import Loss
from kernax._runtime import native
from kernax._runtime.native import at, gather, put
from kernax._solvers.stochastic.sweep import Batches, Intercept, Plan, Response, Sweep, in_blocks

# Visits whose rows are fetched together. A visit would otherwise spend most of its time waiting.
_PREFETCH = 32


def sweep_rows(
    table: Table,
    respond: Response,
    loss: Loss,
    batches: Batches,
    plan: Plan,
    sweep: Sweep,
    intercept: Intercept | None,
) -> Sweep:
    size = batches.rows.shape[1]
    batches, plan, sweep = in_blocks(batches, plan, sweep, max(_PREFETCH // size, 1))
    visited = jax.tree.map(lambda array: gather(array, plan.batch), batches)
    upcoming = jnp.roll(plan.batch, -1)
    longest = size * (1 if isinstance(table, SparseRows) else table.shape[1])
    is_native = native.available() and is_built_in(type(loss)) and longest <= native.LONGEST_VECTOR
    loop = functools.partial(_scan, respond=respond, is_native=is_native)
    arguments = table, loss, (plan, visited, upcoming), sweep, intercept
    sweep, _ = native.run(loop, *arguments) if is_native else loop(*arguments)
    return sweep._replace(slopes=sweep.slopes[:-1])


def _scan(
    table: Table,
    loss: Loss,
    visits: tuple[Plan, Batches, Array],
    sweep: Sweep,
    intercept: Intercept | None,
    *,
    respond: Response,
    is_native: bool,
) -> tuple[Sweep, Array]:
    """The second result only keeps the prefetch alive."""
    is_sparse = isinstance(table, SparseRows)
    rows = _Sparse(table, is_native) if is_sparse else _Dense(table)  # type: ignore[arg-type]

    def visit(carry: Any, step: tuple[Plan, Batches, Array]) -> tuple[Any, None]:
        (tracks, sums, slopes, old), (plan, batch, upcoming) = carry, step
        f = rows.scores(batch.rows, tracks, plan.read)
        if intercept is not None:
            f = f + (intercept.offset + intercept.lift * jnp.sum(plan.read * sums))
        new = each(functools.partial(respond, loss), batch.y, old, f, batch.stiffness)
        amounts = batch.weights * (new - old)
        if intercept is not None:
            sums = sums + plan.write * jnp.sum(amounts)
        slopes = put(slopes, plan.batch, new)
        # Read before the write, a slope would make XLA copy all of them at every visit.
        old = at(slopes, upcoming)
        return (rows.add(batch.rows, tracks, amounts, plan.write), sums, slopes, old), None

    def block(carry: Any, steps: tuple[Plan, Batches, Array]) -> tuple[Any, None]:
        carry, fetched = carry
        if is_native:
            fetched = jnp.maximum(fetched, rows.touch(steps[1].rows))
        return (lax.scan(visit, carry, steps)[0], fetched), None

    tracks: Any = sweep.tracks if is_sparse else list(sweep.tracks.T)
    first = tracks, sweep.sums, sweep.slopes, sweep.slopes[visits[0].batch[0, 0]]
    nothing = jnp.zeros(visits[1].rows.shape[1:], table.dtype)
    (tracks, sums, slopes, _), fetched = lax.scan(block, (first, nothing), visits)[0]
    return Sweep(tracks if is_sparse else jnp.stack(tracks, 1), sums, slopes), jnp.max(fetched)


def each(fn: Any, *vectors: Array) -> Array:
    """`vmap`, except that one entry runs as a scalar, where a loop in `fn` needs no mask."""
    if len(vectors[0]) == 1:
        return fn(*(vector[0] for vector in vectors))[None]
    return jax.vmap(fn)(*vectors)


class _Dense(NamedTuple):
    """Holds each track as a vector of its own."""

    table: Array

    def touch(self, rows: Array) -> Any:
        last = self.table.shape[1] - 1
        places = (gather(self.table, rows, jnp.int32(last * k // 3)) for k in range(4))
        return functools.reduce(jnp.maximum, places)

    def scores(self, rows: Array, tracks: Any, read: Array) -> Array:
        point = functools.reduce(jnp.add, (read[k] * track for k, track in enumerate(tracks)))
        if len(rows) == 1:
            return vector_dot(at(self.table, rows[0]), point)[None]
        return dot(gather(self.table, rows), point)

    def add(self, rows: Array, tracks: Any, amounts: Array, write: Array) -> Any:
        if len(rows) == 1:
            scale, direction = amounts[0] * write, at(self.table, rows[0])
        else:
            scale, direction = write, dot(amounts, gather(self.table, rows))
        return [track + scale[k] * direction for k, track in enumerate(tracks)]


class _Sparse(NamedTuple):
    """Holds the tracks side by side, so that an entry costs one cache line."""

    table: SparseRows
    is_native: bool

    def touch(self, rows: Array) -> Any:
        starts = gather(self.table.starts, rows)
        values, columns = gather(self.table.values, starts), gather(self.table.columns, starts)
        return values + columns.astype(values.dtype)

    def scores(self, rows: Array, tracks: Any, read: Array) -> Array:
        def look_up(columns: Array) -> Any:
            return [sum(read * at(tracks, column)) for column in columns]

        return lax.map(lambda row: sparse_dot(self.table, row, look_up), rows)

    def add(self, rows: Array, tracks: Any, amounts: Array, write: Array) -> Any:
        def add_row(tracks: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            return sparse_add(self.table, step[0], tracks, step[1] * write, self.is_native), None

        return lax.scan(add_row, tracks, (rows, amounts))[0]
