"""Centres dense features, which changes nothing but the intercept and the rounding.

A column such as a year would otherwise swamp K in float32.
"""

import dataclasses

from jax import Array

from kernax import _arrays as arrays
from kernax._linalg.products import dot
from kernax._operators.factored import Factored
from kernax._programs import check, stage, to_device
from kernax._solvers.base import Problem
from kernax._solvers.solution import Solution


def centre(problem: Problem) -> tuple[Problem, Array | None]:
    """The same problem on centred features, and their mean, if an intercept can absorb it."""
    gram = problem.gram
    if problem.fit_intercept and isinstance(gram, Factored) and arrays.is_array(gram.features):
        centred, mean = _centre(problem, gram.features)
        return problem._replace(gram=Factored((centred,))), mean
    return problem, None


@stage
def _centre(problem: Problem, features: Array) -> tuple[Array, Array]:
    mean = arrays.stop_gradient(problem.mean_row(features))  # any shift gives the same function
    return features - mean, mean[0]


def shifted(problem: Problem, mean: Array | None) -> Problem:
    """`centre`, with a mean that it has found."""
    if mean is None:
        return problem
    assert isinstance(problem.gram, Factored)
    return problem._replace(gram=Factored((problem.gram.sides[0] - mean[None],)))


def uncentre(solution: Solution, mean: Array | None) -> Solution:
    if mean is None or solution.primal_weights is None:
        return solution
    intercept = _less_product(solution.intercept, mean, solution.primal_weights)
    return dataclasses.replace(solution, intercept=to_device(intercept))


@check
def _less_product(intercept: Array, mean: Array, primal_weights: Array) -> Array:
    return intercept - dot(mean, primal_weights)
