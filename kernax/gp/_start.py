"""Hyperparameters to start from, in the units of the data."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._gaussian.process import Process
from kernax._kernels import closure
from kernax._kernels.base import Kernel
from kernax._kernels.coregionalized import Coregionalized
from kernax._kernels.dot_product import Linear, Polynomial
from kernax._kernels.spectral_mixture import SpectralMixture
from kernax._kernels.stationary import Laplacian, Radial
from kernax._kernels.tabular import Mixture
from kernax._operators.build import diagonal_of
from kernax._runtime.arrays import is_array, xp
from kernax._runtime.programs import check
from kernax._runtime.tracing import concrete
from kernax.features._fourier import RandomFourier
from kernax.tuning._median import median_lengthscale
from kernax.tuning._parameters import parameters, with_values

Values = dict[str, Array]

_SHARES_OF_DISTANCE = 1, 1 / 4, 1 / 16, 1 / 64
# Columns whose spreads differ by less are on one scale.
_UNEVEN = 2


def _summands(kernel: Kernel, prefix: str = "") -> Iterator[tuple[str, Kernel]]:
    if isinstance(kernel, closure.Sum | closure.Shifted):
        for name, part in _parts(kernel):
            yield from _summands(part, f"{prefix}{name}.")
    else:
        yield prefix, kernel


def _parts(kernel: Kernel) -> list[tuple[str, Kernel]]:
    if isinstance(kernel, Mixture):
        return [(f"kernels.{k}", part) for k, part in enumerate(kernel.kernels)]
    named = ((field.name, getattr(kernel, field.name)) for field in dataclasses.fields(kernel))
    return [(name, part) for name, part in named if isinstance(part, Kernel)]


def _own_factor(kernel: Kernel) -> str | None:
    """The name of a parameter that multiplies the whole kernel."""
    if isinstance(kernel, closure.Scaled | SpectralMixture | Mixture):
        return "constant" if isinstance(kernel, closure.Scaled) else "weights"
    if isinstance(kernel, closure.Product | closure.Mapped | closure.Conformal | Coregionalized):
        inner = ((name, _own_factor(part)) for name, part in _parts(kernel))
        return next((f"{name}.{factor}" for name, factor in inner if factor), None)
    return None


def with_amplitudes(kernel: Kernel, amplitudes: Any) -> Kernel:
    """Each summand that has no factor of its own gets the next of these."""
    factors = iter(amplitudes)

    def visit(node: Kernel) -> Kernel:
        if isinstance(node, closure.Sum | closure.Shifted):
            parts: Any = {name: visit(part) for name, part in _parts(node)}
            return dataclasses.replace(node, **parts)
        return node if _own_factor(node) else closure.Scaled(node, next(factors))

    return visit(kernel)


def _with_rows(kernel: Kernel, rows: Batch, prefix: str = "") -> Iterator[tuple[str, Any, Batch]]:
    """Each part with the start of its parameters' names, and the rows as it sees them."""
    yield prefix, kernel, rows
    if isinstance(kernel, closure.Mapped):
        rows = batches.map_examples(kernel._map, batches.densify(rows))
        rows = rows[:, None] if is_array(rows) and rows.ndim == 1 else rows
    elif isinstance(kernel, Coregionalized):
        rows = kernel._parts(rows)[0]
    for name, part in _parts(kernel) if type(kernel).__module__.startswith("kernax.") else ():
        yield from _with_rows(part, rows, f"{prefix}{name}.")


def _distances(kernel: Kernel, X: Batch) -> Iterator[tuple[str, Any, Any]]:
    """For each length scale: its name, a usual distance, and one for each column or None."""
    for prefix, part, rows in _with_rows(kernel, X):
        if isinstance(part, Radial | Laplacian | RandomFourier):
            is_wide = not is_array(rows) or batches.example_size(rows) == 1
            each = None if is_wide else median_lengthscale(rows, per_feature=True)
            yield f"{prefix}lengthscale", median_lengthscale(rows), each


def candidates(
    process: Process, variance: Any, others: Values, frozen: frozenset[str]
) -> list[Values]:
    """The values as given, and some that suit `variance` and the distances between the rows.

    Where columns are on unlike scales, a scalar length scale becomes one for each. All candidates
    have the same shapes.
    """
    kernel, rows, given = process.kernel, process.X, parameters(process.kernel)
    # In a polynomial the products must be near the offset, or one power hides the others.
    given |= {
        f"{prefix}scale": _factor(diagonal_of(Linear(), own), np.ones((), process.dtype), 1)
        for prefix, part, own in _with_rows(kernel, rows)
        if isinstance(part, Polynomial) and f"{prefix}scale" not in frozen
    }
    summands = list(_summands(with_values(kernel, given)))
    factors = [_factor(diagonal_of(term, rows), variance, len(summands)) for _, term in summands]
    names = [(prefix, _own_factor(term)) for prefix, term in summands]
    scaled = {
        prefix + own: _times(given[prefix + own], factor)
        for (prefix, own), factor in zip(names, factors, strict=True)
        if own and prefix + own not in frozen
    }
    if missing := [factor for (_, own), factor in zip(names, factors, strict=True) if not own]:
        given["amplitude"] = stacked(missing)
    given |= others

    plain, by_column = {}, {}
    found = (own for own in _distances(kernel, rows) if own[0] not in frozen)
    for place, (name, usual, each) in enumerate(found):
        if given[name].size == 1 and (each is None or concrete(_is_uneven(each)) == np.False_):
            each = None
        shaped = _shaped(given[name], usual, each, 0.5**place)  # equal parts would stay equal
        given[name], plain[name], by_column[name] = shaped
    is_even = all(_is_same(plain[name], by_column[name]) for name in plain)
    bases = [plain] if is_even else [plain, by_column]
    shares = _SHARES_OF_DISTANCE if plain else (1,)
    lengths = (jax.tree.map(lambda a, s=s: _times(a, s), base) for base in bases for s in shares)
    return [given, *(given | scaled | own for own in lengths)]


def _is_same(a: Array, b: Array) -> bool:
    first, second = concrete(a), concrete(b)
    return first is not None and second is not None and np.array_equal(first, second)


stacked: Callable[[Any], Any] = check(lambda trees: jax.tree.map(lambda *a: xp.stack(a), *trees))
_times = check(lambda a, b: a * b)


@check
def _factor(diagonal: Array, variance: Any, count: int) -> Array:
    size = xp.mean(diagonal)
    return variance / (count * xp.where(size > 0, size, 1))


@check
def _is_uneven(each: Array) -> Array:
    return xp.max(each) > _UNEVEN * xp.min(each)


@check
def _shaped(given: Array, usual: Array, each: Any, share: float) -> tuple[Array, Array, Array]:
    shape = given.shape if each is None else each.shape
    each = usual if each is None else xp.where(_is_uneven(each), each, usual)
    parts = given, share * usual, share * each
    return tuple(xp.broadcast_to(a, shape).astype(usual.dtype) for a in parts)  # type: ignore[return-value]
