"""Kernels that compare histograms bin by bin."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from kernax._data.arguments import as_floats, whole_number
from kernax._data.batches import Batch
from kernax._data.parametric import leaf
from kernax._data.types import Rows, Scalar
from kernax._kernels.base import StagedKernel, as_dense_table, as_vectors
from kernax._linalg.distances import featurewise_sums
from kernax.images._histograms import cell_of


class _OnHistograms(StagedKernel):
    @abc.abstractmethod
    def _term(self, x: Array, z: Array) -> Array: ...

    def _profile(self, total: Array) -> Array:
        return total

    @property
    def _domain(self) -> str:
        return f"{type(self).__name__} takes counts, which cannot be negative. Shift or clip them."

    def __call__(self, x: Rows, z: Rows) -> Array:
        as_vectors(x, z)  # checks their shapes
        return super().__call__(as_floats(x, "x"), as_floats(z, "z"))

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        tables = (as_dense_table(side, self) for side in sides)
        return tuple(jnp.where(table < 0, jnp.nan, table) for table in tables)

    def _block(self, a: Array, b: Array) -> Array:
        unused = jnp.zeros((), a.dtype)
        return self._profile(featurewise_sums(lambda x, z, _: self._term(x, z), a, b, unused))

    def _diagonal(self, a: Array) -> Array:
        return self._profile(jnp.sum(self._term(a, a), 1))


class Intersection(_OnHistograms):
    """sum_j min(x_j, z_j), on histograms. No count may be negative.

    >>> float(kx.images.Intersection()([3, 0, 1], [1, 2, 1]))
    2.0
    """

    def _term(self, x: Array, z: Array) -> Array:
        return jnp.minimum(x, z)


class ChiSquared(_OnHistograms):
    """exp(-gamma sum_j (x_j - z_j)^2 / (x_j + z_j)), on histograms. No count may be negative.

    Two empty bins add 0.

    Args:
        gamma: The factor on the distance, above 0, as in scikit-learn's `chi2_kernel`.

    Raises:
        ValueError: If `gamma` is not positive.

    >>> print(f"{kx.images.ChiSquared(0.5)([1, 0], [0, 1]):.3f}")
    0.368
    """

    gamma: Array = leaf("gamma", "positive")

    def __init__(self, gamma: Scalar = 1.0) -> None:
        self.gamma = gamma  # type: ignore[assignment]

    def _term(self, x: Array, z: Array) -> Array:
        return (x - z) * ((x - z) / jnp.where(x + z == 0, 1, x + z))

    def _profile(self, total: Array) -> Array:
        return jnp.exp(-jnp.asarray(self.gamma, total.dtype) * total)


class SpatialPyramid(Intersection):
    """The intersection on grids of 1, 2, ... 2 ** levels cells a side, finer ones weighing more.

    An example is (height, width, bins), as from `histograms`, or (height, width) for one bin.
    Grid l >= 1 has the weight 2 ** (l - 1 - levels), and the whole image that of grid 1.

    Args:
        levels: How often the cells are halved, at least 0. An example's height and width must be 2
            ** levels or more.

    Raises:
        ValueError: If `levels` is negative, or later if an example has the wrong shape.

    References:
        Lazebnik, Schmid and Ponce (2006), Beyond bags of features: spatial pyramid matching for
            recognizing natural scene categories.

    >>> float(kx.images.SpatialPyramid(1)([[1, 0], [0, 0]], [[0, 0], [0, 1]]))
    0.5
    """

    levels: int = eqx.field(static=True)

    def __init__(self, levels: int = 2) -> None:
        self.levels = whole_number(levels, "levels", least=0)

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        pairs = zip(sides, super()._encode(*sides), strict=True)
        return tuple(self._pyramid(table.reshape(side.shape)) for side, table in pairs)

    def _pyramid(self, images: Array) -> Array:
        if images.ndim not in (3, 4) or min(images.shape[1:3]) < 2**self.levels:
            raise ValueError(
                f"SpatialPyramid({self.levels}) takes examples of shape (height, width, bins) with "
                f"{2**self.levels} or more cells a side, got {images.shape[1:]}. Use fewer levels, "
                f"or kx.images.histograms(..., cells={2**self.levels})."
            )
        grids = []
        for level in range(self.levels, -1, -1):
            (count, height, width, *bins), cells = images.shape, 2**level
            zeros = jnp.zeros((count, cells, cells, *bins), images.dtype)
            down, across = cell_of(height, cells)[:, None], cell_of(width, cells)[None]
            images = zeros.at[:, down, across].add(images)
            grids.append(2.0 ** (max(level, 1) - 1 - self.levels) * images.reshape(count, -1))
        return jnp.hstack(grids)
