"""What a layer of infinite width does to the covariance of its inputs."""

import math
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from kernax._data.parametric import leaf
from kernax._kernels.base import StagedKernel

Activation = Literal["relu", "erf", "gelu"]
Kind = Literal["ntk", "nngp"]

# A smaller squared sine is the rounding of 0, which the root would magnify.
_LEAST_IN_EPS = 16


class Pair(NamedTuple):
    """The two kernels between the units of a layer."""

    covariance: Array
    tangent: Array


def _is_apart(c: Array, u: Array, v: Array) -> Array:
    return u * v - c * c > _LEAST_IN_EPS * float(jnp.finfo(c.dtype).eps) * u * v


@jax.custom_jvp
def _determinant(c: Array, u: Array, v: Array) -> Array:
    """Its rounding is taken out of the value, and its derivatives stay."""
    return jnp.where(_is_apart(c, u, v), u * v - c * c, 0.0)


@_determinant.defjvp
def _determinant_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _determinant(*primals), jax.jvp(lambda c, u, v: u * v - c * c, primals, tangents)[1]


def _relu(c: Array, u: Array, v: Array) -> tuple[Array, Array]:
    """At the cusp, where the two inputs are parallel, the angle's slope is 0."""
    is_apart = _is_apart(c, u, v)
    sine = jnp.sqrt(jnp.where(is_apart, u * v - c * c, 1.0))
    turns = jnp.arctan2(c, sine) / (2 * math.pi)
    share = 0.25 + jnp.where(is_apart, turns, jnp.where(c < 0, -0.25, 0.25))
    return jnp.where(is_apart, sine / (2 * math.pi), 0.0) + share * c, share


def _erf(c: Array, u: Array, v: Array) -> tuple[Array, Array]:
    root = jnp.sqrt(1 + 2 * (u + v) + 4 * _determinant(c, u, v))
    return 2 / math.pi * jnp.arctan2(2 * c, root), 4 / math.pi / root


def _gelu(c: Array, u: Array, v: Array) -> tuple[Array, Array]:
    whole, rest = (1 + u) * (1 + v), 1 + u + v + _determinant(c, u, v)
    root, share = jnp.sqrt(rest), u * v / whole
    top, angle = c * c / whole + share * rest, jnp.arctan2(c, root)
    slope = c / root * (1 + 2 * (1 / whole - share) + top / rest) + angle
    return c / 4 + (top / root + c * angle) / (2 * math.pi), 0.25 + slope / (2 * math.pi)


# For normal a and b of covariance c and variances u and v: E[f(a) f(b)] and E[f'(a) f'(b)].
_MOMENTS = {"relu": _relu, "erf": _erf, "gelu": _gelu}


class Wide(StagedKernel):
    """A layer is sqrt(weight_variance / inputs) W x + sqrt(bias_variance) b, for normal W, b."""

    activation: Activation = eqx.field(static=True)
    kind: Kind = eqx.field(static=True)
    weight_variance: Array = leaf("weight_variance", "positive")
    bias_variance: Array = leaf("bias_variance", "non-negative")

    def __check_init__(self) -> None:
        if self.activation not in _MOMENTS:
            raise ValueError(
                f"activation must be one of {list(_MOMENTS)}, got {self.activation!r}."
            )
        if self.kind not in ("ntk", "nngp"):
            raise ValueError(f'kind must be "ntk" or "nngp", got {self.kind!r}.')

    def _affine(self, inputs: Pair) -> Pair:
        weight, bias = (
            a.astype(inputs[0].dtype) for a in (self.weight_variance, self.bias_variance)
        )
        covariance = weight * inputs.covariance + bias
        return Pair(covariance, covariance + weight * inputs.tangent)

    def _activated(self, units: Pair, u: Array, v: Array) -> Pair:
        """`u` and `v` are the variances of the units at the two examples."""
        covariance, slopes = _MOMENTS[self.activation](units.covariance, u, v)
        return Pair(covariance, slopes * units.tangent)

    def _chosen(self, output: Pair) -> Array:
        return output.tangent if self.kind == "ntk" else output.covariance
