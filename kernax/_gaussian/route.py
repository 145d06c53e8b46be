"""What every way of conditioning a process gives. A is the covariance of the targets."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
from jax import Array

from kernax._data.batches import Batch
from kernax._gaussian.process import Process
from kernax._runtime.arrays import Record, xp
from kernax._runtime.status import Status

_MOST_ROUNDING = 3e-2

Moving = tuple[bool, ...]
"""For each leaf of `kernel_side`, whether a derivative in it is wanted."""


class Solved(NamedTuple):
    """For the columns s of `Process.sides`."""

    coef: Array
    """A^-1 s, or on features the weights that predict the same."""
    squares: Array
    """s' A^-1 s."""
    with_constant: Array
    """The same between each s and the last."""
    status: Array

    @classmethod
    def of(cls, sides: Array, coef: Array, status: Array) -> Self:
        return cls(coef, xp.sum(sides * coef, 0), xp.sum(sides[:, -1:] * coef, 0), status)

    @property
    def constant_variance(self) -> Array:
        """It is 0 if there is no constant."""
        precision = self.squares[-1]
        return xp.where(precision == 0, 0, 1 / xp.where(precision == 0, 1, precision))

    @property
    def constant(self) -> Array:
        return self.with_constant[:-1] * self.constant_variance

    @property
    def centred_coef(self) -> Array:
        """For the targets less their constant."""
        return self.coef[:, :-1] - self.coef[:, -1:] * self.constant[None]

    @property
    def misfit(self) -> Array:
        """The `squares` of the targets less their constant, summed over the outputs."""
        return xp.sum(self.squares[:-1] - self.with_constant[:-1] * self.constant)


class Slopes(NamedTuple):
    """The gradient of the evidence."""

    kernel_side: list[Any]
    """For each leaf of `kernel_side`. It is None in those that are not moving."""
    targets: Array
    noise: Array


class Terms(NamedTuple):
    """What the evidence is made of."""

    solved: Solved
    volume: Array
    """The logarithm of the determinant of A, with any penalty of a bound."""
    error: Array
    """The standard error of `volume`."""
    slopes: Callable[[Array, Moving], Slopes] | None = None
    """Takes the factor on A. None means that JAX can differentiate the others."""


class Route(Record):
    """What a posterior keeps for its variances. These leave out an unknown constant."""

    has_variance_in_xp: ClassVar[bool] = False

    @classmethod
    @abc.abstractmethod
    def condition(cls, process: Process, rank: int | None) -> tuple[Self, Solved]: ...

    @classmethod
    @abc.abstractmethod
    def terms(cls, process: Process, white: Any) -> Terms:
        """`white` is what `white_noise` gave."""

    @classmethod
    def white_noise(cls, process: Process, key: Array | None, probes: int) -> Any:
        return None

    @classmethod
    def scores(cls, process: Process, coef: Array, Z: Batch) -> Array:
        return process.operator(Z, process.X)._matmul(coef)

    @abc.abstractmethod
    def variance(self, process: Process, Z: Batch) -> Array: ...

    @abc.abstractmethod
    def covariance(self, process: Process, Z: Batch) -> Array: ...

    @abc.abstractmethod
    def update(self, process: Process, prior: Array, white: Array) -> Array:
        """Coefficients whose `scores` turn paths of the prior into paths of the posterior's error.

        `prior` holds the paths' values at the centres, and `white` standard normal ones.
        """


def status_of(rounding: Array) -> Array:
    """After a factorisation, which gives NaN if it fails."""
    near = xp.where(rounding <= _MOST_ROUNDING, Status.CONVERGED.value, Status.STALLED.value)
    return xp.where(xp.isfinite(rounding), near, Status.BREAKDOWN.value).astype(xp.int32)


def kernel_side(process: Process) -> tuple[Any, ...]:
    """All that the kernel's values depend on."""
    return process.kernel, process.X, process.inducing


def moving_part(process: Process, moving: Moving) -> tuple[Any, Callable[[Any], Process]]:
    """The moving leaves, and a function that puts others in their place."""
    leaves, structure = jax.tree.flatten(kernel_side(process))
    own, fixed = eqx.partition(leaves, list(moving))

    def with_leaves(own: Any) -> Process:
        kernel, X, inducing = jax.tree.unflatten(structure, eqx.combine(own, fixed))
        return process._replace(kernel=kernel, X=X, inducing=inducing)

    return own, with_leaves


def explained(solved: Solved, amplitude: Array) -> Array:
    """U, such that the evidence's slope in A is (U U' - outputs A^-1) / 2."""
    coef = solved.centred_coef
    of_constant = solved.coef[:, -1:] * xp.sqrt(coef.shape[1] * solved.constant_variance + 1e-37)
    return xp.concatenate([coef / xp.sqrt(amplitude), of_constant], 1)


def like_noise(process: Process, by_row: Array) -> Array:
    return by_row if process.noise.ndim else xp.sum(by_row)
