"""What every way of fitting does first and last: from arguments to a problem, and to a model."""

import dataclasses
from typing import Any, NamedTuple

from jax import Array

from kernax._arguments import require_finite
from kernax._batches import Batch, as_batch, example_type
from kernax._kernels.base import Kernel
from kernax._kernels.functions import as_kernel, fingerprint
from kernax._model import Model, Task, stamp
from kernax._operators.factored import Factored, can_factor
from kernax._parametric import require_in_range
from kernax._solvers.solution import Solution


class Inputs(NamedTuple):
    kernel: Kernel
    X: Batch
    verdicts: tuple[Array, ...]
    """False if a value is wrong under `jit`, where it cannot raise."""


def checked_inputs(kernel: Any, X: Any) -> Inputs:
    kernel, X = as_kernel(kernel), as_batch(X, "X")
    return Inputs(kernel, X, (require_finite(X, "X"), require_in_range(kernel, "kernel")))


def as_model(kernel: Kernel, X: Batch, solution: Solution, task: Task | None = None) -> Model:
    if solution.primal_weights is None and can_factor(kernel, X):
        primal_weights = Factored.build(kernel, (X,)).primal_weights(solution.coef)
        solution = dataclasses.replace(solution, primal_weights=primal_weights)
    version = stamp(fingerprint(kernel, example_type(X)))
    return Model(kernel, X, solution.coef, solution, version, task)
