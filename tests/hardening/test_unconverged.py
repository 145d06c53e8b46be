"""Under `jit` and `vmap` nothing can warn, so a fit that ends far from the optimum gives NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from tests import reference
from tests.reference import assert_close

pytestmark = pytest.mark.usefixtures("x32")

X = reference.table()
Y, SIGNS = reference.targets(X), reference.labels(X)
CLASSES, K = np.digitize(Y, [0.2, 1.0]), reference.rbf(X, X, 2.0)

FITS = {
    "svm": lambda **o: kx.svm(kx.RBF(2.0), X, SIGNS, **o)(X),
    "solve": lambda **o: kx.solve(K, Y, kx.Squared(), reg=1.0, **o).coef,
    "nu_svr": lambda **o: kx.nu_svr(kx.RBF(2.0), X, Y, **o)(X),
    "one_vs_rest": lambda **o: kx.multiclass.one_vs_rest(kx.RBF(2.0), X, CLASSES, **o)(X),
    "multinomial": lambda **o: kx.multiclass.multinomial(kx.RBF(), X, CLASSES, reg=0.1, **o)(X),
    "qp": lambda max_steps, **o: (
        kx.qp.solve(
            K[:5, :5],
            -Y[:5],
            -np.eye(5),
            np.zeros(5),
            solver=kx.qp.InteriorPoint(max_steps=max_steps),
            **o,
        ).x
    ),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.quick(2)
def test_a_lane_that_is_far_off_is_nan_and_harms_no_other(name):
    stopped, finished = jax.vmap(lambda steps: FITS[name](max_steps=steps))(jnp.array([0, 100]))
    assert np.isnan(stopped).all()
    assert_close(finished, FITS[name](max_steps=100), atol=5e-3)


@pytest.mark.quick(1)
@pytest.mark.parametrize("name", FITS)
def test_the_last_iterate_can_be_kept(name):
    with pytest.warns(kx.ConvergenceWarning):
        eager = FITS[name](max_steps=0)
    kept = jax.jit(lambda steps: FITS[name](max_steps=steps, keep_unconverged=True))(0)
    assert np.isfinite(kept).all()
    assert_close(kept, eager, atol=1e-4)


def test_a_fit_that_is_right_to_rounding_is_kept():
    model = jax.jit(lambda X: kx.svm(kx.RBF(2.0), X, SIGNS, tol=0))(X)
    assert not model.solution.converged
    coef, intercept = reference.svm(K, SIGNS, 1)
    assert_close(model(X), K @ coef + intercept, atol=1e-4)


def test_the_gradient_of_a_fit_that_rounding_has_spoilt_is_nan():
    rng = np.random.default_rng(0)
    X, Q = rng.standard_normal((2, 200, 5))
    y = np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.1 * rng.standard_normal(200)
    signs = np.sign(y + 0.3 * rng.standard_normal(200))
    slope = jax.jit(jax.grad(lambda scale, C: kx.svm(kx.RBF(scale), X, signs, C=C)(Q).mean()))
    assert np.isnan(slope(10.0, 1e5))
    assert np.isfinite(slope(10.0, 1.0))


def test_an_invalid_input_is_named():
    X = np.float32(reference.table())
    good = {"X": X, "y": np.float32(reference.labels(X)), "weights": np.ones(len(X), np.float32)}
    good |= {"reg": np.float32(1), "kernel": np.float32(1)}
    spoilt = [good | {name: good[name] * (np.nan if name in "Xy" else -1)} for name in good]

    def fit(own):
        kernel, C = kx.RBF(own["kernel"]), 1 / own["reg"]
        return kx.svm(kernel, own["X"], own["y"], C=C, weights=own["weights"]).solution

    solutions = jax.jit(jax.vmap(fit))(jax.tree.map(lambda *own: np.stack(own), good, *spoilt))
    assert solutions.invalid_input.tolist() == [None, *good]
    assert "INVALID_INPUT (invalid y)" in repr(jax.tree.map(lambda leaf: leaf[2], solutions))
    assert fit(good).invalid_input is None


def test_a_gradient_that_float32_cannot_give_is_nan():
    rng = np.random.default_rng(0)
    X, Q = rng.standard_normal((2, 200, 5))
    y = np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.1 * rng.standard_normal(200)

    def expected(scale, reg):
        return np.mean(
            reference.rbf(Q, X, scale)
            @ np.linalg.solve(reference.rbf(X, X, scale) + reg * np.eye(200), y)
        )

    slope = jax.jit(jax.grad(lambda scale, reg: kx.ridge(kx.RBF(scale), X, y, reg=reg)(Q).mean()))
    assert np.isnan(slope(10.0, 1e-4))
    known = jax.jit(jax.grad(lambda scale, _: kx.ridge(kx.RBF(scale), X, y, reg=2e-3)(Q).mean()))
    for fn, scale, reg in ((slope, 10.0, 1e-2), (slope, 1.0, 1e-4), (known, 10.0, 2e-3)):
        right = (expected(scale + 1e-4, reg) - expected(scale - 1e-4, reg)) / 2e-4
        assert_close(fn(scale, reg), right, rtol=1e-2)
