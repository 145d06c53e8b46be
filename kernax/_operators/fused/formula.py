"""A kernel as a function of a few terms, each of which is a sum over the features."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
from jax import Array

from kernax._data.batches import Batch
from kernax._kernels.base import Kernel
from kernax._kernels.closure import Elementwise, Product, Rescaled, Warped
from kernax._kernels.dot_product import DotProduct, Linear, Polynomial
from kernax._kernels.stationary import RBF, Laplacian, Matern, Periodic, Radial, Stationary
from kernax._linalg.products import Operand
from kernax._operators.fused import terms
from kernax._operators.fused.terms import InUnit, Term

# Each part holds a tile in registers.
_MOST_PARTS = 4


class _Part(eqx.Module):
    kernel: Any
    """It has a `_fused_profile`, and no length scale."""
    unit: Array | None


class _Combination(eqx.Module):
    rule: Elementwise
    parts: list[Any]


class Formula(eqx.Module):
    """Kernel values from the values of the terms. Its leaves are scalars."""

    tree: Any
    is_approximable: bool = eqx.field(static=True)
    """Whether the GPU's fast instructions are accurate enough. Only its exp and sqrt are."""
    bulk: int = eqx.field(static=True)
    """Roughly the tiles of registers that it needs. An accurate cosine or logarithm takes many."""

    def __call__(self, sums: list[Array]) -> Array:
        return _evaluate(self.tree, iter(sums))


def _evaluate(node: Any, sums: Iterator[Array]) -> Array:
    if isinstance(node, _Combination):
        return node.rule._combine(*[_evaluate(part, sums) for part in node.parts])
    argument = next(sums)
    return node.kernel._fused_profile(argument if node.unit is None else argument * node.unit)


def _profiles(kernel: Kernel) -> list[Kernel]:
    """One kernel for each term."""
    if isinstance(kernel, Elementwise):
        return [profile for part in kernel._children for profile in _profiles(part)]
    if isinstance(kernel, Rescaled):
        return [*_profiles(kernel.kernel), Linear()]
    return _profiles(kernel.kernel) if isinstance(kernel, Warped) else [kernel]


def can_fuse(kernel: Kernel) -> bool:
    profiles = _profiles(kernel)
    return len(profiles) <= _MOST_PARTS and all(
        isinstance(profile, Radial | Laplacian | Periodic | DotProduct) for profile in profiles
    )


def can_split(kernel: Kernel) -> bool:
    """Laplacian has no product form, and the root in Matern 1/2 would magnify that form's error."""
    return not any(
        isinstance(profile, Laplacian) or (isinstance(profile, Radial) and profile._is_rough)
        for profile in _profiles(kernel)
    )


def decompose(kernel: Kernel, a: Batch, b: Batch, *, split: bool) -> tuple[Formula, list[Term]]:
    """For encoded rows `a` and columns `b`. The terms are all `Split`, or else all `Exact`."""
    found = []

    def visit(kernel: Kernel, a: Batch, b: Batch) -> Any:
        if isinstance(kernel, Elementwise):
            parts = [visit(*part) for part in zip(kernel._children, a, b, strict=True)]
            return _Combination(_without_parts(kernel), parts)
        if isinstance(kernel, Warped):
            return visit(kernel.kernel, a, b)
        if isinstance(kernel, Rescaled):  # its factors are a linear kernel on one feature
            inner = visit(kernel.kernel, a[0], b[0])
            factors = visit(Linear(), Operand(a[1][:, None]), Operand(b[1][:, None]))
            return _Combination(Product(Linear(), Linear()), [inner, factors])
        kernel = RBF() if isinstance(kernel, Periodic) else kernel
        assert isinstance(kernel, Radial | Laplacian | DotProduct)
        term, unit = _term(kernel, a, b, split)
        found.append(term)
        if isinstance(kernel, Stationary):
            kernel = eqx.tree_at(lambda own: own.lengthscale, kernel, None)
        return _Part(kernel, unit)

    approximable = RBF | Matern | Laplacian | Periodic | Linear | Polynomial
    is_approximable = all(isinstance(profile, approximable) for profile in _profiles(kernel))
    tree = visit(kernel, a, b)
    return Formula(tree, is_approximable, len(found) if is_approximable else _MOST_PARTS), found


def _term(kernel: Radial | Laplacian | DotProduct, a: Batch, b: Batch, split: bool) -> InUnit:
    if isinstance(kernel, DotProduct):
        return terms.split_products(a, b) if split else terms.exact_products(a, b)
    if isinstance(kernel, Laplacian):
        return terms.differences("magnitudes", a, b, kernel._inverse_scale(a))
    arguments = a.raw, b.raw, kernel._inverse_scale(a.raw)
    return terms.split_distances(*arguments) if split else terms.differences("squares", *arguments)


def _without_parts(kernel: Elementwise) -> Elementwise:
    def is_part(node: Any) -> bool:
        return isinstance(node, Kernel) and node is not kernel

    return jax.tree.map(lambda node: None if is_part(node) else node, kernel, is_leaf=is_part)
