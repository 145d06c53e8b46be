"""The k nearest neighbours, and their vote or mean."""

from typing import Any, NamedTuple

from jax import Array

from kernax._data.arguments import as_floats, require_finite
from kernax._data.labels import as_labels
from kernax._data.types import KernelLike, Labels, Numbers, Rows
from kernax._geometry.fold import smallest
from kernax._geometry.metric import Metric, neighbour_count
from kernax._geometry.outcome import require_numbers
from kernax._geometry.route import routed
from kernax._geometry.ties import levelled
from kernax._geometry.votes import Votes
from kernax._kernels.separation import root
from kernax._runtime.arrays import add_at, xp
from kernax._runtime.status import nan_unless


class Neighbors(NamedTuple):
    """The result of `search`, nearest first. Of equally near rows, the first comes first.

    Attributes:
        distances: From each query to its neighbours, (queries, k).
        indices: The neighbours' places in `X`, (queries, k).
    """

    distances: Array
    indices: Array


def search(kernel: KernelLike, X: Rows, queries: Rows | None = None, *, k: int = 5) -> Neighbors:
    """The k rows of `X` that are nearest to each query, by an exact search in bounded memory.

    Args:
        kernel: A `Kernel`, or any function k(x, z). Rows are compared by `kx.distance`.
        X: The n rows to search.
        queries: The m rows to ask about. None means each row of `X`, which is not its own
            neighbour.
        k: The number of neighbours: at most n, or n - 1 without `queries`.

    Returns:
        `Neighbors`, with distances and indices of shape (m, k).

    Raises:
        ValueError: If an argument has a wrong shape or value, or the kernel overflows.

    >>> kx.neighbors.search(kx.RBF(), [[0], [10], [30]], [[24]], k=2).indices.tolist()
    [[2, 1]]
    """
    return nearest(Metric.of(kernel, X, queries), k)


def nearest(metric: Metric, k: Any) -> Neighbors:
    found = _nearest(metric, neighbour_count(metric, k, "k"))
    require_numbers(found.distances)
    return found


@routed
def _nearest(metric: Metric, k: int) -> Neighbors:
    separations, indices = smallest(metric.separations, k)
    return Neighbors(root(metric.squared(separations)), xp.where(metric.is_valid, indices, -1))


def classify(
    kernel: KernelLike,
    X: Rows,
    y: Labels,
    queries: Rows | None = None,
    *,
    k: int = 5,
    by_distance: bool = False,
    classes: Labels | None = None,
) -> Votes:
    """The vote of the k nearest rows.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n labelled rows.
        y: Their labels, (n,), of at least two classes.
        queries: The m rows to ask about. None means each row of `X`, judged by the others.
        k: The number of neighbours: at most n, or n - 1 without `queries`.
        by_distance: Whether a vote weighs 1 / distance. Rows at distance 0 then vote alone.
        classes: The possible labels. They are needed only if `y` is traced.

    Returns:
        `Votes`, with `labels`, (m,), and `probabilities`, (m, classes).

    Raises:
        ValueError: If an argument has a wrong shape or value.

    >>> kx.neighbors.classify(kx.Linear(), [[0], [1], [5]], ["a", "a", "b"], [[4]], k=1).labels
    array(['b'], dtype='<U1')
    """
    metric = Metric.of(kernel, X, queries)
    labels, found = as_labels(y, metric.shape[1], None, classes), nearest(metric, k)
    shares = _votes(found, labels.codes, labels.is_valid, len(labels.classes), by_distance)
    return Votes(shares, tuple(labels.classes.tolist()), labels.classes.dtype)


@routed
def _votes(
    found: Neighbors, codes: Array, is_valid: Array, classes: int, by_distance: bool
) -> Array:
    shares = nan_unless(is_valid, _shares(found.distances, by_distance))
    zeros = xp.zeros((len(shares), classes), shares.dtype) * shares[:, :1]
    return levelled(add_at(zeros, (xp.arange(len(shares))[:, None], codes[found.indices]), shares))


def regress(
    kernel: KernelLike,
    X: Rows,
    y: Numbers,
    queries: Rows | None = None,
    *,
    k: int = 5,
    by_distance: bool = False,
) -> Array:
    """The mean of `y` over the k nearest rows.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The targets, (n,) or (n, targets).
        queries: The m rows to ask about. None means each row of `X`, judged by the others.
        k: The number of neighbours: at most n, or n - 1 without `queries`.
        by_distance: Whether a row weighs 1 / distance. Rows at distance 0 then count alone.

    Returns:
        The predictions, (m,) or (m, targets).

    Raises:
        ValueError: If an argument has a wrong shape or value.

    >>> kx.neighbors.regress(kx.Linear(), [[0], [1], [5]], [2, 4, 9], [[0.4]], k=2).tolist()
    [3.0]
    """
    metric = Metric.of(kernel, X, queries)
    return _mean(as_responses(y, metric), nearest(metric, k), by_distance)


@routed
def _mean(y: Array, found: Neighbors, by_distance: bool) -> Array:
    shares = _shares(found.distances, by_distance)
    return xp.sum(shares.reshape(*shares.shape, *[1] * (y.ndim - 1)) * y[found.indices], 1)


def as_responses(y: Any, metric: Metric) -> Array:
    y, rows = as_floats(y, "y", metric.separations.dtype), metric.shape[1]
    if y.shape[:1] != (rows,) or y.ndim > 2:
        raise ValueError(
            f"y has shape {y.shape}, and {rows} rows need ({rows},) or ({rows}, targets). "
            "Give one target for each row."
        )
    require_finite(y, "y")
    return y


def _shares(distances: Array, by_distance: bool) -> Array:
    weights, least = 1 + 0 * distances, distances[:, :1]
    if by_distance:
        weights = xp.where(distances == 0, 1, least / xp.where(distances == 0, 1, distances))
    return weights / xp.sum(weights, 1, keepdims=True)
