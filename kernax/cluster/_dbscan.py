"""Density-based clustering in O(n) memory."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from kernax._data.arguments import hyperparameter, whole_number
from kernax._data.types import KernelLike, Rows, Scalar
from kernax._geometry.fold import fold_columns
from kernax._geometry.metric import Metric
from kernax._geometry.outcome import OVERFLOW
from kernax._geometry.route import routed
from kernax._geometry.ties import Leeway
from kernax._runtime.arrays import either, while_loop, xp
from kernax._runtime.derivatives import constant
from kernax._runtime.tracing import MOST_INDEXED, known_false


class Density(NamedTuple):
    """The result of `dbscan`.

    Attributes:
        labels: A cluster for each row, (n,). -1 is noise. Under `jit`, wrong input makes every
            label -2.
        is_core: Whether each row is a core row, (n,).
    """

    labels: Array
    is_core: Array


def dbscan(kernel: KernelLike, X: Rows, *, radius: Scalar, min_samples: int = 5) -> Density:
    """DBSCAN: a cluster is a chain of core rows, with all rows within `radius` of them.

    Clusters are numbered by their first core rows. A row on the border of two joins the first. It
    takes O(n) memory.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n rows.
        radius: The greatest `kx.distance` at which two rows are neighbours.
        min_samples: A core row has at least this many rows within `radius`, itself included.

    Returns:
        A `Density`, with the labels and the core rows.

    Raises:
        ValueError: If an argument has a wrong shape or value, or the kernel overflows.

    References:
        Ester, Kriegel, Sander and Xu (1996), A density-based algorithm for discovering clusters in
            large spatial databases with noise.

    >>> X = [[0], [1], [9], [2]]
    >>> kx.cluster.dbscan(kx.Linear(), X, radius=1, min_samples=3).labels.tolist()
    [0, 0, -1, 0]
    """
    radius = hyperparameter(radius, "radius", "non-negative")
    least = whole_number(min_samples, "min_samples")
    found, is_valid = _dbscan(*constant((Metric.of(kernel, X), radius)), least)
    if known_false(is_valid):
        raise ValueError(OVERFLOW)
    return found


@routed
def _dbscan(metric: Metric, radius: Array, least: int) -> tuple[Density, Array]:
    gram, count = metric.separations, metric.shape[0]
    rows, none = xp.arange(count, dtype=xp.int32), xp.int32(count)
    is_near, leeway = Partial(_is_near, metric.blank, radius), Leeway.of(gram)
    alone = xp.int32(1), xp.bool(False)
    sizes, is_lost = fold_columns(gram, alone, Partial(_tally, is_near), rows, leeway)
    is_core = sizes >= least

    def join(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Hangs each tree of core rows on the lowest root that it touches, in one pass."""
        roots = carry[0]
        offered = xp.where(is_core, roots, none)
        seen = fold_columns(gram, none, Partial(_lowest, is_near), offered, leeway)
        seen = xp.minimum(seen, offered)
        parents = _lower_at(xp.append(roots, none), offered, seen)[:-1]
        joined = while_loop(lambda p: xp.any(p[p] != p), lambda p: p[p], parents)
        return joined, seen, xp.any(joined != roots)

    roots, seen, _ = while_loop(lambda carry: carry[2], join, (rows, rows, xp.bool(True)))
    numbers = xp.cumsum(is_core & (roots == rows), dtype=xp.int32) - 1
    labels = xp.append(numbers, xp.int32(-1))[seen]
    is_valid = metric.is_valid & ~xp.any(is_lost) & (radius >= 0)
    return Density(xp.where(is_valid, labels, -2), is_core & is_valid), is_valid


def _is_near(metric: Metric, radius: Array, tile: Array, leeway: Leeway) -> Array:
    """A row on the boundary is inside."""
    distances = jnp.sqrt(metric.squared(tile - leeway.at(tile)))
    return (tile != jnp.inf) & (distances <= radius.astype(tile.dtype))


def _tally(is_near: Partial, state: Any, tile: Array, _: Array, leeway: Leeway) -> Any:
    sizes = state[0] + jnp.sum(is_near(tile, leeway), 1, jnp.int32)
    return sizes, state[1] | jnp.any(jnp.isnan(tile), 1)


def _lowest(is_near: Partial, best: Array, tile: Array, offered: Array, leeway: Leeway) -> Array:
    near = jnp.where(is_near(tile, leeway), offered[None], MOST_INDEXED)
    return jnp.minimum(best, jnp.min(near, 1))


def _lower_in_place(vector: np.ndarray, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    np.minimum.at(vector, places, values)
    return vector


_lower_at = either(_lower_in_place, lambda vector, places, values: vector.at[places].min(values))
