"""Ridge by conjugate gradients."""

from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
from jax import Array
from jax.tree_util import Partial

from kernax._data.arguments import whole_number
from kernax._data.types import Scalar, Steps
from kernax._linalg.krylov import CG, column_dots
from kernax._linalg.pivoted_cholesky import LowRank
from kernax._loop.iteration import Limits, SolverState
from kernax._losses.piecewise import Squared
from kernax._operators.base import require_memory
from kernax._problem.problem import Problem
from kernax._runtime.arrays import xp
from kernax._runtime.status import Status
from kernax._runtime.tolerances import tolerances
from kernax._solvers.base import Accuracy, Solver
from kernax._solvers.ridge.preconditioners import Inverse, low_rank_factor, preconditioner
from kernax._solvers.ridge.systems import System, build_system, is_primal


class Prepared(NamedTuple):
    system: System
    unit: Array
    """The norm of each right-hand side. Steps work in this unit, where nothing underflows."""
    inverse: Inverse | None
    solved_normal: Array | None


class _Memory(NamedTuple):
    unknown: Array
    cg: CG
    """For the correction since the last refresh. Added step by step, each would be rounded."""


class ConjugateGradient(Solver):
    """Ridge from products alone, so on any operator and at any size.

    Args:
        tol: The relative residual, for the worst target. The default aims at 1e-5 and accepts
            1e-3, since rounding often lies between; in float64, 1e-9 and 1e-7.
        max_steps: The most products. The default is 10,000.
        rank: Of the preconditioner, a randomly pivoted Cholesky factor of K that takes rank x n
            floats. 0 means none. The default follows the size and the device.

    References:
        Hestenes and Stiefel (1952), Methods of conjugate gradients for solving linear systems.

        Chen, Epperly, Tropp and Webber (2025), Randomly pivoted Cholesky: practical approximation
        of a kernel matrix with few entry evaluations.

    >>> solver = kx.ConjugateGradient(rank=0)
    >>> kx.solve(jnp.eye(2), [2, 4], kx.Squared(), reg=1, solver=solver).coef.round(4).tolist()
    [1.0, 2.0]
    """

    rank: int | None = eqx.field(static=True)
    _factor: LowRank | None = eqx.field(default=None, repr=False, kw_only=True)

    _keeps_dual_feasible: ClassVar[bool] = True
    _accuracy: ClassVar[Accuracy] = "exact"
    _is_written_in_xp: ClassVar[bool] = True

    def __init__(
        self, *, tol: Scalar | None = None, max_steps: Steps | None = None, rank: int | None = None
    ) -> None:
        super().__init__(tol=tol, max_steps=max_steps)  # type: ignore[arg-type]
        self.rank = None if rank is None else whole_number(rank, "rank", least=0)

    def check(self, problem: Problem) -> None:
        if not isinstance(problem.loss, Squared):
            raise TypeError(
                f"solver {self._name} takes only kx.Squared(), got loss {problem.loss!r}. "
                "For another built-in loss, use solver=None."
            )
        if self.rank and not is_primal(problem):
            count = len(problem.y)
            require_memory((count, 2 * min(self.rank, count)), problem.dtype, "Use a lower rank.")

    def _limits(self, problem: Problem, max_steps: int = 10_000) -> Limits:
        tol = tolerances(problem.y.dtype).residual
        limits = self._limits_or(problem, tol=tol, max_steps=max_steps)
        if self.tol is None:
            return limits._replace(first_tol=limits.tol / 10, aim=limits.tol / 100)
        return limits._replace(aim=xp.maximum(limits.tol, xp.finfo(problem.y.dtype).eps))

    def prepare(self, problem: Problem) -> Prepared:
        system = build_system(problem)
        right_side = system.right_side(problem)
        largest = xp.max(xp.abs(right_side), 0, keepdims=True)
        norm = largest * _norms(right_side / xp.where(largest == 0, 1, largest))
        inverse, normal = self._invert(problem, system), system.normal
        solved_normal = None if inverse is None or normal is None else inverse(normal)
        return Prepared(system, xp.where(largest == 0, 1, norm), inverse, solved_normal)

    def _invert(self, problem: Problem, system: System) -> Inverse | None:
        """A pytree that multiplies a matrix by the inverse of `system.matrix`, or nearly."""
        return preconditioner(problem, system, self.rank, self._factor)

    def _for_many_regs(self, problem: Problem) -> Self:
        """For problems that differ from this one in `reg` and `y` alone."""
        return self._replace(_factor=low_rank_factor(problem, self.rank))

    def _lend_inverse(self, prepared: Prepared) -> Inverse | None:
        inverse = prepared.inverse
        return None if inverse is None else Partial(_unscaled, inverse, prepared.system.scale)

    def _refines_precisely(self, problem: Problem) -> bool:
        return False

    def _reads_norms(self, problem: Problem) -> bool:
        return not is_primal(problem)

    def start(self, problem: Problem, coef: Array, key: Array) -> SolverState:
        unknown = problem.prepared.system.unknown(problem, coef.reshape(len(coef), -1))
        zeros = xp.zeros_like(unknown)
        return SolverState(
            coef,
            error=xp.array(xp.inf),
            memory=_Memory(unknown, CG.start(zeros, column_dots)),
            scores=xp.zeros_like(coef),
            primal_weights=(zeros.reshape(-1, *coef.shape[1:]) if is_primal(problem) else None),
        )

    def step(self, problem: Problem, state: SolverState) -> SolverState:
        system, (unknown, cg) = problem.prepared.system, state.memory
        # A target that is solved stays put while the others go on.
        unsolved = ~(_norms(cg.residual) <= xp.finfo(unknown.dtype).eps / 4)
        cg, _, curvature, _ = cg.step(
            _precondition(problem.prepared, cg.residual),
            lambda v: (system.apply(problem, v, self._refines_precisely(problem)), None),
            lambda _: unsolved,
            column_dots,
        )
        residual = system.confine(cg.residual)
        return state._replace(
            error=xp.max(_norms(residual)),
            memory=_Memory(unknown, cg._replace(residual=residual)),
            status=xp.where(xp.any(unsolved & ~(curvature > 0)), Status.BREAKDOWN.value, 0),
        )

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        (system, unit, *_), memory = problem.prepared, state.memory
        unknown = memory.unknown + unit * memory.cg.unknown
        fit, residual = system.fit(problem, unknown)
        fit = jax.tree.map(lambda part: part.reshape(-1, *problem.y.shape[1:]), fit)
        fit, residual = fit._replace(intercept=fit.intercept[0]), residual / unit
        memory = _Memory(unknown, CG.start(residual, column_dots))
        return state._replace(**fit._asdict(), error=xp.max(_norms(residual)), memory=memory)


class Direct(ConjugateGradient):
    """Its preconditioner is the inverse itself, which the steps only check and refine."""

    rank: int | None = eqx.field(static=True, repr=False)

    def _limits(self, problem: Problem, max_steps: int = 30) -> Limits:
        limits = super()._limits(problem, max_steps)
        if self.tol is None and self._refines_precisely(problem):
            return limits._replace(aim=limits.aim / 10)
        return limits

    def _refines_precisely(self, problem: Problem) -> bool:
        """A plain product rounds as much as the factor, so refining by it would gain nothing.

        With several targets, the precise one would cost more than the solves.
        """
        return problem.y.ndim == 1 and not is_primal(problem)


def _precondition(prepared: Prepared, residual: Array) -> Array:
    system, _, inverse, solved_normal = prepared
    solved = residual if inverse is None else inverse(residual)
    if system.normal is None or solved_normal is None:
        return solved
    along = column_dots(system.normal, solved) / xp.sum(system.normal * solved_normal)
    return system.confine(solved - along * solved_normal)


def _unscaled(inverse: Inverse, scale: Array, vector: Array) -> Array:
    return (scale * inverse(scale * vector[:, None]))[:, 0]


def _norms(a: Array) -> Array:
    return xp.sqrt(column_dots(a, a))
