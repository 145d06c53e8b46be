"""A kernel projected onto the span of some centres."""

from collections.abc import Callable, Hashable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.arguments import hyperparameter, require_finite, whole_number
from kernax._data.batches import Batch
from kernax._data.computed import ComputedRows
from kernax._data.types import KernelLike, Key, Rows
from kernax._kernels.base import Kernel
from kernax._kernels.functions import Unrepeatable, as_kernel, fingerprint
from kernax._kernels.origin import near_origin
from kernax._linalg import blas
from kernax._linalg.pivoted_cholesky import pivoted_cholesky
from kernax._operators.base import require_memory
from kernax._operators.streamed import Streamed
from kernax._runtime import device
from kernax._runtime.derivatives import constant, with_value
from kernax._runtime.float64 import in_float64, joined, narrowed, split, widened
from kernax._runtime.programs import program
from kernax.features._expansion import Builder, CrossRows, Expansion, OnCentres, as_centres

_JITTER_IN_EPS = 8
# Float32 would round a smaller jitter away, and with it the features that it guards.
_LEAST_IN_FLOAT32 = 1e-10
# The jitter harms a fit if it makes up these shares of its penalty and of its objective.
_OF_PENALTY, _OF_OBJECTIVE = 1e-2, 5e-4


class Nystrom(Expansion, OnCentres):
    """k(x, C) (K + jitter trace(K) I)^-1 k(C, z), where K is the Gram matrix of the centres C.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        centres: m rows like the data, which give m features. `uniform` and `pivoted` choose them
            from the data.
        jitter: Keeps near copies among the centres from magnifying rounding. None is 8 eps of the
            data's type, which is 9.5e-7 in float32. If that costs an eager fit accuracy, it takes
            float64's. With a positive one below 1e-10, features are computed in float64.

    Raises:
        ValueError: If `centres` is not finite or is too large for memory, or `jitter` is negative.

    References:
        Williams and Seeger (2001), Using the Nyström method to speed up kernel machines.

    >>> kernel = kx.features.Nystrom(kx.RBF(), [[0.0], [1.0]])
    >>> print(f"{kernel([0.0], [0.5]):.4f} {kx.RBF()([0.0], [0.5]):.4f}")
    0.8825 0.8825
    """

    jitter: float | None = eqx.field(static=True)

    def __init__(self, kernel: KernelLike, centres: Rows, *, jitter: float | None = None) -> None:
        self.kernel = as_kernel(kernel)
        self.centres, self._low = as_centres(self.kernel, centres, "centres")
        require_finite(self.centres, "centres")
        if jitter is not None:
            hyperparameter(jitter, "jitter", "non-negative")
        self.jitter = None if jitter is None else float(jitter)
        count = batches.size(self.centres)
        require_memory((count, 2 * count), batches.dtype_of(self.centres), "Use fewer centres.")

    @classmethod
    def uniform(
        cls,
        kernel: KernelLike,
        X: Rows,
        count: int,
        *,
        key: Key | None = None,
        jitter: float | None = None,
    ) -> Self:
        """With `count` rows of `X` as centres, drawn without replacement.

        Args:
            kernel: A `Kernel`, or any function k(x, z) of two examples.
            X: The n rows to choose from.
            count: The number of centres, from 1 to n.
            key: The random key of the draw. None is `jax.random.key(0)`.
            jitter: As in `Nystrom`.

        Returns:
            A `Nystrom` with `count` features.

        Raises:
            ValueError: If `count` is out of range, or `X` is not finite.
        """
        batch, low, count, key = _checked(kernel, X, count, key)
        rows = jax.random.choice(key, batches.size(batch), (count,), replace=False)
        return cls._on_rows(kernel, batch, low, rows, jitter)

    @classmethod
    def pivoted(
        cls,
        kernel: KernelLike,
        X: Rows,
        count: int,
        *,
        key: Key | None = None,
        jitter: float | None = None,
    ) -> Self:
        """With rows drawn where the centres so far explain least, by randomly pivoted Cholesky.

        It takes O(count^3) time, since it draws from a uniform sample of 16 `count` rows.

        Args:
            kernel: A `Kernel`, or any function k(x, z) of two examples.
            X: The n rows to choose from.
            count: The number of centres, from 1 to n.
            key: The random key of the draw. None is `jax.random.key(0)`.
            jitter: As in `Nystrom`.

        Returns:
            A `Nystrom` with `count` features.

        Raises:
            ValueError: If `count` is out of range, or `X` is not finite.

        References:
            Chen, Epperly, Tropp and Webber (2025), Randomly pivoted Cholesky: practical
                approximation of a kernel matrix with few entry evaluations.
        """
        batch, low, count, key = _checked(kernel, X, count, key)
        near, X, shift = near_origin(as_kernel(kernel), X, is_centred=False)
        X = batch if shift is None else batches.as_batch(X, "X")
        size = min(16 * count, batches.size(X))
        require_memory((2 * count, size), batches.dtype_of(X), "Use Nystrom.uniform.")
        rows = _pivots(near, X, count, size, key, fingerprint(near, batches.example_type(X)))
        return cls._on_rows(kernel, batch, low, rows, jitter)

    @classmethod
    def _on_rows(
        cls, kernel: Any, X: Batch, low: Array | None, rows: Array, jitter: float | None
    ) -> Self:
        own = cls(kernel, batches.own_copy(X, rows), jitter=jitter)
        return own if low is None else own._with(_low=low[rows])

    @property
    def _computed_width(self) -> int:
        return batches.size(self.centres)

    def _computed_rows(self, X: Batch, build: Builder) -> ComputedRows:
        batches.require_same_examples(X, self.centres, ("X", "centres"))
        kernel, X = self._beside(X)
        if kernel._needs_float64:
            return _WideRows(kernel, X, in_float64(_factor_in_two_parts, constant(kernel)))
        return CrossRows(build(kernel.kernel, (X, kernel.centres)), kernel._factor())

    @property
    def _needs_float64(self) -> bool:
        is_fine = 0 < (self.jitter or 0) < _LEAST_IN_FLOAT32
        if not is_fine or batches.dtype_of(self.centres) != np.float32:
            return False
        if not device.tuning().float64:
            raise ValueError(
                f"A jitter of {self.jitter:.1e} needs float64, which this device lacks. "
                "Fit with jitter=1e-6."
            )
        # Work in float64 cannot close over traced values.
        version = fingerprint(self.kernel, batches.example_type(self.centres))
        return not isinstance(version, Unrepeatable)

    def _factor(self) -> Array:
        matrix = Streamed.build(self.kernel, (self.centres,))._dense()
        limits = jnp.finfo(matrix.dtype)
        jitter = _JITTER_IN_EPS * limits.eps if self.jitter is None else self.jitter
        shift = jitter * jnp.trace(matrix) + limits.tiny
        return blas.cholesky(
            (matrix + matrix.T) / 2 + shift * jnp.eye(len(matrix), dtype=matrix.dtype)
        )

    def __repr__(self) -> str:
        return f"Nystrom({self.kernel!r}, {batches.size(self.centres)} centres)"


class _WideRows(ComputedRows):
    """Takes and gives float32, but a product is in float64, since its terms cancel."""

    kernel: Nystrom
    X: Batch
    lower: tuple[Array, Array]

    @property
    def shape(self) -> tuple[int, int]:
        return batches.size(self.X), self.kernel._computed_width

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32)

    def matmul(self, matrix: Array) -> Array:
        return in_float64(_widely, CrossRows.matmul, self, matrix)

    def transposed_matmul(self, matrix: Array) -> Array:
        return in_float64(_widely, CrossRows.transposed_matmul, self, matrix)

    def there_and_back(self, matrix: Array, weights: Array, offset: Array) -> tuple[Array, Array]:
        return in_float64(_widely, CrossRows.there_and_back, self, matrix, weights, offset)

    def take(self, rows: Array) -> Array:
        return _WideRows(self.kernel, batches.take(self.X, rows), self.lower).todense()

    def todense(self) -> Array:
        return in_float64(_widely, CrossRows.todense, self)

    def sample(self) -> Array:
        return in_float64(_widely, CrossRows.sample, self)


def _factor_in_two_parts(kernel: Nystrom) -> tuple[Array, Array]:
    return split(widened(kernel)._factor())


def _widely(method: Callable[..., Any], rows: _WideRows, *arguments: Array) -> Any:
    kernel, X, arguments = widened((rows.kernel, rows.X, arguments))
    # A derivative factorises again, so that its two halves cancel before they are narrowed.
    lower = with_value(joined(*rows.lower), kernel._factor())
    cross = Streamed.build(kernel.kernel, (X, kernel.centres))
    return narrowed(method(CrossRows(cross, lower), *arguments))


def has_default_jitter(kernel: Any) -> bool:
    return isinstance(kernel, Nystrom) and kernel.jitter is None


def with_fine_jitter(kernel: Kernel) -> Kernel:
    """With each default jitter spelt out as that of float64, which then holds for any rows."""

    def refine(node: Any) -> Any:
        return node._with(jitter=_JITTER_IN_EPS * 2.0**-52) if has_default_jitter(node) else node

    return jax.tree.map(refine, kernel, is_leaf=lambda node: isinstance(node, Nystrom))


def is_harmed_by_jitter(kernel: Any, weights: Any, reg: float, objective: Any) -> bool:
    """For the primal weights and the objective of an eager fit in float32."""
    version = fingerprint(kernel, batches.example_type(kernel.centres))
    part, whole = map(float, _penalties(*constant((kernel, weights)), version))
    objective = np.abs(constant(objective)).sum()
    return bool(part > _OF_PENALTY * whole and reg / 2 * part > _OF_OBJECTIVE * objective)


@program
def _penalties(kernel: Nystrom, weights: Array, version: Hashable) -> tuple[Array, Array]:
    """Of the squared norm a' (K + shift I) a, the part that is the jitter's, and all of it."""
    lower = kernel._beside(batches.in_type(kernel.centres, weights.dtype))[0]._factor()
    coef = blas.solve_lower(lower, weights, 1)
    shift = _JITTER_IN_EPS * jnp.finfo(lower.dtype).eps * jnp.sum(lower**2)
    return shift * jnp.sum(coef**2), jnp.sum(weights**2)


def _checked(
    kernel: Any, X: Any, count: Any, key: Array | None
) -> tuple[Batch, Array | None, int, Array]:
    (X, low), count = as_centres(kernel, X, "X"), whole_number(count, "count")
    require_finite(X, "X")
    if count > batches.size(X):
        raise ValueError(f"count is {count}, but X has {batches.size(X)} rows. Use fewer centres.")
    return X, low, count, jax.random.key(0) if key is None else key


@program
def _pivots(
    kernel: Kernel, X: Batch, count: int, size: int, key: Array, version: Hashable
) -> Array:
    sample_key, pivot_key = jax.random.split(key)
    sample = jax.random.choice(sample_key, batches.size(X), (size,), replace=False)
    gram = constant(Streamed.build(kernel, (batches.take(X, sample),), version))
    seed = jax.random.randint(pivot_key, (), 0, 2**30, jnp.int32)
    found = pivoted_cholesky(lambda rows: gram.rows(rows)._dense(), gram._diagonal(), count, seed)
    return sample[found.pivots[:count]]
