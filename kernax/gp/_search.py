"""Maximises the evidence: first on a part of the rows, where steps are cheap, and then on more."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tqdm import tqdm

from kernax._data import batches
from kernax._gaussian.evidence import Estimate
from kernax._gaussian.process import Process
from kernax._runtime import lapack
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant, is_eager, push_forward
from kernax._runtime.programs import check
from kernax._runtime.status import SolveError, Status, held_warnings, warn_unconverged
from kernax._runtime.tracing import concrete, is_traced
from kernax.gp._lbfgs import Search, minimise
from kernax.gp._start import stacked

FEW_ROWS = 1024
_GROWTH, _PROBES = 4, 32
# Gains in the evidence of a row that are not worth a step, on a part of the rows and on all.
_ROUGH_TOL, _TOL = 3e-5, 3e-6
# A part of the rows may not see a weak feature, whose length scale must not get lost meanwhile.
_MOST_GROWTH_ON_PART = 3.5
# Targets that tie more often, such as ratings or labels, also tie on equal rows by chance.
_MOST_CHANCE_OF_TIES = 0.05


class Goal(eqx.Module):
    """What is maximised, as a function of a point and of the data."""

    place: Callable[..., tuple[Any, Array, Array]]
    """From (kernel, noise, point) to the kernel, the noise and their log prior there."""
    estimate: Callable[[Process, Array | None, int], Estimate] = eqx.field(static=True)
    key: Array | None

    def process_at(self, process: Process, point: Array) -> tuple[Process, Array]:
        kernel, noise, log_prior = self.place(process.kernel, process.noise, point)
        return process._replace(kernel=kernel, noise=noise), log_prior

    def __call__(self, point: Array, process: Process) -> tuple[Array, Estimate]:
        process, log_prior = self.process_at(process, point)
        found = self.estimate(process, self.key, _PROBES)
        return found.value + log_prior, found

    def loss(self, process: Process, point: Array, *, has_gradient: bool = True) -> Any:
        """For each row, and NaN where the value is in doubt."""
        unknown = np.array(np.nan, point.dtype)
        with held_warnings(), contextlib.suppress(SolveError):
            if has_gradient:
                (value, found), gradient = jax.value_and_grad(self, has_aux=True)(point, process)
            else:
                (value, found), gradient = self(point, process), point
            return _per_row(value, gradient, found, np.array(process.count, point.dtype))
        return unknown, unknown * point, unknown


@check
def _per_row(value: Array, gradient: Array, found: Estimate, count: Any) -> tuple[Array, ...]:
    value = xp.where(found.status == Status.CONVERGED.value, -value / count, np.nan)
    return value.astype(count.dtype), -gradient / count, found.error / count


class Watch(NamedTuple):
    """How long a search may take, and where it shows its steps."""

    max_steps: int
    bar: tqdm


def sizes(count: int) -> list[int]:
    return [count] if count <= FEW_ROWS else [*sizes(count // _GROWTH), count]


def without_copies(process: Process) -> Process:
    """Two equal rows with one real target are taken for one measurement.

    As two they would be a proof that there is no noise, and the evidence would have no maximum.
    """
    data = process.X, process.targets
    if not (is_eager(data) and batches.is_plain(data)):
        return process
    parts = [
        np.asarray(part).reshape(process.count, -1) for part in jax.tree.leaves(constant(data))
    ]
    table = np.hstack([np.ascontiguousarray(part).view(np.uint8) for part in parts])
    rows = np.unique(table.view(f"V{table.shape[1]}"), return_index=True)[1]
    counts = np.unique(parts[-1][rows, 0], return_counts=True)[1]
    ties_often = np.sum(counts * (counts - 1)) > _MOST_CHANCE_OF_TIES * len(rows) ** 2
    return process if ties_often or len(rows) == process.count else _on_rows(process, np.sort(rows))


def part_of(process: Process, count: int) -> Process:
    """A fixed random subset."""
    if count == process.count:
        return process
    own = _on_rows(process, np.random.default_rng(0).permutation(process.count)[:count])
    inducing = process.inducing if count > FEW_ROWS else None
    return own._replace(inducing=inducing, mode="auto", mesh=None).planned()


def _on_rows(process: Process, rows: np.ndarray) -> Process:
    X, targets = batches.sample(process.X, rows), batches.sample(process.targets, rows)
    noise = batches.sample(process.noise, rows) if process.noise.ndim else process.noise
    return process._replace(X=X, targets=targets, noise=noise)


def best_of(fn: Callable[[Any], tuple[Any, Array]], given: list[Any], data: Any) -> Any:
    """Of the pairs that `fn` gives, the first part of the one whose second is least."""
    if len(given) == 1:
        return fn(given[0])[0]
    is_known = is_eager((given, data))
    return _least(*(stacked(list(map(fn, given))) if is_known else lax.map(fn, stacked(given))))


@check
def _least(found: Any, values: Array) -> Any:
    place = xp.argmin(xp.where(xp.isnan(values), np.inf, values))
    return jax.tree.map(lambda leaf: leaf[place], found)


def climb(
    goal: Goal, process: Process, box: Any, is_last: bool, watch: Watch, search: Search
) -> tuple[Search, Array]:
    def show(now: Search) -> None:
        watch.bar.set_postfix(rows=process.count, per_row=f"{-now.value:.5g}", refresh=False)
        watch.bar.update()

    tol, objective = _TOL if is_last else _ROUGH_TOL, functools.partial(goal.loss, process)
    is_known = is_eager((goal, process, search))
    found = minimise(objective, search, box, tol, watch.max_steps, show if is_known else None)
    return found, found.value


@check
def narrowed_box(box: tuple[Array, Array], is_positive: Any) -> tuple[Array, Array]:
    return box[0], xp.where(is_positive, xp.minimum(box[1], _MOST_GROWTH_ON_PART), box[1])


def settled(goal: Goal, process: Process, search: Search, box: Any) -> Array:
    """The best point, with its derivative in the data if that is traced."""
    if concrete(search.has_settled) == np.False_:
        warn_unconverged(
            f"The evidence was still rising after {int(search.steps)} steps. Raise max_steps, or "
            "give bounds to a parameter that grows without end."
        )
    if not is_traced(process):
        return search.point
    is_free = (search.point > box[0]) & (search.point < box[1])
    return _optimum((goal, process), jnp.asarray(search.point), is_free)


@eqx.filter_custom_jvp
def _optimum(_problem: tuple[Goal, Process], point: Array, _is_free: Array) -> Array:
    return point


@_optimum.def_jvp
def _optimum_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The gradient stays 0 in each coordinate that is not at a bound."""
    (problem, _, is_free), point = primals, _optimum(*primals)

    def gradient(point: Array, problem: tuple[Goal, Process]) -> Array:
        return jnp.where(is_free, jax.grad(lambda at: problem[0](at, problem[1])[0])(point), 0)

    hessian = jnp.where(is_free[None], jax.jacfwd(gradient)(point, problem), 0)
    pushed = push_forward(functools.partial(gradient, point), problem, tangents[0])[1]
    return point, -jnp.sum(
        lapack.pseudo_inverse(hessian, rtol=1e-6, hermitian=True) * pushed[None], 1
    )
