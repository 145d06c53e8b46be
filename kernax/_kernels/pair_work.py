"""What a user's function does for each pair of examples, as its jaxpr shows."""

import math
from collections.abc import Iterator
from typing import Any

from jax.extend.core import Jaxpr, Literal, jaxprs_in_params

# Each would be slower with the features in the middle of its arrays.
_NOT_BY_FEATURE = {"dot_general", "conv_general_dilated", "gather", "sort", "while", "scan", "cond"}


def pair_work(jaxpr: Jaxpr, parts: int) -> int:
    """The numbers computed from both examples. What depends on one is computed once for a row."""
    return sum(_work(equation) for equation, sides in _with_sides(jaxpr, parts) if sides == 2)


def is_featurewise(jaxpr: Jaxpr) -> bool:
    """Whether all its work is on both vectors, and on one feature at a time or a sum of them."""
    shapes = (), jaxpr.invars[-1].aval.shape  # type: ignore[attr-defined]

    def is_plain(equation: Any) -> bool:
        inner = (own for jaxpr in jaxprs_in_params(equation.params) for own in jaxpr.eqns)
        return (
            equation.primitive.name not in _NOT_BY_FEATURE
            and all(getattr(var.aval, "shape", None) in shapes for var in equation.outvars)
            and all(map(is_plain, inner))
        )

    return all(sides == 0 or (sides == 2 and is_plain(own)) for own, sides in _with_sides(jaxpr, 1))


def _with_sides(jaxpr: Jaxpr, parts: int) -> Iterator[tuple[Any, int]]:
    """Each equation, and on how many of the two examples it depends."""
    of_x, of_z = set(jaxpr.invars[-2 * parts : -parts]), set(jaxpr.invars[-parts:])
    for equation in jaxpr.eqns:
        inputs = [var for var in equation.invars if not isinstance(var, Literal)]
        sides = [side for side in (of_x, of_z) if side.intersection(inputs)]
        for side in sides:
            side.update(equation.outvars)
        yield equation, len(sides)


def _work(equation: Any) -> int:
    inner = sum(_work(own) for jaxpr in jaxprs_in_params(equation.params) for own in jaxpr.eqns)
    results = sum(math.prod(getattr(var.aval, "shape", ())) for var in equation.outvars)
    return results + inner * equation.params.get("length", 1)
