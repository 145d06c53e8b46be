"""A kernel's distance between two batches, visited a tile at a time."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from jax import Array
from jax.tree_util import Partial

from kernax._data import batches
from kernax._data.arguments import as_numbers, count_up_to, require_finite, rounding_in_columns
from kernax._data.batches import Batch
from kernax._data.types import KernelLike, Rows
from kernax._fitting.setup import Inputs, checked_inputs
from kernax._geometry.outcome import require_numbers
from kernax._geometry.route import routed
from kernax._kernels.base import Kernel
from kernax._kernels.functions import fingerprint
from kernax._kernels.origin import both_near_origin, in_two_parts, less_shift, may_move, moved
from kernax._kernels.separation import Distance, SquaredDistance, separation, unchanged
from kernax._linalg.distances import largest_norms
from kernax._operators import tiles
from kernax._operators.base import require_memory
from kernax._operators.build import builds_on_host, require_in_domain
from kernax._operators.streamed import Streamed
from kernax._problem.checks import all_hold
from kernax._runtime import device
from kernax._runtime.arrays import Record, is_on_host, xp
from kernax._runtime.derivatives import constant
from kernax._runtime.programs import program, run_on_host
from kernax._runtime.status import nan_unless

_ENTRIES_IN_A_ROW = 64
_FLAT_TILE = 48, 1024
_LARGEST_NORM = 1e30


class Metric(Record):
    """Rows are the queries, and columns the rows of X. Without queries, X is both."""

    separations: Streamed
    _squared: Partial
    is_valid: Array
    """False if traced input was wrong, which makes every distance NaN."""

    @classmethod
    def of(
        cls, kernel: Any, X: Any, queries: Any = None, names: tuple[str, str] = ("X", "queries")
    ) -> Self:
        kernel, X, queries = _near_origin(kernel, X, queries, names)
        inputs = checked_inputs(kernel, X, names[0])
        if queries is None:
            return cls.on(inputs)
        queries = batches.as_batch(queries, names[1])
        require_finite(queries, names[1])
        batches.require_same_examples(queries, inputs.X, names[::-1])
        require_in_domain(inputs.kernel, queries, names[1])
        return cls.on(inputs, *batches.in_one_type(queries, inputs.X))

    @classmethod
    def on(cls, inputs: Inputs, *sides: Batch) -> Self:
        """For rows that are already moved and checked: these, or else those of `inputs`."""
        (ranking, squared), sides = separation(inputs.kernel), sides or (inputs.X,)
        version = fingerprint(inputs.kernel, batches.example_type(sides[-1]))
        return cls(_streamed(ranking, sides, version), squared, all_hold(inputs.validity))

    def gram(self, kind: type[SquaredDistance]) -> Streamed:
        """The operator of the distances, or of their squares."""
        return self.separations._replace(kernel=kind(self.separations.kernel, self._squared))

    @property
    def shape(self) -> tuple[int, int]:
        return self.separations.shape

    @property
    def blank(self) -> Self:
        """Without its rows, so that a program which takes it does not depend on their number."""
        return self._replace(separations=self.separations._replace(sides=()))

    def squared(self, separations: Array) -> Array:
        if not is_on_host():
            return xp.where(self.is_valid, self._squared(separations), xp.nan)
        if self._squared.func is unchanged:
            return separations
        flat = np.pad(separations.ravel(), (0, -separations.size % _ENTRIES_IN_A_ROW))
        squared = tiles.map_rows(_squared, flat.reshape(-1, _ENTRIES_IN_A_ROW), self.blank)
        return squared.ravel()[: separations.size].reshape(separations.shape)

    def from_rows(self, rows: Array) -> Array:
        """The separations of a few rows of X from all of them."""
        gram = self.separations.rows(rows)
        if not is_on_host():
            return _without_own(gram._dense(), rows)
        found: Any = np.empty(gram.shape, gram.dtype)
        for (a, b), values in tiles.on_pairs(tiles.kernel_values, gram, _FLAT_TILE):
            found[a.places, b.places] = values[: a.size, : b.size]
        return _without_own(found, rows)


def _without_own(tile: Any, rows: Array) -> Array:
    """With exactly 0 from each of these rows to itself. The host may overwrite the argument."""
    if not is_on_host():
        return xp.where(rows[:, None] == xp.arange(tile.shape[1], dtype=rows.dtype)[None], 0, tile)
    tile = np.require(tile, requirements="W")
    tile[np.arange(len(rows)), rows] = 0
    return tile


def _near_origin(kernel: Any, X: Any, queries: Any, names: tuple[str, str]) -> tuple[Any, Any, Any]:
    """A near distance needs more digits than a kernel's value, so any offset is taken off."""
    kernel, X, queries = both_near_origin(kernel, X, queries, names, is_centred=True)
    is_dense = batches.is_dense_input(X) and batches.is_dense_input(queries)
    if not (is_dense and may_move(kernel, is_centred=True)):
        return kernel, X, queries
    X = as_numbers(X, names[0])
    if X.ndim < 2 or (columns := rounding_in_columns(X)) is None:
        return kernel, X, queries
    middle = np.sort(columns.sample, 0)[len(columns.sample) // 2]
    if not (is_moved := (columns.rounding > 0) & (np.abs(middle) > columns.range)).any():
        return kernel, X, queries
    shift = in_two_parts(np.where(is_moved, middle, 0))
    queries = None if queries is None else less_shift(queries, shift, names[1])
    return moved(kernel, shift), less_shift(X, shift, names[0]), queries


def _squared(separations: Array, metric: Metric) -> Array:
    return metric.squared(separations)


def _streamed(kernel: Kernel, sides: tuple[Batch, ...], version: Hashable) -> Streamed:
    if builds_on_host(kernel, sides, version):
        built = routed(Streamed.build_on_host)(kernel, sides, version)
        # The unit comes from a sample. Beside it, the square of a wild row may overflow.
        if run_on_host(_is_in_range, constant(built.sides)):
            return built
    return program(Streamed.build)(kernel, sides, version)


def _is_in_range(sides: tuple[Batch, ...]) -> bool:
    return all(norms is None or norms.max() < _LARGEST_NORM for norms in map(largest_norms, sides))


def neighbour_count(metric: Metric, k: Any, name: str) -> int:
    k = count_up_to(k, name, metric.shape[1] - metric.separations._is_symmetric)
    require_memory((metric.shape[0], 2 * k), metric.separations.dtype, f"Use a smaller {name}.")
    return k


def distance(kernel: KernelLike, X: Rows, Z: Rows | None = None) -> Array:
    """sqrt(k(x, x) - 2 k(x, z) + k(z, z)): the distance between rows in the feature space.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n rows x.
        Z: The m rows z. None means `X`.

    Returns:
        The distances, (n, m).

    Raises:
        ValueError: If the rows are not finite or differ in shape, the kernel gives NaN, or the
            result is too large for memory.

    >>> kx.distance(kx.Linear(), [[0, 0], [3, 4]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    metric = Metric.of(kernel, X) if Z is None else Metric.of(kernel, Z, X, ("Z", "X"))
    require_memory(metric.shape, metric.separations.dtype, "Use kx.neighbors.search.")
    return require_numbers(distances_from(metric, np.arange(metric.shape[0], dtype=np.int32)))


@routed
def distances_from(metric: Metric, rows: Any) -> Array:
    gram = metric.gram(Distance)

    def for_rows(rows: Array) -> Array:
        tile = gram.rows(rows)._dense()
        return _without_own(tile, rows) if gram._is_symmetric else tile

    if is_on_host():
        return for_rows(rows)
    at_once = max(device.tuning().tile_entries // metric.shape[1], 256)
    return batches.map_tiles(lambda own: nan_unless(metric.is_valid, for_rows(own)), rows, at_once)
