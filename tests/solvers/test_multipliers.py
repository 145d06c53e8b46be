"""Many rows of few features with a kink in the loss, at a C where coordinate ascent crawls."""

import jax
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from tests.hardening import exact
from tests.reference import assert_close, table

ROWS = 4096
X = np.float32(table(ROWS + 20, 6) * [1, 1, 10, 1, 0.1, 1])
Y = np.float32(X[:ROWS, :2].sum(1) + table(ROWS, 1, seed=1)[:, 0])


def expected(recipe, y, reg, rows=X, fit_intercept=True):
    return exact.scores(recipe, np.float64(rows), np.float64(y), reg, fit_intercept)


@pytest.mark.quick(1)
@pytest.mark.cross(
    recipe=["svm", "svr"], form=[np.asarray, scipy.sparse.csr_array], fit_intercept=[True, False]
)
def test_it_takes_some_tens_of_steps(recipe, form, fit_intercept, only_float32):
    y = np.sign(Y) if recipe == "svm" else Y
    model = getattr(kx, recipe)(kx.Linear(), form(X[:ROWS]), y, C=30, fit_intercept=fit_intercept)
    assert model.solution.converged
    assert model.solution.steps < 80
    assert_close(model(form(X)), expected(recipe, y, 1 / 30, X, fit_intercept), atol=2e-3)


def test_weights_exact_zeros_and_a_warm_start():
    y, weights = np.sign(Y), np.arange(ROWS) % 3
    model = kx.svm(kx.Linear(), X[:ROWS], y, weights=weights)
    repeated = np.repeat(np.arange(ROWS), weights)
    right = expected("svm", y[repeated], 1, np.vstack([X[repeated], X]))[len(repeated) :]
    assert_close(model(X), right, atol=2e-3)
    assert not model.coef[(y * right[:ROWS] > 1.01) | (weights == 0)].any()
    again = kx.svm(kx.Linear(), X[:ROWS], y, weights=weights, init=model.solution)
    assert again.solution.steps <= 1


@pytest.mark.quick(1)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_quantile_in_any_unit_under_jit(unit):
    def residuals(rows):
        loss, y = kx.Quantile(0.8), unit * Y
        return kx.fit(kx.Linear(), rows, y, loss, reg=0.01 / unit, fit_intercept=True)(rows) - y

    found = jax.jit(residuals)(X[:ROWS]) / unit
    assert np.mean(found > 1e-3) <= 0.8 <= np.mean(found > -1e-3)
    assert np.sum(np.abs(found) < 1e-3) < 20


def test_its_gradient(x64):
    rows, y, change = np.float64(X), np.float64(Y), table(ROWS, 1, seed=2)[:, 0]
    slope = jax.grad(lambda t: kx.svr(kx.Linear(), rows[:ROWS], y + t * change)(rows[ROWS:])[0])
    above, below = (expected("svr", y + t * change, 1)[ROWS] for t in (1e-6, -1e-6))
    assert_close(slope(0.0), (above - below) / 2e-6, rtol=1e-4)  # a kink is 1e-5 away


NOISE = np.float32(table(ROWS, 1, seed=3)[:, 0])
AWKWARD = {
    "random labels": ("svm", 1, np.sign(NOISE)),
    "large features": ("svm", 30, np.sign(Y)),
    "targets mostly inside the tube": ("svr", 1, 0.03 * NOISE),
    "one target that is not 0": ("svr", 1, np.float32(np.arange(ROWS) < 1)),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.quick(2)
def test_under_jit_where_there_is_no_fallback(name):
    recipe, scale, y = AWKWARD[name]
    model = jax.jit(getattr(kx, recipe))(kx.Linear(), scale * X[:ROWS], y)
    assert model.solution.steps < 150
    assert_close(model(scale * X), expected(recipe, y, 1, scale * X), atol=2e-3 * np.ptp(y))
