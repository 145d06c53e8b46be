"""The kernel values of a block on the host, where its size may change from step to step."""

from typing import Any

import numpy as np

from kernax._operators.base import Gram
from kernax._operators.tiles import transpose_into
from kernax._runtime import arrays, device
from kernax._runtime.tracing import ceil_divide
from kernax._solvers.dual.pair_steps_native import CHUNK, Square

# Each compiles a program. Memory that a block does not reach is never touched, and costs nothing.
_CAPACITIES = 2048, 8192
# Variables that have left stay in the block, which saves computing it anew, up to this factor.
_SLACK = 1.5


class StoredBlock:
    """Slot 0 is empty, as `solve_block` wants."""

    def __init__(self, gram: Gram, curvature: Any, block_size: int, growth: int) -> None:
        small, large = _CAPACITIES
        has_room = large**2 * gram.dtype.itemsize <= device.dense_room()
        capacity = large if len(curvature) >= small and has_room else small
        self.gram, self.curvature, self.block_size = gram, curvature, block_size
        self.most = min(growth * block_size, capacity) - 1
        self.flat = arrays.empty((capacity**2,), gram.dtype)
        self.places: Any = np.zeros(0, np.int32)
        self.stride = 0

    def kept_count(self, free: Any) -> int:
        return min(max(int(free), self.block_size // 2), self.most * 2 // 3)

    def new_count(self, kept: int) -> int:
        return min(max(kept // 2, self.block_size), self.most - kept)

    def holding(self, wanted: Any) -> tuple[Any, Square]:
        """The place in each slot, among which are all the wanted ones, and their values."""
        empty = len(self.curvature)
        wanted = wanted[wanted < empty]
        new = wanted[np.isin(wanted, self.places, invert=True, kind="table")]
        if len(self.places) + len(new) >= min(self.stride, _SLACK * (len(wanted) + 1)):
            order = self.gram._quickest_order(wanted % self.gram.shape[0])
            self.places, new = wanted[:0], wanted[order]
            self.stride = _whole_chunks(min(int(_SLACK * len(new)), empty, self.most) + 1)
        old, self.places = 1 + len(self.places), np.concatenate([self.places, new])
        used, rows = 1 + len(self.places), self.places % self.gram.shape[0]
        size = _whole_chunks(used)
        matrix = self.flat[: size * self.stride].reshape(size, self.stride)
        if len(new):
            self.gram._write_block(
                rows[old - 1 :] if old > 1 else rows, rows, matrix[old:used, 1:used]
            )
            transpose_into(matrix[1:old, old:used], matrix[old:used, 1:old])
            self.flat[:: self.stride + 1][old:used] += self.curvature[new]
        matrix[0, :size] = matrix[used:, :size] = matrix[:used, used:size] = matrix[:used, 0] = 0
        places = np.full(size, empty, np.int32)
        places[1:used] = self.places
        sizes = self.stride, size, size if self.gram._is_valid else old
        return places, Square(self.flat, *np.array(sizes, f"int{8 * self.flat.itemsize}"))


def _whole_chunks(count: int) -> int:
    return CHUNK * ceil_divide(count, CHUNK)
