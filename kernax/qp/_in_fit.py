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


def _dual_parts(dual: Dual, K: Array) -> tuple[Array, Array, Any, Array, Array, Array]:
    """Q, c, A, b, A_eq and b_eq, for the flattened beta."""
    pieces, size = len(dual.target), dual.target.size
    Q = jnp.tile(K, (pieces, pieces)) + jnp.diag(dual.curvature.ravel())
    identity = scipy.sparse.eye_array(size, dtype=K.dtype)
    box = scipy.sparse.vstack([identity, -identity])
    bounds = jnp.hstack([dual.upper.ravel(), -dual.lower.ravel()])
    groups = dual.group.reshape(1, -1) == np.arange(len(dual.totals), dtype=np.int32)[:, None]
    return Q, -dual.target.ravel(), box, bounds, groups.astype(K.dtype), dual.totals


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
        Q, c, A, b, A_eq, b_eq = _dual_parts(problem.prepared, problem.gram._dense())
        blocks = SparseRows.from_scipy(A, "A"), A_eq
        program = Program.balanced(Dense(Q), c, blocks, jnp.hstack([b, b_eq]))
        return program, typed(self.inner.start(program), problem.dtype)

    def _state_at(self, problem: Problem, beta: Array) -> SolverState:
        state = super()._state_at(problem, beta)
        return state._replace(indefinite=~is_convex(state.memory.own[0]))

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        fresh = super().refresh(problem, state)
        return fresh._replace(status=jnp.maximum(fresh.status, _status(state)))

    def step(self, problem: Problem, state: SolverState) -> SolverState:
        dual, (program, inner) = problem.prepared, state.memory.own
        inner = typed(self.inner.step(program, inner), problem.dtype)
        beta = _on_bounds(problem, (program.x_unit * inner.coef).reshape(dual.target.shape))
        scores = problem.gram @ jnp.sum(beta, 0)
        memory = Memory(beta, (program, inner))
        state = self._measured(dual, state._replace(memory=memory, scores=scores))
        return state._replace(status=jnp.maximum(state.status, _status(state)))


def _status(state: SolverState) -> Array:
    """An unbounded dual means that there is no hard margin."""
    own = state.memory.own[1].status
    own = jnp.where(own == Status.UNBOUNDED.value, Status.INFEASIBLE.value, own)
    return jnp.where(state.indefinite, Status.NON_CONVEX.value, own)


def _on_bounds(problem: Problem, beta: Array) -> Array:
    """Puts each variable that a coordinate step would take to a bound there, for exact zeros."""
    dual: Dual = problem.prepared
    beta = jnp.clip(beta, dual.lower, dual.upper)
    slope = dual.slope(beta, problem.gram @ jnp.sum(beta, 0))
    if problem.fit_intercept:
        # The variables far from their bounds tell the intercept.
        room = jnp.minimum(
            jnp.minimum(beta - dual.lower, dual.upper - beta), jnp.max(jnp.abs(beta))
        )
        slope -= jnp.sum(room * slope) / jnp.maximum(jnp.sum(room), 1e-30)
    aim = beta + slope / jnp.maximum(dual.row_norms[None] ** 2 + dual.curvature, 1e-30)
    lower = jnp.where(aim >= dual.upper, dual.upper, dual.lower)
    upper = jnp.where(aim <= dual.lower, dual.lower, dual.upper)
    meets_sum = (jnp.sum(lower) <= 0) & (jnp.sum(upper) >= 0) | (not problem.fit_intercept)
    lower, upper = jnp.where(meets_sum, lower, dual.lower), jnp.where(meets_sum, upper, dual.upper)
    return dual.project(beta, lower, upper, dual.totals)[0]
