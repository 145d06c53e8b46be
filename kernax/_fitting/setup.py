"""What every way of fitting does first and last: from arguments to a problem, and to a model."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from jax import Array
from jax.sharding import Mesh

from kernax._data.arguments import require_finite
from kernax._data.batches import Batch, as_batch, example_size, example_type, size
from kernax._data.padding import can_pad, resized
from kernax._data.parametric import is_built_in, require_in_range
from kernax._fitting.model import Model, Task, stamp
from kernax._kernels.base import Kernel
from kernax._kernels.functions import Costly, as_kernel, fingerprint
from kernax._operators.build import builds_on_host, require_in_domain, unstored
from kernax._operators.factored import Factored, can_factor
from kernax._problem.plausibility import require_plausible
from kernax._problem.solution import Solution
from kernax._problem.unused_rows import with_tame_rows
from kernax._runtime.arrays import is_on_host
from kernax._runtime.programs import run_on_host, stage, to_device
from kernax._runtime.status import Valid
from kernax._runtime.tracing import is_traced, size_class
from kernax._solvers.base import Solver, as_solver
from kernax._solvers.choice import suits_host


class Inputs(NamedTuple):
    kernel: Kernel
    X: Batch
    validity: tuple[Any, ...]
    """False if a value is wrong under `jit`, where it cannot raise."""


def checked_inputs(
    kernel: Any, X: Any, name: str = "X", *, weights: Any = None, is_graph: bool = False
) -> Inputs:
    kernel = as_kernel(kernel)
    X = with_tame_rows(kernel, as_batch(X, name), weights)
    validity = (
        Valid(("X",), require_finite(X, name)),
        Valid(("kernel",), require_in_range(kernel, "kernel")),
        Valid(("X",), require_in_domain(kernel, X, name)),
        Valid(("kernel",), require_plausible(kernel, X, is_graph)),
    )
    return Inputs(kernel, X, validity)


def padded_rows(
    inputs: Inputs, loss: Any, solver: Solver | None, mode: str, *others: Any, key: Any = None
) -> Batch:
    """X, with copies of its rows up to a size class if the solve would compile for its size."""
    kernel, X, _ = inputs
    solver = None if solver is None else as_solver(solver)
    is_able = solver is None or (is_built_in(type(solver)) and solver._takes_padding)
    if not (is_able and can_pad(X, kernel, loss, key, *others)):
        return X
    if key is not None and getattr(solver, "_is_random", False):
        return X  # a key must draw the same rows as it does under `jit`
    if isinstance(fingerprint(kernel, example_type(X)), Costly):
        return X
    rows, width = size(X), kernel._computed_width or example_size(X)
    features = (rows, width) if mode in ("auto", "factored") and can_factor(kernel, X) else None
    is_tiled = mode != "fused" and builds_on_host(kernel, (X,), None)
    if is_tiled and suits_host(solver, loss, features):
        return X
    # More rows than features would change which of the two a solver takes as its unknowns.
    most = width if features and rows <= width else size_class(rows)
    return resized(X, min(size_class(rows), most), repeats=True)


def as_model(
    kernel: Kernel,
    X: Batch,
    solution: Solution,
    task: Task | None = None,
    mesh: Mesh | None = None,
    shift: Array | None = None,
) -> Model:
    version = fingerprint(kernel, example_type(X))
    if solution.primal_weights is None and can_factor(kernel, X):
        parts = kernel, X, solution.coef, version, mesh
        on_host = mesh is None and not is_traced(parts) and builds_on_host(kernel, (X,), version)
        weights = run_on_host(_primal_weights, *parts) if on_host else _primal_weights(*parts)
        solution = solution._replace(primal_weights=to_device(weights))
    return Model(kernel, X, solution.coef, solution, stamp(version), task, mesh, shift)


@stage
def _primal_weights(
    kernel: Kernel, X: Batch, coef: Array, version: Hashable, mesh: Mesh | None
) -> Array:
    if is_on_host():
        return Factored.build_on_host(kernel, (X,), version).primal_weights(coef)
    if not kernel._computed_width:
        return Factored.build(kernel, (X,)).primal_weights(coef)
    return unstored(kernel, (X,), version=version, mesh=mesh).primal_weights(coef)
