"""Examples of many sizes, padded in a few classes so that a long one does not pad the rest."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._runtime.tracing import ceil_divide, is_traced

# Each pair of classes compiles, so a class must save this share of all entries, and this many.
_WORTHWHILE_SHARE = 0.2
_WORTHWHILE_ENTRIES = 2048
_MOST_CLASSES = 5


class Padded(eqx.Module):
    """An example whose arrays end in zeros that mean nothing, along their first axis."""

    kind: str = eqx.field(static=True)
    """Two examples can be compared if this is the same."""


class Indexed(eqx.Module):
    """A batch of stored items. A selection shares the storage."""

    members: Array

    @property
    def shape(self) -> tuple[int]:
        return (self.members.shape[-1],)

    def select(self, pick: Callable[[Array], Array]) -> Self:
        return dataclasses.replace(self, members=pick(self.members))


class Ragged(Indexed):
    """A batch of strings or graphs. Index it like an array, outside `jit`."""

    classes: tuple[Any, ...]
    """Padded batches. The items are numbered through all of them."""

    @classmethod
    def of(cls, batch: Any) -> "Ragged":
        if isinstance(batch, Ragged):
            return batch
        return cls(jnp.arange(count_of(batch), dtype=jnp.int32), (batch,))

    @classmethod
    def pack(cls, sizes: np.ndarray, pad: Callable[[np.ndarray], Any]) -> Self:
        """`pad` makes a padded batch on the host from the items of a mask."""
        class_of = np.searchsorted(_class_limits(sizes), sizes)
        return cls._in_order(class_of, lambda k: pad(class_of == k))

    @classmethod
    def _in_order(cls, class_of: np.ndarray, padded: Callable[[int], Any]) -> Self:
        members = np.argsort(np.argsort(class_of, kind="stable")).astype(np.int32)
        return cls(*jax.device_put((members, tuple(map(padded, np.unique(class_of))))))

    def gather(self, by_class: Sequence[Any]) -> Any:
        """From values for the items of each class to values for the rows."""
        return jax.tree.map(lambda *parts: jnp.concatenate(parts)[self.members], *by_class)

    def todense(self) -> Any:
        def widened(*parts: Array) -> Array:
            widest = np.max([part.shape for part in parts], 0)
            alike = [jnp.pad(p, [(0, 0), *((0, w) for w in (widest - p.shape)[1:])]) for p in parts]
            return jnp.concatenate(alike)[self.members]

        return jax.tree.map(widened, *self.classes)

    def by_class(self, values: Array) -> list[Array]:
        return jnp.split(values, np.cumsum([count_of(part) for part in self.classes])[:-1])

    @property
    def items(self) -> int:
        return sum(map(count_of, self.classes))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Any:
        """One padded example, or a batch that holds only these rows."""
        if is_traced((rows, self.members)):
            raise TypeError("Under jit, strings and graphs cannot be indexed. Use weights of 0.")
        items = np.asarray(self.members)[rows]
        if items.size == 0:
            raise ValueError("This selects no rows. A batch needs at least one.")
        starts = np.cumsum([0, *map(count_of, self.classes)])
        class_of = np.searchsorted(starts, items, side="right") - 1

        def part(k: int, chosen: Any) -> Any:
            return jax.tree.map(lambda a: np.asarray(a)[chosen - starts[k]], self.classes[k])

        if items.ndim == 0:
            return jax.device_put(part(int(class_of), items))
        return self._in_order(class_of, lambda k: part(k, items[class_of == k]))

    def __repr__(self) -> str:
        kinds = ", ".join(part.kind for part in padded_parts(self.classes[0]))
        return f"Batch({len(self)} rows of {kinds})"


def is_padded(node: Any) -> bool:
    return isinstance(node, Padded)


def padded_parts(tree: Any) -> list[Padded]:
    return [node for node in jax.tree.leaves(tree, is_leaf=is_padded) if is_padded(node)]


def count_of(padded: Any) -> int:
    return int(jax.tree.leaves(padded)[0].shape[0])


def pad_rows(flat: np.ndarray, lengths: np.ndarray, chosen: np.ndarray) -> Any:
    """The chosen items of a concatenation, one to a row."""
    width = _rounded(max(lengths[chosen].max(), 1))
    rows = np.zeros((chosen.sum(), width, *flat.shape[1:]), flat.dtype)
    rows[np.arange(width) < lengths[chosen][:, None]] = flat[np.repeat(chosen, lengths)]
    return rows


def _rounded(size: Any) -> Any:
    return 4 * ceil_divide(size, 4)


def _class_limits(sizes: np.ndarray) -> np.ndarray:
    """Splits a class in two for as long as that is worthwhile."""
    sizes, counts = np.unique(_rounded(sizes), return_counts=True)
    limits = sizes[-1:]

    def entries(limits: np.ndarray) -> int:
        return int(counts @ limits[np.searchsorted(limits, sizes)])

    while len(limits) < _MOST_CLASSES:
        best = min((np.union1d(limits, size) for size in sizes), key=entries)
        saved = entries(limits) - entries(best)
        if saved < max(_WORTHWHILE_SHARE * entries(limits), _WORTHWHILE_ENTRIES):
            break
        limits = best
    return limits
