"""From arguments to a `Solution`: checks, the run and the report."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from kernax._arguments import show, show_status
from kernax._derivatives import constant
from kernax._programs import program
from kernax._solvers import driver
from kernax._status import SolveError, Status, or_nan, warn_unconverged
from kernax._tracing import concrete, is_traced
from kernax.qp._base import ProgramSolver
from kernax.qp._checks import as_given
from kernax.qp._derivative import differentiable
from kernax.qp._interior_point import InteriorPoint
from kernax.qp._optimality import is_convex
from kernax.qp._program import Point, Program


class Solution(eqx.Module):
    """A solved program. At the optimum, Q x + c + A' multipliers + A_eq' eq_multipliers = 0.

    Attributes:
        x: The minimiser.
        objective: x' Q x / 2 + c' x.
        multipliers: One for each row of `A`, and never negative.
        eq_multipliers: One for each row of `A_eq`.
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

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED.value

    def __repr__(self) -> str:
        return (
            f"Solution(status={show_status(self.status)}, steps={show(self.steps)}, "
            f"objective={show(self.objective)}, x={show(self.x)})"
        )


def solve(
    Q: Any,
    c: Any,
    A: Any = None,
    b: Any = None,
    *,
    A_eq: Any = None,
    b_eq: Any = None,
    solver: ProgramSolver | None = None,
    progress: bool = False,
    keep_unconverged: bool = False,
) -> Solution:
    """Minimises x' Q x / 2 + c' x, subject to A x <= b and A_eq x = b_eq.

    Called eagerly, an infeasible, unbounded or non-convex program raises `SolveError`, and an
    unmet tolerance warns. Under `jit` or `vmap`, a solve that fails or ends far from the optimum
    gives NaN, and `status` says why.

    Args:
        Q: A positive semidefinite matrix, dense or sparse, or an operator from `gram_operator`.
            As in the formula, only its symmetric part counts.
        A: A matrix, dense or sparse. It may have no rows, or redundant ones. So may `A_eq`.
        b: An entry of `inf` leaves its row out.
        solver: One of the four in `kx.qp`. None means `InteriorPoint()`.
        progress: Whether an eager solve shows a progress bar.
        keep_unconverged: As in `kx.fit`.

    >>> solution = kx.qp.solve([[2, 0], [0, 2]], [0, 0], [[-1, -1]], [-1])
    >>> solution.x.round(3).tolist(), solution.multipliers.round(3).tolist()
    ([0.5, 0.5], [1.0])
    """
    solver = InteriorPoint() if solver is None else solver
    if not isinstance(solver, ProgramSolver):
        raise TypeError(f"solver must be one such as kx.qp.InteriorPoint(), got {solver!r}.")
    given, valid = as_given(Q, c, A, b, A_eq, b_eq)
    solver.check(len(given.c), len(given.b), given.c.dtype)
    program = _balanced(*given)
    solver, fixed = constant((solver, program))
    run = driver.drive(solver, fixed, _begin(solver, fixed, valid), progress=progress)
    _report(solver, run)
    return _conclude(solver, program, run, is_traced(run) and not keep_unconverged)


_balanced = program(Program.balanced)


@program
def _begin(solver: ProgramSolver, program: Program, valid: Array) -> driver.Run:
    state = solver.start(program)
    status = jnp.where(is_convex(program), state.status, Status.NON_CONVEX.value)
    return driver.begin(solver, program, state._replace(status=status), valid)


@program
def _conclude(
    solver: ProgramSolver, program: Program, run: driver.Run, withholds: bool
) -> Solution:
    answer = solver.answer(constant(program), run.state)
    x, y = differentiable(program, Point(*(or_nan(run.status, v) for v in answer)))
    if withholds:
        factor = jnp.where(driver.is_near_optimum(solver, program, run), 1, jnp.nan).astype(x.dtype)
        x, y = factor * x, factor * y
    objective = program.cost_unit * jnp.sum(x * (program.curvature(x) / 2 + program.c))
    below, equal = jnp.split(y * program.row_factor * program.cost_unit, [program.inequalities])
    return Solution(
        x * program.x_unit, objective, below, equal, run.state.error, run.steps, run.status
    )


def _report(solver: ProgramSolver, run: driver.Run) -> None:
    if (known := concrete(run.status)) is None or known == Status.CONVERGED:
        return
    status, dtype = Status(int(known)), run.state.error.dtype
    remedy = "float64 input with jax_enable_x64" if dtype == jnp.float32 else "another solver"
    reached = f"at error {float(run.state.error):.1e} after {int(run.steps)} steps"
    messages = {
        Status.MAX_STEPS: f"ran out of steps {reached}. Allow more max_steps, or try {remedy}.",
        Status.STALLED: f"stalled {reached}. Allow a larger tol, or try {remedy}.",
        Status.INFEASIBLE: "found the program infeasible: no x meets all the constraints, to "
        f"within the precision of {dtype}. Loosen b or b_eq.",
        Status.UNBOUNDED: "found a direction in which the objective falls without bound, to "
        f"within the precision of {dtype}. Add a constraint, or add to the diagonal of Q.",
        Status.NON_CONVEX: "found the program non-convex: Q has a negative eigenvalue. If it "
        "comes from rounding, use kx.clip_eigenvalues(Q).",
    }
    message = f"{solver._name} {messages.get(status, f'broke down. Rescale Q, or try {remedy}.')}"
    if status >= Status.INVALID_INPUT:
        raise SolveError(message, status)
    warn_unconverged(message)
