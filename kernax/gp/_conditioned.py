"""A process given its targets, in its own units. These functions go through `precision.run`."""

from typing import Any

from jax import Array

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._data.padding import can_pad, resized
from kernax._gaussian import iterative
from kernax._gaussian.evidence import ROUTES, final_status
from kernax._gaussian.precision import run, suits_host
from kernax._gaussian.process import Process
from kernax._gaussian.route import Route, Solved
from kernax._kernels.functions import Costly
from kernax._linalg.products import dot
from kernax._runtime.arrays import Record, xp
from kernax._runtime.status import Status, nan_unless
from kernax._runtime.tracing import size_class


class Conditioned(Record):
    route: Route
    coef: Array
    """For the targets less their constant, and in a last column for that constant."""
    constant: Array
    constant_variance: Array


def condition(process: Process, rank: int | None, withholds: bool) -> tuple[Conditioned, Array]:
    """With `withholds`, a result that is in doubt is NaN. One that failed always is."""
    return _finished(process, *ROUTES[process.route].condition(process, rank), withholds)


def extend(process: Process, old: Any, withholds: bool) -> tuple[Conditioned, Array]:
    route, solved = old.route.extended(process)
    return _finished(process, route, solved, withholds)


def _finished(
    process: Process, route: Route, solved: Solved, withholds: bool
) -> tuple[Conditioned, Array]:
    status = final_status(process, solved.status, solved.coef)
    is_kept = status < (Status.MAX_STEPS if withholds else Status.INVALID_INPUT).value
    coef = xp.concatenate([solved.centred_coef, solved.coef[:, -1:]], 1)
    parts = (nan_unless(is_kept, a) for a in (coef, solved.constant, solved.constant_variance))
    return Conditioned(route, *parts), status


def for_each_query(fn: Any, process: Process, *arguments: Any, is_in_xp: bool = True) -> Array:
    """`run`, where the last argument holds the queries. Near numbers of them share a program."""
    *arguments, Z = arguments  # type: ignore[assignment]
    count, process = batches.size(Z), process.current()
    is_compiled = not (is_in_xp and suits_host(process, Z))
    if is_compiled and can_pad(Z, arguments) and not isinstance(process.version, Costly):
        Z = resized(Z, size_class(count), repeats=True)
    return resized(run(fn, process, *arguments, queries=Z, is_in_xp=is_in_xp), count)


def mean(process: Process, coef: Array, constant: Array, Z: Batch) -> Array:
    return ROUTES[process.route].scores(process, coef[:, :-1], Z) + constant[None]


def _of_constant(process: Process, own: Conditioned, Z: Batch) -> Array:
    """How much of an error in the constant shows at each row."""
    if not process.has_constant:
        return xp.zeros(batches.size(Z), process.dtype)
    return 1 - own.route.scores(process, own.coef[:, -1:], Z)[:, 0]


def variance(process: Process, own: Conditioned, Z: Batch) -> Array:
    plain = xp.maximum(own.route.variance(process, Z), 0)
    return plain + own.constant_variance * _of_constant(process, own, Z) ** 2


def covariance(process: Process, own: Conditioned, Z: Batch) -> Array:
    plain, shares = own.route.covariance(process, Z), _of_constant(process, own, Z)[:, None]
    plain = (plain + plain.T) / 2 - xp.diag(xp.minimum(xp.diagonal(plain), 0))
    return plain + own.constant_variance * dot(shares, shares.T)


def variance_by_solves(process: Process, route: Route, Z: Batch) -> Array:
    """Given all of the data. An error in the solve counts only squared."""
    cross = process.operator(Z, process.X)._dense().T
    sides = xp.concatenate([cross, process.sides()[:, -1:]], 1)
    coef, status = iterative.solve(process, sides, getattr(route, "images", None))
    images = process.operator(process.X)._matmul(coef) + process.noises()[:, None] * coef
    known = xp.sum(coef * (2 * sides - images), 0)
    exact = process.operator(Z)._diagonal() - known[:-1]
    if process.has_constant:
        exact += (1 - dot(coef[:, -1], cross)) ** 2 / known[-1]
    return nan_unless(status == Status.CONVERGED.value, exact)
