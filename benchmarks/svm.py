"""An RBF SVM to a violation of 1e-3, beside scikit-learn and each other peer that is installed."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from sklearn.svm import SVC

import kernax as kx
from benchmarks import data as sets
from benchmarks.ceilings import least_seconds
from benchmarks.data import Data
from benchmarks.harness import chosen, installed, is_full_size, rbf_product, timed, timed_peer
from benchmarks.report import Peer, Result, geometric_mean, run

EVEN = (0, 2, 4, 6, 8)


class Task(NamedTuple):
    file: str
    C: float
    gamma: float
    prepare: Callable[[Data], Data] = lambda data: data
    cpu_rows: int | None = None


TASKS = {
    "a9a": Task("a9a", 1, 0.05),
    "a9a-hard": Task("a9a", 100, 0.5),
    "ijcnn1": Task("ijcnn1", 32, 2),
    "cod_rna": Task("cod_rna", 10, 1),
    "w8a": Task("w8a", 10, 0.05),
    "covtype_100k": Task(
        "covtype_100k", 10, 0.25, lambda d: d.standardised(10).one_against_rest(2), 20_000
    ),
    "mnist": Task("mnist", 10, 0.02, lambda d: d.divided(255).one_against_rest(*EVEN), 15_000),
    "skin": Task("skin", 10, 1, Data.standardised),
}
CPU_TASKS = ["a9a", "ijcnn1", "cod_rna", "mnist", "covtype_100k"]
# C and gamma. The label is whether the target is above its median.
TABLES = {"protein": (10, 0.5), "elevators": (1, 0.05), "bike": (10, 0.1), "diamonds": (1, 0.1)}


def problems(
    folder: Path | None, names: list[str] | None, full: bool
) -> Iterator[tuple[str, Data, float, float]]:
    if folder is None:
        yield "shifted digits", sets.shifted_digits().one_against_rest(*EVEN), 10, 0.25
        yield "generated", sets.generated_classes(), 1, 0.05
        return
    for name in names or (TASKS if full else CPU_TASKS):
        task = TASKS[name]
        data = task.prepare(sets.load(folder, task.file)).head(None if full else task.cpu_rows)
        yield name, data, task.C, task.gamma


def dual_objective(X: np.ndarray, y: np.ndarray, coef: np.ndarray, gamma: float) -> float:
    """In LIBSVM's scale, recomputed in float64 so that both libraries are judged alike."""
    used = np.flatnonzero(coef)
    X, y, coef = X[used], y[used], coef[used].astype(np.float64)
    return float(coef @ (y - rbf_product(X, coef, gamma) / 2))


def installed_peers() -> dict[str, Callable[..., Any]]:
    """The `SVC` of each. Beside a GPU, those for a CPU would take hours to lose."""
    is_cpu, peers = jax.default_backend() == "cpu", dict[str, Callable[..., Any]]()
    if is_cpu:
        peers["SVC"] = partial(SVC, cache_size=8000)
    if is_cpu and (intelex := installed("sklearnex.svm")):
        peers["intelex"] = partial(intelex.SVC, cache_size=8000)
    for name, module in ("ThunderSVM", "thundersvm"), ("cuML", "cuml.svm"):
        if found := installed(module):
            peers[name] = found.SVC
    return peers


def peer_fits(data: Data, C: float, gamma: float) -> Iterator[tuple[Peer, float]]:
    """Each peer on the faster of dense and sparse rows, and its dual objective."""
    for name, make in installed_peers().items():
        X = data.X.astype(np.float64 if name == "SVC" else np.float32)
        forms = [X, *([scipy.sparse.csr_matrix(X)] if np.mean(X != 0) < 0.75 else [])]
        fits = (partial(_fitted, partial(make, C=C, gamma=gamma), rows, data.y) for rows in forms)
        svc, seconds = min(map(timed_peer, fits), key=lambda timing: timing[1])
        coef = np.zeros(len(data.y))
        sizes = np.abs(scipy.sparse.csr_array(svc.dual_coef_).toarray()[0])
        coef[svc.support_] = sizes * data.y[svc.support_]
        objective = dual_objective(data.X, data.y, coef, gamma)
        yield Peer(name, seconds, f"{objective:.2f}"), objective


def _fitted(make: Callable[[], Any], X: Any, y: np.ndarray) -> Any:
    svc = make()
    svc.fit(X, y)
    return svc


def compare(name: str, data: Data, C: float, gamma: float, args: Any) -> list[Result]:
    """A row for each peer. The dual objective may fall short of a peer's by 1e-5 of it."""
    data, kernel = data.head(args.rows), kx.RBF.from_gamma(gamma)
    timing = timed(lambda: kx.svm(kernel, data.X, data.y, C=C), args.repeats)
    model = timing.result
    ours = dual_objective(data.X, data.y, np.asarray(model.coef), gamma)
    correct = np.mean(np.sign(model(data.X_test)) == data.y_test)
    # Any method needs the kernel values between the support vectors and all rows.
    ceiling = least_seconds(len(model.support) * len(data.y), data.X.shape[1])
    work, converged = "SVM, {}, {:,} x {}".format(name, *data.X.shape), model.solution.converged
    alone = Result(work, timing, f"{ours:.2f}, test {correct:.4f}", bool(converged), None, ceiling)
    rows = [
        alone._replace(peer=peer, is_accurate=alone.is_accurate and ours >= (1 - 1e-5) * theirs)
        for peer, theirs in (() if args.no_peer else peer_fits(data, C, gamma))
    ]
    return rows or [alone]


def _with_mean(
    work: str, tasks: Iterable[tuple[str, Data, float, float]], args: Any
) -> Iterator[Result]:
    rows = []
    for task in tasks:
        rows.append(compare(*task, args))
        yield from rows[-1]
    if len(rows) > 1:
        yield from (
            geometric_mean(work, list(beside_one)) for beside_one in zip(*rows, strict=True)
        )


def results(args: Any) -> Iterator[Result]:
    names = chosen(TASKS if args.tasks or is_full_size(args) else CPU_TASKS, args)
    return _with_mean(
        "SVM", problems(args.folder, names, is_full_size(args)) if names else [], args
    )


def on_small_tables(args: Any) -> Iterator[Result]:
    tasks = (
        (
            name,
            sets.load(args.folder, name).head(18_000).standardised().above_the_median(),
            *TABLES[name],
        )
        for name in chosen(TABLES if args.folder else [], args)
    )
    return _with_mean("SVM on tables", tasks, args)


def main(argv: list[str] | None = None) -> None:
    run(__doc__, {"svm": results}, list(TASKS), argv)


if __name__ == "__main__":
    main()
