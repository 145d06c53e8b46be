"""Random choices from a key, which are the same on the host and in a program, at any size."""

from typing import Any

import jax
import numpy as np
from jax import Array

from kernax._arrays import xp
from kernax._linalg.hashing import scrambled


def as_seed(key: Array | None) -> Any:
    """The words of a key. None means `jax.random.key(0)`."""
    return np.zeros(2, np.uint32) if key is None else jax.random.key_data(key)


def reseeded(seed: Array, number: Any) -> Array:
    """One word, for the draw of this number."""
    words = scrambled(seed[None]) + xp.asarray(number).astype(np.uint32)
    return scrambled(words)[0, 1]


def permutation(word: Array, count: int) -> Array:
    places = xp.arange(count, dtype=np.uint32)
    bits = scrambled(xp.stack([places, xp.full_like(places, word)], -1))[:, 1]
    return xp.argsort(bits, stable=True).astype(np.int32)
