"""What the four solvers of quadratic programs share."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from kernax._loop.iteration import Iteration, Limits, SolverState
from kernax._runtime.tolerances import tolerances
from kernax._solvers.base import Solver
from kernax.qp._in_fit import InFit
from kernax.qp._optimality import optimality_error, proof
from kernax.qp._program import Point, Program


class Memory(NamedTuple):
    point: Point
    """The answer so far."""
    own: Any


class ProgramSolver(Iteration):
    """Its states hold a `Memory`."""

    _default_steps: ClassVar[int]

    def __init__(self, *, tol: Any = None, max_steps: Any = None) -> None:
        super().__init__(tol=tol, max_steps=max_steps)

    def check(self, variables: int, rows: int, dtype: np.dtype) -> None:
        """Raises if a program of this size is too much.

        Args:
            variables: The length of x.
            rows: The number of constraints, of both kinds.
            dtype: The program's float type.
        """

    @abc.abstractmethod
    def start(self, program: Program) -> SolverState:
        """Begins a solve.

        Args:
            program: The quadratic program, in the balanced units that solvers work in.

        Returns:
            The first state.
        """

    @abc.abstractmethod
    def step(self, program: Program, state: SolverState) -> SolverState:
        """Takes one step.

        Args:
            program: The quadratic program, in balanced units.
            state: The last state.

        Returns:
            The next state.
        """

    def answer(self, program: Program, state: SolverState) -> Point:
        """Reads the answer from a state.

        Args:
            program: The quadratic program, in balanced units.
            state: The last state.

        Returns:
            x and the multipliers, in those units.
        """
        return state.memory.point

    def _limits(self, problem: Any) -> Limits:
        tol = tolerances(problem.dtype).gap
        limits = self._limits_or(problem, tol=tol, max_steps=self._default_steps)
        return limits._replace(aim=limits.tol / 100) if self.tol is None else limits

    def _lanes(self, program: Program) -> int | None:
        """The most programs of a `vmap` to solve at a time. None means all."""
        return None

    def _for_fit(self) -> Solver:
        return InFit(self)


def measured(program: Program, point: Point, own: Any, ray: Point) -> SolverState:
    """The state at a point. `ray` is where the iteration is heading."""
    ray = Point(ray.x, program.cone(ray.y))
    return SolverState(
        point.x,
        optimality_error(program, point, program.images(point)),
        memory=Memory(point, own),
        floor=tolerances(program.dtype).gap,
        status=proof(program, ray, program.images(ray)),
    )


def unmeasured(point: Point, own: Any) -> SolverState:
    return SolverState(point.x, jnp.array(jnp.inf), memory=Memory(point, own))
