"""Batches of examples: an array, sparse or ragged rows, or a pytree of arrays with rows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax
from jax.experimental.sparse import BCOO, BCSR

from kernax._data.arguments import (
    as_floats,
    as_numbers,
    float_type,
    require_indexable,
    rounding_in_columns,
)
from kernax._data.computed import ComputedRows
from kernax._data.ragged import Indexed, Ragged, is_padded, padded_parts
from kernax._data.sparse import SparseRows
from kernax._runtime.arrays import xp
from kernax._runtime.programs import check, is_readable, to_device, to_host
from kernax._runtime.status import warn_caller
from kernax._runtime.tracing import ceil_divide, even_size, is_traced

Batch = Any

DENSE_TILE_FLOATS = 2**22
"""Floats of a sparse batch that may be dense at one time."""


def as_batch(X: Any, name: str) -> Batch:
    """A checked copy of `X` on the device.

    A table becomes floats. The leaves of a pytree keep their kind, since integers there are
    tokens and lengths.
    """
    if isinstance(X, SparseRows | Ragged):
        return X
    is_sparse = is_sparse_input(X)
    if isinstance(X, tuple | dict | eqx.Module) and not is_sparse:  # SciPy's DOK is a dict
        return _as_structure(X, name)
    X = X if is_sparse else as_numbers(X, name)
    if X.ndim < 2 or (is_sparse and X.ndim > 2):
        raise ValueError(
            f"{name} must have shape (rows, features), got {X.shape}. Use {name}.reshape(-1, 1) "
            f"for one feature, or {name}.reshape(1, -1) for one row."
        )
    if 0 in X.shape:
        raise ValueError(f"{name} is empty, with shape {X.shape}. Give it a row and a feature.")
    require_indexable(X.shape[0], "rows", name, "Use fewer.")
    require_indexable(X.shape[1], "columns", name, "Drop the empty ones, or hash them into fewer.")
    if isinstance(X, BCOO | BCSR):
        return SparseRows.from_bcoo(X.to_bcoo() if isinstance(X, BCSR) else X, name)
    return SparseRows.from_scipy(X, name) if is_sparse else _as_table(X, name)


def _as_table(values: Any, name: str) -> Array:
    """Warns of a column, such as a time stamp, whose differences float32 would round away."""
    columns = rounding_in_columns(values)
    if columns is not None and (is_lost := columns.rounding > 1e-4 * columns.range).any():
        warn_caller(
            f"Column {is_lost.argmax()} of {name} varies by too little beside its size, so "
            "float32 loses the differences. Subtract its mean first, or enable x64."
        )
    return as_floats(values, name)


def is_sparse_input(value: Any) -> bool:
    return scipy.sparse.issparse(value) or isinstance(value, BCOO | BCSR)


def is_dense_input(value: Any) -> bool:
    return not (is_sparse_input(value) or isinstance(value, tuple | dict | eqx.Module))


def _as_structure(X: Any, name: str) -> Batch:
    def convert(leaf: Any) -> Any:
        if _is_ragged(leaf):
            return leaf
        if is_sparse_input(leaf):
            raise TypeError(f"{name} has a sparse part. Pass one sparse matrix, or dense parts.")
        leaf = as_numbers(leaf, name)
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            return _as_table(leaf, name) if leaf.ndim else as_floats(leaf, name)
        if leaf.dtype == bool:
            return leaf if isinstance(leaf, Array) else jax.device_put(leaf.copy())
        wide = jax.dtypes.canonicalize_dtype(np.int32 if leaf.dtype.itemsize < 4 else leaf.dtype)
        if isinstance(leaf, np.ndarray) and np.any(leaf.astype(wide) != leaf):
            raise ValueError(f"{name} has integers beyond {wide}. Renumber them, or enable x64.")
        return leaf.astype(wide) if isinstance(leaf, Array) else jax.device_put(leaf.astype(wide))

    X = jax.tree.map(convert, X, is_leaf=lambda node: isinstance(node, list | BCOO | BCSR | Ragged))
    parts = jax.tree.leaves(X, is_leaf=_is_ragged)
    shapes = [part.shape for part in parts]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise ValueError(
            f"The parts of {name} must share a non-empty leading axis, got shapes {shapes}. "
            "A tuple holds the parts of a batch; use a list or an array for rows."
        )
    return next((_as_one_ragged(X, part) for part in parts if _is_ragged(part)), X)


def _as_one_ragged(X: Any, lead: Ragged) -> Ragged:
    """The other parts join the classes of `lead`."""
    order = jnp.arange(len(lead), dtype=jnp.int32)
    rows = jnp.zeros(lead.items, jnp.int32).at[lead.members].set(order)

    def joined(own: Any, rows: Array) -> Any:
        return jax.tree.map(
            lambda part: own if part is lead else densify(take(part, rows)), X, is_leaf=_is_ragged
        )

    return Ragged(lead.members, tuple(map(joined, lead.classes, lead.by_class(rows))))


def require_same_examples(X: Batch, Z: Batch, names: tuple[str, str]) -> None:
    def described(batch: Batch, rows: tuple[int, ...]) -> Any:
        return jax.tree.map(
            lambda part: part.kind if is_padded(part) else (*rows, *part.shape),
            example_type(batch),
            is_leaf=is_padded,
        )

    if described(X, ()) != described(Z, ()):
        found = [described(batch, (size(batch),)) for batch in (X, Z)]
        first, second = (f if isinstance(f, str) else f"shape {f}" for f in found)
        raise ValueError(
            f"{names[0]} has {first} and {names[1]} has {second}. They must agree on all axes but "
            "the first: give both the same features, or encode them alike."
        )


def in_one_type(X: Batch, Z: Batch) -> tuple[Batch, Batch]:
    return in_type((X, Z), dtype_of((X, Z)))


def in_type(batch: Batch, dtype: np.dtype) -> Batch:
    def cast(leaf: Array) -> Array:
        is_other_float = leaf.dtype != dtype and jnp.issubdtype(leaf.dtype, jnp.floating)
        return as_floats(leaf, "X", dtype) if is_other_float else leaf

    return jax.tree.map(cast, batch)


def _is_sparse(node: Any) -> bool:
    return isinstance(node, SparseRows)


def _is_ragged(node: Any) -> bool:
    return isinstance(node, Ragged)


def _is_table(node: Any) -> bool:
    return isinstance(node, SparseRows | ComputedRows | Indexed)


def is_plain(batch: Any) -> bool:
    """Whether every leaf is an array with a row for each example."""
    return not any(map(_is_table, jax.tree.leaves(batch, is_leaf=_is_table)))


def dtype_of(batch: Batch) -> np.dtype:
    types = [leaf.dtype for leaf in jax.tree.leaves(batch)]
    floats = [dtype for dtype in types if jnp.issubdtype(dtype, jnp.floating)]
    return np.result_type(*floats) if floats else float_type()


def size(batch: Batch) -> int:
    return int(jax.tree.leaves(batch, is_leaf=_is_table)[0].shape[0])


def example_size(batch: Batch) -> int:
    """The numbers in one example, were it dense."""
    parts = jax.tree.leaves(batch.classes[-1] if _is_ragged(batch) else batch, is_leaf=_is_sparse)
    return sum(math.prod(part.shape[1:]) for part in parts)


def rows_at_once(width: int) -> int:
    """Of a table that is made dense a tile at a time."""
    return max(DENSE_TILE_FLOATS // width, 256)


def example_types(batch: Batch) -> list[Any]:
    return [example_type(part) for part in (batch.classes if _is_ragged(batch) else [batch])]


def example_type(batch: Batch) -> Any:
    batch = batch.classes[0] if _is_ragged(batch) else batch
    return jax.tree.map(
        lambda part: jax.ShapeDtypeStruct(part.shape[1:], part.dtype), batch, is_leaf=_is_sparse
    )


def densify(batch: Batch) -> Batch:
    return batch.todense() if _is_table(batch) else batch


def _select(batch: Batch, pick: Callable[[Array], Array]) -> Batch:
    return jax.tree.map(
        lambda part: part.select(pick) if _is_table(part) else pick(part), batch, is_leaf=_is_table
    )


def take(batch: Batch, rows: Array) -> Batch:
    return _select(batch, lambda array: array[rows])


def sample(batch: Batch, rows: Any) -> Batch:
    """`take` for known rows, by the host if it can, since a gather on the device would compile."""
    is_near = is_plain(batch) and is_readable(batch)
    return to_device(take(to_host(batch), rows)) if is_near else take(batch, rows)


def own_copy(batch: Batch, rows: Any) -> Batch:
    """`take`, but outside `jit` the result does not keep the other rows' storage alive."""
    chosen = take(batch, rows)
    if is_traced(chosen):
        return chosen
    if _is_sparse(chosen):
        return SparseRows.from_scipy(chosen.to_scipy(), "X")
    return chosen[:] if _is_ragged(chosen) else chosen


def concatenate(X: Batch, Z: Batch) -> Batch:
    """The rows of both. Those of a ragged `Z` join the widest class of `X`."""
    if _is_sparse(X):
        more = Z.to_scipy() if _is_sparse(Z) else scipy.sparse.csr_array(np.asarray(Z))
        return SparseRows.from_scipy(scipy.sparse.vstack([X.to_scipy(), more]), "X")
    if not _is_ragged(X):
        return jax.tree.map(concatenate_arrays, X, densify(Z))
    parts = X.classes[-1], densify(Z)
    widest = Ragged(jnp.arange(sum(map(size, parts))), parts).todense()
    members = jnp.append(X.members, X.items + jnp.arange(size(Z), dtype=jnp.int32))
    return Ragged(members, (*X.classes[:-1], widest))


@check
def concatenate_arrays(*parts: Array) -> Array:
    return xp.concatenate(parts)


def cut(batch: Batch, start: int, stop: int) -> Batch:
    return _select(batch, lambda array: array[start:stop])


def map_examples(fn: Callable[[Any], Any], batch: Batch) -> Batch:
    """`vmap`. Ragged rows stay ragged unless the results all have one shape."""
    if not _is_ragged(batch):
        return jax.vmap(fn)(batch)
    results = tuple(map(jax.vmap(fn), batch.classes))
    first, *others = map(example_type, results)
    if padded_parts(results) or any(other != first for other in others):
        return Ragged(batch.members, results)
    return batch.gather(results)


def map_tiles(fn: Callable[[Batch], Any], batch: Batch, rows: int) -> Any:
    """`fn(batch)` for a function that treats rows separately, at most `rows` at a time.

    A derivative recomputes each tile, and so needs no more memory than the value.
    """
    count = size(batch)
    if count <= rows:
        return fn(batch)
    rows = even_size(count, rows)

    @jax.checkpoint
    def tile(start: Array) -> Array:
        return fn(_select(batch, lambda array: lax.dynamic_slice_in_dim(array, start, rows)))

    def write(out: Any, start: Array) -> tuple[Any, None]:
        put = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(put, out, tile(start)), None

    # The last tile overlaps the one before it, which saves a padded copy of the batch.
    starts = jnp.minimum(jnp.arange(ceil_divide(count, rows)) * rows, count - rows)
    result = jax.eval_shape(tile, starts[0])
    zeros = jax.tree.map(lambda part: jnp.zeros((count, *part.shape[1:]), part.dtype), result)
    return lax.scan(write, zeros, starts)[0]


def map_dense_tiles(fn: Callable[[Batch], Array], batch: Batch) -> Array:
    """`fn(batch)` for a function that cannot read sparse rows."""
    if not _is_sparse(batch):
        return fn(batch)
    return map_tiles(lambda tile: fn(tile.todense()), batch, DENSE_TILE_FLOATS // batch.width)
