"""Shrinking: rows that sit firmly on a bound are left out of the steps, and their scores go stale.

A free coefficient moves in many blocks, so it is cheaper to update such a row once for all of them.
Rows very far from moving are not updated at all. The check that ends a solve recomputes every
score, and brings back any row that was dropped wrongly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

from jax import Array

from kernax._problem.dual import Dual, midpoint
from kernax._runtime import arrays
from kernax._runtime.arrays import xp

# A row is inactive if it is this share of the violation away from wanting to move.
_MARGIN = 0.1
# It is dropped at this multiple of the violation, and of the largest change in the last update.
# Each check that fails makes the multiple larger.
_FAR, _GROWTH = 1.5, 8
# Inactive rows are updated when the violation of the others has fallen by this factor.
_FALL = 4
_MOST_STALE_STEPS = 16

Product = Callable[[Array, Array], Array]
"""K times a vector, in the rows of a mask."""


class Shrinking(NamedTuple):
    active: Array
    inactive: Array
    """Rows in neither mask are dropped."""
    pending: Array
    """The change of `coef` that the scores of the inactive rows lack."""
    violation: Array
    """When the masks were made."""
    steps: Array
    far: Array

    @classmethod
    def blank(cls, y: Array) -> Self:
        """For the start of a solve, which `checked` follows."""
        mask, far = xp.ones(len(y), bool), xp.array(_FAR / _GROWTH, y.dtype)
        return cls(mask, ~mask, xp.zeros_like(y), xp.zeros_like(far), xp.int32(0), far)

    def checked(self, dual: Dual, beta: Array, scores: Array) -> Self:
        """After all scores were recomputed."""
        return self._replace(far=_GROWTH * self.far)._renewed(dual, beta, scores, None, xp.inf)

    def _renewed(
        self, dual: Dual, beta: Array, scores: Array, rows: Array | None, drift: Any
    ) -> Self:
        """From the scores of `rows`, which lately moved by up to `drift`."""
        slope, (can_rise, can_fall) = dual.slope(beta, scores), dual.movable(beta, rows)
        top, bottom = dual.extremes(slope, can_rise, can_fall)
        pull, violation = slope - dual.by_group(midpoint(top, bottom)), xp.max(top - bottom)

        def within(reach: Array) -> Array:
            return xp.any((can_rise & (pull >= -reach)) | (can_fall & (pull <= reach)), 0)

        active = within(_MARGIN * violation)
        inactive = ~active & within(self.far * xp.maximum(violation, drift))
        return type(self)(active, inactive, xp.zeros_like(scores), violation, xp.int32(0), self.far)

    def after(
        self, change: Array, product: Product, dual: Dual, beta: Array, scores: Array, tol: Array
    ) -> tuple[Array, "Shrinking"]:
        """The scores and the masks, after `coef` has changed."""
        stale, before = self._replace(pending=self.pending + change, steps=self.steps + 1), scores

        # A loop of one or two turns, so that the product compiles once.
        def turn(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            scores, is_second, _ = carry
            rows = xp.where(is_second, stale.inactive, stale.active)
            scores = scores + product(rows, xp.where(is_second, stale.pending, change))
            goes_on = arrays.when(
                ~is_second, lambda: stale._is_due(dual, beta, scores, tol), ~is_second
            )
            return scores, is_second | goes_on, goes_on

        start = scores, xp.array(False), xp.array(True)
        scores, is_updated, _ = arrays.while_loop(lambda carry: carry[2], turn, start)

        def renewed() -> Shrinking:
            drift = xp.max(xp.abs(scores - before))
            return self._renewed(dual, beta, scores, self.active | self.inactive, drift)

        return scores, arrays.when(is_updated, renewed, stale)

    def _is_due(self, dual: Dual, beta: Array, scores: Array, tol: Array) -> Array:
        top, bottom = dual.extremes(dual.slope(beta, scores), *dual.movable(beta, self.active))
        enough = xp.maximum(self.violation / _FALL, tol)
        longest = _MOST_STALE_STEPS * xp.mean(~self.active)  # if few are stale, an update is cheap
        return ~(xp.max(top - bottom) > enough) | (self.steps > longest)
