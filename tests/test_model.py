import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import kernax as kx
from tests.reference import (
    assert_close,
    central_difference,
    compilations,
    labels,
    rbf,
    table,
    targets,
)

X, QUERIES = table(), table(9, seed=7)
Y = labels(X)


@pytest.fixture(scope="module")
def model():
    return kx.svm(kx.RBF(2.0), X, Y, C=10)


def test_centres_and_coef_are_what_predicts(model):
    expected = rbf(QUERIES, X, 2.0) @ model.coef + model.intercept
    assert_close(model(QUERIES), expected, atol=2e-5)
    assert_close(pickle.loads(pickle.dumps(model))(QUERIES), expected, atol=2e-5)
    assert np.array_equal(model.centres, X)
    assert repr(model).startswith("Model(RBF(lengthscale=2), coef=[60], Solution(status=CONVERGED")


def test_compact_keeps_the_function_and_the_certificate(model):
    small = model.compact()
    assert 0 < len(model.support) < 40
    assert np.array_equal(small.centres, X[model.support])
    assert np.array_equal(small.support, model.support)
    assert small.solution.coef.shape == (60,)
    assert_close(small(QUERIES), model(QUERIES), atol=2e-5)


def test_compact_under_jit_needs_a_size(model):
    assert_close(jax.jit(lambda m: m.compact(40)(QUERIES))(model), model(QUERIES), atol=2e-5)
    assert np.all(np.isnan(jax.jit(lambda m: m.compact(3)(QUERIES))(model)))
    with pytest.raises(ValueError, match="size is 3"):
        model.compact(3)
    with pytest.raises(TypeError, match=r"compact\(size"):
        jax.jit(lambda m: m.compact())(model)


def test_compact_with_no_support_vector():
    flat = kx.svr(kx.RBF(2.0), X, Y, epsilon=5).compact()
    assert len(flat.support) == 0
    assert_close(flat(QUERIES), 0, atol=1e-6)


def test_predictions_have_gradients_in_the_queries(model):
    slope = jax.grad(lambda shift: model(QUERIES + shift).sum())(0.0)
    coef = np.float64(model.coef)
    expected = central_difference(lambda shift: (rbf(QUERIES + shift, X, 2.0) @ coef).sum(), 0.0)
    assert_close(slope, expected, rtol=1e-4)


def test_bad_queries(model):
    with pytest.raises(ValueError, match=r"\(9, 1\).*\(60, 5\)"):
        model(QUERIES[:, :1])
    with pytest.raises(ValueError, match="X holds NaN"):
        model(QUERIES * np.nan)
    with pytest.raises(ValueError, match="batch of models"):
        jax.tree.map(lambda leaf: leaf[None], model)(QUERIES)


def test_a_model_does_not_alias_its_data():
    for _ in range(10):  # JAX aliases only arrays that happen to be aligned
        data = X.astype(np.float32)
        model = kx.ridge(kx.RBF(2.0), data, Y, reg=1.0)
        data += 9
        assert np.array_equal(model.centres, X)


def test_input_as_users_have_it(model):
    frame, column = pd.DataFrame(X), pd.Series(Y.astype(np.int8), index=range(60, 0, -1))
    assert np.array_equal(kx.svm(kx.RBF(2), frame, column, C=10).coef, model.coef)
    assert np.array_equal(kx.svm(kx.RBF(2), X.tolist(), Y.tolist(), C=10).coef, model.coef)
    assert_close(model(scipy.sparse.csr_array(QUERIES)), model(QUERIES), atol=2e-5)


def test_a_model_on_features_takes_sparse_queries():
    model = kx.ridge(kx.Linear().warp(jnp.sin) + 1, X, Y, reg=1.0)
    assert model.primal_weights.shape == (6,)
    assert_close(model(scipy.sparse.csr_array(QUERIES)), model(QUERIES), atol=1e-6)


def test_eager_and_jit_agree(model):
    jitted = jax.jit(lambda X, y: kx.svm(kx.RBF(2.0), X, y, C=10))(X, Y)
    assert_close(jitted(QUERIES), model(QUERIES), atol=3e-3)


def test_a_weight_deletes_or_repeats_a_row():
    weights = np.tile([0, 2, 1], 20)
    rows = np.repeat(np.arange(60), weights)
    for fit in (
        lambda X, y, **options: kx.svm(kx.RBF(2.0), X, y, C=10, **options),
        lambda X, y, **options: kx.ridge(kx.RBF(2.0), X, y, reg=1.0, **options),
    ):
        assert_close(fit(X, Y, weights=weights)(QUERIES), fit(X[rows], Y[rows])(QUERIES), atol=5e-3)


def test_new_values_do_not_recompile():
    def fit_and_predict(value):
        solver = kx.WorkingSet(tol=value / 1000, max_steps=int(1000 * value))
        kx.svr(kx.RBF.from_gamma(value), X, Y, C=value, epsilon=value / 10, solver=solver)(QUERIES)
        kx.ridge(kx.RBF(value), X, targets(X), reg=value)(QUERIES)

    fit_and_predict(0.5)
    with compilations() as seen:
        for value in (0.5, 1, 2.0, np.float64(3), np.float32(4)):
            fit_and_predict(value)
    assert not seen


def test_a_model_can_be_jitted(model):
    assert_close(jax.jit(model)(QUERIES), model(QUERIES), atol=2e-5)


@pytest.mark.filterwarnings("error")
def test_a_variable_that_changes_after_the_fit_is_reported():
    def kernel(x, z):
        return jnp.exp(-gamma * jnp.sum((x - z) ** 2))

    gamma = 0.5
    model = kx.ridge(kernel, X, Y, reg=1.0)
    assert_close(jax.jit(lambda model: model(X))(model), model(X), atol=1e-6)
    gamma = 0.1
    with pytest.warns(UserWarning, match="changed since the fit"):
        model(X)
