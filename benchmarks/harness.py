"""What the benchmarks share: timing, a float64 judge, tables and arguments."""

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import sklearn
from sklearn.metrics.pairwise import rbf_kernel


class Timing(NamedTuple):
    result: Any
    first: float
    """Seconds for the first call, which compiles."""
    later: float
    """The median of later calls."""


def once(fn: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    result = jax.block_until_ready(fn())
    return result, time.perf_counter() - started


def timed(fn: Callable[[], Any], repeats: int) -> Timing:
    jax.clear_caches()  # an earlier task of the same shape would hide the compilation
    result, first = once(fn)
    return Timing(result, first, statistics.median(once(fn)[1] for _ in range(repeats)))


def timed_peer(fn: Callable[[], Any]) -> tuple[Any, float]:
    """A peer's result and seconds. A quick fit runs three times, and its best time counts."""
    result, seconds = once(fn)
    if seconds < 2:
        seconds = min(seconds, once(fn)[1], once(fn)[1])
    return result, seconds


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def rbf_product(X: np.ndarray, coef: np.ndarray, gamma: float, rows: Any = None) -> np.ndarray:
    """K coef in float64, by scikit-learn, at `rows` or else at `X` itself."""
    X = X.astype(np.float64)
    rows = X if rows is None else rows.astype(np.float64)
    chunks = np.array_split(rows, min(len(rows) * len(X) // 2**24 + 1, len(rows)))
    return np.concatenate([rbf_kernel(chunk, X, gamma=gamma) @ coef for chunk in chunks])


def installed(module: str) -> Any:
    """The module of an optional peer, or None."""
    return importlib.util.find_spec(module.partition(".")[0]) and importlib.import_module(module)


def is_full_size(args: argparse.Namespace) -> bool:
    return args.full or jax.default_backend() != "cpu"


def chosen(tasks: Iterable[str], args: argparse.Namespace) -> list[str]:
    return [name for name in tasks if not args.tasks or name in args.tasks]


def machine() -> str:
    device = jax.devices()[0]
    name = f"CPU, {os.cpu_count()} cores" if device.platform == "cpu" else device.device_kind
    return f"Device: {name}. JAX {jax.__version__}, scikit-learn {sklearn.__version__}."


class Table:
    """A Markdown table that prints each row as it comes."""

    def __init__(self, *headings: str, first_width: int = 16) -> None:
        self.widths = [first_width, *(max(len(heading), 8) for heading in headings[1:])]
        self.lines: list[str] = []
        self.row(*headings)
        self.row(*("-" * width for width in self.widths))

    def row(self, *cells: str) -> None:
        padded = [*cells, *[""] * (len(self.widths) - len(cells))]
        shown = [cell.rjust(width) for cell, width in zip(padded, self.widths, strict=True)]
        shown[0] = cells[0].ljust(self.widths[0])
        self.lines.append(f"| {' | '.join(shown)} |")
        print(self.lines[-1], flush=True)


def arguments(description: str | None, tasks: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        help="holds NAME.npz with X_train, y_train, X_test and y_test; "
        "without it, bundled and generated data are used",
    )
    parser.add_argument("--tasks", nargs="+", choices=tasks, help="run only these")
    parser.add_argument("--repeats", type=int, default=3, help="later calls to time")
    parser.add_argument("--no-peer", action="store_true", help="leave the peers out")
    return parser
