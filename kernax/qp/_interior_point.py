"""A predictor-corrector interior point method on the homogeneous embedding."""

import functools
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.types import Scalar
from kernax._loop.iteration import SolverState
from kernax._operators.base import require_memory
from kernax._operators.dense import Dense
from kernax._runtime import device
from kernax._runtime.arrays import where_tree
from kernax._runtime.tolerances import tolerances
from kernax.qp._base import Memory, ProgramSolver, unmeasured
from kernax.qp._optimality import optimality_error, proof
from kernax.qp._program import Images, Point, Program, added, largest
from kernax.qp._saddle import Saddle

_CACHED = 2**14


class _Iterate(NamedTuple):
    """The point is (x, y) / tau. Without a solution, tau falls to 0 and (x, y) is the proof."""

    x: Array
    y: Array
    slack: Array
    tau: Array
    kappa: Array


class InteriorPoint(ProgramSolver):
    """Mehrotra's predictor-corrector method, the default of `solve`.

    It takes 5 to 30 steps, each with a Cholesky factor that has a row for each variable.

    Args:
        tol: The relative error in the optimality conditions. None accepts 1e-4, or 1e-8 in float64,
            and aims a hundred times lower.
        max_steps: The most steps. None means 100.

    References:
        Mehrotra (1992), On the implementation of a primal-dual interior point method.

    >>> solution = kx.qp.solve([[2.0]], [-4], [[1]], [1], solver=kx.qp.InteriorPoint())
    >>> print(f"{solution.x[0]:.2f}")
    1.00
    """

    _default_steps: ClassVar[int] = 100
    _patience: ClassVar[int] = 2

    def __init__(self, *, tol: Scalar | None = None, max_steps: int | Array | None = None) -> None:
        super().__init__(tol=tol, max_steps=max_steps)

    def check(self, variables: int, rows: int, dtype: np.dtype) -> None:
        require_memory((4 * variables + rows, variables), dtype, "Use kx.qp.PrimalDual().")

    def _lanes(self, program: Program) -> int | None:
        """On a CPU a group should fit in the cache, and a few lanes gain nothing from SIMD."""
        is_plain = isinstance(program.Q, Dense) and program.Q.source is None
        if not (is_plain and device.tuning().is_cpu) or jax.device_count() > 1:
            return None  # a loop over groups would gather a batch that is sharded
        lanes = _CACHED // (len(program.c) * (len(program.c) + len(program.b)))
        return lanes if lanes >= 8 else 1

    def start(self, program: Program) -> SolverState:
        one, is_inequality = jnp.ones((), program.dtype), program.is_inequality
        slack = jnp.where(is_inequality, jnp.maximum(program.b, 1), 0)
        own = _Iterate(program.origin().x, jnp.where(is_inequality, 1 / slack, 0), slack, one, one)
        point = Point(own.x, own.y)
        return unmeasured(point, (own, program.images(point)))

    def step(self, program: Program, state: SolverState) -> SolverState:
        own = _advance(program, *state.memory.own)
        own = jax.tree.map(lambda part: part / own.tau, own)  # only the ratios matter
        point = Point(own.x, own.y)
        images = program.images(point)
        error = optimality_error(program, point, images)
        # Near the limit of the precision a step can make things worse.
        floor = tolerances(program.dtype).near_rounding
        keeps_old = (state.error <= floor) & ~(error < state.error)
        best, error = where_tree(keeps_old, (state.memory.point, state.error), (point, error))
        memory, status = Memory(best, (own, images)), proof(program, point, images)
        return SolverState(best.x, error, memory=memory, floor=floor, status=status)


def _advance(program: Program, now: _Iterate, images: Images) -> _Iterate:
    (x, y, slack, tau, kappa), c, b = now, program.c, program.b
    is_inequality, eps = program.is_inequality, jnp.finfo(program.dtype).eps
    positive_y = jnp.where(is_inequality, y, 1)
    give = slack / positive_y
    # Greater weights would drown Q in rounding. The limit damps a step and moves no solution.
    damping = eps**0.6 / jnp.maximum(largest(y), 1)
    solve = functools.partial(Saddle.factor(program, 1 / (give + damping)).solve, program)

    bend = images.bend / tau
    dual, primal = tau * (bend + c) + images.push, images.rows + slack - tau * b
    gap = jnp.sum((bend + c) * x) + jnp.sum(b * y) + kappa

    # How the point moves with tau. Solved as a difference from (x, y) / tau, it stays accurate.
    bent = solve(-dual / tau, (2 * slack - primal) / tau)
    with_tau = added(bent, Point(x, y), 1 / tau)
    stiffness = kappa / tau + jnp.sum(bent.x * program.curvature(bent.x))
    stiffness += jnp.sum(give * with_tau.y**2 + jnp.where(is_inequality, damping * bent.y**2, 0))

    def newton(share: Array, excess: Array, own_excess: Array) -> _Iterate:
        """Removes this share of the residuals, and these excesses of slack y and tau kappa."""
        free = solve(-share * dual, excess / positive_y - share * primal)
        pull = jnp.sum((c + 2 * bend) * free.x) + jnp.sum(b * free.y)
        d_tau = (share * gap - own_excess / tau + pull) / stiffness
        d_x, d_y = added(free, with_tau, d_tau)
        d_slack = -(excess + slack * d_y) / positive_y
        return _Iterate(d_x, d_y, d_slack, d_tau, -(own_excess + kappa * d_tau) / tau)

    def longest(d: _Iterate) -> Array:
        count = program.inequalities
        values, changes = (jnp.hstack([v.y[:count], v.slack[:count], *v[3:]]) for v in (now, d))
        return 1 / jnp.maximum(jnp.max(-changes / values), 1e-3)

    guess = newton(jnp.ones_like(tau), slack * y, tau * kappa)
    shortfall = jnp.maximum(1 - longest(guess), 0)
    centring = shortfall**3
    target = centring * (jnp.sum(slack * y) + tau * kappa) / (program.inequalities + 1)
    excess = jnp.where(is_inequality, slack * y + guess.slack * guess.y - target, 0)
    direction = newton(1 - centring, excess, tau * kappa + guess.tau * guess.kappa - target)
    # The better the guess, the nearer to the boundary a step may go.
    share = 1 - jnp.clip(shortfall / 10, 1e-4, 1e-2)
    return added(now, direction, jnp.minimum(share * longest(direction), 1))
