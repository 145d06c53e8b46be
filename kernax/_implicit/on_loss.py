"""What the conditions of a problem with a loss share: the derivative of the objective."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from kernax._implicit.rule import Conditions, root
from kernax._problem.problem import Problem
from kernax._runtime.derivatives import push_forward

Unknown = tuple[Array, Array]
"""Coefficients or primal weights, and the intercept. Each has a column for each target."""

Answer = tuple[Array, Array, Array | None, Array]
"""The coefficients, the intercept, the primal weights and the objective."""


class OnLoss(Conditions):
    @abc.abstractmethod
    def lagrangian(self, moved: Problem, problem: Problem, unknown: Unknown) -> Array:
        """At moved = problem, its derivative in `moved` is that of the objective."""


@eqx.filter_custom_jvp
def objective(problem: Problem, _conditions: OnLoss) -> Array:
    """Stands for the objective, whose first derivative needs no linear solve."""
    return jnp.zeros_like(problem.reg)


@objective.def_jvp
def _objective_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (problem, conditions), unknown = primals, root(*primals)
    _, slope = push_forward(
        lambda moved: conditions.lagrangian(moved, problem, unknown), problem, tangents[0]
    )
    return objective(*primals), slope
