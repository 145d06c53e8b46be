"""`SVC` beside scikit-learn's with only the import changed. Each first call has a new process."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import sklearn.svm
from joblib.externals.loky import get_reusable_executor  # type: ignore[import-untyped]
from sklearn.model_selection import GridSearchCV

import kernax.sklearn
from benchmarks import data as sets
from benchmarks import svm
from benchmarks.data import Data
from benchmarks.harness import Timing, in_new_process, once, timed
from benchmarks.report import Peer, Result, run

SIZES = 500, 2000, 5000, 8000, 20_000, None
SEARCH_ROWS = 5000


def fit(library: Any, data: Data, C: float, gamma: float, is_search: bool) -> Any:
    estimator = library.SVC(C=C, gamma=gamma, cache_size=2000)
    if is_search:
        grid = {"C": C * np.geomspace(0.01, 100, 5), "gamma": gamma * np.geomspace(1 / 16, 16, 4)}
        estimator = GridSearchCV(estimator, grid, n_jobs=-1)
    return estimator.fit(data.X, data.y)


def ours(data: Data, C: float, gamma: float, is_search: bool) -> Timing:
    call = partial(fit, kernax.sklearn, data, C, gamma, is_search)
    (fitted, first), (_, later) = once(call), once(call)
    get_reusable_executor().shutdown()  # or this process would wait minutes for its idle workers
    return Timing(fitted.predict(data.X_test), first, later)


def theirs(data: Data, C: float, gamma: float, is_search: bool) -> tuple[np.ndarray, float]:
    """On the faster of dense and sparse rows."""
    forms = [data.X, *([scipy.sparse.csr_matrix(data.X)] if np.mean(data.X != 0) < 0.75 else [])]
    runs = [once(partial(fit, sklearn.svm, data._replace(X=X), C, gamma, is_search)) for X in forms]
    fitted, seconds = min(runs, key=lambda timed: timed[1])
    return fitted.predict(data.X_test), seconds


def compare(name: str, data: Data, C: float, gamma: float, is_search: bool) -> Result:
    timing = in_new_process(ours, data, C, gamma, is_search)
    expected, seconds = theirs(data, C, gamma, is_search)
    agreement = np.mean(timing.result == expected)
    work = f"{'5 x 4 search' if is_search else 'SVC'}, {name}, {len(data.y):,}"
    peer = Peer("SVC", seconds, "")
    return Result(work, timing, f"{agreement:.2%} agree", bool(agreement >= 0.998), peer)


def large_c(args: Any) -> Iterator[Result]:
    """Prices in dollars need a C so large that pair steps crawl. Test errors must agree to 0.1%."""
    if args.folder is None or args.tasks:
        return
    data = sets.load(args.folder, "diamonds").head(3000).standardised().in_float64()

    def fit_svr(library: Any) -> Any:
        return library.SVR(C=1e6, gamma=0.01, cache_size=2000).fit(data.X, data.y)

    timing = timed(partial(fit_svr, kernax.sklearn), 1)
    peer, seconds = once(partial(fit_svr, sklearn.svm))
    error, bound = (data.rmse(svr.predict(data.X_test)) for svr in (timing.result, peer))
    beside = Peer("SVR", seconds, f"RMSE {bound:.1f}")
    yield Result(
        "SVR, diamonds, 3,000", timing, f"RMSE {error:.1f}", error <= 1.001 * bound, beside
    )


def results(args: Any) -> Iterator[Result]:
    for name, data, C, gamma in svm.problems(args.folder, args.tasks or ["a9a"], True):
        data = data.head(args.rows).in_float64()
        for rows in (rows for rows in SIZES if (rows or 0) < len(data.y)):
            yield compare(name, data.head(rows), C, gamma, False)
        yield compare(name, data.head(SEARCH_ROWS), C, gamma, True)


def main(argv: list[str] | None = None) -> None:
    run(__doc__, {"estimators": results, "large-c": large_c}, list(svm.TASKS), argv)


if __name__ == "__main__":
    main()
