"""From a caller's arguments to a `Problem`."""

from typing import Any

import numpy as np
import scipy.sparse
from jax import Array

from kernax._data.arguments import as_floats, as_numbers, require_finite
from kernax._linalg.products import dot
from kernax._losses.base import Loss
from kernax._losses.piecewise import Hinge
from kernax._operators.base import Gram
from kernax._operators.dense import Dense
from kernax._problem import checks
from kernax._problem.centring import with_digits_of
from kernax._problem.problem import Problem
from kernax._problem.unused_rows import with_tame_targets
from kernax._runtime.arrays import xp
from kernax._runtime.programs import check
from kernax._runtime.status import Valid, is_provisional
from kernax._runtime.tracing import concrete, known_false

# Below this, a bound of weight / reg may overflow, which makes the margin hard.
_LEAST_SOFT_REG = 1e-20


def as_operator(gram: Any, name: str = "gram") -> tuple[Gram, tuple[Valid, ...]]:
    if isinstance(gram, Gram) and not isinstance(gram, Dense):
        if not gram._is_symmetric:
            raise ValueError(
                f"{name} must be on one batch, got an operator of shape {gram.shape} on two. "
                "Build it as gram_operator(kernel, X)."
            )
        return gram, ()
    if scipy.sparse.issparse(gram):
        raise TypeError(f"{name} must be a dense matrix or an operator. Use {name}.toarray().")
    matrix = gram.matrix if isinstance(gram, Dense) else as_floats(gram, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(
            f"{name} must be square, got shape {matrix.shape}. "
            "Give it a row and a column for each example."
        )
    finite, symmetric = require_finite(matrix, name), _is_symmetric(matrix)
    if known_false(symmetric):
        raise ValueError(f"{name} is not symmetric. Use ({name} + {name}.T) / 2.")
    return Dense(matrix), (Valid(("gram",), finite), Valid(("gram",), symmetric))


@check
def _is_symmetric(matrix: Array) -> Array:
    """Compares K v with K' v for one fixed v, since a transposed copy would be large and slow."""
    v = xp.sin(xp.arange(1, len(matrix) + 1, dtype=matrix.dtype) ** 1.5)
    size = xp.maximum(xp.max(matrix), -xp.min(matrix)) * xp.linalg.norm(v)
    return xp.max(xp.abs(dot(matrix, v) - dot(v, matrix))) <= 1e-3 * size


def make_problem(
    gram: Gram,
    y: Any,
    loss: Loss,
    reg: Any,
    weights: Any,
    fit_intercept: bool,
    rows: int | None = None,
) -> Problem:
    """`rows` is the number of real ones, if others pad the operator."""
    rows, dtype = rows or gram.shape[0], gram.dtype
    if not isinstance(fit_intercept, bool | np.bool_):
        raise TypeError(f"fit_intercept must be True or False, got {fit_intercept!r}.")
    known = concrete(as_numbers(reg, "reg"))
    is_soft = known is not None and bool(np.all(known > _LEAST_SOFT_REG))
    given = np.ones(rows, dtype) if weights is None else weights
    problem = Problem(
        gram=gram,
        y=checks.as_targets(y, loss, rows, dtype),
        loss=loss,
        reg=checks.as_shaped(reg, "reg", (), dtype),
        weights=checks.as_shaped(given, "weights", (rows,), dtype),
        fit_intercept=bool(fit_intercept),
        may_be_hard_margin=isinstance(loss, Hinge) and not is_soft,
        is_provisional=is_provisional(),
    )
    problem = with_digits_of(y, weights, problem)
    if weights is None:
        return problem
    parts = problem.parts_of_y
    y, differences = with_tame_targets(
        (problem.y, parts and parts[0]), problem.y, problem.weights, loss.takes_labels
    )
    return problem._replace(y=y, parts_of_y=parts and (differences, parts[1]))
