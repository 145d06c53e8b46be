"""Each solver with each loss that it takes, against a float64 solver of another kind."""

import functools
import warnings

import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from tests.losses.catalogue import LOSSES, SMOOTH, objective, optimum, targets_for
from tests.reference import assert_close, rbf, table, uneven_weights

X, WEIGHTS, REG = table(), uneven_weights(60), 0.5
X[1], X[2] = X[0], 0
X[np.abs(X) < 0.4] = 0
QUADRATIC = ["squared hinge", "smooth hinge", "huber", "quantile"]  # test_dual.py has the rest
SOLVERS = {
    "SDCA": (kx.SDCA, LOSSES),
    "SAG": (kx.SAG, SMOOTH),
    "SAGA": (kx.SAGA, SMOOTH),
    "SGD": (kx.SGD, LOSSES),
    "CoordinateDescent": (kx.CoordinateDescent, SMOOTH),
    "Newton": (kx.Newton, SMOOTH),
    "WorkingSet": (kx.WorkingSet, QUADRATIC),
    "ProjectedGradient": (kx.ProjectedGradient, QUADRATIC),
}


def is_valid(solver, loss, data, fit_intercept):
    has_features = data in ("dense", "sparse")
    return loss in SOLVERS[solver][1] and (has_features or solver != "CoordinateDescent")


@pytest.mark.quick(9)
@pytest.mark.cross(
    only=is_valid,
    solver=SOLVERS,
    loss=LOSSES,
    data=["dense", "sparse", "kernel"],
    fit_intercept=[True, False],
)
def test_the_optimum_and_an_honest_early_stop(solver, loss, data, fit_intercept, x64):
    kernel, K = (kx.RBF(2.0), rbf(X, X, 2.0)) if data == "kernel" else (kx.Linear(), X @ X.T)
    rows, y = scipy.sparse.csr_array(X) if data == "sparse" else X, targets_for(loss, X)
    options = {"reg": REG, "weights": WEIGHTS, "fit_intercept": fit_intercept}
    fit = functools.partial(kx.fit, kernel, rows, y, LOSSES[loss].make(), **options)
    best, _, _ = optimum(loss, K, y, REG, WEIGHTS, fit_intercept)

    def excess(solution):
        coef = np.asarray(solution.coef)
        if data != "kernel":
            coef = np.linalg.lstsq(X.T, solution.primal_weights)[0]
        value = objective(loss, K, y, coef, float(solution.intercept), REG, WEIGHTS)
        assert_close(solution.objective, value, rtol=1e-9)
        assert np.all(np.asarray(solution.coef)[WEIGHTS == 0] == 0)
        return value - best

    # SGD gains a digit for a hundred times the passes.
    tol, accuracy = (1e-2, 1e-2) if solver == "SGD" else (1e-9, 1e-7)
    solution = fit(solver=SOLVERS[solver][0](tol=tol, max_steps=200_000)).solution
    assert solution.converged
    assert -1e-8 <= excess(solution) <= min(accuracy * best, solution.gap + 1e-10)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kx.ConvergenceWarning)
        early = fit(solver=SOLVERS[solver][0](tol=tol, max_steps=2)).solution
    assert early.steps <= 2
    assert excess(early) <= early.gap + 1e-10 < np.inf
