"""Tuning, cross-validation and many classes, beside scikit-learn on all cores."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC

import kernax as kx
from benchmarks import data as sets
from benchmarks import svm
from benchmarks.data import Data
from benchmarks.harness import Table, arguments, machine, once, timed, timed_peer

TASKS = {
    "scales": ["kin40k", "protein"],
    "grid": ["a9a", "ijcnn1", "cod_rna", "covtype_100k", "mnist"],
    "classes": ["usps", "satimage"],
}
Row = tuple[Callable[[], Any], Callable[[], Any], Callable[[Any, Any], str]]
"""Our run, the peer's, and a comparison of their results."""


def scales(data: Data) -> Row:
    """A length scale for each feature by gradient, beside a 10 x 10 grid of one gamma and alpha."""
    data = data.standardised().with_standard_targets()
    cut = len(data.y) * 4 // 5

    def ours() -> kx.Model:
        criterion = kx.tuning.HoldOut(data.X[:cut], data.y[:cut], data.X[cut:], data.y[cut:])
        kernel = kx.RBF(kx.tuning.median_lengthscale(data.X, per_feature=True))
        tuned = kx.tuning.tune(criterion, kernel, reg=0.1, steps=30)
        return kx.ridge(tuned.kernel, data.X, data.y, reg=tuned.reg)

    def peer() -> GridSearchCV:
        grid = {"gamma": np.geomspace(0.005, 5, 10), "alpha": np.geomspace(1e-3, 10, 10)}
        return GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3, n_jobs=-1).fit(data.X, data.y)

    def compare(model: kx.Model, search: GridSearchCV) -> str:
        errors = (np.asarray(fn(data.X_test)) - data.y_test for fn in (model, search.predict))
        return "test RMSE {:.4f} / {:.4f}".format(*(np.sqrt(np.mean(e**2)) for e in errors))

    return ours, peer, compare


def grid(data: Data, gamma: float) -> Row:
    """Five folds and 20 values of C."""
    Cs, folds = np.geomspace(0.01, 100, 20), np.arange(len(data.y)) % 5

    def ours() -> Any:
        kernel = kx.RBF.from_gamma(gamma)
        return kx.tuning.cross_validate(kernel, data.X, data.y, kx.Hinge(), C=Cs, folds=folds)

    def peer() -> GridSearchCV:
        svc, split = SVC(gamma=gamma, cache_size=2000), PredefinedSplit(folds)
        return GridSearchCV(svc, {"C": Cs}, cv=split, n_jobs=-1, refit=False).fit(data.X, data.y)

    def compare(result: Any, search: GridSearchCV) -> str:
        difference = 1 - result.mean_errors - search.cv_results_["mean_test_score"]
        return f"accuracies differ by {np.abs(difference).max():.4f}"

    return ours, peer, compare


def classes(data: Data, gamma: float) -> Row:
    """One against one, at C = 10."""

    def compare(ours: Any, peer: SVC) -> str:
        return f"{np.mean(ours.predict(data.X_test) == peer.predict(data.X_test)):.2%} agree"

    return (
        lambda: kx.multiclass.one_vs_one(kx.RBF.from_gamma(gamma), data.X, data.y, C=10),
        lambda: SVC(C=10, gamma=gamma, cache_size=2000).fit(data.X, data.y),
        compare,
    )


def row_for(part: str, name: str, folder: Path | None, rows: int) -> Row:
    if part == "scales":
        return scales(
            (sets.load(folder, name) if folder else sets.generated_regression()).head(rows)
        )
    if part == "grid":
        _, data, _, gamma = next(svm.problems(folder, [name], True))
        return grid(data.head(rows), gamma)
    if folder is None:
        return classes(sets.shifted_digits().head(rows), 0.25)
    data = sets.load(folder, name)
    return classes(data, 0.008) if name == "usps" else classes(data.standardised(), 0.1)


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, [name for names in TASKS.values() for name in names])
    parser.add_argument("--rows", type=int, default=5000, help="the most rows in a search")
    args = parser.parse_args(argv)
    print(machine(), end="\n\n")
    headings = "First, s", "Later, s", "Peer, s", "Ratio", "Result, kernax / peer".rjust(28)
    table = Table("Task", *headings, first_width=20)
    for part, names in TASKS.items():
        for name in names if args.folder else ["generated"]:
            if args.tasks and name not in args.tasks:
                continue
            ours, peer, compare = row_for(part, name, args.folder, args.rows)
            result, first, later = timed(ours, args.repeats)
            cells = [f"{part}, {name}", f"{first:.1f}", f"{later:.2f}"]
            if not args.no_peer:
                theirs, seconds = (timed_peer if part == "classes" else once)(peer)
                cells += [f"{seconds:.2f}", f"{seconds / later:.1f}", compare(result, theirs)]
            table.row(*cells)


if __name__ == "__main__":
    main()
