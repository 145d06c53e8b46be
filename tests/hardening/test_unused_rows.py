"""A row of weight 0 is a deleted row, whatever it holds."""

import jax
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from tests.reference import assert_close, labels, table, targets

X = table(60)
WEIGHTS = np.float32(np.arange(60) % 20 != 0)
USED = WEIGHTS > 0
FITS = {
    "ridge": (targets, lambda k, X, y, **o: kx.ridge(k, X, y, reg=1.0, fit_intercept=True, **o)),
    "svm": (labels, lambda k, X, y, **o: kx.svm(k, X, y, tol=1e-4, **o)),
    "logistic": (labels, lambda k, X, y, **o: kx.logistic(k, X, y, reg=1.0, **o)),
    "nu_svr": (targets, lambda k, X, y, **o: kx.nu_svr(k, X, y, tol=1e-4, **o)),
}


def spoilt(values, by):
    values = np.float32(values).copy()
    values[~USED] = by
    return values


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize(
    ("kernel", "value"),
    [
        (kx.Matern(2.0), np.nan),
        (kx.Matern(2.0), 1e30),
        (kx.Linear(), 1e30),
        (kx.Polynomial(3, scale=0.1), 1e5),
        ((0.1 * kx.Linear()).exp(), 30.0),
    ],
)
def test_wild_rows_and_targets_change_nothing(name, kernel, value):
    y, fit = FITS[name][0](X), FITS[name][1]
    model = fit(kernel, spoilt(X, value), spoilt(y, value), weights=WEIGHTS)
    assert_close(model(X), fit(kernel, X[USED], y[USED])(X), atol=2e-3)


def test_nor_do_they_change_a_gradient_under_jit():
    def total(scale, X, y, weights):
        return kx.ridge(kx.Polynomial(3, scale=scale), X, y, reg=1.0, weights=weights)(
            table(5)
        ).sum()

    y, slope = targets(X), jax.jit(jax.grad(total))
    found = slope(0.1, spoilt(X, 1e20), spoilt(y, np.nan), WEIGHTS)
    assert_close(found, slope(0.1, np.float32(X), np.float32(y), WEIGHTS), rtol=1e-3)


def test_nor_does_a_sparse_one():
    kernel, y = kx.Polynomial(3, scale=0.1), targets(X)
    model = kx.ridge(kernel, scipy.sparse.csr_array(spoilt(X, 1e20)), y, reg=1.0, weights=WEIGHTS)
    expected = kx.ridge(kernel, X[USED], y[USED], reg=1.0)(X)
    assert_close(model(scipy.sparse.csr_array(np.float32(X))), expected, atol=2e-3)


def test_a_row_that_is_used_must_be_finite():
    with pytest.raises(ValueError, match="X holds NaN"):
        kx.ridge(kx.RBF(), spoilt(X, np.nan), targets(X), reg=1.0, weights=1 - WEIGHTS)


def test_nor_do_they_cost_far_rows_and_targets_their_digits(x32):
    rows, y = np.float64(X) + 1e9, np.float64(targets(X))
    expected = kx.ridge(kx.RBF(2.0), X[USED], y[USED], reg=1.0, fit_intercept=True)
    rows[~USED], far = np.nan, np.where(USED, y + 1e9, np.nan)
    model = kx.ridge(kx.RBF(2.0), rows, far, reg=1.0, fit_intercept=True, weights=WEIGHTS)
    assert_close(model.coef[USED], expected.coef, atol=1e-4)
