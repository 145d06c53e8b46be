"""Turns the traced values that users' functions close over into leaves of the kernel.

A derivative rule sees only its arguments. So does `stop_gradient`, which shields the solver.
"""

import itertools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from kernax._kernels.base import Kernel
from kernax._kernels.functions import Function, FunctionKernel, is_user_code
from kernax._linalg.products import at_full_precision

_Types = dict[Hashable, Any]
"""The types of the arguments that a function was called with, by their shapes."""


@at_full_precision()
def without_closures(kernel: Kernel, examples: list[Any]) -> Kernel:
    """The result takes examples of these types, and no others."""
    nodes, structure = jax.tree.flatten(kernel, is_leaf=is_user_code)
    argument_types: list[_Types] = [{} for _ in nodes]

    def rebuilt(wrap: Callable[[Any, _Types], Callable[..., Any]]) -> Kernel:
        def replaced(node: Any, types: _Types) -> Any:
            if not is_user_code(node):
                return node
            fn = Function(wrap(node, types))
            return FunctionKernel(fn, None) if isinstance(node, Kernel) else fn

        return jax.tree.unflatten(structure, map(replaced, nodes, argument_types))

    for pair in itertools.product(examples, repeat=2):
        jax.eval_shape(lambda x, z: rebuilt(_spying)(x, z), *pair)
    return rebuilt(_hoisted)


def _spying(fn: Callable[..., Any], types: _Types) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        types[_shapes(arguments)] = jax.eval_shape(lambda: arguments)
        return fn(*arguments)

    return call


def _shapes(arguments: Any) -> Hashable:
    return tuple(jnp.shape(leaf) for leaf in jax.tree.leaves(arguments))


def _hoisted(fn: Callable[..., Any], types: _Types) -> Callable[..., Any]:
    trace = jax.make_jaxpr(lambda *a: fn(*a), return_shape=True)
    traces = [trace(*arguments) for arguments in types.values()]
    programs = [(traced.jaxpr, jax.tree.structure(result)) for traced, result in traces]

    def call(constants: list[Any], *arguments: Any) -> Any:
        which = list(types).index(_shapes(arguments))
        jaxpr, structure = programs[which]
        flat = jaxpr_as_fun(ClosedJaxpr(jaxpr, constants[which]))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(structure, flat)

    return jax.tree_util.Partial(call, [list(traced.consts) for traced, _ in traces])
