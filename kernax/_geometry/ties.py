"""What counts as a tie, so that rounding decides none."""

from typing import Any, NamedTuple

from jax import Array

from kernax._data import batches
from kernax._kernels.closure import Mapped
from kernax._kernels.separation import _Euclidean, _FromValues, _Manhattan
from kernax._linalg.distances import _LOSS
from kernax._runtime.arrays import is_array, is_on_host, stop_gradient, xp
from kernax._runtime.derivatives import constant, with_value
from kernax._runtime.tolerances import tolerances
from kernax._runtime.tracing import ceil_divide

MOST_LEEWAY = 1e-3
"""Squared distances that differ by a greater share never tie, however coarse their rounding."""
_SAMPLE = 32
_MOST_WHOLE = 2**22  # past this, rounding itself makes whole numbers


class Leeway(NamedTuple):
    """How far rounding may move the entries in each row of an operator. Each part is a column."""

    norms: Array
    """Those that cancel where a distance comes from a product."""
    by_root: Array
    flat: Array

    @classmethod
    def of(cls, gram: Any) -> "Leeway":
        kernel, sides = constant((getattr(gram, "kernel", None), gram.sides))
        while isinstance(kernel, Mapped):
            kernel = kernel.kernel
        norms = by_root = flat = xp.zeros(gram.shape[0], gram.dtype)
        if isinstance(kernel, _Euclidean):
            (own, unit), (others, _) = sides[0], sides[-1]
            norms = norms if own.norms is None else 8 * own.norms * unit**2
            by_root = 2 * xp.linalg.norm(_rounded(kernel, own.raw, others.raw), axis=1)
        elif isinstance(kernel, _Manhattan):
            flat = xp.sum(_rounded(kernel, sides[0], sides[-1]), 1)
        elif isinstance(kernel, _FromValues):
            flat = 4 * xp.abs(sides[0][1])
        return cls(norms[:, None], by_root[:, None], flat[:, None])

    def at(self, values: Array) -> Array:
        size, eps = xp.abs(values), xp.finfo(values.dtype).eps
        of_rows = xp.minimum(eps * (self.by_root * xp.sqrt(size) + self.flat), MOST_LEEWAY * size)
        return eps * (4 * size + xp.minimum(self.norms, 4 * _LOSS * size)) + of_rows


def _rounded(separation: Any, rows: Any, others: Any) -> Array:
    """The size in length scales of each entry that may have been rounded, such as 0.1, else 0."""
    if not (is_array(rows) and is_array(others)):
        return xp.zeros((batches.size(rows), 1), rows.dtype)

    def is_whole(table: Array) -> Array:
        return (table == xp.round(table)) & (xp.abs(table) < _MOST_WHOLE)

    is_exact = is_whole(rows) & xp.all(is_whole(others), 0, keepdims=True)
    is_exact |= xp.all(others == others[:1], 0, keepdims=True)
    lengths = xp.asarray(getattr(separation.kernel, "lengthscale", 1), rows.dtype)
    # An entry near 0 may be a difference, as in a centred column, and have the others' rounding.
    sample = xp.sort(xp.abs(others[:: ceil_divide(len(others), _SAMPLE)]), 0)
    sizes = xp.abs(rows) + 2 * sample[len(sample) // 2][None]
    return xp.where(is_exact, 0, sizes) / lengths.reshape(1, -1)


def standing_for(values: Array, own: Array) -> Array:
    """`values`, which equal `own` but for rounding, with its derivative."""
    return values if is_on_host() else with_value(stop_gradient(values), own)


def levelled(shares: Array) -> Array:
    """In each row, the shares that tie with the greatest become equal, so `argmax` is the first."""
    leeway = tolerances(shares.dtype).tie
    is_top = shares >= (1 - leeway) * xp.max(shares, 1, keepdims=True)
    count = xp.sum(is_top, 1, dtype=shares.dtype, keepdims=True)
    mean = xp.sum(xp.where(is_top, shares, 0), 1, keepdims=True) / xp.maximum(count, 1)
    return standing_for(xp.where(is_top, mean, shares), shares)


def first_least(values: Array, leeway: Array) -> Array:
    """Along the last axis, the place of the first that is within `leeway` of the least."""
    return xp.argmax(values <= xp.min(values, -1, keepdims=True) + leeway, -1)
