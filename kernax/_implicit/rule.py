"""The one derivative rule, for every fit and every quadratic program.

The solver runs on constants. Its answer z satisfies R(problem, z) = 0, so dz = -J^-1 dR with J the
Jacobian in z. The rule is written with differentiable parts, which gives every higher order too.
None of it is traced or run unless a derivative is asked for.
"""

import abc
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from kernax._runtime.derivatives import constant, push_forward, with_value
from kernax._runtime.programs import program
from kernax._runtime.status import nan_unless
from kernax._runtime.tolerances import tolerances


class Conditions(eqx.Module):
    """Smooth equations that hold at the solution, and go on holding as the problem moves.

    Its own arrays are constants. Derivatives come from the arguments of its methods.
    """

    unknown: Any

    is_symmetric: ClassVar[bool] = False
    """Whether the Jacobian is, which spares tracing its transpose."""

    @abc.abstractmethod
    def residual(self, problem: Any, unknown: Any) -> Any:
        """Zero at the solution. Only its derivatives are used."""

    @abc.abstractmethod
    def solve(self, problem: Any, right_side: Any, transposed: bool) -> tuple[Any, Array]:
        """Inverts the Jacobian of `residual` in the unknown, and gives the relative residual."""

    @abc.abstractmethod
    def answer(self, problem: Any, unknown: Any) -> Any:
        """What the caller gets. Only its derivatives are used."""


@eqx.filter_custom_jvp
def differentiable(_problem: Any, answer: Any, _linearise: Callable[..., Any], *_given: Any) -> Any:
    """`answer`, as a function of the problem that it solves. If it is NaN, so is its derivative.

    `linearise(problem, *given)` returns the answer, which it may improve, and its `Conditions`.
    """
    return answer


@differentiable.def_jvp
@program
def _differentiable_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    problem, _, linearise, *given = primals
    answer, conditions = linearise(*constant((problem, *given)))
    is_answered = ~jnp.all(jnp.isnan(answer[0]))

    def attached(value: Array, part: Array) -> Array:
        return with_value(value, nan_unless(is_answered, part.reshape(value.shape)))

    def moving(problem: Any) -> Any:
        return jax.tree.map(attached, answer, conditions.answer(problem, root(problem, conditions)))

    return push_forward(moving, problem, tangents[0])


@eqx.filter_custom_jvp
def root(_problem: Any, conditions: Conditions) -> Any:
    return conditions.unknown


@root.def_jvp
def _root_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    (problem, conditions), unknown, fixed = primals, root(*primals), constant(primals[0])
    # One flat vector: the transpose of a linear solve fails on a part that is constant.
    flat, unravel = ravel_pytree(unknown)

    def residual(problem: Any, flat: Array) -> Array:
        return ravel_pytree(conditions.residual(problem, unravel(flat)))[0]

    def solve(transposed: bool, _: Any, right_side: Array) -> Array:
        solved, left = solve_scaled(conditions, fixed, unravel(right_side), transposed)
        return jnp.where(left <= tolerances(left.dtype).backward_limit, solved, jnp.nan)

    tangent = lax.custom_linear_solve(
        jax.linearize(partial(residual, problem), flat)[1],
        -push_forward(partial(residual, flat=flat), problem, tangents[0])[1],
        partial(solve, False),
        None if conditions.is_symmetric else partial(solve, True),
        symmetric=conditions.is_symmetric,
    )
    return unknown, unravel(tangent)


def solve_scaled(
    conditions: Conditions, problem: Any, right_side: Any, transposed: bool
) -> tuple[Array, Array]:
    """`Conditions.solve`, with a flat result. Squares of a small cotangent would underflow."""
    flat, unravel = ravel_pytree(right_side)
    unit = jnp.maximum(jnp.max(jnp.abs(flat)), jnp.finfo(flat.dtype).tiny)
    solved, left = conditions.solve(problem, unravel(flat / unit), transposed)
    return unit * ravel_pytree(solved)[0], left
