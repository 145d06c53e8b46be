"""One pass of any stochastic solver.

All of them keep a slope u for each example and one or two points, called tracks. A visit reads an
example's score from the tracks, lets the solver respond with a new slope, and adds the change
times the example to each track. A solver is thus a plan of visits and a response.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from kernax._losses.base import Loss
from kernax._problem.problem import Problem
from kernax._runtime.tracing import ceil_divide

Response = Callable[[Loss, Array, Array, Array, Array], Array]
"""The new slope, from the loss, y, the old slope, the score and the stiffness. All are scalars."""


class Batches(NamedTuple):
    """The examples in fixed batches, as (batches, batch size). Padding has weight 0."""

    rows: Array
    y: Array
    weights: Array
    stiffness: Array

    @classmethod
    def of(
        cls, problem: Problem, stiffness: Array, order: Array | None = None, size: int = 1
    ) -> Self:
        order = jnp.arange(len(stiffness), dtype=jnp.int32) if order is None else order
        spare = -len(order) % size

        def laid_out(array: Array, **padding: str) -> Array:
            return jnp.pad(array, (0, spare), **padding).reshape(-1, size)  # type: ignore[arg-type]

        rows = laid_out(order, mode="edge")
        return cls(rows, problem.y[rows], laid_out(problem.weights[order]), stiffness[rows])


class Plan(NamedTuple):
    """What each visit does. The last two are (visits, tracks)."""

    batch: Array
    read: Array
    """The score is the sum of read * the track's score, plus the intercept's offset."""
    write: Array
    """A track gains write * weight * (new slope - old slope) * the example."""


class Sweep(NamedTuple):
    """What a pass changes."""

    tracks: Array
    """Points, in columns."""
    sums: Array
    """Each track's sum of coefficients. Times `lift`, it is the track's share of the intercept."""
    slopes: Array
    """In the shape of the batches."""


class Intercept(NamedTuple):
    """Within a pass the intercept is `offset` plus a constant feature of squared size `lift`.

    Between passes that feature's weight moves into `offset`. This is the method of multipliers
    for sum(coef) = 0, so its fixed point has no penalty on the intercept.
    """

    offset: Array
    lift: Array


def in_blocks(
    batches: Batches, plan: Plan, sweep: Sweep, visits: int
) -> tuple[Batches, Plan, Sweep]:
    """Cuts the plan into blocks of `visits`. Visits to a batch of padding fill the last."""
    blocks, count = ceil_divide(len(plan.batch), visits), len(batches.rows)

    def cut(array: Array, fill: int) -> Array:
        padding = [(0, blocks * visits - len(array))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding, constant_values=fill).reshape(-1, visits, *array.shape[1:])

    def extended(array: Array) -> Array:
        return jnp.concatenate([array, array[:1]])

    batches = Batches(*map(extended, batches))
    return (
        batches._replace(weights=batches.weights.at[count].set(0)),
        Plan(cut(plan.batch, count), cut(plan.read, 0), cut(plan.write, 0)),
        sweep._replace(slopes=extended(sweep.slopes)),
    )


class Walk(NamedTuple):
    """The examples of a block, in the order of their visits."""

    y: Array
    stiffness: Array
    identity: Array
    """Equal for two visits to one example."""
    slopes: Array
    scores: Array
