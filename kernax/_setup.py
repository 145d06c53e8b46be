"""What every way of fitting does first and last: from arguments to a problem, and to a model."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import equinox as eqx
from jax import Array
from jax.sharding import Mesh

from kernax._arguments import require_finite
from kernax._batches import Batch, as_batch, example_type
from kernax._kernels.base import Kernel
from kernax._kernels.functions import as_kernel, fingerprint
from kernax._model import Model, Task, stamp
from kernax._operators.build import require_in_domain, unstored
from kernax._operators.factored import Factored, can_factor
from kernax._parametric import require_in_range
from kernax._solvers.solution import Solution


class Inputs(NamedTuple):
    kernel: Kernel
    X: Batch
    verdicts: tuple[Any, ...]
    """False if a value is wrong under `jit`, where it cannot raise."""


def checked_inputs(kernel: Any, X: Any, name: str = "X") -> Inputs:
    kernel, X = as_kernel(kernel), as_batch(X, name)
    verdicts = require_finite(X, name), require_in_range(kernel, "kernel")
    return Inputs(kernel, X, (*verdicts, require_in_domain(kernel, X, name)))


def as_model(
    kernel: Kernel, X: Batch, solution: Solution, task: Task | None = None, mesh: Mesh | None = None
) -> Model:
    version = fingerprint(kernel, example_type(X))
    if solution.primal_weights is None and can_factor(kernel, X):
        primal_weights = _primal_weights(kernel, X, solution.coef, version, mesh)
        solution = dataclasses.replace(solution, primal_weights=primal_weights)
    return Model(kernel, X, solution.coef, solution, stamp(version), task, mesh)


@eqx.filter_jit
def _primal_weights(
    kernel: Kernel, X: Batch, coef: Array, version: Hashable, mesh: Mesh | None
) -> Array:
    if not kernel._computed_width:
        return Factored.build(kernel, (X,)).primal_weights(coef)
    features = unstored(kernel, (X,), version=version, mesh=mesh)
    assert isinstance(features, Factored)
    return features.primal_weights(coef)
