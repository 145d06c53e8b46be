"""The TU format of sets of graphs."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kernax._data.ragged import Ragged
from kernax._linalg.hashing import keys_of
from kernax.graphs._graph import pack


def read_tu(
    folder: str | os.PathLike[str], *, labels: bool = True
) -> tuple[Ragged, np.ndarray | None]:
    r"""The graphs in a folder of the TU format, and their classes or targets if it has them.

    Args:
        folder: One unpacked data set, with NAME_A.txt and NAME_graph_indicator.txt.
        labels: Whether to use NAME_node_labels.txt, if it is there. Edges' labels are not read.

    Returns:
        The batch of n graphs, and y, (n,) or (n, targets). y comes from NAME_graph_labels.txt, or
            else from NAME_graph_attributes.txt, and is None without either.

    Raises:
        ValueError: If the folder does not hold exactly one data set, or its files cannot be parsed
            or do not agree.

    >>> import pathlib, tempfile
    >>> files = {"A": "1, 2", "graph_indicator": "1\n1\n2", "graph_labels": "1\n-1"}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for part, text in files.items():
    ...         _ = pathlib.Path(folder, f"TOY_{part}.txt").write_text(text)
    ...     graphs, y = kx.graphs.read_tu(folder)
    >>> graphs, y.tolist()
    (Batch(2 rows of unlabelled graphs), [1, -1])
    """
    found = sorted(Path(folder).glob("[!.]*_graph_indicator.txt"))  # macOS adds hidden twins
    if len(found) != 1:
        raise ValueError(
            f"folder {folder} must hold one NAME_graph_indicator.txt, and has {len(found)}. "
            "Give the folder of one unpacked data set."
        )

    def path(part: str) -> Path:
        return found[0].with_name(found[0].name.replace("graph_indicator", part))

    owner = _table(found[0], np.int64, 1)[:, 0] - 1
    if not len(owner) or np.any(np.diff(owner, prepend=0) < 0):
        raise ValueError(f"{found[0]} must give each node's graph, in order and counted from 1.")
    edges = _table(path("A"), np.int64, 2) - 1
    if np.any((edges < 0) | (edges >= len(owner))) or np.any(np.diff(owner[edges])):
        raise ValueError(
            f"{path('A')} and {found[0].name} do not fit together. Each edge must join two nodes "
            "of one graph, counted from 1."
        )
    keys, sizes = None, np.bincount(owner)
    if labels and path("node_labels").exists():
        own = _node_labels(path("node_labels"))
        keys = keys_of(_counted(own, len(owner), "nodes", path("node_labels")), "labels")
    for part, dtype in (("graph_labels", np.int64), ("graph_attributes", float)):
        if path(part).exists():
            y = _counted(_table(path(part), dtype), len(sizes), "graphs", path(part))
            return pack(sizes, edges, keys), y[:, 0] if y.shape[1] == 1 else y
    return pack(sizes, edges, keys), None


@contextlib.contextmanager
def _lines(path: Path) -> Iterator[list[str]]:
    """Those that are not blank. An error in reading or in parsing them names the file."""
    try:
        yield [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except (FileNotFoundError, ValueError) as error:
        raise ValueError(
            f"{path} must be UTF-8 text, of numbers with commas between them: {error}"
        ) from error


def _node_labels(path: Path) -> list[Any]:
    """A line is a number, or a tuple of any length."""
    with _lines(path) as lines:
        return [tuple(map(int, line.split(","))) if "," in line else int(line) for line in lines]


def _table(path: Path, dtype: Any, columns: int | None = None) -> np.ndarray:
    with _lines(path) as lines:
        if not lines:
            return np.zeros((0, columns or 1), dtype)
        table = np.loadtxt(lines, dtype, delimiter=",", ndmin=2)
        if columns not in (None, table.shape[1]):
            raise ValueError(f"a line has {table.shape[1]} numbers, and must have {columns}")
    return table


def _counted(lines: Any, count: int, things: str, path: Path) -> Any:
    if len(lines) != count:
        raise ValueError(
            f"{path} has {len(lines)} lines, and there are {count} {things}. Give one for each."
        )
    return lines
