"""Lloyd's algorithm in feature space. All restarts share each product with the Gram matrix."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kernax._arguments import as_numbers, count_up_to, whole_number
from kernax._derivatives import constant
from kernax._geometry.metric import Metric
from kernax._geometry.outcome import Outcome
from kernax._geometry.space import Space
from kernax._model import Model
from kernax._operators.base import require_memory
from kernax._programs import program
from kernax._solvers import driver
from kernax._solvers.base import Iteration, Limits, SolverState
from kernax._status import Status, or_nan, warn_unconverged
from kernax._tracing import concrete, known_false


class KMeans(Outcome):
    """The best of the restarts. `error` is the greatest share of rows that the last step moved.

    Attributes:
        labels: A cluster for each row, or -1 after a failure.
        inertia: The sum of squared distances in feature space from the rows to their centres.
        sizes: The rows in each cluster. One is 0 only if there are too few distinct rows.
    """

    labels: Array
    inertia: Array
    sizes: Array
    _model: Model

    def predict(self, X: Any) -> Array:
        """The nearest centre to each new row, or under `jit` -1 for a row with NaN."""
        nearness = self._model(X)
        nearest = jnp.argmax(jnp.where(self.sizes[None] > 0, nearness, -jnp.inf), 1)
        return jnp.where(jnp.any(jnp.isnan(nearness), 1), -1, nearest).astype(jnp.int32)

    def __repr__(self) -> str:
        return self._described(sizes=self.sizes, inertia=self.inertia)


def kmeans(
    kernel: Any,
    X: Any,
    clusters: int,
    *,
    restarts: int = 10,
    key: Array | None = None,
    init: Any = None,
    tol: Any = None,
    max_steps: Any = None,
    progress: bool = False,
) -> KMeans:
    """Kernel k-means, from k-means++ starts.

    Args:
        init: The indices of the rows to start from, in place of the restarts.
        tol: The share of rows that may still move. The default is 1e-4.
        max_steps: The default is 300.

    >>> kx.cluster.kmeans(kx.RBF(), [[9], [0], [1], [10]], 2).labels.tolist()
    [0, 1, 1, 0]
    """
    kernel, X, space = Space.of(kernel, X)
    solver = constant(_Lloyd(count_up_to(clusters, "clusters", space.size), tol, max_steps))
    key, restarts = jax.random.key(0) if key is None else key, whole_number(restarts, "restarts")
    is_valid, fixed = space.is_valid, constant(space)
    if init is not None:
        init, restarts = as_numbers(init, "init"), 1
        in_range = jnp.all((init >= 0) & (init < space.size))
        if init.shape != (clusters,) or init.dtype.kind not in "iu" or known_false(in_range):
            raise ValueError(f"init must be {clusters} indices of rows of X, got {init}.")
        is_valid &= in_range
    require_memory((space.size, 4 * restarts * clusters), space.dtype, "Use fewer restarts.")
    run = _begin(
        solver,
        fixed,
        constant(Metric.of(kernel, X)),
        jax.random.split(key, restarts),
        init,
        is_valid,
    )
    run = driver.drive(solver, fixed, run, progress=progress)
    labels, inertia, sizes, coef, offset = _conclude(space, run, solver.clusters)
    model = space.functions(kernel, X, coef, offset)
    found = KMeans(run.status, run.steps, run.state.error, labels, inertia, sizes, model)
    found._report("k-means")
    if (known := concrete(sizes)) is not None and not known.all():
        warn_unconverged(
            f"k-means found only {np.count_nonzero(known)} distinct starting rows for {clusters} "
            "clusters, so some are empty. Use fewer clusters."
        )
    return found


class _Lloyd(Iteration):
    """Its memory is the labels, (rows, restarts), and its `coef` each restart's inertia."""

    clusters: int = eqx.field(static=True)

    def __init__(self, clusters: int, tol: Any, max_steps: Any) -> None:
        super().__init__(tol=tol, max_steps=max_steps)
        self.clusters = clusters

    def _limits(self, problem: Space) -> Limits:
        return self._limits_or(problem, tol=1e-4, max_steps=300)

    def step(self, problem: Space, state: SolverState) -> SolverState:
        labels = state.memory
        members, _, products, norms = _centres(problem, labels, self.clusters)
        costs = jnp.where(jnp.any(members, 0)[None], norms[None] - 2 * products, jnp.inf)
        own = jnp.sum(jnp.where(members, costs, 0), 2)
        gains = own - jnp.min(costs, 2)
        noise = 8 * jnp.finfo(own.dtype).eps * (jnp.abs(own) + jnp.abs(problem.diagonal)[:, None])
        # The member that would gain least stays, so no cluster is ever emptied.
        least = jnp.min(jnp.where(members, gains[..., None], jnp.inf), 0)
        moves = gains > noise + jnp.take_along_axis(least.T, labels, 0)
        inertia = jnp.sum(own + problem.diagonal[:, None], 0)
        error = jnp.max(jnp.mean(moves, 0, dtype=own.dtype)) + 0 * jnp.sum(inertia)
        labels = jnp.where(moves, jnp.argmin(costs, 2).astype(labels.dtype), labels)
        return SolverState(inertia, error, memory=labels)


def _centres(space: Space, labels: Array, clusters: int) -> tuple[Array, Array, Array, Array]:
    """The members and their shares, each row's product with each centre, and the squared norms."""
    members = labels[..., None] == jnp.arange(clusters, dtype=labels.dtype)[None, None]
    shares = members.astype(space.dtype)
    shares /= jnp.maximum(jnp.sum(shares, 0, keepdims=True), 1)
    products = space.gram._matmul(shares.reshape(space.size, -1)).reshape(shares.shape)
    return members, shares, products, jnp.sum(shares * products, 0)


@program
def _begin(
    solver: _Lloyd, space: Space, metric: Metric, keys: Array, init: Array | None, is_valid: Array
) -> driver.Run:
    labels = _first_labels(metric, solver.clusters, keys, init)
    state = SolverState(jnp.zeros(len(keys), space.dtype), jnp.array(jnp.inf), memory=labels.T)
    return driver.begin(solver, space, state, is_valid)


def _first_labels(metric: Metric, clusters: int, keys: Array, init: Array | None) -> Array:
    """Each new centre is the best of a few rows, drawn by their squared distance from the rest."""
    count, trials = metric.shape[0], 2 + int(math.log(clusters))

    def draw(key: Array, squared: Array) -> Array:
        return jax.random.categorical(
            key, jnp.log(jnp.where(squared < jnp.inf, squared, 1)), shape=(trials,)
        )

    def add_centre(cluster: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        labels, nearest = carry
        own_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, cluster)
        rows = jax.vmap(draw)(own_keys, jnp.where(cluster == 0, 1, metric.squared(nearest)))
        rows = (
            jnp.where(cluster == 0, rows[:, :1], rows)
            if init is None
            else jnp.asarray(init)[cluster].reshape(1, 1)
        )
        found = metric.separations.rows(rows.ravel())._dense().reshape(*rows.shape, count)
        found = jnp.where(rows[..., None] == jnp.arange(count)[None, None], 0, found)
        best = jnp.argmin(jnp.sum(metric.squared(jnp.minimum(found, nearest[:, None])), 2), 1)
        found = found[jnp.arange(len(best)), best]
        return jnp.where(found < nearest, cluster, labels), jnp.minimum(found, nearest)

    shape, dtype = (len(keys), count), metric.separations.dtype
    start = jnp.zeros(shape, jnp.int32), jnp.full(shape, jnp.inf, dtype)
    return lax.fori_loop(jnp.int32(0), jnp.int32(clusters), add_centre, start)[0]


@program
def _conclude(space: Space, run: driver.Run, clusters: int) -> tuple[Array, ...]:
    labels, rows = run.state.memory[:, jnp.argmin(run.state.coef)], jnp.arange(space.size)
    first_rows = jnp.full(clusters, space.size).at[labels].min(rows)
    labels = jnp.argsort(jnp.argsort(first_rows)).astype(jnp.int32)[labels]
    members, shares, products, norms = _centres(space, labels[:, None], clusters)
    inertia = jnp.sum(space.diagonal - products[rows, 0, labels])
    return (
        jnp.where(run.status < Status.INVALID_INPUT.value, labels, -1),
        or_nan(run.status, jnp.maximum(inertia, 0)),
        jnp.sum(members[:, 0], 0, dtype=jnp.int32),
        2 * shares[:, 0],
        or_nan(run.status, -norms[0]),
    )
