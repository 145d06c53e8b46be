"""Many classes from binary fits, which run in one program and share their kernel values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

from kernax._data import batches, types
from kernax._data.arguments import as_floats
from kernax._data.batches import Batch
from kernax._data.labels import Labels, as_labels
from kernax._data.options import options_of
from kernax._data.types import KernelLike, Key, Numbers, Rows, Scalar
from kernax._fitting.finishing import finished
from kernax._fitting.many import map_problems, report_worst
from kernax._fitting.model import Model
from kernax._fitting.setup import Inputs, as_model, padded_rows
from kernax._fitting.solve import solve_problem
from kernax._losses.base import Loss
from kernax._losses.piecewise import Hinge, Squared
from kernax._operators.base import require_memory
from kernax._operators.build import build_operator
from kernax._operators.dense import Dense
from kernax._operators.submatrix import Submatrix
from kernax._problem import checks
from kernax._problem.arguments import make_problem
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution, unpadded
from kernax._runtime.arrays import is_on_host, set_at, xp
from kernax._runtime.derivatives import constant, is_eager
from kernax._runtime.programs import is_local, run_on_host, stage
from kernax._runtime.tolerances import tolerances
from kernax._runtime.tracing import is_traced, size_class
from kernax._solvers.base import Solver, as_limits, as_solver
from kernax._solvers.choice import choose_solver, runs_on_host
from kernax._solvers.dual.working_set import WorkingSet
from kernax._solvers.ridge.conjugate_gradient import ConjugateGradient
from kernax.multiclass._classifier import Classifier, side_by_side

# Pairs within this factor of one another in size are padded to one shape, and compile once.
_SIZE_RATIO = 6


class _Shared(eqx.Module):
    """What the binary problems have in common. Its `y` is that of the first class."""

    inputs: Inputs
    problem: Problem
    given_reg: Any
    solver: Solver | None
    limits: dict[str, Array]
    key: Array | None
    validity: tuple[Any, ...]
    withholds: bool
    places: Any
    """Where each row stands in the operator, if that is sorted by class. Then only `_on_rows` may
    read the operator."""

    def solver_for(self, problem: Problem) -> Solver:
        return choose_solver(problem, self.solver, self.given_reg, self.limits)

    def runs_on_host(self, solver: Solver, problem: Problem) -> bool:
        return runs_on_host(*constant((solver, problem, self.validity)))

    def options(self, on_host: bool) -> dict[str, Any]:
        """Those of `solve_problem`, for one of the binary problems."""
        quiet = {"init": None, "progress": False, "reports": False, "withholds": self.withholds}
        return {"key": None if on_host else self.key, "validity": self.validity, **quiet}

    def model(self, solution: Solution) -> Model:
        kernel, X, _ = self.inputs
        return as_model(kernel, X, unpadded(solution, batches.size(X)))


def _shared(
    inputs: Inputs,
    y: Numbers,
    loss: Loss | None,
    sorts: bool,
    *,
    reg: Scalar | None = None,
    C: Scalar | None = None,
    weights: Numbers | None = None,
    fit_intercept: bool = True,
    solver: Solver | None = None,
    tol: Scalar | None = None,
    max_steps: int | Array | None = None,
    key: Key | None = None,
    mode: str = "auto",
    classes: types.Labels | None = None,
    keep_unconverged: bool = False,
) -> tuple[_Shared, Labels]:
    """Checks the options of `one_vs_one` and `one_vs_rest`, whose docstrings show these entries.

    Args:
        reg: The weight of the penalty in each binary fit. None means 1 / C.
        C: 1 / reg, to give in its place. If both are None, it is 1.
        weights: One for each row, (n,). 0 deletes a row, and 2 repeats it. None means all 1.
        fit_intercept: Whether each binary fit has an unpenalised constant.
        solver: A `Solver`. None picks one, as `fit` does.
        tol: For the solver that is picked. None means its default.
        max_steps: For the solver that is picked. None means its default.
        key: A random key for a solver that needs one. None means a fixed seed.
        mode: The Gram operator, as in `gram_operator`.
        classes: The possible labels. They are needed only if `y` is traced.
        keep_unconverged: Whether a fit under `jit` or `vmap` that ends far from the optimum keeps
            its last iterate. Otherwise it gives NaN.
    """
    limits = as_limits(solver, tol, max_steps)
    labels = as_labels(y, batches.size(inputs.X), weights, classes)
    name, value = ("C", 1.0) if reg is None and C is None else checks.one_of(reg=reg, C=C)
    reg = checks.reg_from(value) if name == "C" else value
    loss, count = Hinge() if loss is None else loss, batches.size(inputs.X)
    rows = padded_rows(inputs, loss, solver, mode, labels.codes, reg, weights, limits, key=key)
    rows, places = _by_class(rows, labels.codes) if sorts else (rows, None)
    gram, signs = build_operator(inputs.kernel, (rows,), mode), 2 * (labels.codes == 0) - 1
    problem = make_problem(gram, signs, loss, reg, weights, fit_intercept, count).filled()
    if (size := len(problem.y)) > count:
        labels = labels._replace(codes=np.pad(labels.codes, (0, size - count), constant_values=-1))
    takes_hard_margin = solver is None or as_solver(solver)._takes_hard_margin
    validity = checks.require_valid(problem, None, takes_hard_margin=takes_hard_margin)
    validity += (*inputs.validity, labels.validity(problem.weights))
    # An eager call reports on the fits afterwards, though they may be traced.
    can_warn = is_eager((problem, labels.codes, solver, limits, key))
    options = reg, solver, limits, key, validity, not (can_warn or keep_unconverged)
    return _Shared(inputs, problem, *options, places), labels


def _by_class(rows: Batch, codes: Any) -> tuple[Batch, Any]:
    """Sorted rows, of which a pair's K is four slices and no gather, and the place of each row."""
    if is_traced(codes) or not (batches.is_plain(rows) and is_local(constant(rows))):
        return rows, None
    order = np.arange(batches.size(rows), dtype=np.int32)
    order[: len(codes)] = np.argsort(codes, kind="stable")
    return batches.sample(rows, order), np.argsort(order).astype(np.int32)


def _fit(
    scheme: Callable[[_Shared, Labels, bool], Classifier],
    kernel: Any,
    X: Any,
    y: Any,
    loss: Loss | None,
    progress: bool,
    options: dict[str, Any],
) -> Classifier:
    def attempt(inputs: Inputs, y: Any, loss: Loss | None, **options: Any) -> Classifier:
        return scheme(*_shared(inputs, y, loss, scheme is _one_vs_one, **options), progress)

    is_centred = options.get("fit_intercept", True) is True
    return finished(attempt, kernel, X, y, loss=loss, is_centred=is_centred, **options)


@options_of(_shared)
def one_vs_rest(
    kernel: KernelLike,
    X: Rows,
    y: types.Labels,
    loss: Loss | None = None,
    *,
    progress: bool = False,
    **options: Any,
) -> Classifier:
    """A binary fit for each class against all the others. The largest score wins.

    Ridge solves all classes with one factorisation.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: Their labels, (n,), of at least two classes.
        loss: The loss of the binary fits, whose targets are -1 and +1. None means `Hinge()`.
        progress: Whether an eager fit shows a progress bar.
        **options: Those of the binary fits.

    Returns:
        A `Classifier`, with a score for each class.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        TypeError: If both `reg` and `C` are given, or `y` is traced without `classes`.
        SolveError: If a binary fit fails.

    >>> X, y = [[0], [1], [4], [5], [8], [9]], ["a", "a", "b", "b", "c", "c"]
    >>> kx.multiclass.one_vs_rest(kx.RBF(2.0), X, y, C=10).predict([[4.2], [10]]).tolist()
    ['b', 'c']
    """
    return _fit(_one_vs_rest, kernel, X, y, loss, progress, options)


def _one_vs_rest(shared: _Shared, labels: Labels, progress: bool) -> Classifier:
    problem, signs = shared.problem, 2 * labels.one_hot() - 1
    solver = shared.solver_for(problem)
    if isinstance(problem.loss, Squared) and isinstance(solver, ConjugateGradient):
        together = problem._replace(y=as_floats(signs, "y", problem.dtype))
        options: Any = shared.options(on_host=False) | {"progress": progress, "reports": True}
        solution = solve_problem(together, solver, **options)
    else:
        on_host, targets = (
            shared.runs_on_host(solver, problem),
            as_floats(signs.T, "y", problem.dtype),
        )
        common = problem, shared.options(on_host)
        with tqdm(desc="one_vs_rest", total=len(targets), unit="fit", disable=not progress) as bar:
            solutions = map_problems(_against_rest, solver, common, targets, bar, on_host=on_host)
        report_worst(solver, problem, problem.reg, solutions)
        solution = side_by_side([solutions], np.arange(len(targets)))
    return Classifier(shared.model(solution), "one_vs_rest", labels.classes)


def _against_rest(solver: Solver, shared: Any, y: Array) -> Solution:
    problem, options = shared
    return solve_problem(problem._replace(y=y), solver, **options)


@options_of(_shared)
def one_vs_one(
    kernel: KernelLike,
    X: Rows,
    y: types.Labels,
    loss: Loss | None = None,
    *,
    progress: bool = False,
    **options: Any,
) -> Classifier:
    """A binary fit for each pair of classes, on their rows alone. The most votes win.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n training rows.
        y: Their labels, (n,), of at least two classes.
        loss: The loss of the binary fits. None means `Hinge()`, which gives LIBSVM's SVM.
        progress: Whether an eager fit shows a bar of the pairs.
        **options: Those of the binary fits.

    Returns:
        A `Classifier`, with a score for each pair of classes.

    Raises:
        ValueError: If an argument has a wrong shape or value.
        TypeError: If both `reg` and `C` are given, or `y` is traced without `classes`.
        SolveError: If a binary fit fails.

    >>> X, y = [[0], [1], [4], [5], [8], [9]], ["a", "a", "b", "b", "c", "c"]
    >>> kx.multiclass.one_vs_one(kx.RBF(2.0), X, y, C=10).predict([[4.2], [10]]).tolist()
    ['b', 'c']
    """
    return _fit(_one_vs_one, kernel, X, y, loss, progress, options)


def _one_vs_one(shared: _Shared, labels: Labels, progress: bool) -> Classifier:
    problem, pairs = shared.problem, np.transpose(np.triu_indices(len(labels.classes), 1))
    remedy = "Use kx.multiclass.one_vs_rest for so many classes."
    require_memory((len(problem.y), len(pairs)), problem.y.dtype, remedy)

    parts, groups = [], _groups(labels, pairs, problem.weights)
    with tqdm(desc="one_vs_one", total=len(pairs), unit="fit", disable=not progress) as bar:
        for members, rows in groups:
            sample = _sample(problem, shared.places, rows[0])
            solver = shared.solver_for(sample)
            on_host = shared.runs_on_host(solver, sample) and not is_traced(labels.codes)
            common = problem, shared.places, labels.codes, shared.options(on_host)
            own = rows, pairs[members].astype(np.int32)
            parts.append(map_problems(_one_pair, solver, common, own, bar, on_host=on_host))
            report_worst(solver, problem, problem.reg, parts[-1])
    order = np.argsort(np.concatenate([members for members, _ in groups]))
    return Classifier(shared.model(side_by_side(parts, order)), "one_vs_one", labels.classes)


def _groups(labels: Labels, pairs: np.ndarray, weights: Array) -> list[tuple[np.ndarray, Any]]:
    """Pairs of like size, and the rows of each. The number of rows stands for padding."""
    codes, count = labels.codes, len(labels.codes)
    if is_traced(codes):
        return [(np.arange(len(pairs)), jnp.tile(jnp.arange(count), (len(pairs), 1)))]
    if not is_traced(weights):  # else even a weight of 0 has a derivative
        codes = np.where(np.asarray(weights) > 0, codes, -1)
    by_class = [np.flatnonzero(codes == code) for code in range(len(labels.classes))]
    rows = [np.concatenate([by_class[first], by_class[second]]) for first, second in pairs]
    sizes = np.array([len(own) for own in rows])
    levels = np.floor(np.log(sizes.max() / np.maximum(sizes, 1)) / np.log(_SIZE_RATIO))
    groups = []
    for level in np.unique(levels):
        members = np.flatnonzero(levels == level)
        width = min(size_class(int(sizes[members].max())), count)
        padded = np.full((len(members), width), count, np.int32)
        for own, member in zip(padded, members, strict=True):
            own[: sizes[member]] = rows[member]
        groups.append((members, padded))
    return groups


def _sample(problem: Problem, places: Any, rows: Array) -> Problem:
    """A problem like that of a pair, from which to choose a solver."""
    if problem.gram._runs_on_host and is_local(problem):
        return run_on_host(partial(_on_rows, in_place=True), problem, places, rows)
    return _on_rows(problem, places, rows)


@stage
def _on_rows(problem: Problem, places: Any, rows: Array, *, in_place: bool = False) -> Problem:
    real = xp.minimum(rows, len(problem.y) - 1)
    weights = xp.where(rows < len(problem.y), problem.weights[real], 0)
    gram, chosen = problem.gram, real if places is None else places[real]
    if in_place and isinstance(gram, Dense):
        gram = Submatrix((chosen,), gram)
    else:
        gram = gram._subset(chosen)
    return problem._replace(gram=gram, y=problem.y[real], weights=weights)


def _one_pair(solver: Solver, shared: Any, own: Any) -> Solution:
    (problem, places, codes, options), (rows, (first, second)) = shared, own
    weights = xp.where((codes == first) | (codes == second), problem.weights, 0)
    y = xp.where(codes == first, 1, -1).astype(problem.y.dtype)
    if is_lean := is_on_host() and _may_drop_padding(solver, problem):
        rows = rows[: max(np.sum(rows < len(y)), 1)]
    pair = _on_rows(problem._replace(y=y, weights=weights), places, rows, in_place=is_lean)
    solution = solve_problem(pair, solver, **options)
    return solution._replace(coef=set_at(xp.zeros_like(y), rows, solution.coef))


def _may_drop_padding(solver: Solver, problem: Problem) -> bool:
    """A derivative needs the padding, and padding changes the rounding of a fit.

    That is harmless at a loose tolerance, where a differentiated dual is solved further anyway.
    """
    close = tolerances(problem.dtype).violation
    return isinstance(solver, WorkingSet) and (solver.tol is None or bool(solver.tol > 2 * close))
