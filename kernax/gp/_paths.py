"""Paths of a posterior: each is a path of the prior, moved by its own error at the data."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._data.types import Rows
from kernax._gaussian.evidence import ROUTES
from kernax._gaussian.precision import high_parts, run
from kernax._gaussian.process import Process
from kernax._operators.base import require_memory
from kernax._runtime.arrays import Record, xp
from kernax._runtime.programs import check
from kernax.gp._arguments import Frame
from kernax.gp._conditioned import Conditioned, for_each_query
from kernax.gp._prior import Anchored, from_features, has_random_features, normal


class _Draws(Record):
    key: Array
    anchored: Anchored | None
    coef: Any
    constants: Any


class Paths(eqx.Module):
    """Functions drawn from a posterior. `Posterior.sample` makes them."""

    _process: Process
    _frame: Frame
    _draws: _Draws

    def __call__(self, Z: Rows) -> Array:
        """The value of each path at each row. It has derivatives in `Z`.

        Args:
            Z: The m rows.

        Returns:
            The values, (count, m) or (count, m, outputs).

        Raises:
            ValueError: If `Z` is not finite, or its rows differ in shape from the training rows.
        """
        rows = self._frame.rows(self._process, Z)
        values = for_each_query(_values, self._process, self._draws, rows, is_in_xp=False)
        return self._frame.values(_by_path(values, len(self._frame.level)), Z)

    def __hash__(self) -> int:
        return id(self)  # for jax.jit(paths); the default would hash the arrays

    def __repr__(self) -> str:
        count = high_parts(self._draws.constants).shape[-1] // self._frame.level.shape[-1]
        return f"Paths({count} of {self._process.kernel!r})"


@check
def _by_path(values: Array, outputs: int) -> Array:
    return xp.moveaxis(values.reshape(len(values), -1, outputs), 1, 0)


def draw(
    process: Process, frame: Frame, given: Conditioned, key: Any, count: int, extra: Batch | None
) -> Paths:
    if not hasattr(key, "dtype"):
        raise TypeError(f"key must be a random key such as jax.random.key(0), got {key!r}.")
    count, anchors = count * process.targets.shape[1], None
    require_memory((len(high_parts(given.coef)), 16 * count), process.dtype, "Use a lower count.")
    if _needs_prior(process) and not has_random_features(process.kernel):
        anchors = _centres(process)
        anchors = anchors if extra is None else batches.concatenate(anchors, extra)
        size, remedy = batches.size(anchors), "To sample with this kernel, use inducing points."
        require_memory((size, 8 * size), process.dtype, remedy)
    draws = run(_draw, process, given, key, count, anchors, is_in_xp=False, keeps_digits=True)
    return Paths(process, frame, draws)


def _needs_prior(process: Process) -> bool:
    """On a kernel's own features, a path is just a draw of their weights."""
    return process.route != "features" or process.inducing is not None


def _centres(process: Process) -> Batch:
    return process.X if process.inducing is None else process.inducing


def _prior(process: Process, key: Array, anchored: Anchored | None, count: int, Z: Batch) -> Array:
    if not _needs_prior(process):
        return jnp.zeros((batches.size(Z), count), process.dtype)
    return (from_features if anchored is None else anchored.values)(process, key, count, Z)


def _draw(process: Process, given: Conditioned, key: Array, count: int, anchors: Any) -> _Draws:
    key, of_errors, of_constant = jax.random.split(key, 3)
    anchored = None if anchors is None else Anchored.of(process, anchors)
    prior = _prior(process, key, anchored, count, _centres(process))
    update = given.route.update(process, prior, normal(of_errors, (len(given.coef), count), prior))
    offsets = normal(of_constant, (count,), prior)
    offsets *= jnp.sqrt(given.constant_variance) if process.has_constant else 0
    copies = count // len(given.constant)
    coef = jnp.tile(given.coef[:, :-1], copies) + update - given.coef[:, -1:] * offsets[None]
    return _Draws(key, anchored, coef, jnp.tile(given.constant, copies) + offsets)


def _values(process: Process, draws: _Draws, Z: Batch) -> Array:
    prior = _prior(process, draws.key, draws.anchored, len(draws.constants), Z)
    return prior + ROUTES[process.route].scores(process, draws.coef, Z) + draws.constants[None]
