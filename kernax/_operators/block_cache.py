"""Keeps K among the rows on which a solve on the host still works, once few are left."""

import math
from typing import Any

import numpy as np

from kernax._operators import tiles
from kernax._operators.base import Gram
from kernax._operators.dense import sum_of_rows
from kernax._runtime import device

_MOST_ROWS = 8192
# A block is stored only after this many times its size was computed, so it never costs much.
_PATIENCE = 4


class BlockCache:
    """It takes at most `_MOST_ROWS` squared floats, and at most `device.dense_room`."""

    def __init__(self, gram: Gram) -> None:
        self.gram, self.computed = gram, 0
        self.most = min(_MOST_ROWS, math.isqrt(device.dense_room() // gram.dtype.itemsize))
        self._clear(0)

    def _clear(self, capacity: int) -> None:
        self.rows: Any = np.zeros(0, int)
        self.slots = np.full(self.gram.shape[0], -1)
        self.block = np.zeros((capacity, capacity), self.gram.dtype)

    def product(self, wanted: Any, vector: Any) -> Any:
        """K times a vector with many zeros, in the rows of a mask, and else 0."""
        rows, columns = np.flatnonzero(wanted), np.flatnonzero(vector)
        if not (len(columns) and wanted[columns].all() and self._takes_in(rows)):
            self.computed += len(rows) * len(columns)
            return self.gram._sparse_product(wanted, vector)
        total = sum_of_rows(self.block, self.slots[columns], vector[columns], False)
        return np.where(wanted, total[self.slots], 0).astype(self.gram.dtype)

    def _takes_in(self, rows: Any) -> bool:
        """Whether the block holds these rows, after it has grown or started afresh."""
        new: Any = rows[self.slots[rows] < 0]
        if len(self.rows) + len(new) > len(self.block):
            capacity = len(rows) * 9 // 8 + 128  # some rows come back
            if capacity > self.most or self.computed < _PATIENCE * len(rows) ** 2:
                return False
            self._clear(capacity)
            new, self.computed = rows, 0
        if len(new):
            old, self.rows = len(self.rows), np.concatenate([self.rows, new])
            self.slots[new] = np.arange(old, used := len(self.rows))
            part = self.gram.rows(new).T.rows(self.rows).T if old else self.gram._subset(new)
            self.block[:old, old:used] = tiles.dense(part, self.block[old:used, :used])[:, :old].T
        return True
