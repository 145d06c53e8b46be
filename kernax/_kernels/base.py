"""The `Kernel` class, and the two stages in which a block of kernel values is computed."""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from kernax._data import batches
from kernax._data.arguments import as_floats, whole_number
from kernax._data.batches import Batch
from kernax._data.computed import ComputedRows
from kernax._data.parametric import Parametric, is_built_in
from kernax._data.ragged import Ragged
from kernax._data.sparse import SparseRows
from kernax._data.types import Example, Examples, Names
from kernax._kernels.feature_loops import feature_by_feature
from kernax._linalg.products import Table, at_full_precision
from kernax._linalg.ragged_pairs import ragged_pairs
from kernax._runtime import device


class Kernel(Parametric):
    """A function k(x, z) of two examples, and a pytree whose leaves are its hyperparameters.

    A subclass declares its hyperparameters as fields and writes `__call__`. It may add
    `pairwise`, a faster way to a whole block, and `features`, if it has a finite feature map.

    Kernels combine by `+` and `*`, with each other or with a number of at least 0, and by `**`
    with a positive integer.

    >>> class Cosine(kx.Kernel):
    ...     frequency: jax.Array
    ...     def __call__(self, x, z):
    ...         return jnp.cos(self.frequency * jnp.sum(x - z))
    >>> 2 * Cosine(jnp.array(3.0)) + kx.RBF(0.5) ** 2
    2 * Cosine(frequency=3) + RBF(lengthscale=0.5) ** 2
    """

    __array_ufunc__ = None  # so that NumPy leaves `array * kernel` to `__rmul__`

    @abc.abstractmethod
    def __call__(self, x: Example, z: Example) -> Array:
        """k(x, z) for one pair. For batches, use `gram`.

        Args:
            x: One example, such as a vector (features,).
            z: Another example of the same kind.

        Returns:
            A scalar.
        """

    @at_full_precision()
    def pairwise(self, X: Examples, Z: Examples) -> Array:
        """k(x, z) for every pair of rows of two dense batches. `gram` checks and converts first.

        Args:
            X: The n rows x.
            Z: The m rows z.

        Returns:
            The values, (n, m).
        """

        def value(x: Any, z: Any) -> Array:
            return _scalar(self(x, z))

        one = functools.partial(feature_by_feature, value) if device.tuning().is_cpu else value
        against_all = jax.vmap(jax.vmap(one, (None, 0)), (0, None))
        # XLA may store a whole example for each pair, so count that as the size of an entry.
        floats = 16 * device.tuning().tile_entries
        rows = floats // (batches.size(Z) * max(batches.example_size(Z), 16))
        return batches.map_tiles(lambda tile: against_all(tile, Z), X, rows)

    def features(self, x: Example) -> Array:
        """A vector with k(x, z) = features(x) . features(z), if `has_features`.

        Args:
            x: One example.

        Returns:
            Its features, as a vector.

        Raises:
            TypeError: If the kernel has no finite feature map.
        """
        raise TypeError(f"{self!r} has no finite feature map. Use kx.gram for its values.")

    @property
    def has_features(self) -> bool:
        """Whether `features` is defined."""
        found = inspect.getattr_static(type(self), "features")
        return found is not inspect.getattr_static(Kernel, "features")

    @property
    def valid_by_construction(self) -> bool:
        """Whether every Gram matrix is known to be positive semidefinite.

        It is False for `Sigmoid` and for your own code, which `check_kernel` can test.
        """
        return is_built_in(type(self)) and all(k.valid_by_construction for k in self._children)

    @property
    def _children(self) -> list["Kernel"]:
        fields = (getattr(self, field.name) for field in dataclasses.fields(self))
        return [field for field in fields if isinstance(field, Kernel)]

    @property
    def _domain(self) -> str:
        """What the examples must meet, if anything. For one that does not, k(x, x) is NaN."""
        return " ".join(dict.fromkeys(filter(None, (k._domain for k in self._children))))

    def __add__(self, other: Any) -> "Kernel":
        return _closure().add(self, other)

    def __mul__(self, other: Any) -> "Kernel":
        return _closure().multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, exponent: int) -> "Kernel":
        return _closure().Power(self, whole_number(exponent, "A kernel's exponent"))

    def exp(self) -> "Kernel":
        """exp(k(x, z)).

        Returns:
            A new `Kernel`.
        """
        return _closure().Exp(self)

    def warp(self, fn: Callable[[Example], Example]) -> "Kernel":
        """k(fn(x), fn(z)).

        Args:
            fn: A JAX function of one example. If it is a pytree, such as a network, its arrays
                become leaves of the kernel.

        Returns:
            A new `Kernel`.
        """
        return _closure().Warped(self, fn)

    def on(self, columns: int | str | Iterable[int | str], table: Names | None = None) -> "Kernel":
        """k on some columns of each row. Add or multiply such kernels to treat columns apart.

        Args:
            columns: Their indices from 0, or with `table` their names.
            table: A DataFrame like the data, or the names of all of its columns in order.

        Returns:
            A new `Kernel`. It holds the indices, so later tables must have the same order.

        Raises:
            ValueError: If `table` has no column of such a name.

        >>> kx.RBF().on(["age", "pay"], ["town", "age", "pay"]) * kx.Categorical().on(0)
        RBF(lengthscale=1).on([1, 2]) * Categorical(lengthscale=1).on([0])
        """
        from kernax._kernels.tabular import OnColumns  # it derives from Kernel

        return OnColumns.of(self, columns, table)

    def conformal(self, fn: Callable[[Example], Array]) -> "Kernel":
        """fn(x) k(x, z) fn(z).

        Args:
            fn: A JAX function that gives a scalar for one example.

        Returns:
            A new `Kernel`.
        """
        return _closure().Conformal(self, fn)

    def normalize(self) -> "Kernel":
        """k(x, z) / sqrt(k(x, x) k(z, z)), and 0 where k(x, x) or k(z, z) is 0.

        Returns:
            A new `Kernel`.
        """
        return _closure().Normalized(self)

    # An operator encodes its batches once, and then asks for many blocks of their rows.

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        """Does the work that concerns single rows. The last side is the training data."""
        return sides

    @at_full_precision()
    def _block(self, a: Batch, b: Batch) -> Array:
        """`pairwise`, from encoded rows."""
        if isinstance(a, Ragged) or isinstance(b, Ragged):
            return ragged_pairs(
                self.pairwise, lambda *both: max(map(batches.example_size, both)), a, b
            )
        return self.pairwise(a, b)

    @at_full_precision()
    def _diagonal(self, a: Batch) -> Array:
        """k(x, x) for each encoded row."""
        return batches.map_examples(lambda x: _scalar(self(x, x)), a)

    @at_full_precision()
    def _feature_rows(self, X: Batch) -> Table:
        return batches.map_examples(lambda x: jnp.ravel(self.features(x)), X)

    @property
    def _computed_width(self) -> int:
        """The number of features that `_computed_rows` gives, or 0 if it gives none."""
        return 0

    def _computed_rows(self, X: Batch, build: Callable[..., Any]) -> ComputedRows:
        """The features, unstored. `build(kernel, sides)` makes any operator that they need."""
        raise NotImplementedError

    @property
    def _splits_into_tiles(self) -> bool:
        """Whether encoding a tile of rows costs only its share of encoding them all."""
        return not self._computed_width and all(k._splits_into_tiles for k in self._children)

    @property
    def _is_costly(self) -> bool:
        """Whether rows that only fill a shape would cost more than compiling for another."""
        return any(k._is_costly for k in self._children)

    @property
    def _reads_sparse(self) -> bool:
        """Whether `_encode` takes sparse rows."""
        return False

    _keeps_sparse: ClassVar[bool] = False
    """Whether `_feature_rows` takes sparse rows, without making them dense."""


class StagedKernel(Kernel):
    """A kernel that defines the two stages, and gets `pairwise` and single values from them."""

    def __call__(self, x: Example, z: Example) -> Array:
        return self.pairwise(*jax.tree.map(lambda array: array[None], (x, z)))[0, 0]

    def pairwise(self, X: Examples, Z: Examples) -> Array:
        return self._block(*self._encode(X, Z))


def _closure() -> ModuleType:
    from kernax._kernels import closure  # its classes derive from Kernel

    return closure


def _scalar(value: Any) -> Array:
    if value is None:
        raise TypeError("kernel returned None. End it with `return` and the value of k(x, z).")
    if jnp.shape(value) != ():
        raise ValueError(
            f"kernel must return a scalar for two examples, got shape {jnp.shape(value)}. "
            "Write k(x, z) for one pair, and sum over the features."
        )
    return as_floats(value, "The kernel's value")


def as_table(batch: Batch, kernel: Kernel) -> Table:
    """One flat row of floats for each example."""
    if isinstance(batch, SparseRows):
        return batch
    if isinstance(batch, Ragged):
        raise TypeError(
            f"{type(kernel).__name__} takes arrays, got {batch!r}. Use a kernel from kx.strings "
            "or kx.graphs, or pick a part with kernel.warp(lambda x: x[...])."
        )
    if isinstance(batch, tuple | dict | eqx.Module):
        raise TypeError(
            f"{type(kernel).__name__} takes arrays, got a {type(batch).__name__}. Pick a part with "
            "kernel.warp(lambda x: x[...]), or pass rows as a list or an array."
        )
    table = as_floats(batch, "X")
    return table.reshape(len(table), -1)


def as_dense_table(batch: Batch, kernel: Kernel) -> Array:
    """For a kernel that does not read sparse rows, and so never gets them."""
    return batches.densify(as_table(batch, kernel))


def as_example(x: Example) -> Example:
    """A list is a vector, and no pytree of numbers."""
    return as_floats(x, "x") if isinstance(x, list) else x


def as_vectors(x: Any, z: Any) -> tuple[Array, Array]:
    """Two examples as flat vectors of one float type."""
    x, z = as_floats(x, "x"), as_floats(z, "z")
    if x.shape != z.shape:
        raise ValueError(
            f"x has shape {x.shape} and z has shape {z.shape}. A kernel compares two examples "
            "of one shape; use kx.gram for batches."
        )
    dtype = batches.dtype_of((x, z))
    return x.astype(dtype).ravel(), z.astype(dtype).ravel()
