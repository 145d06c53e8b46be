"""The geometric random walk kernel."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from kernax._data.arguments import float_type, show
from kernax._data.batches import Batch
from kernax._data.parametric import leaf
from kernax._data.ragged import Ragged
from kernax._data.types import Scalar
from kernax._kernels.structured import Comparing
from kernax._linalg.krylov import solve_or_nan
from kernax._linalg.products import dot
from kernax._operators.base import require_memory
from kernax._runtime import lapack
from kernax.graphs._graph import LABELLED, Graph, OnGraphs


class _Labelled(NamedTuple):
    adjacency: Array
    labels: Array
    node_count: Array


class _Spectrum(NamedTuple):
    values: Array
    masses: Array
    """The squared sum of each eigenvector's entries."""


class RandomWalk(OnGraphs, Comparing):
    """Sums decay ** length over all pairs of walks with the same labels, one in each graph.

    Every pair of nodes counts as a pair of walks of length 0. The sum is finite if `decay` is
    below 1 / r^2, where r is the greatest eigenvalue of any graph, and at most its degree.

    Args:
        decay: The factor for each edge of a walk, above 0.

    Raises:
        ValueError: If `decay` is not positive, or later if the sum diverges on the graphs given.

    References:
        Gärtner, Flach and Wrobel (2003), On graph kernels: hardness results and efficient
            alternatives.

    >>> edge = kx.graphs.from_edges([[(0, 1)]])
    >>> print(f"{kx.gram(kx.graphs.RandomWalk(0.5), edge)[0, 0]:.3f}")
    8.000
    """

    decay: Array = leaf("decay", "positive")

    def __init__(self, decay: Scalar = 0.01) -> None:
        self.decay = decay  # type: ignore[assignment]

    @property
    def _domain(self) -> str:
        return (
            f"The walks' sum diverges at decay={show(self.decay)}. "
            "Use a decay below 1 / (the greatest degree) ** 2."
        )

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        return tuple(
            Ragged(side.members, tuple(map(_prepared, side.classes)))
            for side in super()._encode(*sides)
        )

    def _floats_a_pair(self, X: Any, Z: Any) -> int:
        return X[0].shape[-1] * Z[0].shape[-1]

    def _compare(self, x: Any, z: Any) -> Array:
        decay = jnp.asarray(self.decay, float_type())
        if isinstance(x, _Spectrum):
            room = 1 - decay * x.values[..., :, None] * z.values[..., None, :]
            terms = x.masses[..., :, None] * z.masses[..., None, :] / room
            converges = room > 16 * jnp.finfo(room.dtype).eps
            return jnp.sum(jnp.where(converges, terms, jnp.nan), (-2, -1))
        signature = "(m,m),(m,h),(),(n,n),(n,h),()->()"
        return jnp.vectorize(lambda *parts: _walks(decay, *parts), signature=signature)(*x, *z)


def _prepared(graphs: Graph) -> _Labelled | _Spectrum:
    count, size, _ = graphs.labels.shape
    require_memory((8 * count * size, size), float_type(), "Use kx.graphs.WeisfeilerLehman.")
    adjacency = jax.vmap(Graph.adjacency)(graphs)
    if graphs.kind == LABELLED:
        return _Labelled(adjacency, graphs.labels, graphs.node_count)
    values, vectors = jax.vmap(lapack.eigh)(adjacency)
    is_node = jax.vmap(lambda graph: graph.node_mask)(graphs)
    return _Spectrum(values, jnp.sum(jnp.where(is_node[..., None], vectors, 0), 1) ** 2)


def _walks(decay: Array, *parts: Array) -> Array:
    """Conjugate gradients on a weight for each pair of nodes. The product graph is never formed."""
    x, z = _Labelled(*parts[:3]), _Labelled(*parts[3:])
    matches = jnp.all(x.labels[:, None] == z.labels[None], -1).astype(decay.dtype)

    def extended(weights: Array) -> Array:
        return decay * matches * dot(dot(x.adjacency, weights), z.adjacency)

    longer = solve_or_nan(lambda v: v - extended(matches * v), extended(matches))
    # The series converges if and only if some positive vector shrinks under `extended`.
    weights = 1 + longer
    converges = jnp.all((weights > 0.5) & (weights - extended(matches * weights) > 0.5))
    pairs = x.node_count.astype(decay.dtype) * z.node_count.astype(decay.dtype)
    return jnp.where(converges, pairs + jnp.sum(longer), jnp.nan)
