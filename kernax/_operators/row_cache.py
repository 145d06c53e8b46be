"""Keeps the rows of K that one solve on the host has needed, where they are dear to compute."""

from typing import Any

import numpy as np

from kernax._operators import tiles
from kernax._operators.base import Gram
from kernax._operators.dense import sum_of_rows
from kernax._operators.streamed import Streamed
from kernax._runtime import arrays, device

# On more rows for each feature, it is as quick to compute only the values that shrinking leaves.
_ROWS_PER_FEATURE = 48


class RowCache:
    """It takes at most `device.dense_room`. Rows that do not fit are computed each time."""

    def __init__(self, gram: Gram) -> None:
        count = gram.shape[0]
        self.gram, self.slots, self.used = gram, np.full(count, -1), 0
        self.kept = arrays.empty((_capacity(gram), count), gram.dtype)

    @staticmethod
    def suits(gram: Gram) -> bool:
        if not (arrays.is_on_host() and isinstance(gram, Streamed)):
            return False
        is_dear = gram.shape[0] <= _ROWS_PER_FEATURE * tiles.width_of(gram)
        return is_dear and 4 * _capacity(gram) >= gram.shape[0]

    def product(self, vector: Any, *, is_precise: bool = False) -> Any:
        """K times a vector with many zeros."""
        new: Any = np.flatnonzero((vector != 0) & (self.slots < 0))[: len(self.kept) - self.used]
        if len(new):
            places = slice(self.used, self.used + len(new))
            tiles.dense(self.gram.rows(new), self.kept[places])
            self.slots[new], self.used = np.arange(places.start, places.stop), places.stop
        is_kept = self.slots >= 0
        total = sum_of_rows(self.kept, self.slots[is_kept], vector[is_kept], is_precise)
        if (others := np.where(is_kept, 0, vector)).any():
            total += tiles.product(self.gram, others[:, None], is_precise=is_precise)[:, 0]
        return total.astype(self.gram.dtype)


def _capacity(gram: Gram) -> int:
    count = gram.shape[0]
    return min(device.dense_room() // (count * gram.dtype.itemsize), count)
