"""The two ends of a symmetric operator's spectrum, from a few products."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from kernax._linalg.krylov import norm
from kernax._linalg.products import dot


def spectrum_ends(apply: Callable[[Array], Array], size: int, dtype: Any, steps: int) -> Array:
    """The least and the greatest Ritz value. Both lie within the spectrum, or are 0."""
    steps = min(steps, size)

    def extend(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        basis, projected, vector = carry
        basis, image = basis.at[k].set(vector), apply(vector)
        along = dot(basis, image)
        once = image - dot(along, basis)
        twice = once - dot(dot(basis, once), basis)
        is_new = norm(twice) > 0.5 * norm(once)  # or else only rounding is left
        return basis, projected.at[k].set(along), jnp.where(is_new, twice / norm(twice), 0)

    first = jax.random.normal(jax.random.key(0), (size,), dtype)
    start = jnp.zeros((steps, size), dtype), jnp.zeros((steps, steps), dtype), first / norm(first)
    projected = lax.fori_loop(0, steps, extend, start)[1]
    values = jnp.linalg.eigvalsh(projected + jnp.tril(projected, -1).T)
    return jnp.stack([values[0], values[-1]])
