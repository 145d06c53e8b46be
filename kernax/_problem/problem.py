"""The one problem that every fit solves."""

from typing import Any

import equinox as eqx
import numpy as np
from jax import Array

from kernax._data.padding import resized
from kernax._linalg.pivoted_cholesky import LowRank, pivoted_cholesky
from kernax._linalg.products import Features
from kernax._losses.base import Loss
from kernax._losses.piecewise import EpsilonInsensitive, Huber, Quantile
from kernax._operators.base import Gram
from kernax._runtime.arrays import Record, is_array, xp

STIFF_REG = 1.001e-3
"""Below this, coefficients are so large that float32 may be too little."""
NEGATIVE_CURVATURE = 4096
"""Curvature this many eps below zero, relative to the diagonal, is more than rounding."""
# Times the usual size of the targets and the scores.
_WILD = 100


class Problem(Record):
    """Minimise sum(weights loss(y, f)) + (reg / 2) coef' K coef, where f = K coef + intercept."""

    gram: Gram
    y: Array
    loss: Loss
    reg: Array
    weights: Array
    fit_intercept: bool = eqx.field(static=True)
    nu: Any = None
    """A `Nu`, which changes the problem into a nu machine."""
    prepared: Any = None
    """What the solver's `prepare` returned."""
    known_norms: Array | None = None
    known_typical_target: Array | None = None
    known_ordinary_miss: Array | None = None
    may_be_hard_margin: bool = eqx.field(static=True, default=True)
    """False if `reg` is known to be above 0, so that no code for a hard margin is compiled."""
    parts_of_y: tuple[Array, Array] | None = None
    """If narrowing cost y digits: its differences from a level, and that in two parts."""
    is_differentiated: Any = False
    is_provisional: bool = eqx.field(static=True, default=False)

    @property
    def dtype(self) -> np.dtype:
        return self.y.dtype

    @property
    def is_hard_margin(self) -> Any:
        return self.may_be_hard_margin and self.reg == 0

    def filled(self) -> "Problem":
        """With a target and a weight of 0 for each row that pads the operator."""
        if (size := self.gram.shape[0]) == len(self.y):
            return self
        y, weights = resized(self.y, size, repeats=True), resized(self.weights, size)
        parts = self.parts_of_y
        parts = parts and (resized(parts[0], size, repeats=True), parts[1])
        return self._replace(y=y, weights=weights, parts_of_y=parts)

    def largest_target(self) -> Array:
        return xp.max(xp.where(self.weights > 0, xp.abs(self.y).reshape(len(self.y), -1).max(1), 0))

    def typical_target(self) -> Array:
        """A size of the targets that a few wild ones do not move. It is 0 only if all are."""
        if self.known_typical_target is not None:
            return self.known_typical_target
        return self._nonzero_target(0.75)

    def _nonzero_target(self, level: float) -> Array:
        """A quantile of the sizes of those in use."""
        sizes = xp.abs(self.y)
        return quantile(sizes, (self.weights > 0) & (sizes > 0), level)

    @property
    def resists_wild_targets(self) -> bool:
        """Whether the loss has straight tails, on which only the side of a target matters."""
        return isinstance(self.loss, EpsilonInsensitive | Huber | Quantile)

    def ordinary_miss(self) -> Array:
        """How far from 0 a target may lie and not be wild. Further out, the loss is straight."""
        if self.known_ordinary_miss is not None:
            return self.known_ordinary_miss
        lower, upper, curvature, tube = self.loss._conjugate(self.y)  # type: ignore[attr-defined]
        slope = xp.maximum(upper, -lower)
        # Where most targets are next to 0, rounding hides them beside what one row adds to a score.
        pull = slope * self.mean_weighted_diagonal() / self.reg
        usual = xp.maximum(self._nonzero_target(0.5), xp.finfo(self.dtype).eps ** 0.5 * pull)
        tail_start = curvature * slope if tube is None else tube
        return (_WILD * usual + 2 * tail_start).astype(self.dtype)

    def tamed(self, f: Array | None = None) -> "Problem":
        """With each wild target moved towards its score, or 0, which leaves its slope as it is.

        Such a target would otherwise set the scale of every tolerance.
        """
        if not self.resists_wild_targets:
            return self
        reach = self.ordinary_miss()
        if f is None:
            return self._replace(y=xp.clip(self.y, -reach, reach))
        reach = reach + _WILD * self.mean(xp.abs(f))
        return self._replace(y=xp.clip(self.y, f - reach, f + reach))

    def mean_row(self, table: Features) -> Array:
        """The weighted mean of the rows if there is an intercept, else zeros, as one row."""
        if not self.fit_intercept:
            return xp.zeros((1, table.shape[1]), table.dtype)
        shares = (self.weights / xp.sum(self.weights))[:, None]
        if not is_array(table):
            return table.transposed_matmul(shares).T
        # Taking off one row first makes the mean of a constant column exact.
        row = table[xp.argmax(self.weights)][None]
        return row + xp.sum(shares * (table - row), 0, keepdims=True)

    def weighted(self, values: Array) -> Array:
        """weights * values, and 0 where the weight is 0, whatever the value."""
        weights = self.weights.reshape(-1, *[1] * (values.ndim - 1))
        return xp.where(weights > 0, weights * values, 0)

    def mean(self, values: Array) -> Array:
        return xp.sum(self.weighted(values)) / xp.sum(self.weights)

    def row_norms(self) -> Array:
        """sqrt(k(x, x)), and 0 for the rows of weight 0."""
        if self.known_norms is not None:
            return self.known_norms
        return xp.where(self.weights > 0, xp.sqrt(xp.abs(self.gram.diagonal())), 0)

    def mean_weighted_diagonal(self) -> Array:
        """Of weight k(x, x). Over `reg`, it is how far a row's slope moves its own score."""
        return self.mean(self.weights * self.row_norms() ** 2)

    def low_rank(self, rank: int) -> LowRank:
        return pivoted_cholesky(lambda at: self.gram.rows(at)._dense(), self.row_norms() ** 2, rank)

    def has_uneven_rows(self) -> Array:
        """Whether k(x, x) varies, as it does for a linear or a polynomial kernel."""
        norms = self.row_norms()
        return xp.max(norms) > 1.01 * xp.min(xp.where(self.weights > 0, norms, xp.inf))


def quantile(values: Array, is_used: Array, level: float) -> Array:
    """Of the rows of a mask, and always one of their values. It is 0 if there is none."""
    count = xp.sum(is_used, dtype=xp.int32)
    place = (level * xp.maximum(count - 1, 0).astype(xp.float32)).astype(xp.int32)
    ordered = xp.sort(xp.where(is_used.reshape(-1, *[1] * (values.ndim - 1)), values, xp.inf), 0)
    return xp.where(count > 0, ordered[place], 0)


def rounding(row_norms: Array, coef: Array) -> Array:
    """The likely size of the rounding error in each row of K coef."""
    terms = coef.reshape(len(coef), -1) * row_norms[:, None]
    largest = xp.max(xp.abs(terms))  # squares of large targets would overflow
    norm = largest * xp.max(xp.linalg.norm(terms / xp.where(largest > 0, largest, 1), axis=0))
    return xp.finfo(coef.dtype).eps * row_norms * norm
