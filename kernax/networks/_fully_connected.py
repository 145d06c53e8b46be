"""The kernels of a fully connected network of infinite width."""

import equinox as eqx
from jax import Array

from kernax._data.arguments import whole_number
from kernax._data.types import Scalar
from kernax._kernels.dot_product import OfProducts
from kernax.networks._wide import Activation, Kind, Pair, Wide


class FullyConnected(Wide, OfProducts):
    """The neural tangent kernel, or the NNGP kernel, of a fully connected network.

    Each layer is sqrt(weight_variance / inputs) W x + sqrt(bias_variance) b, with standard normal W
    and b. Ridge with the tangent kernel predicts as the network does after gradient descent. The
    NNGP kernel is the covariance of its outputs before any training.

    Args:
        depth: The number of hidden layers, at least 1.
        activation: "relu", "erf" or "gelu".
        kind: "ntk" or "nngp".
        weight_variance: Above 0. With 2, a ReLU layer keeps the variance of its inputs.
        bias_variance: At least 0.

    Raises:
        ValueError: If an argument has a wrong value.

    References:
        Jacot, Gabriel and Hongler (2018), Neural tangent kernel: convergence and generalization
        in neural networks.

    >>> float(kx.networks.FullyConnected(3, bias_variance=0)([1.0, -1.0], [1.0, -1.0]))
    8.0
    """

    depth: int = eqx.field(static=True, kw_only=True)

    def __init__(
        self,
        depth: int = 1,
        activation: Activation = "relu",
        *,
        kind: Kind = "ntk",
        weight_variance: Scalar = 2.0,
        bias_variance: Scalar = 0.1,
    ) -> None:
        self.depth, self.activation, self.kind = whole_number(depth, "depth"), activation, kind
        self.weight_variance, self.bias_variance = weight_variance, bias_variance  # type: ignore[assignment]

    def _combine(self, between: Array, left: Array, right: Array) -> Array:
        units, u, v = (self._affine(Pair(own, 0 * own)) for own in (between, left, right))
        for _ in range(self.depth):
            a, b = u.covariance, v.covariance
            parts = (units, a, b), (u, a, a), (v, b, b)
            units, u, v = (self._affine(self._activated(*own)) for own in parts)
        return self._chosen(units)
