"""Lloyd's algorithm in feature space. All restarts share each product with the Gram matrix."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import numpy as np
from jax import Array

from kernax._data.arguments import as_numbers, count_up_to, whole_number
from kernax._data.types import KernelLike, Key, Numbers, Rows, Scalar
from kernax._fitting.finishing import with_model
from kernax._fitting.model import Model
from kernax._fitting.setup import Inputs
from kernax._geometry.metric import Metric
from kernax._geometry.outcome import Result, refusal
from kernax._geometry.precision import centred_inputs, repeated_if_faint
from kernax._geometry.route import routed, routed_loop
from kernax._geometry.seeds import as_seed, reseeded
from kernax._geometry.space import Space, are_rows
from kernax._geometry.ties import MOST_LEEWAY, Leeway, first_least
from kernax._linalg.noise import gumbel_noise
from kernax._loop import driver
from kernax._loop.iteration import Iteration, Limits, SolverState
from kernax._operators.base import require_memory
from kernax._problem.checks import all_hold
from kernax._runtime import arrays, device
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant
from kernax._runtime.float64 import in_float64
from kernax._runtime.programs import stage
from kernax._runtime.status import Status, or_nan, warn_unconverged
from kernax._runtime.tracing import concrete, known_false

_ROUNDINGS = 8
_FEW_MOVING = 2e-2


class KMeans(Result):
    """The result of `kmeans`: the restart with the least inertia.

    Attributes:
        labels: A cluster for each row, (n,), or -1 after a failure.
        inertia: The sum of squared distances in feature space from the rows to their centres.
        sizes: The rows in each cluster, (clusters,). One is 0 only if there are too few distinct
            rows.
        status: A `Status`, as an integer array.
        steps: The steps taken. All restarts step together.
        error: The greatest share of rows that the last step moved in any restart.
    """

    labels: Array
    inertia: Array
    sizes: Array
    _model: Model

    def predict(self, X: Rows) -> Array:
        """Assigns new rows to their nearest centres.

        Args:
            X: The m new rows.

        Returns:
            A cluster for each, (m,). Under `jit`, a row with NaN gets -1.
        """
        if self._model._low is not None and device.tuning().float64:
            return in_float64(_predict_widely, constant(self), constant(X))
        parts = self._model(X), self._model.intercept, self.sizes, self.inertia
        return nearest_centres(*constant(parts))

    def __repr__(self) -> str:
        return self._described(sizes=self.sizes, inertia=self.inertia)


def _predict_widely(found: KMeans, X: Any) -> Array:
    return dataclasses.replace(found, _model=found._model._widened()).predict(X)


@routed
def nearest_centres(nearness: Array, offsets: Array, sizes: Array, inertia: Array) -> Array:
    terms = xp.max(xp.abs(nearness), 1, keepdims=True) + xp.max(xp.abs(offsets))
    noise = _ROUNDINGS * xp.finfo(inertia.dtype).eps * terms
    leeway = xp.minimum(noise, MOST_LEEWAY * inertia / xp.sum(sizes, dtype=inertia.dtype))
    nearest = first_least(xp.where(sizes[None] > 0, -nearness, xp.inf), leeway)
    return xp.where(xp.any(xp.isnan(nearness), 1), -1, nearest).astype(xp.int32)


def kmeans(
    kernel: KernelLike,
    X: Rows,
    clusters: int,
    *,
    restarts: int = 10,
    key: Key | None = None,
    init: Numbers | None = None,
    tol: Scalar | None = None,
    max_steps: int | Array | None = None,
    progress: bool = False,
) -> KMeans:
    """Kernel k-means: seeks the least sum of squared distances to the centres, in feature space.

    It runs Lloyd's algorithm from k-means++ starts, and so finds a local minimum.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n rows.
        clusters: Their number, from 1 to n.
        restarts: The number of random starts, of which the best is kept.
        key: A random key for the starts. None means a fixed seed.
        init: The indices of the rows to start from, (clusters,), in place of the restarts.
        tol: The share of rows that may still move. None means 1e-4.
        max_steps: The most steps. None means 300.
        progress: Whether an eager call shows a progress bar.

    Returns:
        A `KMeans`, with the labels, which can also `predict`.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        SolveError: If the kernel's values overflow or are NaN.

    References:
        Dhillon, Guan and Kulis (2004), Kernel k-means, spectral clustering and normalized cuts.
        Arthur and Vassilvitskii (2007), k-means++: the advantages of careful seeding.

    >>> kx.cluster.kmeans(kx.RBF(), [[9], [0], [1], [10]], 2).labels.tolist()
    [0, 1, 1, 0]
    """
    inputs, shift = centred_inputs(kernel, X)
    options = clusters, restarts, key, init, tol, max_steps, progress
    found = repeated_if_faint(lloyd, inputs, *options)
    return reported(with_model(found, _shift=shift))


def lloyd(
    inputs: Inputs,
    clusters: int,
    restarts: int,
    key: Array | None,
    init: Any = None,
    tol: Any = None,
    max_steps: Any = None,
    progress: bool = False,
) -> tuple[KMeans, Array, Array]:
    """With its inertia and the diagonal of its Gram matrix."""
    space = Space.of(inputs)
    solver = constant(_Lloyd(count_up_to(clusters, "clusters", space.size), tol, max_steps))
    restarts = whole_number(restarts, "restarts")
    in_range: Any = True
    if init is not None:
        init, restarts = as_numbers(init, "init"), 1
        in_range = are_rows(init, space.size)
        if init.shape != (clusters,) or init.dtype.kind not in "iu" or known_false(in_range):
            raise ValueError(f"init must be {clusters} indices of rows of X, got {init}.")
    require_memory((space.size, 4 * restarts * clusters), space.dtype, "Use fewer restarts.")
    metric, is_valid = Metric.on(constant(inputs)), all_hold((space.is_valid, in_range))
    first = _first_labels(metric, solver.clusters, restarts, as_seed(key), init)
    run = _iterate(solver, constant(space), first, is_valid, progress)
    is_silent = concrete(run.status) is None
    labels, inertia, sizes, coef, offset = _conclude(space, run, solver.clusters, is_silent)
    model = space.functions(inputs, coef, offset)
    found = KMeans(run.status, run.steps, run.state.error, labels, inertia, sizes, model)
    return found, inertia, space.diagonal


def reported(found: KMeans) -> KMeans:
    found._reported("k-means")
    if (known := concrete(found.sizes)) is not None and not known.all():
        warn_unconverged(
            f"k-means found only {np.count_nonzero(known)} distinct starting rows for {len(known)} "
            "clusters, so some are empty. Use fewer clusters."
        )
    return found


class _Lloyd(Iteration):
    """Its memory is the labels, (restarts, rows), and its `coef` each restart's inertia.

    The rows are the last axis of every array, since NumPy is slow along a short one.
    """

    clusters: int = eqx.field(static=True)

    def __init__(self, clusters: int, tol: Any, max_steps: Any) -> None:
        super().__init__(tol=tol, max_steps=max_steps)
        self.clusters = clusters

    def _limits(self, problem: Space) -> Limits:
        return self._limits_or(problem, tol=1e-4, max_steps=300)

    def step(self, problem: Space, state: SolverState) -> SolverState:
        labels, diagonal = state.memory, problem.diagonal[None]
        members, _, products, norms = _centres(problem, labels, self.clusters)
        costs = xp.where(xp.any(members, 2), norms, xp.inf)[..., None] - 2 * products
        own, best = xp.take_along_axis(costs, labels[None], 0)[0], xp.min(costs, 0)
        gains = own - best
        noise = _ROUNDINGS * xp.finfo(own.dtype).eps * (xp.abs(own) + xp.abs(diagonal))
        inertia, count = xp.sum(own + diagonal, 1), xp.int32(problem.size)
        leeway = xp.clip(MOST_LEEWAY / problem.size * inertia[:, None], 0, noise)
        # Of centres that tie, a row takes the one with the first member, as `predict` will.
        firsts = xp.argmax(members, 2).astype(xp.int32)[..., None]
        is_near = (costs <= (best + leeway)[None]).astype(xp.int32)
        first = count + xp.min(is_near * (firsts - count), 0)
        wanted = xp.take_along_axis(labels, xp.minimum(first, count - 1), 1)
        # If no member would stay, the one that gains least does, so no cluster is ever emptied.
        least = xp.min(xp.where(members, gains[None], xp.inf), 2)
        is_held = xp.any(members & (wanted == labels)[None], 2)
        moves = (gains <= leeway) & xp.take_along_axis(is_held.T, labels, 1)
        moves |= gains > noise + xp.take_along_axis(least.T, labels, 1)
        moves &= wanted != labels
        error = xp.max(xp.mean(moves, 1, dtype=own.dtype)) + 0 * xp.sum(inertia)
        return SolverState(inertia, error, memory=xp.where(moves, wanted, labels))


def _first_best(sums: Array) -> Array:
    least = xp.abs(xp.min(sums, -1, keepdims=True))
    return first_least(sums, _ROUNDINGS**2 * xp.finfo(sums.dtype).eps * least)


def _centres(space: Space, labels: Array, clusters: int) -> tuple[Array, Array, Array, Array]:
    """The members and their shares, each centre's product with each row, and the squared norms."""
    members = labels[None] == xp.arange(clusters, dtype=labels.dtype)[:, None, None]
    shares = members.astype(space.dtype)
    shares /= xp.maximum(xp.sum(shares, 2, keepdims=True), 1)
    products = space.row_products(shares.reshape(-1, space.size)).reshape(shares.shape)
    return members, shares, products, xp.sum(shares * products, 2)


@routed_loop
def _iterate(
    solver: _Lloyd, space: Space, labels: Array, is_valid: Array, progress: bool
) -> driver.Run:
    return driver.drive(solver, space, _begin(solver, space, labels, is_valid), progress=progress)


@stage
def _begin(solver: _Lloyd, space: Space, labels: Array, is_valid: Array) -> driver.Run:
    state = SolverState(xp.zeros(len(labels), space.dtype), xp.array(xp.inf), memory=labels)
    return driver.begin(solver, space, state, is_valid)


@routed
def _first_labels(
    metric: Metric, clusters: int, restarts: int, seed: Array, init: Array | None
) -> Array:
    """Each new centre is the best of a few rows, drawn by their squared distance from the rest."""
    shape, dtype = (restarts, count := metric.shape[0]), metric.separations.dtype
    trials = min(2 + int(math.log(clusters)), count)
    words = reseeded(seed, xp.arange(clusters))
    leeway = Leeway(*(part.T for part in Leeway.of(metric.separations)))

    def draw(cluster: Array, squared: Array) -> Array:
        noise = gumbel_noise(words[cluster], restarts * count, dtype).reshape(shape)
        weights = xp.where((cluster > 0) & (squared < xp.inf), squared, 1)
        rows = arrays.top_k(xp.log(weights) + noise, trials)[1]
        return xp.where(cluster == 0, rows[:, :1], rows)

    def add_centre(cluster: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        labels, nearest, squared = carry
        rows = draw(cluster, squared) if init is None else init[cluster][None, None]
        found = metric.from_rows(rows.ravel()).reshape(*rows.shape, count)
        closer = xp.minimum(found, nearest[:, None])
        squares = metric.squared(closer)
        best = xp.arange(restarts), _first_best(xp.sum(squares, 2))
        is_nearer = found[best] + 2 * leeway.at(found[best]) < nearest
        return xp.where(is_nearer, cluster, labels), closer[best], squares[best]

    far = xp.full(shape, xp.inf, dtype)
    start: tuple[Array, ...] = xp.zeros(shape, xp.int32), far, far
    return arrays.fori_loop(xp.int32(0), xp.int32(clusters), add_centre, start)[0]


@routed
def _conclude(space: Space, run: driver.Run, clusters: int, is_silent: bool) -> tuple[Array, ...]:
    labels, rows = run.state.memory[_first_best(run.state.coef)], xp.arange(space.size)
    members = labels[None] == xp.arange(clusters, dtype=labels.dtype)[:, None]
    first_rows = xp.min(xp.where(members, rows[None], space.size), 1)
    labels = xp.argsort(xp.argsort(first_rows, stable=True)).astype(xp.int32)[labels]
    members, shares, products, norms = _centres(space, labels[None], clusters)
    inertia = xp.sum(space.diagonal - products[labels, 0, rows])
    status = refusal(run.status, run.state.error <= _FEW_MOVING) if is_silent else run.status
    return (
        xp.where(status < Status.INVALID_INPUT.value, labels, -1),
        or_nan(status, xp.maximum(inertia, 0)),
        xp.sum(members[:, 0], 1, dtype=xp.int32),
        2 * shares[:, 0].T,
        or_nan(status, -norms[:, 0]),
    )
