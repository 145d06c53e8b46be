"""The optimality conditions of a nu machine, whose dual has no loss of its own to state them in.

Variables on a bound move with it. The free ones keep their slopes level within a group. The unknown
is a step in the free ones that keeps each group's total, and is 0 at the solution.
"""

from functools import partial
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from kernax._implicit.on_loss import Answer
from kernax._implicit.rule import Conditions
from kernax._linalg.krylov import solve_at_any_scale
from kernax._loop.iteration import SolverState
from kernax._problem.dual import Dual
from kernax._problem.nu import Optimum
from kernax._problem.problem import Problem
from kernax._runtime.derivatives import with_value


class OnNu(Conditions):
    held: Dual
    state: SolverState
    is_free: Array
    is_high: Array

    is_symmetric: ClassVar[bool] = True

    @classmethod
    def at(cls, problem: Problem, state: SolverState) -> Self:
        dual, beta = Dual.of(problem), state.memory.beta
        margin = 16 * jnp.finfo(beta.dtype).eps * (dual.upper - dual.lower)
        is_low, is_high = beta <= dual.lower + margin, beta >= dual.upper - margin
        # A variable with no room, of weight 0, follows the bound that it pulls towards.
        slope = dual.slope(beta, state.scores)
        rises = ~is_low | (slope > dual.by_group(dual.levels(beta, slope)))
        return cls(jnp.zeros_like(beta), dual, state, ~is_low & ~is_high, is_high & rises)

    def _sums(self, values: Array) -> Array:
        return jnp.stack([jnp.sum(jnp.where(member, values, 0)) for member in self.held.members()])

    def _shared_out(self, sums: Array) -> Array:
        """Each group's sum, in equal parts among its free variables."""
        counts = jnp.maximum(self._sums(self.is_free.astype(sums.dtype)), 1)
        return jnp.where(self.is_free, self.held.by_group(sums / counts), 0)

    def _level_off(self, values: Array) -> Array:
        free = jnp.where(self.is_free, values, 0)
        return free - self._shared_out(self._sums(free))

    def _moved(self, problem: Problem, step: Array) -> tuple[Dual, Array, Array]:
        """The dual, its variables and their scores."""
        dual = Dual.of(problem._replace(known_norms=self.held.row_norms))
        beta = self.state.memory.beta
        base = jnp.where(self.is_free, beta, jnp.where(self.is_high, dual.upper, dual.lower))
        base += self._shared_out(dual.totals - self._sums(base))
        beta = with_value(beta, base + self._level_off(step))
        scores = problem.gram._moving._matmul(jnp.sum(beta, 0)[:, None])[:, 0]
        return dual, beta, with_value(self.state.scores, scores)  # type: ignore[return-value]

    def residual(self, problem: Problem, step: Array) -> Array:
        dual, beta, scores = self._moved(problem, step)
        return step - self._level_off(step) - self._level_off(dual.slope(beta, scores))

    def solve(self, problem: Problem, right_side: Array, transposed: bool) -> tuple[Array, Array]:
        _, jacobian = jax.linearize(partial(self.residual, problem), self.unknown)
        return solve_at_any_scale(jacobian, right_side)

    def answer(self, problem: Problem, step: Array) -> Answer:
        optimum = Optimum.at(*self._moved(problem, step))
        coef, intercept = problem.nu.function(self.held, self.state, optimum)
        return coef, intercept, None, problem.reg * optimum.value
