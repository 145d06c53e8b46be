"""Equal rows with equal targets are one row with the sum of their weights. It runs on the host.

The merged problem has the same scores, objective, gap and violation, so only `coef` changes back.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from kernax._operators.streamed import Streamed
from kernax._problem.dual import coef_bounds
from kernax._problem.problem import Problem

_LEAST_ROWS, _LEAST_SHARE = 4096, 0.02


class Duplicates(NamedTuple):
    firsts: Any
    """The first row of each group."""
    groups: Any
    """For each row, its group's place in `firsts`."""

    @classmethod
    def of(cls, problem: Problem) -> "Duplicates | None":
        """None unless there are enough to save time."""
        count = len(problem.y)
        if count < _LEAST_ROWS or not isinstance(problem.gram, Streamed):
            return None
        tables = [a.reshape(count, -1) for a in jax.tree.leaves((problem.gram.sides, problem.y))]
        rng = np.random.default_rng(0)
        keys = sum(np.einsum("ij,j->i", a, rng.standard_normal(a.shape[1])) for a in tables)
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        like = firsts[groups]
        if len(later := np.flatnonzero(like != np.arange(count))) < _LEAST_SHARE * count:
            return None
        for table in tables:  # rounding can give one key to rows that differ
            others = later[np.any(table[later] != table[like[later]], 1)]
            like[others] = others
        return cls(*np.unique(like, return_inverse=True))

    def sums(self, values: Any) -> Any:
        return np.bincount(self.groups, values).astype(values.dtype)

    def start(self, coef: Any) -> Any:
        """A sum of bounds may round to just below the merged bound, where it would look free."""
        return self.sums(coef) * (1 + 4 * np.finfo(coef.dtype).eps)

    def merged(self, problem: Problem) -> Problem:
        return problem._replace(
            gram=problem.gram._subset(self.firsts),
            y=problem.y[self.firsts],
            weights=self.sums(problem.weights),
            known_typical_target=problem.typical_target(),
        )

    def shared_out(self, coef: Any, merged: Problem, problem: Problem) -> Any:
        """The rows of a group fill up in turn, so that at most one ends between its bounds."""
        is_full, total = (np.abs(coef) >= _room(merged, coef))[self.groups], coef[self.groups]
        size, room = np.abs(total, dtype=np.float64), _room(problem, total)
        # Without the cap, one huge weight would round the sums of all later groups.
        share = np.clip(size - self._sums_before(np.minimum(room, 2 * size)), 0, room)
        return (np.sign(total) * np.where(is_full, room, share)).astype(coef.dtype)

    def _sums_before(self, values: Any) -> Any:
        """For each row, over the earlier rows of its group."""
        order, sums = np.argsort(self.groups, kind="stable"), np.empty_like(values)
        sums[order] = np.cumsum(values[order]) - values[order]
        return sums - sums[self.firsts][self.groups]


def _room(problem: Problem, coef: Any) -> Any:
    """The size of each row's bound, on the side where `coef` lies."""
    lower, upper = coef_bounds(problem)
    return np.where(coef > 0, upper, -lower)
