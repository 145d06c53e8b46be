"""A kernel projected onto the span of some centres."""

from collections.abc import Hashable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from kernax import _batches as batches
from kernax._arguments import hyperparameter, require_finite, whole_number
from kernax._batches import Batch
from kernax._derivatives import constant
from kernax._kernels.base import Kernel
from kernax._kernels.functions import as_kernel, fingerprint
from kernax._linalg.pivoted_cholesky import pivoted_cholesky
from kernax._operators.base import require_memory
from kernax._operators.streamed import Streamed
from kernax._programs import program
from kernax.features._expansion import Builder, CrossRows, Expansion, in_type_of

_JITTER_IN_EPS = 8


class Nystrom(Expansion):
    """k(x, C) (K + jitter trace(K) I)^-1 k(C, z), where K is the Gram matrix of the centres C.

    Args:
        centres: A batch like the data. `uniform` and `pivoted` choose it from the data.
        jitter: Keeps near copies among the centres from magnifying rounding. The default is 8 eps
            of the data's type, which is 9.5e-7 in float32.

    >>> kernel = kx.features.Nystrom(kx.RBF(), [[0.0], [1.0]])
    >>> print(f"{kernel([0.0], [0.5]):.4f} {kx.RBF()([0.0], [0.5]):.4f}")
    0.8825 0.8825
    """

    kernel: Kernel
    centres: Batch
    jitter: float | None = eqx.field(static=True)

    def __init__(self, kernel: Any, centres: Any, *, jitter: float | None = None) -> None:
        self.kernel, self.centres = as_kernel(kernel), batches.as_batch(centres, "centres")
        require_finite(self.centres, "centres")
        if jitter is not None:
            hyperparameter(jitter, "jitter", "non-negative")
        self.jitter = None if jitter is None else float(jitter)
        count = batches.size(self.centres)
        require_memory((count, 2 * count), batches.dtype_of(self.centres), "Use fewer centres.")

    @classmethod
    def uniform(
        cls, kernel: Any, X: Any, count: int, *, key: Array | None = None, **options: Any
    ) -> Self:
        """With `count` rows of `X` as centres, drawn without replacement."""
        X, count, key = _checked(X, count, key)
        rows = jax.random.choice(key, batches.size(X), (count,), replace=False)
        return cls(kernel, batches.own_copy(X, rows), **options)

    @classmethod
    def pivoted(
        cls, kernel: Any, X: Any, count: int, *, key: Array | None = None, **options: Any
    ) -> Self:
        """With rows drawn where the centres so far explain least, by randomly pivoted Cholesky.

        It takes O(count^3) time, since it draws from a uniform sample of 16 `count` rows.
        """
        kernel, (X, count, key) = as_kernel(kernel), _checked(X, count, key)
        size = min(16 * count, batches.size(X))
        require_memory((2 * count, size), batches.dtype_of(X), "Use Nystrom.uniform.")
        rows = _pivots(kernel, X, count, size, key, fingerprint(kernel, batches.example_type(X)))
        return cls(kernel, batches.own_copy(X, rows), **options)

    @property
    def _computed_width(self) -> int:
        return batches.size(self.centres)

    def _computed_rows(self, X: Batch, build: Builder) -> CrossRows:
        batches.require_same_examples(X, self.centres, ("X", "centres"))
        centres = in_type_of(X, self.centres)
        matrix = Streamed.build(self.kernel, (centres,))._dense()
        limits = jnp.finfo(matrix.dtype)
        jitter = _JITTER_IN_EPS * limits.eps if self.jitter is None else self.jitter
        shift = jitter * jnp.trace(matrix) + limits.tiny
        shifted = matrix + shift * jnp.eye(len(matrix), dtype=matrix.dtype)
        return CrossRows(build(self.kernel, (X, centres)), jnp.linalg.cholesky(shifted))

    def __repr__(self) -> str:
        return f"Nystrom({self.kernel!r}, {batches.size(self.centres)} centres)"


def _checked(X: Any, count: Any, key: Array | None) -> tuple[Batch, int, Array]:
    X, count = batches.as_batch(X, "X"), whole_number(count, "count")
    require_finite(X, "X")
    if count > batches.size(X):
        raise ValueError(f"count is {count}, but X has {batches.size(X)} rows. Use fewer centres.")
    return X, count, jax.random.key(0) if key is None else key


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
