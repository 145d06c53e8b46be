"""Kernels for a table whose columns differ in kind, or in how much they matter."""

import numbers
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.arguments import as_floats, show
from kernax._data.batches import Batch
from kernax._data.parametric import leaf
from kernax._data.types import Example, KernelLike, Numbers
from kernax._kernels.base import Kernel, as_table
from kernax._kernels.closure import Elementwise, Mapped, operand
from kernax._kernels.functions import as_kernel
from kernax._kernels.stationary import Stationary
from kernax._linalg.distances import featurewise_sums
from kernax._linalg.products import dot


class OnColumns(Mapped):
    columns: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, kernel: Kernel, columns: Any, table: Any) -> "OnColumns":
        if getattr(table, "ndim", 1) == 2 and not hasattr(table, "columns"):
            table = range(table.shape[1])
        names = None if table is None else list(getattr(table, "columns", table))
        if isinstance(columns, slice):
            raise TypeError(f"columns is {columns}. List them, such as range(2).")
        wanted = columns.tolist() if hasattr(columns, "tolist") else columns
        wanted = [wanted] if isinstance(wanted, str | numbers.Integral) else list(wanted)
        if not wanted:
            raise ValueError("columns is empty. Give the index or the name of at least one.")
        if all(isinstance(own, bool | np.bool_) for own in wanted):
            if names is not None and len(names) != len(wanted):
                raise ValueError(f"columns has {len(wanted)} flags. Give {len(names)}, one each.")
            return cls.of(kernel, np.flatnonzero(np.array(wanted)), None)
        return cls(kernel, tuple(_place(own, names) for own in wanted))

    def _map(self, x: Any) -> Array:
        if not hasattr(x, "shape"):
            raise TypeError(f"kernel.on takes the rows of a table, got a {type(x).__name__}.")
        if outside := [k for k in self.columns if not -x.size <= k < x.size]:
            raise ValueError(
                f"The kernel is on column {outside[0]}, and X has {x.size} columns. Count from 0."
            )
        return x.ravel()[np.array(self.columns) % x.size]

    def __repr__(self) -> str:
        return f"{operand(self.kernel)}.on({list(self.columns)})"


def _place(column: Any, names: list[Any] | None) -> int:
    if names is None:
        if not isinstance(column, numbers.Integral):
            raise TypeError(f"To find column {column!r}, give its table too: on(columns, table).")
        return int(column)
    if names.count(column) != 1:
        raise ValueError(
            f"table has {names.count(column)} columns named {column!r}. Use one of {names!r:.200}."
        )
    return names.index(column)


class Projected(Mapped):
    """kernel(x root, z root): a kernel under the metric root root'. `kx.metric.learn` finds one.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two vectors.
        root: A matrix (features, rank), or for a diagonal metric a vector (features,).

    >>> print(f"{kx.Projected(kx.RBF(), [[1.0], [0.0]])([1.0, 5.0], [1.0, -5.0]):.1f}")
    1.0
    """

    kernel: Kernel = eqx.field(converter=as_kernel)
    root: Array = leaf("root", "real", axes=2)

    def __init__(self, kernel: KernelLike, root: Numbers) -> None:
        self.kernel, self.root = kernel, root  # type: ignore[assignment]

    def _map(self, x: Any) -> Array:
        x = as_floats(x, "x").ravel()
        if self.root.shape[:1] != x.shape:
            raise ValueError(
                f"root has shape {self.root.shape}, but the data has {len(x)} features. "
                "Give it a row for each."
            )
        root = self.root.astype(x.dtype)
        return x * root if root.ndim == 1 else dot(x, root)

    def __repr__(self) -> str:
        return f"Projected({self.kernel!r}, root={show(self.root)})"


class Categorical(Stationary):
    """exp(-sum_j [x_j != z_j] / lengthscale), for columns that hold the codes of categories.

    A code that no training row had is as unlike each known one as those are unlike each other.

    Args:
        lengthscale: Above 0: a scalar, or one for each feature, (features,). The larger it is,
            the more alike two categories are.

    >>> print(f"{kx.Categorical(2.0)([3, 1, 7], [3, 0, 9]):.3f}")
    0.368
    """

    _reads_sparse = False

    def __init__(self, lengthscale: Numbers = 1.0) -> None:
        super().__init__(lengthscale)

    def __call__(self, x: Example, z: Example) -> Array:
        return super().__call__(as_floats(x, "x").ravel(), as_floats(z, "z").ravel())

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        return tuple(as_table(side, self) for side in sides)

    def _block(self, a: Array, b: Array) -> Array:
        return jnp.exp(-featurewise_sums(mismatch, a, b, self._inverse_scale(a)))

    def _fused_profile(self, distance: Array) -> Array:
        return jnp.exp(-distance)


def mismatch(x: Array, z: Array, scale: Any) -> Array:
    return jnp.where(x == z, 0.0, scale)


class Mixture(Elementwise):
    """sum_i weights_i kernels_i(x, z), whose weights `kx.tuning.tune` and `kx.gp.fit` can learn.

    It has no features, since their square roots would have no derivative at a weight of 0.

    Args:
        kernels: The parts: each a `Kernel`, or any function k(x, z) of two examples.
        weights: One for each, at least 0. A search leaves a 0 as it is. None gives each the same,
            and a sum of 1.

    Raises:
        ValueError: If there is no kernel, or `weights` has another length.

    >>> float(kx.Mixture([kx.Linear(), kx.RBF()], [2, 3])([2.0], [2.0]))
    11.0
    """

    kernels: tuple[Kernel, ...]
    weights: Array = leaf("weights", "non-negative", axes=1)

    def __init__(self, kernels: Iterable[KernelLike], weights: Numbers | None = None) -> None:
        self.kernels = tuple(map(as_kernel, kernels))
        if not (count := len(self.kernels)):
            raise ValueError("kernels is empty. Give at least one.")
        self.weights = np.full(count, 1 / count) if weights is None else weights  # type: ignore[assignment]

    def __check_init__(self) -> None:
        if self.weights.shape != (len(self.kernels),):
            raise ValueError(
                f"weights has shape {self.weights.shape}. Give one for each of "
                f"{len(self.kernels)} kernels."
            )

    @property
    def _children(self) -> list[Kernel]:
        return list(self.kernels)

    def _combine(self, *values: Array) -> Array:
        terms = [self.weights[k].astype(value.dtype) * value for k, value in enumerate(values)]
        return sum(terms[1:], terms[0])

    def __repr__(self) -> str:
        return f"Mixture({list(self.kernels)}, weights={show(self.weights)})"
