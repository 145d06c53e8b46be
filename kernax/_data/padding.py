"""Rounds the number of rows up to a size class, so that near sizes share their programs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._data.sparse import SparseRows
from kernax._runtime.arrays import empty
from kernax._runtime.derivatives import is_eager
from kernax._runtime.programs import is_readable, to_device, to_host
from kernax._runtime.tracing import is_traced


def can_pad(batch: Batch, *others: Any) -> bool:
    """Under `jit` or `vmap` the caller's own program has one shape. So do strings and graphs."""
    can_grow = not is_traced(batch) if isinstance(batch, SparseRows) else batches.is_plain(batch)
    return can_grow and is_eager((batch, others))


def resized(tree: Any, size: int, *, repeats: bool = False) -> Any:
    """The first `size` rows. New ones are 0, or with `repeats` copies of the old ones."""
    if isinstance(tree, SparseRows):
        return tree.repeated(size)
    if tree is None or batches.size(tree) == size:
        return tree

    def on_device(array: Array) -> Array:
        spare = [(0, max(size - len(array), 0))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array[:size], spare, "wrap" if repeats else "constant")

    def on_host(array: np.ndarray) -> np.ndarray:
        result = empty((size, *array.shape[1:]), array.dtype)
        result[: len(array)] = array[:size]
        result[len(array) :] = array[np.arange(size - len(array)) % len(array)] if repeats else 0
        return result

    if not is_readable(tree):
        return jax.tree.map(on_device, tree)
    return to_device(jax.tree.map(on_host, to_host(tree)))
