"""The hyperparameters of a kernel, by name, and free coordinates that keep them in range."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from kernax._data.parametric import declared_leaves
from kernax._data.types import KernelLike
from kernax._kernels.base import Kernel
from kernax._kernels.functions import as_kernel


def parameters(kernel: KernelLike) -> dict[str, Array]:
    """A kernel's float arrays, by the names that `tune` knows them by.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.

    Returns:
        A dictionary, whose keys are the paths to the arrays, joined by dots.

    >>> list(kx.tuning.parameters(2 * kx.RBF() + kx.Periodic()))
    ['left.kernel.lengthscale', 'left.constant', 'right.lengthscale', 'right.period']
    """
    found = jax.tree.leaves_with_path(as_kernel(kernel))
    return {_name(path): leaf for path, leaf in found if eqx.is_inexact_array(leaf)}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def named(kernel: Kernel) -> Any:
    """The kernel with a name in the place of each leaf."""
    return jax.tree.map_with_path(lambda path, _: _name(path), kernel)


def with_values(kernel: Kernel, values: dict[str, Array]) -> Kernel:
    return jax.tree.map_with_path(lambda path, leaf: values.get(_name(path), leaf), kernel)  # type: ignore[no-any-return]


class Coordinates(eqx.Module):
    """A positive parameter is its first value times exp(coordinate). Others are their own."""

    kernel: Kernel
    reg: Array
    is_positive: tuple[tuple[str, bool], ...] = eqx.field(static=True)
    """For each parameter that is not frozen."""

    def __init__(self, kernel: Kernel, reg: Array, frozen: Any, positive: Any) -> None:
        names = [*parameters(kernel), "reg"]
        frozen = matching(frozen, names, "frozen")
        positive = matching(positive, names, "positive") | {"reg"}
        if len(frozen) == len(names):
            raise ValueError(f"frozen leaves nothing to tune. Leave out one of {names}.")
        positive |= {name for name, sign in declared_leaves(named(kernel)) if sign != "real"}
        self.kernel, self.reg = kernel, reg
        self.is_positive = tuple((name, name in positive) for name in names if name not in frozen)

    @property
    def lacks_amplitude(self) -> bool:
        """Whether `reg` is free, and no free constant multiplies a part of the kernel."""
        names = [name for name, _ in self.is_positive]
        return "reg" in names and not any(name.split(".")[-1] == "constant" for name in names)

    def first(self) -> dict[str, Array]:
        values = self._first_values()
        return {n: 0 * values[n] if is_log else values[n] for n, is_log in self.is_positive}

    def values(self, point: dict[str, Array]) -> dict[str, Array]:
        first = self._first_values()
        return {n: first[n] * jnp.exp(point[n]) if log else point[n] for n, log in self.is_positive}

    def at(self, point: dict[str, Array]) -> tuple[Kernel, Array]:
        values = self.values(point)
        return with_values(self.kernel, values), values.get("reg", self.reg)

    def _first_values(self) -> dict[str, Array]:
        return parameters(self.kernel) | {"reg": self.reg}


def matching(patterns: str | Iterable[str], names: list[str], argument: str) -> set[str]:
    matched: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = {name for name in names if f".{pattern}." in f".{name}."}
        if not found:
            raise ValueError(
                f"{argument} names {pattern!r}, which is no parameter. Use one of {names}, "
                "or a part of one between dots."
            )
        matched |= found
    return matched
