"""A kernel's distance, as a function of a separation that ranks pairs without loss.

k(x, x) - 2 k(x, z) + k(z, z) cancels for near pairs. Under an RBF it is also the same for all far
ones. So where a kernel has a plainer distance inside, that is the separation.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._kernels.base import Kernel, StagedKernel, as_table
from kernax._kernels.closure import Mapped, Scaled, Shifted
from kernax._kernels.dot_product import Linear
from kernax._kernels.stationary import Laplacian, Radial
from kernax._linalg.distances import MOST_SUMMED, Points, points, squared_distances
from kernax._linalg.products import power_of_two
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import with_value


def separation(kernel: Kernel) -> tuple[Kernel, Partial]:
    """A function of pairs, and the increasing map from its values to squared distances."""
    if isinstance(kernel, Linear):
        return _Euclidean(kernel), Partial(unchanged)
    if isinstance(kernel, Radial):
        return _Euclidean(kernel), Partial(_of_radial, kernel)
    if isinstance(kernel, Laplacian):
        return _Manhattan(kernel), Partial(_of_laplacian)
    if not isinstance(kernel, Scaled | Shifted | Mapped):
        return _FromValues(kernel), Partial(unchanged)
    inner, squared = separation(kernel.kernel)
    if isinstance(kernel, Mapped):
        return eqx.tree_at(lambda own: own.kernel, kernel, inner), squared
    if isinstance(kernel, Scaled):
        return inner, Partial(_scaled, kernel.constant, squared)
    return inner, squared


def unchanged(values: Array) -> Array:
    return values


def _of_radial(kernel: Radial, values: Array) -> Array:
    return 2 * kernel._complement(values)


def _of_laplacian(values: Array) -> Array:
    return -2 * jnp.expm1(-values)


def _scaled(factor: Array, squared: Partial, values: Array) -> Array:
    return factor.astype(values.dtype) * squared(values)


class _Separation(StagedKernel):
    kernel: Any

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        return self.kernel._encode(*sides)

    def _diagonal(self, a: Batch) -> Array:
        return jnp.zeros(batches.size(a), batches.dtype_of(a))

    @property
    def _reads_sparse(self) -> bool:
        return self.kernel._reads_sparse


class SquaredDistance(_Separation):
    """`kernel` is a separation."""

    squared: Partial

    def _block(self, a: Batch, b: Batch) -> Array:
        return self.squared(self.kernel._block(a, b))


class Distance(SquaredDistance):
    def _block(self, a: Batch, b: Batch) -> Array:
        return root(super()._block(a, b))


def root(squared: Array) -> Array:
    """At 0 the derivative is taken as 0."""
    return xp.where(squared == 0, 0, xp.sqrt(xp.where(squared == 0, 1, squared)))


class _Euclidean(_Separation):
    """A wide row carries a unit near the data's spread, in which float16 halves keep digits."""

    def _scale(self, like: Any) -> Array:
        is_plain = isinstance(self.kernel, Linear)
        return jnp.ones((), like.dtype) if is_plain else self.kernel._inverse_scale(like)

    def _encode(self, *sides: Batch) -> tuple[tuple[Points, Array], ...]:
        tables = tuple(as_table(side, self.kernel) for side in sides)
        scale, unit = self._scale(tables[-1]), jnp.ones((), tables[-1].dtype)
        if isinstance(tables[-1], Array) and tables[-1].shape[1] > MOST_SUMMED:
            spread = lax.stop_gradient(jnp.max(jnp.ptp(tables[-1], 0) * scale))
            unit = power_of_two(jnp.frexp(spread)[1] - 12).astype(unit.dtype)
        encoded = points(tables, scale / unit)
        return tuple((own, jnp.full(batches.size(own), unit)) for own in encoded)

    def _block(self, a: tuple[Points, Array], b: tuple[Points, Array]) -> Array:
        unit = a[1][0]
        return squared_distances(a[0], b[0], self._scale(a[0].raw) / unit, relative=True) * unit**2


class _Manhattan(_Separation):
    def _block(self, a: Batch, b: Batch) -> Array:
        return self.kernel._distances(a, b)


class _FromValues(_Separation):
    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        return tuple((own, self.kernel._diagonal(own)) for own in self.kernel._encode(*sides))

    def _block(self, a: Batch, b: Batch) -> Array:
        own = a[1][:, None] + b[1][None]
        squared = own - 2 * self.kernel._block(a[0], b[0])
        is_noise = squared < 4 * jnp.finfo(squared.dtype).eps * jnp.abs(own)
        # An indefinite kernel can give less than noise. That is 0 too, and stays so.
        is_negative = squared < -64 * jnp.finfo(squared.dtype).eps * jnp.abs(own)
        return with_value(jnp.where(is_noise, 0, squared), jnp.where(is_negative, 0, squared))
