"""A table of features that is never in one piece: it is computed as needed, or spread out."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._runtime import device


class ComputedRows(eqx.Module):
    """Products with it take bounded memory. A selection of its rows is a plain array."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype: ...

    @abc.abstractmethod
    def matmul(self, matrix: Array) -> Array: ...

    @abc.abstractmethod
    def transposed_matmul(self, matrix: Array) -> Array: ...

    @abc.abstractmethod
    def take(self, rows: Array) -> Array: ...

    def there_and_back(self, matrix: Array, weights: Array, offset: Array) -> tuple[Array, Array]:
        """v = weights (F matrix - offset), and F' v, for which one pass may be enough."""
        values = weights[:, None] * (self.matmul(matrix) - offset)
        return values, self.transposed_matmul(values)

    def sample(self) -> Array:
        """Rows whose second moments are like those of all rows, for a preconditioner."""
        return self.random_rows(max(4 * self.shape[1], 4096))

    def affordable_rows(self, most: int) -> int:
        """How many rows a preconditioner may use, for the cost of some products with all rows."""
        count, width = self.shape
        return min(most, 512 * count // width, device.tuning().low_rank_floats // (8 * width))

    def random_rows(self, most: int) -> Array:
        count = self.shape[0]
        rows = np.random.default_rng(0).choice(count, min(count, most), replace=False)
        return self.take(jnp.asarray(rows, jnp.int32))

    def select(self, pick: Callable[[Array], Array]) -> Array:
        return self.take(pick(jnp.arange(self.shape[0], dtype=jnp.int32)))

    def todense(self) -> Array:
        return self.select(lambda rows: rows)
