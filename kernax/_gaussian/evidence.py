"""The log marginal likelihood of a process, with its gradient from the same solve."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._gaussian.exact import Exact
from kernax._gaussian.features import OnFeatures
from kernax._gaussian.iterative import Iterative
from kernax._gaussian.precision import run
from kernax._gaussian.process import Process
from kernax._gaussian.route import Moving, Route, Slopes, Terms, kernel_side, moving_part
from kernax._kernels.functions import Unrepeatable
from kernax._kernels.hoisting import without_closures
from kernax._operators.base import NoRoomError
from kernax._operators.build import diagonal_of
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant, is_eager
from kernax._runtime.programs import program
from kernax._runtime.status import Status, or_nan
from kernax._runtime.tracing import concrete

T = TypeVar("T")

ROUTES: dict[str, type[Route]] = {"exact": Exact, "iterative": Iterative, "features": OnFeatures}
PROBES = 64
LEAST_SHARE = 3e-4
"""Float32 knows a variance to about 1e-6 of the prior's, so a smaller share has too few digits."""


class Estimate(NamedTuple):
    value: Array
    error: Array
    status: Array
    amplitude: Array


def estimate(
    process: Process, key: Array | None = None, probes: int = PROBES, freedom: Array | None = None
) -> Estimate:
    """With degrees of `freedom`, it is at the best factor on the kernel and the noise together."""
    if isinstance(process.current().version, Unrepeatable):
        kernel = without_closures(process.kernel, batches.example_types(process.X))
        process = process._replace(kernel=kernel)
    white = ROUTES[process.route].white_noise(process, key, probes)
    return _estimate(process, white, constant(freedom))


def estimate_well(process: Process, key: Array | None, probes: int) -> Estimate:
    attempt = functools.partial(estimate, key=key, probes=probes)
    return with_enough_digits(attempt, process, lambda own: concrete(own.status) == 0)


def with_enough_digits(
    attempt: Callable[[Process], T], process: Process, is_enough: Callable[[T], Any]
) -> T:
    """`attempt(process)`, and again in float64 if float32 is known to be too little."""
    if process.is_wide or not (is_eager(process) and process.may_widen()):
        return attempt(process)
    if np.median(concrete(process.noise)) >= LEAST_SHARE * np.median(some_rows(process)[1]):  # type: ignore[arg-type]
        if not is_eager(result := attempt(process)) or is_enough(result):
            return result
        del result  # frees its factor
    with contextlib.suppress(NoRoomError):
        return attempt(process._replace(is_wide=True))
    return attempt(process)


def some_rows(process: Process) -> tuple[Batch, np.ndarray]:
    """A few training rows of an eager process, and their prior variances."""
    places = np.linspace(0, process.count - 1, 16).astype(np.int32)
    rows = batches.sample(constant(process.X), places)
    return rows, np.asarray(diagonal_of(process.kernel, rows))


@eqx.filter_custom_jvp
def _estimate(process: Process, white: Any, freedom: Array | None) -> Estimate:
    return run(_evaluate, process, white, freedom, None)[0]


@_estimate.def_jvp
def _estimate_jvp(primals: Any, tangents: Any) -> tuple[Estimate, Any]:
    (process, white, freedom), tangent = primals, tangents[0]
    structure: Any = jax.tree.structure(kernel_side(process))
    own = structure.flatten_up_to(kernel_side(tangent))
    moving = tuple(leaf is not None for leaf in own)
    found, slopes = run(_evaluate, process, white, freedom, moving)
    pairs = zip([*slopes[0], *slopes[1:]], [*own, tangent.targets, tangent.noise], strict=True)
    slope = _inner([pair for pair in pairs if pair[1] is not None], found.value)
    return found, Estimate(slope, None, None, None)  # type: ignore[arg-type]


@program
def _inner(pairs: list[tuple[Array, Array]], like: Array) -> Array:
    return sum((jnp.sum(a * b).astype(like.dtype) for a, b in pairs), jnp.zeros_like(like))


def _evaluate(
    process: Process, white: Any, freedom: Array | None, moving: Moving | None
) -> tuple[Estimate, Any]:
    route = ROUTES[process.route]
    white = white if white is None else white.astype(process.dtype)
    if moving is None or route is not OnFeatures:
        terms = route.terms(process, white)
        found = _combined(process, terms, freedom)
        slopes = None if moving is None else terms.slopes(found.amplitude, moving)  # type: ignore[misc]
    else:
        leaves, with_leaves = moving_part(process, moving)

        def value_at(at: Slopes) -> tuple[Array, Estimate]:
            own = with_leaves(at.kernel_side)._replace(targets=at.targets, noise=at.noise)
            found = _combined(own, route.terms(own, white), freedom)
            return found.value, found

        at = Slopes(leaves, process.targets, process.noise)
        slopes, found = jax.grad(value_at, has_aux=True)(at)
    value, slopes = jax.tree.map(lambda a: or_nan(found.status, a), (found.value, slopes))
    return found._replace(value=value), slopes


def _combined(process: Process, terms: Terms, freedom: Array | None) -> Estimate:
    solved, outputs = terms.solved, process.targets.shape[1]
    volume = terms.volume + (process.count - process.has_constant) * math.log(2 * math.pi)
    if process.has_constant:
        volume = volume + xp.log(solved.squares[-1])
    amplitude = xp.ones_like(volume)
    if freedom is not None:
        amplitude = xp.maximum(solved.misfit / (outputs * freedom), 1e-18)  # y may be constant
        volume = volume + freedom * xp.log(amplitude)
    value = -(solved.misfit / amplitude + outputs * volume) / 2
    status = final_status(process, solved.status, value)
    return Estimate(value, constant(outputs * terms.error / 2), status, amplitude)


def final_status(process: Process, status: Array, result: Array) -> Array:
    status = xp.where(xp.all(xp.isfinite(result)), status, Status.BREAKDOWN.value)
    return xp.where(process.is_valid, status, Status.INVALID_INPUT.value).astype(xp.int32)
