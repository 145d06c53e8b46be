"""Kernels that are a function of x - z."""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._data import batches
from kernax._data.arguments import as_numbers, hyperparameter, is_narrowed
from kernax._data.batches import Batch
from kernax._data.parametric import leaf
from kernax._data.types import Example, Numbers, Scalar
from kernax._kernels.base import StagedKernel, as_table, as_vectors
from kernax._linalg.distances import (
    Points,
    coordinate_sums,
    gaussian_exponents,
    in_scale,
    points,
    squared_distances,
)
from kernax._runtime.derivatives import with_value
from kernax._runtime.tracing import is_traced

_OTHER_NAMES = {
    "gamma": "For scikit-learn's gamma, use kx.RBF.from_gamma(gamma) or kx.Laplacian(1 / gamma).",
    "length_scale": "Leave out the underscore.",
    "sigma": "In exp(-|x - z|^2 / (2 sigma^2)) they are the same.",
    "variance": "Multiply the kernel by it, as in 2.0 * kx.RBF().",
}


def near_zero(x: Any, z: Any) -> tuple[Array, Array]:
    """`as_vectors`. Two examples on the host move to the origin before they are narrowed."""
    a, b = as_numbers(x, "x"), as_numbers(z, "z")
    can_move = isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape == b.shape
    if can_move and (is_narrowed(a) or is_narrowed(b)):
        a, b = a.astype(np.float64) - b, np.zeros(b.shape)
    return as_vectors(a, b)


class Stationary(StagedKernel):
    lengthscale: Array = leaf("lengthscale", "positive", axes=1)
    _reads_sparse = True

    def __new__(cls, *_given: Any, **options: Any) -> Self:
        if name := next((name for name in _OTHER_NAMES if name in options), None):
            raise TypeError(f"{cls.__name__} takes lengthscale, not {name}. {_OTHER_NAMES[name]}")
        return super().__new__(cls)

    def __init__(self, lengthscale: Numbers = 1.0) -> None:
        self.lengthscale = lengthscale  # type: ignore[assignment]

    def _inverse_scale(self, like: Any) -> Array:
        return 1 / for_features(self.lengthscale, "lengthscale", like)

    def _diagonal(self, a: Batch) -> Array:
        return jnp.ones(batches.size(a), batches.dtype_of(a))


def for_features(value: Array, name: str, like: Any) -> Array:
    """A scalar or per-feature hyperparameter, in the type of the data `like`."""
    value = jnp.asarray(value, like.dtype)
    if value.shape not in ((), (1,), like.shape[-1:]):
        raise ValueError(
            f"{name} has shape {value.shape}, but the data has {like.shape[-1]} features. "
            "Give a scalar, or one entry for each feature."
        )
    return value.reshape(()) if value.size == 1 else value


class Radial(Stationary):
    """A function of the squared distance, measured in length scales."""

    @abc.abstractmethod
    def _profile(self, squared: Array) -> Array: ...

    def _fused_profile(self, squared: Array) -> Array:
        """`_profile` in Mosaic GPU, where rounding may have left `squared` below zero."""
        return self._profile(jnp.maximum(squared, 0.0))

    @abc.abstractmethod
    def _complement(self, squared: Array) -> Array:
        """1 - profile, with its digits kept near zero."""

    @property
    def _is_rough(self) -> bool:
        """Whether the profile has an infinite slope at zero."""
        return False

    def __call__(self, x: Example, z: Example) -> Array:
        x, z = near_zero(x, z)
        return self._profile(jnp.sum(((x - z) * self._inverse_scale(x)) ** 2))

    def _encode(self, *sides: Batch) -> tuple[Points, ...]:
        tables = tuple(as_table(side, self) for side in sides)
        return points(tables, self._inverse_scale(tables[-1]), is_smooth=not self._is_rough)

    def _block(self, a: Points, b: Points) -> Array:
        scale = self._inverse_scale(a.raw)
        return self._profile(squared_distances(a, b, scale, rough=self._is_rough))


class RBF(Radial):
    """exp(-|x - z|^2 / (2 lengthscale^2)): the Gaussian kernel.

    Args:
        lengthscale: Above 0: a scalar, or one for each feature, (features,).

    >>> print(f"{kx.RBF(2.0)([2.0], [0.0]):.3f}")
    0.607
    """

    def __init__(self, lengthscale: Numbers = 1.0) -> None:
        super().__init__(lengthscale)  # type: ignore[arg-type]

    @classmethod
    def from_gamma(cls, gamma: Numbers) -> Self:
        """exp(-gamma |x - z|^2), as LIBSVM and scikit-learn write it.

        Args:
            gamma: Above 0: a scalar, or one for each feature, (features,).

        Returns:
            The `RBF` with lengthscale = 1 / sqrt(2 gamma).

        >>> print(f"{kx.RBF.from_gamma(1.0)([0.5], [0.0]):.6f}")
        0.778801
        """
        gamma = hyperparameter(gamma, "gamma", "positive", axes=1)
        return cls((2 * (gamma if is_traced(gamma) else np.asarray(gamma))) ** -0.5)

    def _profile(self, squared: Array) -> Array:
        return jnp.exp(-0.5 * squared)

    def _block(self, a: Points, b: Points) -> Array:
        return jnp.exp(gaussian_exponents(a, b, self._inverse_scale(a.raw)))

    def _complement(self, squared: Array) -> Array:
        return -jnp.expm1(-0.5 * squared)


class RationalQuadratic(Radial):
    """(1 + |x - z|^2 / (2 alpha lengthscale^2)) ** -alpha.

    Args:
        lengthscale: Above 0: a scalar, or one for each feature, (features,).
        alpha: Above 0. A small one gives a heavy tail, and a large one approaches `RBF`.

    References:
        Rasmussen and Williams (2006), Gaussian processes for machine learning, chapter 4.

    >>> print(f"{kx.RationalQuadratic(1.0, alpha=2.0)([2.0], [0.0]):.2f}")
    0.25
    """

    alpha: Array = leaf("alpha", "positive")

    def __init__(self, lengthscale: Numbers = 1.0, *, alpha: Scalar = 1.0) -> None:
        super().__init__(lengthscale)  # type: ignore[arg-type]
        self.alpha = alpha  # type: ignore[assignment]

    def _profile(self, squared: Array) -> Array:
        return jnp.exp(self._logarithm(squared))

    def _complement(self, squared: Array) -> Array:
        return -jnp.expm1(self._logarithm(squared))

    def _logarithm(self, squared: Array) -> Array:
        alpha = jnp.asarray(self.alpha, squared.dtype)
        return -alpha * jnp.log1p(squared * (0.5 / alpha))

    def _fused_profile(self, squared: Array) -> Array:
        # There is no log1p. The second term is what rounding took from the sum.
        small = jnp.maximum(squared, 0.0) * (0.5 / self.alpha)
        whole = 1 + small
        return jnp.exp(-self.alpha * (jnp.log(whole) + (small - (whole - 1)) / whole))


class Matern(Radial):
    """exp(-r), (1 + r) exp(-r) or (1 + r + r^2 / 3) exp(-r), for `nu` 0.5, 1.5 or 2.5.

    Here r = sqrt(2 nu) |x - z| / lengthscale.

    Args:
        lengthscale: Above 0: a scalar, or one for each feature, (features,).
        nu: The smoothness: 0.5, 1.5 or 2.5. It is fixed, and has no gradient.

    References:
        Rasmussen and Williams (2006), Gaussian processes for machine learning, chapter 4.

    >>> print(f"{kx.Matern(1.0, nu=0.5)([3.0, 4.0], [0.0, 0.0]):.4f}")
    0.0067
    """

    nu: float = eqx.field(static=True, default=1.5)

    def __init__(self, lengthscale: Numbers = 1.0, *, nu: float = 1.5) -> None:
        if nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, got {nu!r}. For nu = inf, use kx.RBF.")
        super().__init__(lengthscale)  # type: ignore[arg-type]
        self.nu = float(nu)

    @property
    def _is_rough(self) -> bool:
        return self.nu == 0.5

    def _profile(self, squared: Array) -> Array:
        return _matern(2 * self.nu * squared, self.nu)

    def _fused_profile(self, squared: Array) -> Array:
        # Before JAX 0.12, Mosaic GPU cannot compile a function that has its own derivative.
        return _matern_value(2 * self.nu * jnp.maximum(squared, 0.0), self.nu)

    def _complement(self, squared: Array) -> Array:
        r, plain = jnp.sqrt(2 * self.nu * lax.stop_gradient(squared)), 1 - self._profile(squared)
        near = {
            0.5: -jnp.expm1(-r),
            1.5: r**2 * (1 / 2 - r / 3 + r**2 / 8 - r**3 / 30),
            2.5: r**2 * (1 / 6 - r**2 / 24 + r**3 / 45),
        }[self.nu]
        return with_value(jnp.where(r**6 < 100 * jnp.finfo(r.dtype).eps, near, plain), plain)


def _matern_value(r_squared: Array, nu: float) -> Array:
    r = jnp.minimum(jnp.sqrt(r_squared), 1e3)  # an infinite r would give inf * 0
    polynomial = 1.0 if nu == 0.5 else 1 + r if nu == 1.5 else 1 + r + r * r / 3
    return polynomial * jnp.exp(-r)


_matern = jax.custom_jvp(_matern_value, nondiff_argnums=(1,))


@_matern.defjvp
def _matern_jvp(nu: float, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """In r^2, each profile's slope is the next rougher profile, which is finite at zero."""
    (r_squared,), (tangent,) = primals, tangents
    value = _matern(r_squared, nu)
    if nu > 0.5:
        return value, _matern(r_squared, nu - 1) * (tangent / (4 - 4 * nu))
    apart = r_squared > 0  # the cusp gets slope 0, the mean of its two sides
    slope = jnp.where(apart, -0.5 * value / jnp.sqrt(jnp.where(apart, r_squared, 1)), 0)
    return value, slope * tangent


class ExponentialPower(Radial):
    """exp(-(|x - z| / lengthscale) ** power). A power of 1 is Matern 1/2, and 2 is a Gaussian.

    Args:
        lengthscale: Above 0: a scalar, or one for each feature, (features,).
        power: Above 0 and at most 2. A smaller one gives rougher functions.

    >>> print(f"{kx.ExponentialPower(1.0, power=0.5)([4.0], [0.0]):.3f}")
    0.135
    """

    power: Array = leaf("power", "above 0 and at most 2")

    def __init__(self, lengthscale: Numbers = 1.0, *, power: Scalar = 1.0) -> None:
        super().__init__(lengthscale)  # type: ignore[arg-type]
        self.power = power  # type: ignore[assignment]

    @property
    def _is_rough(self) -> bool:
        return True

    def _exponent(self, squared: Array) -> Array:
        """At a distance of 0 its slope is 0, the mean of the cusp's two sides."""
        is_apart = squared > 0
        logarithm = jnp.log(jnp.where(is_apart, squared, 1.0))
        return jnp.where(
            is_apart, -jnp.exp(0.5 * self.power.astype(squared.dtype) * logarithm), 0.0
        )

    def _profile(self, squared: Array) -> Array:
        return jnp.exp(self._exponent(squared))

    def _complement(self, squared: Array) -> Array:
        return -jnp.expm1(self._exponent(squared))


class Laplacian(Stationary):
    """exp(-sum_j |x_j - z_j| / lengthscale), as in scikit-learn.

    For the Euclidean distance in place of this sum, use `Matern` with `nu=0.5`.

    Args:
        lengthscale: Above 0: a scalar, or one for each feature, (features,).

    >>> print(f"{kx.Laplacian(7.0)([3.0, 4.0], [0.0, 0.0]):.3f}")
    0.368
    """

    def __init__(self, lengthscale: Numbers = 1.0) -> None:
        super().__init__(lengthscale)

    def __call__(self, x: Example, z: Example) -> Array:
        x, z = near_zero(x, z)
        return jnp.exp(-jnp.sum(_magnitude((x - z) * self._inverse_scale(x))))

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        return tuple(as_table(side, self) for side in sides)

    def _block(self, a: Batch, b: Batch) -> Array:
        return jnp.exp(-self._distances(a, b))

    def _distances(self, a: Batch, b: Batch) -> Array:
        return in_scale(
            lambda held: coordinate_sums(_magnitude, a, b, held), self._inverse_scale(a), 1
        )

    def _fused_profile(self, distance: Array) -> Array:
        return jnp.exp(-distance)


@jax.custom_jvp
def _magnitude(value: Array) -> Array:
    """`abs` with slope 0 at the cusp. JAX's own takes the slope from the right."""
    return jnp.abs(value)


_magnitude.defjvps(lambda tangent, _, value: jnp.sign(value) * tangent)


class Periodic(Stationary):
    """exp(-2 sum_j sin^2(pi (x_j - z_j) / period) / lengthscale^2).

    It sums over the features, which makes it valid in any dimension.

    Args:
        lengthscale: Above 0: a scalar, or one for each feature, (features,).
        period: The shift after which it repeats, above 0: a scalar, or (features,).

    >>> print(f"{kx.Periodic(period=7.0)([1.0], [15.0]):.2f}")
    1.00
    """

    period: Array = leaf("period", "positive", axes=1)
    _reads_sparse = False

    def __init__(self, lengthscale: Numbers = 1.0, *, period: Numbers = 1.0) -> None:
        super().__init__(lengthscale)
        self.period = period  # type: ignore[assignment]

    def _on_circles(self, table: Any) -> Array:
        """Rows between which this kernel is the unit RBF, so that no pair needs a sine."""
        period = for_features(self.period, "period", table).reshape(1, -1)
        angle = (2 * jnp.pi) * (jnp.fmod(table, period) / period)  # fmod is exact
        radius = self._inverse_scale(table).reshape(1, -1)
        return jnp.hstack([radius * jnp.cos(angle), radius * jnp.sin(angle)])

    def __call__(self, x: Example, z: Example) -> Array:
        return RBF()(*self._on_circles(jnp.stack(near_zero(x, z))))

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        return RBF()._encode(*(self._on_circles(as_table(side, self)) for side in sides))

    def _block(self, a: Points, b: Points) -> Array:
        return RBF()._block(a, b)
