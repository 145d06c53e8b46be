"""The distance and eigenvalue methods, beside scikit-learn."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.sparse
from sklearn.decomposition import KernelPCA
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neighbors import NearestNeighbors

import kernax as kx
from benchmarks import data as sets
from benchmarks.data import Data
from benchmarks.harness import chosen, is_full_size, once, timed
from benchmarks.memory import peak_gigabytes
from benchmarks.report import Peer, Result, fastest, run

TASKS = ["neighbors", "pca", "clusters", "pca_memory", "movietweetings"]
GAMMA = 0.02


def digits(folder: Path | None) -> Data:
    return sets.load(folder, "mnist").divided(255) if folder else sets.shifted_digits()


def first_digits(folder: Path | None, rows: int | None) -> np.ndarray:
    """Without the other rows ever as floats, which would hide a method's own memory."""
    if folder is None:
        return sets.shifted_digits().X[:rows]
    return np.load(folder / "mnist.npz")["X_train"][:rows] / np.float32(255)


def neighbours(args: argparse.Namespace) -> Iterator[Result]:
    X, _, queries, _ = digits(args.folder).head(args.rows)
    timing = timed(lambda: kx.neighbors.search(kx.Linear(), X, queries, k=10), args.repeats)
    peer, difference = None, 0.0
    if not args.no_peer:
        search = NearestNeighbors(n_neighbors=10, algorithm="brute", n_jobs=-1)
        (exact, _), seconds = once(lambda: search.fit(X).kneighbors(queries))
        peer, difference = (
            Peer("scikit-learn", seconds, ""),
            np.abs(timing.result.distances / exact - 1).max(),
        )
    yield Result(
        f"10 neighbours, {len(queries):,} x {len(X):,}",
        timing,
        f"{difference:.0e}",
        difference < 1e-4,
        peer,
    )


def our_pca(folder: Path | None, rows: int | None) -> Any:
    return jax.block_until_ready(
        kx.embed.pca(kx.RBF.from_gamma(GAMMA), first_digits(folder, rows), 10).eigenvalues
    )


def peer_pca(X: np.ndarray, solver: str) -> Any:
    return (
        KernelPCA(10, kernel="rbf", gamma=GAMMA, eigen_solver=solver, copy_X=False, random_state=0)
        .fit(X)
        .eigenvalues_
    )


def peer_pca_alone(folder: Path | None, rows: int | None) -> Any:
    return peer_pca(first_digits(folder, rows), "arpack")


def components(args: argparse.Namespace) -> Iterator[Result]:
    """The accuracy is the worst relative difference from ARPACK's eigenvalues."""
    rows = args.rows or (None if is_full_size(args) else 20_000)
    X = first_digits(args.folder, rows)
    timing = timed(lambda: kx.embed.pca(kx.RBF.from_gamma(GAMMA), X, 10), args.repeats)
    work, peers, difference = f"Kernel PCA, {len(X):,} x {X.shape[1]}", [], 0.0
    if not args.no_peer:
        runs = {solver: once(partial(peer_pca, X, solver)) for solver in ("arpack", "randomized")}
        exact = runs["arpack"][0]
        difference = np.abs(timing.result.eigenvalues / exact - 1).max()
        peers = [
            Peer(name, seconds, f"{np.abs(values / exact - 1).max():.0e}")
            for name, (values, seconds) in runs.items()
        ]
    yield Result(
        work,
        timing,
        f"{difference:.0e}",
        bool(timing.result.converged) and difference < 1e-4,
        fastest(peers),
    )
    if not (args.no_peer or args.rows or is_full_size(args)):
        idle, ours, theirs = (
            peak_gigabytes(fn, args.folder, rows) for fn in (first_digits, our_pca, peer_pca_alone)
        )
        shown = f"{ours:.2f} GB, ARPACK {theirs:.2f}, data alone {idle:.2f}"
        yield Result(f"Memory, {work}", None, shown, ours < theirs)


def clusters(args: argparse.Namespace) -> Iterator[Result]:
    """The accuracy is the normalised mutual information with the digits."""
    X, y, *_ = digits(args.folder).head(args.rows or (None if is_full_size(args) else 5000))
    methods: dict[str, Any] = {
        "Kernel k-means": kx.cluster.kmeans,
        "Spectral clustering": kx.cluster.spectral,
    }
    for name, method in methods.items():
        timing = timed(partial(method, kx.RBF.from_gamma(GAMMA), X, 10), args.repeats)
        score = normalized_mutual_info_score(y, timing.result.labels)
        yield Result(f"{name}, {len(X):,}", timing, f"{score:.3f}", bool(timing.result.converged))


def sine_pca(rows: int) -> None:
    assert kx.embed.pca(kx.RBF(2.0), sets.sine(rows).X, 10).converged


def large_pca(args: argparse.Namespace) -> Iterator[Result]:
    rows = args.rows or 100_000
    peak = peak_gigabytes(sine_pca, rows)
    yield Result(f"Memory, kernel PCA, {rows:,} x 8", None, f"{peak:.2f} GB", peak < 2)


def films(args: argparse.Namespace) -> Iterator[Result]:
    """The hit rate at 10 for each user's last rating, among users with another one."""
    if args.folder is None:
        return
    table = np.loadtxt(args.folder / "ratings" / "movietweetings_100k.tsv", int, skiprows=1)
    table = table[np.lexsort((table[:, 3], table[:, 0]))]
    users, items = (np.unique(column, return_inverse=True)[1] for column in table.T[:2])
    is_last = np.diff(users, append=-1) != 0
    shape = users.max() + 1, items.max() + 1
    seen = scipy.sparse.csr_array(
        (np.ones(np.sum(~is_last)), (users[~is_last], items[~is_last])), shape
    )
    is_judged = seen.sum(1) > 0
    history, held_out = seen[is_judged], items[is_last][is_judged]

    def hit_rate(top: Any) -> float:
        return float(np.mean(np.any(top == held_out[:, None], 1)))

    def most_popular() -> list[np.ndarray]:
        order, own = np.argsort(-seen.sum(0)), np.split(history.indices, history.indptr[1:-1])
        return [
            np.setdiff1d(order[: 10 + len(rated)], rated, assume_unique=True)[:10] for rated in own
        ]

    def recommend() -> Any:
        return kx.neighbors.recommend(history, kx.neighbors.similar_items(seen))

    top, seconds = once(most_popular)
    timing = timed(recommend, 1)
    ours, theirs = hit_rate(timing.result.items), hit_rate(top)
    peer = Peer("most popular", seconds, f"{theirs:.2%}")
    yield Result("Recommendation", timing, f"{ours:.2%}", ours > theirs, peer)


def results(args: argparse.Namespace) -> Iterator[Result]:
    parts = dict(zip(TASKS, (neighbours, components, clusters, large_pca, films), strict=True))
    for name in chosen(TASKS, args):
        yield from parts[name](args)


def main(argv: list[str] | None = None) -> None:
    run(__doc__, {"methods": results}, TASKS, argv)


if __name__ == "__main__":
    main()
