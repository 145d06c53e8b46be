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
        if not (len(columns) and wanted[columns].all() and self._make_room(rows)):
            self.computed += len(rows) * len(columns)
            return self.gram._sparse_product(wanted, vector)
        self._store(rows[self.slots[rows] < 0])
        total = sum_of_rows(self.block, self.slots[columns], vector[columns], False)
        return np.where(wanted, total[self.slots], 0).astype(self.gram.dtype)

    def _make_room(self, rows: Any) -> bool:
        """Starts a new block if these rows outgrow the old one. False if that would not pay."""
        if len(self.rows) + np.sum(self.slots[rows] < 0) <= len(self.block):
            return True
        capacity = len(rows) * 9 // 8 + 128  # some rows come back
        if capacity > self.most or self.computed < _PATIENCE * len(rows) ** 2:
            return False
        self._clear(capacity)
        self.computed = 0
        return True

    def _store(self, new: Any) -> None:
        if not len(new):
            return
        old, used = len(self.rows), len(self.rows) + len(new)
        self.rows, self.slots[new] = np.concatenate([self.rows, new]), np.arange(old, used)
        tiles.dense(self.gram.rows(self.rows).T.rows(new), self.block[old:used, :used])
        self.block[:old, old:used] = self.block[old:used, :old].T
