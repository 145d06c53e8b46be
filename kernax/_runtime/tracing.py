"""Small tools for code that runs both eagerly and under JAX's transformations."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import get_opaque_trace_state

from kernax._runtime.arrays import is_on_host

T = TypeVar("T")

MOST_INDEXED = 2**31 - 1
"""Indices are int32, also with x64."""
_OUTSIDE_TRANSFORMATIONS = get_opaque_trace_state()


def concrete(value: Any) -> np.ndarray | None:
    """The value on the host, or None where `jit` or `vmap` hides it. Plain `grad` does not."""
    if isinstance(value, jax.core.Tracer):
        value = value.to_concrete_value()
    return None if value is None else np.asarray(value)


def known_false(flag: Array) -> bool:
    known = concrete(flag)
    return known is not None and not known


def is_traced(tree: Any) -> bool:
    if is_on_host():
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_staging() -> bool:
    """Whether this code runs inside `jit`, where even work on known values is put off."""
    if is_on_host() or get_opaque_trace_state() == _OUTSIDE_TRANSFORMATIONS:
        return False
    return isinstance(jax.device_put(np.False_), jax.core.Tracer)


@jax.custom_batching.custom_vmap
def in_any_lane(flags: Array) -> Array:
    """`flags`, but under `vmap` their OR over all lanes.

    A `cond` on a batched flag runs both branches. On this flag it runs one, for all lanes.
    """
    return flags


@in_any_lane.def_vmap
def _in_any_lane_rule(_size: int, _batched: Any, flags: Array) -> tuple[Array, bool]:
    return in_any_lane(jnp.any(flags, axis=0)), False


def vmap_in_groups(fn: Callable[..., T], most: int | None, *arguments: Any) -> T:
    """`fn(*arguments)`, which under `vmap` runs `most` lanes at a time. None means all.

    `fn` may close over nothing traced, and has no derivative.
    """
    if most is None:
        return fn(*arguments)
    grouped = jax.custom_batching.custom_vmap(fn)

    @grouped.def_vmap
    def rule(count: int, is_batched: Any, *arguments: Any) -> tuple[T, Any]:
        batched, shared = eqx.partition(arguments, tuple(is_batched))
        size = even_size(count, most) if count else 1
        groups = ceil_divide(count, size)

        def one(own: Any, shared: Any) -> T:
            return fn(*eqx.combine(own, shared))

        def group(own: Any) -> T:  # an outer `vmap` gets the lanes that this one leaves
            return vmap_in_groups(
                jax.vmap(one, (0, None)) if size > 1 else one, most // size, own, shared
            )

        def in_groups(part: Array) -> Array:
            # Copies fill the last group, which would otherwise compile for itself.
            part = part[np.minimum(np.arange(groups * size), count - 1)] if count % size else part
            return part.reshape(groups, size, *part.shape[1:]) if size > 1 else part

        def joined(part: Array) -> Array:
            return part.reshape(groups * size, *part.shape[2:])[:count] if size > 1 else part

        if size == count > 1:
            results = group(batched)
        else:
            results = jax.tree.map(joined, lax.map(group, jax.tree.map(in_groups, batched)))
        return results, jax.tree.map(lambda _: True, results)

    return grouped(*arguments)  # type: ignore[no-any-return]


def fold_while(
    body: Callable[[T, Array], T], init: T, *, stride: int, stop: Array, bound: int
) -> T:
    """Folds `body` over the offsets 0, stride, ... below `stop`, which is at most `bound`.

    Unlike a `while_loop` it has a reverse derivative, and that stores nothing from `body`.
    Offsets past `stop` may run too, and must change nothing.
    """
    if is_on_host():
        return functools.reduce(body, range(0, stop, stride), init)  # type: ignore[arg-type]
    if bound <= stride:
        return body(init, jnp.int32(0))

    @jax.checkpoint
    def visit(carry: T, offset: Array) -> tuple[T, None]:
        return lax.cond(in_any_lane(offset < stop), body, lambda c, _: c, carry, offset), None

    offsets = jnp.arange(0, min(bound, MOST_INDEXED), stride, dtype=jnp.int32)
    return lax.scan(visit, init, offsets)[0]


def ceil_divide(a: Any, b: int) -> Any:
    return (a + b - 1) // b


def even_size(total: int, most: int) -> int:
    """The size of the fewest equal tiles, of at most `most` but at least 1, that cover `total`."""
    return ceil_divide(total, ceil_divide(total, max(most, 1)))


def size_class(count: int) -> int:
    """The next of a few sizes, so that near counts compile once. From 2,048 it adds under 1 / 8."""
    power = next_power_of_two(count)
    step = max(min(power // 4, 256), power // 16, 64)
    return step * ceil_divide(count, step)


def next_power_of_two(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()
