"""A kernel as a function of a few matrix products, which is the form that tensor cores take."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from kernax._batches import Batch
from kernax._kernels.base import Kernel
from kernax._kernels.closure import Elementwise, Product, Rescaled, Warped
from kernax._kernels.dot_product import DotProduct, Linear, Polynomial
from kernax._kernels.stationary import RBF, Matern, Periodic, Radial
from kernax._linalg.distances import CENTRAL_NORM, Points
from kernax._linalg.products import Operand, halves, power_of_two, squared_norms

_LARGEST_HALF = 65_504.0
# Each part holds a tile in registers.
_MOST_PARTS = 4


class Term(NamedTuple):
    """`left @ right.T` is the argument of one profile, in a unit that the formula knows."""

    left: Array
    right: Array
    is_accurate: Array
    """False if float16 halves cannot hold this data."""


class _Part(eqx.Module):
    kernel: Radial | DotProduct
    unit: Array | None


class _Combination(eqx.Module):
    rule: Elementwise
    parts: list[Any]


class Formula(eqx.Module):
    """Kernel values from the products of the terms. Its leaves are scalars."""

    tree: Any
    is_approximable: bool = eqx.field(static=True)
    """Whether the GPU's fast instructions are accurate enough. Only its exp and sqrt are."""

    def __call__(self, products: list[Array]) -> Array:
        return _evaluate(self.tree, iter(products))


def _evaluate(node: Any, products: Iterator[Array]) -> Array:
    if isinstance(node, _Combination):
        return node.rule._combine(*[_evaluate(part, products) for part in node.parts])
    product = next(products)
    return node.kernel._fused_profile(product if node.unit is None else product * node.unit)


def can_fuse(kernel: Kernel) -> bool:
    def parts(kernel: Kernel) -> float:
        if isinstance(kernel, Elementwise):
            return sum(map(parts, kernel._parts))
        if isinstance(kernel, Warped | Rescaled):
            return parts(kernel.kernel) + isinstance(kernel, Rescaled)
        is_smooth = isinstance(kernel, Radial) and not kernel._is_rough
        return 1 if is_smooth or isinstance(kernel, DotProduct | Periodic) else float("inf")

    return parts(kernel) <= _MOST_PARTS


def decompose(kernel: Kernel, a: Batch, b: Batch) -> tuple[Formula, list[Term]]:
    """For encoded rows `a` and columns `b`."""
    terms, profiles = [], []

    def visit(kernel: Kernel, a: Batch, b: Batch) -> Any:
        if isinstance(kernel, Elementwise):
            parts = [visit(*part) for part in zip(kernel._parts, a, b, strict=True)]
            return _Combination(_without_parts(kernel), parts)
        if isinstance(kernel, Warped):
            return visit(kernel.kernel, a, b)
        if isinstance(kernel, Rescaled):  # its factors are a linear kernel on one feature
            inner = visit(kernel.kernel, a[0], b[0])
            factors = visit(Linear(), Operand(a[1][:, None]), Operand(b[1][:, None]))
            return _Combination(Product(Linear(), Linear()), [inner, factors])
        kernel = RBF() if isinstance(kernel, Periodic) else kernel
        profiles.append(kernel)
        if isinstance(kernel, Radial):
            terms.append(_distances(a, b, kernel._inverse_scale(a.raw)))
            return _Part(eqx.tree_at(lambda own: own.lengthscale, kernel, None), None)
        assert isinstance(kernel, DotProduct)
        term, unit = _inner_products(a, b)
        terms.append(term)
        return _Part(kernel, unit)

    tree = visit(kernel, a, b)
    is_approximable = all(isinstance(k, RBF | Matern | Linear | Polynomial) for k in profiles)
    return Formula(tree, is_approximable), terms


def _without_parts(kernel: Elementwise) -> Elementwise:
    def is_part(node: Any) -> bool:
        return isinstance(node, Kernel) and node is not kernel

    return jax.tree.map(lambda node: None if is_part(node) else node, kernel, is_leaf=is_part)


def _distances(a: Points, b: Points, inverse_scale: Array) -> Term:
    assert isinstance(a.raw, Array)
    assert isinstance(b.raw, Array)
    centre = jnp.mean(b.raw, 0, keepdims=True)
    x, z = ((raw - centre) * inverse_scale.reshape(1, -1) for raw in (a.raw, b.raw))
    x_norms, z_norms = squared_norms(x)[:, None], squared_norms(z)[:, None]
    left, right = _paired(x, -2 * z)
    left += [*halves(x_norms), jnp.ones((len(x), 2), jnp.float16)]
    right += [jnp.ones((len(z), 2), jnp.float16), *halves(z_norms)]
    # A far point is far from all central ones, so only one side has to be central.
    largest = jnp.stack([jnp.max(x_norms), jnp.max(z_norms)])
    is_accurate = (jnp.min(largest) <= CENTRAL_NORM) & (jnp.max(largest) <= _LARGEST_HALF)
    return Term(jnp.hstack(left), jnp.hstack(right), is_accurate)


def _inner_products(a: Operand, b: Operand) -> tuple[Term, Array]:
    def in_range(side: Operand) -> tuple[Array, Array, Array]:
        assert isinstance(side.rows, Array)
        rows = side.rows if side.unit is None else side.rows * side.unit[:, None]
        sizes = jnp.max(jnp.abs(rows), 1)
        unit = power_of_two(jnp.frexp(jnp.max(sizes))[1] - 15)
        # The low half of a smaller row would underflow.
        is_held = (sizes == 0) | ((sizes >= unit / 8) & (sizes <= _LARGEST_HALF * unit))
        return rows / unit, unit, jnp.all(is_held)

    (x, x_unit, is_x_held), (z, z_unit, is_z_held) = in_range(a), in_range(b)
    left, right = _paired(x, z)
    return Term(jnp.hstack(left), jnp.hstack(right), is_x_held & is_z_held), x_unit * z_unit


def _paired(x: Array, z: Array) -> tuple[list[Array], list[Array]]:
    """The small products come first, because tensor cores truncate their running sum."""
    (x_low, x_high), (z_low, z_high) = halves(x), halves(z)
    return [x_low, x_high, x_high], [z_high, z_low, z_high]
