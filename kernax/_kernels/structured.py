"""The two forms of a kernel on strings or graphs: counted parts, and a computation on each pair."""

import abc
import dataclasses
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array

from kernax._data import batches
from kernax._data.batches import Batch
from kernax._data.ragged import Padded, Ragged
from kernax._data.types import Example
from kernax._kernels.base import StagedKernel
from kernax._linalg.bags import Bags, count_keys, shared_counts
from kernax._linalg.ragged_pairs import ragged_pairs


class Structured(StagedKernel):
    _example: ClassVar[type[Padded]]
    _encoders: ClassVar[str]

    def __call__(self, x: Example, z: Example) -> Array:
        self._require_encoded(x, z)
        return super().__call__(x, z)

    def _encode(self, *sides: Batch) -> tuple[Batch, ...]:
        ragged = tuple(map(Ragged.of, sides))
        self._require_encoded(*(side.classes[0] for side in ragged))
        return ragged

    def _require_encoded(self, *parts: Any) -> None:
        for part in parts:
            if not isinstance(part, self._example):
                raise TypeError(
                    f"{type(self).__name__} takes what {self._encoders} returns, got "
                    f"{type(part).__name__}. Encode the data; for one example, index the batch."
                )
        if len(kinds := {part.kind for part in parts}) > 1:
            raise ValueError(f"x and z hold {' and '.join(sorted(kinds))}. Encode them alike.")


class Counting(Structured):
    """The inner product of how often each part occurs."""

    @abc.abstractmethod
    def _keys(self, x: Any) -> tuple[Array, Array]:
        """A key for each part of one padded example, and a mask of the real ones."""

    def _encode(self, *sides: Batch) -> tuple[Bags, ...]:
        ragged = super()._encode(*sides)
        keys = [jax.vmap(self._keys)(padded) for side in ragged for padded in side.classes]
        bags = count_keys(keys, batches.dtype_of(sides))
        offsets = np.cumsum([0, *(side.items for side in ragged)]).tolist()
        return tuple(
            dataclasses.replace(bags, members=side.members + offset)
            for side, offset in zip(ragged, offsets, strict=False)
        )

    def _block(self, a: Bags, b: Bags) -> Array:
        return shared_counts(a, b)

    def _diagonal(self, a: Bags) -> Array:
        return a.squared_norms[a.members]


class Comparing(Structured):
    """A computation on the two examples together."""

    @abc.abstractmethod
    def _compare(self, x: Any, z: Any) -> Array:
        """The values for padded examples whose leading axes broadcast against each other."""

    @abc.abstractmethod
    def _floats_a_pair(self, X: Any, Z: Any) -> int: ...

    def _block(self, a: Ragged, b: Ragged) -> Array:
        def block(X: Any, Z: Any) -> Array:
            down = jax.tree.map(lambda x: x[:, None], X)
            return self._compare(down, jax.tree.map(lambda z: z[None], Z))

        return ragged_pairs(block, self._floats_a_pair, a, b)

    def _diagonal(self, a: Ragged) -> Array:
        def diagonal(padded: Any) -> Array:
            rows = batches.DENSE_TILE_FLOATS // self._floats_a_pair(padded, padded)
            return batches.map_tiles(lambda X: self._compare(X, X), padded, rows)

        return a.gather([diagonal(padded) for padded in a.classes])
