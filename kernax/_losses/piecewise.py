"""Losses made of linear and quadratic pieces, whose duals are quadratic programs."""

import abc
from typing import Any, ClassVar, NamedTuple

from jax import Array

from kernax._data.parametric import leaf
from kernax._data.types import Numbers, Scalar
from kernax._losses.base import Loss, in_common
from kernax._runtime.arrays import xp


class Conjugate(NamedTuple):
    """u y + tube |u| + curvature u^2 / 2, for u from `lower` to `upper`."""

    lower: Any
    upper: Any
    curvature: Any = 0.0
    tube: Any = None


class Piecewise(Loss):
    """A subclass gives its value and its `Conjugate`, from which all else follows."""

    @abc.abstractmethod
    def _value(self, y: Array, f: Array) -> Array: ...

    @abc.abstractmethod
    def _conjugate(self, y: Array) -> Conjugate: ...

    def __call__(self, y: Numbers, f: Numbers) -> Array:
        return self._value(*in_common(y=y, f=f))

    def derivative(self, y: Numbers, f: Numbers) -> Array:
        y, f = in_common(y=y, f=f)
        lower, upper, curvature, tube = self._conjugate(y)
        error = f - y if tube is None else f - y - xp.clip(f - y, -tube, tube)
        if self.is_smooth:
            return xp.clip(error / curvature, lower, upper)
        return xp.where(error > 0, upper, xp.where(error < 0, lower, 0 * error))

    def conjugate(self, y: Numbers, u: Numbers) -> Array:
        y, u = in_common(y=y, u=u)
        return u * y + self._beyond_linear(y, u)

    def domain(self, y: Numbers) -> tuple[Array, Array]:
        (y,) = in_common(y=y)
        lower, upper, *_ = self._conjugate(y)
        return xp.full_like(y, lower), xp.full_like(y, upper)

    def prox(self, y: Numbers, v: Numbers, step: Numbers) -> Array:
        y, v, step = in_common(y=y, v=v, step=step)
        return v - step * self._dual_step(y, xp.zeros_like(v), v, step)

    def _dual_step(self, y: Array, u: Array, f: Array, stiffness: Array) -> Array:
        lower, upper, curvature, tube = self._conjugate(y)
        pull, rate = f - y - curvature * u, 1 / xp.maximum(stiffness + curvature, 1e-30)
        if tube is None:
            return xp.clip(u + pull * rate, lower, upper)
        above, below = u + (pull - tube) * rate, u + (pull + tube) * rate
        return xp.clip(above, 0.0, upper) + xp.clip(below, lower, 0.0)

    def _slack(self, y: Array, f: Array, u: Array) -> Array:
        return self(y, f) + u * (y - f) + self._beyond_linear(y, u)  # no cancellation for large y

    def _curvature(self, y: Array, f: Array) -> Array:
        """Where two pieces meet, the mean of theirs."""
        if not self.is_smooth:
            return xp.zeros_like(f)
        lower, upper, curvature, _ = self._conjugate(y)
        slope = (f - y) / curvature
        return (xp.sign(slope - lower) + xp.sign(upper - slope)) / (2 * curvature)

    def _kink(self, y: Array, u: Array, f: Array) -> Array:
        tube = self._conjugate(y).tube
        return y if tube is None else y + xp.where(xp.where(u == 0, f > y, u > 0), tube, -tube)

    def _flat_range(self, y: Array, f: Array) -> tuple[Array, Array]:
        (lower, upper, curvature, tube), u = self._conjugate(y), self.derivative(y, f)
        centre, tube = y + curvature * u, 0 if tube is None else tube
        return (
            xp.where(u <= lower, -xp.inf, centre + xp.where(u > 0, tube, -tube)),
            xp.where(u >= upper, xp.inf, centre + xp.where(u < 0, -tube, tube)),
        )

    def _beyond_linear(self, y: Array, u: Array) -> Array:
        lower, upper, curvature, tube = self._conjugate(y)
        value = curvature * u * u / 2 + (0 if tube is None else tube * xp.abs(u))
        return xp.where((u < lower) | (u > upper), xp.inf, value)


class Squared(Piecewise):
    """(f - y)^2 / 2: the loss of `ridge`.

    >>> kx.Squared()(1, [0, 1, 3]).tolist()
    [0.5, 0.0, 2.0]
    """

    def _value(self, y: Array, f: Array) -> Array:
        return (f - y) ** 2 / 2

    def _conjugate(self, y: Array) -> Conjugate:
        return Conjugate(-xp.inf, xp.inf, curvature=1.0)


class Hinge(Piecewise):
    """max(0, 1 - y f), for y in {-1, +1}: the loss of `svm`.

    >>> kx.Hinge()(1, [-1, 0.5, 2]).tolist()
    [2.0, 0.5, 0.0]
    """

    takes_labels: ClassVar[bool] = True
    is_smooth: ClassVar[bool] = False

    def _value(self, y: Array, f: Array) -> Array:
        return xp.maximum(1 - y * f, 0.0)

    def _conjugate(self, y: Array) -> Conjugate:
        return Conjugate(*_against_label(y, 1.0))


class SquaredHinge(Piecewise):
    """max(0, 1 - y f)^2, for y in {-1, +1}, as in LIBLINEAR.

    >>> kx.SquaredHinge()(1, [-1, 0.5, 2]).tolist()
    [4.0, 0.25, 0.0]
    """

    takes_labels: ClassVar[bool] = True

    def _value(self, y: Array, f: Array) -> Array:
        return xp.maximum(1 - y * f, 0.0) ** 2

    def _conjugate(self, y: Array) -> Conjugate:
        return Conjugate(*_against_label(y, xp.inf), curvature=0.5)


class SmoothHinge(Piecewise):
    """The hinge, made quadratic where 1 - width < y f < 1, and lower by width / 2 before that.

    Its conjugate is the hinge's plus width u^2 / 2.

    Args:
        width: The length of the quadratic piece, above 0.

    >>> kx.SmoothHinge(1.0)(1, [-1, 0.5, 2]).tolist()
    [1.5, 0.125, 0.0]
    """

    takes_labels: ClassVar[bool] = True
    width: Array = leaf("width", "positive")

    def __init__(self, width: Scalar = 1.0) -> None:
        self.width = width  # type: ignore[assignment]

    def _value(self, y: Array, f: Array) -> Array:
        width = self.width.astype(f.dtype)
        return _huber(xp.maximum(1 - y * f, 0.0), width) / width

    def _conjugate(self, y: Array) -> Conjugate:
        return Conjugate(*_against_label(y, 1.0), curvature=self.width.astype(y.dtype))


class EpsilonInsensitive(Piecewise):
    """max(0, |f - y| - epsilon): the loss of `svr`.

    Args:
        epsilon: The largest error that costs nothing, at least 0.

    >>> kx.EpsilonInsensitive(0.5)(1, [0, 1.25, 3]).tolist()
    [0.5, 0.0, 1.5]
    """

    is_smooth: ClassVar[bool] = False
    epsilon: Array = leaf("epsilon", "non-negative")

    def __init__(self, epsilon: Scalar) -> None:
        self.epsilon = epsilon  # type: ignore[assignment]

    def _value(self, y: Array, f: Array) -> Array:
        return xp.maximum(xp.abs(f - y) - self.epsilon.astype(f.dtype), 0.0)

    def _conjugate(self, y: Array) -> Conjugate:
        return Conjugate(-1.0, 1.0, tube=self.epsilon.astype(y.dtype))


class Huber(Piecewise):
    """(f - y)^2 / 2 while |f - y| <= delta, and delta (|f - y| - delta / 2) beyond.

    Args:
        delta: The error at which the loss turns from quadratic to linear, above 0.

    References:
        Huber and Ronchetti (2009), Robust statistics.

    >>> kx.Huber(1.0)(0, [0.5, 1, 3]).tolist()
    [0.125, 0.5, 2.5]
    """

    delta: Array = leaf("delta", "positive")

    def __init__(self, delta: Scalar = 1.0) -> None:
        self.delta = delta  # type: ignore[assignment]

    def _value(self, y: Array, f: Array) -> Array:
        return _huber(f - y, self.delta.astype(f.dtype))

    def _conjugate(self, y: Array) -> Conjugate:
        delta = self.delta.astype(y.dtype)
        return Conjugate(-delta, delta, curvature=1.0)


class Quantile(Piecewise):
    """max(level (y - f), (1 - level) (f - y)). A share `level` of the targets ends up below f.

    Args:
        level: The quantile to fit, strictly between 0 and 1. The median is 0.5.

    References:
        Koenker and Hallock (2001), Quantile regression.

    >>> kx.Quantile(0.75)(0, [-1, 0, 1]).tolist()
    [0.75, 0.0, 0.25]
    """

    is_smooth: ClassVar[bool] = False
    level: Array = leaf("level", "between 0 and 1")

    def __init__(self, level: Scalar = 0.5) -> None:
        self.level = level  # type: ignore[assignment]

    def _value(self, y: Array, f: Array) -> Array:
        level = self.level.astype(f.dtype)
        return xp.maximum(level * (y - f), (1 - level) * (f - y))

    def _conjugate(self, y: Array) -> Conjugate:
        level = self.level.astype(y.dtype)
        return Conjugate(-level, 1 - level)


def _against_label(y: Array, most: float) -> tuple[Array, Array]:
    """The u with 0 <= -u y <= most."""
    zero = xp.zeros_like(y)
    return xp.where(y > 0, -most, zero), xp.where(y > 0, zero, most)


def _huber(error: Array, delta: Array) -> Array:
    size = xp.abs(error)
    return xp.where(size <= delta, error * error / 2, delta * (size - delta / 2))
