"""An RBF SVM: kernax beside scikit-learn's SVC, both to a violation of 1e-3."""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from sklearn.svm import SVC

import kernax as kx
from benchmarks import data as sets
from benchmarks.data import Data
from benchmarks.harness import Table, arguments, machine, rbf_product, timed, timed_peer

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


def fit_peer(data: Data, C: float, gamma: float) -> tuple[np.ndarray, float, float]:
    """SVC's coefficients, seconds and accuracy, on dense or sparse rows, whichever is faster."""
    forms: list[Callable[[np.ndarray], Any]] = [np.asarray]
    if np.mean(data.X != 0) < 0.75:
        forms.append(scipy.sparse.csr_matrix)

    def run(form: Callable[[np.ndarray], Any]) -> tuple[float, Any, Any]:
        X = form(data.X.astype(np.float64))
        svc, seconds = timed_peer(lambda: SVC(C=C, gamma=gamma, cache_size=8000).fit(X, data.y))
        return seconds, svc, form

    seconds, svc, form = min(map(run, forms), key=lambda result: result[0])
    coef = np.zeros(len(data.y))
    coef[svc.support_] = scipy.sparse.csr_array(svc.dual_coef_).toarray()[0]
    return coef, seconds, svc.score(form(data.X_test), data.y_test)


def compare(
    name: str, data: Data, C: float, gamma: float, args: Any
) -> tuple[list[str], list[float]]:
    """A row of the table, and the seconds of kernax and of the peer."""
    kernel = kx.RBF.from_gamma(gamma)
    model, first, later = timed(lambda: kx.svm(kernel, data.X, data.y, C=C), args.repeats)
    cells = [
        name,
        "{:,} x {}".format(*data.X.shape),
        kx.Status(int(model.solution.status)).name,
        f"{first:.2f}",
        f"{later:.3f}",
        f"{dual_objective(data.X, data.y, np.asarray(model.coef), gamma):.2f}",
        f"{np.mean(np.sign(model(data.X_test)) == data.y_test):.4f}",
    ]
    if args.no_peer:
        return cells, [later]
    coef, seconds, accuracy = fit_peer(data, C, gamma)
    objective = dual_objective(data.X, data.y, coef, gamma)
    peer = [f"{seconds:.2f}", f"{objective:.2f}", f"{accuracy:.4f}", f"{seconds / later:.1f}"]
    return cells + peer, [later, seconds]


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, list(TASKS))
    parser.add_argument(
        "--full", action="store_true", help="all eight tasks at full size, as on an accelerator"
    )
    args = parser.parse_args(argv)
    print(machine(), end="\n\n")
    ours = ["Task", "Rows x features", "   Status", "First, s", "Later, s", "Objective", "Accuracy"]
    theirs = ["SVC, s", "SVC objective", "SVC accuracy", "Ratio"]
    table, times = Table(*ours, *([] if args.no_peer else theirs)), []
    for problem in problems(args.folder, args.tasks, args.full or jax.default_backend() != "cpu"):
        cells, seconds = compare(*problem, args)
        table.row(*cells)
        times.append(seconds)
    later, *peer = map(statistics.geometric_mean, zip(*times, strict=True))
    summary = [f"{peer[0]:.2f}", "", "", f"{peer[0] / later:.1f}"] if peer else []
    table.row("geometric mean", "", "", "", f"{later:.3f}", "", "", *summary)


if __name__ == "__main__":
    main()
