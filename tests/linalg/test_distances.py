import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

import kernax as kx
from kernax._linalg.distances import MOST_SUMMED
from kernax._runtime import device as _device
from tests.reference import assert_close, central_difference, rbf, table

GAMMA_ONE = kx.RBF.from_gamma(1.0)


@pytest.fixture(params=["native", "split"])
def products(request, tune):
    """Runs a test on this device's products, and on the float16 split."""
    if request.param == "split":
        tune(_device.GPU)


def widened(column, features):
    return np.pad(np.reshape(column, (-1, 1)), ((0, 0), (0, features - 1)))


@pytest.mark.parametrize("features", [1, 7, 101])
@pytest.mark.quick(3)
def test_no_cancellation_far_from_the_origin(features, products):
    for column in ([6000, 6000.5, -6000, -6000.5], [20.1, 20.6, 0, 0], [1e6, 1e6 + 0.5, -1e6, 0]):
        assert_close(kx.gram(GAMMA_ONE, widened(column, features))[0, 1], 0.778801, atol=2e-6)


def test_no_cancellation_in_wide_sparse_rows():
    X = scipy.sparse.csr_array(widened([6000, 6000.5, -6000], 1000))
    assert_close(kx.gram(GAMMA_ONE, X)[0, :2], [1, 0.778801], atol=1e-6)


@pytest.mark.parametrize("features", [1, 101])
@pytest.mark.quick(2)
def test_one_row_does_not_change_another(features, products):
    gram = jax.jit(lambda X, Z: kx.gram(GAMMA_ONE, X, Z))
    for intruder in (1e5, 1e30, np.nan):
        crowd, plain = widened([0.5, intruder], features), widened([0.0, 0.0], features)
        assert_close(gram(crowd, plain)[0, 0], 0.778801, atol=1e-6)
        assert_close(gram(plain, crowd)[0, 0], 0.778801, atol=1e-6)


def clusters(spread, copies, features=MOST_SUMMED + 1):
    """Distant groups of `copies` near neighbours each."""
    X = np.repeat(spread * table(48 // copies, features), copies, 0)
    X += table(48, features, seed=1) / 8
    return X.astype(np.float32).astype(np.float64)


@pytest.mark.parametrize("features", [20, MOST_SUMMED + 1])
def test_accuracy_at_every_spread(features, products):
    for spread in (0.01, 1, 1.5, 3, 10, 1e3):
        for copies in (1, 2, 6):
            X = clusters(spread, copies, features)
            assert_close(kx.gram(kx.RBF(), X), rbf(X, X), atol=2e-5)
            assert_close(kx.gram(kx.Matern(nu=0.5), X), np.exp(-cdist(X, X)), atol=2e-5)


def test_gradient_on_every_route(products):
    slope = jax.jit(jax.grad(lambda t, X: kx.gram(kx.RBF(t), X).sum()))
    for X in (clusters(0.3, 2), clusters(100, 2), clusters(100, 6), table(48, 3)):
        expected = central_difference(lambda t, X=X: rbf(X, X, t).sum(), 1.0)
        assert_close(slope(1.0, X), expected, rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_dot_products_at_any_scale(scale, products):
    X = (scale * table(30, 50) * np.logspace(-3, 3, 30)[:, None]).astype(np.float32).astype(float)
    norms = np.linalg.norm(X, axis=1)
    error = (np.float64(kx.gram(kx.Linear(), X)) - X @ X.T) / np.outer(norms, norms)
    assert np.abs(error).max() < 1e-6
