"""Builds Gram matrices and operators from a kernel and data."""

from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from kernax._data import batches
from kernax._data.arguments import require_finite
from kernax._data.batches import Batch
from kernax._data.mesh import adopted, as_mesh
from kernax._data.ragged import Ragged
from kernax._data.sparse import SparseRows
from kernax._data.types import KernelLike, Rows
from kernax._kernels.base import Kernel
from kernax._kernels.functions import Unrepeatable, as_kernel, fingerprint
from kernax._kernels.lookup import Lookup
from kernax._kernels.origin import both_near_origin, near_origin
from kernax._operators.base import Gram, matrix_bytes, require_memory
from kernax._operators.dense import Dense
from kernax._operators.factored import Factored, can_factor
from kernax._operators.fused.formula import can_fuse
from kernax._operators.fused.operator import Fused
from kernax._operators.sharded import Sharded, ShardedRows
from kernax._operators.streamed import Streamed
from kernax._operators.tiles import can_tile
from kernax._runtime import device
from kernax._runtime.arrays import is_on_host
from kernax._runtime.derivatives import constant, with_value
from kernax._runtime.programs import is_local, program, run_on_host, stage, to_device
from kernax._runtime.tracing import concrete, is_traced


def gram(kernel: KernelLike, X: Rows, Z: Rows | None = None) -> Array:
    """The Gram matrix: k(x, z) for every row x of `X` and z of `Z`.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n rows x.
        Z: The m rows z. None means `X`.

    Returns:
        The matrix, (n, m).

    Raises:
        ValueError: If the rows are not finite or differ in shape, or the matrix is too large for
            memory.

    >>> kx.gram(kx.Linear(), [[1, 0], [1, 1]]).tolist()
    [[1.0, 1.0], [1.0, 2.0]]
    """
    return gram_operator(kernel, X, Z, mode="dense").dense()


def gram_operator(
    kernel: KernelLike,
    X: Rows,
    Z: Rows | None = None,
    *,
    mode: str = "auto",
    mesh: Mesh | None = None,
) -> Gram:
    """`gram(kernel, X, Z)` as an operator, for products `G @ v`, blocks, rows and the diagonal.

    Args:
        kernel: A `Kernel`, or any function k(x, z) of two examples.
        X: The n rows x.
        Z: The m rows z. None means `X`.
        mode: "dense" stores the matrix. "streamed" computes it a tile at a time, in bounded
            memory. "fused" does that in one kernel on an NVIDIA GPU. "factored" stores the
            kernel's features. "auto" takes "factored" if there are features that fit, "dense" if
            the matrix is small beside free memory, else "fused" where it can, or "streamed".
        mesh: Devices over which to share out the rows. None means one device.

    Returns:
        A `Gram` of shape (n, m).

    Raises:
        ValueError: If the rows are not finite or differ in shape, or `mode` does not suit the
            kernel, the mesh or the free memory.
        TypeError: If there is a mesh, and the rows are sparse, strings or graphs.

    >>> G = kx.gram_operator(kx.RBF(), jnp.zeros((3000, 2)), mode="streamed")
    >>> float((G @ jnp.ones(3000))[0])
    3000.0
    """
    kernel = as_kernel(kernel)
    if Z is None:
        kernel, X, _ = near_origin(kernel, X, is_centred=False)
    else:  # the last side is the training data
        kernel, Z, X = both_near_origin(kernel, Z, X, ("Z", "X"), is_centred=False)
    sides = _as_sides(X, Z)
    for side, name in zip(sides, "XZ", strict=False):
        require_in_domain(kernel, side, name)
    return build_operator(kernel, sides, mode, mesh=as_mesh(mesh))


def _as_sides(X: Any, Z: Any) -> tuple[Batch, ...]:
    """One checked batch, or two that fit each other."""
    rows = batches.as_batch(X, "X")
    require_finite(rows, "X")
    if Z is None or Z is X:
        return (rows,)
    columns = batches.as_batch(Z, "Z")
    require_finite(columns, "Z")
    batches.require_same_examples(rows, columns, ("X", "Z"))
    return batches.in_one_type(rows, columns)


def require_in_domain(kernel: Kernel, X: Batch, name: str) -> Array | bool:
    """Raises if a row is known to lie outside the kernel's domain. Returns the flag otherwise."""
    if not kernel._domain:
        return True
    diagonal = diagonal_of(kernel, X)
    if (known := concrete(diagonal)) is None:
        return ~jnp.isnan(diagonal).any()
    if (is_outside := np.isnan(known)).any():
        row = is_outside.argmax()
        raise ValueError(f"Row {row} of {name} does not suit the kernel. {kernel._domain}")
    return True


def diagonal_of(kernel: Kernel, X: Batch) -> Array:
    """k(x, x) for each row, with no derivative."""
    (kernel, X), version = constant((kernel, X)), fingerprint(kernel, batches.example_type(X))
    if builds_on_host(kernel, (X,), version):
        return run_on_host(_diagonal, kernel, X, version)
    return constant(_diagonal(kernel, X, version))


@stage
def _diagonal(kernel: Kernel, X: Batch, version: Hashable) -> Array:
    build = Streamed.build_on_host if is_on_host() else Streamed.build
    return build(kernel, (X,), version)._diagonal()


def build_operator(
    kernel: Kernel,
    sides: tuple[Batch, ...],
    mode: str,
    *,
    dense_rows: float = float("inf"),
    needs_matrix: bool = False,
    mesh: Mesh | None = None,
) -> Gram:
    """`dense_rows` is the most rows at which the caller gains from a stored matrix."""
    if mesh is not None:
        require_shareable(sides, mode)
    if mode == "auto":
        mode = _best_mode(kernel, sides, dense_rows, _room(mesh, needs_matrix))
    require_possible(kernel, sides, mode)
    version = fingerprint(kernel, batches.example_type(sides[-1]))
    if mode == "fused" or mesh is not None or not builds_on_host(kernel, sides, version):
        return _build(kernel, adopted(sides, mesh), mode, version, mesh)
    built = to_device(run_on_host(build_on_host, *constant((kernel, sides)), mode, version))
    if is_traced((kernel, sides)):  # under plain `grad` the values must be those without it
        # The tangents must belong to the same encoding, which depends on the host's sample.
        return with_value(built, program(build_on_host)(kernel, sides, mode, version))
    return built


def builds_on_host(kernel: Kernel, sides: tuple[Batch, ...], version: Hashable) -> bool:
    """Whether the operator can come from tiles, and so from programs that fit any size."""
    return (
        kernel._splits_into_tiles
        and can_tile(sides, version)
        and not isinstance(version, Unrepeatable)
        and is_local(constant((kernel, sides)))
    )


def build_on_host(kernel: Kernel, sides: tuple[Batch, ...], mode: str, version: Hashable) -> Gram:
    if mode == "factored":
        return Factored.build_on_host(kernel, sides, version)
    if mode == "dense" and isinstance(kernel, Lookup):
        # A program would depend on the size of its matrix.
        source = Streamed(sides, kernel, batches.dtype_of(sides), version)
        return Dense(kernel.pairwise(sides[0], sides[-1]).astype(source.dtype), source)
    streamed = Streamed.build_on_host(kernel, sides, version)
    return Dense(streamed._dense(), streamed) if mode == "dense" else streamed


def _room(mesh: Mesh | None, needs_matrix: bool) -> int:
    if mesh is not None:
        return 0  # free memory differs between hosts, and they must all choose alike
    return device.free_bytes() // 3 if needs_matrix else device.dense_room()


def _best_mode(kernel: Kernel, sides: tuple[Batch, ...], dense_rows: float, room: int) -> str:
    if isinstance(kernel, Lookup):
        return "dense"
    rows, dtype = batches.size(sides[0]), batches.dtype_of(sides)
    can_be_fused = kernel._computed_width or _is_fusable(kernel, sides)
    otherwise = "fused" if device.tuning().fused and can_be_fused else "streamed"
    if kernel._computed_width:
        is_small = matrix_bytes((rows, kernel._computed_width), dtype) <= room // 4
        return "factored" if is_small else otherwise
    if can_factor(kernel, *sides):
        return "factored"
    is_small = rows <= dense_rows and matrix_bytes((rows, batches.size(sides[-1])), dtype) <= room
    return "dense" if is_small else otherwise


def require_possible(kernel: Kernel, sides: tuple[Batch, ...], mode: str) -> None:
    rows, dtype = batches.size(sides[0]), batches.dtype_of(sides)
    if mode not in ("dense", "streamed", "fused", "factored"):
        raise ValueError(
            f'mode must be "auto", "dense", "streamed", "fused" or "factored", got {mode!r}.'
        )
    if mode == "factored" and not can_factor(kernel, *sides):
        raise ValueError(
            f'mode="factored" needs a kernel with features, and on sparse rows kx.Linear(), '
            f'got {kernel!r}. Use mode="auto".'
        )
    if mode == "fused" and not (kernel._computed_width or _is_fusable(kernel, sides)):
        raise ValueError(
            'mode="fused" needs dense rows, and at most four radial, Laplacian, categorical, '
            f'periodic or dot-product kernels, got {kernel!r}. Use mode="auto".'
        )
    if mode == "dense":
        require_memory((rows, batches.size(sides[-1])), dtype)
    if mode == "factored" and kernel._computed_width:
        require_memory((rows, 2 * kernel._computed_width), dtype)


def require_shareable(sides: tuple[Batch, ...], mode: str) -> None:
    if mode == "dense":
        raise ValueError('With a mesh, mode cannot be "dense". Use mode="auto".')
    if any(isinstance(side, SparseRows) for side in sides):
        raise TypeError("With a mesh, X must be dense. Use X.toarray(), or mesh=None.")
    if any(isinstance(side, Ragged) for side in sides):
        raise TypeError("With a mesh, X cannot hold strings or graphs. Use mesh=None.")


def _is_fusable(kernel: Kernel, sides: tuple[Batch, ...]) -> bool:
    return can_fuse(kernel) and not any(isinstance(side, SparseRows) for side in sides)


@program
def _build(
    kernel: Kernel, sides: tuple[Batch, ...], mode: str, version: Hashable, mesh: Mesh | None
) -> Gram:
    if mode == "dense":
        streamed = Streamed.build(kernel, sides, version)
        return Dense(streamed._dense(), streamed)
    if mode != "factored":
        return unstored(kernel, sides, version=version, mesh=mesh, fuse=mode == "fused")
    factored = Factored.build(kernel, sides)
    if mesh is None:
        return factored
    return Factored(tuple(ShardedRows.build(side, mesh) for side in factored.sides))


def unstored(
    kernel: Kernel,
    sides: tuple[Batch, ...],
    *,
    version: Hashable = None,
    mesh: Mesh | None = None,
    fuse: bool = False,
) -> Gram:
    """The operator that stores neither kernel values nor features. Call it under `jit`."""

    def of_values(kernel: Kernel, sides: tuple[Batch, ...]) -> Gram:
        # Hoisting a closure's traced values hides the kernel's structure.
        is_fused = fuse and not isinstance(version, Unrepeatable) and _is_fusable(kernel, sides)
        local = (Fused if is_fused else Streamed).build(kernel, sides, version)
        return local if mesh is None else Sharded.build(local, mesh)

    if kernel._computed_width:
        return Factored(tuple(kernel._computed_rows(side, of_values) for side in sides))
    return of_values(kernel, sides)
