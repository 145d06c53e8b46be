"""Turns the arguments of a program into arrays of one type, or says what is wrong with them."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from kernax._data import batches
from kernax._data.arguments import all_finite, as_floats
from kernax._data.sparse import SparseRows
from kernax._linalg.products import Table
from kernax._operators.base import Gram
from kernax._operators.dense import Dense
from kernax._operators.sparse import Sparse
from kernax._runtime.programs import program
from kernax._runtime.tracing import concrete
from kernax.qp._program import Program


def as_given(Q: Any, c: Any, A: Any, b: Any, A_eq: Any, b_eq: Any) -> tuple[Program, Array]:
    """The program, and whether its values are valid, for callers that cannot raise."""
    c = as_floats(c, "c")
    if c.ndim != 1 or c.size == 0:
        raise ValueError(f"c must be a vector, got shape {c.shape}. Use jax.vmap for a batch.")
    Q = Q if isinstance(Q, Gram) else _as_matrix(Q, "Q")
    if Q.shape != (len(c), len(c)) or (isinstance(Q, Gram) and not Q._is_symmetric):
        raise ValueError(
            f"Q has shape {Q.shape} and c has shape {c.shape}. Give Q a row and a column for each "
            "variable; an operator must be on one batch."
        )
    rows = *_as_rows(A, b, ("A", "b"), c), *_as_rows(A_eq, b_eq, ("A_eq", "b_eq"), c)
    given, faults = _in_one_type(Q, c, *rows)
    if (known := concrete(faults)) is not None and known.any():
        name = ("Q", "c", "A", "b", "A_eq", "b_eq")[known.argmax()]
        raise ValueError(
            f"{name} holds NaN{'' if name == 'b' else ' or infinity'}. Replace those entries. "
            "To leave out an inequality, set its entry of b to inf."
        )
    return given, ~jnp.any(faults)


def _as_matrix(matrix: Any, name: str) -> Table:
    if not batches.is_sparse_input(matrix):
        return as_floats(matrix, name)
    if 0 in matrix.shape:
        return jnp.zeros(matrix.shape, jnp.float32)
    return batches.as_batch(matrix, name)


def _as_rows(matrix: Any, bounds: Any, names: tuple[str, str], c: Array) -> tuple[Table, Array]:
    if (matrix is None) != (bounds is None):
        raise TypeError(f"Give both {names[0]} and {names[1]}, or neither.")
    if matrix is not None:
        matrix, bounds = _as_matrix(matrix, names[0]), as_floats(bounds, names[1])
    if matrix is None or matrix.shape == bounds.shape == (0,):
        return jnp.zeros((0, len(c)), c.dtype), jnp.zeros(0, c.dtype)
    if bounds.ndim != 1 or matrix.shape != (len(bounds), len(c)):
        raise ValueError(
            f"{names[0]} has shape {matrix.shape}, {names[1]} has shape {bounds.shape} and c has "
            f"shape {c.shape}. Give {names[0]} a row for each entry of the vector {names[1]}, and "
            "a column for each variable."
        )
    return matrix, bounds


@program
def _in_one_type(Q: Any, *others: Any) -> tuple[Program, Array]:
    dtype = Q.dtype if isinstance(Q, Gram) else batches.dtype_of((Q, others))
    c, A, b, A_eq, b_eq = (part.astype(dtype) for part in others)
    if not isinstance(Q, Gram):
        Q = Q.astype(dtype)
        Q = Sparse(Q) if isinstance(Q, SparseRows) else Dense((Q + Q.T) / 2)
    valid = [all_finite(part) for part in (Q, c, A, jnp.where(jnp.isinf(b), 0, b), A_eq, b_eq)]
    return Program.as_given(Q, c, (A, A_eq), jnp.hstack([b, b_eq])), ~jnp.array(valid)
