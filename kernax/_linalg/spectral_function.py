"""Functions of a symmetric matrix, with a derivative that repeated eigenvalues do not break."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from kernax._linalg.products import dot
from kernax._runtime import lapack


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def of_eigenvalues(fn: Callable[[Array], Array], matrix: Array) -> Array:
    """V fn(values) V'."""
    values, vectors = lapack.eigh(matrix)
    return dot(vectors * fn(values)[None], vectors.T)


@of_eigenvalues.defjvp
def _of_eigenvalues_jvp(fn: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Daleckii and Krein's formula: divided differences of `fn`, in the eigenvectors' basis."""
    values, vectors = lapack.eigh(primals[0])
    mapped, slopes = jax.jvp(fn, (values,), (jnp.ones_like(values),))
    apart = values[:, None] - values[None]
    is_close = jnp.abs(apart) <= jnp.finfo(apart.dtype).eps ** 0.5 * jnp.abs(values)[None]
    quotients = (mapped[:, None] - mapped[None]) / jnp.where(is_close, 1, apart)
    inner = dot(vectors.T, dot((tangents[0] + tangents[0].T) / 2, vectors))
    inner *= jnp.where(is_close, slopes[None], quotients)
    return dot(vectors * mapped[None], vectors.T), dot(vectors, dot(inner, vectors.T))
