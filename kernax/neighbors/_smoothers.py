"""Local regression, with the weights exp(-distance^2 / (2 bandwidth^2))."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from kernax import _batches as batches
from kernax._arguments import as_floats, hyperparameter, whole_number
from kernax._geometry.metric import Metric, neighbour_count, smallest
from kernax._geometry.outcome import require_numbers
from kernax._linalg.products import dot
from kernax._programs import program
from kernax.neighbors._search import as_responses


def nadaraya_watson(kernel: Any, X: Any, y: Any, queries: Any = None, *, bandwidth: Any) -> Array:
    """The weighted mean of `y` over all rows. Far from all of them, it is the nearest one's.

    >>> X, y = [[0], [2]], [1, 5]
    >>> kx.neighbors.nadaraya_watson(kx.Linear(), X, y, [[1], [99]], bandwidth=1).tolist()
    [3.0, 5.0]
    """
    metric = Metric.of(kernel, X, queries)
    y, _ = as_responses(y, metric), neighbour_count(metric, 1, "The number of neighbours")
    means = _means(metric, y.reshape(len(y), -1), _positive(bandwidth, "bandwidth", y))
    return require_numbers(means).reshape(-1, *y.shape[1:])


@program
def _means(metric: Metric, y: Array, bandwidth: Array) -> Array:
    def add(state: tuple[Array, Array], tile: Array, columns: Array) -> tuple[Array, Array]:
        """Sums are relative to the heaviest row so far, so that they cannot all underflow."""
        (least, sums), counts = state, tile != jnp.inf
        exponents = metric.squared(jnp.where(counts, tile, 0)) / (2 * bandwidth**2)
        lower = jnp.minimum(
            least, jnp.min(lax.stop_gradient(exponents), 1, where=counts, initial=most)
        )
        weights = jnp.exp(jnp.where(counts, lower[:, None] - exponents, -jnp.inf))
        return lower, jnp.exp(lower - least)[:, None] * sums + dot(weights, with_ones[columns])

    most, with_ones = jnp.finfo(y.dtype).max, jnp.hstack([y, jnp.ones_like(y[:, :1])])
    sums = metric.fold((jnp.asarray(most), jnp.zeros_like(with_ones[0])), add)[1]
    return sums[:, :-1] / sums[:, -1:]


def local_linear(
    kernel: Any,
    X: Any,
    y: Any,
    queries: Any = None,
    *,
    bandwidth: Any,
    k: int = 128,
    reg: Any = 1e-3,
) -> Array:
    """The value at each query of a weighted linear fit, in feature space, to its nearest rows.

    Args:
        k: The most rows in a fit, which takes O(k^3) time.
        reg: The penalty on the squared slope, relative to the weighted sum of squared distances.
    """
    metric = Metric.of(kernel, X, queries)
    y, others = as_responses(y, metric), metric.shape[1] - (queries is None)
    k = neighbour_count(metric, max(min(whole_number(k, "k"), others), 1), "k")
    settings = _positive(bandwidth, "bandwidth", y), _positive(reg, "reg", y)
    values = _planes(metric, y.reshape(len(y), -1), *settings, k)
    require_numbers(values, "A local fit broke down. Use a larger reg, and a valid kernel.")
    return values.reshape(-1, *y.shape[1:])


@program
def _planes(metric: Metric, y: Array, bandwidth: Array, reg: Array, k: int) -> Array:
    def fit(separations: Array, rows: Array) -> Array:
        own = metric.squared(separations)
        among = metric.squared(metric.separations.T._subset(rows)._dense())
        roots = jnp.exp((own[0] - own) / (4 * bandwidth**2))
        gram = roots[:, None] * (own[:, None] + own[None] - among) / 2 * roots[None]
        spread = jnp.trace(gram)
        system = gram / jnp.where(spread > 0, spread, 1) + reg * jnp.eye(k, dtype=y.dtype)
        shares = roots * cho_solve((jnp.linalg.cholesky(system), True), roots)
        return y[rows[0]] + dot(shares, y[rows] - y[rows[:1]]) / jnp.sum(shares)

    found = smallest(metric.separations, k)
    at_once = batches.DENSE_TILE_FLOATS // (k * max(k, 256))
    return batches.map_tiles(lambda part: jax.vmap(fit)(*part), found, at_once)


def leave_one_out_error(
    kernel: Any, X: Any, y: Any, *, smoother: Callable[..., Array] = nadaraya_watson, **options: Any
) -> Array:
    """The mean squared error of predicting each row from the others. Minimise it in `bandwidth`.

    Args:
        smoother: `nadaraya_watson`, `local_linear` or `regress`. It gets the other options.
    """
    predictions = smoother(kernel, X, y, **options)
    return jnp.mean((predictions - as_floats(y, "y", predictions.dtype)) ** 2)


def _positive(value: Any, name: str, like: Array) -> Array:
    value = hyperparameter(value, name, "positive").astype(like.dtype)
    return jnp.where(value > 0, value, jnp.nan)
