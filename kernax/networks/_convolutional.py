"""The kernels of a convolutional network of infinitely many channels."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax._data.arguments import as_floats, whole_number
from kernax._data.batches import Batch
from kernax._data.types import Example, Scalar
from kernax._kernels.base import as_vectors
from kernax._linalg.products import dot
from kernax._runtime import device
from kernax._runtime.tracing import ceil_divide
from kernax.networks._wide import Activation, Kind, Pair, Wide

_MOST_PIXELS = 64 * 64


class Convolutional(Wide):
    """The neural tangent kernel, or the NNGP kernel, of a convolutional network on images.

    An image is (height, width) or (height, width, channels), of up to 4,096 pixels. The layers are
    followed by a mean over all pixels, and by one dense layer. Their weights are scaled as in
    `FullyConnected`. A value takes time and memory in proportion to the square of the pixels.

    Args:
        layers: In order, "conv" for a convolution that is padded with zeros, with its activation,
            and "pool" for the mean over each 2 x 2 square. An odd last row or column is dropped.
        activation: "relu", "erf" or "gelu".
        kind: "ntk" or "nngp".
        size: The side of a filter, an odd number.
        weight_variance: Above 0.
        bias_variance: At least 0.

    Raises:
        ValueError: If an argument has a wrong value.

    References:
        Arora, Du, Hu, Li, Salakhutdinov and Wang (2019), On exact computation with an infinitely
        wide neural net.

    >>> kernel = kx.networks.Convolutional(["conv", "pool"], size=1, bias_variance=0)
    >>> float(kernel(np.ones((2, 2)), np.ones((2, 2))))
    4.0
    """

    layers: tuple[str, ...] = eqx.field(static=True, kw_only=True)
    size: int = eqx.field(static=True, kw_only=True)
    _is_costly = True

    def __init__(
        self,
        layers: Iterable[str] = ("conv", "pool", "conv"),
        activation: Activation = "relu",
        *,
        kind: Kind = "ntk",
        size: int = 3,
        weight_variance: Scalar = 2.0,
        bias_variance: Scalar = 0.1,
    ) -> None:
        self.layers, self.size = tuple(layers), whole_number(size, "size")
        if not set(self.layers) <= {"conv", "pool"} or "conv" not in self.layers:
            raise ValueError(f'layers must list "conv", and "pool" if you like, got {layers!r}.')
        if not size % 2:
            raise ValueError(f"size must be odd, so that a filter has a centre, got {size}.")
        self.activation, self.kind = activation, kind
        self.weight_variance, self.bias_variance = weight_variance, bias_variance  # type: ignore[assignment]

    def __call__(self, x: Example, z: Example) -> Array:
        as_vectors(x, z)  # refuses two sizes
        return super().__call__(as_floats(x, "x"), as_floats(z, "z"))

    def _images(self, side: Batch) -> Array:
        shape: tuple[int, ...] = getattr(side, "shape", ())
        sides, least = shape[1:3], 2 ** self.layers.count("pool")
        if len(shape) not in (3, 4) or min(sides) < least or math.prod(sides) > _MOST_PIXELS:
            raise ValueError(
                f"Convolutional takes images (rows, height, width) or (rows, height, width, "
                f"channels), with sides of at least {least} and at most {_MOST_PIXELS:,} pixels, "
                f"got shape {shape}. Reshape or resize them."
            )
        return as_floats(side, "X").reshape(*shape[:3], -1)

    def _forward(self, x: Array, z: Array, variances: Iterator[Any] | None) -> tuple[Array, Any]:
        """The value for two images. Without `variances` they are one, and it gives those too."""
        (height, width, channels), found = x.shape, []
        products = dot(x.reshape(-1, channels), z.reshape(-1, channels).T) / channels
        units = Pair(products := products.reshape(height, width, height, width), 0 * products)
        for layer in self.layers:
            if layer == "pool":
                units = Pair(*map(_pooled, units))
                continue
            units = self._affine(Pair(*(_along_diagonals(own, self.size) for own in units)))
            found.append(own := jnp.einsum("hwhw->hw", units.covariance))
            u, v = (own, own) if variances is None else next(variances)
            units = self._activated(units, u[:, :, None, None], v[None, None])
        return self._chosen(self._affine(Pair(*map(jnp.mean, units)))), found

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        def encoded(images: Array) -> Batch:
            return images, *_each(lambda x: self._forward(x, x, None), images, images)

        return tuple(encoded(self._images(side)) for side in sides)

    def _block(self, a: Batch, b: Batch) -> Array:
        def of_row(x: Batch) -> Array:
            def of_pair(z: Batch) -> Array:
                return self._forward(x[0], z[0], zip(x[2], z[2], strict=True))[0]

            return _each(of_pair, b, b[0])

        return lax.map(jax.checkpoint(of_row), a)

    def _diagonal(self, a: Batch) -> Array:
        return a[1]


def _each(fn: Any, batch: Batch, images: Array) -> Any:
    """As many at a time as fit in a tile. A derivative computes them again."""
    pixels = images.shape[1] * images.shape[2]
    count = min(ceil_divide(device.tuning().tile_entries // 4, pixels**2), len(images))
    return lax.map(jax.checkpoint(fn), batch, batch_size=count if count > 1 else None)


def _along_diagonals(values: Array, size: int) -> Array:
    """The mean over a filter's offsets, which move the pixels of both images alike."""
    for axis in (0, 1):
        count = values.shape[axis]
        widths = [(size // 2,) * 2 if k % 2 == axis else (0, 0) for k in range(4)]
        padded = jnp.pad(values, widths)
        moved = (lax.slice_in_dim(padded, k, k + count, axis=axis) for k in range(size))
        terms = [lax.slice_in_dim(own, k, k + count, axis=axis + 2) for k, own in enumerate(moved)]
        values = sum(terms[1:], terms[0]) / size
    return values


def _pooled(values: Array) -> Array:
    return lax.reduce_window(values, 0.0, lax.add, (2,) * 4, (2,) * 4, "VALID") / 16
