"""From a solved problem to the conditions that the derivative rule differentiates."""

from kernax._losses.softmax import Softmax
from kernax._solvers.base import Accuracy, Problem
from kernax._solvers.implicit.conditions import Conditions
from kernax._solvers.implicit.on_coef import OnCoef
from kernax._solvers.implicit.on_features import OnFeatures
from kernax._solvers.implicit.on_softmax import OnSoftmax
from kernax._solvers.implicit.polish import polished
from kernax._solvers.ridge_systems import is_primal
from kernax._solvers.run import Solved


def linearise(problem: Problem, solved: Solved, accuracy: Accuracy) -> Conditions:
    if isinstance(problem.loss, Softmax):
        return OnSoftmax.at(problem, solved.solution, solved.scores)
    better = polished(problem, solved, accuracy)
    if is_primal(problem) and problem.loss.is_smooth:
        return OnFeatures.at(problem, better.solution, better.scores, solved.inverse)
    seen = (solved if accuracy == "violation" else better).solution.coef
    return OnCoef.at(problem, better.solution, better.scores, solved.inverse, seen)
