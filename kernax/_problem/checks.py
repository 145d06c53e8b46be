"""Checks on a problem. A wrong shape always raises; a wrong value raises if it is known."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.arguments import all_finite, as_floats, as_numbers, show, show_uncalled
from kernax._data.parametric import is_built_in, require_in_range
from kernax._losses.base import Loss
from kernax._losses.piecewise import Hinge
from kernax._problem.problem import Problem
from kernax._problem.solution import Solution
from kernax._runtime.arrays import xp
from kernax._runtime.programs import check, program
from kernax._runtime.status import INPUTS, Valid
from kernax._runtime.tracing import concrete, is_traced, known_false

_FAULTY = "reg", "reg", "y", "y", "weights", "y", "init"
_RECODE = "Recode them, as in np.where(y == positive_class, 1, -1)."


def as_targets(y: Any, loss: Loss, rows: int, dtype: Any) -> Array:
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be a loss such as kx.Hinge(), got {show_uncalled(loss)}.")
    if not is_built_in(type(loss)):
        _require_no_closure(loss, dtype)
    try:
        y = as_floats(y, "y", dtype)
    except TypeError as error:
        if loss.takes_labels:
            raise TypeError(f"y must hold the labels -1 and +1. {_RECODE}") from error
        raise
    if y.shape[:1] != (rows,) or y.ndim > 2 - loss.takes_labels or y.size == 0:
        wanted = f"({rows},)" if loss.takes_labels else f"({rows},) or ({rows}, targets)"
        raise ValueError(
            f"y has shape {y.shape}, and {rows} rows need the shape {wanted}. "
            "Give one target for each row, with y.ravel() if it is a column."
        )
    return y


def _require_no_closure(loss: Loss, dtype: Any) -> None:
    """The derivative rule would not see such a value."""
    arrays, others = eqx.partition(loss, eqx.is_array)
    trace = jax.make_jaxpr(lambda arrays, y: eqx.combine(arrays, others)(y, y))
    if is_traced(trace(arrays, jax.ShapeDtypeStruct((1,), dtype)).consts):
        raise TypeError(
            f"loss {loss!r} reads a traced value from an enclosing function. Make it a field of "
            "the class, as in `delta: jax.Array`."
        )


def as_shaped(value: Any, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
    value = as_floats(value, name, dtype)
    if value.shape != shape:
        remedy = "Give one entry for each row." if shape else "Use jax.vmap to try many values."
        raise ValueError(f"{name} has shape {value.shape}, and must have shape {shape}. {remedy}")
    return value


def as_start(init: Any, problem: Problem, name: str = "init") -> tuple[Array, Array | None]:
    """The coefficients of a model, a solution or an array, and its primal weights if they fit."""
    y, gram, init = problem.y, problem.gram, getattr(init, "solution", init)
    if not isinstance(init, Solution):
        return as_shaped(init, name, y.shape, y.dtype), None
    coef, weights = as_shaped(init.coef, name, y.shape, y.dtype), init.primal_weights
    fits = gram.has_features and getattr(weights, "shape", ())[:1] == gram.features.shape[1:]
    return coef, as_floats(weights, name, y.dtype) if fits else None


def one_of(**given: Any) -> tuple[str, Any]:
    """The name and the value of the one argument that is not None."""
    found = [(name, value) for name, value in given.items() if value is not None]
    if len(found) != 1:
        raise TypeError(f"Give exactly one of {' and '.join(given)}, got {len(found)}.")
    return found[0]


def reg_from(C: Any) -> Any:
    """1 / C. A C that is not positive raises, or if traced gives a `reg` that is invalid."""
    C = as_numbers(C, "C")
    if C.shape != ():
        raise ValueError(f"C must be a scalar, got shape {C.shape}. Use jax.vmap for many values.")
    known = concrete(C)
    if known is not None and not known > 0:
        raise ValueError(f"C must be positive, got {known}. For a hard margin, use C=float('inf').")
    return jnp.where(C > 0, 1 / as_floats(C, "C"), jnp.nan) if is_traced(C) else 1 / float(C)


@check
def _faults(problem: Problem, init: Any, takes_hard_margin: bool) -> Array:
    """One flag for each message of `_describe`, and name of `_FAULTY`."""
    y, weights, reg, loss = problem.y, problem.weights, problem.reg, problem.loss
    labels = loss.takes_labels
    one_class = labels and ~(xp.any((y > 0) & (weights > 0)) & xp.any((y < 0) & (weights > 0)))
    return xp.array(
        [
            ~(xp.isfinite(reg) & ((reg >= 0) if isinstance(loss, Hinge) else (reg > 0))),
            not takes_hard_margin and reg == 0,
            ~xp.all(xp.isfinite(y)),
            labels and xp.any(xp.abs(y) != 1),
            ~xp.all(xp.isfinite(weights) & (weights >= 0)) | ~xp.any(weights > 0),
            problem.fit_intercept and one_class,
            init is not None and ~all_finite(init),
        ]
    )


@program
def _bends_down(loss: Loss, y: Array) -> Array:
    """Whether a few probes around each target prove that the loss is not convex."""
    shape = jax.eval_shape(lambda y: loss(y, y), y).shape
    if shape != y.shape:
        raise ValueError(
            f"loss must return a value for each score, of shape {y.shape}, got {shape}. "
            "Leave out the sum or the mean."
        )
    offsets = 3.0 ** np.arange(-4, 4)
    slopes = loss._slopes_around(y, y, np.concatenate([-offsets[::-1], offsets]))
    noise = 1e-4 * jnp.max(jnp.where(jnp.isfinite(slopes), jnp.abs(slopes), 0), 0, keepdims=True)
    return jnp.any(slopes[1:] < slopes[:-1] - noise)


def _describe(problem: Problem, fault: int, init_name: str) -> str:
    y, weights = np.asarray(concrete(problem.y)), np.asarray(concrete(problem.weights))
    return [
        f"reg must be finite and positive, got {show(problem.reg)}. Only kx.Hinge() takes reg=0, "
        "or C=inf, which is the hard margin.",
        "This solver cannot take reg=0, or C=inf. For a hard margin, use kx.WorkingSet().",
        "y holds NaN, infinity or a value too large for its float type. Drop or rescale it.",
        f"y must hold the labels -1 and +1, got {show(np.unique(y)[:6])}. {_RECODE}",
        "weights must be finite, non-negative and not all zero, got values from "
        f"{weights.min():g} to {weights.max():g}. Use 0 to leave a row out.",
        "y has only one class among the rows of positive weight. Give rows of both -1 and +1.",
        f"{init_name} holds NaN or infinity. Take it from a fit that succeeded.",
    ][fault]


def require_valid(
    problem: Problem, init: Any, *, takes_hard_margin: bool = True, init_name: str = "init"
) -> tuple[Valid, ...]:
    """Raises for a wrong value that is known. Returns validity for traced callers."""
    loss, in_range = problem.loss, require_in_range(problem.loss, "loss")
    values = problem._replace(gram=None)
    faults = _faults(values, init, takes_hard_margin)
    if (known := concrete(faults)) is not None and known.any():
        raise ValueError(_describe(problem, int(known.argmax()), init_name))
    validity = Valid(("loss",), in_range), Valid(_FAULTY, ~faults)
    if problem.nu is not None:
        return *validity, Valid(("nu",), _require_feasible(values))
    if is_built_in(type(loss)):
        return validity
    if concrete(bends_down := _bends_down(loss, problem.y)):
        raise ValueError(
            f"loss {loss!r} is not convex in the score, so no gap could certify a fit. "
            "Use a convex one: for outliers, kx.Huber()."
        )
    return *validity, Valid(("loss",), ~bends_down)


def _require_feasible(problem: Problem) -> Array:
    is_feasible, most = _feasibility(problem, nu := problem.nu.nu)
    if known_false(is_feasible):
        cause = ", twice the smaller class's share" if problem.loss.takes_labels else ""
        raise ValueError(f"nu must be above 0 and at most {show(most)}{cause}, got {show(nu)}.")
    return is_feasible


@check
def _feasibility(problem: Problem, nu: Array) -> tuple[Array, Array]:
    most = 1 - xp.abs(problem.mean(problem.y)) if problem.loss.takes_labels else xp.ones_like(nu)
    return (nu > 0) & (nu <= most * (1 + 4 * xp.finfo(nu.dtype).eps)), most


@check
def all_hold(validity: tuple[Any, ...]) -> Array:
    unknown = [flags for flags in jax.tree.leaves(validity) if flags is not True]
    return xp.all(xp.hstack(unknown)) if unknown else xp.array(True)


def first_invalid(validity: tuple[Valid, ...]) -> Any:
    """Its place in `INPUTS`. A check on known values has raised already."""
    return _first_invalid(validity) if is_traced(validity) else np.int32(0)


@check
def _first_invalid(validity: tuple[Valid, ...]) -> Array:
    places = [0] + [INPUTS.index(name) for own in validity for name in own.names]
    return xp.array(places, np.int32)[
        xp.argmin(xp.hstack([True, *(own.holds for own in validity)]))
    ]
