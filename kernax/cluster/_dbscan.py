"""Density-based clustering in O(n) memory."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from kernax._arguments import hyperparameter, whole_number
from kernax._derivatives import constant
from kernax._geometry.metric import Metric
from kernax._geometry.outcome import OVERFLOW
from kernax._programs import program
from kernax._tracing import known_false


class Density(NamedTuple):
    labels: Array
    """-1 is noise. Under `jit`, wrong input makes every label -2."""
    is_core: Array


def dbscan(kernel: Any, X: Any, *, radius: Any, min_samples: int = 5) -> Density:
    """DBSCAN. A core row has `min_samples` rows within `radius`, itself included.

    Clusters are numbered by their first core rows. A row on the border of two joins the first.

    >>> X = [[0], [1], [9], [2]]
    >>> kx.cluster.dbscan(kx.Linear(), X, radius=1, min_samples=3).labels.tolist()
    [0, 0, -1, 0]
    """
    radius, least = (
        hyperparameter(radius, "radius", "non-negative"),
        whole_number(min_samples, "min_samples"),
    )
    found = _dbscan(*constant((Metric.of(kernel, X), radius)), least)
    if known_false(found.labels[0] != -2):
        raise ValueError(OVERFLOW)
    return found


@program
def _dbscan(metric: Metric, radius: Array, least: int) -> Density:
    count = metric.shape[0]
    rows, none = jnp.arange(count, dtype=jnp.int32), jnp.int32(count)

    def is_near(tile: Array) -> Array:
        return (tile != jnp.inf) & (jnp.sqrt(metric.squared(tile)) <= radius.astype(tile.dtype))

    def tally(state: tuple[Array, Array], tile: Array, _: Array) -> tuple[Array, Array]:
        return state[0] + jnp.sum(is_near(tile), 1, jnp.int32), state[1] | jnp.any(
            jnp.isnan(tile), 1
        )

    sizes, is_lost = metric.fold((jnp.int32(1), jnp.bool(False)), tally)
    is_core = sizes >= least

    def join(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Hangs each tree of core rows on the lowest root that it touches, in one pass."""
        roots = carry[0]
        offered = jnp.where(is_core, roots, none)

        def lowest(best: Array, tile: Array, columns: Array) -> Array:
            return jnp.minimum(
                best, jnp.min(jnp.where(is_near(tile), offered[columns][None], none), 1)
            )

        seen = jnp.minimum(metric.fold(none, lowest), offered)
        parents = roots.at[offered].min(seen, mode="drop")
        joined = lax.while_loop(lambda p: jnp.any(p[p] != p), lambda p: p[p], parents)
        return joined, seen, jnp.any(joined != roots)

    roots, seen, _ = lax.while_loop(lambda carry: carry[2], join, (rows, rows, jnp.bool(True)))
    numbers = jnp.cumsum(is_core & (roots == rows), dtype=jnp.int32) - 1
    labels = numbers.at[seen].get(mode="fill", fill_value=-1)
    is_valid = metric.is_valid & ~jnp.any(is_lost) & (radius >= 0)
    return Density(jnp.where(is_valid, labels, -2), is_core & is_valid)
