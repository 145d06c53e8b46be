"""The feature map of a finite sample."""

import jax.numpy as jnp
from jax import Array, lax

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._data.types import KernelLike, Rows
from kernax._kernels.functions import as_kernel
from kernax._linalg.products import dot
from kernax._linalg.spectral_function import of_eigenvalues
from kernax._operators.base import require_memory
from kernax._operators.build import gram
from kernax._operators.streamed import Streamed
from kernax._runtime import lapack
from kernax._runtime.derivatives import with_value
from kernax._runtime.programs import program
from kernax.features._expansion import OnCentres, as_centres


class Mercer(OnCentres):
    """Row i of `X` has the features sqrt(eigenvalue) eigenvector[i], greatest eigenvalue first.

    Other rows are projected onto the same axes. Eigenvalues that are negative, or lost in rounding,
    give features of 0. So this also repairs an invalid kernel. A derivative holds the axes fixed,
    which leaves that of the kernel's values exact.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n rows of the sample. They give n features, in O(n^3) time.

    Attributes:
        centres: The rows of `X`.
        projection: The matrix, (n, n), with features(x) = k(x, X) @ projection.

    Raises:
        ValueError: If the sample's Gram matrix is too large to decompose in memory.

    >>> kernel = kx.features.Mercer(kx.Linear(), [[3.0, 0.0], [0.0, 2.0]])
    >>> abs(kernel.features([3.0, 0.0])).round(2).tolist()
    [3.0, 0.0]
    """

    projection: Array

    def __init__(self, kernel: KernelLike, X: Rows) -> None:
        self.kernel = as_kernel(kernel)
        self.centres, self._low = as_centres(self.kernel, X, "X")
        count, dtype = batches.size(self.centres), batches.dtype_of(self.centres)
        require_memory((6 * count, count), dtype, "Use a sample of X, or kx.features.Nystrom.")
        self.projection = _projection(gram(self.kernel, self.centres if self._low is None else X))

    def _feature_rows(self, X: Batch) -> Array:
        batches.require_same_examples(X, self.centres, ("X", "the sample"))
        own, X = self._beside(X)
        cross = Streamed.build(own.kernel, (X, own.centres))._dense()
        return dot(cross, self.projection.astype(cross.dtype))

    def __repr__(self) -> str:
        return f"Mercer({self.kernel!r}, {len(self.projection)} rows)"


@program
def _projection(matrix: Array) -> Array:
    def inverse_root(values: Array) -> Array:
        is_kept = values > 8 * jnp.finfo(values.dtype).eps * jnp.max(jnp.abs(values))
        return jnp.where(is_kept, lax.rsqrt(jnp.where(is_kept, values, 1)), 0)

    values, axes = lapack.eigh(lax.stop_gradient(matrix))
    exact = axes * inverse_root(values)[None]
    return with_value(exact, dot(of_eigenvalues(inverse_root, matrix), axes))[:, ::-1]
