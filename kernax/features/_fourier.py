"""Random Fourier features."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from kernax._data import batches
from kernax._data.arguments import as_floats, require_finite, show, whole_number
from kernax._data.batches import Batch
from kernax._data.parametric import leaf
from kernax._data.types import Key, Numbers, Rows
from kernax._kernels.base import as_table
from kernax._kernels.dot_product import DotProduct
from kernax._kernels.origin import Movable, near_origin
from kernax._kernels.stationary import RBF, Laplacian, Matern, RationalQuadratic, for_features
from kernax.features._expansion import Builder, CrossRows, Expansion


class RandomFourier(Expansion, Movable):
    """The mean of cos(w . (x - z) / lengthscale) over the rows w of `frequencies`.

    `sample` draws them so that this estimates a given kernel. There are two features for each.

    Args:
        frequencies: The vectors w, (m, d), for rows of d numbers. They give 2 m features.
        lengthscale: Above 0. One number, or one for each column, (d,).

    Raises:
        ValueError: If `frequencies` is not a finite matrix, or `lengthscale` is not positive.

    References:
        Rahimi and Recht (2007), Random features for large-scale kernel machines.

    >>> kernel = kx.features.RandomFourier.sample(kx.RBF(), [[0.0]], 20_000)
    >>> print(f"{kernel([0.0], [1.0]):.1f}")
    0.6
    """

    frequencies: Array
    lengthscale: Array = leaf("lengthscale", "positive", axes=1)

    def __init__(self, frequencies: Numbers, lengthscale: Numbers = 1.0) -> None:
        self.frequencies = as_floats(frequencies, "frequencies")
        self.lengthscale = lengthscale  # type: ignore[assignment]
        if self.frequencies.ndim != 2 or self.frequencies.size == 0:
            raise ValueError(
                f"frequencies must have shape (count, features), got {self.frequencies.shape}. "
                "To draw them, use RandomFourier.sample(kernel, X, count)."
            )
        require_finite(self.frequencies, "frequencies")

    @classmethod
    def sample(
        cls,
        kernel: RBF | Matern | RationalQuadratic | Laplacian,
        X: Rows,
        count: int,
        *,
        key: Key | None = None,
    ) -> Self:
        """Draws frequencies from a kernel's spectrum, so that the result estimates that kernel.

        Args:
            kernel: An `RBF`, `Matern`, `RationalQuadratic` or `Laplacian`.
            X: Rows like the data, (n, d). Only their width matters.
            count: The number of features, which must be even.
            key: The random key of the draw. None is `jax.random.key(0)`.

        Returns:
            A `RandomFourier` with `count` / 2 frequencies and the length scale of `kernel`.

        Raises:
            TypeError: If `kernel` is of another kind.
            ValueError: If `count` is odd or below 2.
        """
        if not isinstance(kernel, RBF | Matern | RationalQuadratic | Laplacian):
            raise TypeError(
                f"kernel must be an RBF, Matern, RationalQuadratic or Laplacian, got {kernel!r}. "
                "Scale, add or warp the result, or use kx.features.Nystrom, which takes any."
            )
        if whole_number(count, "count", least=2) % 2:
            raise ValueError(f"count must be even, got {count}. Features come in pairs.")
        _, X, _ = near_origin(kernel, X, is_centred=False)  # or a far column would warn
        shape = count // 2, batches.example_size(as_table(batches.as_batch(X, "X"), kernel))
        key = jax.random.key(0) if key is None else key
        return cls(spectrum(kernel, shape, key), kernel.lengthscale)

    @property
    def _computed_width(self) -> int:
        return 2 * len(self.frequencies)

    def _computed_rows(self, X: Batch, build: Builder) -> CrossRows:
        table = as_table(X, self)
        batches.require_same_examples(table, self.frequencies, ("X", "frequencies"))
        scale = for_features(self.lengthscale, "lengthscale", table).reshape(1, -1)
        waves = self.frequencies.astype(table.dtype) / scale
        kernel = self._computed_width**-0.5 * _Hartley()
        return CrossRows(build(kernel, (table, jnp.vstack([waves, -waves]))))

    def __repr__(self) -> str:
        count, lengthscale = self._computed_width, show(self.lengthscale)
        return f"RandomFourier({count} features, lengthscale={lengthscale})"


class _Hartley(DotProduct):
    """cos + sin. With w and -w it spans the same features as both, from one kind of value."""

    def _profile(self, product: Array) -> Array:
        return math.sqrt(2) * jnp.cos(product - math.pi / 4)


def spectrum(kernel: Any, shape: tuple[int, int], key: Array) -> Array:
    """Draws in float32, so that a key gives one kernel in both precisions."""
    if isinstance(kernel, Laplacian):
        return jax.random.cauchy(key, shape, jnp.float32)
    normal_key, scale_key = jax.random.split(key)
    normal = jax.random.normal(normal_key, shape, jnp.float32)
    if isinstance(kernel, RBF):
        return normal
    # The other two are mixtures of RBFs over the length scale.
    order = jnp.float32(kernel.nu if isinstance(kernel, Matern) else kernel.alpha)
    spread = jnp.sqrt(jax.random.gamma(scale_key, order, (shape[0], 1), jnp.float32) / order)
    return normal / spread if isinstance(kernel, Matern) else normal * spread
