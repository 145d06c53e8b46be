"""Local regression, with the weights exp(-distance^2 / (2 bandwidth^2))."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from kernax._data import batches
from kernax._data.arguments import as_floats, hyperparameter, whole_number
from kernax._data.options import options_of
from kernax._data.types import KernelLike, Numbers, Rows, Scalar
from kernax._geometry.fold import fold_columns, smallest
from kernax._geometry.metric import Metric, neighbour_count
from kernax._geometry.outcome import require_numbers
from kernax._geometry.route import map_tiles, routed
from kernax._linalg import blas
from kernax._linalg.products import dot
from kernax._runtime.arrays import is_on_host, xp
from kernax._runtime.programs import program
from kernax._runtime.tracing import is_traced
from kernax.neighbors._search import as_responses

_FITS_ON_HOST = 64


def nadaraya_watson(
    kernel: KernelLike, X: Rows, y: Numbers, queries: Rows | None = None, *, bandwidth: Scalar
) -> Array:
    """The mean of `y` over all rows, with the weights exp(-distance^2 / (2 bandwidth^2)).

    Far from all rows, it is the nearest one's target.

    Args:
        kernel: A `Kernel`, or any function k(x, z). It gives the distance, as in `kx.distance`.
        X: The n training rows.
        y: The targets, (n,) or (n, targets).
        queries: The m rows to ask about. None means each row of `X`, judged by the others.
        bandwidth: The width of the weights, above 0, in units of that distance.

    Returns:
        The predictions, (m,) or (m, targets).

    Raises:
        ValueError: If an argument has a wrong shape or value.

    References:
        Nadaraya (1964), On estimating regression.
        Watson (1964), Smooth regression analysis.

    >>> X, y = [[0], [2]], [1, 5]
    >>> kx.neighbors.nadaraya_watson(kx.Linear(), X, y, [[1], [99]], bandwidth=1).tolist()
    [3.0, 5.0]
    """
    metric = Metric.of(kernel, X, queries)
    y, _ = as_responses(y, metric), neighbour_count(metric, 1, "The number of neighbours")
    return require_numbers(_means(metric, y, _positive(bandwidth, "bandwidth", y)))


@routed
def _means(metric: Metric, y: Array, bandwidth: Array) -> Array:
    with_ones = xp.hstack([y.reshape(len(y), -1), xp.ones((len(y), 1), y.dtype)])
    start = xp.asarray(xp.finfo(y.dtype).max), xp.zeros_like(with_ones[0])
    add = Partial(_add_weighted, metric.blank, bandwidth)
    sums = fold_columns(metric.separations, start, add, with_ones)[1]
    return (sums[:, :-1] / sums[:, -1:]).reshape(-1, *y.shape[1:])


def _add_weighted(
    metric: Metric, bandwidth: Array, state: tuple[Array, Array], tile: Array, targets: Array
) -> tuple[Array, Array]:
    """Sums are relative to the heaviest row so far, so that they cannot all underflow."""
    (least, sums), counts, most = state, tile != jnp.inf, jnp.finfo(tile.dtype).max
    exponents = metric.squared(jnp.where(counts, tile, 0)) / (2 * bandwidth**2)
    lower = jnp.minimum(least, jnp.min(lax.stop_gradient(exponents), 1, where=counts, initial=most))
    weights = jnp.exp(jnp.where(counts, lower[:, None] - exponents, -jnp.inf))
    return lower, jnp.exp(lower - least)[:, None] * sums + dot(weights, targets)


def local_linear(
    kernel: KernelLike,
    X: Rows,
    y: Numbers,
    queries: Rows | None = None,
    *,
    bandwidth: Scalar,
    k: int = 128,
    reg: Scalar = 1e-3,
) -> Array:
    """The value at each query of a weighted linear fit, in feature space, to its nearest rows.

    The weights are exp(-distance^2 / (2 bandwidth^2)).

    Args:
        kernel: A `Kernel`, or any function k(x, z). It gives the distance, as in `kx.distance`.
        X: The n training rows.
        y: The targets, (n,) or (n, targets).
        queries: The m rows to ask about. None means each row of `X`, judged by the others.
        bandwidth: The width of the weights, above 0, in units of that distance.
        k: The most rows in a fit, which takes O(k^3) time.
        reg: The penalty on the squared slope, above 0, relative to the weighted sum of squared
            distances.

    Returns:
        The predictions, (m,) or (m, targets).

    Raises:
        ValueError: If an argument has a wrong shape or value, or a local fit breaks down.

    >>> X, y = [[0], [1], [2]], [1, 3, 5]
    >>> print(f"{kx.neighbors.local_linear(kx.Linear(), X, y, [[0.5]], bandwidth=1)[0]:.1f}")
    2.0
    """
    metric = Metric.of(kernel, X, queries)
    y, others = as_responses(y, metric), metric.shape[1] - (queries is None)
    k = neighbour_count(metric, max(min(whole_number(k, "k"), others), 1), "k")
    settings = _positive(bandwidth, "bandwidth", y), _positive(reg, "reg", y)
    values = _planes(metric, y, *settings, k)
    return require_numbers(values, "A local fit broke down. Use a larger reg, and a valid kernel.")


@routed
def _planes(metric: Metric, y: Array, bandwidth: Array, reg: Array, k: int) -> Array:
    targets, at_once = y.reshape(len(y), -1), batches.DENSE_TILE_FLOATS // (k * max(k, 256))
    count = max(min(at_once, _FITS_ON_HOST), 1) if is_on_host() else at_once

    def fits(found: tuple[Any, Any]) -> Array:
        if not is_on_host():
            return _fits(metric, targets, bandwidth, reg, *found)
        # The program gets a fixed number of queries, and only their neighbours.
        separations, rows = batches.take(found, xp.arange(count) % len(found[0]))
        near = metric._replace(separations=metric.separations.T._subset(rows.ravel()))
        places = np.arange(rows.size, dtype=np.int32).reshape(rows.shape)
        values = program(_fits)(near, targets[rows.ravel()], bandwidth, reg, separations, places)  # type: ignore[arg-type]
        return values[: len(found[0])]

    return map_tiles(fits, smallest(metric.separations, k), count).reshape(-1, *y.shape[1:])


def _fits(
    metric: Metric, y: Array, bandwidth: Array, reg: Array, separations: Array, rows: Array
) -> Array:
    def fit(separations: Array, rows: Array) -> Array:
        own = metric.squared(separations)
        among = metric.squared(metric.separations.T._subset(rows)._dense())
        roots = jnp.exp((own[0] - own) / (4 * bandwidth**2))
        gram = roots[:, None] * (own[:, None] + own[None] - among) / 2 * roots[None]
        spread = jnp.trace(gram)
        system = gram / jnp.where(spread > 0, spread, 1) + reg * jnp.eye(len(rows), dtype=y.dtype)
        shares = roots * blas.solve_factored(blas.cholesky(system), roots)
        return y[rows[0]] + dot(shares, y[rows] - y[rows[:1]]) / jnp.sum(shares)

    return jax.vmap(fit)(separations, rows)


@options_of(nadaraya_watson)
def leave_one_out_error(
    kernel: KernelLike,
    X: Rows,
    y: Numbers,
    *,
    smoother: Callable[..., Array] = nadaraya_watson,
    bandwidth: Scalar | None = None,
    k: int | None = None,
    reg: Scalar | None = None,
    by_distance: bool | None = None,
    **options: Any,
) -> Array:
    """The mean squared error of predicting each row from the others. Minimise it in `bandwidth`.

    The smoother gets each of its options that is not None.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The targets, (n,) or (n, targets).
        smoother: `nadaraya_watson`, `local_linear` or `regress`. A function of your own is called
            like them, and also gets any keyword that is not listed here.
        bandwidth: Required for `nadaraya_watson` and `local_linear`.
        k: For `local_linear` and `regress`. None means the smoother's default.
        reg: For `local_linear`. None means its default.
        by_distance: For `regress`. None means False.

    Returns:
        The mean over the rows and the targets, a scalar.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        TypeError: If the smoother lacks an option that it needs, or gets one that it does not take.

    >>> float(kx.neighbors.leave_one_out_error(kx.Linear(), [[0], [2]], [1, 5], bandwidth=1))
    16.0
    """
    given = {"bandwidth": bandwidth, "k": k, "reg": reg, "by_distance": by_distance}
    options |= {name: value for name, value in given.items() if value is not None}
    predictions = smoother(kernel, X, y, **options)
    return _mean_square(predictions, as_floats(y, "y", predictions.dtype))


@routed
def _mean_square(predictions: Array, y: Array) -> Array:
    return xp.mean((predictions - y) ** 2)


def _positive(value: Any, name: str, like: Array) -> Array:
    value = as_floats(hyperparameter(value, name, "positive"), name, like.dtype)
    return jnp.where(value > 0, value, jnp.nan) if is_traced(value) else value
