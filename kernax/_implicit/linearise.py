"""From a solved fit to the conditions that the derivative rule differentiates."""

from operator import attrgetter

from kernax._implicit.on_coef import OnCoef
from kernax._implicit.on_features import OnFeatures
from kernax._implicit.on_loss import Answer
from kernax._implicit.on_nu import OnNu
from kernax._implicit.on_softmax import OnSoftmax
from kernax._implicit.rule import Conditions, differentiable
from kernax._losses.piecewise import Piecewise
from kernax._losses.softmax import Softmax
from kernax._problem.certificate import coefficients
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution
from kernax._runtime.tolerances import tolerances
from kernax._solvers.base import Solver
from kernax._solvers.dual.working_set import WorkingSet
from kernax._solvers.newton.newton import Newton
from kernax._solvers.ridge.conjugate_gradient import ConjugateGradient
from kernax._solvers.ridge.systems import is_primal
from kernax._solvers.run import Solved, run_solver
from kernax._solvers.stochastic.sdca import SDCA

_PARTS = "coef", "intercept", "primal_weights", "objective"
_answer = attrgetter(*_PARTS)


def with_derivative(problem: Problem, solved: Solved, is_rough: bool) -> Solution:
    """The solution, as a function of the problem."""
    problem = problem._replace(gram=problem.gram._for_derivative())
    answer = differentiable(problem, _answer(solved.solution), linearise, solved, is_rough)
    return solved.solution._replace(**dict(zip(_PARTS, answer, strict=True)))


def linearise(problem: Problem, solved: Solved, is_rough: bool) -> tuple[Answer, Conditions]:
    # A polished answer is returned too, since a prediction's derivative is as rough as its `coef`.
    solved = _polished(problem, solved) if is_rough else solved
    answer = _answer(solved.solution)
    if problem.nu is not None:
        return answer, OnNu.at(problem, solved.inverse)
    if isinstance(problem.loss, Softmax):
        return answer, OnSoftmax.at(problem, solved)
    if is_primal(problem) and problem.loss.is_smooth:
        return answer, OnFeatures.at(problem, solved)
    return answer, OnCoef.at(problem, solved)


def _polished(problem: Problem, solved: Solved) -> Solved:
    """Takes a rough answer on to the optimum: a gap leaves its square root in the scores."""
    solution, loss, coef = solved.solution, problem.loss, solved.solution.coef
    polisher: Solver
    if problem.y.ndim == 2:
        polisher = ConjugateGradient()
    elif loss.is_smooth:
        # A primal solver leaves coef arbitrary in the directions that K does not see.
        f = solved.scores + solution.intercept
        coef, polisher = coefficients(problem, loss.derivative(problem.y, f)), Newton()
    elif isinstance(loss, Piecewise):
        polisher = WorkingSet(tol=tolerances(problem.dtype).violation)
    else:
        polisher = SDCA(tol=tolerances(problem.dtype).least_gap)
    better = run_solver(problem, polisher, (coef, solution.primal_weights), (solved.is_answered,))
    return better._replace(inverse=solved.inverse)
