"""From a solver's outcome to the conditions that the derivative rule differentiates."""

import jax.numpy as jnp

from kernax._losses.piecewise import Piecewise
from kernax._losses.softmax import Softmax
from kernax._solvers.base import Problem, Solver
from kernax._solvers.certificate import coefficients
from kernax._solvers.conjugate_gradient import ConjugateGradient
from kernax._solvers.implicit.conditions import Conditions
from kernax._solvers.implicit.on_coef import OnCoef
from kernax._solvers.implicit.on_features import OnFeatures
from kernax._solvers.implicit.on_softmax import OnSoftmax
from kernax._solvers.newton import Newton
from kernax._solvers.ridge_systems import is_primal
from kernax._solvers.run import Outcome, run_solver
from kernax._solvers.sdca import SDCA
from kernax._solvers.working_set import WorkingSet
from kernax._status import Status


def linearise(problem: Problem, outcome: Outcome, *, polish: bool) -> Conditions:
    if isinstance(problem.loss, Softmax):
        return OnSoftmax.at(problem, outcome.solution, outcome.scores)
    inverse = outcome.inverse
    if polish:
        outcome = _polished(problem, outcome)
    form = OnFeatures if is_primal(problem) and problem.loss.is_smooth else OnCoef
    return form.at(problem, outcome.solution, outcome.scores, inverse)


def _polished(problem: Problem, outcome: Outcome) -> Outcome:
    """A small gap leaves an error of its square root in the scores, and hides the active set."""
    solution, loss, is_single = outcome.solution, problem.loss, problem.y.dtype == jnp.float32
    coef = solution.coef
    polisher: Solver
    if problem.y.ndim == 2:
        polisher = ConjugateGradient()
    elif loss.is_smooth:
        # A primal solver leaves coef arbitrary in the directions that K does not see.
        f = outcome.scores + solution.intercept
        coef, polisher = coefficients(problem, loss.derivative(problem.y, f)), Newton()
    elif isinstance(loss, Piecewise):
        polisher = WorkingSet(tol=1e-4 if is_single else 1e-9)
    else:
        polisher = SDCA(tol=1e-6 if is_single else 1e-12)
    is_answered = solution.status < Status.INVALID_INPUT.value
    return run_solver(problem, polisher, (coef, solution.primal_weights), (is_answered,))
