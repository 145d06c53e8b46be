"""Blocks of one shape, as a traced loop needs: half of the last block, and half new."""

from typing import Self

import equinox as eqx
from jax import Array

from kernax._problem.problem import Problem
from kernax._runtime.arrays import Record, is_on_host, xp
from kernax._runtime.tracing import next_power_of_two
from kernax._solvers.dual.selection import among_active, worst_violators, worth_keeping
from kernax._solvers.dual.side_by_side import blocks_in_use, most_blocks

_LEAST_SLOTS = 256


class FixedBlocks(Record):
    kept: Array
    size: int = eqx.field(static=True)
    side_by_side: int = eqx.field(static=True)
    is_whole: bool = eqx.field(static=True)

    @classmethod
    def first(cls, problem: Problem, beta: Array, size: int) -> Self:
        count = most_blocks(problem, size)
        return cls(xp.full(count * size // 2, beta.size, xp.int32), size, count, beta.size < size)

    def next(
        self, problem: Problem, beta: Array, slope: Array, active: Array | None
    ) -> tuple[Array, Array]:
        """The place in each slot, and their kernel values. The first slot is empty."""
        places = self._all(beta) if self.is_whole else self._some(problem, beta, slope, active)
        rows = places % beta.shape[1]
        return places, problem.gram.block(rows, rows)

    def _all(self, beta: Array) -> Array:
        slots = beta.size + 1
        if is_on_host():  # so that one program solves the blocks of many sizes
            slots = min(max(next_power_of_two(slots), _LEAST_SLOTS), self.size)
        places = beta.size - xp.arange(slots, dtype=xp.int32)
        return xp.where(places < 0, beta.size, places)

    def _some(self, problem: Problem, beta: Array, slope: Array, active: Array | None) -> Array:
        dual, half = problem.prepared, len(self.kept)
        slots, in_use = xp.arange(half), half
        if self.side_by_side > 1:
            in_use = self.size // 2 * blocks_in_use(dual, beta, self.size, self.side_by_side)  # type: ignore[assignment]
        kept = xp.where(slots > half - in_use, among_active(self.kept, beta, active), beta.size)
        new = worst_violators(dual, beta, slope, kept, active, half)
        return xp.concatenate([kept, xp.where(slots < in_use, new, beta.size)])

    def after(self, places: Array, real: Array, is_free: Array, has_moved: Array) -> Self:
        if self.is_whole:
            return self
        return self._replace(kept=worth_keeping(places, real, is_free, has_moved, len(self.kept)))
