"""The estimators that learn their kernel, at their defaults, beside tuned rivals.

An error is the test RMSE over the targets' deviation, or the share of wrong labels. A rival is
tuned on a fifth of the training rows, and then fitted to all. Each time is that of a new process.
"""

import contextlib
import io
import itertools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import ensemble

import kernax as kx
from benchmarks import data as sets
from benchmarks.data import Data
from benchmarks.harness import Table, arguments, in_new_process, installed, machine, once
from kernax.sklearn import LearnedKernelClassifier, LearnedKernelRegressor

# The defaults were chosen on the first of these, and the second only judges them.
CHOSEN_ON = "california", "kin40k", "bike", "satimage", "ijcnn1"
UNSEEN = "protein", "elevators", "diamonds", "abalone", "nycflights"
UNSEEN += "cod_rna", "covtype_100k", "phishing", "a9a", "usps"  # type: ignore[assignment]

Predictor = Callable[[Any], Any]


def has_labels(data: Data) -> bool:
    return data.y.dtype.kind == "i"


def error(data: Data, predict: Predictor) -> float:
    found = np.asarray(predict(data.X_test))
    return float(np.mean(found != data.y_test)) if has_labels(data) else data.rmse(found)


def held_out(data: Data) -> Data:
    cut = len(data.y) * 4 // 5
    return Data(data.X[:cut], data.y[:cut], data.X[cut:], data.y[cut:])


def tuned(
    data: Data, fit: Callable[..., Predictor], *grids: Any, most: int | None = None
) -> Predictor:
    part = held_out(data)
    best = min(itertools.product(*grids), key=lambda own: error(part, fit(part.head(most), *own)))
    return fit(data, *best)


def by_kernax(data: Data) -> Predictor:
    cls = LearnedKernelClassifier if has_labels(data) else LearnedKernelRegressor
    return cls().fit(data.X, data.y).predict


def by_trees(data: Data) -> Predictor:
    cls = getattr(
        ensemble, f"HistGradientBoosting{'Classifier' if has_labels(data) else 'Regressor'}"
    )

    def fit(data: Data, rate: float, leaves: int) -> Predictor:
        model = cls(learning_rate=rate, max_leaf_nodes=leaves, max_iter=300, random_state=0)
        return model.fit(data.X, data.y).predict  # type: ignore[no-any-return]

    return tuned(data, fit, [0.03, 0.1], [15, 63])


def by_lightgbm(data: Data) -> Predictor:
    cls = getattr(installed("lightgbm"), "LGBMClassifier" if has_labels(data) else "LGBMRegressor")

    def fit(data: Data, rate: float, leaves: int) -> Predictor:
        model = cls(learning_rate=rate, num_leaves=leaves, n_estimators=300, verbose=-1)
        return model.fit(data.X, data.y).predict  # type: ignore[no-any-return]

    return tuned(data, fit, [0.03, 0.1], [15, 63])


def standardiser(data: Data) -> Callable[[Any], Any]:
    mean, deviation = data.X.mean(0, np.float64), data.X.std(0, np.float64)
    return lambda X: np.float32((X - mean) / np.where(deviation > 0, deviation, 1))


def by_rbf(data: Data) -> Predictor:
    standard = standardiser(data)
    median = float(kx.tuning.median_lengthscale(standard(data.X)))

    def fit(data: Data, share: float, reg: float) -> Predictor:
        y = np.eye(data.y.max() + 1)[data.y] if has_labels(data) else data.y
        model = kx.ridge(kx.RBF(share * median), standard(data.X), y, reg=reg, fit_intercept=True)
        return lambda X: model(standard(X)).argmax(1) if has_labels(data) else model(standard(X))

    return tuned(data, fit, [0.25, 0.5, 1, 2], [2e-3, 0.03, 0.5], most=4000)


def by_xrfm(data: Data) -> Predictor:
    """At its defaults. It takes its own validation rows, and does not fit them."""
    torch, standard, part = installed("torch"), standardiser(data), held_out(data)
    torch.set_flush_denormal(True)
    metric = "accuracy" if has_labels(data) else "mse"
    model = installed("xrfm").xRFM(device=torch.device("cpu"), tuning_metric=metric, verbose=False)
    targets = (y if has_labels(data) else y[:, None] for y in (part.y, part.y_test))
    y, y_valid = map(torch.tensor, targets)
    model.fit(torch.tensor(standard(part.X)), y, torch.tensor(standard(part.X_test)), y_valid)
    return lambda X: np.ravel(model.predict(torch.tensor(standard(X))))


METHODS = {
    "kernax": by_kernax,
    "trees": by_trees,
    "rbf": by_rbf,
    "lightgbm": by_lightgbm,
    "xrfm": by_xrfm,
}
OPTIONAL = "lightgbm", "xrfm"


def measured(method: str, data: Data) -> tuple[float, float]:
    if method in OPTIONAL:
        installed(method)  # imports are not timed
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        predict, seconds = once(lambda: METHODS[method](data))
        return error(data, predict), seconds


def table(folder: Path | None, name: str, rows: int) -> Data:
    data = sets.diabetes() if folder is None else sets.load(folder, name)
    chosen = np.random.default_rng(0).permutation(len(data.y))[:rows]
    data = Data(data.X[chosen], data.y[chosen], data.X_test[:10_000], data.y_test[:10_000])
    if not has_labels(data):
        return data.with_standard_targets()
    y, y_test = (np.searchsorted(np.unique(data.y), own) for own in (data.y, data.y_test))
    return data._replace(y=y, y_test=y_test)


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, [*CHOSEN_ON, *UNSEEN])
    parser.add_argument("--rows", type=int, default=20_000, help="the most training rows")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    args, errors = parser.parse_args(argv), []
    methods = [name for name in args.methods if name not in OPTIONAL or installed(name)]
    print(machine(), end="\n\n")
    shown = Table("Error / seconds", "Rows", *(name.rjust(14) for name in methods))
    for name in (args.tasks or UNSEEN) if args.folder else ["diabetes"]:
        data = table(args.folder, name, args.rows)
        found = [in_new_process(measured, method, data) for method in methods]
        shown.row(name, f"{len(data.y):,}", *(f"{e:.4f} / {seconds:.0f}" for e, seconds in found))
        errors.append(found)
    means = (map(statistics.geometric_mean, np.transpose(own)) for own in zip(*errors, strict=True))
    shown.row("geometric mean", "", *("{:.4f} / {:.0f}".format(*own) for own in means))


if __name__ == "__main__":
    main()
