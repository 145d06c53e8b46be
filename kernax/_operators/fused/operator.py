"""The operator whose products run in one GPU kernel."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax import _batches as batches
from kernax import _device as device
from kernax._derivatives import push_forward
from kernax._linalg.products import nonzero_first
from kernax._operators.fused.formula import decompose
from kernax._operators.streamed import Streamed
from kernax._tracing import in_any_lane


class Fused(Streamed):
    """Derivatives, other devices, and data that float16 cannot hold take the streamed route."""

    def _matmul(self, matrix: Array) -> Array:
        if device.tuning().mosaic and self.dtype == jnp.float32:
            return _product((self, matrix))
        return super()._matmul(matrix)

    def _streamed(self) -> Streamed:
        return Streamed(*(getattr(self, field.name) for field in dataclasses.fields(self)))


@eqx.filter_custom_jvp
def _product(operands: tuple[Fused, Array]) -> Array:
    gram, matrix = operands
    order, used = nonzero_first(matrix)
    formula, terms = decompose(gram.kernel, gram.sides[0], batches.take(gram.sides[-1], order))
    lefts, rights, are_accurate = map(list, zip(*terms, strict=True))
    return lax.cond(
        in_any_lane(~jnp.all(jnp.stack(are_accurate))),
        lambda: gram._streamed()._matmul(matrix),
        lambda: _on_gpu((formula, lefts, rights), matrix[order], used),
    )


@_product.def_jvp
def _product_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    _, tangent = push_forward(lambda p: p[0]._streamed()._matmul(p[1]), primals[0], tangents[0])
    return _product(*primals), tangent


@jax.custom_batching.custom_vmap
def _on_gpu(kernel: Any, matrix: Array, used: Array) -> Array:
    from kernax._operators.fused.mosaic import fused_product

    formula, lefts, rights = kernel
    return fused_product(formula, lefts, rights, matrix, used)


@_on_gpu.def_vmap
def _on_gpu_in_lanes(size: int, is_batched: Any, *arguments: Any) -> tuple[Array, bool]:
    """Lanes that share a kernel become columns of one product. Others run one after another."""
    kernel, matrix, used = arguments
    if not any(jax.tree.leaves(is_batched[0])) and is_batched[1]:
        side_by_side = jnp.moveaxis(matrix, 0, 1).reshape(matrix.shape[1], -1)
        product = _on_gpu(kernel, side_by_side, jnp.max(used))
        return jnp.moveaxis(product.reshape(len(product), size, -1), 1, 0), True
    own, shared = eqx.partition(list(arguments), list(is_batched))
    return lax.map(lambda lane: _on_gpu(*eqx.combine(lane, shared)), own), True
