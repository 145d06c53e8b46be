"""What the solvers that stop on the relative duality gap share."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
from jax import Array

from kernax._data.types import Scalar, Steps
from kernax._loop.iteration import History, Limits, SolverState
from kernax._losses.base import Loss
from kernax._problem.certificate import Candidate, Certificate, coefficients, primal_value, witness
from kernax._problem.certificate import gap as duality_gap
from kernax._problem.intercept import best_intercept
from kernax._problem.problem import NEGATIVE_CURVATURE, Problem, rounding
from kernax._runtime import arrays
from kernax._runtime.arrays import xp
from kernax._solvers.base import Solver
from kernax._solvers.gap import points

_DEFAULT_HISTORY = 1000
_LONGEST_HISTORY = 100_000
_PROBED_ROWS = 256


class Memory(NamedTuple):
    point: Array
    """The function that the solver would return now. See `points`."""
    key: Array
    passes: Array
    own: Any


class GapSolver(Solver):
    """A subclass moves the point. This class finds the intercept, certifies and records."""

    history: bool = eqx.field(static=True)
    _entries: int = eqx.field(static=True, repr=False)
    _avoids_nan: bool = eqx.field(static=True, repr=False, default=False, kw_only=True)
    _aim: float = eqx.field(static=True, repr=False, default=1.0, kw_only=True)
    """The share of `tol` at which it first checks its answer."""

    _takes_hard_margin: ClassVar[bool] = False
    _patience: ClassVar[int] = 30
    _is_random: ClassVar[bool] = True
    """If not, it never reads its key, which on the host is None."""
    _default_tol: ClassVar[float] = 1e-4

    def __init__(
        self, *, tol: Scalar | None = None, max_steps: Steps | None = None, history: bool = False
    ) -> None:
        super().__init__(tol=tol, max_steps=max_steps)  # type: ignore[arg-type]
        if not isinstance(history, bool):
            raise TypeError(f"history must be True or False, got {history!r}.")
        unknown = max_steps is None or isinstance(max_steps, jax.core.Tracer)
        steps = _DEFAULT_HISTORY if unknown else min(int(max_steps), _LONGEST_HISTORY)  # type: ignore[arg-type]
        self.history, self._entries = history, steps + 1 if history else 0

    def check(self, problem: Problem) -> None:
        self._require_one_target(problem)

    def _for_fit(self) -> Solver:
        """The flag is no part of the key of a compiled program, so the solver carries it."""
        return self._replace(_avoids_nan=bool(self.history and jax.config.jax_debug_nans))  # type: ignore[attr-defined]

    def _limits(self, problem: Problem) -> Limits:
        # A small problem may need more passes, and they are cheap.
        max_steps = 1000 + 5_000_000 // (len(problem.y) + 100)
        limits = self._limits_or(problem, tol=self._default_tol, max_steps=max_steps)
        return limits._replace(aim=self._aim * limits.tol)

    @abc.abstractmethod
    def _first_memory(self, problem: Problem, point: Array, coef: Array, key: Array) -> Any:
        """`Memory.own` for a start at `point`, whose dual point is `coef`."""

    @abc.abstractmethod
    def _pass(self, problem: Problem, state: SolverState, key: Array) -> tuple[Array, Any]:
        """The next point, and the next `Memory.own`."""

    def _dual(self, problem: Problem, memory: Memory, f: Array) -> Array:
        """The dual point that certifies scores `f`."""
        return coefficients(problem, problem.loss.derivative(problem.y, f))

    def _coef_sizes(self, problem: Problem, state: SolverState, f: Array) -> Array:
        # Where K rounds to a constant, coef = 0 looks optimal, and only its dual point is large.
        return xp.maximum(xp.abs(state.coef), xp.abs(self._dual(problem, state.memory, f)))

    def start(self, problem: Problem, coef: Array, key: Array) -> SolverState:
        return self._start(problem, coef, None, key)

    def _start(
        self, problem: Problem, coef: Array, primal_weights: Array | None, key: Array
    ) -> SolverState:
        gram, coef = problem.gram, xp.where(problem.weights > 0, coef, 0)
        has_features = gram.has_features
        if not has_features:  # the first `refresh` fills in the scores
            point = xp.concatenate([coef, xp.zeros_like(coef)])
        else:
            point = gram.primal_weights(coef) if primal_weights is None else primal_weights
        key, own_key = jax.random.split(key) if self._is_random else (key, key)
        own = self._first_memory(problem, point, coef, own_key)
        unknown = xp.full_like(problem.reg, xp.inf)
        blank = xp.full(self._entries, xp.inf if self._avoids_nan else xp.nan, coef.dtype)
        return SolverState(
            coef,
            error=unknown,
            memory=Memory(point, key, xp.int32(0), own),
            scores=xp.zeros_like(coef),
            primal_weights=point if has_features else None,
            indefinite=False if has_features else _has_a_negative_distance(problem),
            certificate=(unknown, unknown),
            history=History(blank, blank) if self.history else None,
        )

    def step(self, problem: Problem, state: SolverState) -> SolverState:
        memory = state.memory
        key = jax.random.fold_in(memory.key, memory.passes) if self._is_random else memory.key
        point, own = self._pass(problem, state, key)
        return self._after_pass(problem, state, Memory(point, memory.key, memory.passes + 1, own))

    def _after_pass(self, problem: Problem, state: SolverState, memory: Memory) -> SolverState:
        return self._certified(problem, state, memory)

    def refresh(self, problem: Problem, state: SolverState) -> SolverState:
        memory = state.memory._replace(point=points.renewed(problem.gram, state.memory.point))
        return self._certified(problem, state, memory)

    def _certified(self, problem: Problem, state: SolverState, memory: Memory) -> SolverState:
        scores = points.scores(problem.gram, memory.point)
        intercept = best_intercept(problem, scores, state.intercept)
        dual = self._dual(problem, memory, scores + intercept)
        candidate = as_candidate(problem, memory.point, dual, scores, intercept)
        state = state._replace(memory=memory)
        return self._with(problem, state, candidate, *witness(problem, candidate, dual))

    def _with(
        self,
        problem: Problem,
        state: SolverState,
        candidate: Candidate,
        dual: Array,
        mismatch: Array,
    ) -> SolverState:
        def certified(problem: Problem) -> Certificate:
            return primal_value(problem, candidate), duality_gap(problem, candidate, dual, mismatch)

        certificate, norms = certified(problem), problem.row_norms()
        tame = problem.tamed(candidate.f())
        objective, gap = certificate if tame is problem else certified(tame)
        eps = xp.finfo(gap.dtype).eps
        size = xp.maximum(xp.abs(objective), xp.finfo(gap.dtype).tiny)
        reach = xp.sum(xp.abs(candidate.coef) * norms)
        return state._replace(
            **candidate._asdict(),
            error=xp.where(xp.all(xp.isfinite(norms)), gap / size, xp.nan),
            floor=16 * eps + _rounding_in_gap(problem, candidate, norms) / size,
            indefinite=state.indefinite
            | (candidate.squared_norm() < -NEGATIVE_CURVATURE * eps * reach**2),
            certificate=certificate,
            history=recorded(state.history, state.memory.passes, certificate),
        )


def as_candidate(
    problem: Problem, point: Array, dual: Array, scores: Array, intercept: Array
) -> Candidate:
    if problem.gram.has_features:
        return Candidate(dual, intercept, scores, point)
    return Candidate(point[: len(scores)], intercept, scores)


def recorded(history: History | None, step: Array, entry: Certificate) -> History | None:
    if history is None:
        return None
    place = xp.minimum(step, len(history.gap))
    return History(*map(arrays.set_at, history, (place, place), entry))


def _rounding_in_gap(problem: Problem, candidate: Candidate, norms: Array) -> Array:
    """How much of the gap the rounding of the scores could explain."""
    f, eps = candidate.f(), xp.finfo(norms.dtype).eps
    if candidate.primal_weights is None:
        noise = eps * xp.abs(f) + rounding(norms, candidate.coef)
    else:
        noise = eps * (xp.abs(f) + norms * xp.sqrt(xp.mean(candidate.primal_weights**2)))
    y, loss = problem.y, problem.loss
    wobble = problem.weighted(loss.derivative(y, f + noise) - loss.derivative(y, f - noise))
    through_dual = xp.sum(wobble * norms) ** 2 / (400 * problem.reg) if loss.is_smooth else 0
    return 4 * xp.sum(wobble * noise) + through_dual


def _has_a_negative_distance(problem: Problem) -> Array:
    """Whether a sample of the rows shows that the kernel is indefinite."""
    count = len(problem.y)
    rows = xp.arange(0, count, max(count // _PROBED_ROWS, 1), dtype=xp.int32)
    used, block = problem.weights[rows] > 0, problem.gram.block(rows, rows)
    own = xp.where(used, xp.diagonal(block), xp.inf)
    own = own + NEGATIVE_CURVATURE * xp.finfo(block.dtype).eps * xp.abs(own)
    return xp.any(own[:, None] + own[None] < 2 * xp.abs(block))


def require_smooth(solver: Solver, loss: Loss) -> None:
    if not loss.is_smooth:
        raise TypeError(
            f"solver {type(solver).__name__} needs a smooth loss, and {loss!r} has a kink. Use "
            "kx.SmoothHinge() or kx.Huber() in its place, or solver=kx.SDCA(), which takes any."
        )
