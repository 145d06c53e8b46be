"""Lets the scores of rows that rest firmly on a bound fall behind, and catches them up later.

A free coefficient moves in many blocks. A resting row then needs its kernel values only once.
"""

from typing import NamedTuple, Self

from jax import Array

from kernax import _arrays as arrays
from kernax._arrays import xp
from kernax._operators.base import Gram
from kernax._solvers.dual import Dual, midpoint

# A row rests if it is this share of the violation away from wanting to move.
_MARGIN = 0.1
# Resting rows are caught up when the violation of the others has fallen by this factor.
_FALL = 4
_LONGEST_REST = 16


class Rest(NamedTuple):
    awake: Array
    owed: Array
    """The change of `coef` that the scores of the other rows lack."""
    violation: Array
    """When the rest began."""
    steps: Array

    @classmethod
    def begin(cls, dual: Dual, beta: Array, scores: Array) -> Self:
        slope, can_rise, can_fall = dual.slope(beta, scores), beta < dual.upper, beta > dual.lower
        top, bottom = dual.extremes(slope, can_rise, can_fall)
        pull, violation = slope - dual.by_group(midpoint(top, bottom)), xp.max(top - bottom)
        reach = _MARGIN * violation
        awake = xp.any((can_rise & (pull >= -reach)) | (can_fall & (pull <= reach)), 0)
        return cls(awake, xp.zeros_like(scores), violation, xp.int32(0))

    def after(
        self, change: Array, gram: Gram, dual: Dual, beta: Array, scores: Array, tol: Array
    ) -> tuple[Array, "Rest"]:
        """The scores and the rest, after `coef` has changed."""
        rest = self._replace(owed=self.owed + change, steps=self.steps + 1)

        # A loop of one or two turns, so that the product compiles once.
        def turn(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            scores, is_second, _ = carry
            rows, vector = rest.awake ^ is_second, xp.where(is_second, rest.owed, change)
            scores = scores + gram._sparse_product(rows, vector)
            goes_on = arrays.when(
                ~is_second, lambda: rest._is_over(dual, beta, scores, tol), ~is_second
            )
            return scores, is_second | goes_on, goes_on

        start = scores, xp.array(False), xp.array(True)
        scores, is_over, _ = arrays.while_loop(lambda carry: carry[2], turn, start)
        return scores, arrays.when(is_over, lambda: Rest.begin(dual, beta, scores), rest)

    def caught_up(self, gram: Gram, scores: Array) -> Array:
        return scores + gram._sparse_product(~self.awake, self.owed)

    def _is_over(self, dual: Dual, beta: Array, scores: Array, tol: Array) -> Array:
        top, bottom = dual.extremes(dual.slope(beta, scores), *dual.movable(beta, self.awake))
        enough = xp.maximum(self.violation / _FALL, tol)
        longest = _LONGEST_REST * xp.mean(~self.awake)  # if few rows rest, few are caught up
        return ~(xp.max(top - bottom) > enough) | (self.steps > longest)
