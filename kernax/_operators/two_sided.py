"""What the operators that hold two batches have in common."""

from typing import Self

from jax import Array

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._operators.base import Gram


class TwoSided(Gram):
    sides: tuple[Batch, ...]
    """The batch of the rows and that of the columns, or one batch for both."""

    @property
    def shape(self) -> tuple[int, int]:
        return batches.size(self.sides[0]), batches.size(self.sides[-1])

    @property
    def T(self) -> Self:
        return self._replace(sides=self.sides[::-1])

    def rows(self, indices: Array) -> Self:
        chosen = batches.take(self.sides[0], self._checked(indices))
        return self._replace(sides=(chosen, self.sides[-1]))

    def _block(self, rows: Array, columns: Array) -> Array:
        return self._part(rows, columns)._dense()

    def _part(self, rows: Array, columns: Array) -> Self:
        if rows is columns and self._is_symmetric:  # one gather serves both sides
            return self._subset(rows)
        return self.rows(rows).T.rows(columns).T

    def _subset(self, indices: Array) -> Self:
        return self._replace(sides=(batches.take(self.sides[0], indices),))

    @property
    def _is_symmetric(self) -> bool:
        return len(self.sides) == 1
