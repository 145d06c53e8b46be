"""Chooses how the pair steps on a block run. The routes give the same change, up to rounding."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from kernax import _device as device
from kernax import _native as native
from kernax._solvers.pair_steps import Block, solve_in_xla, solve_natively


def run_pair_steps(distances: Array, block: Block, target: Array, groups: int) -> Array:
    arguments = distances, block, target
    if native.available():
        return native.run(functools.partial(solve_natively, groups=groups), *arguments)
    in_xla = functools.partial(solve_in_xla, groups=groups)
    if distances.dtype != jnp.float32 or not device.tuning().mosaic:
        return in_xla(*arguments)
    from kernax._solvers.pair_steps_mosaic import solve_in_mosaic

    in_mosaic = functools.partial(solve_in_mosaic, groups=groups)
    return lax.platform_dependent(*arguments, cuda=in_mosaic, default=in_xla)
