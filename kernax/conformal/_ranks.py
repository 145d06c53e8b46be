"""What the conformal methods share: the rank that a coverage needs, and a model's numbers."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._data.arguments import as_numbers, show
from kernax._runtime.tracing import concrete, is_traced

ROUNDING = 64
"""In eps. A new row may tie with many calibration rows, and rounding must not drop them all."""


def rank_for(coverage: Any, count: int) -> int:
    """With at least this chance, a new score is at most the rank-th smallest of `count`."""
    known = concrete(as_numbers(coverage, "coverage"))
    if known is None or known.shape or not 0 < known < 1:
        raise ValueError(
            "coverage must be one number between 0 and 1 that is known outside jit, such as 0.9, "
            f"got {show(coverage)}."
        )
    share = float(str(known))  # 0.9 in float32 is meant as 0.9
    if (rank := max(math.ceil(round(share * (count + 1), 9)), 1)) > count:
        needed = math.ceil(round(share / (1 - share), 6))
        raise ValueError(
            f"A coverage of {share} needs at least {needed:,} calibration rows, and there are "
            f"{count:,}. Give more rows, or a lower coverage."
        )
    return rank


def finite(values: Any, name: str) -> Any:
    """Floats of their own kind, since narrowing would cost a NumPy model its digits."""
    values = as_numbers(values, name)
    if (known := concrete(values)) is not None and not np.isfinite(known).all():
        raise ValueError(f"{name} holds NaN or infinity. Drop or fill in those rows.")
    return values if jnp.issubdtype(values.dtype, jnp.floating) else values * 1.0


def on_one_side(*arrays: Any) -> tuple[Any, ...]:
    """A namespace and its arrays: NumPy and float64 unless one is traced."""
    if is_traced(arrays):
        return jnp, *map(jnp.asarray, arrays)
    return np, *(np.asarray(array, np.float64) for array in arrays)


def in_order(space: Any, scores: Any) -> Any:
    """Sorted down the rows. A NaN, which only a traced call lets in, spoils its whole column."""
    return space.where(space.isnan(scores).any(0, keepdims=True), np.nan, space.sort(scores, 0))


def around(centre: Any, below: Any, above: Any) -> tuple[Any, Any]:
    """The ends of an interval, rounded outwards, in the kind and the type of `centre`."""
    space, middle, below, above = on_one_side(centre, below, above)
    room = float(jnp.finfo(centre.dtype).eps) * (abs(middle) + ROUNDING * (above - below))
    ends = (end.astype(centre.dtype) for end in (middle + below - room, middle + above + room))
    lower, upper = (
        ends if isinstance(centre, np.ndarray) or space is jnp else map(jax.device_put, ends)
    )
    return lower, upper
