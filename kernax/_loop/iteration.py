"""What the driver needs of any iteration: its state, its limits and its step."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array

from kernax._data.arguments import as_floats, hyperparameter, show_fields, whole_number
from kernax._data.types import PyTree, Scalar, Steps
from kernax._runtime.arrays import Record, xp
from kernax._runtime.status import Status


class History(NamedTuple):
    """Entry k is the value after k steps. Entries past the last step are NaN."""

    objective: Array
    gap: Array


class SolverState(NamedTuple):
    """An iterate of a `Solver`. Its shapes and types must stay the same from step to step.

    Only `coef` and `error` must be given. See `Solver` for an example.

    Attributes:
        coef: The coefficients, (n,) or (n, targets).
        error: A scalar. The solve has converged when it is at most `tol` after a `refresh`.
        intercept: A scalar, or (targets,).
        memory: A pytree of anything else that the solver carries.
        scores: K coef. With None, the certificate makes one more product.
        primal_weights: The iterate itself, for a solver that works on features.
        floor: An error that rounding could explain. Below it, a lack of progress is a stall.
        status: `Status.BREAKDOWN` or a later status, to end the solve.
        indefinite: Whether the solver has met negative curvature.
        certificate: The objective and the gap, if `refresh` computes them.
        history: The objective and the gap after each step, if the solver records them.
    """

    coef: Array
    error: Array
    intercept: Any = 0.0
    memory: Any = None
    scores: Array | Any = None
    primal_weights: Array | None = None
    floor: Any = 0.0
    status: Any = Status.CONVERGED.value
    indefinite: Any = False
    certificate: tuple[Array, Array] | Any = None
    history: History | None = None


class Limits(NamedTuple):
    tol: Array
    first_tol: Array
    """`tol` for the first attempt. If it is lower, an error between the two gets one more."""
    aim: Array
    """The running error at which a refresh is due. At most `tol`."""
    max_steps: Array
    patience: Array
    """Steps without a new best error, under the state's `floor`, that suggest a stall."""


def as_tol(tol: Any) -> Array:
    return hyperparameter(tol, "tol", "non-negative")


def as_max_steps(steps: Any) -> Array:
    if isinstance(steps, Array):
        return steps.astype(np.int32)
    return jax.device_put(np.int32(min(whole_number(steps, "max_steps", least=0), 2**31 - 1)))


class Iteration(Record):
    """What the driver needs of a solver, whatever its problem is. A problem has a `dtype`."""

    tol: Array | None
    max_steps: Array | None

    _patience: ClassVar[int] = 10
    _is_written_in_xp: ClassVar[bool] = False
    """Whether its methods also work on the host. See `_runtime/arrays.py`."""

    def __init__(self, *, tol: Scalar | None = None, max_steps: Steps | None = None) -> None:
        self.tol = None if tol is None else as_tol(tol)
        self.max_steps = None if max_steps is None else as_max_steps(max_steps)

    @abc.abstractmethod
    def step(self, problem: PyTree, state: SolverState) -> SolverState:
        """Takes one step.

        Args:
            problem: What is being solved.
            state: The current iterate.

        Returns:
            The next state, with its `error`.
        """

    def refresh(self, problem: PyTree, state: SolverState) -> SolverState:
        """Recomputes running sums, whose rounding builds up. Every solve ends on this.

        Args:
            problem: What is being solved.
            state: The current iterate.

        Returns:
            The same iterate, with an `error` that can be trusted. By default, `state` itself.
        """
        return state

    def _limits(self, problem: Any) -> Limits:
        return self._limits_or(problem, tol=1e-3, max_steps=10_000)

    def _limits_or(self, problem: Any, *, tol: float, max_steps: int) -> Limits:
        chosen = as_floats(tol if self.tol is None else self.tol, "tol", problem.dtype)
        steps = xp.int32(max_steps) if self.max_steps is None else self.max_steps
        return Limits(chosen, chosen, chosen, steps, xp.int32(self._patience))

    def _for_fit(self) -> Any:
        raise TypeError(f"solver {self._name} cannot fit a model. Use solver=None.")

    @property
    def _name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return show_fields(self)
