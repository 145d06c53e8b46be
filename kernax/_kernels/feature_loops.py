"""Rewrites the sums over features in a user's function as loops, which suit a CPU."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Literal

from kernax._linalg.distances import CPU_PASS

_ENTRYWISE = {
    *("add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "select_n"),
    *("integer_pow", "square", "pow", "sqrt", "exp", "log", "log1p", "tanh", "sin", "cos"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "convert_element_type"),
}
_REDUCTIONS = {"reduce_sum": lax.add, "reduce_prod": lax.mul}
_BOTH = frozenset("xz")
# Of a chain of pending operations, which is followed by recursion.
_DEEPEST = 48
# The rounding of a running total grows with its terms.
_LONGEST = 1024


def feature_by_feature(fn: Callable[[Any, Any], Array], x: Any, z: Any) -> Array:
    """`fn(x, z)`, in which a sum over the features of both examples is a loop over scalars.

    Under two `vmap`s each scalar is a tile. A CPU would otherwise store a vector for each pair.
    """
    sides = zip("xz", map(jax.tree.leaves, (x, z)), strict=True)
    given = [_Known(leaf, frozenset(side)) for side, leaves in sides for leaf in leaves]
    return _interpreted(jax.make_jaxpr(fn)(x, z), given)[0].value  # type: ignore[no-any-return]


class _Known(NamedTuple):
    value: Any
    sides: frozenset[str] = frozenset()
    """The examples on which it depends."""


class _Pending:
    """A vector from both examples, as the entrywise operation that would give it."""

    def __init__(
        self, operation: Callable[..., Array], operands: list[Any], is_product: bool
    ) -> None:
        self.operation, self.operands = operation, operands
        self.depth: int = 1 + max(a.depth if isinstance(a, _Pending) else 0 for a in operands)
        # XLA turns the sum of such a one into a matrix product.
        self.is_plain_product = is_product and self.depth == 1
        self.vectors: dict[int, Array] = {}
        for own in operands:
            if isinstance(own, _Pending):
                self.vectors |= own.vectors
            elif jax.typeof(own).shape:
                self.vectors[id(own)] = own

    @functools.cached_property
    def whole(self) -> Array:
        return self.operation(*map(_whole, self.operands))

    def entry(self, known: dict[int, Array]) -> Array:
        """`known` starts with one entry of each of `vectors`."""
        if id(self) not in known:
            known[id(self)] = self.operation(
                *(
                    a.entry(known) if isinstance(a, _Pending) else known.get(id(a), a)
                    for a in self.operands
                )
            )
        return known[id(self)]

    def reduced(self, combine: Callable[[Array, Array], Array]) -> Array:
        def terms(features: list[list[Array]]) -> Array:
            # Fused into the loop over the pairs, a slice would keep that from being vectorised.
            features = lax.optimization_barrier(features)
            each = (self.entry(dict(zip(self.vectors, own, strict=True))) for own in features)
            return functools.reduce(combine, each)

        def step(total: Array, features: list[list[Array]]) -> tuple[Array, None]:
            return combine(total, jax.checkpoint(terms, prevent_cse=False)(features)), None

        vectors = list(self.vectors.values())
        count = (len(vectors[0]) - 1) % CPU_PASS + 1
        total = terms([[vector[k] for vector in vectors] for k in range(count)])
        passes = [[vector[count + k :: CPU_PASS] for vector in vectors] for k in range(CPU_PASS)]
        return lax.scan(step, total, passes)[0] if len(vectors[0]) > count else total


def _whole(value: Any) -> Any:
    return value.whole if isinstance(value, _Pending) else value


def _sides(given: list[_Known]) -> frozenset[str]:
    return frozenset().union(*(own.sides for own in given))


def _interpreted(closed: ClosedJaxpr, arguments: list[_Known]) -> list[_Known]:
    jaxpr, values = closed.jaxpr, [*map(_Known, closed.consts), *arguments]
    found = dict(zip([*jaxpr.constvars, *jaxpr.invars], values, strict=True))

    def read(variables: Any) -> list[_Known]:
        return [_Known(var.val) if isinstance(var, Literal) else found[var] for var in variables]

    for equation in jaxpr.eqns:
        given = read(equation.invars)
        if equation.primitive.name == "jit":
            results = _interpreted(equation.params["jaxpr"], given)
        else:
            results = [_Known(value, _sides(given)) for value in _applied(equation, given)]
        found.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _applied(equation: Any, given: list[_Known]) -> list[Any]:
    primitive, operands = equation.primitive, [own.value for own in given]
    operation = functools.partial(primitive.bind, **primitive.get_bind_params(equation.params))
    if _is_on_features(equation, given):
        name, types = primitive.name, {v.aval.dtype for v in (*equation.invars, *equation.outvars)}
        if name in _ENTRYWISE:
            return [_Pending(operation, operands, is_product=name == "mul")]
        can_loop = [var.aval.shape for var in equation.outvars] == [()]
        can_loop &= all(dtype.itemsize >= 4 for dtype in types)  # a running total needs the digits
        if can_loop and name == "dot_general" and len(types) == 1:
            name, operands = "reduce_sum", [_Pending(lax.mul, operands, is_product=True)]
        if can_loop and name in _REDUCTIONS and not operands[0].is_plain_product:
            return [operands[0].reduced(_REDUCTIONS[name])]
    with equation.ctx.manager:
        results = operation(*(_whole(own.value) for own in given))
    return results if primitive.multiple_results else [results]  # type: ignore[no-any-return]


def _is_on_features(equation: Any, given: list[_Known]) -> bool:
    """Whether it reads both examples, in vectors that suit a loop and that no pair stores."""
    shapes: list[Any] = [getattr(var.aval, "shape", ()) for var in equation.invars]
    vectors = [own for own, shape in zip(given, shapes, strict=True) if shape]
    of_pairs = [own.value for own in vectors if own.sides == _BOTH]
    return (
        _sides(vectors) == _BOTH
        and all(isinstance(value, _Pending) and value.depth < _DEEPEST for value in of_pairs)
        and len(distinct := set(shapes) - {()}) == 1
        and all(len(shape) == 1 and 0 < shape[0] <= _LONGEST for shape in distinct)
    )
