"""Takes a fit through float32, and on to float64 where float32 is too little."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

from kernax._data import batches
from kernax._data.arguments import as_numbers
from kernax._data.mesh import adopted
from kernax._data.parametric import is_built_in
from kernax._fitting.model import Model, stamp
from kernax._fitting.setup import Inputs, checked_inputs
from kernax._kernels.closure import Scaled
from kernax._kernels.functions import Unrepeatable, fingerprint
from kernax._kernels.origin import as_given, near_origin
from kernax._losses.piecewise import Squared
from kernax._operators.base import NoRoomError
from kernax._operators.factored import can_factor
from kernax._problem.checks import reg_from
from kernax._problem.problem import STIFF_REG
from kernax._problem.solution import Solution
from kernax._runtime import device
from kernax._runtime.derivatives import constant, is_eager, is_seen_differentiated
from kernax._runtime.float64 import in_float64, narrowed, split, wide_mode, widened
from kernax._runtime.programs import program, to_device
from kernax._runtime.status import (
    SolveError,
    Status,
    is_provisional,
    or_nan,
    provisional,
    second_attempt,
    warn_caller,
)
from kernax._runtime.tracing import concrete
from kernax.features._nystrom import has_default_jitter, is_harmed_by_jitter, with_fine_jitter

T = TypeVar("T")

_log = logging.getLogger("kernax")

_CURABLE = Status.STALLED, Status.BREAKDOWN, Status.INFEASIBLE
# A traced fit cannot look at its own status. It starts in float64 if `reg` is known to be
# small, and it has so few rows that this is cheap on any device.
_FEW_ROWS = 5000
_LARGEST = 1e25
# Of the centres' Gram matrix in float64, with its factor and their copies.
_BYTES_PER_ENTRY = 48


class _Fit(NamedTuple):
    """A pytree, so that its arrays can enter a region in float64."""

    attempt: Callable[..., Any]
    others: tuple[Any, ...]
    options: dict[str, Any]

    def on(self, inputs: Inputs) -> Any:
        return self.attempt(inputs, *self.others, **self.options)

    def in_float64_on(self, inputs: Inputs) -> Any:
        kernel = with_fine_jitter(inputs.kernel)
        return with_all_digits(lambda wide, fit: fit.on(wide), inputs, kernel, self)


def finished(
    attempt: Callable[..., T], kernel: Any, X: Any, *others: Any, is_centred: bool, **options: Any
) -> T:
    """`attempt(inputs, *others, **options)`, which gives a model or a classifier."""
    given, reg, weights = kernel, _known_reg(options), options.get("weights")
    kernel, X, shift = near_origin(
        kernel, X, is_centred=is_centred, weights=weights, is_stiff=0 < reg < STIFF_REG
    )
    X, weights = adopted((X, weights), options.get("mesh"))
    fit, inputs = _Fit(attempt, others, options), checked_inputs(kernel, X, weights=weights)
    if not may_finish(inputs, options):
        result = fit.on(inputs)
    elif not is_eager((inputs, fit)):
        result = fit.in_float64_on(inputs) if _starts_wide(inputs, options, reg) else fit.on(inputs)
    else:
        result = _narrow_then_wide(fit, inputs)
        if _needs_less_jitter(_model_of(result), inputs, reg):
            result = _with_less_jitter(fit, inputs)
    if shift is None:
        return result
    before, after = map(jax.tree.structure, (kernel, _model_of(result).kernel))
    given = as_given(given if before == after else with_fine_jitter(given))  # type: ignore[operator]
    return with_model(result, _shift=shift, kernel=given)


def may_finish(inputs: Inputs, options: dict[str, Any]) -> bool:
    solver = options.get("solver")
    return (
        device.tuning().float64
        and batches.dtype_of(inputs.X) == np.float32
        and not is_provisional()
        and (solver is None or is_built_in(type(solver)))
        and options.get("mesh") is None
        and options.get("mode") != "fused"
    )


def _known_reg(options: dict[str, Any]) -> float:
    """0 if it is traced, or no scalar."""
    reg = options.get("reg") if options.get("C") is None else reg_from(options["C"])
    known = None if reg is None else concrete(as_numbers(reg, "reg"))
    return 0 if known is None or known.shape else float(known)


def _starts_wide(inputs: Inputs, options: dict[str, Any], reg: float) -> bool:
    if isinstance(init := options.get("init"), Model):  # in a loop it must keep its structure
        return init._low is not None and takes_float64(inputs)
    # A derivative of ridge rounds as its scores do, and may be far smaller than they.
    is_ridge = isinstance(options.get("loss"), Squared)
    limit = 9.9 * STIFF_REG if is_ridge and is_seen_differentiated((inputs, options)) else STIFF_REG
    is_small = batches.size(inputs.X) <= _FEW_ROWS and not can_factor(inputs.kernel, inputs.X)
    return 0 < reg < limit and is_small and takes_float64(inputs)


def _narrow_then_wide(fit: _Fit, inputs: Inputs) -> Any:
    options = fit.options
    is_free = options.get("solver") is None and options.get("max_steps") is None
    curable = (*_CURABLE, Status.MAX_STEPS) if is_free else _CURABLE
    try:
        with provisional() as held:
            first = fit.on(inputs)
    except SolveError as error:
        if error.status not in curable:
            raise
    else:
        if concrete((solution := _model_of(first).solution).status) not in curable:
            for warning in held:
                warn_caller(str(warning), type(warning))
            return first
        if "init" in options:
            options = options | {"init": constant(solution)}
    if takes_float64(inputs):
        _log.info("The fit goes on in float64.")
        with contextlib.suppress(NoRoomError), second_attempt():
            result = fit._replace(options=options).in_float64_on(inputs)
            if concrete(_model_of(result).solution.status) != Status.BREAKDOWN:
                return result
    return fit.on(inputs)  # which now warns or raises


def _needs_less_jitter(model: Model, inputs: Inputs, reg: float) -> bool:
    solution, kernel = model.solution, model.kernel
    while isinstance(kernel, Scaled):  # its weights are those of the unscaled features
        kernel = kernel.kernel
    return (
        has_default_jitter(kernel)
        and concrete(solution.status) == Status.CONVERGED
        and takes_float64(inputs)
        and _BYTES_PER_ENTRY * kernel._computed_width**2 < device.free_bytes()
        and is_harmed_by_jitter(kernel, model.primal_weights, reg or 1.0, solution.objective)
    )


def _with_less_jitter(fit: _Fit, inputs: Inputs) -> Any:
    _log.info("The fit is repeated with less jitter, and features from float64.")
    result = _narrow_then_wide(fit, inputs._replace(kernel=with_fine_jitter(inputs.kernel)))
    if (model := _model_of(result))._low is not None:
        return result
    # This marks it as finished for an estimator or a warm start, which have the first kernel.
    function = model.coef, model.intercept, model.primal_weights
    return with_model(result, _low=to_device(jax.tree.map(_zeros_like, function)))


def _zeros_like(array: Any) -> np.ndarray:
    return np.zeros(array.shape, array.dtype)


def takes_float64(inputs: Inputs) -> bool:
    """A user's function may keep to float32, or refuse anything else, or be another one in x64."""
    version = fingerprint(inputs.kernel, batches.example_type(inputs.X))
    if version is None or isinstance(version, Unrepeatable):
        return version is None

    def value() -> Any:
        kernel, X = widened(constant(inputs[:2]))
        example = jax.tree.map(_zeros_like, batches.example_type(X))
        return kernel(example, example)

    with wide_mode(), contextlib.suppress(TypeError):
        traced = jax.make_jaxpr(value)()
        return traced.out_avals[0].dtype == np.float64 and not _draws_or_calls_back(traced.jaxpr)
    return False


def _draws_or_calls_back(jaxpr: Jaxpr) -> bool:
    """A key gives other numbers in float64, and a callback runs where x64 is off."""
    return any(
        "random_bits" in equation.primitive.name
        or "callback" in equation.primitive.name
        or any(map(_draws_or_calls_back, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def with_all_digits(attempt: Callable[..., T], inputs: Inputs, kernel: Any, *others: Any) -> T:
    """`attempt` in float64. It gives float32, and a model on `kernel` that keeps its digits."""

    def run(inputs: Inputs, *others: Any) -> T:
        result = attempt(widened(inputs), *others)
        solution, low = _in_two_parts(_model_of(result).solution)
        own = {"coef": solution.coef, "solution": solution, "_low": low}
        return narrowed(with_model(result, kernel=None, centres=None, **own))

    version = stamp(fingerprint(kernel, batches.example_type(inputs.X)))
    result = in_float64(run, inputs, *others)
    return with_model(result, kernel=kernel, centres=inputs.X, _stamp=version)


@program
def _in_two_parts(solution: Solution) -> tuple[Solution, Any]:
    """It is a breakdown if the answer lies outside the range of float32."""
    function = solution.coef, solution.intercept, solution.primal_weights
    size = jnp.max(jnp.abs(function[0] if function[2] is None else function[2]))
    is_lost = (size > _LARGEST) | ((size > 0) & (size < 1 / _LARGEST))
    status = jnp.where(is_lost, Status.BREAKDOWN.value, solution.status)
    parts = ((None, None) if part is None else split(or_nan(status, part)) for part in function)
    high, low = zip(*parts, strict=True)
    changes = dict(zip(("coef", "intercept", "primal_weights"), high, strict=True))
    return solution._replace(status=status, **changes), low


def _is_model(node: Any) -> bool:
    return isinstance(node, Model)


def _model_of(result: Any) -> Model:
    return next(filter(_is_model, jax.tree.leaves(result, is_leaf=_is_model)))  # type: ignore[no-any-return]


def with_model(result: T, **changes: Any) -> T:
    def change(node: Any) -> Any:
        return dataclasses.replace(node, **changes) if _is_model(node) else node

    return jax.tree.map(change, result, is_leaf=_is_model)
