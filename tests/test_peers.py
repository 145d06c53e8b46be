"""Default settings in float32, on real tables, against scikit-learn and LIBSVM's guide."""

import contextlib
import warnings

import numpy as np
import pytest
from sklearn import datasets
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import MinMaxScaler, scale
from sklearn.svm import SVC, SVR

import kernax as kx
from benchmarks import data as sets
from tests.reference import assert_close

both_solvers = pytest.mark.parametrize("solver", [None, kx.ProjectedGradient()], ids=repr)


@both_solvers
@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_digits])
@pytest.mark.quick(1)
def test_svm_agrees_with_svc(load, solver):
    X, y = load(return_X_y=True)
    X, y, gamma = scale(X), np.where(y % 2, 1, -1), 1 / X.shape[1]
    for C in (0.1, 1, 100):
        model = kx.svm(kx.RBF.from_gamma(gamma), X[150:], y[150:], C=C, solver=solver)
        peer = SVC(C=C, gamma=gamma).fit(X[150:], y[150:])
        assert_close(model(X), peer.decision_function(X), atol=2e-2)


@both_solvers
@pytest.mark.quick(1)
def test_svr_agrees_with_scikit_learn(solver):
    X, y = map(scale, datasets.load_diabetes(return_X_y=True))
    model = kx.svr(kx.RBF.from_gamma(0.1), X[50:], y[50:], C=10, solver=solver)
    assert_close(model(X), SVR(C=10, gamma=0.1).fit(X[50:], y[50:]).predict(X), atol=2e-2)


def assert_ridge_agrees(data, solver, regs):
    gamma = 1 / data.X.shape[1]
    for reg in regs:
        model = kx.ridge(kx.RBF.from_gamma(gamma), data.X, data.y, reg=reg, solver=solver)
        peer = KernelRidge(alpha=reg, kernel="rbf", gamma=gamma).fit(np.float64(data.X), data.y)
        assert_close(model(data.X_test), peer.predict(np.float64(data.X_test)), atol=5e-3)


@pytest.mark.parametrize("solver", [None, kx.ConjugateGradient()], ids=repr)
def test_ridge_agrees_with_kernel_ridge(solver):
    assert_ridge_agrees(sets.diabetes().with_standard_targets(), solver, [1e-3, 0.1, 10])


@pytest.mark.parametrize("solver", [None, kx.ConjugateGradient()], ids=repr)
@pytest.mark.parametrize("name", ["abalone", "bike", "california", "diamonds", "protein"])
def test_ridge_agrees_on_larger_tables(name, solver, data_folder):
    data = sets.load(data_folder, name).head(4000).standardised().with_standard_targets()
    assert_ridge_agrees(data, solver, [1e-2, 1])


@both_solvers
@pytest.mark.parametrize(
    ("name", "C", "gamma", "correct", "objective"),
    [
        ("svmguide1", 1, 0.25, 3846, 507.307),
        ("svmguide1", 2, 2, 3875, None),
        ("svmguide3", 128, 0.125, 36, None),
    ],
)
def test_the_published_results_of_libsvm(name, C, gamma, correct, objective, solver, data_folder):
    files = [data_folder / "libsvm" / f"{name}{ending}" for ending in ("", ".t")]
    X, y, X_test, y_test = datasets.load_svmlight_files(files)
    scaler = MinMaxScaler((-1, 1)).fit(X.toarray())
    X, X_test = (scaler.transform(rows.toarray()) for rows in (X, X_test))
    # At C = 128, float32 rounding is about as large as the tolerance.
    may_stall = warnings.catch_warnings(action="ignore") if C > 100 else contextlib.nullcontext()
    with may_stall:
        model = kx.svm(kx.RBF.from_gamma(gamma), X, np.where(y > 0, 1, -1), C=C, solver=solver)
    assert model.solution.status in (kx.Status.CONVERGED, kx.Status.STALLED)
    assert abs(np.sum((model(X_test) > 0) == (y_test > 0)) - correct) <= 1
    if objective:
        assert_close(C * (model.solution.objective - model.solution.gap), objective, atol=1e-3)
