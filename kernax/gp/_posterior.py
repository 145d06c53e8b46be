"""The posterior of a regression."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np
import scipy.special
from jax import Array

from kernax._data import batches
from kernax._data.arguments import as_floats, as_numbers, require_finite, show, whole_number
from kernax._data.options import options_of
from kernax._data.types import KernelLike, Key, Numbers, Rows
from kernax._gaussian.evidence import LEAST_SHARE, PROBES, some_rows, with_enough_digits
from kernax._gaussian.precision import high_parts, run
from kernax._gaussian.process import Process
from kernax._kernels.base import Kernel
from kernax._kernels.functions import as_kernel
from kernax._operators.base import require_memory
from kernax._problem.checks import all_hold
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant, is_eager
from kernax._runtime.programs import check, to_device
from kernax._runtime.status import Status
from kernax._runtime.tracing import concrete, is_traced
from kernax.gp import _conditioned as conditioned
from kernax.gp._arguments import Frame, as_noise, as_outputs, as_process, require_noise
from kernax.gp._conditioned import Conditioned, for_each_query
from kernax.gp._likelihood import Evidence, evidence_of, is_kept
from kernax.gp._paths import Paths, draw


class Posterior(eqx.Module):
    """A Gaussian process given its data. `posterior` and `fit` make one.

    It is a pytree, so it passes through `jit`, `vmap` and `grad`. With several outputs, every
    result has a last axis for them. Calling it gives `mean`.

    Attributes:
        kernel: The prior covariance, to read or to use again. Changing it changes no result.
        status: A `Status`. Under `jit` or `vmap`, all results are NaN unless it is `CONVERGED`.
    """

    kernel: Kernel
    status: Array
    _process: Process
    _frame: Frame
    _given: Conditioned

    @property
    def noise(self) -> Array:
        """The variance of the errors, a scalar or (n,). Each output has it times its scale^2."""
        return self._process.noise

    @property
    def scales(self) -> Array:
        """The factor on each output's function and errors, (outputs,)."""
        return self._frame.scales

    @property
    def route(self) -> str:
        """How it was computed: "exact", "iterative", "features" or "inducing"."""
        return self._process.route if self._process.inducing is None else "inducing"

    def __call__(self, Z: Rows) -> Array:
        """The same as `mean`.

        Args:
            Z: The m rows to predict.

        Returns:
            The means, (m,).
        """
        return self.mean(Z)

    def mean(self, Z: Rows) -> Array:
        """The expected value of the function at each row, in bounded memory.

        Args:
            Z: The m rows to predict, of the same kind as the training rows.

        Returns:
            The means, (m,).

        Raises:
            ValueError: If `Z` is not finite, or its rows differ in shape from the training rows.
        """
        return self._frame.values(self._means(self._rows(Z)), Z)

    def _means(self, rows: Any) -> Array:
        parts = self._given.coef, self._given.constant, rows
        return for_each_query(conditioned.mean, self._process, *parts)

    def variance(self, Z: Rows) -> Array:
        """The variance of the function at each row, without the noise, in bounded memory.

        It is never negative. On the iterative route it is an upper bound.

        Args:
            Z: The m rows to predict.

        Returns:
            The variances, (m,).
        """
        return self._frame.spreads(self._variance(self._rows(Z)))

    def _variance(self, rows: Any) -> Array:
        is_in_xp = self._given.route.has_variance_in_xp
        parts = conditioned.variance, self._process, self._given, rows
        return for_each_query(*parts, is_in_xp=is_in_xp)

    def variance_error(self, Z: Rows) -> Array:
        """By how much `variance` exceeds the exact one. Each row costs a solve, so give a few.

        Args:
            Z: The m rows to check.

        Returns:
            The differences, (m,). They are 0 on the exact routes.

        Raises:
            ValueError: If there are too many rows for memory.
        """
        rows, process = self._rows(Z), self._process._replace(route="iterative", inducing=None)
        own = exact = self._variance(rows)
        if self.route in ("iterative", "inducing"):
            require_memory((process.count, 12 * len(own)), process.dtype, "Give fewer rows in Z.")
            exact = run(conditioned.variance_by_solves, process, self._given.route, queries=rows)
        return self._frame.spreads(own - exact)

    def covariance(self, Z: Rows) -> Array:
        """The covariance of the function between the rows, without the noise.

        Args:
            Z: The m rows to predict.

        Returns:
            The matrix, (m, m). Its diagonal is `variance`.

        Raises:
            ValueError: If it is too large for memory.
        """
        rows, process = self._rows(Z), self._process
        count, outputs = batches.size(rows), process.targets.shape[1]
        centres = len(high_parts(self._given.coef))
        remedy = "Give fewer rows in Z, or use variance or sample."
        require_memory((count, (8 + outputs) * count + 8 * centres), process.dtype, remedy)
        options: Any = {"queries": rows, "is_in_xp": self._given.route.has_variance_in_xp}
        return self._frame.spreads(run(conditioned.covariance, process, self._given, **options))

    def interval(
        self, Z: Rows, coverage: float = 0.95, *, noise: Numbers | None = None
    ) -> tuple[Array, Array]:
        """A central interval for a new target at each row.

        Args:
            Z: The m rows to predict.
            coverage: The chance, under the model, that an interval holds its target.
            noise: The variance of those targets' errors, a scalar or (m,). None means that of the
                training rows. With 0, the interval is for the function.

        Returns:
            The lower and the upper ends, each (m,).

        Raises:
            ValueError: If `coverage` is not between 0 and 1, or `noise` is needed and not given.
        """
        known = concrete(as_numbers(coverage, "coverage"))
        if known is None or known.shape or not 0 < known < 1:
            raise ValueError(
                "coverage must be one number between 0 and 1 that is known outside jit, such as "
                f"0.95, got {show(coverage)}."
            )
        mean, variance = self._predictive(Z, noise)
        reach = np.array(scipy.special.ndtri((1 + float(known)) / 2), mean.dtype)
        return to_device(_ends(mean, variance, reach))

    def log_density(self, Z: Rows, y: Numbers, *, noise: Numbers | None = None) -> Array:
        """The log-density of each new target by itself. Its mean judges a model on test rows.

        Args:
            Z: The m rows.
            y: Their targets, (m,).
            noise: The variance of their errors, a scalar or (m,). None means that of the
                training rows.

        Returns:
            The log-densities, (m,).

        Raises:
            ValueError: If `y` has a wrong shape, or `noise` is needed and not given.
        """
        mean, variance = self._predictive(Z, noise)
        y = as_floats(self._like_targets(y, len(mean)), "y", mean.dtype)
        require_finite(y, "y")
        return to_device(_log_density(mean, variance, y))

    def _predictive(self, Z: Rows, noise: Any) -> tuple[Array, Array]:
        variance = self._variance(self._rows(Z))
        noise = self._new_noise(noise, len(variance))
        return self.mean(Z), self._frame.spreads(_with_noise(variance, *noise))

    def sample(self, key: Key, count: int = 1, *, anchors: Rows | None = None) -> Paths:
        """Draws functions, each of which can be evaluated anywhere, as often as you like.

        Args:
            key: A random key.
            count: The number of paths.
            anchors: For a kernel without random features, such as your own function: more rows
                at which the paths are to be jointly exact, as they are at the training rows.

        Returns:
            `Paths`. Call them on m rows for values of shape (count, m).

        Raises:
            ValueError: If the paths would be too large for memory.

        References:
            Wilson, Borovitskiy, Terenin, Mostowsky and Deisenroth (2020), Efficiently sampling
            functions from Gaussian process posteriors.
        """
        self._require_one()
        anchors = None if anchors is None else self._frame.rows(self._process, anchors, "anchors")
        parts = self._process, self._frame, self._given
        return draw(*parts, key, whole_number(count, "count"), anchors)

    def add(self, X: Rows, y: Numbers, *, noise: Numbers | None = None) -> "Posterior":
        """The posterior given more rows too, with the same hyperparameters.

        On the exact route each row costs O(n^2). The other routes start again.

        Args:
            X: The m new rows.
            y: Their targets, (m,).
            noise: The variance of their errors, a scalar or (m,). None means that of the
                training rows.

        Returns:
            A new `Posterior`.

        Raises:
            ValueError: If an argument has a wrong shape or value.
            SolveError: If the covariance of the targets becomes singular.
        """
        old, rows = self._process, self._rows(X, "X")
        count = batches.size(rows)
        targets = self._frame.targets(X, self._like_targets(y, count))
        new_noise, is_noise = self._new_noise(noise, count)
        process = old._replace(
            X=to_device(batches.concatenate(old.X, rows)),
            targets=to_device(batches.concatenate_arrays(old.targets, targets)),
            is_valid=to_device(all_hold((old.is_valid, is_noise, require_finite(targets, "y")))),
        )
        if noise is not None and not _is_one_noise(old.noise, new_noise):
            noises = _for_rows(old.noise, old.targets), _for_rows(new_noise, targets)
            process = process._replace(noise=to_device(batches.concatenate_arrays(*noises)))
        if old.route != "exact":
            require_noise(process)
            return as_posterior(self.kernel, process, self._frame)
        require_memory((process.count, 8 * process.count), old.dtype, "Use kx.gp.posterior anew.")
        withholds = not is_eager((self, process))
        given, status = run(conditioned.extend, process, self._given, withholds, keeps_digits=True)
        is_kept(status, process)
        return dataclasses.replace(self, status=status, _process=process, _given=given)

    def evidence(self, *, key: Key | None = None, probes: int = PROBES) -> Evidence:
        """The log marginal likelihood of its data, computed anew.

        Args:
            key: The random key of the probes on the iterative route. None means a fixed seed.
            probes: Their number.

        Returns:
            An `Evidence`.
        """
        self._require_one()
        return evidence_of(self._process, self._frame, key, whole_number(probes, "probes", least=2))

    def _rows(self, Z: Any, name: str = "Z") -> Any:
        self._require_one()
        return self._frame.rows(self._process, Z, name)

    def _like_targets(self, y: Any, count: int) -> Any:
        y, wanted = as_outputs(y, count), () if self._frame.is_vector else self.scales.shape
        if y.shape[1:] != wanted:
            raise ValueError(f"y has shape {y.shape}. Give it the shape {(count, *wanted)}.")
        return y

    def _new_noise(self, noise: Any, count: int) -> tuple[Array, Array]:
        if noise is None and self.noise.ndim:
            raise ValueError("Each training row had its own noise. Give noise= for the new rows.")
        return as_noise(self.noise if noise is None else noise, count, self._process.dtype)

    def _require_one(self) -> None:
        if self.status.ndim:
            raise ValueError(
                f"This is a batch of posteriors, of shape {self.status.shape}. "
                "Use jax.vmap(lambda post: post.mean(Z))(posteriors)."
            )

    def __hash__(self) -> int:
        return id(self)  # for jax.jit(post.mean); the default would hash the arrays

    def __repr__(self) -> str:
        rows = self._process.targets.shape[-2]
        return f"Posterior({self.kernel!r}, noise={show(self.noise)}, {rows} rows, {self.route})"


def _is_one_noise(old: Array, new: Array) -> bool:
    return not (old.ndim or new.ndim or is_traced((old, new))) and concrete(old) == concrete(new)


@check
def _ends(mean: Array, variance: Array, reach: Any) -> tuple[Array, Array]:
    """The root has no derivative at 0, which a noiseless row gives."""
    deviation = xp.where(variance == 0, 0, xp.sqrt(xp.where(variance == 0, 1, variance)))
    return mean - reach * deviation, mean + reach * deviation


@check
def _log_density(mean: Array, variance: Array, y: Array) -> Array:
    return -((y - mean) ** 2 / variance + xp.log(2 * np.pi * variance)) / 2


_with_noise = check(lambda variance, noise, is_valid: xp.where(is_valid, variance + noise, np.nan))
_for_rows = check(lambda noise, targets: xp.broadcast_to(noise, targets.shape[:1]))


@options_of(as_process)
def posterior(
    kernel: KernelLike,
    X: Rows,
    y: Numbers,
    *,
    noise: Numbers,
    rank: int | None = None,
    **options: Any,
) -> Posterior:
    """Conditions a Gaussian process f on y = f(X) + errors, with the hyperparameters as given.

    Args:
        kernel: The prior covariance: a `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The targets, (n,) or (n, outputs). The outputs are independent.
        noise: The variance of the errors, at least 0: a scalar, or one for each row, (n,).
        rank: Of the iterative route's cache, which takes 2 rank n floats. A higher one gives
            tighter variances. None follows the size and the device.
        **options: Those that all functions of `kx.gp` take.

    Returns:
        A `Posterior`.

    Raises:
        ValueError: If an argument has a wrong shape or value, or the kernel is not valid.
        SolveError: If the covariance of `y` is singular.

    References:
        Rasmussen and Williams (2006), Gaussian processes for machine learning, chapter 2.

        Titsias (2009), Variational learning of inducing variables in sparse Gaussian processes.

    >>> post = kx.gp.posterior(kx.RBF(), [[0.0]], [2.0], noise=1.0)
    >>> print(f"{post.mean([[0.0]])[0]:.2f} {post.variance([[0.0]])[0]:.2f}")
    1.00 0.50
    """
    rank = None if rank is None else whole_number(rank, "rank")
    return as_posterior(as_kernel(kernel), *as_process(kernel, X, y, noise=noise, **options), rank)


def as_posterior(
    kernel: Kernel, process: Process, frame: Frame, rank: int | None = None
) -> Posterior:
    def attempt(process: Process) -> Posterior:
        options = rank, not is_eager(process)
        given, status = run(conditioned.condition, process, *options, keeps_digits=True)
        return Posterior(kernel, status, process, frame, given)

    found = with_enough_digits(attempt, process, _has_enough_digits)
    is_kept(found.status, process)
    return found


def _has_enough_digits(found: Posterior) -> bool:
    if concrete(found.status) != Status.CONVERGED:
        return False
    rows, prior = some_rows(found._process)
    least = LEAST_SHARE / (5 if found.route == "iterative" else 1)  # a bound needs fewer digits
    return bool(np.median(np.asarray(constant(found)._variance(rows)) - least * prior) >= 0)
