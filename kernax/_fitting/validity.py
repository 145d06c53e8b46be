"""Whether a kernel is one, and the nearest matrix that is."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from kernax._data import batches
from kernax._data.arguments import as_floats, hyperparameter, require_finite, show, whole_number
from kernax._data.types import KernelLike, Key, Numbers, Rows, Scalar
from kernax._linalg.products import dot
from kernax._linalg.spectral_function import of_eigenvalues
from kernax._operators.base import Gram, require_memory
from kernax._operators.build import gram
from kernax._runtime import lapack
from kernax._runtime.derivatives import constant
from kernax._runtime.programs import program
from kernax._runtime.tracing import concrete


class KernelCheck(eqx.Module):
    """The result of `check_kernel`. It is true if the matrix passed both tests.

    Attributes:
        asymmetry: The greatest |K_ij - K_ji|, relative to sqrt(|K_ii K_jj|).
        lowest_eigenvalue: Of K scaled to a unit diagonal, so that no row hides behind a large one.
        tolerance: How far rounding could take either from 0.
        witness: A unit vector a. If `is_semidefinite` is false, a' K a < 0.
        rows: The rows of X, or of the matrix, that K is made of.
    """

    asymmetry: Array
    lowest_eigenvalue: Array
    tolerance: Array
    witness: Array
    rows: Array

    @property
    def is_symmetric(self) -> Array:
        return self.asymmetry <= self.tolerance

    @property
    def is_semidefinite(self) -> Array:
        return self.lowest_eigenvalue >= -self.tolerance

    @property
    def is_valid(self) -> Array:
        return self.is_symmetric & self.is_semidefinite

    def __bool__(self) -> bool:
        return bool(self.is_valid)

    def __repr__(self) -> str:
        known = concrete(self.is_valid)
        return (
            f"KernelCheck(is_valid={self.is_valid if known is None else known}, "
            f"asymmetry={show(self.asymmetry)}, lowest_eigenvalue={show(self.lowest_eigenvalue)}, "
            f"tolerance={show(self.tolerance)})"
        )


def check_kernel(
    kernel: KernelLike | Gram | Numbers,
    X: Rows | None = None,
    *,
    sample: int = 512,
    key: Key | None = None,
    tol: Scalar | None = None,
) -> KernelCheck:
    """Tests a kernel on rows of `X`, or a whole matrix, for symmetry and semidefiniteness.

    A failure is a proof, and a pass is only evidence.

    Args:
        kernel: A `Kernel` or a function k(x, z). Or, without `X`, a matrix or operator, (n, n).
        X: The rows to test a kernel on. None for a matrix.
        sample: The most rows of `X` to use.
        key: A random key that draws them. None means a fixed seed.
        tol: The asymmetry and the negative eigenvalue to forgive, once K is scaled to a unit
            diagonal. None means eps (128 sqrt(n) + 4 r), for n rows and a spectral radius of r.

    Returns:
        A result that is true if both `is_symmetric` and `is_semidefinite` are. It also holds the
        `asymmetry`, the `lowest_eigenvalue`, the `tolerance`, the indices of the `rows` used, and
        a `witness`: a unit vector a, with a' K a < 0 if K is not semidefinite.

    Raises:
        TypeError: If a kernel comes without `X`, or a matrix with it.
        ValueError: If the matrix is not square, not finite, or too large for memory.

    >>> K = jnp.array([[1.0, 2.0], [2.0, 1.0]])
    >>> check = kx.check_kernel(K)
    >>> print(bool(check), f"{check.witness @ K @ check.witness:.1f}")
    False -1.0
    """
    if callable(kernel) != (X is not None):
        raise TypeError("Give a kernel with the rows X to test it on, or a matrix alone.")
    if X is None:
        matrix = _as_square(kernel, "kernel")
        rows = jnp.arange(len(matrix))
    else:
        X = batches.as_batch(X, "X")
        rows = jnp.arange(batches.size(X))
        if len(rows) > whole_number(sample, "sample"):
            key = jax.random.key(0) if key is None else key
            rows = jnp.sort(jax.random.choice(key, rows, (sample,), replace=False))
        matrix = _as_square(gram(kernel, batches.own_copy(X, rows)), "The kernel's Gram matrix")  # type: ignore[arg-type]
    tol = None if tol is None else hyperparameter(tol, "tol", "non-negative")
    return _check(constant(matrix), rows, tol)


@program
def _check(matrix: Array, rows: Array, tol: Array | None) -> KernelCheck:
    limits, diagonal = jnp.finfo(matrix.dtype), jnp.abs(jnp.diagonal(matrix))
    # In a valid matrix the second bound is never the greater. It serves a diagonal of zeros.
    largest = jnp.maximum(jnp.max(jnp.abs(matrix)), limits.tiny)
    diagonal = jnp.maximum(diagonal / largest, jnp.max((matrix / largest) ** 2, 1))
    scale = jax.lax.rsqrt(jnp.maximum(diagonal, limits.tiny**0.5))
    scaled = scale[:, None] * (matrix / largest) * scale[None]
    values, vectors = lapack.eigh(scaled)
    if tol is None:
        tol = limits.eps * (128 * len(matrix) ** 0.5 + 4 * jnp.max(jnp.abs(values)))
    witness = scale * vectors[:, 0]
    witness /= jnp.sqrt(dot(witness, witness))
    return KernelCheck(jnp.max(jnp.abs(scaled - scaled.T)), values[0], tol, witness, rows)


def clip_eigenvalues(matrix: Gram | Numbers) -> Array:
    """The nearest symmetric semidefinite matrix: negative eigenvalues become 0.

    To repair a kernel for new rows too, use `kx.features.Mercer`.

    Args:
        matrix: A matrix or an operator, (n, n).

    Returns:
        The repaired matrix, (n, n).

    Raises:
        ValueError: If the matrix is not square, not finite, or too large for memory.

    >>> kx.clip_eigenvalues([[1, 2], [2, 1]]).round(2).tolist()
    [[1.5, 1.5], [1.5, 1.5]]
    """
    return _clip(_as_square(matrix, "matrix"))


@program
def _clip(matrix: Array) -> Array:
    clipped = of_eigenvalues(jax.nn.relu, matrix)
    return (clipped + clipped.T) / 2


def _as_square(matrix: Any, name: str) -> Array:
    matrix = matrix.dense() if isinstance(matrix, Gram) else as_floats(matrix, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(
            f"{name} must be square, got shape {matrix.shape}. Use kx.gram(kernel, X)."
        )
    require_finite(matrix, name)
    require_memory((4 * len(matrix), len(matrix)), matrix.dtype, "Use a sample of the rows.")
    return matrix
