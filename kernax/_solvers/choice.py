"""What `solver=None` means."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.arguments import as_numbers, show_uncalled
from kernax._data.computed import ComputedRows
from kernax._data.parametric import is_built_in
from kernax._data.sparse import SparseRows
from kernax._loop.iteration import as_max_steps
from kernax._losses.base import Loss
from kernax._losses.piecewise import EpsilonInsensitive, Hinge, Piecewise, Squared
from kernax._operators.base import Gram
from kernax._operators.dense import Dense
from kernax._operators.sharded import is_sharded
from kernax._operators.streamed import Streamed
from kernax._operators.submatrix import Submatrix
from kernax._problem.intercept import secant_curvature
from kernax._problem.problem import Problem
from kernax._runtime import device
from kernax._runtime.arrays import is_array
from kernax._runtime.derivatives import constant, is_eager
from kernax._runtime.programs import is_local, program
from kernax._runtime.status import is_second_attempt
from kernax._runtime.tolerances import tolerances
from kernax._runtime.tracing import concrete
from kernax._solvers.base import Solver, as_solver
from kernax._solvers.dual.projected_gradient import ProjectedGradient
from kernax._solvers.dual.working_set import FEW_BLOCKS, WorkingSet
from kernax._solvers.low_rank_start import restart_if_slow
from kernax._solvers.newton.interior_point import MOST_FEATURES, InteriorPoint
from kernax._solvers.newton.multipliers import Multipliers
from kernax._solvers.newton.newton import Newton
from kernax._solvers.newton.systems import MOST_FACTORED_FEATURES
from kernax._solvers.ridge.cholesky import Cholesky, bytes_to_factor
from kernax._solvers.ridge.conjugate_gradient import ConjugateGradient
from kernax._solvers.ridge.systems import order
from kernax._solvers.stochastic.sdca import SDCA

_MANY_ROWS = 4096
_MANY_FEATURES = 256
_MANY_TARGETS = 16
_MANY_ENTRIES = 2**19
_WHOLE_BLOCK = 1024


def choose_solver(
    problem: Problem, solver: Solver | None, reg: Any, limits: dict[str, Array] | None = None
) -> Solver:
    """`reg` is as the caller gave it, since under `jit` the problem's own is always hidden."""
    if solver is not None:
        if problem.nu is not None and not isinstance(solver, WorkingSet | ProjectedGradient):
            got = show_uncalled(solver)
            raise TypeError(f"solver must be kx.WorkingSet() or kx.ProjectedGradient(), got {got}.")
        return as_solver(solver)
    if problem.nu is not None:
        return WorkingSet()._replace(**limits or {})
    solver = _default(problem, reg)._replace(**limits or {})
    if solver._first is not None:
        return solver._replace(_first=solver._first._replace(tol=solver.tol))
    if "max_steps" in (limits or {}) or not _has_bounded_kinks(problem):
        return solver
    if _suits_interior_point(problem.gram):
        return _with_last_resort(solver, problem)
    return solver._replace(_restart=restart_if_slow) if isinstance(solver, WorkingSet) else solver


def _has_bounded_kinks(problem: Problem) -> bool:
    """Which the interior-point method needs."""
    loss = problem.loss
    has_kink = isinstance(loss, Piecewise) and not loss.is_smooth and problem.y.ndim == 1
    return has_kink and not problem.may_be_hard_margin


def _suits_interior_point(gram: Gram) -> bool:
    features = gram.features if gram.has_features else None
    return (
        (is_array(features) or isinstance(features, SparseRows))
        and features.shape[1] <= MOST_FEATURES
        and 48 * math.prod(features.shape) <= device.free_bytes()
    )


def _with_last_resort(solver: Solver, problem: Problem) -> Solver:
    """`solver` gets about as long as the interior-point method, which needs float64, would take."""
    steps = {SDCA: 300, Multipliers: 100, WorkingSet: 50}[type(solver)]
    brief = solver._replace(max_steps=as_max_steps(steps))
    if problem.dtype == np.float32:
        return brief if problem.is_provisional else solver
    if not is_eager(problem):
        return solver
    return InteriorPoint()._replace(_first=None if is_second_attempt() else brief)


def _default(problem: Problem, reg: Any) -> Solver:
    loss = problem.loss
    if isinstance(loss, Squared):
        return _for_ridge(problem)
    if problem.gram.has_features and not isinstance(problem.gram.features, ComputedRows):
        return _for_features(problem, concrete(as_numbers(reg, "reg")))
    if isinstance(problem.gram, Dense | Submatrix) and isinstance(loss, Piecewise):
        return WorkingSet(block_size=_dense_block(problem))
    return _for_kernel(loss)


def dense_rows(solver: Solver | None, loss: Loss) -> float:
    """The most rows at which the solver, given or still to be chosen, gains from a stored K."""
    if solver is None and (isinstance(loss, Squared) or not isinstance(loss, Loss)):
        return float("inf")
    return (_for_kernel(loss) if solver is None else as_solver(solver))._dense_rows()


def needs_matrix(solver: Solver | None, loss: Loss) -> bool:
    """Whether the fastest solver needs K stored, so that it is worth a third of the memory."""
    return solver is None and isinstance(loss, Squared)


def suits_host(solver: Solver | None, loss: Any, features: tuple[int, ...] | None) -> bool:
    """Whether NumPy runs this solver about as fast as XLA. `features` is their shape, if any.

    With kernel values it does, since compiled tiles are most of the work. On a large table of
    features it does not: the work is then passes over vectors, which XLA fuses.
    """
    is_written_in_xp = solver is None or (is_built_in(type(solver)) and solver._is_written_in_xp)
    if not (is_written_in_xp and is_built_in(type(loss))):
        return False
    if features is None or (isinstance(solver, InteriorPoint) and solver._first is None):
        return True
    rows, width = features
    return rows * width <= _MANY_ENTRIES and (rows < _MANY_ROWS or isinstance(loss, Squared))


def runs_on_host(solver: Solver, problem: Problem, *others: Any) -> bool:
    gram = problem.gram
    features = gram.features.shape if gram.has_features else None
    is_able = gram._runs_on_host and suits_host(solver, problem.loss, features)
    return is_able and is_local((solver, problem, others))


def _for_ridge(problem: Problem) -> Solver:
    gram, size = problem.gram, order(problem)
    features = gram.features if gram.has_features else None
    if (
        is_sharded(gram)
        or isinstance(features, ComputedRows)
        or (isinstance(gram, Streamed) and size > _MANY_ROWS)
        or (isinstance(features, SparseRows) and size > 2048)  # a product costs only the nonzeros
        or bytes_to_factor(size, problem.dtype) > 0.8 * device.free_bytes()
    ):
        return ConjugateGradient()
    has_few_targets = problem.y.size <= _MANY_TARGETS * len(problem.y)
    is_large = isinstance(gram, Dense | Submatrix) and size > device.tuning().direct_rows
    if not (is_large and has_few_targets):
        return Cholesky()
    # Most kernel matrices are near a low rank, where a few products beat a factorisation. A failed
    # attempt wastes about half the time of that.
    return Cholesky()._replace(_first=ConjugateGradient(max_steps=max(len(problem.y) // 128, 30)))


def _dense_block(problem: Problem) -> int:
    """A block that holds every variable ends in a step or two, and needs no choice of rows."""
    variables = len(problem.y) * (1 + isinstance(problem.loss, EpsilonInsensitive))
    most = FEW_BLOCKS * _WHOLE_BLOCK if is_local(constant(problem)) else _WHOLE_BLOCK
    return _WHOLE_BLOCK if variables < most else device.tuning().dense_block


def _for_kernel(loss: Loss) -> Solver:
    if isinstance(loss, Piecewise):
        return WorkingSet()
    return Newton() if loss.is_smooth else SDCA()


def _for_features(problem: Problem, reg: np.ndarray | None) -> Solver:
    loss, is_tall = problem.loss, len(problem.y) >= _MANY_ROWS
    if loss.is_smooth:
        # SDCA needs a handful of passes if no row is stiff, and far more than Newton if one is.
        # It stops on a gap relative to the objective, which one wild target would inflate.
        is_wide = problem.gram.features.shape[1] >= _MANY_FEATURES
        if is_tall and is_wide and is_built_in(type(loss)) and loss.takes_labels:
            stiffness = concrete(_stiffness(problem.filled())[1])
            if stiffness is not None and stiffness <= 0.5:
                return SDCA(tol=tolerances(problem.y.dtype).least_gap)
        return Newton()
    may_be_hard_margin = isinstance(loss, Hinge) and (reg is None or reg == 0)
    if is_tall and not may_be_hard_margin:
        # At a kink, a gap of 1e-5 can leave a far score off by 0.08.
        if isinstance(loss, Piecewise) and _suits_multipliers(problem):
            return Multipliers()
        return SDCA(tol=1e-5, max_steps=20_000)._replace(_aim=0.1)
    return _for_kernel(loss)


def _suits_multipliers(problem: Problem) -> bool:
    """SDCA's passes grow with the stiffness, and the cost of a Newton step with the width."""
    if (width := problem.gram.features.shape[1]) > MOST_FACTORED_FEATURES:
        return False
    stiffness = concrete(_stiffness(problem.filled())[0])
    return width < _MANY_FEATURES if stiffness is None else bool(stiffness > max(width / 32, 1))


@program
def _stiffness(problem: Problem) -> tuple[Array, Array]:
    """The mean and the largest curvature of a row's loss, over that of the penalty."""
    sizes = problem.weighted(problem.row_norms() ** 2) * secant_curvature(problem) / problem.reg
    return jnp.sum(sizes) / jnp.sum(problem.weights > 0, dtype=sizes.dtype), jnp.max(sizes)
