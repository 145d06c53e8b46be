"""The tangent kernel of one network, whose features are its gradients in its parameters."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from kernax._data import batches
from kernax._data.arguments import whole_number
from kernax._data.batches import Batch
from kernax._data.computed import ComputedRows
from kernax._data.types import PyTree
from kernax._kernels.functions import Function
from kernax._linalg.products import dot
from kernax._runtime.tracing import even_size
from kernax.features._expansion import Builder, Expansion

_ROWS_AT_ONCE, _FLOATS_AT_ONCE = 256, 2**24


class Empirical(Expansion):
    """g(x) . g(z), where g is the gradient of a network's output in its parameters.

    A product with its Gram matrix is one `vjp` and one `jvp` over the rows. The Jacobian is stored
    only while it is small. Single values come from a few of its rows at a time.

    Args:
        fn: An Equinox model or another callable pytree, whose float arrays are the parameters.
            With `params`, a function fn(params, x), such as a Flax model's `apply`. Either takes
            one example.
        params: The parameters, as a pytree of float arrays.
        outputs: The number of the network's outputs. The kernel is the mean over them.

    Raises:
        ValueError: If there are no parameters.

    >>> kernel = kx.networks.Empirical(lambda w, x: (w @ x) ** 2, np.ones(2))
    >>> float(kernel([1.0, 0.0], [1.0, 2.0]))
    12.0
    """

    fn: Function
    params: PyTree
    outputs: int = eqx.field(static=True)
    _reads_sparse = _keeps_sparse = False

    def __init__(self, fn: Callable[..., Any], params: PyTree = None, *, outputs: int = 1) -> None:
        self.fn, self.outputs = Function(fn), whole_number(outputs, "outputs")
        self.params = jax.tree.map(lambda a: jnp.asarray(a) if eqx.is_array_like(a) else a, params)
        if not self._computed_width:
            raise ValueError(f"fn {fn!r} has no float arrays. Give its parameters as params.")

    def _split(self) -> tuple[Any, Any]:
        return eqx.partition(self.fn if self.params is None else self.params, eqx.is_inexact_array)

    @property
    def _computed_width(self) -> int:
        return self.outputs * sum(leaf.size for leaf in jax.tree.leaves(self._split()[0]))

    def _computed_rows(self, X: Batch, build: Builder) -> ComputedRows:
        return _Jacobian(self, X)

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        return sides

    def _in_tiles(self, fn: Callable[[Array], Array], rows: Batch) -> Array:
        size = max(_FLOATS_AT_ONCE // self._computed_width, 1)
        of_rows = jax.checkpoint(lambda own: fn(self._feature_rows(own)))
        return batches.map_tiles(of_rows, rows, size)  # type: ignore[no-any-return]

    def _block(self, a: Batch, b: Batch) -> Array:
        return self._in_tiles(lambda x: self._in_tiles(lambda z: dot(z, x.T), b).T, a)

    def _diagonal(self, a: Batch) -> Array:
        return self._in_tiles(lambda x: jnp.sum(x * x, 1), a)

    def _flat(self) -> tuple[Array, Callable[[Array, Any], Array]]:
        """The parameters as a vector, and the network as a function of that and one example."""
        moving, fixed = self._split()
        point, unravel = ravel_pytree(moving)

        def network(point: Array, x: Any) -> Array:
            whole = eqx.combine(unravel(point), fixed)
            values = jnp.ravel(whole(x) if self.params is None else self.fn(whole, x))
            if len(values) != self.outputs:
                raise ValueError(f"fn has {len(values)} outputs. Pass outputs={len(values)}.")
            return values / self.outputs**0.5

        return point, network

    def __repr__(self) -> str:
        return f"Empirical({self.fn!r}, {self._computed_width // self.outputs:,} parameters)"


class _Jacobian(ComputedRows):
    """A row holds the gradient of each output, one after another."""

    kernel: Empirical
    X: Batch

    @property
    def shape(self) -> tuple[int, int]:
        return batches.size(self.X), self.kernel._computed_width

    @property
    def dtype(self) -> np.dtype:
        return batches.dtype_of(self.X)

    def _on(self, rows: Batch) -> tuple[Array, Callable[[Array], Array]]:
        point, network = self.kernel._flat()
        return point, lambda at: jax.vmap(network, (None, 0))(at, batches.densify(rows))

    def matmul(self, matrix: Array) -> Array:
        outputs = self.kernel.outputs
        tangents = matrix.T.reshape(matrix.shape[1] * outputs, -1)

        def of_rows(rows: Batch) -> Array:
            point, values = self._on(rows)
            linear = jax.linearize(values, point)[1]
            slopes = lax.map(linear, tangents.astype(point.dtype))
            return jnp.einsum("coro->rc", slopes.reshape(-1, outputs, *slopes.shape[1:]))

        return batches.map_tiles(of_rows, self.X, _ROWS_AT_ONCE).astype(self.dtype)

    def transposed_matmul(self, matrix: Array) -> Array:
        count, outputs = self.shape[0], self.kernel.outputs
        size = even_size(count, _ROWS_AT_ONCE)

        @jax.checkpoint
        def of_rows(first: Array) -> Array:
            places = first + jnp.arange(size, dtype=jnp.int32)
            rows = jnp.minimum(places, count - 1)
            point, values = self._on(batches.take(self.X, rows))
            found, pull = jax.vjp(values, point)
            weights = jnp.where(places[:, None] < count, matrix[rows], 0).T[:, None, :, None]
            each = weights * jnp.eye(outputs, dtype=weights.dtype)[None, :, None]
            slopes = lax.map(pull, each.reshape(-1, size, outputs).astype(found.dtype))[0]
            return slopes.reshape(matrix.shape[1], -1).T.astype(self.dtype)

        zeros = jnp.zeros((self.shape[1], matrix.shape[1]), self.dtype)
        firsts = jnp.arange(0, count, size, dtype=jnp.int32)
        return lax.scan(lambda total, first: (total + of_rows(first), None), zeros, firsts)[0]

    def take(self, rows: Array) -> Array:
        point, network = self.kernel._flat()
        chosen = batches.densify(batches.take(self.X, rows))
        slopes = jax.vmap(jax.jacrev(network), (None, 0))(point, chosen)
        return slopes.reshape(len(slopes), -1).astype(self.dtype)
