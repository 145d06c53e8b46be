"""Builds Gram matrices and operators from a kernel and data."""

from collections.abc import Hashable
from typing import Any

import equinox as eqx
from jax import Array

from kernax import _batches as batches
from kernax import _device as device
from kernax._arguments import require_finite
from kernax._batches import Batch
from kernax._kernels.base import Kernel
from kernax._kernels.functions import as_kernel, fingerprint
from kernax._operators.base import Gram, matrix_bytes, require_memory
from kernax._operators.dense import Dense
from kernax._operators.factored import Factored, can_factor
from kernax._operators.streamed import Streamed


def gram(kernel: Any, X: Any, Z: Any = None) -> Array:
    """The matrix of k(x, z) for the rows x of `X` and z of `Z`, which defaults to `X`.

    >>> kx.gram(kx.Linear(), [[1, 0], [1, 1]]).tolist()
    [[1.0, 1.0], [1.0, 2.0]]
    """
    return gram_operator(kernel, X, Z, mode="dense").dense()


def gram_operator(
    kernel: Any, X: Any, Z: Any = None, *, mode: str = "auto", mesh: None = None
) -> Gram:
    """`gram(kernel, X, Z)` as an operator, for products `G @ v`, blocks, rows and the diagonal.

    Args:
        mode: "dense" stores the matrix. "streamed" computes it a tile at a time, in bounded
            memory. "factored" stores the kernel's features. "auto" takes "factored" if there
            are features, "dense" if the matrix is small beside free memory, else "streamed".
        mesh: Must be None.

    >>> G = kx.gram_operator(kx.RBF(), jnp.zeros((3000, 2)), mode="streamed")
    >>> float((G @ jnp.ones(3000))[0])
    3000.0
    """
    require_one_device(mesh)
    return build_operator(as_kernel(kernel), as_sides(X, Z), mode)


def require_one_device(mesh: Any) -> None:
    if mesh is not None:
        raise NotImplementedError("mesh must be None: this version runs on one device.")


def as_sides(X: Any, Z: Any) -> tuple[Batch, ...]:
    """One checked batch, or two that fit each other."""
    given = {"X": X} if Z is None or Z is X else {"X": X, "Z": Z}
    sides = tuple(batches.as_batch(batch, name) for name, batch in given.items())
    for name, side in zip(given, sides, strict=True):
        require_finite(side, name)
    if len(sides) == 1:
        return sides
    batches.require_same_examples(sides[0], sides[1], ("X", "Z"))
    return batches.in_one_type(*sides)


def build_operator(
    kernel: Kernel, sides: tuple[Batch, ...], mode: str, *, dense_rows: float = float("inf")
) -> Gram:
    """`dense_rows` is the most rows at which the caller gains from a stored matrix."""
    shape, dtype = (batches.size(sides[0]), batches.size(sides[-1])), batches.dtype_of(sides)
    if mode == "auto":
        room = min(device.tuning().dense_bytes, device.free_bytes() // 4)
        is_small = shape[0] <= dense_rows and matrix_bytes(shape, dtype) <= room
        mode = "factored" if can_factor(kernel, *sides) else "dense" if is_small else "streamed"
    if mode not in ("dense", "streamed", "factored"):
        raise ValueError(f'mode must be "auto", "dense", "streamed" or "factored", got {mode!r}.')
    if mode == "factored" and not can_factor(kernel, *sides):
        raise ValueError(
            f'mode="factored" needs a kernel with features, and on sparse rows kx.Linear(), '
            f'got {kernel!r}. Use mode="auto".'
        )
    if mode == "dense":
        require_memory(shape, dtype)
    return _build(kernel, sides, mode, fingerprint(kernel, batches.example_type(sides[-1])))


@eqx.filter_jit
def _build(kernel: Kernel, sides: tuple[Batch, ...], mode: str, version: Hashable) -> Gram:
    if mode == "factored":
        return Factored.build(kernel, sides)
    streamed = Streamed.build(kernel, sides, version)
    return streamed if mode == "streamed" else Dense(streamed._dense(), streamed)
