"""What a solver is given, what it keeps, and what it must define."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import equinox as eqx
from jax import Array

from kernax._data.arguments import show_uncalled
from kernax._data.types import Key, PyTree
from kernax._loop.iteration import Iteration, SolverState, as_max_steps, as_tol
from kernax._problem.problem import Problem
from kernax._runtime.arrays import xp

Accuracy = Literal["exact", "violation", "rough"]
"""What a derivative can assume of an answer. "violation" goes further if it is differentiated."""


class Solver(Iteration):
    """An iteration for the problem of `fit`. kernax runs the loop, and certifies the answer.

    A subclass writes `start` and `step`. Their `problem` has the fields `gram`, `y`, `loss`,
    `reg`, `weights`, `fit_intercept` and `prepared`.

    Args:
        tol: The `SolverState.error` at which to stop. None means 1e-3.
        max_steps: The most steps. None means 10,000.

    This one is Richardson's iteration for ridge:

    >>> class Richardson(kx.Solver):
    ...     def start(self, problem, coef, key):
    ...         return kx.SolverState(coef, error=jnp.inf)
    ...     def step(self, problem, state):
    ...         residual = problem.y - problem.gram @ state.coef - problem.reg * state.coef
    ...         rate = 1 / (problem.gram.diagonal().sum() + problem.reg)
    ...         return kx.SolverState(state.coef + rate * residual, jnp.abs(residual).max())
    >>> solution = kx.solve(jnp.eye(2), [2, 4], kx.Squared(), reg=1, solver=Richardson(tol=1e-6))
    >>> solution.coef.round(4).tolist()
    [1.0, 2.0]
    """

    _first: "Solver | None" = eqx.field(default=None, repr=False, kw_only=True)
    """What is tried before. Its answer stands if it has steps to spare."""
    _restart: Any = eqx.field(default=None, repr=False, kw_only=True, static=True)
    """On the host, it drives the first steps of a run, and may then begin a better one."""

    _keeps_dual_feasible: ClassVar[bool] = False
    """Whether `coef` is always a feasible dual point, which spares the certificate a product."""
    _takes_hard_margin: ClassVar[bool] = True
    _accuracy: ClassVar[Accuracy] = "rough"
    _takes_padding: ClassVar[bool] = True
    """For a built-in solver: whether rows of weight 0 cost it no more than their share."""
    _is_serial: ClassVar[bool] = False
    """Whether it takes about one core of a CPU, and O(n) memory."""

    def check(self, problem: Problem) -> None:
        """Raises if this solver cannot take the problem's loss, shapes or size.

        Args:
            problem: What is being solved.
        """

    def prepare(self, problem: Problem) -> PyTree:
        """Does the work that is needed only once, such as a factorisation.

        Args:
            problem: What is being solved.

        Returns:
            A pytree, which becomes `problem.prepared`. By default, None.
        """
        return None

    @abc.abstractmethod
    def start(self, problem: Problem, coef: Array, key: Key) -> SolverState:
        """Makes the first state. `refresh` follows it.

        Args:
            problem: What is being solved.
            coef: Zeros or a warm start, in the shape of `problem.y`.
            key: A random key.

        Returns:
            The first state.
        """

    def _coef_sizes(self, problem: Problem, state: SolverState, f: Array) -> Array:
        """Of the coefficients whose products with K the claim of success rests on."""
        return xp.abs(state.coef)

    def _cold_start(self, problem: Problem, key: Array) -> SolverState:
        return self._start(problem, xp.zeros_like(problem.y), None, key)

    def _start(
        self, problem: Problem, coef: Array, primal_weights: Array | None, key: Array
    ) -> SolverState:
        """`start`, for a solver that can also use a warm start's primal weights."""
        return self.start(problem, coef, key)

    def _require_one_target(self, problem: Problem) -> None:
        if problem.y.ndim != 1:
            raise ValueError(
                f"y has shape {problem.y.shape}, and solver {self._name} needs "
                f"{problem.y.shape[:1]}. Use y.ravel() for one target, and jax.vmap for several."
            )

    def _lend_inverse(self, prepared: Any) -> Callable[[Array], Array] | None:
        """For ridge: a pytree that inverts K + reg / weights, or on features F' W F + reg I."""
        return None

    def _reads_norms(self, problem: Problem) -> bool:
        """Whether `row_norms` is worth keeping. On computed features it is dear."""
        return True

    def _dense_rows(self) -> float:
        """The most rows at which this solver gains from a stored Gram matrix."""
        return float("inf")

    def _for_fit(self) -> "Solver":
        return self


def as_solver(solver: Any) -> Solver:
    if not isinstance(solver, Iteration):
        raise TypeError(
            f"solver must be None or a solver such as kx.WorkingSet(), got {show_uncalled(solver)}."
        )
    return solver._for_fit()  # type: ignore[no-any-return]


def as_limits(solver: Any, tol: Any, max_steps: Any) -> dict[str, Any]:
    """Those that were given, as the fields of a solver."""
    given = {n: value for n, value in (("tol", tol), ("max_steps", max_steps)) if value is not None}
    if given and solver is not None:
        name = next(iter(given))
        raise TypeError(
            f"{name} is for solver=None. Give it to your solver, as in kx.WorkingSet({name}=...)."
        )
    checked = {"tol": as_tol, "max_steps": as_max_steps}
    return {name: checked[name](value) for name, value in given.items()}
