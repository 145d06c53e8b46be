"""The `Loss` class, which derives from a loss's value whatever a subclass leaves out."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._data.arguments import as_floats
from kernax._data.parametric import Parametric
from kernax._data.types import Numbers
from kernax._linalg.roots import increasing_root
from kernax._runtime.arrays import is_on_host


class Loss(Parametric):
    """A finite, convex function of the score: loss(y, f), entry by entry.

    A subclass writes `__call__`. The other methods have numerical defaults, which it may replace
    with closed forms for speed.

    Attributes:
        takes_labels: Whether y must be -1 or +1. It is False unless a subclass sets it.
        is_smooth: Whether the derivative is continuous. A loss with a kink must set it to False.

    >>> class Poisson(kx.Loss):
    ...     def __call__(self, y, f):
    ...         return jnp.exp(f) - y * f
    >>> print(f"{Poisson().conjugate(2.0, -1.0):.3f}", Poisson().conjugate(2.0, -3.0))
    -1.000 inf
    """

    __getattribute__ = object.__getattribute__  # as in `Record`

    takes_labels: ClassVar[bool] = False
    is_smooth: ClassVar[bool] = True

    @abc.abstractmethod
    def __call__(self, y: Numbers, f: Numbers) -> Array:
        """The loss of each score.

        Args:
            y: The targets, which are broadcast against the other arguments.
            f: The scores.

        Returns:
            The losses, in the common shape of the arguments.
        """

    def derivative(self, y: Numbers, f: Numbers) -> Array:
        """The slope in f, or at a kink a subgradient.

        Args:
            y: The targets, which are broadcast against the other arguments.
            f: The scores.

        Returns:
            The slopes, in the common shape of the arguments.
        """
        y, f = in_common(y=y, f=f)
        return _slope(lambda f: self(y, f), f)

    def conjugate(self, y: Numbers, u: Numbers) -> Array:
        """sup over f of u f - loss(y, f). Infinite outside `domain`.

        Args:
            y: The targets, which are broadcast against the other arguments.
            u: The slopes.

        Returns:
            The values, in the common shape of the arguments.
        """
        y, u = in_common(y=y, u=u)

        def residual(f: Array) -> Array:
            return self.derivative(y, f) - u

        found = lax.stop_gradient(increasing_root(residual, jnp.zeros_like(y), 1.0))
        f = _as_root_of(residual, jnp.where(jnp.isinf(found), 0, found))
        return jnp.where(jnp.isinf(found), jnp.inf, u * f - self(y, f))

    def domain(self, y: Numbers) -> tuple[Array, Array]:
        """The least and the greatest u with a finite conjugate: the range of the derivative.

        Args:
            y: The targets.

        Returns:
            The lower and the upper ends, each in the shape of `y`. They may be infinite.
        """

        def steepest(sign: int) -> Array:
            slopes = sign * self._slopes_around(jnp.zeros_like(y), y, sign * 16.0 ** np.arange(16))  # type: ignore[arg-type]
            still_growing = slopes[-1] - slopes[-2] > 1e-2 * jnp.abs(slopes[-2])
            return sign * jnp.where(still_growing, jnp.inf, jnp.nanmax(slopes, 0))

        y = as_floats(y, "y")
        return steepest(-1), steepest(1)

    def prox(self, y: Numbers, v: Numbers, step: Numbers) -> Array:
        """The f that minimises step loss(y, f) + (f - v)^2 / 2.

        Args:
            y: The targets, which are broadcast against the other arguments.
            v: The scores to stay near.
            step: The weight of the loss, above 0.

        Returns:
            The minimisers, in the common shape of the arguments.
        """
        y, v, step = in_common(y=y, v=v, step=step)

        def residual(f: Array) -> Array:
            return f - v + step * self.derivative(y, f)

        size = jnp.abs(v) + jnp.abs(y)
        found = lax.stop_gradient(increasing_root(residual, v, size))
        if self.is_smooth:
            return _as_root_of(residual, found)
        # A point on a kink moves with it: with the crossing of the tangents on its two sides.
        left, right = lax.stop_gradient(just_around(found, size))
        at_kink = residual(right) - residual(left) > 100 * (right - left) * _slope(residual, left)

        def tangent(at: Array, f: Array) -> Array:
            return self(y, at) + self.derivative(y, at) * (f - at)

        return _as_root_of(
            lambda f: jnp.where(at_kink, tangent(right, f) - tangent(left, f), residual(f)), found
        )

    def _dual_step(self, y: Array, u: Array, f: Array, stiffness: Array) -> Array:
        """The new u that maximises new f - conjugate(y, new) - stiffness (new - u)^2 / 2."""
        v = f + stiffness * u
        point = self.prox(y, v, stiffness)
        # The quotient is accurate at a kink, and the derivative where the step is short.
        quotient = (v - point) / jnp.maximum(stiffness, 1e-30)
        sides = just_around(point, jnp.abs(v) + jnp.abs(y))
        return jnp.clip(quotient, *(self.derivative(y, side) for side in sides))

    def _slack(self, y: Array, f: Array, u: Array) -> Array:
        """The Fenchel-Young gap, which is 0 where u is the derivative at f."""
        return self(y, f) + self.conjugate(y, u) - u * f

    def _curvature(self, y: Array, f: Array) -> Array:
        return _slope(lambda f: self.derivative(y, f), f)

    def _kink(self, y: Array, u: Array, f: Array) -> Array:
        """The kink near f that has the subgradient u, if there is one, as a function of y."""
        step = lax.stop_gradient(_reach(y, f) / jnp.maximum(jnp.max(jnp.abs(u)), 1e-12))
        return self.prox(y, f + step * u, step)

    def _flat_range(self, y: Array, f: Array) -> tuple[Array, Array]:
        """The ends of the linear piece that f lies on, as functions of y."""
        u, reach = lax.stop_gradient((self.derivative(y, f), _reach(y, f)))
        step = 50 * reach / jnp.maximum(jnp.max(jnp.abs(u)), 1e-12)
        return self.prox(y, f + step * u - reach, step), self.prox(y, f + step * u + reach, step)

    def _slopes_around(self, f: Array, y: Array, offsets: np.ndarray) -> Array:
        """The derivative at f + offset max(|y|, 1), for each offset along a new first axis."""
        unit = jnp.maximum(jnp.abs(y), 1)
        return jax.vmap(lambda o: self.derivative(y, f + o * unit))(jnp.asarray(offsets, y.dtype))


def in_common(**values: Any) -> list[Array]:
    """The arguments as float arrays of one type and shape."""
    if is_on_host():  # a solver's own arrays, which broadcast as they are
        return list(values.values())
    arrays = [
        value if isinstance(value, int | float) else as_floats(value, name)
        for name, value in values.items()
    ]
    dtype = jnp.result_type(*arrays, 0.0)
    return jnp.broadcast_arrays(*(jnp.asarray(array, dtype) for array in arrays))


def _slope(fn: Callable[[Array], Array], f: Array) -> Array:
    return jax.jvp(fn, (f,), (jnp.ones_like(f),))[1].astype(f.dtype)


def _reach(y: Array, f: Array) -> Array:
    return 2 * jnp.max(jnp.abs(y) + jnp.abs(f))


def just_around(root: Array, scale: Array) -> tuple[Array, Array]:
    """Two points that surely have the exact root between them."""
    margin = 8 * jnp.finfo(root.dtype).eps * (jnp.abs(root) + jnp.where(scale > 0, scale, 1))
    return root - margin, root + margin


def _as_root_of(fn: Callable[[Array], Array], root: Array) -> Array:
    """`root`, with the derivative that `fn(root) = 0` implies. On a flat part that is 0."""

    def solve_linear(linear: Callable[[Array], Array], value: Array) -> Array:
        slope = linear(jnp.ones_like(value))
        return value / jnp.where(slope == 0, jnp.inf, slope)

    return lax.custom_root(fn, root, lambda _, root: root, solve_linear)
