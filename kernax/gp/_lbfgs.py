"""L-BFGS within bounds, for the evidence.

SciPy's cannot be traced, and optax's cannot call a function that runs on the host. This one does
both. It also steps back from NaN, allows for a noisy value, and can go on from the curvature that
it learned on a part of the rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array, lax

from kernax._runtime import arrays
from kernax._runtime.arrays import xp
from kernax._runtime.programs import check

_MEMORY = 24
# In any one coordinate. The evidence is flat far out, and a search that lands there stays.
_LONGEST_STEP = 1.5
_CALM_STEPS, _MOST_RETREATS = 2, 8

Objective = Callable[[Array], tuple[Array, Array, Array]]
"""From a point to the value, the gradient, and the error of the value."""


class Search(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    trial: Array
    """Where to evaluate next."""
    moves: Array
    changes: Array
    """The last steps and the changes of the gradient over them, newest first."""
    steps: Array
    calm: Array
    """The number of steps in a row that gained next to nothing."""
    retreats: Array

    @classmethod
    def at(cls, point: Array) -> Self:
        return _begin(point)  # type: ignore[return-value]

    def again(self) -> "Search":
        """For a like objective. If that fails at this point, it retreats towards 0."""
        return Search.at(self.point)._replace(moves=self.moves, changes=self.changes)

    @property
    def has_settled(self) -> Array:
        return (self.calm >= _CALM_STEPS) | (self.retreats >= _MOST_RETREATS)


@check
def _begin(point: Array) -> Search:
    zero, memory = xp.int32(0), xp.zeros((_MEMORY, len(point)), point.dtype)
    zeros, unknown = xp.zeros_like(point), xp.array(np.inf, point.dtype)
    return Search(zeros, unknown, zeros, point, memory, memory, zero, zero, zero)


def minimise(
    objective: Objective,
    search: Search,
    box: tuple[Array, Array],
    tol: float,
    max_steps: int,
    watch: Callable[[Search], Any] | None,
) -> Search:
    """It ends when steps gain, and promise, less than `tol`. Without `watch` it is traced."""

    def step(old: Search) -> Search:
        return _told(old, *objective(old.trial), box, np.array(tol, old.point.dtype))

    def goes_on(now: Search) -> Any:
        return ~now.has_settled & (now.steps < max_steps)

    if watch is None:
        return lax.while_loop(goes_on, step, search)
    while goes_on(search):
        watch(search := step(search))
    return search


@check
def _told(old: Search, value: Array, gradient: Array, error: Array, box: Any, tol: Any) -> Search:
    move, change = old.trial - old.point, gradient - old.gradient
    slope, gain = xp.sum(old.gradient * move), old.value - value
    rounding = 2 * xp.finfo(value.dtype).eps * xp.abs(value)
    is_finite = xp.isfinite(value) & xp.all(xp.isfinite(gradient))
    is_better = is_finite & (gain >= -1e-4 * slope - rounding - 2 * error)
    is_first = xp.isinf(old.value)

    is_convex = xp.sum(move * change) > 1e-6 * xp.linalg.norm(move) * xp.linalg.norm(change)
    longer = [xp.concatenate([a[None], b[:-1]]) for a, b in ((move, old[4]), (change, old[5]))]
    moves, changes = arrays.where_tree(is_convex & ~is_first, tuple(longer), old[4:6])
    is_free = ~(((old.trial <= box[0]) & (gradient > 0)) | ((old.trial >= box[1]) & (gradient < 0)))
    free = is_free.astype(value.dtype)
    direction = _direction(free * gradient, free[None] * moves, free[None] * changes)
    # Where the objective bends down, the last curvature would keep the steps short.
    size = xp.maximum(xp.max(xp.abs(direction)), xp.finfo(value.dtype).tiny)
    least = xp.where(is_convex | is_first, 0, 3 * xp.max(xp.abs(move)))
    length = xp.minimum(xp.maximum(size, least), _LONGEST_STEP)
    trial = xp.clip(old.trial + direction / size * length, *box)
    promise = -xp.sum(gradient * direction) / 2
    least_gain = xp.maximum(tol, rounding) + error / 50
    is_calm = (promise <= least_gain) & (xp.where(is_first, 0, gain) <= 4 * least_gain + 2 * error)
    calm, steps = xp.where(is_calm, old.calm + 1, 0).astype(xp.int32), old.steps + 1
    onward = Search(old.trial, value, gradient, trial, moves, changes, steps, calm, 0 * steps)

    # The least of the parabola through both values and the first slope.
    share = xp.where(is_finite, xp.clip(slope / (2 * (gain + slope)), 0.1, 0.5), 0.3)
    trial = xp.clip(old.point + xp.where(xp.isnan(share), 0.3, share) * move, *box)
    back = old._replace(trial=trial.astype(move.dtype), steps=steps, retreats=old.retreats + 1)
    return arrays.where_tree(is_better, onward, back)


def _direction(gradient: Array, moves: Array, changes: Array) -> Array:
    """Nocedal's two loops. They skip a pair that has no curvature in these coordinates."""
    bends, sizes = xp.sum(moves * changes, 1), xp.sum(changes**2, 1)
    is_used = (bends > 1e-6 * xp.sqrt(sizes) * xp.linalg.norm(moves, axis=1)) & (sizes > 0)
    inverses = xp.where(is_used, 1 / xp.where(is_used, bends, 1), 0)

    def down(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        along = inverses[k] * xp.sum(moves[k] * carry[0])
        return carry[0] - along * changes[k], arrays.set_at(carry[1], k, along)

    rest, alongs = arrays.fori_loop(0, _MEMORY, down, (gradient, xp.zeros_like(bends)))
    newest, largest = xp.argmax(is_used), xp.max(xp.abs(gradient))
    first = 0.5 / xp.where(largest > 0, largest, 1)
    unit = xp.where(xp.any(is_used), bends[newest] / xp.where(is_used, sizes, 1)[newest], first)

    def up(done: Array, direction: Array) -> Array:
        k = _MEMORY - 1 - done
        return direction + (alongs[k] - inverses[k] * xp.sum(changes[k] * direction)) * moves[k]

    return -arrays.fori_loop(0, _MEMORY, up, unit * rest)
