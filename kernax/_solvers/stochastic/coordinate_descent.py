"""Primal coordinate descent on features."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from kernax._data.computed import ComputedRows
from kernax._data.parametric import is_built_in
from kernax._data.sparse import SparseRows
from kernax._linalg.products import Table, weighted_squares
from kernax._linalg.single_rows import sparse_add, sparse_dot
from kernax._loop.iteration import SolverState
from kernax._losses.base import Loss
from kernax._problem.problem import Problem
from kernax._runtime import native
from kernax._solvers.stochastic import sampling
from kernax._solvers.stochastic.primal import PrimalSolver


class CoordinateDescent(PrimalSolver):
    """A baseline: steps in one primal weight at a time. It takes a smooth loss, on features.

    A pass visits every feature in a fresh random order, and then the intercept.

    Args:
        tol: The duality gap, relative to the objective. None means 1e-4.
        max_steps: The most passes. None means 1,000 + 5,000,000 / (n + 100).
        history: Whether `solution.history` records the objective and the gap of each pass.

    It is given as `solver=`, as in the example of `SDCA`.
    """

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if not problem.gram.has_features or isinstance(problem.gram.features, ComputedRows):
            raise TypeError(
                "solver CoordinateDescent needs a kernel with features, such as kx.Linear(), and "
                'mode="factored" on one device. For any other kernel, use kx.SDCA().'
            )

    def prepare(self, problem: Problem) -> tuple[Table, Array]:
        table = problem.gram.features
        assert not isinstance(table, ComputedRows)
        columns = table.transposed() if isinstance(table, SparseRows) else table.T
        return columns, weighted_squares(table, problem.weights)

    def _first_own(self, problem: Problem, point: Array, coef: Array, key: Array) -> None:
        return None

    def _descend(
        self, problem: Problem, state: SolverState, own: None, curvature: Array, key: Array
    ) -> tuple[Array, None]:
        (columns, squares), point = problem.prepared, state.memory.point
        order = sampling.shuffled(key, len(point))
        visits = order, problem.reg * point[order], 1 / (curvature * squares[order] + problem.reg)
        f = (state.scores + state.intercept)[:, None]
        arguments = columns, problem.loss, problem.y, problem.weights, f, visits
        is_simple = isinstance(columns, SparseRows) and is_built_in(type(problem.loss))
        loop = functools.partial(_scan, is_native=(is_native := is_simple and native.available()))
        changes = native.run(loop, *arguments) if is_native else loop(*arguments)
        return point.at[order].add(changes), None


def _scan(
    columns: Table, loss: Loss, y: Array, weights: Array, f: Array, visits: Any, *, is_native: bool
) -> Array:
    def visit(f: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        feature, penalty_slope, rate = step

        def slopes_at(rows: Array) -> Array:
            own_weights, own_y, own_f = (native.gather(a, rows) for a in (weights, y, f))
            return own_weights * loss.derivative(own_y, own_f[:, 0])

        if isinstance(columns, SparseRows):
            change = -rate * (penalty_slope + sparse_dot(columns, feature, slopes_at))
            return sparse_add(columns, feature, f, change[None], is_native), change
        column = native.at(columns, feature)
        change = -rate * (penalty_slope + jnp.sum(column * weights * loss.derivative(y, f[:, 0])))
        return f + change * column[:, None], change

    return lax.scan(visit, f, visits)[1]
