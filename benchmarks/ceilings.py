"""What this device can do at best, measured on it."""

import functools

import jax
import jax.numpy as jnp

from benchmarks.harness import once


def _best_seconds(fn: jax.stages.Wrapped, *arguments: jax.Array) -> float:
    return min(once(functools.partial(fn, *arguments))[1] for _ in range(6))


@functools.cache
def operations_a_second() -> float:
    """In a matrix product of float32 accuracy, which on a GPU is three in float16."""
    is_gpu = jax.default_backend() == "gpu"
    size = 8192 if is_gpu else 2048
    square = jnp.ones((size, size), jnp.float16 if is_gpu else jnp.float32)
    product = jax.jit(functools.partial(jnp.matmul, precision=None if is_gpu else "highest"))
    return 2 * size**3 / _best_seconds(product, square, square) / (3 if is_gpu else 1)


@functools.cache
def exponentials_a_second() -> float:
    values, depth = jnp.ones(2**22 if jax.default_backend() == "cpu" else 2**26), 8
    several = jax.jit(lambda v: sum(jnp.exp(v - k) for k in range(depth)))
    return depth * len(values) / _best_seconds(several, values)


def least_seconds(kernel_values: int, features: int) -> float:
    """For RBF values, if products and exponentials overlapped perfectly."""
    return kernel_values * max(2 * features / operations_a_second(), 1 / exponentials_a_second())
