"""Kernels on strings, graphs and images: accuracy, and a Gram matrix beside GraKeL."""

import argparse
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold

import kernax as kx
from benchmarks import data as sets
from benchmarks.harness import Timing, chosen, installed, once, timed
from benchmarks.report import Peer, Result, run

TASKS = ["NCI1", "sms_spam", "splice", "usps"]
# Set beforehand, and not tuned.
C = 10.0


def for_grakel(folder: Path) -> list[Any]:
    """A TU folder as GraKeL takes it, read without kernax."""
    owner, edges, labels = (
        np.loadtxt(folder / f"{folder.name}_{part}.txt", int, delimiter=",").tolist()
        for part in ("graph_indicator", "A", "node_labels")
    )
    graphs: list[Any] = [[{}, {}] for _ in range(max(owner))]
    for node, (graph, label) in enumerate(zip(owner, labels, strict=True), 1):
        graphs[graph - 1][0][node], graphs[graph - 1][1][node] = [], label
    for u, v in edges:
        graphs[owner[u - 1] - 1][0][u].append(v)
    return graphs


def cross_validated(name: str, kernel: Any, X: Any, y: Any, folds: int, least: float) -> Result:
    """Shuffled and stratified. Each fold is a fit with weights of 0, and so has one shape."""
    hits, seconds = [], []
    for _, test in StratifiedKFold(folds, shuffle=True, random_state=0).split(y, y):
        weights = np.ones(len(y))
        weights[test] = 0
        model, taken = once(partial(kx.multiclass.one_vs_one, kernel, X, y, C=C, weights=weights))
        seconds.append(taken)
        hits.append(np.asarray(model.predict(X))[test] == y[test])
    accuracy = np.concatenate(hits).mean()
    timing = Timing(None, seconds[0], statistics.median(seconds[1:]))
    return Result(f"{name}, each of {folds} folds", timing, f"{accuracy:.2%}", accuracy >= least)


def on_graphs(args: argparse.Namespace) -> Iterator[Result]:
    folder, kernel = args.folder / "graphs" / "NCI1", kx.graphs.WeisfeilerLehman(5)
    peer, is_equal = None, True
    timing = timed(lambda: kx.gram(kernel, kx.graphs.read_tu(folder)[0]), args.repeats)
    if not args.no_peer and (grakel := installed("grakel")):
        graphs = for_grakel(folder)
        peers = (grakel.WeisfeilerLehman(n_iter=5, n_jobs=jobs) for jobs in (None, -1))
        runs = [once(partial(one.fit_transform, graphs)) for one in peers]
        is_equal = np.array_equal(runs[0][0], timing.result)
        peer = Peer(
            "GraKeL", min(seconds for _, seconds in runs), "equal" if is_equal else "differs"
        )
    yield Result("Weisfeiler-Lehman Gram matrix, NCI1", timing, "", is_equal, peer)
    X, y = kx.graphs.read_tu(folder)
    yield cross_validated("Weisfeiler-Lehman, NCI1", kernel.normalize(), X, y, 10, 0.8)


def on_strings(name: str, folder: Path) -> Result:
    lines = (folder / "strings" / f"{name}.tsv").read_text("utf-8").rstrip("\n").split("\n")
    labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
    title, kernel, least = {
        "sms_spam": ("Spectrum", kx.strings.Spectrum(3), 0.975),
        "splice": ("Weighted degree", kx.strings.WeightedDegree(8), 0.94),
    }[name]
    X = kx.strings.encode(texts)
    return cross_validated(f"{title}, {name}", kernel.normalize(), X, np.array(labels), 5, least)


def on_images(folder: Path) -> Result:
    def orientations(X: np.ndarray) -> Any:
        down, across = (np.gradient(X.reshape(-1, 16, 16), axis=axis) for axis in (1, 2))
        angles, strengths = np.arctan2(down, across), np.hypot(down, across)
        return kx.images.histograms(angles, 12, limits=(-np.pi, np.pi), cells=4, weights=strengths)

    data = sets.load(folder, "usps")
    kernel, X = kx.images.SpatialPyramid(2).normalize(), orientations(data.X)
    timing = timed(lambda: kx.multiclass.one_vs_one(kernel, X, data.y, C=C), 1)
    accuracy = np.mean(timing.result.predict(orientations(data.X_test)) == data.y_test)
    return Result("Spatial pyramid, usps, test rows", timing, f"{accuracy:.2%}", True)


def results(args: argparse.Namespace) -> Iterator[Result]:
    for name in chosen(TASKS if args.folder else [], args):
        if name == "NCI1":
            yield from on_graphs(args)
        else:
            yield on_images(args.folder) if name == "usps" else on_strings(name, args.folder)


def main(argv: list[str] | None = None) -> None:
    run(__doc__, {"structured": results}, TASKS, argv)


if __name__ == "__main__":
    main()
