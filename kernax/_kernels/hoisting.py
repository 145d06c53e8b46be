"""Turns the traced values that users' functions close over into leaves of the kernel.

A derivative rule sees only its arguments. So does `stop_gradient`, which shields the solver.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from kernax._kernels.base import Kernel
from kernax._kernels.functions import Function, FunctionKernel, is_user_code


def without_closures(kernel: Kernel, example: Any) -> Kernel:
    nodes, structure = jax.tree.flatten(kernel, is_leaf=is_user_code)
    argument_types: dict[int, Any] = {}

    def spy(index: int) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            argument_types[index] = jax.eval_shape(lambda: arguments)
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

    jax.eval_shape(lambda x: rebuilt(spy)(x, x), example)
    return rebuilt(lambda index: _hoisted(nodes[index], argument_types[index]))


def _hoisted(fn: Callable[..., Any], types: Any) -> Callable[..., Any]:
    traced, result = jax.make_jaxpr(lambda *a: fn(*a), return_shape=True)(*types)
    jaxpr, structure = traced.jaxpr, jax.tree.structure(result)

    def call(constants: list[Any], *arguments: Any) -> Any:
        flat = jaxpr_as_fun(ClosedJaxpr(jaxpr, constants))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(structure, flat)

    return jax.tree_util.Partial(call, list(traced.consts))
