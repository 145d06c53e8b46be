"""One block of the dual, from its kernel values to the change that its pair steps make."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._problem.dual import midpoint
from kernax._problem.problem import NEGATIVE_CURVATURE
from kernax._runtime import native
from kernax._runtime.arrays import xp
from kernax._runtime.programs import compile_ahead, program, with_wide_vectors
from kernax._solvers.dual.growing_blocks import GrowingBlocks
from kernax._solvers.dual.pair_route import run_pair_steps
from kernax._solvers.dual.pair_steps import Block, index_type
from kernax._solvers.dual.pair_steps_native import CHUNK, Square, solve_natively


def solve_block(
    kernel: Array | Square,
    real: Array,
    curvature: Array,
    block: Block,
    groups: int,
    tol: Array,
    gain: int,
) -> tuple[Array, Array]:
    """The change in the block, and whether a pair in it has negative curvature.

    The violation falls by the factor `gain`, or to half of `tol`. The slots outside `real` are
    empty. With no `groups`, the first must be.
    """
    block, target = _centred(block, groups, tol, gain)
    if isinstance(kernel, Square):
        return _native_steps(kernel, curvature, block, target, max(groups, 1))
    if native.available():
        kernel = kernel if groups else kernel.at[0].set(0).at[:, 0].set(0)
        return _native_steps(Square.of(kernel, curvature), curvature, block, target, max(groups, 1))
    diagonal = xp.where(real, xp.diagonal(kernel), 0)
    return _steps_on_block(kernel, diagonal, real, curvature, block, target, max(groups, 1))


def _centred(block: Block, groups: int, tol: Array, gain: int) -> tuple[Block, Array]:
    """With each group's slopes around 0, and the violation at which to stop."""
    slope, fall, rise = block[:3]
    index = xp.arange(len(slope), dtype=index_type(slope.dtype))
    if groups == 0:
        # Without a prescribed sum, the empty first slot takes up the difference. A pair step
        # with it is then a step in one coordinate.
        fall, rise = xp.where(index == 0, -np.inf, fall), xp.where(index == 0, np.inf, rise)
    violation = xp.zeros_like(tol)
    for member in [block.group == g for g in range(groups)] if groups > 1 else [True]:
        top = xp.max(xp.where(member & (rise > 0), block.slope, -np.inf))
        bottom = xp.min(xp.where(member & (fall < 0), block.slope, np.inf))
        slope = xp.where(member, slope - midpoint(top, bottom), slope)
        violation = xp.maximum(violation, top - bottom)
    target = xp.maximum(violation / gain, xp.minimum(tol, violation) / 2)
    return Block(slope, fall, rise, index, block.group), target


def _native_steps(
    square: Square, curvature: Array, block: Block, target: Array, groups: int
) -> tuple[Array, Array]:
    count, capacity = len(curvature), math.isqrt(len(square.flat))

    def padded(vector: Array) -> Array:
        return xp.concatenate([vector, xp.zeros(capacity - count, vector.dtype)])

    diagonal = square.flat[block.position * (square.stride + 1)]
    position = xp.arange(capacity, dtype=block.position.dtype)
    vectors = (
        padded(diagonal),
        padded(curvature),
        Block(*map(padded, block))._replace(position=position),
    )
    change, indefinite = _run_natively(groups, square, *vectors, target)
    return change[:count], indefinite


@program
@with_wide_vectors
def _run_natively(groups: int, *arguments: Any) -> tuple[Array, Array]:
    return native.run(functools.partial(solve_natively, groups=groups), *arguments)


def compile_block_ahead(blocks: GrowingBlocks, groups: int) -> None:
    zeros: Any = np.zeros(CHUNK, blocks.flat.dtype)
    block = Block(zeros, zeros, zeros, zeros, zeros.astype(np.int32))
    square = blocks.holding(np.zeros(0, np.int32))[1]
    compile_ahead(solve_block, square, zeros > 0, zeros, block, groups, zeros[0], 1)


@program
def _steps_on_block(
    kernel: Array,
    diagonal: Array,
    real: Array,
    curvature: Array,
    block: Block,
    target: Array,
    groups: int,
) -> tuple[Array, Array]:
    def both(operation: Callable[..., Array], vector: Array) -> Array:
        return operation(vector[:, None], vector[None])

    scale = jnp.finfo(kernel.dtype).eps * both(jnp.add, jnp.abs(diagonal))
    distances = both(jnp.add, diagonal) - 2 * jnp.where(both(jnp.bitwise_and, real), kernel, 0)
    is_negative = distances < -NEGATIVE_CURVATURE * scale
    indefinite = jnp.any(is_negative & both(jnp.bitwise_and, block.fall < block.rise))
    distances = jnp.maximum(distances + curvature[:, None] + curvature[None], scale + 1e-18)
    distances = jnp.where(both(jnp.equal, block.position), scale + 1e-18, distances)
    return run_pair_steps(distances, block, target, groups), indefinite
