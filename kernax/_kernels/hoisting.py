"""Turns the traced values that users' functions close over into leaves of the kernel.

A derivative rule sees only its arguments. So does `stop_gradient`, which shields the solver.
"""

import collections
import itertools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from kernax._kernels.base import Kernel
from kernax._kernels.functions import Function, FunctionKernel, is_user_code
from kernax._linalg.products import at_full_precision


@at_full_precision()
def without_closures(kernel: Kernel, examples: list[Any]) -> Kernel:
    """The result takes examples of these types, and no others."""
    nodes, structure = jax.tree.flatten(kernel, is_leaf=is_user_code)
    argument_types: dict[int, dict[Hashable, Any]] = collections.defaultdict(dict)

    def spy(index: int) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            argument_types[index][_shapes(arguments)] = jax.eval_shape(lambda: arguments)
            return nodes[index](*arguments)

        return call

    def rebuilt(replacement: Callable[[int], Callable[..., Any]]) -> Kernel:
        def like(node: Any, fn: Callable[..., Any]) -> Any:
            return FunctionKernel(Function(fn), None) if isinstance(node, Kernel) else Function(fn)

        return jax.tree.unflatten(
            structure,
            [
                like(node, replacement(k)) if is_user_code(node) else node
                for k, node in enumerate(nodes)
            ],
        )

    for pair in itertools.product(examples, repeat=2):
        jax.eval_shape(lambda x, z: rebuilt(spy)(x, z), *pair)
    return rebuilt(lambda index: _hoisted(nodes[index], argument_types[index]))


def _shapes(arguments: Any) -> Hashable:
    return tuple(jnp.shape(leaf) for leaf in jax.tree.leaves(arguments))


def _hoisted(fn: Callable[..., Any], types: dict[Hashable, Any]) -> Callable[..., Any]:
    trace = jax.make_jaxpr(lambda *a: fn(*a), return_shape=True)
    traces = [trace(*arguments) for arguments in types.values()]
    programs = [(traced.jaxpr, jax.tree.structure(result)) for traced, result in traces]

    def call(constants: list[Any], *arguments: Any) -> Any:
        which = list(types).index(_shapes(arguments))
        jaxpr, structure = programs[which]
        flat = jaxpr_as_fun(ClosedJaxpr(jaxpr, constants[which]))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(structure, flat)

    return jax.tree_util.Partial(call, [list(traced.consts) for traced, _ in traces])
