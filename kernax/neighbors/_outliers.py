"""How much sparser a row's surroundings are than those of its neighbours."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from kernax._geometry.metric import Metric
from kernax.neighbors._search import Neighbors, nearest


def outlier_ratio(kernel: Any, X: Any, queries: Any = None, *, k: int = 20) -> Array:
    """A row's mean distance to its k neighbours, over the mean of theirs. About 1 is ordinary.

    >>> kx.neighbors.outlier_ratio(kx.Linear(), [[0], [1], [2], [9]], k=1).tolist()
    [1.0, 1.0, 1.0, 7.0]
    """
    own, asked = _neighbours(kernel, X, queries, k)
    theirs = jnp.mean(own.distances, 1)[asked.indices]
    return _ratio(jnp.mean(asked.distances, 1), jnp.mean(theirs, 1))


def local_outlier_factor(kernel: Any, X: Any, queries: Any = None, *, k: int = 20) -> Array:
    """The factor of Breunig et al. It is minus scikit-learn's `negative_outlier_factor_`."""
    own, asked = _neighbours(kernel, X, queries, k)

    def reach(found: Neighbors) -> Array:
        return jnp.mean(jnp.maximum(found.distances, own.distances[found.indices, -1]), 1)

    return jnp.mean(_ratio(reach(asked)[:, None], reach(own)[asked.indices]), 1)


def _neighbours(kernel: Any, X: Any, queries: Any, k: int) -> tuple[Neighbors, Neighbors]:
    own = nearest(Metric.of(kernel, X), k)
    return own, own if queries is None else nearest(Metric.of(kernel, X, queries), k)


def _ratio(own: Array, theirs: Array) -> Array:
    """Among more than k copies a row is ordinary, and beside them it is infinitely far out."""
    both_zero = (own == 0) & (theirs == 0)
    return jnp.where(both_zero, 1, own / jnp.where(both_zero, 1, theirs))
