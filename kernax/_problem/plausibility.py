"""Catches, on a few rows, a user's function that is plainly no kernel."""

from typing import Any

import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._kernels.base import Kernel
from kernax._kernels.functions import has_user_code
from kernax._linalg import blas
from kernax._operators.build import build_operator
from kernax._runtime.arrays import xp
from kernax._runtime.derivatives import constant
from kernax._runtime.programs import check
from kernax._runtime.tracing import concrete, known_false

_ROWS, _ROWS_FOR_SPECTRUM = 16, 128

_FAULTS = (
    "is not symmetric: k(x, z) differs from k(z, x). Use (k(x, z) + k(z, x)) / 2.",
    "looks like a distance: it is 0 for equal rows and larger for others. A kernel is a "
    "similarity, so use exp(-distance).",
)


def require_plausible(kernel: Kernel, X: Batch, is_graph: bool) -> Any:
    """Raises if it is known to be none. Returns a flag for traced callers.

    The weights of a graph may have a diagonal of zeros.
    """
    if kernel.valid_by_construction or not has_user_code(kernel):
        return True
    faults, is_plausible = _faults(_sampled_matrix(kernel, X, _ROWS), is_graph)
    if (known := concrete(faults)) is not None and known.any():
        raise ValueError(f"kernel {kernel!r} {_FAULTS[known.argmax()]}")
    return is_plausible


def require_semidefinite(kernel: Kernel, X: Batch) -> Any:
    """The same for a covariance, which a negative eigenvalue makes meaningless."""
    if kernel.valid_by_construction:
        return True
    is_semidefinite = _is_semidefinite(_sampled_matrix(kernel, X, _ROWS_FOR_SPECTRUM))
    if known_false(is_semidefinite):
        raise ValueError(
            f"kernel {kernel!r} is no covariance: its Gram matrix on X has a negative eigenvalue. "
            "Use a valid kernel, and see kx.check_kernel."
        )
    return is_semidefinite


def _sampled_matrix(kernel: Kernel, X: Batch, count: int) -> Array:
    kernel, X = constant((kernel, X))
    rows = np.linspace(0, batches.size(X) - 1, count).astype(np.int32)
    return constant(build_operator(kernel, (batches.sample(X, rows),), "dense").dense())


@check
def _is_semidefinite(K: Array) -> Array:
    """An overflow passes, since what follows names that cause."""
    values = blas.eigenvalues(xp.where(xp.all(xp.isfinite(K)), K, 0))
    return values[0] >= -3e-5 * values[-1]


@check
def _faults(K: Array, is_graph: bool) -> tuple[Array, Array]:
    sizes, largest = xp.abs(K), xp.max(xp.abs(K))
    is_asymmetric = xp.any(xp.abs(K - K.T) > 1e-2 * (sizes + sizes.T) + 1e-4 * largest)
    # A root turns the rounding of a zero distance into about 1e-3 of the others.
    is_distance = xp.all(xp.diagonal(sizes) < 3e-3 * largest) & (xp.min(K) > -3e-3 * largest)
    faults = xp.array([is_asymmetric, is_distance & (not is_graph)])
    return faults, ~xp.any(faults)
