"""A kernel's distance between two batches, visited a tile at a time."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from kernax import _batches as batches
from kernax import _device as device
from kernax._arguments import count_up_to, require_finite
from kernax._batches import Batch
from kernax._geometry.outcome import require_numbers
from kernax._kernels.functions import fingerprint
from kernax._kernels.separation import separation
from kernax._operators.base import Gram, require_memory
from kernax._operators.build import require_in_domain
from kernax._operators.streamed import Streamed
from kernax._programs import program
from kernax._setup import checked_inputs
from kernax._solvers.checks import all_hold
from kernax._tracing import ceil_divide


class Metric(eqx.Module):
    """Rows are the queries, and columns the rows of X. Without queries, X is both."""

    separations: Streamed
    _squared: Partial
    is_valid: Array
    """False if traced input was wrong, which makes every distance NaN."""

    @classmethod
    def of(
        cls, kernel: Any, X: Any, queries: Any = None, names: tuple[str, str] = ("X", "queries")
    ) -> Self:
        kernel, X, verdicts = checked_inputs(kernel, X, names[0])
        sides: tuple[Batch, ...] = (X,)
        if queries is not None:
            queries = batches.as_batch(queries, names[1])
            require_finite(queries, names[1])
            batches.require_same_examples(queries, X, names[::-1])
            require_in_domain(kernel, queries, names[1])
            sides = batches.in_one_type(queries, X)
        version = fingerprint(kernel, batches.example_type(X))
        ranking, squared = separation(kernel)
        return cls(build_streamed(ranking, sides, version), squared, all_hold(verdicts))

    @property
    def shape(self) -> tuple[int, int]:
        return self.separations.shape

    def squared(self, separations: Array) -> Array:
        return jnp.where(self.is_valid, self._squared(separations), jnp.nan)

    def distances(self, separations: Array) -> Array:
        """At x = z the derivative is taken as 0."""
        squared = self.squared(separations)
        return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))

    def fold(self, start: Any, update: Callable[[Any, Array, Array], Any]) -> Any:
        return fold_columns(self.separations, start, update)


build_streamed = program(Streamed.build)


def fold_columns(gram: Gram, start: Any, update: Callable[[Any, Array, Array], Any]) -> Any:
    """For each row, folds `update(state, tile, columns)` over tiles of columns, in their order.

    `start` is one row's state. A tile is infinite in columns that do not count: those seen before,
    and for an operator on one batch each row's own. A derivative recomputes the tiles.
    """
    (height, width), entries = gram.shape, device.tuning().tile_entries
    tiles = ceil_divide(width, max(int(2 * entries**0.5), entries // height))
    size = ceil_divide(width, tiles)

    def for_rows(rows: Array) -> Any:
        own = gram.rows(rows)

        @jax.checkpoint
        def visit(state: Any, first: Array) -> tuple[Any, None]:
            columns = jnp.minimum(first, width - size) + jnp.arange(size, dtype=jnp.int32)
            counts = (columns >= first)[None]
            if gram._is_symmetric:
                counts &= rows[:, None] != columns[None]
            tile = own.T.rows(columns).T._dense()
            return update(state, jnp.where(counts, tile, jnp.inf), columns), None

        state = jax.tree.map(lambda part: jnp.broadcast_to(part, (len(rows), *part.shape)), start)
        return lax.scan(visit, state, size * jnp.arange(tiles, dtype=jnp.int32))[0]

    return batches.map_tiles(for_rows, jnp.arange(height, dtype=jnp.int32), entries // size)


def smallest(gram: Gram, k: int, sign: int = 1) -> tuple[Array, Array]:
    """Each row's k least entries of sign * gram, and their columns. Ties go to the first column."""
    most = jnp.finfo(gram.dtype).max

    def merge(best: tuple[Array, Array], tile: Array, columns: Array) -> tuple[Array, Array]:
        # A NaN goes first, so that it is seen.
        keys = jnp.where(jnp.isnan(tile), most, jnp.where(tile == jnp.inf, -jnp.inf, -sign * tile))
        keys, places = lax.top_k(keys, min(k, len(columns)))
        keys, order = lax.top_k(jnp.hstack([best[0], keys]), k)
        return keys, jnp.take_along_axis(jnp.hstack([best[1], columns[places]]), order, 1)

    start = jnp.full(k, -jnp.inf, gram.dtype), jnp.full(k, -1, jnp.int32)
    keys, columns = fold_columns(gram, start, merge)
    is_lost = jnp.any(jnp.abs(keys) >= most, 1, keepdims=True)
    return jnp.where(is_lost, jnp.nan, jnp.where(keys == 0, 0, -sign * keys)), jnp.where(
        is_lost, -1, columns
    )


def neighbour_count(metric: Metric, k: Any, name: str) -> int:
    k = count_up_to(k, name, metric.shape[1] - metric.separations._is_symmetric)
    require_memory((metric.shape[0], 2 * k), metric.separations.dtype, f"Use a smaller {name}.")
    return k


def distance(kernel: Any, X: Any, Z: Any = None) -> Array:
    """sqrt(k(x, x) - 2 k(x, z) + k(z, z)) for the rows x of `X` and z of `Z`, by default `X`.

    >>> kx.distance(kx.Linear(), [[0, 0], [3, 4]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    metric = Metric.of(kernel, X) if Z is None else Metric.of(kernel, Z, X, ("Z", "X"))
    require_memory(metric.shape, metric.separations.dtype, "Use kx.neighbors.search.")
    return require_numbers(distances_from(metric, jnp.arange(metric.shape[0], dtype=jnp.int32)))


@program
def distances_from(metric: Metric, rows: Any) -> Array:
    def for_rows(rows: Array) -> Array:
        tile = metric.separations.rows(rows)._dense()
        if metric.separations._is_symmetric:
            tile = jnp.where(
                rows[:, None] == jnp.arange(metric.shape[1], dtype=jnp.int32)[None], 0, tile
            )
        return metric.distances(tile)

    return batches.map_tiles(
        for_rows, rows, max(device.tuning().tile_entries // metric.shape[1], 256)
    )
