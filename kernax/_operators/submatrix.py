"""Some rows and columns of a stored matrix, read where they lie. It is for the host."""

from typing import Any

import numpy as np
from jax import Array

from kernax._operators.dense import Dense
from kernax._operators.two_sided import TwoSided


class Submatrix(TwoSided):
    """For a solver that copies its own blocks. Its sides are indices into a symmetric `whole`."""

    whole: Dense
    _runs_on_host = True

    @property
    def dtype(self) -> np.dtype:
        return self.whole.dtype

    @property
    def _is_valid(self) -> bool:
        return self.whole._is_valid

    def _diagonal(self) -> Array:
        return self.whole._diagonal()[self.sides[0]]

    def _dense(self) -> Array:
        return self.whole._block(self.sides[0], self.sides[-1])

    def _write_block(self, rows: Any, columns: Any, out: Any) -> None:
        self.whole._write_block(self.sides[0][rows], self.sides[-1][columns], out)

    def _matmul(self, matrix: Array) -> Array:
        return Dense(self._dense())._matmul(matrix)

    def _sum_rows(self, rows: Array, weights: Array) -> Array:
        return self.whole._sum_rows(self.sides[0][rows], weights)[self.sides[-1]]

    def _precise_scores(self, coef: Array, is_needed: Array) -> Array:
        spread = np.bincount(self.sides[0], coef, self.whole.shape[0]).astype(self.dtype)
        return self.whole._precise_scores(spread, is_needed)[self.sides[0]]  # type: ignore[arg-type]
