"""Label propagation and label spreading, by conjugate gradients."""

from typing import Any

import numpy as np
from jax import Array, lax

from kernax._data.arguments import as_numbers, hyperparameter
from kernax._data.labels import as_labels
from kernax._data.types import KernelLike, Labels, Numbers, Rows, Scalar
from kernax._geometry.graph import NOT_A_GRAPH, Graph
from kernax._geometry.outcome import Result, refusal
from kernax._geometry.route import routed
from kernax._geometry.space import are_rows
from kernax._geometry.ties import levelled
from kernax._geometry.votes import Votes
from kernax._linalg.krylov import Map, solve_at_any_scale
from kernax._runtime.arrays import add_at, is_on_host, stop_gradient, while_loop, xp
from kernax._runtime.status import Status, or_nan, warn_unconverged
from kernax._runtime.tracing import concrete, known_false

_MOST_ROUNDS = 80
_TOL, _NEAR = 1e-3, 1e-2


class Labelling(Votes, Result):
    """The result of `label_propagation` or `label_spreading`, with `labels` for every row.

    Attributes:
        probabilities: (n, classes), in the order of `classes`.
        is_reached: (n,). False where no label arrives, or less than the float type can hold. Such a
            row has equal probabilities.
        status: A `Status`, as an integer array.
        steps: The number of linear solves.
        error: The worst error among those solves. Up to 1e-3 counts as converged.
    """

    is_reached: Array


def label_propagation(
    kernel: KernelLike,
    X: Rows,
    rows: Numbers,
    y: Labels,
    *,
    neighbors: int | None = None,
    classes: Labels | None = None,
) -> Labelling:
    """Labelled rows keep their labels, and each other row is the weighted mean of its neighbours.

    An eager call warns of rows that no label reaches.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: All n rows, with and without labels.
        rows: The m labelled rows of `X`: indices, (m,), or outside `jit` a mask, (n,).
        y: Their labels, (m,), of at least two classes.
        neighbors: Joins each row to this many nearest others. None joins all rows, with the
            kernel's values as weights, which must not be negative.
        classes: The possible labels. They are needed only if `y` is traced.

    Returns:
        A `Labelling` of all n rows.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the solve breaks down, as negative weights can make it.

    References:
        Zhu, Ghahramani and Lafferty (2003), Semi-supervised learning using Gaussian fields and
            harmonic functions.

    >>> X = [[0], [1], [2], [6], [7]]
    >>> kx.semisupervised.label_propagation(kx.RBF(), X, [0, 4], ["a", "b"]).labels.tolist()
    ['a', 'a', 'a', 'b', 'b']
    """
    return _labelling(Graph.of(kernel, X, neighbors), rows, y, None, classes)


def label_spreading(
    kernel: KernelLike,
    X: Rows,
    rows: Numbers,
    y: Labels,
    *,
    alpha: Scalar = 0.2,
    neighbors: int | None = None,
    classes: Labels | None = None,
) -> Labelling:
    """Solves F = alpha S F + (1 - alpha) Y, in which a wrong label can be outvoted.

    S is D^(-1/2) W D^(-1/2), for the graph's weights W and their row sums D. Y is one-hot on the
    labelled rows and 0 elsewhere. The probabilities are the rows of F, scaled to sum to 1.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: All n rows, with and without labels.
        rows: The m labelled rows of `X`: indices, (m,), or outside `jit` a mask, (n,).
        y: Their labels, (m,), of at least two classes.
        alpha: The share that a row takes from its neighbours, strictly between 0 and 1.
        neighbors: Joins each row to this many nearest others. None joins all rows, with the
            kernel's values as weights, which must not be negative.
        classes: The possible labels. They are needed only if `y` is traced.

    Returns:
        A `Labelling` of all n rows.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the solve breaks down, as negative weights can make it.

    References:
        Zhou, Bousquet, Lal, Weston and Schölkopf (2004), Learning with local and global
            consistency.

    >>> X = [[0], [1], [2], [6], [7]]
    >>> kx.semisupervised.label_spreading(kx.RBF(), X, [0, 4], ["a", "b"]).labels.tolist()
    ['a', 'a', 'a', 'b', 'b']
    """
    alpha = hyperparameter(alpha, "alpha", "between 0 and 1")
    return _labelling(Graph.of(kernel, X, neighbors), rows, y, alpha, classes)


def _labelling(graph: Graph, rows: Any, y: Any, alpha: Array | None, classes: Any) -> Labelling:
    rows, count = as_numbers(rows, "rows"), len(graph.degrees)
    if rows.dtype == bool and rows.shape == (count,) and concrete(rows) is not None:
        rows = np.flatnonzero(rows)
    in_range = are_rows(rows, count)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or known_false(in_range):
        raise ValueError(
            f"rows must be indices from 0 to {count - 1}, or outside jit a mask of that length."
        )
    labels = as_labels(y, len(rows), None, classes)
    seeds = _seeds(rows, labels.one_hot(), count, graph.degrees.dtype)
    is_valid = in_range & labels.is_valid
    status, steps, error, shares, is_reached = _solve(graph, seeds, alpha, is_valid)
    if concrete(status) is None:
        shares = or_nan(refusal(status, error <= _NEAR), shares)
    votes = shares, tuple(labels.classes.tolist()), labels.classes.dtype
    name = "Label propagation" if alpha is None else "Label spreading"
    found = Labelling(status, steps, error, *votes, is_reached)._reported(name, NOT_A_GRAPH)
    if (known := concrete(is_reached)) is not None and not known.all():
        warn_unconverged(
            f"No label reaches {np.sum(~known)} rows, such as row {known.argmin()}. Use a wider "
            "kernel, more neighbors or a larger alpha, or leave them out by is_reached."
        )
    return found


@routed
def _seeds(rows: Array, one_hot: Array, count: int, dtype: np.dtype) -> Array:
    return add_at(xp.zeros((count, one_hot.shape[1]), dtype), rows, one_hot.astype(dtype))


@routed
def _solve(graph: Graph, seeds: Array, alpha: Array | None, is_valid: Array) -> tuple[Array, ...]:
    """Both are (I - alpha M) scores = seeds, for the normalised weights M."""
    totals = xp.sum(seeds, 1, keepdims=True)
    seeds = seeds / xp.maximum(totals, 1)
    scale = graph.scale * xp.sqrt(stop_gradient(graph.usual_degree))  # free of the kernel's unit
    if alpha is None:
        is_free, held, share = totals == 0, seeds / scale, xp.ones((), seeds.dtype)
        right_side = xp.where(is_free, graph.normalised(held), 0)
    else:
        is_free, held, share = totals >= 0, 0 * seeds, alpha.astype(seeds.dtype)
        right_side, is_valid = seeds, is_valid & (alpha > 0) & (alpha < 1)

    def apply(v: Array) -> Array:
        return v - xp.where(is_free, share * graph.normalised(xp.where(is_free, v, 0)), 0)

    scores, (error, rounds) = _linear_solve(apply, right_side)
    scores, least = held + scores, xp.finfo(scores.dtype).tiny ** 0.9
    is_moved = xp.any(xp.abs(scores) > least, 1, keepdims=True)
    scores = xp.maximum(scores, 0)
    sums = stop_gradient(xp.sum(scores, 1, keepdims=True))
    is_reached = sums > least
    if alpha is None:  # its shares must sum to 1 of themselves, also if they came out negative
        misses = xp.where(is_reached | is_moved, xp.abs(sums * scale - 1), 0)
        error = xp.maximum(error, xp.max(misses))
    scores = xp.where(is_reached, scores / xp.where(is_reached, sums, 1), 1)
    error = stop_gradient(error + 0 * xp.sum(graph.degrees))
    status = xp.where(error <= _TOL, Status.CONVERGED.value, Status.STALLED.value)
    status = xp.where(xp.isnan(error), Status.BREAKDOWN.value, status)
    status = xp.where(is_valid & graph.is_valid, status, Status.INVALID_INPUT.value)
    shares = or_nan(status, levelled(scores / xp.sum(scores, 1, keepdims=True)))
    return status.astype(xp.int32), rounds.astype(xp.int32), error, shares, is_reached[:, 0]


def _linear_solve(apply: Map, right_side: Array) -> tuple[Array, tuple[Array, Array]]:
    if is_on_host():
        return _by_magnitude(apply, right_side)
    return lax.custom_linear_solve(apply, right_side, _by_magnitude, symmetric=True, has_aux=True)


def _by_magnitude(apply: Map, right_side: Array) -> tuple[Array, tuple[Array, Array]]:
    """Scores fade along the graph, and one solve would leave only rounding in the faint ones.

    So each round fixes the rows that came out large, and solves for the rest at their own scale.
    """
    limits = xp.finfo(right_side.dtype)

    def settle(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        known, is_open, worst, rounds = carry
        rest = xp.where(is_open, right_side - apply(known), 0)
        solved, error = solve_at_any_scale(lambda v: xp.where(is_open, apply(v), 0), rest)
        sizes = xp.max(xp.abs(solved), 1, keepdims=True)
        is_faint = (sizes < limits.eps**0.25 * xp.max(sizes)) & (xp.max(sizes) > limits.tiny)
        known = known + xp.where(is_faint, 0, solved)
        return known, is_open & is_faint, xp.maximum(worst, error), rounds + 1

    zero = xp.zeros((), right_side.dtype)
    start: Any = xp.zeros_like(right_side), xp.ones((len(right_side), 1), bool), zero, zero
    solved, _, worst, rounds = while_loop(
        lambda c: xp.any(c[1]) & (c[3] < _MOST_ROUNDS), settle, start
    )
    return solved, (worst, rounds)
