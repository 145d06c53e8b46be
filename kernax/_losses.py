"""Losses. Each is convex in the score f, and works entry by entry."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from kernax._parametric import Parametric, leaf


class Pieces(NamedTuple):
    """A loss whose dual is a quadratic program. Each field broadcasts to (pieces, rows).

    loss(y, f) sums, over pieces, the maximum of b (target - f) - curvature b^2 / 2 for b from
    `lower` to `upper`.
    """

    target: Array
    lower: Any
    upper: Any
    curvature: Any = 0.0


class Loss(Parametric):
    """A convex function of the score: loss(y, f)."""

    takes_labels: ClassVar[bool] = False
    """Whether y must be -1 or +1."""

    @abc.abstractmethod
    def __call__(self, y: Array, f: Array) -> Array:
        """The loss of each score."""

    @abc.abstractmethod
    def conjugate(self, y: Array, u: Array) -> Array:
        """sup over f of u f - loss(y, f). Infinite outside `domain`."""

    def domain(self, y: Array) -> tuple[Array, Array]:
        """The least and the greatest u with a finite conjugate: the range of the loss's slope."""
        return jnp.full_like(y, -jnp.inf), jnp.full_like(y, jnp.inf)

    def _pieces(self, y: Array) -> Pieces | None:
        return None

    def _on_domain(self, y: Array, u: Array, value: Array) -> Array:
        lower, upper = self.domain(y)
        return jnp.where((u < lower) | (u > upper), jnp.inf, value)


class Squared(Loss):
    """(f - y)^2 / 2."""

    def __call__(self, y: Array, f: Array) -> Array:
        return (f - y) ** 2 / 2

    def conjugate(self, y: Array, u: Array) -> Array:
        return u * (y + u / 2)

    def _pieces(self, y: Array) -> Pieces:
        return Pieces(y[None], -jnp.inf, jnp.inf, 1.0)


class Hinge(Loss):
    """max(0, 1 - y f), for y in {-1, +1}."""

    takes_labels: ClassVar[bool] = True

    def __call__(self, y: Array, f: Array) -> Array:
        return jnp.maximum(1 - y * f, 0)

    def conjugate(self, y: Array, u: Array) -> Array:
        return self._on_domain(y, u, u * y)

    def domain(self, y: Array) -> tuple[Array, Array]:
        return jnp.minimum(-y, 0), jnp.maximum(-y, 0)

    def _pieces(self, y: Array) -> Pieces:
        return Pieces(y[None], jnp.minimum(y, 0)[None], jnp.maximum(y, 0)[None])


class EpsilonInsensitive(Loss):
    """max(0, |f - y| - epsilon)."""

    epsilon: Array = leaf("epsilon", "non-negative")

    def __init__(self, epsilon: Any) -> None:
        self.epsilon = epsilon

    def __call__(self, y: Array, f: Array) -> Array:
        distance = jnp.abs(f - y)
        return jnp.maximum(distance - self.epsilon.astype(distance.dtype), 0)

    def conjugate(self, y: Array, u: Array) -> Array:
        return self._on_domain(y, u, u * y + self.epsilon.astype(u.dtype) * jnp.abs(u))

    def domain(self, y: Array) -> tuple[Array, Array]:
        return -jnp.ones_like(y), jnp.ones_like(y)

    def _pieces(self, y: Array) -> Pieces:
        epsilon = self.epsilon.astype(y.dtype)
        return Pieces(jnp.stack([y - epsilon, y + epsilon]), [[0.0], [-1.0]], [[1.0], [0.0]])
