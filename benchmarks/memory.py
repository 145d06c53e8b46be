"""The peak memory of a fresh process, for work whose matrix would not fit."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import kernax as kx
from benchmarks import data as sets
from benchmarks.harness import in_new_process
from benchmarks.report import Result


def on_the_sine(work: str, rows: int) -> None:
    X, y, *_ = sets.sine(rows)
    if work == "Product":
        jax.block_until_ready(kx.gram_operator(kx.RBF(2.0), X) @ y)
    elif work == "SVM":
        kx.svm(kx.RBF(2.0), X, np.where(y > 0, 1, -1), mode="streamed")
    else:
        solver = kx.ConjugateGradient(tol=1e-3)
        kx.ridge(kx.RBF(2.0), X, y, reg=1e-5 * rows, solver=solver, mode="streamed")


def _peak_gigabytes(work: Callable[..., Any], *arguments: Any) -> float:
    work(*arguments)
    return peak_gigabytes_so_far()


def peak_gigabytes_so_far() -> float:
    if stats := jax.devices()[0].memory_stats():
        return stats["peak_bytes_in_use"] / 1e9
    # Linux's getrusage would count the parent's peak too.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-9


def peak_gigabytes(work: Callable[..., Any], *arguments: Any) -> float:
    return in_new_process(_peak_gigabytes, work, *arguments)  # type: ignore[no-any-return]


def results(args: Any) -> Iterator[Result]:
    rows = args.rows or 100_000
    peak = peak_gigabytes(on_the_sine, "Product", rows)
    yield Result(f"Memory, product, {rows:,}", None, f"{peak:.2f} GB", peak < 1.5)
    for work in ("SVM", "ridge"):
        small, large = (peak_gigabytes(on_the_sine, work, n) for n in (rows // 10, rows))
        name = f"Memory, {work}, {rows // 10:,} and {rows:,}"
        yield Result(name, None, f"{small:.2f} and {large:.2f} GB", large <= 10 * small)
