"""Random choices from a key, which are the same on the host and in a program, at any size."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._linalg.hashing import scrambled
from kernax._runtime.arrays import either, xp


def as_seed(key: Array | None) -> Any:
    """The words of a key. None means `jax.random.key(0)`."""
    return np.zeros(2, np.uint32) if key is None else jax.random.key_data(key)


def reseeded(seed: Array, numbers: Array) -> Array:
    """One word for each of these numbered draws."""
    return scrambled(scrambled(seed[None]) + numbers.astype(np.uint32)[:, None])[:, 1]


def permutations(words: Array, count: int) -> Array:
    """A row for each word."""
    places = xp.arange(count, dtype=np.uint32)[None]
    bits = scrambled(xp.stack(xp.broadcast_arrays(places, words[:, None]), -1))[..., 1]
    return _argsort(bits).astype(np.int32)


def _stable_argsort(bits: np.ndarray) -> np.ndarray:
    """NumPy sorts plain numbers many times faster than it sorts indices."""
    with_places = bits.astype(np.uint64) << 32 | np.arange(bits.shape[1], dtype=np.uint64)
    return np.sort(with_places) & 2**32 - 1


_argsort = either(_stable_argsort, jnp.argsort)
