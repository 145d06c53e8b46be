"""The fused product for every card from Turing on. A tile of kernel values stays in registers.

Each warp reads its operands through the cache, and shares nothing with the others. So the loop
needs no shared memory and no barrier, and cannot race.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from kernax._operators.fused import grid
from kernax._operators.fused.formula import Formula
from kernax._operators.fused.terms import Exact, Split, Term, summand

# The float16 features of one `mma.sync`.
_DEPTH = 16


def product_in_registers(formula: Formula, terms: list[Term], matrix: Array, used: Array) -> Array:
    """formula(terms) @ matrix, whose rows from `used` on are 0."""
    # The tiles of all terms share 64 registers of a thread, so that several blocks run at once.
    shape = {1: (128, 64), 2: (64, 64)}.get(formula.bulk, (64, 32))

    def body(share: grid.Share, operands: list[Any]) -> None:
        rows = pl.ds(lax.axis_index("block") * shape[0], shape[0])

        def value(term: Term, refs: Any, columns: Any) -> Array:
            if isinstance(term, Split):
                return _on_tensor_cores(rows, columns, *refs)
            return _by_features(term.kind, rows, columns, *refs)

        def terms_of(tile: Array) -> list[Array]:
            columns = share.columns_of(tile)
            return [value(*both, columns) for both in zip(terms, operands, strict=True)]

        share.sum_tiles(rows, terms_of)

    operands, height = [_laid_out(term, shape) for term in terms], len(terms[0].left)
    return grid.launch(body, operands, formula, matrix, used, height=height, block=shape)


def _laid_out(term: Term, shape: tuple[int, int]) -> tuple[Array, ...]:
    """Features come first, so that the threads of a warp read neighbouring addresses."""
    left, right = grid.padded_rows(term.left, shape[0]), grid.padded_rows(term.right, shape[1])
    if isinstance(term, Exact):
        return left.T, right.T, *([] if term.scales is None else [term.scales])

    def in_chunks(table: Array) -> Array:
        table = jnp.pad(table, ((0, 0), (0, -table.shape[1] % _DEPTH)))
        return table.reshape(len(table), -1, _DEPTH).swapaxes(0, 1)

    return in_chunks(left), in_chunks(right)


def _on_tensor_cores(rows: Any, columns: Any, left_ref: Any, right_ref: Any) -> Array:
    def add(chunk: Array, total: Array) -> Array:
        left = grid.load(left_ref.at[chunk, rows], layouts.MMA_LHS(jnp.float16))
        right = right_ref.at[chunk, columns].transpose((1, 0))
        return plgpu.mma(total, left, grid.load(right, layouts.MMA_RHS(jnp.float16)))  # type: ignore[attr-defined]

    layouts: Any = plgpu.Layout
    return _tile(add, left_ref.shape[0], (rows.size, columns.size))


def _by_features(
    kind: str, rows: Any, columns: Any, left_ref: Any, right_ref: Any, scales_ref: Any = None
) -> Array:
    def add(feature: Array, total: Array) -> Array:
        x = grid.down_rows(left_ref.at[feature, rows], shape)
        z = grid.along_columns(right_ref.at[feature, columns], shape)
        return total + summand(kind, x, z, None if scales_ref is None else scales_ref[feature])

    shape = rows.size, columns.size
    return _tile(add, left_ref.shape[0], shape)


def _tile(add: Callable[[Array, Array], Array], steps: int, shape: tuple[int, int]) -> Array:
    # `mma.sync` holds its sums in the layout that `wgmma` does.
    zeros = plgpu.layout_cast(jnp.zeros(shape, jnp.float32), plgpu.Layout.WGMMA)
    return lax.fori_loop(jnp.int32(0), jnp.int32(steps), add, zeros)
