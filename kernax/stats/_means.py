"""MMD and HSIC. Both are computed from squared distances, in which an offset does not cancel."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from kernax._data import batches
from kernax._data.arguments import whole_number
from kernax._data.batches import Batch
from kernax._data.types import KernelLike, Key, Rows
from kernax._fitting.setup import checked_inputs
from kernax._geometry import seeds
from kernax._geometry.metric import Metric
from kernax._geometry.outcome import require_numbers
from kernax._geometry.precision import centred_inputs
from kernax._geometry.route import map_tiles, routed
from kernax._kernels.base import StagedKernel
from kernax._kernels.origin import both_near_origin
from kernax._kernels.separation import SquaredDistance
from kernax._operators.base import Gram, matrix_bytes
from kernax._operators.dense import Dense
from kernax._operators.streamed import Streamed
from kernax._problem.checks import all_hold
from kernax._runtime import arrays, device
from kernax._runtime.arrays import xp
from kernax._runtime.status import nan_unless

_SPLITS_AT_ONCE = 256
_HOST_TILE = 2**16  # stays in the cache between NumPy's passes


class PermutationTest(NamedTuple):
    """The result of `mmd_test` or `hsic_test`.

    Attributes:
        statistic: The value of `mmd` or `hsic` on the data.
        p_value: The share of the permutations, and of the data itself, with a statistic as large.
            It is at least 1 / (permutations + 1).
    """

    statistic: Array
    p_value: Array


def mmd(kernel: KernelLike, X: Rows, Z: Rows) -> Array:
    """The squared maximum mean discrepancy: mean k(x, x') + mean k(z, z') - 2 mean k(x, z).

    No row is paired with itself, so this is the unbiased estimate of the squared distance between
    the two distributions' means in feature space.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The rows of one sample, at least two.
        Z: The rows of the other, at least two.

    Returns:
        A scalar, which can be below 0.

    Raises:
        ValueError: If an argument has a wrong shape or value.

    References:
        Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012), A kernel two-sample test.

    >>> float(kx.stats.mmd(kx.Linear(), [[0], [0]], [[3], [3]]))
    9.0
    """
    return mmd_test(kernel, X, Z, permutations=0).statistic


def mmd_test(
    kernel: KernelLike, X: Rows, Z: Rows, *, permutations: int = 999, key: Key | None = None
) -> PermutationTest:
    """Tests whether the rows of `X` and `Z` have one distribution, by `mmd` on random splits.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The rows of one sample, at least two.
        Z: The rows of the other, at least two.
        permutations: The number of random splits of the pooled rows. They share kernel values.
        key: A random key for the splits. None means a fixed seed.

    Returns:
        A `PermutationTest`. A small `p_value` is evidence that the distributions differ.

    Raises:
        ValueError: If an argument has a wrong shape or value.

    References:
        Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012), A kernel two-sample test.

    >>> X = np.linspace(0, 1, 10)[:, None]
    >>> print(f"{kx.stats.mmd_test(kx.RBF(), X, X + 2, permutations=99).p_value:.2f}")
    0.01
    """
    kernel, X, Z = both_near_origin(kernel, X, Z, is_centred=True)
    x, z = checked_inputs(kernel, X), checked_inputs(kernel, Z, "Z")
    batches.require_same_examples(x.X, z.X, ("X", "Z"))
    X, Z = batches.in_one_type(x.X, z.X)
    if min(batches.size(X), batches.size(Z)) < 2:
        raise ValueError("X and Z need two rows each for this estimate. Give more.")
    grams = [Metric.on(x, *sides).gram(SquaredDistance) for sides in ((X,), (X, Z), (Z,))]
    return _run(_mmd_test, key, permutations, x.validity + z.validity, grams)


def _run(
    test: Callable[..., PermutationTest], key: Any, permutations: int, validity: Any, grams: Any
) -> PermutationTest:
    count = whole_number(permutations, "permutations", least=0) + 1
    found = test(seeds.as_seed(key), count, all_hold(validity), *grams)
    require_numbers(found.statistic)
    return found


@routed
def _mmd_test(
    seed: Array, count: int, is_valid: Array, within_x: Gram, across: Gram, within_z: Gram
) -> PermutationTest:
    (m, n), dtype = across.shape, across.dtype
    if arrays.is_on_host() and _is_small((m + n, m + n), across):
        within_x, across, within_z = (Dense(gram._dense()) for gram in (within_x, across, within_z))

    def product(columns: Array) -> Array:
        x, z = columns[:m], columns[m:]
        top = within_x._matmul(x) + across._matmul(z)
        return xp.vstack([top, across.T._matmul(x) + within_z._matmul(z)])

    means = product(xp.full((m + n, 1), 1 / (m + n), dtype))

    def statistics(numbers: Array) -> Array:
        # With s the difference of the two samples' weights, every large term cancels on paper.
        is_first = m > _orders(seed, numbers, count, m + n).T
        s = xp.where(is_first, 1 / m, -1 / n).astype(dtype)
        own, mixed, whole = xp.sum(s * product(s), 0), xp.sum(s * means, 0), xp.mean(means)
        p, q = m / (m + n), n / (m + n)
        first, second = whole + 2 * q * mixed + q * q * own, whole - 2 * p * mixed + p * p * own
        return -(own + first / (m - 1) + second / (n - 1)) / 2

    size = xp.mean(means) / min(m, n)
    return _as_test(map_tiles(statistics, xp.arange(count), _SPLITS_AT_ONCE), size, is_valid)


def hsic(kernel_x: KernelLike, kernel_y: KernelLike, X: Rows, Y: Rows) -> Array:
    """The Hilbert-Schmidt independence criterion: trace(K L) / n^2, for centred Gram matrices.

    It tends to 0 for many pairs whose two parts are independent.

    Args:
        kernel_x: The kernel on `X`: a `Kernel`, or any function of two examples.
        kernel_y: The kernel on `Y`.
        X: The n rows.
        Y: The n rows that are paired with them.

    Returns:
        A scalar.

    Raises:
        ValueError: If an argument has a wrong shape or value.

    References:
        Gretton, Fukumizu, Teo, Song, Schölkopf and Smola (2007), A kernel statistical test of
            independence.

    >>> float(kx.stats.hsic(kx.Linear(), kx.Linear(), [[-1], [1]], [[-2], [2]]))
    4.0
    """
    return hsic_test(kernel_x, kernel_y, X, Y, permutations=0).statistic


def hsic_test(
    kernel_x: KernelLike,
    kernel_y: KernelLike,
    X: Rows,
    Y: Rows,
    *,
    permutations: int = 999,
    key: Key | None = None,
) -> PermutationTest:
    """Tests whether the paired rows of `X` and `Y` are independent, by `hsic` on random pairings.

    Args:
        kernel_x: The kernel on `X`: a `Kernel`, or any function of two examples.
        kernel_y: The kernel on `Y`.
        X: The n rows.
        Y: The n rows that are paired with them.
        permutations: The number of random orders of `Y`. Each takes O(n^2) time.
        key: A random key for the orders. None means a fixed seed.

    Returns:
        A `PermutationTest`. A small `p_value` is evidence of dependence.

    Raises:
        ValueError: If an argument has a wrong shape or value.

    References:
        Gretton, Fukumizu, Teo, Song, Schölkopf and Smola (2007), A kernel statistical test of
            independence.

    >>> X = np.linspace(0, 1, 10)[:, None]
    >>> print(f"{kx.stats.hsic_test(kx.RBF(), kx.RBF(), X, X**2, permutations=99).p_value:.2f}")
    0.01
    """
    (x, _), (y, _) = centred_inputs(kernel_x, X), centred_inputs(kernel_y, Y, "Y")
    if batches.size(x.X) != batches.size(y.X):
        raise ValueError(
            f"X has {batches.size(x.X)} rows and Y has {batches.size(y.X)}. Give them in pairs."
        )
    grams = [Metric.on(view).gram(SquaredDistance) for view in (x, y)]
    return _run(_hsic_test, key, permutations, x.validity + y.validity, grams)


@routed
def _hsic_test(
    seed: Array, count: int, is_valid: Array, x: Streamed, y: Streamed
) -> PermutationTest:
    size = x.shape[0]
    prepare = _on_matrices if count > 1 and _is_small(x.shape, x) else _on_tiles
    mean_product, (x_unit, y_unit) = prepare(x, y)

    def statistic(number: Array) -> Array:
        return mean_product(_orders(seed, number[None], count, size)[0]) / 4

    test = _as_test(arrays.map_rows(statistic, xp.arange(count)), 1 / size, is_valid)
    return test._replace(statistic=test.statistic * x_unit * y_unit)


def _unit(means: Array) -> Array:
    """Without it, the product of two views' entries could leave the range of float32."""
    mean = arrays.stop_gradient(xp.mean(means))
    return xp.where(mean > 0, mean, xp.ones_like(mean))


def _row_means(gram: Gram) -> Array:
    return gram._matmul(xp.full((gram.shape[1], 1), 1 / gram.shape[1], gram.dtype))[:, 0]


def _on_matrices(x: Gram, y: Gram) -> tuple[Callable[[Array], Array], tuple[Array, ...]]:
    """The mean product of the centred entries, from an order of y; and the two views' units."""

    def centred(gram: Gram) -> tuple[Dense, Array]:
        means = _row_means(stored := Dense(gram._dense()))
        matrix = stored.matrix - means[:, None]
        matrix -= (means - xp.mean(means))[None]
        matrix /= (unit := _unit(means))
        return Dense(matrix), unit

    (first, x_unit), (second, y_unit) = centred(x), centred(y)
    entries = _HOST_TILE if arrays.is_on_host() else device.tuning().tile_entries

    def mean_product(order: Array) -> Array:
        def row_means(own: tuple[Array, Array]) -> Array:
            return xp.mean(own[0] * second._block(own[1], order), 1)

        return xp.mean(map_tiles(row_means, (first.matrix, order), entries // len(order)))

    return mean_product, (x_unit, y_unit)


def _on_tiles(x: Streamed, y: Streamed) -> tuple[Callable[[Array], Array], tuple[Array, ...]]:
    """`_on_matrices`, with nothing stored."""
    means = _row_means(x), _row_means(y)
    first, second = (
        (gram.sides[0], own, own - xp.mean(own)) for gram, own in zip((x, y), means, strict=True)
    )
    units = tuple(map(_unit, means))
    kernel = _CentredProduct(tuple(gram._replace(sides=()) for gram in (x, y)), units)

    def mean_product(order: Array) -> Array:
        rows = first, batches.take(second, order)
        return xp.mean(_row_means(Streamed((rows,), kernel, batches.dtype_of(means), None)))

    return mean_product, units


class _CentredProduct(StagedKernel):
    """For each view, an example has an encoded row, its mean, and that less the mean of all."""

    views: tuple[Streamed, ...]
    units: tuple[Array, ...]

    def _block(self, a: Batch, b: Batch) -> Array:
        first, second = (
            (view._tile(left[0], right[0]) - left[1][:, None] - right[2][None]) / unit
            for view, unit, left, right in zip(self.views, self.units, a, b, strict=True)
        )
        return first * second


def _orders(seed: Array, numbers: Array, count: int, size: int) -> Array:
    """A row for each number. Number 0, of `count`, is the data's own order."""
    rows = xp.arange(size, dtype=xp.int32)[None]
    if count == 1:
        return rows
    shuffled = seeds.permutations(seeds.reseeded(seed, numbers), size)
    return xp.where(numbers[:, None] > 0, shuffled, rows)


def _is_small(shape: tuple[int, int], gram: Gram) -> bool:
    return 16 * matrix_bytes(shape, gram.dtype) <= device.tuning().dense_bytes


def _as_test(statistics: Array, size: Array | float, is_valid: Array) -> PermutationTest:
    """A permutation that ties with the data, up to rounding in terms of this size, counts."""
    own = nan_unless(is_valid, statistics[0])
    leeway = 64 * xp.finfo(own.dtype).eps * (size + xp.abs(own))
    # XLA turns a division into this product, and the host must round alike.
    share = xp.sum(statistics >= own - leeway, dtype=own.dtype) * (1 / len(statistics))
    return PermutationTest(own, xp.where(xp.isnan(own), own, share))
