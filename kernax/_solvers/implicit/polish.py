"""Takes a rough answer on to the optimum: a gap leaves its square root in the scores."""

import jax.numpy as jnp

from kernax._losses.piecewise import Piecewise
from kernax._solvers.base import Problem, Solver
from kernax._solvers.certificate import coefficients
from kernax._solvers.conjugate_gradient import ConjugateGradient
from kernax._solvers.dual import polished_violation
from kernax._solvers.newton import Newton
from kernax._solvers.run import Solved, run_solver
from kernax._solvers.sdca import SDCA
from kernax._solvers.working_set import WorkingSet


def polished(problem: Problem, solved: Solved) -> Solved:
    solution, loss, coef = solved.solution, problem.loss, solved.solution.coef
    polisher: Solver
    if problem.y.ndim == 2:
        polisher = ConjugateGradient()
    elif loss.is_smooth:
        # A primal solver leaves coef arbitrary in the directions that K does not see.
        f = solved.scores + solution.intercept
        coef, polisher = coefficients(problem, loss.derivative(problem.y, f)), Newton()
    elif isinstance(loss, Piecewise):
        polisher = WorkingSet(tol=polished_violation(problem))
    else:
        polisher = SDCA(tol=1e-6 if problem.dtype == jnp.float32 else 1e-12)
    better = run_solver(problem, polisher, (coef, solution.primal_weights), (solved.is_answered,))
    return better._replace(inverse=solved.inverse)
