"""The rules that make kernels from kernels. Each passes on its parts' fast routes."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from kernax._data.arguments import as_floats, show
from kernax._data.batches import Batch, map_examples
from kernax._data.parametric import leaf
from kernax._data.types import Example
from kernax._kernels.base import Kernel, StagedKernel, as_example
from kernax._kernels.functions import Function, as_kernel

_SUM, _PRODUCT, _POWER, _CALL = range(4)


def add(kernel: Kernel, other: Any) -> Kernel:
    return Sum(kernel, as_kernel(other)) if callable(other) else Shifted(kernel, other)


def multiply(kernel: Kernel, other: Any) -> Kernel:
    return Product(kernel, as_kernel(other)) if callable(other) else Scaled(kernel, other)


def operand(kernel: Kernel, binding: int = _CALL) -> str:
    """The kernel's `repr`, in brackets if an operator that binds this tightly needs them."""
    return f"({kernel!r})" if getattr(kernel, "_binding", _CALL) < binding else repr(kernel)


class _Composite(StagedKernel):
    """It has features if it defines them and its parts have them."""

    @property
    def has_features(self) -> bool:
        return super().has_features and all(part.has_features for part in self._children)

    @property
    def _reads_sparse(self) -> bool:
        return all(part._reads_sparse for part in self._children)


class Elementwise(_Composite):
    """A function of the values of its parts."""

    _binding: ClassVar[int] = _CALL

    @abc.abstractmethod
    def _combine(self, *values: Array) -> Array: ...

    def __call__(self, x: Example, z: Example) -> Array:
        return self._combine(*(as_floats(k(x, z), "The kernel's value") for k in self._children))

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        return tuple(zip(*(k._encode(*sides) for k in self._children), strict=True))

    def _block(self, a: Batch, b: Batch) -> Array:
        parts = zip(self._children, a, b, strict=True)
        return self._combine(*(k._block(x, z) for k, x, z in parts))

    def _diagonal(self, a: Batch) -> Array:
        return self._combine(*(k._diagonal(x) for k, x in zip(self._children, a, strict=True)))


class Sum(Elementwise):
    left: Kernel
    right: Kernel
    _binding: ClassVar[int] = _SUM

    def _combine(self, *values: Array) -> Array:
        return values[0] + values[1]

    def features(self, x: Example) -> Array:
        return jnp.append(self.left.features(x), self.right.features(x))

    def __repr__(self) -> str:
        return f"{self.left!r} + {self.right!r}"


class Product(Elementwise):
    left: Kernel
    right: Kernel
    _binding: ClassVar[int] = _PRODUCT

    def _combine(self, *values: Array) -> Array:
        return values[0] * values[1]

    def __repr__(self) -> str:
        return f"{operand(self.left, _PRODUCT)} * {operand(self.right, _PRODUCT)}"


class _WithConstant(Elementwise):
    kernel: Kernel
    constant: Array = leaf("A kernel's factor or summand", "non-negative")

    def _constant_like(self, value: Array) -> Array:
        return jnp.asarray(self.constant, value.dtype)


class Scaled(_WithConstant):
    _binding: ClassVar[int] = _PRODUCT

    def _combine(self, *values: Array) -> Array:
        return self._constant_like(values[0]) * values[0]

    def features(self, x: Example) -> Array:
        features = self.kernel.features(x)
        return jnp.sqrt(self._constant_like(features)) * features

    def __repr__(self) -> str:
        return f"{show(self.constant)} * {operand(self.kernel, _PRODUCT)}"


class Shifted(_WithConstant):
    _binding: ClassVar[int] = _SUM

    def _combine(self, *values: Array) -> Array:
        return values[0] + self._constant_like(values[0])

    def features(self, x: Example) -> Array:
        features = self.kernel.features(x)
        return jnp.append(features, jnp.sqrt(self._constant_like(features)))

    def __repr__(self) -> str:
        return f"{self.kernel!r} + {show(self.constant)}"


class Power(Elementwise):
    kernel: Kernel
    exponent: int = eqx.field(static=True)
    _binding: ClassVar[int] = _POWER

    def _combine(self, *values: Array) -> Array:
        return values[0] ** self.exponent

    def __repr__(self) -> str:
        return f"{operand(self.kernel)} ** {self.exponent}"


class Exp(Elementwise):
    kernel: Kernel

    def _combine(self, *values: Array) -> Array:
        return jnp.exp(values[0])

    def __repr__(self) -> str:
        return f"{operand(self.kernel)}.exp()"


class Mapped(_Composite):
    """A kernel on a function of each example."""

    kernel: Kernel
    _reads_sparse = False

    @abc.abstractmethod
    def _map(self, x: Any) -> Any: ...

    def __call__(self, x: Example, z: Example) -> Array:
        return self.kernel(self._map(as_example(x)), self._map(as_example(z)))

    def features(self, x: Example) -> Array:
        return self.kernel.features(self._map(as_example(x)))

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        return self.kernel._encode(*(map_examples(self._map, side) for side in sides))

    def _block(self, a: Batch, b: Batch) -> Array:
        return self.kernel._block(a, b)

    def _diagonal(self, a: Batch) -> Array:
        return self.kernel._diagonal(a)


class Warped(Mapped):
    fn: Function = eqx.field(converter=Function)

    def _map(self, x: Any) -> Any:
        return self.fn(x)

    def __repr__(self) -> str:
        return f"{operand(self.kernel)}.warp({self.fn!r})"


class Rescaled(_Composite):
    """factor(x) k(x, z) factor(z). An encoded row carries its factor."""

    kernel: Kernel

    @abc.abstractmethod
    def _factor(self, x: Any) -> Array: ...

    def _factors(self, side: Batch, encoded: Batch) -> Array:
        return map_examples(self._factor, side)

    def __call__(self, x: Example, z: Example) -> Array:
        return self._factor(x) * self.kernel(x, z) * self._factor(z)

    def features(self, x: Example) -> Array:
        return self._factor(x) * self.kernel.features(x)

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        pairs = zip(sides, self.kernel._encode(*sides), strict=True)
        return tuple((encoded, self._factors(side, encoded)) for side, encoded in pairs)

    def _block(self, a: Batch, b: Batch) -> Array:
        return a[1][:, None] * self.kernel._block(a[0], b[0]) * b[1][None]

    def _diagonal(self, a: Batch) -> Array:
        return a[1] * self.kernel._diagonal(a[0]) * a[1]


class Conformal(Rescaled):
    fn: Function = eqx.field(converter=Function)
    _reads_sparse = False

    def _factor(self, x: Any) -> Array:
        factor = as_floats(self.fn(as_example(x)), "The value of conformal's fn")
        if factor.size != 1:
            raise ValueError(
                f"conformal's fn must return a scalar, got shape {factor.shape}. "
                "To map examples to vectors, use warp."
            )
        return factor.reshape(())

    def __repr__(self) -> str:
        return f"{operand(self.kernel)}.conformal({self.fn!r})"


class Normalized(Rescaled):
    def _factor(self, x: Any) -> Array:
        return _inverse_root(as_floats(self.kernel(x, x), "The kernel's value"))

    def _factors(self, side: Batch, encoded: Batch) -> Array:
        return _inverse_root(self.kernel._diagonal(encoded))

    def __repr__(self) -> str:
        return f"{operand(self.kernel)}.normalize()"


def _inverse_root(value: Array) -> Array:
    """1 / sqrt(value), with 0 at 0. An overflow gives NaN, where a plain 0 would hide it."""
    inverse = jnp.where(value == 0, 0, lax.rsqrt(jnp.where(value == 0, 1, value)))
    return jnp.where(jnp.isinf(value), jnp.nan, inverse)
