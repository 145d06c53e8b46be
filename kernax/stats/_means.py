"""MMD and HSIC. Both are computed from squared distances, in which an offset does not cancel."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax import _batches as batches
from kernax import _device as device
from kernax._arguments import whole_number
from kernax._batches import Batch
from kernax._geometry.metric import build_streamed
from kernax._geometry.outcome import require_numbers
from kernax._kernels.base import Kernel
from kernax._kernels.functions import fingerprint
from kernax._kernels.separation import SquaredDistance, separation
from kernax._operators.base import Gram, matrix_bytes
from kernax._operators.dense import Dense
from kernax._programs import program
from kernax._setup import checked_inputs
from kernax._solvers.checks import all_hold

_SPLITS_AT_ONCE = 256


class PermutationTest(NamedTuple):
    statistic: Array
    p_value: Array
    """The share of the permutations, and of the data itself, with a statistic as large."""


def mmd(kernel: Any, X: Any, Z: Any) -> Array:
    """The unbiased estimate of the squared distance between two means. It can be below 0.

    >>> float(kx.stats.mmd(kx.Linear(), [[0], [0]], [[3], [3]]))
    9.0
    """
    return mmd_test(kernel, X, Z, permutations=0).statistic


def mmd_test(
    kernel: Any, X: Any, Z: Any, *, permutations: int = 999, key: Array | None = None
) -> PermutationTest:
    """Tests whether the rows of `X` and `Z` have one distribution. Permutations share products."""
    (kernel, X, x_verdicts), (_, Z, z_verdicts) = (
        checked_inputs(kernel, X),
        checked_inputs(kernel, Z, "Z"),
    )
    batches.require_same_examples(X, Z, ("X", "Z"))
    if min(batches.size(X), batches.size(Z)) < 2:
        raise ValueError("X and Z need two rows each for this estimate. Give more.")
    X, Z = batches.in_one_type(X, Z)
    grams: Any = [_squared_distances(kernel, *sides) for sides in ((X,), (X, Z), (Z,))]
    return _as_test(*_mmds(_keys(key, permutations), *grams), x_verdicts + z_verdicts)


@program
def _mmds(keys: Array, within_x: Gram, across: Gram, within_z: Gram) -> tuple[Array, Array]:
    (m, n), dtype = across.shape, across.dtype

    def product(columns: Array) -> Array:
        x, z = columns[:m], columns[m:]
        return jnp.vstack(
            [within_x._matmul(x) + across._matmul(z), across.T._matmul(x) + within_z._matmul(z)]
        )

    means = product(jnp.full((m + n, 1), 1 / (m + n), dtype))

    def statistics(numbers: Array) -> Array:
        # With s the difference of the two samples' weights, every large term cancels on paper.
        is_first = jax.vmap(lambda k: _order(keys, k, m + n) < m, out_axes=1)(numbers)
        s = jnp.where(is_first, 1 / m, -1 / n).astype(dtype)
        own, mixed, whole = jnp.sum(s * product(s), 0), jnp.sum(s * means, 0), jnp.mean(means)
        p, q = m / (m + n), n / (m + n)
        first, second = whole + 2 * q * mixed + q * q * own, whole - 2 * p * mixed + p * p * own
        return -(own + first / (m - 1) + second / (n - 1)) / 2

    size = jnp.mean(means) / min(m, n)
    return batches.map_tiles(statistics, jnp.arange(len(keys)), _SPLITS_AT_ONCE), size


def hsic(kernel_x: Any, kernel_y: Any, X: Any, Y: Any) -> Array:
    """trace(K L) / n^2, for the centred Gram matrices of paired rows. It is 0 in the limit of
    many independent pairs.

    >>> float(kx.stats.hsic(kx.Linear(), kx.Linear(), [[-1], [1]], [[-2], [2]]))
    4.0
    """
    return hsic_test(kernel_x, kernel_y, X, Y, permutations=0).statistic


def hsic_test(
    kernel_x: Any,
    kernel_y: Any,
    X: Any,
    Y: Any,
    *,
    permutations: int = 999,
    key: Array | None = None,
) -> PermutationTest:
    """Tests whether the paired rows of `X` and `Y` are independent. Each permutation is O(n^2)."""
    x, y = checked_inputs(kernel_x, X), checked_inputs(kernel_y, Y, "Y")
    if batches.size(x.X) != batches.size(y.X):
        raise ValueError(
            f"X has {batches.size(x.X)} rows and Y has {batches.size(y.X)}. Give them in pairs."
        )
    grams: Any = [_squared_distances(view.kernel, view.X) for view in (x, y)]
    if (
        permutations
        and 16 * matrix_bytes(grams[0].shape, grams[0].dtype) <= device.tuning().dense_bytes
    ):
        grams = [Dense(gram.dense()) for gram in grams]
    return _as_test(*_hsics(_keys(key, permutations), *grams), x.verdicts + y.verdicts)


@program
def _hsics(keys: Array, x: Gram, y: Gram) -> tuple[Array, Array]:
    count = x.shape[0]
    rows = jnp.arange(count, dtype=jnp.int32)
    x_means, y_means = (
        gram._matmul(jnp.full((count, 1), 1 / count, gram.dtype))[:, 0] for gram in (x, y)
    )

    def centred(gram: Gram, means: Array, some: Array, order: Array) -> Array:
        return (
            gram.block(order[some], order)
            - means[order[some]][:, None]
            - (means[order] - jnp.mean(means))[None]
        )

    def statistic(number: Array) -> Array:
        order = _order(keys, number, count)

        def row_means(some: Array) -> Array:
            return jnp.mean(centred(x, x_means, some, rows) * centred(y, y_means, some, order), 1)

        return (
            jnp.mean(
                batches.map_tiles(row_means, rows, max(device.tuning().tile_entries // count, 64))
            )
            / 4
        )

    return lax.map(statistic, jnp.arange(len(keys))), jnp.mean(x_means) * jnp.mean(y_means) / count


def _squared_distances(kernel: Kernel, *sides: Batch) -> Gram:
    version = fingerprint(kernel, batches.example_type(sides[-1]))
    return build_streamed(SquaredDistance(*separation(kernel)), sides, version)


def _keys(key: Array | None, permutations: int) -> Array:
    count = whole_number(permutations, "permutations", least=0)
    return jax.random.split(jax.random.key(0) if key is None else key, count + 1)


def _order(keys: Array, number: Array, count: int) -> Array:
    """Number 0 is the data's own order."""
    rows = jnp.arange(count, dtype=jnp.int32)
    return (
        rows
        if len(keys) == 1
        else jnp.where(number == 0, rows, jax.random.permutation(keys[number], rows))
    )


def _as_test(statistics: Array, size: Array, verdicts: tuple[Any, ...]) -> PermutationTest:
    """A permutation that ties with the data, up to rounding in terms of this size, counts."""
    own = require_numbers(statistics[0]) * jnp.where(all_hold(verdicts), 1, jnp.nan)
    leeway = 64 * jnp.finfo(own.dtype).eps * (size + jnp.abs(own))
    share = jnp.mean(statistics >= own - leeway, dtype=own.dtype)
    return PermutationTest(own, jnp.where(jnp.isnan(own), own, share))
