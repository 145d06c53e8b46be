"""What kernels and losses share: checked hyperparameters, as the leaves of a pytree."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
from jax import Array

from kernax._data.arguments import Sign, has_sign, hyperparameter, show_fields
from kernax._runtime.arrays import xp
from kernax._runtime.programs import check
from kernax._runtime.tracing import known_false

_REAL_TYPES = float, Array, "float", "Array", "jax.Array"


def leaf(name: str, sign: Sign, *, axes: int = 0) -> Any:
    """Declares a hyperparameter of at most this many axes. A fit checks it again."""
    convert = functools.partial(hyperparameter, name=name, sign=sign, axes=axes)
    return eqx.field(converter=convert, metadata={"sign": sign})


class Parametric(eqx.Module):
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A built-in class has fast routes, which would ignore the methods of a subclass.
        built_in = [base for base in cls.__mro__ if is_built_in(base) and base is not Parametric]
        if not is_built_in(cls) and len(built_in) > 1:
            raise TypeError(
                f"{cls.__name__} cannot subclass {built_in[0].__name__}. Subclass "
                f"kx.{built_in[-1].__name__}, and hold a {built_in[0].__name__} in a field."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        try:
            super().__setattr__(name, value)
        except dataclasses.FrozenInstanceError:
            cls = type(self)
            remedy = (
                f"Make a new {cls.__name__} with that value."
                if name in (field.name for field in dataclasses.fields(cls))
                else f"Declare it in the class, with the line `{name}: jax.Array`."
            )
            raise dataclasses.FrozenInstanceError(
                f"Cannot set {name} on {cls.__name__}, which is immutable. {remedy}"
            ) from None

    def __check_init__(self) -> None:
        """A whole number in a field for reals would have no derivative, and never be tuned."""
        for field in () if is_built_in(type(self)) else dataclasses.fields(self):
            value = getattr(self, field.name)
            if type(value) is int and field.type in _REAL_TYPES:
                object.__setattr__(self, field.name, float(value))

    def __hash__(self) -> int:
        return id(self)  # for jax.jit(kernel); the default would hash the arrays

    def __repr__(self) -> str:
        return show_fields(self)


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("kernax.")


def declared_leaves(tree: Any) -> Iterator[tuple[Array, Sign]]:
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Parametric)):
        for field in dataclasses.fields(node) if isinstance(node, Parametric) else ():
            if "sign" in field.metadata:
                yield getattr(node, field.name), field.metadata["sign"]
            else:
                yield from declared_leaves(getattr(node, field.name))


@check
def _in_range(tree: Any) -> Array:
    flags = [xp.all(xp.isfinite(v) & has_sign(v, sign)) for v, sign in declared_leaves(tree)]
    return xp.all(xp.array(flags, bool))


def require_in_range(tree: Any, name: str) -> Array:
    """Catches what no constructor saw: a traced value, or a leaf that an optimiser has moved."""
    in_range = _in_range(tree)
    if known_false(in_range):
        raise ValueError(
            f"{name} has a hyperparameter out of range: {tree!r}. To keep one positive while "
            "tuning it, work on its logarithm."
        )
    return in_range
