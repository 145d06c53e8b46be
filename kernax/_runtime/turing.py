"""Makes a Mosaic GPU kernel compile for a Turing card, such as the T4.

Mosaic GPU gives a maximum or a minimum the instructions `max.NaN`, `min.NaN` and `redux`, which
came with Ampere. This replaces those operations in a kernel's jaxpr by ones with the same values,
so that the pair steps, the losses and the profiles are written once for all devices.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from kernax._runtime import device


def for_this_card(body: Callable[..., Any]) -> Callable[..., Any]:
    """`body` takes arrays or references, and returns a list of arrays or nothing."""
    if not device.tuning().turing:
        return body

    def on_turing(*arguments: Any) -> Any:
        traced = _rewritten(jax.make_jaxpr(lambda: body(*arguments))())
        return core.jaxpr_as_fun(traced)() or None

    return on_turing


def _rewritten(node: Any) -> Any:
    """A jaxpr, or any parameter of an equation."""
    if isinstance(node, core.Jaxpr):
        return node.replace(eqns=[_replaced(equation) for equation in node.eqns])
    if isinstance(node, core.ClosedJaxpr):
        return node.replace(jaxpr=_rewritten(node.jaxpr))
    return tuple(map(_rewritten, node)) if type(node) is tuple else node


def _replaced(equation: Any) -> Any:
    substitute = _SUBSTITUTES.get(equation.primitive)
    if substitute is None:
        return equation.replace(params={k: _rewritten(v) for k, v in equation.params.items()})
    operands = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars]
    jitted = jax.jit(functools.partial(substitute, **equation.params))
    [call] = jax.make_jaxpr(jitted)(*operands).eqns
    return equation.replace(primitive=call.primitive, params=call.params)


def _maximum(a: Array, b: Array) -> Array:
    return jnp.where((a > b) | (a != a), a, b)


def _minimum(a: Array, b: Array) -> Array:
    return jnp.where((a < b) | (a != a), a, b)


def _smallest(values: Array, axes: tuple[int, ...], **_: Any) -> Array:
    """The minimum of integers is the one reduction that Mosaic GPU does by plain shuffles."""
    if values.dtype != jnp.float32:
        return jnp.min(values, axes)
    keys = _ordered(lax.bitcast_convert_type(values, jnp.int32))
    keys = jnp.where(values != values, jnp.iinfo(jnp.int32).min, keys)  # it comes back as a NaN
    return lax.bitcast_convert_type(_ordered(jnp.min(keys, axes)), jnp.float32)


def _largest(values: Array, axes: tuple[int, ...], **_: Any) -> Array:
    if values.dtype == jnp.float32:
        return -_smallest(-values, axes)
    return ~_smallest(~values, axes)


def _ordered(bits: Array) -> Array:
    """Makes integer order agree with float order below zero too. It is its own inverse."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(jnp.int32).max, bits)


_SUBSTITUTES: dict[Any, Callable[..., Array]] = {
    lax.max_p: _maximum,
    lax.min_p: _minimum,
    lax.reduce_max_p: _largest,
    lax.reduce_min_p: _smallest,
}
