"""The hyperparameters of a fit as one vector, within their bounds and with their priors."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.arguments import as_numbers, show
from kernax._data.parametric import declared_leaves
from kernax._kernels.base import Kernel
from kernax._kernels.functions import Function
from kernax._runtime.arrays import Record, xp
from kernax._runtime.programs import check, program
from kernax._runtime.tracing import concrete
from kernax.gp._start import Values, with_amplitudes
from kernax.tuning._parameters import matching, named, parameters, with_values

# Without bounds, a positive parameter stays within this factor of its start.
_REACH = math.log(1e6)


class _Kind(NamedTuple):
    name: str
    is_positive: bool
    size: int
    """The number of its coordinates. With 1, all of its entries move together."""


class Wishes(Record):
    """What the caller asks of each parameter, by its whole name."""

    frozen: frozenset[str] = eqx.field(static=True)
    bounds: dict[str, tuple[Any, Any]]
    priors: dict[str, Function]

    @classmethod
    def of(cls, names: list[str], frozen: Any, bounds: Any, priors: Any) -> Self:
        def by_name(given: Any, argument: str, convert: Callable[[Any], Any]) -> dict[str, Any]:
            if not isinstance(given or {}, Mapping):
                raise TypeError(f"{argument} must be a dict by names from {names}, got {given!r}.")
            items = (given or {}).items()
            return {n: convert(own) for key, own in items for n in matching(key, names, argument)}

        frozen = frozenset(matching(frozen, names, "frozen"))
        return cls(
            frozen, by_name(bounds, "bounds", _as_range), by_name(priors, "priors", _as_prior)
        )


def _as_range(pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(f"Each of bounds must be a pair (low, high), got {pair!r}.")
    ends = zip(pair, (-np.inf, np.inf), strict=True)
    low, high = (np.float64(far if end is None else as_numbers(end, "bounds")) for end, far in ends)
    if not np.all(low <= high):
        raise ValueError(f"bounds has {show(low)} above {show(high)}. Give (low, high).")
    return np.asarray(low), np.asarray(high)


def _as_prior(prior: Any) -> Function:
    if not callable(log_density := getattr(prior, "log_prob", prior)):
        raise TypeError(f"Each of priors must be a JAX function for a log-density, got {prior!r}.")
    return Function(log_density)


class Space(Record):
    """A positive parameter is its start times exp(coordinate). Another moves by its own size."""

    start: Values
    box: tuple[Array, Array]
    priors: dict[str, Function]
    kinds: tuple[_Kind, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, kernel: Kernel, start: Values, wishes: Wishes) -> Self:
        given = parameters(kernel)
        signs = dict(declared_leaves(named(kernel)))  # type: ignore[arg-type]

        def kind(name: str) -> _Kind:
            is_tied = name in given and given[name].size == 1
            if name in signs or name not in given:
                is_positive = signs.get(name) != "real"  # type: ignore[call-overload]
            else:  # a user's own is taken for a scale if it looks like one
                known, low = concrete(given[name]), wishes.bounds.get(name, (0,))[0]
                is_positive = known is not None and known.ndim < 2 and bool(np.all(known > 0))
                is_positive &= not np.any(low < 0)
            return _Kind(name, is_positive, 1 if is_tied else start[name].size)

        kinds = tuple(kind(name) for name in start if name not in wishes.frozen)
        for own in (own for own in kinds if own.is_positive and own.name in wishes.bounds):
            if np.any(wishes.bounds[own.name][1] <= 0):
                raise ValueError(f"bounds leaves no room for {own.name}, which must be positive.")
        dtype = next(iter(start.values())).dtype
        bounds = jax.tree.map(lambda end: end.astype(dtype), wishes.bounds)
        start, box = _placed(start, bounds, kinds)
        return cls(start, box, wishes.priors, kinds)

    @property
    def is_positive(self) -> np.ndarray:
        """For each coordinate."""
        return np.concatenate([np.full(own.size, own.is_positive) for own in self.kinds])

    def values(self, point: Array) -> Values:
        found, first = {}, 0
        for name, is_positive, size in self.kinds:
            start = self.start[name]
            own = point[first : first + size].reshape(start.shape if size > 1 else ())
            found[name] = start * jnp.exp(own) if is_positive else start + _unit(start) * own
            first += size
        return found


@program
def at(space: Space, kernel: Kernel, noise: Array, point: Array) -> tuple[Kernel, Array, Array]:
    """The kernel, the noise, and their log prior. What is frozen comes from the arguments."""
    free = space.values(point)
    kernel = with_values(kernel, free)
    kernel = with_amplitudes(kernel, free["amplitude"]) if "amplitude" in free else kernel
    terms = (jnp.sum(prior(free[name])) for name, prior in space.priors.items() if name in free)
    log_prior = sum(terms, jnp.zeros((), point.dtype)).astype(point.dtype)
    if "noise" in free:  # with one for each row, it is the factor on them
        noise = free["noise"] * noise if noise.ndim else free["noise"]
    return kernel, noise, log_prior


def _unit(start: Array) -> Array:
    size = xp.sqrt(xp.mean(start**2))
    return xp.where(size > 0, size, 1)


@check
def _placed(start: Values, bounds: dict[str, Any], kinds: tuple[_Kind, ...]) -> tuple[Values, Any]:
    """The start within its bounds, and those as bounds on the coordinates."""
    start, ends = dict(start), []
    for name, is_positive, size in kinds:
        value = start[name]
        low, high = bounds.get(name, (-np.inf, np.inf))
        start[name] = value = xp.clip(value, low, high)
        if is_positive:
            safe = xp.where(value > 0, value, 1)
            low = xp.where(low > 0, xp.log(xp.where(low > 0, low, 1) / safe), -_REACH)
            high = xp.where(high < np.inf, xp.log(high / safe), _REACH)
        else:
            low, high = (low - value) / _unit(value), (high - value) / _unit(value)
        pair = (xp.max(low), xp.min(high)) if size == 1 else (low, high)
        ends.append([xp.ravel(end).astype(value.dtype) for end in pair])
    return start, tuple(xp.concatenate(own) for own in zip(*ends, strict=True))
