"""Dense products, factors and solves: by XLA if traced, and on the host by SciPy's BLAS.

NumPy has a BLAS of its own, whose idle threads would hold up SciPy's. It gets only tiny products.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array, lax
from threadpoolctl import ThreadpoolController

from kernax._runtime import lapack
from kernax._runtime.arrays import either, xp

# Counts of multiplications. Below the second, threads lose more by waiting than they gain.
_TINY, _FEW = 2**17, 2**29
UNCACHED = 2**24
"""The entries of a matrix whose products wait for the memory."""


class _OneThread:
    """Holds BLAS to one thread while any caller is inside."""

    def __init__(self) -> None:
        self.lock, self.callers, self.counts = threading.Lock(), 0, [0]

    @functools.cached_property
    def libraries(self) -> list[Any]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.callers:
                self.counts = [library.num_threads for library in self.libraries]
                self._set([1] * len(self.counts))
            self.callers += 1
        try:
            yield
        finally:
            with self.lock:
                self.callers -= 1
                if not self.callers:
                    self._set(self.counts)

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(self.libraries, counts, strict=True):
            library.set_num_threads(count)


one_thread = _OneThread()


def _call(name: str, work: float, *arguments: Any, **options: Any) -> Any:
    """A routine of BLAS or LAPACK, in the type of its last argument."""
    library = scipy.linalg.lapack if name in ("potrf", "potri") else scipy.linalg.blas
    routine = getattr(library, ("s" if arguments[-1].dtype == np.float32 else "d") + name)
    with one_thread() if _TINY < work < _FEW else contextlib.nullcontext():
        return routine(*arguments, **options)


def _by_columns(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """The matrix or its transpose, whichever BLAS reads without a copy."""
    return (matrix, False) if matrix.flags.f_contiguous else (matrix.T, True)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    work = a.size * b.size // max(len(b), 1)
    if work <= _TINY or a.ndim == b.ndim == 1 or a.dtype != b.dtype:
        return a @ b
    if b.ndim == 1 or a.ndim == 1:
        stored, is_transposed = _by_columns(a if b.ndim == 1 else b.T)
        # Each entry is read for one multiplication, which makes that dearer.
        return _call("gemv", 128 * work, 1.0, stored, b if b.ndim == 1 else a, trans=is_transposed)
    if b.shape[1] == 1:
        return _dot(a, b[:, 0])[:, None]
    if len(a) == 1:
        return _dot(a[0], b)[None]
    (left, flips_left), (right, flips_right) = _by_columns(b.T), _by_columns(a.T)
    return _call("gemm", work, 1.0, left, right, trans_a=flips_left, trans_b=flips_right).T


dot = either(_dot, functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST))


def _symmetric_dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if b.shape[1] > 1 or a.size < UNCACHED or a.dtype != b.dtype:
        return _dot(a, b)
    return _call("symv", 128 * a.size, 1.0, _by_columns(a)[0], b[:, 0])[:, None]


symmetric_dot = either(_symmetric_dot, dot)
"""`dot` of a symmetric matrix with columns. The host reads only half of a large one."""


def _row_products(rows: np.ndarray) -> np.ndarray:
    stored, is_transposed = _by_columns(rows)
    return _call("syrk", len(rows) * rows.size / 2, 1.0, stored, trans=is_transposed, lower=True)


row_products = either(_row_products, lambda rows: dot(rows, rows.T))
"""`rows @ rows.T`, of which only the lower triangle is sure to be there."""


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    factor, failure = _call("potrf", len(matrix) ** 3 / 3, matrix, lower=True, overwrite_a=True)
    return factor * np.nan if failure else factor


cholesky = either(_cholesky, lapack.cholesky)
"""The lower factor, from the lower triangle, or NaN. The host may overwrite the argument."""


def _solve_lower(lower: np.ndarray, matrix: np.ndarray, trans: int = 0) -> np.ndarray:
    matrix = matrix.astype(lower.dtype, copy=False)
    if matrix.size == len(matrix):
        solved = _call("trsv", 0, lower, matrix.ravel(), lower=True, trans=trans)
        return solved.reshape(matrix.shape)
    work = len(lower) * matrix.size  # from the right, since the rows are contiguous
    return _call("trsm", work, 1.0, lower, matrix.T, side=1, lower=True, trans_a=not trans).T


solve_lower = either(_solve_lower, lapack.solve_lower)


def solve_factored(lower: Array, matrix: Array) -> Array:
    """The product with the inverse of lower lower'."""
    return solve_lower(lower, solve_lower(lower, matrix), trans=1)


def log_determinant(lower: Array) -> Array:
    """That of lower lower'."""
    return 2 * xp.sum(xp.log(xp.diagonal(lower)))


def _invert_factored(lower: np.ndarray) -> np.ndarray:
    return _call("potri", len(lower) ** 3, lower, lower=True, overwrite_c=True)[0]


invert_factored = either(
    _invert_factored, lambda lower: solve_factored(lower, jnp.eye(len(lower), dtype=lower.dtype))
)
"""The inverse of lower lower'. The host writes only its lower triangle, over the argument."""


def _inverse(matrix: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return matrix * np.nan


inverse = either(_inverse, lapack.inverse)
eigenvalues = either(np.linalg.eigvalsh, lapack.eigenvalues)
