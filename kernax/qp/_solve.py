"""From arguments to a `Solution`: checks, the run and the report."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax._data.types import Matrix, Numbers
from kernax._implicit.rule import differentiable
from kernax._loop import driver
from kernax._loop.outcome import Outcome, report
from kernax._operators.base import Gram
from kernax._runtime.arrays import where_tree
from kernax._runtime.derivatives import constant
from kernax._runtime.programs import program
from kernax._runtime.status import Status, nan_unless, or_nan
from kernax._runtime.tracing import is_staging, is_traced, vmap_in_groups
from kernax.qp._base import ProgramSolver
from kernax.qp._checks import as_given
from kernax.qp._derivative import linearise
from kernax.qp._interior_point import InteriorPoint
from kernax.qp._optimality import is_convex
from kernax.qp._program import Point, Program

_CLOSE, _MOST = 0.03, 0.8


class Solution(Outcome):
    """A solved program. At the optimum, Q x + c + A' multipliers + A_eq' eq_multipliers = 0.

    Attributes:
        x: The minimiser, (n,).
        objective: x' Q x / 2 + c' x.
        multipliers: One for each row of `A`, (m,), and never negative.
        eq_multipliers: One for each row of `A_eq`, (p,).
        error: The solver's own measure, which it compared with `tol`.
        steps: The steps taken.
        status: A `Status`, as an integer array.
    """

    x: Array
    objective: Array
    multipliers: Array
    eq_multipliers: Array
    error: Array
    steps: Array
    status: Array

    def __repr__(self) -> str:
        return self._described(steps=self.steps, objective=self.objective, x=self.x)


def solve(
    Q: Matrix | Gram,
    c: Numbers,
    A: Matrix | None = None,
    b: Numbers | None = None,
    *,
    A_eq: Matrix | None = None,
    b_eq: Numbers | None = None,
    solver: ProgramSolver | None = None,
    progress: bool = False,
    keep_unconverged: bool = False,
) -> Solution:
    """Minimises x' Q x / 2 + c' x, subject to A x <= b and A_eq x = b_eq.

    Called eagerly, a failure raises, and an unmet tolerance warns. Under `jit` or `vmap`, a solve
    that fails or ends far from the optimum gives NaN, and `status` says why.

    Args:
        Q: A positive semidefinite matrix, (n, n), dense or sparse, or an operator from
            `gram_operator`. As in the formula, only its symmetric part counts.
        c: The linear term, (n,).
        A: The inequalities' matrix, (m, n), dense or sparse. It may have no rows, or redundant
            ones. None means no inequalities.
        b: Their bounds, (m,). An entry of `inf` leaves its row out.
        A_eq: The equalities' matrix, (p, n), like `A`. None means no equalities.
        b_eq: Their right sides, (p,).
        solver: One of the four in `kx.qp`. None means `InteriorPoint()`.
        progress: Whether an eager solve shows a progress bar.
        keep_unconverged: Whether a solve under `jit` or `vmap` that ends far from the optimum
            returns its last iterate, as an eager one does.

    Returns:
        A `Solution`, whose x, objective and multipliers have derivatives.

    Raises:
        ValueError: If an argument has a wrong shape or value, or the program is too large for the
            solver.
        TypeError: If a matrix comes without its bounds or the reverse, or `solver` is not from
            `kx.qp`.
        SolveError: If the program is infeasible, unbounded or not convex, or a step overflows.

    >>> solution = kx.qp.solve([[2, 0], [0, 2]], [0, 0], [[-1, -1]], [-1])
    >>> solution.x.round(3).tolist(), solution.multipliers.round(3).tolist()
    ([0.5, 0.5], [1.0])
    """
    solver = InteriorPoint() if solver is None else solver
    if not isinstance(solver, ProgramSolver):
        raise TypeError(f"solver must be one such as kx.qp.InteriorPoint(), got {solver!r}.")
    given, valid = as_given(Q, c, A, b, A_eq, b_eq)
    solver.check(len(given.c), len(given.b), given.dtype)
    solver, fixed = constant((solver, given))
    found = _solve(solver, fixed, valid, progress)
    solution = _conclude(given, found, is_traced(found) and not keep_unconverged)
    report(solver._name, constant(solution), _failures(given.dtype), ["another solver"])
    return solution


class _Pass(NamedTuple):
    """A solve for x - `centre`."""

    centre: Array
    units: tuple[Array, Array, Array]
    run: driver.Run
    answer: Point
    is_near: Array

    @property
    def x(self) -> Array:
        return self.centre + self.units[0] * self.answer.x


def _solve(solver: ProgramSolver, given: Program, valid: Array, progress: bool) -> _Pass:
    """Tolerances follow the size of x. So if the rows are far from 0, it solves again from x."""
    if is_traced((solver, given, valid)) or is_staging():
        return vmap_in_groups(_solve_in_a_loop, solver._lanes(given), solver, given, valid)
    solve_from = functools.partial(_solve_from, solver, given, valid, progress)
    first = solve_from(jnp.zeros_like(given.c))
    return _better(first, solve_from(first.x)) if _is_far_out(given, first) else first


def _solve_in_a_loop(solver: ProgramSolver, given: Program, valid: Array) -> _Pass:
    """`_solve` as a loop of one or two turns, so that the solver compiles once."""
    solve_from = functools.partial(_solve_from, solver, given, valid, False)

    def turn(carry: tuple[_Pass, Array, Array]) -> tuple[_Pass, Array, Array]:
        old, is_second, _ = carry
        new = solve_from(old.x)
        new = where_tree(is_second, _better(old, new), new)
        return new, jnp.array(True), ~is_second & _is_far_out(given, new)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve_from, given.c))
    start = blank, jnp.array(False), jnp.array(True)
    return lax.while_loop(lambda carry: carry[2], turn, start)[0]


def _solve_from(
    solver: ProgramSolver, given: Program, valid: Array, progress: bool, centre: Array
) -> _Pass:
    own = _balanced(given, centre)
    run = driver.drive(solver, own, _begin(solver, own, valid), progress=progress)
    return _ended(solver, own, centre, run)


@program
def _balanced(given: Program, centre: Array) -> Program:
    return given.moved(centre).balanced()


@program
def _ended(solver: ProgramSolver, own: Program, centre: Array, run: driver.Run) -> _Pass:
    answer = Point(*(or_nan(run.status, v) for v in solver.answer(own, run.state)))
    units = own.x_unit, own.row_factor, own.cost_unit
    return _Pass(centre, units, run, answer, driver.is_near_optimum(solver, own, run))


@program
def _is_far_out(given: Program, found: _Pass) -> Array:
    """Whether most rows of some variable pass close to x, beside the size of their terms."""
    slack, is_used = given.moved(found.x).b, given.is_inequality & jnp.isfinite(given.b)
    is_close = is_used & (slack**2 < _CLOSE**2 * given.squared().rows(found.x**2))
    close, used = (given.pattern().columns(m.astype(given.dtype)) for m in (is_close, is_used))
    return jnp.any(close > _MOST * used)


@program
def _better(first: _Pass, second: _Pass) -> _Pass:
    """Rounding in the moved bounds can leave no room between rows that only touch."""
    status = jnp.minimum(first.run.status, second.run.status)  # its units are the stricter
    run = second.run._replace(steps=first.run.steps + second.run.steps, status=status)
    is_kept = second.is_near & (second.run.status < Status.INVALID_INPUT.value)
    return where_tree(is_kept, second._replace(run=run), first)


@program
def _begin(solver: ProgramSolver, program: Program, valid: Array) -> driver.Run:
    state = solver.start(program)
    status = jnp.where(is_convex(program), state.status, Status.NON_CONVEX.value)
    return driver.begin(solver, program, state._replace(status=status), valid)


@program
def _conclude(given: Program, found: _Pass, withholds: bool) -> Solution:
    program, run = given.moved(found.centre).balanced(found.units), found.run
    x, y = differentiable(program, found.answer, linearise, found.answer)
    if withholds:
        x, y = nan_unless(found.is_near, x), nan_unless(found.is_near, y)
    x = found.centre + x * program.x_unit
    objective = jnp.sum(x * (given.curvature(x) / 2 + given.c))
    below, equal = jnp.split(y * program.row_factor * program.cost_unit, [program.inequalities])
    return Solution(x, objective, below, equal, run.state.error, run.steps, run.status)


def _failures(dtype: Any) -> dict[Status, str]:
    return {
        Status.BREAKDOWN: "a step overflowed. Rescale Q.",
        Status.INFEASIBLE: "found the program infeasible: no x meets all the constraints, to "
        f"within the precision of {dtype}. Loosen b or b_eq.",
        Status.UNBOUNDED: "found a direction in which the objective falls without bound, to "
        f"within the precision of {dtype}. Add a constraint, or add to the diagonal of Q.",
        Status.NON_CONVEX: "found the program non-convex: Q has a negative eigenvalue. If it "
        "comes from rounding, use kx.clip_eigenvalues(Q).",
    }
