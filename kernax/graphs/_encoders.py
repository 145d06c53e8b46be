"""Batches of graphs, from the forms in which users have them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from kernax._arguments import as_numbers
from kernax._linalg.hashing import keys_of
from kernax._ragged import Ragged
from kernax.graphs._graph import pack


def from_edges(graphs: Iterable[Any], labels: Any = None, *, sizes: Any = None) -> Ragged:
    """From a list of pairs (u, v) for each graph. Nodes count from 0; a repeated edge counts once.

    Args:
        labels: For each graph, a list with a string, a number or a tuple for each node.
        sizes: The number of nodes in each graph. Without it or `labels`, the last has an edge.

    >>> kx.graphs.from_edges([[(0, 1), (1, 2)], []], labels=[["H", "O", "H"], ["He"]])
    Batch(2 rows of labelled graphs)
    """
    edges = [_as_edges(pairs, f"graphs[{row}]") for row, pairs in enumerate(graphs)]
    if not edges:
        raise ValueError("graphs is empty. Give it at least one graph.")
    labels = None if labels is None else [_in_node_order(own) for own in labels]
    least = np.array([own.max(initial=-1) + 1 for own in edges])
    labelled = None if labels is None else [len(own) for own in labels]
    sizes = np.asarray(next(given for given in (sizes, labelled, least) if given is not None))
    if sizes.shape != least.shape or sizes.dtype.kind not in "iu" or np.any(sizes < least):
        raise ValueError(
            f"labels and sizes must cover every node that an edge names, in each of the "
            f"{len(edges)} graphs. Number the nodes from 0."
        )
    if labelled is not None and labelled != sizes.tolist():
        raise ValueError("labels must have one list for each graph, with one label for each node.")
    starts = np.repeat(np.cumsum(sizes) - sizes, [len(own) for own in edges])
    keys = None if labels is None else keys_of((one for own in labels for one in own), "labels")
    return pack(sizes, np.concatenate(edges) + starts[:, None], keys)


def _as_edges(pairs: Any, name: str) -> np.ndarray:
    edges = np.asarray(as_numbers(pairs if hasattr(pairs, "shape") else list(pairs), name))
    if edges.size and (edges.shape[1:] != (2,) or np.any((edges < 0) | (edges % 1 != 0))):
        raise ValueError(
            f"{name} must be a list of pairs of node numbers from 0, got shape {edges.shape}. "
            "For a matrix use from_adjacency, and for named nodes from_networkx."
        )
    return edges.astype(np.int64).reshape(-1, 2)


def _in_node_order(labels: Any) -> list[Any]:
    if isinstance(labels, dict) and set(labels) == set(range(len(labels))):
        return [labels[node] for node in range(len(labels))]
    if isinstance(labels, dict | set) or not isinstance(labels, Iterable):
        raise TypeError(
            f"labels must have a list for each graph, in node order, got {labels!r:.40}."
        )
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)


def from_adjacency(matrices: Iterable[Any], labels: Any = None) -> Ragged:
    """From symmetric matrices of 0 and 1, dense or sparse. `labels` is as in `from_edges`."""
    edges, sizes = [], []
    for row, matrix in enumerate(matrices):
        name = f"matrices[{row}]"
        is_sparse = scipy.sparse.issparse(matrix)
        matrix = (
            scipy.sparse.csr_array(matrix) if is_sparse else np.asarray(as_numbers(matrix, name))
        )
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"{name} must be square, got shape {matrix.shape}. For one, use [A].")
        pairs = matrix.nonzero()
        if len(pairs[0]) and not (np.all(matrix[pairs] == 1) and np.all(matrix[pairs[::-1]] == 1)):
            raise ValueError(
                f"{name} must be symmetric and hold only 0 and 1: these kernels take no directions "
                "or weights. To drop them, use (A != 0) + (A.T != 0)."
            )
        edges.append(np.stack(pairs, 1))
        sizes.append(matrix.shape[0])
    return from_edges(edges, labels, sizes=sizes)


def from_networkx(graphs: Iterable[Any], label: str | None = None) -> Ragged:
    """From networkx graphs. `label` names the nodes' attribute to use. No other one is read."""
    edges, sizes, labels = [], [], []
    for row, graph in enumerate(graphs):
        if not hasattr(graph, "is_directed") or graph.is_directed() or graph.is_multigraph():
            raise TypeError(
                f"graphs[{row}] must be an undirected networkx.Graph, got {type(graph).__name__}. "
                "Convert it with networkx.Graph(graph). For one graph, use [graph]."
            )
        number = {node: k for k, node in enumerate(graph)}
        edges.append([(number[u], number[v]) for u, v in graph.edges])
        sizes.append(len(number))
        labels.append([graph.nodes[node].get(label) for node in graph])
        if label is not None and any(own is None for own in labels[-1]):
            raise ValueError(f"graphs[{row}] has a node without the attribute {label!r}. Set it.")
    return from_edges(edges, None if label is None else labels, sizes=sizes)


def read_tu(
    folder: str | os.PathLike[str], *, labels: bool = True
) -> tuple[Ragged, np.ndarray | None]:
    """The graphs in a folder of the TU format, and their classes or targets if it has them.

    Args:
        labels: Whether to use the nodes' labels, if there are any. Edges' labels are not read.
    """
    found = sorted(Path(folder).glob("*_graph_indicator.txt"))
    if len(found) != 1:
        raise ValueError(
            f"folder {folder} must hold one NAME_graph_indicator.txt, and has {len(found)}. "
            "Give the folder of one unpacked data set."
        )

    def table(part: str, dtype: Any = np.int64) -> Any:
        path = found[0].with_name(found[0].name.replace("graph_indicator", part))
        return np.loadtxt(path, dtype, delimiter=",", ndmin=2) if path.exists() else None

    owner, edges, own = table("graph_indicator")[:, 0] - 1, table("A"), table("node_labels")
    if (
        edges is None
        or np.any(np.diff(owner, prepend=0) < 0)
        or np.any((edges < 1) | (edges > len(owner)))
        or np.any(np.diff(owner[edges - 1]))
        or (own is not None and len(own) != len(owner))
    ):
        raise ValueError(
            f"The files in folder {folder} do not fit together. NAME_A.txt must join nodes of one "
            "graph, counted from 1 in the order of the graphs, and each node needs one label."
        )
    keys = None
    if labels and own is not None:
        keys = keys_of(own[:, 0].tolist() if own.shape[1] == 1 else map(tuple, own), "labels")
    y = table("graph_labels")
    y = table("graph_attributes", float) if y is None else y
    graphs = pack(np.bincount(owner, minlength=0 if y is None else len(y)), edges - 1, keys)
    return graphs, y[:, 0] if y is not None and y.shape[1] == 1 else y
