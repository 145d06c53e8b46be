"""Takes a solver's answer on to where its derivative is that of the optimum.

A gap leaves an error of its square root in the scores. And one row on the wrong side of a bound can
change an SVM's derivative by more than its size.
"""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from kernax._losses.piecewise import Piecewise
from kernax._solvers.base import Accuracy, Problem, Solver, SolverState
from kernax._solvers.certificate import coefficients
from kernax._solvers.conjugate_gradient import ConjugateGradient
from kernax._solvers.newton import Newton
from kernax._solvers.run import Solved, run_solver
from kernax._solvers.sdca import SDCA
from kernax._solvers.working_set import WorkingSet


def polished_violation(problem: Problem) -> float:
    return 5e-5 if problem.dtype == jnp.float32 else 1e-8


def polished(problem: Problem, solved: Solved, accuracy: Accuracy) -> Solved:
    solution, loss, is_single = solved.solution, problem.loss, problem.y.dtype == jnp.float32
    if accuracy == "exact" or (accuracy == "violation" and loss.is_smooth):
        return solved
    coef, violation = solution.coef, polished_violation(problem)
    polisher: Solver
    if problem.y.ndim == 2:
        polisher = ConjugateGradient()
    elif loss.is_smooth:
        # A primal solver leaves coef arbitrary in the directions that K does not see.
        f = solved.scores + solution.intercept
        coef, polisher = coefficients(problem, loss.derivative(problem.y, f)), Newton()
    elif accuracy == "violation":
        polisher = _Resumed(violation, solution.steps // 2 + 8, solved.scores)
    elif isinstance(loss, Piecewise):
        polisher = WorkingSet(tol=violation)
    else:
        polisher = SDCA(tol=1e-6 if is_single else 1e-12)
    return run_solver(problem, polisher, (coef, solution.primal_weights), (solved.is_answered,))


class _Resumed(WorkingSet):
    """A few more blocks from known scores. They gather too little rounding to need a product."""

    scores: Array

    _is_written_in_xp: ClassVar[bool] = False

    def __init__(self, tol: float, max_steps: Array, scores: Array) -> None:
        super().__init__(tol=tol, max_steps=max_steps)
        self.scores = scores

    def start(self, problem: Problem, coef: Array, key: Array) -> SolverState:
        beta = jnp.clip(coef[None], problem.prepared.lower, problem.prepared.upper)
        return self._state_at(problem, beta)._replace(scores=self.scores)

    def _fresh_scores(self, problem: Problem, state: SolverState) -> Array:
        assert state.scores is not None
        rest = state.memory.own.rest
        return state.scores if rest is None else rest.caught_up(problem.gram, state.scores)
