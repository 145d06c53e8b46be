"""What the benchmarks share: timing, a float64 judge, tables and arguments."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Sequence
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


def rbf_product(X: np.ndarray, coef: np.ndarray, gamma: float) -> np.ndarray:
    """K coef in float64, by scikit-learn."""
    X = X.astype(np.float64)
    chunks = np.array_split(X, len(X) // 2000 + 1)
    return np.concatenate([rbf_kernel(rows, X, gamma=gamma) @ coef for rows in chunks])


def machine() -> str:
    device = jax.devices()[0]
    name = f"CPU, {os.cpu_count()} cores" if device.platform == "cpu" else device.device_kind
    return f"Device: {name}. JAX {jax.__version__}, scikit-learn {sklearn.__version__}."


class Table:
    """A Markdown table that prints each row as it comes."""

    def __init__(self, *headings: str, first_width: int = 16) -> None:
        self.widths = [first_width, *(max(len(heading), 8) for heading in headings[1:])]
        self.row(*headings)
        self.row(*("-" * width for width in self.widths))

    def row(self, *cells: str) -> None:
        padded = [*cells, *[""] * (len(self.widths) - len(cells))]
        shown = [cell.rjust(width) for cell, width in zip(padded, self.widths, strict=True)]
        shown[0] = cells[0].ljust(self.widths[0])
        print(f"| {' | '.join(shown)} |", flush=True)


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
    parser.add_argument("--no-peer", action="store_true", help="leave scikit-learn out")
    return parser
