"""Noise for choices that need only look random, such as pivots.

JAX's generator takes longer to compile than a small solve, and the host cannot run it.
"""

from typing import Any

import numpy as np
from jax import Array

from kernax._linalg.hashing import scrambled
from kernax._runtime.arrays import xp


def gumbel_noise(seed: Any, count: int, dtype: np.dtype) -> Array:
    """Added to logarithms of weights, it makes the largest a draw in proportion to them."""
    places = xp.arange(count, dtype=np.uint32)
    bits = scrambled(xp.stack([places, xp.full_like(places, seed)], -1))[:, 1]
    return -xp.log(-xp.log(((bits >> 9).astype(dtype) + 0.5) / 2**23))


def in_proportion(sizes: Array, count: int, shift: Any) -> tuple[Array, Array]:
    """Rows drawn in proportion to their sizes, and the number of rows that each stands for.

    They lie at evenly spaced marks along the sum of the sizes, moved by a `shift` from 0 to 1.
    """
    ends = xp.cumsum(sizes)
    marks, spacing = xp.arange(count, dtype=ends.dtype) + shift, ends[-1] / count
    rows = xp.minimum(xp.searchsorted(ends, marks * spacing), len(sizes) - 1)
    return rows, spacing / xp.where(sizes[rows] > 0, sizes[rows], xp.inf)
