"""Rows in equal shares over the devices of a mesh. Vectors stay whole on every device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from kernax._data import batches
from kernax._data.batches import Batch

AXIS = "kernax_rows"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()


def as_mesh(mesh: Any) -> Mesh | None:
    """All of a mesh's devices along one axis."""
    if mesh is None:
        return None
    if not isinstance(mesh, Mesh):
        raise TypeError(
            "mesh must be None or a jax.sharding.Mesh, such as "
            f'jax.make_mesh((jax.device_count(),), ("rows",)), got {mesh!r}.'
        )
    return Mesh(mesh.devices.ravel(), (AXIS,))


def adopted(tree: Any, mesh: Mesh | None) -> Any:
    """Arrays that the caller has sharded, on this view of the same devices.

    `jax.make_mesh` puts shardings into types, where every later operation would have to state one.
    """
    if mesh is None:
        return tree

    def adopt(leaf: Any) -> Any:
        if not isinstance(leaf, Array) or not jax.typeof(leaf).sharding.mesh.explicit_axes:
            return leaf
        is_split = leaf.ndim > 0 and len(leaf) % mesh.size == 0
        return jax.device_put(leaf, NamedSharding(mesh, SPLIT if is_split else WHOLE))

    return jax.tree.map(adopt, tree)


def share_out(batch: Batch, mesh: Mesh) -> Batch:
    """Copies of the last row fill the last share. They must get a weight of 0."""

    def place(leaf: Array) -> Array:
        padded = _to_shares(leaf, mesh.size, "edge")
        return lax.with_sharding_constraint(padded, NamedSharding(mesh, SPLIT))

    return jax.tree.map(place, batch)


def whole(tree: Any, mesh: Mesh) -> Any:
    return lax.with_sharding_constraint(tree, NamedSharding(mesh, WHOLE))


def on_each_device(
    fn: Callable[..., Any], mesh: Mesh, specs: tuple[PartitionSpec, ...], *arguments: Any
) -> Any:
    """`fn` on each device's part of the arguments. Its result must be the same on all."""
    mapped = jax.shard_map(fn, mesh=mesh, in_specs=specs, out_specs=WHOLE, check_vma=False)
    return mapped(*arguments)


def fetch(batch: Batch, rows: Array, mesh: Mesh) -> Batch:
    """These rows of a batch that is shared out, on every device."""

    def from_share(share: Batch, rows: Array) -> Batch:
        size = batches.size(share)
        places = rows - lax.axis_index(AXIS) * size
        is_mine = (places >= 0) & (places < size)

        def summed(leaf: Array) -> Array:
            mask = is_mine.reshape(-1, *[1] * (leaf.ndim - 1))
            return lax.psum(jnp.where(mask, leaf, 0), AXIS).astype(leaf.dtype)

        return jax.tree.map(summed, batches.take(share, jnp.clip(places, 0, size - 1)))

    return on_each_device(from_share, mesh, (SPLIT, WHOLE), batch, rows)


# For use inside `on_each_device`.


def share_of(matrix: Array, behind: Any = 0) -> Array:
    """The rows that belong to this device, or to one that many places before it."""
    devices = lax.axis_size(AXIS)
    shares = _to_shares(matrix, devices, "constant").reshape(devices, -1, *matrix.shape[1:])
    return shares[(lax.axis_index(AXIS) - behind) % devices]


def joined(share: Array, count: int) -> Array:
    return lax.all_gather(share, AXIS, tiled=True)[:count]


def passed_on(batch: Batch) -> Batch:
    """What the device before this one holds, in a ring."""
    devices = lax.axis_size(AXIS)
    return lax.ppermute(batch, AXIS, [(k, (k + 1) % devices) for k in range(devices)])


def _to_shares(array: Array, devices: int, mode: str) -> Array:
    return jnp.pad(array, [(0, -len(array) % devices)] + [(0, 0)] * (array.ndim - 1), mode)
