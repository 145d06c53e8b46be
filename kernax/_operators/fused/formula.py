"""A kernel as a function of a few terms, each of which is a sum over the features."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from kernax._data.batches import Batch
from kernax._kernels.base import Kernel
from kernax._kernels.closure import Elementwise, Mapped, Product, Rescaled
from kernax._kernels.dot_product import DotProduct, Linear, OfProducts, Polynomial
from kernax._kernels.stationary import RBF, Laplacian, Matern, Periodic, Radial, Stationary
from kernax._kernels.tabular import Categorical, Mixture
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
    rule: Elementwise | OfProducts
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


class _Exactly(DotProduct):
    """A product for a formula that would magnify the error of the GPU's fast instructions."""

    def _profile(self, product: Array) -> Array:
        return product


def _evaluate(node: Any, sums: Iterator[Array]) -> Array:
    if isinstance(node, _Combination):
        return node.rule._combine(*[_evaluate(part, sums) for part in node.parts])
    argument = next(sums)
    return node.kernel._fused_profile(argument if node.unit is None else argument * node.unit)


def _profiles(kernel: Kernel) -> list[Kernel]:
    """One kernel for each term."""
    if isinstance(kernel, Elementwise):
        return [profile for part in kernel._children for profile in _profiles(part)]
    if isinstance(kernel, OfProducts):
        return [_Exactly()] * 3
    if isinstance(kernel, Rescaled):
        return [*_profiles(kernel.kernel), Linear()]
    return _profiles(kernel.kernel) if isinstance(kernel, Mapped) else [kernel]


def can_fuse(kernel: Kernel) -> bool:
    profiles, kinds = _profiles(kernel), Radial | Laplacian | Categorical | Periodic | DotProduct
    return len(profiles) <= _MOST_PARTS and all(isinstance(own, kinds) for own in profiles)


def can_split(kernel: Kernel) -> bool:
    """Some have no product form, and the root in a rough kernel would magnify that form's error."""
    return not any(
        isinstance(profile, Laplacian | Categorical | _Exactly)
        or (isinstance(profile, Radial) and profile._is_rough)
        for profile in _profiles(kernel)
    )


def decompose(kernel: Kernel, a: Batch, b: Batch, *, split: bool) -> tuple[Formula, list[Term]]:
    """For encoded rows `a` and columns `b`. The terms are all `Split`, or else all `Exact`."""
    found = []

    def visit(kernel: Kernel, a: Batch, b: Batch) -> Any:
        if isinstance(kernel, Elementwise):
            parts = [visit(*part) for part in zip(kernel._children, a, b, strict=True)]
            return _Combination(_without_parts(kernel), parts)
        if isinstance(kernel, Mapped):
            return visit(kernel.kernel, a, b)
        if isinstance(kernel, OfProducts):  # a norm is its product with 1
            (x, x_ones), (z, z_ones) = (
                (Operand(n[:, None]), Operand(jnp.ones_like(n)[:, None])) for _, n in (a, b)
            )
            pairs = (a[0], b[0]), (x, z_ones), (x_ones, z)
            return _Combination(kernel, [visit(Linear(), *pair) for pair in pairs])
        if isinstance(kernel, Rescaled):  # its factors are a linear kernel on one feature
            inner = visit(kernel.kernel, a[0], b[0])
            factors = visit(Linear(), Operand(a[1][:, None]), Operand(b[1][:, None]))
            return _Combination(Product(Linear(), Linear()), [inner, factors])
        kernel = RBF() if isinstance(kernel, Periodic) else kernel
        assert isinstance(kernel, Radial | Laplacian | Categorical | DotProduct)
        term, unit = _term(kernel, a, b, split)
        found.append(term)
        if isinstance(kernel, Stationary):
            kernel = eqx.tree_at(lambda own: own.lengthscale, kernel, None)
        return _Part(kernel, unit)

    approximable = RBF | Matern | Laplacian | Categorical | Periodic | Linear | Polynomial
    is_approximable = all(isinstance(profile, approximable) for profile in _profiles(kernel))
    tree = visit(kernel, a, b)
    return Formula(tree, is_approximable, len(found) if is_approximable else _MOST_PARTS), found


def _term(kernel: Stationary | DotProduct, a: Batch, b: Batch, split: bool) -> InUnit:
    if isinstance(kernel, DotProduct):
        return terms.split_products(a, b) if split else terms.exact_products(a, b)
    if isinstance(kernel, Categorical):
        scales = jnp.broadcast_to(kernel._inverse_scale(a), a.shape[1:])
        return terms.Exact(a, b, scales, "mismatches"), None
    if isinstance(kernel, Laplacian):
        return terms.differences("magnitudes", a, b, kernel._inverse_scale(a))
    arguments = a.raw, b.raw, kernel._inverse_scale(a.raw)
    return terms.split_distances(*arguments) if split else terms.differences("squares", *arguments)


def _without_parts(kernel: Elementwise) -> Elementwise:
    if isinstance(kernel, Mixture):
        kernel = eqx.tree_at(lambda own: own.weights, kernel, list(kernel.weights))

    def is_part(node: Any) -> bool:
        return isinstance(node, Kernel) and node is not kernel

    return jax.tree.map(lambda node: None if is_part(node) else node, kernel, is_leaf=is_part)
