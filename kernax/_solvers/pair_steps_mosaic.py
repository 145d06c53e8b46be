"""`pair_steps` inside one Mosaic GPU kernel, where a step costs no launch.

It needs JAX 0.11.2, so it is imported only where it will run.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.pallas import mosaic_gpu as plgpu

from kernax._solvers.pair_steps import Block, pair_steps
from kernax._tracing import next_power_of_two

# A block's vectors lie in the registers of one warpgroup, so they are padded to a multiple of this.
_THREADS = 128


def solve_in_mosaic(distances: Array, block: Block, target: Array, groups: int) -> Array:
    count = len(distances)
    size = max(next_power_of_two(count), _THREADS)
    distances = jnp.pad(distances, (0, size - count), constant_values=1)
    block = Block(*(jnp.pad(part, (0, size - count)) for part in block))
    block = block._replace(position=jnp.arange(size, dtype=jnp.int32))
    layout = plgpu.Layout.WG_STRIDED((size,), vec_size=min(size // _THREADS, 4))

    load: Any = functools.partial(plgpu.load, layout=layout, optimized=False)

    def body(distances_ref: Any, target_ref: Any, *refs: Any) -> None:
        *block_refs, change_ref = refs
        loaded = Block(*map(load, block_refs))
        change_ref[...] = pair_steps(
            lambda i: load(distances_ref.at[i]), loaded, target_ref[0], groups
        )

    kernel = plgpu.kernel(
        body,
        out_type=jax.ShapeDtypeStruct((size,), jnp.float32),
        compiler_params=plgpu.CompilerParams(
            approx_math=True,
            lowering_semantics=plgpu.LoweringSemantics.Lane,  # the other cannot bitcast a scalar
        ),
    )
    return kernel(distances, target[None], *block)[:count]
