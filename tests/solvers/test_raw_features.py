"""Linear models on columns of very different scales, where coordinate methods crawl."""

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

import kernax as kx
from kernax.sklearn import SVC
from tests.hardening import exact
from tests.reference import assert_close, rbf, table

UNIT = table(220, 6)
X = np.float32(UNIT * [1e4, 1e3, 1, 1e-2, 50, 1] + [3e4, 0, 0, 0, 200, 0])
Y = UNIT[:200, :3].sum(1) + table(200, 1, seed=1)[:, 0]


def expected(recipe, y, reg=1.0, rows=X):
    return exact.scores(recipe, np.float64(rows), y, reg, fit_intercept=True)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.quick(1)
def test_an_svm_is_right_and_sparse(form):
    y = np.sign(Y)
    model, right = kx.svm(kx.Linear(), form(X[:200]), y), expected("svm", y)
    assert model.solution.converged
    assert_close(model(form(X)), right, atol=1e-4)
    assert model.support.tolist() == np.flatnonzero(y * right[:200] < 1 + 1e-4).tolist()


def test_an_svr_is_right_with_weights_and_a_copied_column():
    rows, weights = np.hstack([X, X[:, :1]]), np.arange(200) % 3
    model = kx.svr(kx.Linear(), rows[:200], Y, weights=weights)
    repeated = np.repeat(np.arange(200), weights)
    right = expected("svr", Y[repeated], rows=np.vstack([rows[repeated], rows]))
    assert_close(model(rows), right[len(repeated) :], atol=1e-4)


def test_so_is_the_estimator():
    fitted = SVC(kernel="linear").fit(np.float64(X[:200]), Y > 0)
    assert_close(fitted.decision_function(X), expected("svm", np.sign(Y)), atol=1e-4)


def test_float64_data_gets_there_too(x64):
    model = kx.svr(kx.Linear(), np.float64(X[:200]), Y)
    assert_close(model(X), expected("svr", Y), atol=1e-6)


def test_a_gradient_is_right_or_says_that_it_is_not():
    y = np.sign(Y)
    slope = jax.grad(lambda C: kx.svm(kx.Linear(), X[:200], y, C=C)(X[200:])[0])
    above, below = (expected("svm", y, 1 / C)[200] for C in (0.02001, 0.01999))
    assert_close(slope(0.02), (above - below) / 2e-5, rtol=1e-2)
    with pytest.warns(kx.ConvergenceWarning):
        slope(1e8)


@pytest.mark.parametrize("recipe", ["svm", "svr"])
@pytest.mark.quick(1)
def test_a_huge_c_on_a_smooth_kernel_takes_few_steps(recipe):
    rows, y = np.float32(UNIT[:, :2]), np.sign(Y) if recipe == "svm" else np.float32(Y)
    model = getattr(kx, recipe)(kx.RBF(4.0), rows[:200], y, C=1e6)
    features = exact.features_of(rbf(np.float64(rows), np.float64(rows), 4.0))
    assert_close(model(rows), expected(recipe, np.float64(y), 1e-6, features), atol=2e-3)
    assert model.solution.steps < 30


def test_a_slow_fit_with_no_factor_goes_on_as_it_was():
    X, y = UNIT[:200, :2], np.sign(Y)
    K = -(cdist(X, X) ** 1.98)
    default, plain = (
        kx.solve(K, y, kx.Hinge(), reg=1e-3, fit_intercept=True, solver=solver)
        for solver in (None, kx.WorkingSet())
    )
    assert default.steps == plain.steps > 35
    assert_close(default.coef, plain.coef)
