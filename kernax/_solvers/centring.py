"""Centres dense features, which changes nothing but the intercept and the rounding.

A column such as a year would otherwise swamp K in float32.
"""

import dataclasses

import equinox as eqx
from jax import Array, lax

from kernax._linalg.products import dot
from kernax._operators.factored import Factored
from kernax._solvers.base import Problem
from kernax._solvers.solution import Solution


def centre(problem: Problem) -> tuple[Problem, Array | None]:
    """The same problem on centred features, and their mean, if an intercept can absorb it."""
    gram = problem.gram
    if problem.fit_intercept and isinstance(gram, Factored) and isinstance(gram.features, Array):
        centred, mean = _centre(problem, gram.features)
        return dataclasses.replace(problem, gram=Factored((centred,))), mean
    return problem, None


@eqx.filter_jit
def _centre(problem: Problem, features: Array) -> tuple[Array, Array]:
    mean = lax.stop_gradient(problem.mean_row(features))  # any shift gives the same function
    return features - mean, mean[0]


def uncentre(solution: Solution, mean: Array | None) -> Solution:
    if mean is None or solution.primal_weights is None:
        return solution
    intercept = solution.intercept - dot(mean, solution.primal_weights)
    return dataclasses.replace(solution, intercept=intercept)
