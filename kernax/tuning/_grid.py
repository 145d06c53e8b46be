"""Cross-validation over a grid."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

from kernax._data import batches
from kernax._data.arguments import as_floats, show
from kernax._data.options import options_of
from kernax._data.types import KernelLike, Numbers, Rows
from kernax._fitting.many import map_problems, report_worst
from kernax._kernels.base import Kernel
from kernax._losses.base import Loss
from kernax._problem.solution import Solution
from kernax._runtime.arrays import xp
from kernax._runtime.programs import check, program, to_device
from kernax._runtime.status import SolveError, Status
from kernax._solvers.base import Solver
from kernax.tuning import _offsets as offsets
from kernax.tuning._criteria import HoldOut, require_valid_folds
from kernax.tuning._offsets import Metric
from kernax.tuning._path import as_regs, path_solver, solve_path
from kernax.tuning._training import Training


class CrossValidation(eqx.Module):
    """The result of `cross_validate`.

    With a list of kernels, `errors`, `scores` and `status` have a further first axis over it.

    Attributes:
        errors: The metric's mean in each fold, (regs, folds).
        scores: Each row's score from the fit that left it out, (regs, n) or (regs, n, targets).
        status: The `Status` of each fit, (regs, folds).
        reg: The values of `reg`, (regs,). If `C` was given, they are 1 / C.
    """

    errors: Array
    scores: Array
    status: Array
    reg: Array
    _kernels: list[Kernel]

    @property
    def mean_errors(self) -> Array:
        """The mean of `errors` over the folds, (regs,) or (kernels, regs)."""
        return _summary(self.errors, self.reg)[0]

    @property
    def best_reg(self) -> Array:
        """The `reg` of the least mean error, and of a tie the first. NaN if every fit failed."""
        return _summary(self.errors, self.reg)[2]

    @property
    def best_kernel(self) -> Kernel:
        """The kernel of the least mean error. It raises `SolveError` if every error is NaN."""
        if (best := int(_summary(self.errors, self.reg)[1])) < 0:
            message = "Every error is NaN, so no kernel is the best. Read status for the cause."
            raise SolveError(message, Status(int(self.status.max())))
        return self._kernels[best // len(self.reg)]

    def __repr__(self) -> str:
        least = show(jnp.nanmin(self.mean_errors))
        return f"CrossValidation(best_reg={show(self.best_reg)}, error={least})"


@program
def _summary(errors: Array, regs: Array) -> tuple[Array, Array, Array]:
    """The mean errors, the place of the least, and its `reg`."""
    means = jnp.mean(errors, -1)
    best = jnp.nanargmin(means)
    return means, best, jnp.where(best < 0, jnp.nan, regs[best % len(regs)])


@options_of(HoldOut)
def cross_validate(
    kernel: KernelLike | Sequence[KernelLike],
    X: Rows,
    y: Numbers,
    loss: Loss | None = None,
    *,
    reg: Numbers | None = None,
    C: Numbers | None = None,
    folds: int | Numbers = 5,
    metric: Metric | None = None,
    progress: bool = False,
    **options: Any,
) -> CrossValidation:
    """Judges each value of `reg`, or of `C`, on each fold. A kernel's fits share one Gram matrix.

    A fold is left out by weights of 0, so one compiled program runs every fold and value, and
    serves every kernel of one structure.

    Args:
        kernel: A kernel, or a list of them.
        X: The n rows.
        y: The targets, (n,), or for the squared loss also (n, targets).
        loss: The loss of the fits. None means `Squared()`.
        reg: The weights of the penalty to try, (regs,), or just one.
        C: The values of 1 / reg, to give in its place.
        folds: Their number, or a fold number for each row, (n,), as in `KFold`.
        metric: A function of (y, f), entry by entry, of which less is better. None means the error
            rate for a classifier, and else the loss.
        progress: Whether an eager search shows a bar of the folds.
        **options: Those of `HoldOut`.

    Returns:
        A `CrossValidation`, with the errors, `best_reg` and `best_kernel`.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        TypeError: Unless exactly one of `reg` and `C` is given.
        SolveError: If a fit fails.

    >>> X = jnp.linspace(-1, 1, 30)[:, None]
    >>> kx.tuning.cross_validate(kx.Linear(), X, 2 * X[:, 0], reg=[0.5, 8]).best_reg.tolist()
    0.5
    """
    is_list = isinstance(kernel, list | tuple | np.ndarray)
    candidates: Any = kernel if is_list else [kernel]
    if len(candidates) == 0:
        raise ValueError("kernel is an empty list. Give at least one kernel.")
    training, given = Training(X, y, loss, metric, **options), as_regs(reg, C)
    masks, regs = training.folds(folds), as_floats(given, "reg", training.y.dtype)
    metric = training.metric(_is_wrong if metric is None and training.loss.takes_labels else metric)

    def with_kernel(kernel: Any) -> tuple[Kernel, tuple[Array, Array, Array]]:
        seen = offsets.seen_by(kernel, training)
        own = seen.tamed(kernel)
        inputs, fit = own.fit(kernel, given.min(), metric)
        solver = path_solver(fit.problem, training.solver, given)
        require_valid_folds(fit.problem, solver, masks)
        shared = fit, regs, metric, training.solver is None
        errors, scores, solutions = map_problems(_one_fold, solver, shared, masks, bar)
        report_worst(solver, fit.problem, regs, solutions)
        if own.X is not seen.X:
            scores = _nan_where_replaced(scores, seen, own)
        return inputs.kernel, (errors, scores, solutions.status)

    total = len(candidates) * len(masks)
    with tqdm(desc="cross_validate", total=total, unit="fold", disable=not progress) as bar:
        kernels, results = zip(*map(with_kernel, candidates), strict=True)
    errors, scores, status = to_device(_gathered(results, int(training.rows), is_list))
    scores = scores if training.level is None else offsets.raised(scores, training.level)
    return CrossValidation(errors, scores, status, regs, list(kernels))


@program
def _nan_where_replaced(scores: Array, given: Training, tame: Training) -> Array:
    """A row of weight 0 that another has stood in for has no score."""
    is_kept = given.weights != 0
    if batches.is_plain(given.X):
        pairs = zip(jax.tree.leaves(given.X), jax.tree.leaves(tame.X), strict=True)
        is_kept = jnp.all(jnp.hstack([(a == b).reshape(len(a), -1) for a, b in pairs]), 1)
    return jnp.where(is_kept.reshape(1, 1, -1, *[1] * (scores.ndim - 3)), scores, jnp.nan)


@check
def _gathered(results: Any, rows: int, is_list: bool) -> tuple[Array, Array, Array]:
    parts = [(errors.T, xp.sum(f[:, :, :rows], 0), status.T) for errors, f, status in results]
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *parts) if is_list else parts[0]


def _is_wrong(y: Array, f: Array) -> Array:
    return (f > 0) != (y > 0)


def _one_fold(solver: Solver, shared: Any, fold: Array) -> tuple[Array, Array, Solution]:
    fit, regs, metric, is_default = shared
    solutions = solve_path(fit.without(fold), regs, solver, is_default)
    errors, f = jax.vmap(lambda solution: fit.on_fold(metric, fold, solution))(solutions)
    return errors, jnp.where(fold.reshape(1, -1, *[1] * (f.ndim - 2)), f, 0), solutions
