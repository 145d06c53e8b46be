"""Blocks for the host, which grow to hold the free variables, since those move in every step."""

from typing import Any, Self

import numpy as np

from kernax._operators.dense import row_ranges, sum_of_rows
from kernax._operators.tiles import transpose_into
from kernax._problem.problem import Problem
from kernax._runtime import arrays, device
from kernax._runtime.tracing import ceil_divide
from kernax._solvers.dual.pair_steps import index_type
from kernax._solvers.dual.pair_steps_native import CHUNK, Square
from kernax._solvers.dual.selection import among_active, worst_violators, worth_keeping

# Each compiles a program. Memory that a block does not reach is never touched, and costs nothing.
_CAPACITIES = 2048, 8192
_GROWTH = 8
# Variables that have left stay in the block, which saves packing it anew, up to this factor.
_SLACK = 1.3
# A variable is worth a slot unless it is this share of the worst violation away from moving.
_NEAR = 0.25
# To read a value from memory, in the units of `Gram._cost`.
_READ_COST = 40
# A problem starts as one block if all of K takes under this many multiplications. If that does
# not end soon, few variables still move, and their steps are quicker in a block of their own.
_CHEAP, _WHOLE_STEPS = 2**32, 2


class GrowingBlocks:
    """It has the methods of `FixedBlocks`, but changes in place, and keeps its kernel values.

    Slot 0 is empty, as `solve_block` wants.
    """

    side_by_side = 1

    def __init__(self, problem: Problem, beta: Any, size: int, whole: int) -> None:
        """A block has up to `_GROWTH` times `size` variables, or all if they are under `whole`."""
        (small, large), gram, dual = _CAPACITIES, problem.gram, problem.prepared
        is_large = beta.size >= small and large**2 * gram.dtype.itemsize <= device.dense_room()
        capacity = large if is_large else small
        self.gram, self.dual, self.size = gram, dual, size
        self.most = min(_GROWTH * size, capacity) - 1
        is_cheap = beta.size < min(whole, capacity) and beta.size**2 * gram._cost <= _CHEAP
        self.is_small, self.whole_steps_left = beta.size < size, _WHOLE_STEPS if is_cheap else 0
        self.flat, self.stride = arrays.empty((capacity**2,), gram.dtype), CHUNK
        self.places: Any = np.zeros(0, np.int32)
        free = np.flatnonzero((dual.lower < beta) & (beta < dual.upper))
        self.kept: Any = free[: self._kept_count(len(free))]

    @property
    def is_whole(self) -> bool:
        return bool(len(self.places) == self.dual.target.size)

    def _kept_count(self, free: int) -> int:
        return min(max(free, self.size // 2), self.most * 2 // 3)

    def next(self, problem: Problem, beta: Any, slope: Any, active: Any) -> tuple[Any, Square]:
        if self.is_small or self.whole_steps_left > 0:
            self.whole_steps_left -= 1
            return self.holding(np.arange(beta.size, dtype=np.int32))
        kept = among_active(self.kept, beta, active)
        count = min(max(len(kept) // 2, self.size), self.most - len(kept))
        new = worst_violators(self.dual, beta, slope, kept, active, count, _NEAR)
        places, square = self.holding(np.concatenate([kept, new]))
        return among_active(places, beta, active), square  # the others' scores are stale

    def after(self, places: Any, real: Any, is_free: Any, has_moved: Any) -> Self:
        if not self.is_small:
            count = min(self._kept_count(is_free.sum()), len(places))
            self.kept = worth_keeping(places, real, is_free, has_moved, count)
        return self

    def holding(self, wanted: Any) -> tuple[Any, Square]:
        """The place in each slot, among which are all the wanted ones, and their values."""
        gram, empty = self.gram, self.dual.target.size
        old = 1 + self._admit(wanted[wanted < empty])
        used, rows = 1 + len(self.places), self.places % gram.shape[0]
        matrix = self._rows(size := _whole_chunks(used))
        if used > old:
            new = rows[old - 1 :] if old > 1 else rows  # the same array shows the symmetry
            gram._write_block(new, rows, matrix[old:used, 1:used])
            transpose_into(matrix[1:old, old:used], matrix[old:used, 1:old])
            curvature = self.dual.curvature.ravel()[self.places[old - 1 :]]
            self.flat[:: self.stride + 1][old:used] += curvature
        matrix[0] = matrix[used:] = matrix[:used, used:size] = matrix[:used, 0] = 0
        places = np.full(size, empty, np.int32)
        places[1:used] = self.places
        sizes = self.stride, size, size if gram._is_valid else old
        return places, Square(self.flat, *np.array(sizes, index_type(gram.dtype)))

    def _admit(self, wanted: Any) -> int:
        """Appends these places, and makes room if it must. Returns how many keep their values."""
        new = wanted[~np.isin(wanted, self.places, kind="table")]
        if len(self.places) + len(new) >= min(self.stride, _SLACK * (len(wanted) + 1)):
            self._keep_only(np.flatnonzero(np.isin(self.places, wanted, kind="table")))
        if len(wanted) >= self.stride:
            room = min(int(_SLACK * len(wanted)), self.dual.target.size, self.most)
            self._widen(_whole_chunks(max(room, len(wanted)) + 1))
        held, self.places = len(self.places), np.concatenate([self.places, new])
        return held

    def _keep_only(self, staying: Any) -> None:
        """Rows only move up, so none is overwritten before it is read."""
        matrix, slots = self._rows(1 + len(self.places)), np.append(0, 1 + staying)
        packed, self.places = matrix[: len(slots), : len(slots)], self.places[staying]
        for part in row_ranges(len(slots), self.stride):
            packed[part] = matrix[slots[part]].take(slots, 1, mode="clip")

    def _widen(self, stride: int) -> None:
        """Rows only move down, so the last go first."""
        used = 1 + len(self.places)
        narrow, self.stride = self._rows(used)[:, :used], stride
        for part in reversed(row_ranges(used, stride)):
            self._rows(used)[part, :used] = narrow[part]

    def _rows(self, count: int) -> Any:
        return self.flat[: count * self.stride].reshape(count, self.stride)

    def product(self, vector: Any, *, is_precise: bool = False) -> Any:
        """K times a vector, in the block's rows and else 0. The vector is 0 outside them."""
        rows, firsts = np.unique(self.places % len(vector), return_index=True)
        own = sum_of_rows(self._rows(1 + len(self.places)), 1 + firsts, vector[rows], is_precise)
        curvature, total = self.dual.curvature.ravel()[self.places[firsts]], np.zeros_like(vector)
        total[rows] = own[1 + firsts] - curvature * vector[rows]
        return total

    def sparse_product(self, wanted: Any, vector: Any) -> Any:
        """As the operator's, but it computes no kernel value that the block holds."""
        is_held = np.zeros(len(vector), bool)
        is_held[self.places % len(vector)] = True
        spared = np.count_nonzero(wanted & is_held) * np.count_nonzero(vector) * self.gram._cost
        if vector[~is_held].any() or spared < _READ_COST * len(self.places) ** 2:
            return self.gram._sparse_product(wanted, vector)
        others = self.gram._sparse_product(wanted & ~is_held, vector)
        return np.where(wanted & is_held, self.product(vector), others)


def _whole_chunks(count: int) -> int:
    return CHUNK * ceil_divide(count, CHUNK)
