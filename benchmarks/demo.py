"""An SVM and a ridge classifier on handwritten digits, beside scikit-learn."""

import logging
import logging.handlers
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC

import kernax as kx
from benchmarks.data import shifted_digits
from benchmarks.harness import Table, machine, timed, timed_peer
from kernax._runtime.guard import describe_routes

GAMMA, C, REG = 0.25, 10.0, 0.1


def main(rows: int | None = None) -> None:
    digits = shifted_digits().head(rows)
    parity = digits.one_against_rest(0, 2, 4, 6, 8)
    X, X_test, one_hot = digits.X, digits.X_test, np.eye(10)[digits.y]
    X_double, kernel = X.astype(np.float64), kx.RBF.from_gamma(GAMMA)
    print(machine())
    print(f"Data: scikit-learn's digits with one-pixel shifts, {len(X):,} training rows.\n")
    log, routes = logging.getLogger("kernax"), logging.handlers.BufferingHandler(100)
    log.setLevel(logging.INFO)
    log.addHandler(routes)
    table = Table(
        "Fit",
        "First call, s",
        "Later call, s",
        "scikit-learn, s",
        "Ratio, first",
        "Ratio, later",
        "Accuracy",
        "scikit-learn's",
        first_width=21,
    )

    def compare(
        name: str, ours: Callable[[], Any], theirs: Callable[[], Any], correct: Callable[[Any], Any]
    ) -> None:
        model, first, later = timed(ours, repeats=3)
        peer, seconds = timed_peer(theirs)
        accuracies = (np.mean(correct(np.asarray(f(X_test)))) for f in (model, peer.predict))
        times = f"{first:.2f}", f"{later:.3f}", f"{seconds:.3f}"
        ratios = f"{seconds / first:.1f}", f"{seconds / later:.1f}"
        table.row(name, *times, *ratios, *(f"{accuracy:.2%}" for accuracy in accuracies))

    compare(
        "SVM, even against odd",
        lambda: kx.svm(kernel, X, parity.y, C=C),
        lambda: SVC(C=C, gamma=GAMMA, cache_size=2000).fit(X_double, parity.y),
        lambda scores: np.sign(scores) == parity.y_test,
    )
    compare(
        "Ridge, ten classes",
        lambda: kx.ridge(kernel, X, one_hot, reg=REG),
        lambda: KernelRidge(alpha=REG, kernel="rbf", gamma=GAMMA).fit(X_double, one_hot),
        lambda scores: scores.argmax(1) == digits.y_test,
    )
    log.removeHandler(routes)
    log.setLevel(logging.NOTSET)
    print("\nThe first call compiles. kernax works in float32, and scikit-learn in float64.\n")
    print(*dict.fromkeys(record.getMessage() for record in routes.buffer), sep="\n")
    print(describe_routes())


if __name__ == "__main__":
    main()
