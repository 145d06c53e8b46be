"""Graphs as arrays."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._data.arguments import float_type
from kernax._data.ragged import Padded, Ragged, pad_rows

LABELLED, UNLABELLED = "labelled graphs", "unlabelled graphs"


class Graph(Padded):
    """One graph, as a kernel sees it. Index an encoded batch to get one. Its padding varies.

    Attributes:
        kind: "labelled graphs" or "unlabelled graphs". Only graphs of one kind can be compared.
        labels: uint32, with the two halves of a 64-bit hash for each node, (nodes, 2).
        edges: A row (from, to) for each edge in each direction, (edges, 2). A loop has one.
        node_count: The rows of `labels` that are not padding.
        edge_count: The rows of `edges` that are not padding.
    """

    labels: Array
    edges: Array
    node_count: Array
    edge_count: Array

    @property
    def node_mask(self) -> Array:
        """True at the rows of `labels` that are not padding, (nodes,)."""
        return jnp.arange(self.labels.shape[-2], dtype=jnp.int32) < self.node_count

    @property
    def edge_mask(self) -> Array:
        """True at the rows of `edges` that are not padding, (edges,)."""
        return jnp.arange(self.edges.shape[-2], dtype=jnp.int32) < self.edge_count

    def adjacency(self) -> Array:
        """The matrix with 1 where an edge joins two nodes.

        Returns:
            Floats, (nodes, nodes), with zeros in the rows and columns of the padding.
        """
        zeros = jnp.zeros((len(self.labels),) * 2, float_type())
        return zeros.at[self.edges[:, 0], self.edges[:, 1]].add(self.edge_mask.astype(zeros.dtype))


class OnGraphs:
    _example: ClassVar[type[Padded]] = Graph
    _encoders: ClassVar[str] = "an encoder in kx.graphs"


def pack(sizes: Any, edges: np.ndarray, keys: np.ndarray | None) -> Ragged:
    """From the union of all graphs, whose nodes are numbered one graph after another."""
    sizes, total = np.asarray(sizes, np.int32), max(int(np.sum(sizes)), 1)
    first, second = edges.astype(np.int64).T
    sources, targets = np.divmod(np.union1d(first * total + second, second * total + first), total)
    owner = np.repeat(np.arange(len(sizes)), sizes)[sources]
    local = np.stack([sources, targets], 1) - (np.cumsum(sizes) - sizes)[owner][:, None]
    counts = np.bincount(owner, minlength=len(sizes)).astype(np.int32)
    kind = UNLABELLED if keys is None else LABELLED
    labels = np.zeros((np.sum(sizes), 2), np.uint32) if keys is None else keys

    def pad(rows: np.ndarray) -> Graph:
        padded = pad_rows(labels, sizes, rows), pad_rows(local.astype(np.int32), counts, rows)
        return Graph(kind, *padded, sizes[rows], counts[rows])  # type: ignore[arg-type]

    return Ragged.pack(sizes + counts, pad)
