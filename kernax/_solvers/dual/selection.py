"""Which variables of the dual make the next block.

A block lists places in the flattened beta. The place `beta.size` marks an empty slot.
"""

from jax import Array

from kernax._problem.dual import Dual, midpoint
from kernax._runtime import arrays
from kernax._runtime.arrays import xp
from kernax._runtime.tracing import ceil_divide


def among_active(places: Array, beta: Array, active: Array | None) -> Array:
    return places if active is None else xp.where(active[places % beta.shape[1]], places, beta.size)


def worth_keeping(
    places: Array, real: Array, is_free: Array, has_moved: Array, count: int
) -> Array:
    """The places of a block that are likeliest to move again, the least likely first."""
    newness = xp.arange(len(places), dtype=xp.float32) / (2 * len(places))
    rank = xp.where(is_free, 2 + newness, newness)
    rank = xp.where(real, xp.where(has_moved, rank + 1, rank), -1)
    return places[arrays.top_k(rank, count)[1]][::-1]


def worst_violators(
    dual: Dual,
    beta: Array,
    slope: Array,
    kept: Array,
    active: Array | None,
    count: int,
    near: float | None = None,
) -> Array:
    """New places: half that want to rise, half that want to fall.

    It leaves out those that rest on a bound by more than `near` times the worst one's violation.
    """
    can_rise, can_fall = dual.movable(beta, active)
    pull = slope - dual.by_group(midpoint(*dual.extremes(slope, can_rise, can_fall)))
    rising = can_rise & (~can_fall | (pull > 0))  # a free variable joins one side only
    is_new = arrays.set_at(xp.ones(beta.size, bool), kept, False).reshape(beta.shape)
    wishes = (is_new & rising, pull), (is_new & can_fall & ~rising, -pull)
    urge = xp.stack([xp.where(wants, size, -xp.inf).ravel() for wants, size in wishes])
    values, places = _nearly_top(urge, min(count // 2, beta.size))
    least = -xp.inf if near is None else -near * xp.max(values)
    return xp.where(values > least, places, beta.size).T.ravel()


def _nearly_top(values: Array, count: int) -> tuple[Array, Array]:
    """`top_k` of each row among the maxima of strided bins, which spares a long sort."""
    bins, width = 8 * count, values.shape[1]
    if width <= 2 * bins:
        return arrays.top_k(values, count)
    depth = ceil_divide(width, bins)
    filler = xp.full((len(values), depth * bins - width), -xp.inf, values.dtype)
    binned = xp.concatenate([values, filler], 1).reshape(-1, depth, bins)
    top, chosen = arrays.top_k(xp.max(binned, 1), count)
    levels = xp.argmax(xp.take_along_axis(binned, chosen[:, None], 2), 1).astype(xp.int32)
    return top, levels * bins + chosen
