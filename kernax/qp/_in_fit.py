"""Lets a fit use a solver of quadratic programs, on its dual."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from kernax._data.sparse import SparseRows
from kernax._loop.driver import typed
from kernax._loop.iteration import Limits, SolverState
from kernax._operators.base import require_memory
from kernax._operators.dense import Dense
from kernax._problem.dual import Dual
from kernax._problem.problem import Problem
from kernax._runtime.status import Status
from kernax._solvers.dual.base import DualSolver, Memory
from kernax.qp._optimality import is_convex
from kernax.qp._program import Program


def _as_program(dual: Dual, K: Array) -> Program:
    """For the flattened beta."""
    pieces, identity = len(dual.target), scipy.sparse.eye_array(dual.target.size, dtype=K.dtype)
    Q = Dense(jnp.tile(K, (pieces, pieces)) + jnp.diag(dual.curvature.ravel()))
    box = SparseRows.from_scipy(scipy.sparse.vstack([identity, -identity]), "A")
    groups = dual.group.reshape(1, -1) == np.arange(len(dual.totals), dtype=np.int32)[:, None]
    b = jnp.hstack([dual.upper.ravel(), -dual.lower.ravel(), dual.totals])
    return Program.as_given(Q, -dual.target.ravel(), (box, groups.astype(K.dtype)), b)


class InFit(DualSolver):
    """Each step is the program's solver's. The error is that of its point, put onto the bounds."""

    inner: Any

    _patience: ClassVar[int] = 30
    _takes_padding: ClassVar[bool] = False

    def __init__(self, inner: Any) -> None:
        super().__init__(tol=inner.tol, max_steps=inner.max_steps)
        self.inner = inner

    @property
    def _name(self) -> str:
        return f"qp.{self.inner._name}"

    def check(self, problem: Problem) -> None:
        super().check(problem)
        size = jax.eval_shape(lambda: Dual.of(problem).target).size
        require_memory((2 * size, size), problem.dtype, "Use solver=None.")
        self.inner.check(size, 0, problem.dtype)

    def _limits(self, problem: Problem) -> Limits:
        return self._limits_or(problem, tol=1e-3, max_steps=self.inner._default_steps)

    def _first_memory(self, problem: Problem, beta: Array) -> tuple[Program, SolverState]:
        program = _as_program(problem.prepared, problem.gram._dense()).balanced()
        return program, typed(self.inner.start(program), problem.dtype)

    def _state_at(self, problem: Problem, beta: Array) -> SolverState:
        state = super()._state_at(problem, beta)
        return state._replace(indefinite=~is_convex(state.memory.own[0]))

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        return _with_status(super().refresh(problem, state))

    def step(self, problem: Problem, state: SolverState) -> SolverState:
        dual, (program, inner) = problem.prepared, state.memory.own
        inner = typed(self.inner.step(program, inner), problem.dtype)
        beta = _on_bounds(problem, (program.x_unit * inner.coef).reshape(dual.target.shape))
        scores = problem.gram @ jnp.sum(beta, 0)
        state = state._replace(memory=Memory(beta, (program, inner)), scores=scores)
        return _with_status(self._measured(dual, state))


def _with_status(state: SolverState) -> SolverState:
    """Adds the failures of the program. An unbounded dual means that there is no hard margin."""
    own = state.memory.own[1].status
    own = jnp.where(own == Status.UNBOUNDED.value, Status.INFEASIBLE.value, own)
    own = jnp.where(state.indefinite, Status.NON_CONVEX.value, own)
    return state._replace(status=jnp.maximum(state.status, own))


def _on_bounds(problem: Problem, beta: Array) -> Array:
    """Puts each variable that a coordinate step would take to a bound there, for exact zeros."""
    dual: Dual = problem.prepared
    beta = jnp.clip(beta, dual.lower, dual.upper)
    slope = dual.slope(beta, problem.gram @ jnp.sum(beta, 0))
    if problem.fit_intercept:
        # The variables far from their bounds tell the intercept.
        room = jnp.minimum(beta - dual.lower, dual.upper - beta).clip(max=jnp.max(jnp.abs(beta)))
        slope -= jnp.sum(room * slope) / jnp.maximum(jnp.sum(room), 1e-30)
    aim = beta + slope / jnp.maximum(dual.row_norms[None] ** 2 + dual.curvature, 1e-30)
    lower = jnp.where(aim >= dual.upper, dual.upper, dual.lower)
    upper = jnp.where(aim <= dual.lower, dual.lower, dual.upper)
    meets_sum = (jnp.sum(lower) <= 0) & (jnp.sum(upper) >= 0) | (not problem.fit_intercept)
    lower, upper = jnp.where(meets_sum, lower, dual.lower), jnp.where(meets_sum, upper, dual.upper)
    return dual.project(beta, lower, upper, dual.totals)[0]
