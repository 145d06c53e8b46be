"""Runs a loop of small steps as one piece of machine code on a CPU.

XLA otherwise dispatches each operation of each step, at about 50 ns apiece. It makes an exception
for loops over tiny arrays, which it marks with an attribute. This module sets that attribute. It is
no public interface, so a JAX that is untested or lacks it gets the plain loop. The result
is the same.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax._runtime import device

T = TypeVar("T")

_NEWEST_TESTED_JAX = (0, 12)
LONGEST_VECTOR = 2048
"""XLA hands longer ones to libraries and threads, which native code cannot call."""


def available() -> bool:
    is_tested = jax.__version_info__[:2] <= _NEWEST_TESTED_JAX
    # With several devices XLA may put collectives into the loop.
    is_wanted = device.tuning().is_cpu and not device.is_portable() and jax.device_count("cpu") == 1
    return is_wanted and is_tested and _can_mark()


def _marked(result: T) -> T:
    from jax.experimental.xla_metadata import set_xla_metadata

    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")  # type: ignore[no-any-return]


@functools.cache
def _can_mark() -> bool:
    try:
        jax.eval_shape(_marked, jax.ShapeDtypeStruct((), jnp.float32))
    except (ImportError, TypeError):
        return False
    return True


def run(fn: Callable[..., T], *arguments: Any) -> T:
    """`fn(*arguments)`, where `fn` has no scatter, sort or custom call and closes over no array.

    No part of the result is optimised away. `vmap` would turn an update into a scatter, so lanes
    run one after another.
    """

    def with_witness(*arguments: Any) -> tuple[T, Any]:
        # XLA aborts on an argument that its simplifier has left unused, so this uses them all.
        result = fn(*arguments)
        corners = [leaf[(0,) * leaf.ndim] for leaf in jax.tree.leaves((arguments, result))]
        return result, sum(corner.astype(bool).astype(jnp.int32) for corner in corners) >= 0

    @jax.custom_batching.sequential_vmap
    def marked(*arguments: Any) -> T:
        # A constant argument would be copied into the function, and so be left unused too.
        arguments = lax.optimization_barrier(arguments)
        result, always = _marked(jax.jit(with_witness)(*arguments))
        return jax.tree.map(lambda leaf: jnp.where(always, leaf, jnp.zeros_like(leaf)), result)

    return marked(*arguments)


# Indexing that skips the wrapping of negative indices, and never becomes a scatter.


def at(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def put(array: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def gather(array: Array, *indices: Any) -> Array:
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
