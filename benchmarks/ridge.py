"""RBF ridge regression: kernax in float32 beside scikit-learn's KernelRidge."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.kernel_ridge import KernelRidge

import kernax as kx
from benchmarks import data as sets
from benchmarks.data import Data
from benchmarks.harness import Table, arguments, machine, rbf_product, timed, timed_peer

# The gamma of each table, on standardised features and targets.
TASKS = {"california": 0.25, "protein": 0.5, "kin40k": 0.2, "elevators": 0.01, "bike": 0.1}
REG = 0.1


def problems(
    folder: Path | None, names: list[str] | None, rows: int
) -> Iterator[tuple[str, Data, float]]:
    if folder is None:
        yield "diabetes", sets.diabetes(), 0.01
        yield "generated", sets.generated_regression().head(rows), 0.03
        return
    for name in names or TASKS:
        yield name, sets.load(folder, name).head(rows).standardised(), TASKS[name]


def objective(data: Data, coef: Any, gamma: float) -> float:
    """Recomputed in float64, so that both libraries are judged alike."""
    coef = np.asarray(coef, np.float64)
    scores = rbf_product(data.X, coef, gamma)
    return float(np.sum((scores - data.y) ** 2) / 2 + REG / 2 * coef @ scores)


def compare(name: str, data: Data, gamma: float, args: Any) -> list[str]:
    def rmse(predictions: Any) -> str:
        return f"{np.sqrt(np.mean((predictions - data.y_test) ** 2)):.4f}"

    def peer(dtype: str) -> tuple[Any, float]:
        X, y = data.X.astype(dtype), data.y.astype(dtype)
        return timed_peer(lambda: KernelRidge(alpha=REG, kernel="rbf", gamma=gamma).fit(X, y))

    kernel = kx.RBF.from_gamma(gamma)
    model, first, later = timed(lambda: kx.ridge(kernel, data.X, data.y, reg=REG), args.repeats)
    predictions = np.asarray(model(data.X_test))
    cells = [
        name,
        "{:,} x {}".format(*data.X.shape),
        f"{first:.2f}",
        f"{later:.3f}",
        f"{objective(data, model.coef, gamma):.3f}",
        rmse(predictions),
    ]
    if args.no_peer:
        return cells
    (exact, double), (_, single) = peer("float64"), peer("float32")
    expected = exact.predict(data.X_test.astype(np.float64))
    return [
        *cells,
        f"{objective(data, exact.dual_coef_, gamma):.3f}",
        rmse(expected),
        f"{np.abs(predictions - expected).max():.0e}",
        f"{double:.3f} / {single:.3f}",
        f"{double / later:.1f} / {single / later:.1f}",
    ]


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, list(TASKS))
    parser.add_argument("--rows", type=int, default=12_000, help="the most training rows")
    args = parser.parse_args(argv)
    print(machine(), end="\n\n")
    ours = ["Task", "Rows x features", "First, s", "Later, s", "Objective", "RMSE"]
    theirs = ["Peer objective", "Peer RMSE", "Difference", "Peer 64 / 32 bit, s", "Ratio 64 / 32"]
    table = Table(*ours, *([] if args.no_peer else theirs))
    for name, data, gamma in problems(args.folder, args.tasks, args.rows):
        table.row(*compare(name, data.with_standard_targets(), gamma, args))


if __name__ == "__main__":
    main()
