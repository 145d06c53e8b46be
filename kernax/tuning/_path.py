"""One problem at many values of `reg`."""

import operator
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tqdm import tqdm

from kernax._data.arguments import as_floats, as_numbers
from kernax._data.batches import Batch
from kernax._data.options import options_of
from kernax._data.padding import resized
from kernax._data.types import KernelLike, Numbers, Rows
from kernax._fitting.many import report_worst
from kernax._fitting.model import Model
from kernax._fitting.setup import as_model
from kernax._kernels.base import Kernel
from kernax._losses.base import Loss
from kernax._problem import checks
from kernax._problem.centring import centre
from kernax._problem.certificate import coefficients
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant
from kernax._runtime.programs import check, program, to_device
from kernax._runtime.tracing import concrete, is_traced
from kernax._solvers.base import Solver
from kernax._solvers.choice import choose_solver
from kernax._solvers.ridge.cholesky import Cholesky
from kernax._solvers.ridge.conjugate_gradient import ConjugateGradient
from kernax._solvers.ridge.spectral import Spectral
from kernax.tuning import _offsets as offsets
from kernax.tuning._criteria import HoldOut
from kernax.tuning._training import Fit, Training

# An eigendecomposition costs about this many Cholesky factorisations, or iterative solves.
_FACTORS_PER_SPECTRUM, _SOLVES_PER_SPECTRUM = 12, 64


class Path(eqx.Module):
    """A model for each `reg`. `path[k]` is one of them, and `path(X)` has the scores of all.

    Attributes:
        reg: The values, (regs,), in the order given. If `C` was given, they are 1 / C.
        solution: A `Solution`, in which each array has a first axis over `reg`.
    """

    reg: Array
    solution: Solution
    _kernel: Kernel
    _centres: Batch
    _shift: Array | None = None

    def __len__(self) -> int:
        return len(self.reg)

    def __getitem__(self, index: int) -> Model:
        index = range(len(self))[operator.index(index)]
        return self._model(_one_of(self.solution, index))

    def __call__(self, X: Rows) -> Array:
        """The scores of all the models, which share their kernel values.

        Args:
            X: The m rows to score.

        Returns:
            (regs, m), or (regs, m, targets).
        """
        model = self._model(_side_by_side(self.solution))
        return to_device(_by_reg(model(X), self.solution.intercept.shape))

    def _model(self, solution: Solution) -> Model:
        return as_model(self._kernel, self._centres, to_device(solution), shift=self._shift)

    def __repr__(self) -> str:
        return f"Path({self._kernel!r}, {len(self)} values of reg)"


@check
def _one_of(solutions: Solution, index: int) -> Solution:
    return jax.tree.map(lambda leaf: leaf[index], solutions)


@check
def _side_by_side(solutions: Solution) -> Solution:
    """One solution, with a column for each `reg` and target."""

    def columns(stack: Any) -> Any:
        return None if stack is None else xp.moveaxis(stack, 0, 1).reshape(stack.shape[1], -1)

    return solutions._replace(
        coef=columns(solutions.coef),
        primal_weights=columns(solutions.primal_weights),
        intercept=solutions.intercept.ravel(),
        status=xp.max(solutions.status),
    )


@check
def _by_reg(scores: Array, shape: tuple[int, ...]) -> Array:
    return xp.moveaxis(scores.reshape(len(scores), *shape), 0, 1)


@check
def _first_columns(coef: Array, rows: int) -> Array:
    return coef[:, :rows]


@options_of(HoldOut, without=("metric",))
def path(
    kernel: KernelLike,
    X: Rows,
    y: Numbers,
    loss: Loss | None = None,
    *,
    reg: Numbers | None = None,
    C: Numbers | None = None,
    progress: bool = False,
    **options: Any,
) -> Path:
    """Fits a model for each value of `reg`, or of `C`, in one program on one Gram matrix.

    Where ridge would be solved directly, many values share one eigendecomposition. An iterative
    fit starts from that of the next larger `reg`.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: The targets, (n,), or for the squared loss also (n, targets).
        loss: The loss of the fits. None means `Squared()`.
        reg: The weights of the penalty, (regs,), in any order, or just one.
        C: The values of 1 / reg, to give in its place.
        progress: Whether an eager call shows a bar of the fits.
        **options: Those of `HoldOut`.

    Returns:
        A `Path`, with the models in the order given.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        TypeError: Unless exactly one of `reg` and `C` is given.
        SolveError: If a fit fails.

    >>> fits = kx.tuning.path(kx.Linear(), [[1.0], [1.0]], [3, 3], reg=[1, 4])
    >>> fits([[1.0]]).round(3).tolist()
    [[2.0], [1.0]]
    """
    training = Training(X, y, loss, kernel=kernel, **options)
    training, regs = offsets.seen_by(kernel, training).tamed(kernel), as_regs(reg, C)
    inputs, fit = training.fit(kernel, regs.min())
    solver = path_solver(fit.problem, training.solver, regs)
    regs = as_floats(regs, "reg", fit.problem.dtype)
    is_watched = progress and not is_traced((fit, regs, solver))
    solve = partial(solve_path, scan=_scan_with_bar) if is_watched else program(solve_path)
    solutions = solve(fit, regs, solver, training.solver is None)
    report_worst(solver, fit.problem, regs, solutions)
    if (rows := int(training.rows)) < len(training.y):
        solutions = solutions._replace(coef=to_device(_first_columns(solutions.coef, rows)))
    if (level := training.level) is not None:
        solutions = solutions._replace(intercept=offsets.raised(solutions.intercept, level))
    return Path(regs, solutions, inputs.kernel, resized(inputs.X, rows), training.shift)


def as_regs(reg: Any, C: Any) -> Any:
    """A vector, which stays on the host if it was there: the choice of a solver reads it."""
    values = as_numbers(*checks.one_of(reg=reg, C=C)[::-1])
    if values.ndim > 1 or values.size == 0:
        raise ValueError(f"reg or C must be a scalar or a vector, got shape {values.shape}.")
    values = values.reshape(-1)
    if C is None:
        return values
    if isinstance(values, jax.core.Tracer):
        return jax.vmap(checks.reg_from)(values)
    return np.array([checks.reg_from(value) for value in np.asarray(values)])


def path_solver(problem: Problem, solver: Solver | None, regs: Any) -> Solver:
    """Also names a wrong value, which inside the compiled program would only give a status."""
    known = concrete(regs)
    least = regs.min() if known is None else known.min()

    def at(reg: Any) -> Problem:
        return problem._replace(reg=as_floats(reg, "reg", problem.y.dtype))

    solver = choose_solver(at(least), solver, least)
    for reg in () if known is None else (least, known.max()):
        checks.require_valid(at(reg), None, takes_hard_margin=solver._takes_hard_margin)
    return solver


def solve_path(
    fit: Fit, regs: Array, solver: Solver, is_default: bool, scan: Any = lax.scan
) -> Solution:
    is_direct = is_default and isinstance(solver, Cholesky)
    solver = _sharing_work(solver, fit.problem._replace(reg=jnp.max(regs)), len(regs), is_direct)
    order = jnp.argsort(-regs)
    first = jnp.zeros_like(fit.problem.y), constant(regs[order[0]])
    _, solutions = scan(partial(_solve_next, fit, solver, is_direct), first, regs[order])
    return jax.tree.map(lambda leaf: leaf[jnp.argsort(order)], solutions)


def _sharing_work(solver: Solver, problem: Problem, count: int, is_direct: bool) -> Solver:
    """`solver`, with the work done that `count` values of `reg` have in common."""
    problem, shortcut = constant(problem), solver._first
    if is_direct and count >= (_SOLVES_PER_SPECTRUM if shortcut else _FACTORS_PER_SPECTRUM):
        return Spectral(centre(problem)[0])
    if isinstance(shortcut, ConjugateGradient):
        return solver._replace(_first=shortcut._for_many_regs(problem))
    return solver._for_many_regs(problem) if type(solver) is ConjugateGradient else solver


def _scan_with_bar(step: Any, last: Any, regs: Array) -> tuple[Any, Solution]:
    solutions = []
    for reg in tqdm(regs, desc="path", unit="fit"):
        last, solution = jax.block_until_ready(step(last, reg))
        solutions.append(solution)
    return last, jax.tree.map(lambda *leaves: jnp.stack(leaves), *solutions)


@program
def _solve_next(fit: Fit, solver: Solver, is_cold: bool, last: Any, reg: Array) -> tuple[Any, Any]:
    fit = fit.changed(reg=reg)
    solution = fit.solve(solver, None if is_cold else _carried_over(constant(fit.problem), *last))
    return constant((jnp.nan_to_num(solution.coef), reg)), solution


def _carried_over(problem: Problem, coef: Array, last_reg: Array) -> Array:
    """The last coefficients, with those that were on a bound moved along with it."""
    if problem.loss.is_smooth:
        return coef
    last = problem._replace(reg=last_reg)
    for slope in problem.loss.domain(problem.y):
        bound = coefficients(problem, slope)
        was_there = jnp.isclose(coef, coefficients(last, slope), rtol=1e-5, atol=0)
        coef = jnp.where(was_there & jnp.isfinite(bound), bound, coef)
    return coef
