"""The Mosaic GPU kernel of the fused product. It needs JAX 0.11.2, and a Hopper GPU.

One warpgroup copies chunks of the operands into a ring of shared buffers. Each of the others owns
some rows: it multiplies the chunks on tensor cores, applies the formula, and sums in registers.
Only the copy engine and the tensor cores touch the ring, so no plain read can race with a refill.
"""

import dataclasses
import functools
import itertools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from kernax._operators.fused.formula import Formula
from kernax._tracing import ceil_divide

_SHARED_BYTES = 220 * 1024
# Two for each multiprocessor of an H100.
_LEAST_BLOCKS = 264
_TARGETS_AT_ONCE = 8


@dataclasses.dataclass(frozen=True)
class Tiling:
    rows: int
    """For each computing warpgroup."""
    columns: int
    depth: int
    """The float16 features in a chunk."""
    groups: int = 2
    stages: int = 4
    keeps_rows: bool = True
    """Whether a block's rows stay in shared memory. If not, they pass through the ring too."""

    @classmethod
    def for_widths(cls, widths: list[int]) -> Self:
        # The tiles of all terms share 128 registers of a thread.
        rows, columns = {1: (128, 128), 2: (64, 128)}.get(len(widths), (64, 64))
        tiling = cls(rows, columns, 32 if max(widths) <= 320 else 64)
        return dataclasses.replace(tiling, keeps_rows=tiling.shared_bytes(widths) <= _SHARED_BYTES)

    def chunks(self, widths: list[int]) -> list[int]:
        return [ceil_divide(width, self.depth) for width in widths]

    def shared_bytes(self, widths: list[int]) -> int:
        held = sum(self.chunks(widths)) if self.keeps_rows else self.stages
        return 2 * self.depth * (held * self.groups * self.rows + self.stages * self.columns)


class _Scratch(NamedTuple):
    left: Any
    right: Any
    rows_ready: Any
    filled: Any
    emptied: Any


def fused_product(
    formula: Formula,
    lefts: list[Array],
    rights: list[Array],
    matrix: Array,
    used: Array,
    tiling: Tiling | None = None,
) -> Array:
    """formula(left @ right.T for each term) @ matrix, whose rows from `used` on are 0."""
    widths = [left.shape[1] for left in lefts]
    tiling = tiling or Tiling.for_widths(widths)
    count, (width, targets) = len(lefts[0]), matrix.shape
    passes = ceil_divide(targets, _TARGETS_AT_ONCE)
    at_once = ceil_divide(targets, passes)

    def packed(parts: list[Array], multiple: int) -> Array:
        """Padding repeats a row, since the formula may not be finite at a row of zeros."""
        table = jnp.hstack([jnp.pad(p, ((0, 0), (0, -p.shape[1] % tiling.depth))) for p in parts])
        return jnp.pad(table, ((0, -len(table) % multiple), (0, 0)), mode="edge")

    left, right = packed(lefts, tiling.groups * tiling.rows), packed(rights, tiling.columns)
    weights = jnp.pad(matrix.T, ((0, passes * at_once - targets), (0, len(right) - width)))
    blocks = len(left) // (tiling.groups * tiling.rows)
    # With few rows, several blocks share out the columns of the same rows.
    shares = min(
        ceil_divide(_LEAST_BLOCKS, blocks * passes), ceil_divide(width, 8 * tiling.columns)
    )
    parameters, structure = jax.tree.flatten(formula)
    chunks = tiling.chunks(widths)
    kernel = plgpu.kernel(
        functools.partial(_body, tiling, chunks, at_once, structure),
        out_type=jax.ShapeDtypeStruct((shares, len(weights), len(left)), jnp.float32),
        grid=(passes, shares, blocks),
        grid_names=("pass", "share", "block"),
        num_threads=tiling.groups + 1,
        thread_name="group",
        scratch_types=tuple(_scratch(tiling, sum(chunks))),
        compiler_params=plgpu.CompilerParams(
            approx_math=formula.is_approximable, lowering_semantics=plgpu.LoweringSemantics.Lane
        ),
    )
    tiles = ceil_divide(used, tiling.columns).astype(jnp.int32)[None]
    scalars = jnp.array([*parameters, 0], jnp.float32)
    return jnp.sum(kernel(left, right, weights, tiles, scalars), 0)[:targets, :count].T


def _scratch(tiling: Tiling, chunks: int) -> _Scratch:
    depth, stages, groups = tiling.depth, tiling.stages, tiling.groups
    layout = plgpu.TilingTransform((8, depth)), plgpu.SwizzleTransform(2 * depth)
    held, copies = (chunks, 1) if tiling.keeps_rows else (stages, 1 + groups)
    return _Scratch(
        left=plgpu.SMEM((held, groups, tiling.rows, depth), jnp.float16, transforms=layout),
        right=plgpu.SMEM((stages, tiling.columns, depth), jnp.float16, transforms=layout),
        rows_ready=plgpu.Barrier(num_arrivals=chunks, num_barriers=groups),
        filled=plgpu.Barrier(num_arrivals=copies, num_barriers=stages),
        emptied=plgpu.Barrier(num_arrivals=groups, num_barriers=stages),
    )


def _body(tiling: Tiling, chunks: list[int], at_once: int, structure: Any, *refs: Any) -> None:
    left_ref, right_ref, weights_ref, tiles_ref, scalars_ref, out_ref = refs[:6]
    shared, stages, per_tile = _Scratch(*refs[6:]), tiling.stages, sum(chunks)
    group, share, shares = lax.axis_index("group"), lax.axis_index("share"), out_ref.shape[0]
    first_group, first_target = (
        lax.axis_index("block") * tiling.groups,
        lax.axis_index("pass") * at_once,
    )
    tiles = lax.div(tiles_ref[0] + (shares - 1) - share, jnp.int32(shares))

    def slot_of(step: Array) -> Array:
        return lax.rem(step, jnp.int32(stages))

    def rows_of(group: Any) -> Any:
        return pl.ds((first_group + group) * tiling.rows, tiling.rows)

    def columns_of(tile: Array) -> Any:
        return pl.ds((tile * shares + share) * tiling.columns, tiling.columns)

    def fetch(source: Any, rows: Any, chunk: Any, buffer: Any, barrier: Any) -> None:
        features = pl.ds(chunk * tiling.depth, tiling.depth)
        plgpu.copy_gmem_to_smem(source.at[rows, features], buffer, barrier)

    @pl.when(group == tiling.groups)
    def _copy() -> None:
        plgpu.set_max_registers(40, action="decrease")
        steps = tiles * per_tile

        @pl.loop(jnp.int32(0), steps)
        def _(step: Array) -> None:
            tile, chunk = lax.div(step, jnp.int32(per_tile)), lax.rem(step, jnp.int32(per_tile))
            slot = slot_of(step)
            pl.when(step >= stages)(lambda: plgpu.barrier_wait(shared.emptied.at[slot]))
            filled = shared.filled.at[slot]
            fetch(right_ref, columns_of(tile), chunk, shared.right.at[slot], filled)
            for other in range(0 if tiling.keeps_rows else tiling.groups):
                fetch(left_ref, rows_of(other), chunk, shared.left.at[slot, other], filled)

        # A barrier must not be left with a phase that nobody waited for.
        pl.loop(jnp.int32(0), jnp.minimum(steps, stages))(
            lambda slot: plgpu.barrier_wait(shared.emptied.at[slot])
        )

    @pl.when(group < tiling.groups)
    def _compute() -> None:
        plgpu.set_max_registers(min(464 // tiling.groups // 8 * 8, 232), action="increase")
        formula = structure.unflatten(scalars_ref[k] for k in range(structure.num_leaves))
        if tiling.keeps_rows:
            ready = shared.rows_ready.at[group]
            for chunk in range(per_tile):
                fetch(left_ref, rows_of(group), chunk, shared.left.at[chunk, group], ready)
            plgpu.barrier_wait(ready)

        def product(tile: Array, start: int, stop: int) -> Array:
            def accumulate(total: Any) -> Array:
                @pl.loop(jnp.int32(start), jnp.int32(stop))
                def _(chunk: Array) -> None:
                    slot = slot_of(tile * per_tile + chunk)
                    plgpu.barrier_wait(shared.filled.at[slot])
                    left = shared.left.at[chunk if tiling.keeps_rows else slot, group]
                    plgpu.wgmma(total, left, shared.right.at[slot].transpose((1, 0)))
                    plgpu.wgmma_wait(0)
                    plgpu.barrier_arrive(shared.emptied.at[slot])

                return total[...]

            return pl.run_scoped(accumulate, plgpu.ACC((tiling.rows, tiling.columns), jnp.float32))

        def add_tile(tile: Array, sums: list[tuple[Array, Array]]) -> list[tuple[Array, Array]]:
            spans = itertools.pairwise([0, *itertools.accumulate(chunks)])
            values, new = formula([product(tile, *span) for span in spans]), []
            for target, (total, excess) in enumerate(sums):
                weights = plgpu.load(  # type: ignore[call-arg]
                    weights_ref.at[first_target + target, columns_of(tile)],
                    layout=plgpu.Layout.WGMMA.reduce(0),
                    optimized=False,
                )
                term = jnp.sum(values * lax.broadcast_in_dim(weights, values.shape, [1]), 1)
                term = term - excess  # Kahan's summation
                new.append((total + term, (total + term) - total - term))
            return new

        zeros = plgpu.layout_cast(jnp.zeros(tiling.rows, jnp.float32), plgpu.Layout.WGMMA.reduce(1))
        sums = lax.fori_loop(jnp.int32(0), tiles, add_tile, [(zeros, zeros)] * at_once)
        for target, (total, _) in enumerate(sums):
            out_ref[share, first_target + target, rows_of(group)] = total
