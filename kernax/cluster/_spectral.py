"""Spectral clustering."""

from typing import Any

from jax import Array

from kernax import embed
from kernax._data.arguments import whole_number
from kernax._data.options import options_of
from kernax._data.types import KernelLike, Key, Rows
from kernax._fitting.setup import checked_inputs
from kernax._geometry.outcome import Result
from kernax._geometry.route import routed
from kernax._kernels.dot_product import Linear
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant
from kernax._runtime.status import Status
from kernax.cluster._kmeans import lloyd, reported


class Spectral(Result):
    """The result of `spectral`.

    Attributes:
        labels: A cluster for each row, (n,), or -1 after a failure.
        embedding: The `Embedding` in which k-means found them.
        status: The worse `Status` of the embedding and k-means.
        steps: That of the embedding.
        error: That of the embedding.
    """

    labels: Array
    embedding: embed.Embedding

    def __repr__(self) -> str:
        return self._described(labels=self.labels)


@options_of(embed.spectral)
def spectral(
    kernel: KernelLike,
    X: Rows,
    clusters: int,
    *,
    components: int | None = None,
    restarts: int = 10,
    key: Key | None = None,
    **options: Any,
) -> Spectral:
    """Spectral clustering: k-means on the coordinates from `kx.embed.spectral`.

    `tol`, `max_steps` and `progress` apply to the embedding alone.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n rows.
        clusters: Their number.
        components: The number of coordinates. None means `clusters` - 1.
        restarts: The number of random starts of k-means.
        key: A random key for those starts. None means a fixed seed.
        **options: Those of `kx.embed.spectral`.

    Returns:
        A `Spectral`, with the labels and the embedding.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the embedding breaks down, as negative weights can make it.

    References:
        Ng, Jordan and Weiss (2002), On spectral clustering: analysis and an algorithm.

    >>> kx.cluster.spectral(kx.RBF.from_gamma(1), [[0], [1], [12]], 2).labels.tolist()
    [0, 0, 1]
    """
    enough = whole_number(clusters, "clusters", least=2 if components is None else 1) - 1
    found = embed.spectral(kernel, X, enough if components is None else components, **options)
    coordinates = _to_unit_size(constant(found.coordinates))
    means = reported(lloyd(checked_inputs(Linear(), coordinates), clusters, restarts, key)[0])
    status = _worse(found.status, means.status)
    return Spectral(status, found.steps, found.error, means.labels, found)


@routed
def _to_unit_size(coordinates: Array) -> Array:
    return coordinates / xp.max(xp.abs(coordinates))


@routed
def _worse(first: Array, second: Array) -> Array:
    """k-means finds its input invalid only after a failed embedding."""
    is_consequence = (second == Status.INVALID_INPUT.value) & (first > 0)
    return xp.where(is_consequence, first, xp.maximum(first, second))
