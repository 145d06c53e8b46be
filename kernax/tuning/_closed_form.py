"""Ridge's leave-one-out errors in closed form, from A = S K S + reg I with S = sqrt(W)."""

import contextlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from kernax._data import batches
from kernax._data.types import KernelLike, Numbers, Rows, Scalar
from kernax._linalg import blas
from kernax._linalg.products import dot
from kernax._operators.base import NoRoomError, require_memory
from kernax._problem import checks
from kernax._problem.problem import Problem
from kernax._runtime.derivatives import constant, is_differentiated
from kernax._runtime.programs import program
from kernax._runtime.status import SolveError, Status, nan_unless, or_nan, warn_unconverged, words
from kernax._runtime.tracing import concrete
from kernax._solvers.ridge.systems import DualSystem, is_primal, order
from kernax.tuning._criteria import Criterion
from kernax.tuning._training import Training

_LARGEST_RESIDUAL = 1e-2
# Below this estimate of rounding, a value and its derivative were right to 1% in trials.
_MOST_ROUNDING = 3e-3
_LEAST_SPREAD, _LEAST_SPREAD_OF_DERIVATIVE = 15, 60
# The matrix, its factor, its inverse, and two products of the derivative.
_MATRICES = 5


class _Inverse(NamedTuple):
    """Of P, the inverse of A."""

    solved: Array
    """P times each side."""
    diagonal: Array


class ClosedForm(Criterion):
    def __init__(
        self,
        X: Rows,
        y: Numbers,
        *,
        weights: Numbers | None = None,
        fit_intercept: bool = False,
        keep_unconverged: bool = False,
    ) -> None:
        self._training = Training(
            X, y, None, None, weights, fit_intercept, keep_unconverged=keep_unconverged
        )

    def __call__(self, kernel: KernelLike, reg: Scalar) -> Array:
        """Evaluates the criterion in closed form.

        Args:
            kernel: A `Kernel`, or any function k(x, z) of two examples.
            reg: The weight of the ridge penalty, above 0.

        Returns:
            A scalar, of which less is better. It has derivatives in both arguments.

        Raises:
            SolveError: If the ridge system is singular or indefinite.
        """
        own = self._for_kernel(kernel)
        value, status, _ = own._evaluate(kernel, reg, None)
        if own._needs_float64(kernel, status):
            with contextlib.suppress(NoRoomError):
                value, status, _ = own._in_float64(kernel, reg, None)
        remedy = f"Try {words().penalty}" + f", or {words().float64}" * (value.dtype == jnp.float32)
        if concrete(status) in (Status.STALLED, Status.MAX_STEPS):
            warn_unconverged(f"Rounding is too large to certify {type(self).__name__}. {remedy}.")
        elif concrete(status):
            message = f"The ridge system is indefinite, or singular in {value.dtype}. {remedy}."
            raise SolveError(message, Status.BREAKDOWN)
        return value


class LeaveOneOut(ClosedForm):
    """For ridge, the mean of (f - y)^2 / 2 on each row when that row is left out of the fit.

    All n errors come from one factorisation. Call it with (kernel, reg), or give it to `tune`.

    Args:
        X: The n training rows, at least two.
        y: The targets, (n,) or (n, targets).
        weights: One for each row, (n,), in the fit and in the mean. A row is left out with all of
            its weight. None means all 1.
        fit_intercept: Whether the fit has an unpenalised constant.
        keep_unconverged: Whether a value under `jit` or `vmap` that rounding may have spoilt is
            kept. Otherwise it is NaN.

    Raises:
        ValueError: If an argument has a wrong shape or value.

    >>> criterion = kx.tuning.LeaveOneOut([[1.0], [1.0]], [2, 2])
    >>> print(f"{criterion(kx.Linear(), 1.0):.2f}")
    0.50
    """

    def __check_init__(self) -> None:
        if self._training.rows < 2:
            raise ValueError("X has one row, so none would be left to fit. Give at least two.")

    def _evaluate(self, kernel: Any, reg: Any, warm_start: Any) -> tuple[Array, Array, Any]:
        _, fit = self._training.fit(kernel, reg)
        problem, size = fit.problem, order(fit.problem)
        remedy = "Use fewer rows, or kx.tuning.HoldOut."
        require_memory((size, _MATRICES * size), problem.dtype, remedy)
        validity = fit.validity + checks.require_valid(problem, None)
        return *_checked_value(problem, validity, fit.withholds), None


@program
def _checked_value(problem: Problem, validity: Any, withholds: bool) -> tuple[Array, Array]:
    y, roots = problem.y.reshape(len(problem.y), -1), jnp.sqrt(problem.weights)[:, None]
    sides = jnp.hstack([roots * (y - problem.mean_row(y)), roots])
    invert = _on_features if is_primal(problem) else _on_kernel
    (solved, diagonal), residual, (growth, spread) = invert(problem, sides)
    solved, solved_roots = solved[:, :-1], solved[:, -1:]
    if problem.fit_intercept:
        reach, along = jnp.sum(roots * solved_roots), jnp.sum(roots * solved, 0)
        solved = solved - solved_roots * along[None] / reach
        diagonal = diagonal - solved_roots[:, 0] ** 2 / reach
    errors = solved / diagonal[:, None]  # each times its root weight
    value = jnp.sum(jnp.mean(errors**2, 1)) / (2 * jnp.sum(problem.weights))
    is_solved = (residual <= _LARGEST_RESIDUAL) & jnp.all(jnp.isfinite(value))
    least = jnp.where(is_differentiated(problem), _LEAST_SPREAD_OF_DERIVATIVE, _LEAST_SPREAD)
    rounding = jnp.finfo(y.dtype).eps * growth * jnp.maximum(spread, least.astype(y.dtype))
    is_near = rounding <= _MOST_ROUNDING
    status = jnp.where(is_near, Status.CONVERGED.value, Status.STALLED.value)
    status = jnp.where(is_solved, status, Status.BREAKDOWN.value)
    if withholds:
        value = nan_unless(is_near, value)
    status = jnp.where(checks.all_hold(validity), status, Status.INVALID_INPUT.value)
    return or_nan(status, value), status.astype(jnp.int32)


def _on_kernel(problem: Problem, sides: Array) -> tuple[_Inverse, Array, tuple[Array, Array]]:
    """Also a residual, and the factors by which rounding grows."""
    matrix = DualSystem.build(problem).matrix(problem)
    solved, diagonal = inverse = _invert(matrix, sides)
    matrix, solved, sides = constant((matrix, solved, sides))
    left = jnp.linalg.norm(dot(matrix, solved) - sides, axis=0)
    residual = jnp.max(left / jnp.maximum(jnp.linalg.norm(sides, axis=0), 1e-30))
    return inverse, residual, _growth(matrix, diagonal, problem.weights > 0)


def _growth(matrix: Array, inverse_diagonal: Array, is_used: Array) -> tuple[Array, Array]:
    """On a unit diagonal: the mean of the inverse's, and the root of the mean row sum."""
    matrix, inverse_diagonal = constant((matrix, inverse_diagonal))
    own = jnp.diagonal(matrix)
    sums = jnp.sum(jnp.abs(matrix) * jax.lax.rsqrt(own)[None], 1) * jax.lax.rsqrt(own)
    return jnp.mean(own * inverse_diagonal, where=is_used), jnp.sqrt(jnp.mean(sums, where=is_used))


def _on_features(problem: Problem, sides: Array) -> tuple[_Inverse, Array, tuple[Array, Array]]:
    """By Woodbury's formula, in O(n d^2)."""
    features, reg = batches.densify(problem.gram.features), problem.reg
    table = sides[:, -1:] * (features - problem.mean_row(features))
    width = table.shape[1]
    identity = jnp.eye(width, dtype=reg.dtype)
    matrix = dot(table.T, table) + reg * identity
    lower = blas.cholesky(matrix)
    white = blas.solve_lower(lower, table.T)
    left = sides - dot(white.T, dot(white, sides))
    leverage = jnp.sum(white**2, 0)
    # The leverages cannot exceed 1. Their sum shows a factor that rounding has spoilt.
    diagonal = jnp.diagonal(blas.solve_factored(lower, identity))
    excess = jnp.sum(leverage) + reg * jnp.sum(diagonal) - width
    # Both `left` and 1 - leverage are differences, which may be far smaller than their terms.
    before, after = (jnp.linalg.norm(constant(part[:, :-1])) for part in (sides, left))
    lost = before / jnp.maximum(after, 1e-30) + 1 / jnp.min(jnp.abs(1 - constant(leverage)))
    growth, spread = _growth(matrix, diagonal, jnp.ones(width, bool))
    inverse = _Inverse(left / reg, (1 - leverage) / reg)
    return inverse, jnp.abs(excess), (growth + lost, spread)


def _parts(matrix: Array, sides: Array) -> tuple[_Inverse, Array]:
    lower = blas.cholesky(matrix)
    inverse = blas.invert_factored(lower)
    return _Inverse(blas.solve_factored(lower, sides), jnp.diagonal(inverse)), inverse


@jax.custom_jvp
def _invert(matrix: Array, sides: Array) -> _Inverse:
    return _parts(matrix, sides)[0]


@_invert.defjvp
def _invert_jvp(primals: Any, tangents: Any) -> tuple[_Inverse, _Inverse]:
    """One matrix product, where the factorisation's own rule would take several."""
    (parts, inverse), (matrix_dot, sides_dot) = _parts(*primals), tangents
    solved_dot = dot(inverse, sides_dot - dot(matrix_dot, parts.solved))
    return parts, _Inverse(solved_dot, -jnp.sum(dot(inverse, matrix_dot) * inverse, 1))
