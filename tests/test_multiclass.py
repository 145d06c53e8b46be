import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import kernax as kx
from benchmarks import data as sets
from kernax import multiclass
from tests import reference
from tests.reference import assert_close, central_difference, rbf, table, targets, uneven_weights

X, QUERIES, WEIGHTS = table(90, 3), table(200, 3, seed=3), uneven_weights(90)
CODES = np.digitize(targets(X), [-0.2, 0.5, 1.2])
NAMES = np.array(["pear", "fig", "lime", "date"])[CODES]
SCHEMES = [multiclass.one_vs_one, multiclass.one_vs_rest, multiclass.multinomial]


@pytest.mark.parametrize("mode", ["dense", "streamed"])
@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.quick(1)
def test_one_against_one_is_libsvm(mode, lanes, tune):
    tune(lanes=lanes)
    ours = multiclass.one_vs_one(kx.RBF(), X, pd.Series(NAMES), C=3, mode=mode)
    peer = SVC(C=3, gamma=0.5, decision_function_shape="ovo").fit(X, NAMES)
    assert_close(ours(QUERIES), peer.decision_function(QUERIES), atol=5e-3)
    votes = np.sort(ours.class_scores(QUERIES))
    assert np.any(votes[:, -1] == votes[:, -2])
    assert ours.compact().predict(QUERIES).tolist() == peer.predict(QUERIES).tolist()


def test_classes_of_very_different_sizes():
    y = np.append(np.zeros(84, int), [1, 1, 2, 2, 2**32 + 2, 2**32 + 2])
    peer = SVC(kernel="linear", decision_function_shape="ovo").fit(X, y)
    ours = multiclass.one_vs_one(kx.Linear(), X, y)
    assert_close(ours(QUERIES), peer.decision_function(QUERIES), atol=1e-2)
    assert ours.classes.tolist() == [0, 1, 2, 2**32 + 2]


def test_one_against_the_rest():
    peer = OneVsRestClassifier(SVC(C=3, gamma=0.5)).fit(X, NAMES)
    ours = multiclass.one_vs_rest(kx.RBF(), X, NAMES, C=3)
    assert_close(ours(QUERIES), peer.decision_function(QUERIES), atol=5e-3)
    ridge = multiclass.one_vs_rest(kx.RBF(), X, CODES, kx.Squared(), reg=0.5)
    coef, intercept = reference.ridge(rbf(X, X), 2 * np.eye(4)[CODES] - 1, 0.5, None, True)
    assert_close(ridge(QUERIES), rbf(QUERIES, X) @ coef + intercept, atol=1e-4)


def peer_probabilities(lengthscale, reg, fit_intercept):
    values, vectors = np.linalg.eigh(rbf(X, X, lengthscale))
    peer = LogisticRegression(C=1 / reg, fit_intercept=fit_intercept, solver="newton-cg", tol=1e-13)
    features = vectors * np.sqrt(values)
    return peer.fit(features, CODES, WEIGHTS).predict_proba(features)


@pytest.mark.filterwarnings("ignore:.*[Ll]ine.[Ss]earch")
@pytest.mark.cross(fit_intercept=[True, False], is_double=[True, False])
@pytest.mark.quick(1)
def test_multinomial_probabilities_and_their_derivatives(fit_intercept, is_double):
    def probabilities(t):
        options = {"weights": WEIGHTS, "fit_intercept": fit_intercept}
        model = multiclass.multinomial(kx.RBF(1 + t), X, CODES, reg=0.1 + t, **options)
        return model.probabilities(X)

    def expected(t):
        return peer_probabilities(1 + t, 0.1 + t, fit_intercept)

    slope, tol = central_difference(expected, 0, 1e-4), 1e-5 if is_double else 5e-3
    with jax.enable_x64(is_double):
        value, tangent = jax.jvp(probabilities, (0.0,), (1.0,))
        backward = jax.grad(lambda t: probabilities(t)[:, 0].mean())(0.0)
    assert_close(value, expected(0), atol=tol)
    assert_close(tangent, slope, atol=tol)
    assert_close(backward, slope[:, 0].mean(), atol=tol / 10)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.quick(1)
def test_scores_and_objectives_have_derivatives_under_jit(scheme, x64):
    options = (
        {"tol": 1e-15} if scheme is multiclass.multinomial else {"solver": kx.WorkingSet(tol=1e-11)}
    )

    def total(t, y):
        model = scheme(kx.RBF(1 + t), X, y, reg=0.5 + t, classes=range(4), **options)
        return jnp.sum(jnp.sin(model(QUERIES))) + jnp.sum(model.solution.objective)

    at = jax.jit(jax.value_and_grad(total))
    assert_close(at(0.0, CODES)[1], central_difference(lambda t: at(t, CODES)[0], 0.0), rtol=1e-5)
    assert np.isnan(at(0.0, np.where(CODES == 3, 4, CODES))[0])


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.quick(1)
def test_a_class_of_no_weight_is_left_out(scheme):
    x, y = np.array([[0], [1], [4], [5], [8], [9]]), [0, 0, 1, 1, 2, 2]

    def fit(weights):
        return scheme(kx.RBF.from_gamma(1.0), x, y, reg=1.0, weights=weights)

    weights = np.array([0.0, 0, 1, 1, 1, 1])
    assert fit(weights.tolist()).predict(x[2:]).tolist() == [1, 1, 2, 2]
    assert np.all(np.isfinite(jax.grad(lambda w: fit(w)(x)[0, 0])(weights)))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([7, 7, 7], "only the classes"),
        ([0, 1], "y has shape"),
        ([0, 1, np.nan], "NaN"),
        ([0, 1, 0.5], "continuous target"),
        (["a", "b", None], "missing labels"),
    ],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        multiclass.one_vs_one(kx.RBF(), X[:3], y)


@pytest.mark.parametrize(("name", "gamma"), [("usps", 0.008), ("satimage", 0.1)])
def test_real_tables_agree_with_scikit_learn(name, gamma, data_folder):
    data = sets.load(data_folder, name)
    data = data.standardised() if name == "satimage" else data
    ours = multiclass.one_vs_one(kx.RBF.from_gamma(gamma), data.X, data.y, C=10)
    peer = SVC(C=10, gamma=gamma).fit(data.X, data.y)
    assert np.mean(ours.predict(data.X_test) == peer.predict(data.X_test)) >= 0.998


def test_large_pairs_are_solved_inside_the_stored_matrix():
    rows = table(1700, 3)
    y, weights = (
        np.digitize(targets(rows), np.quantile(targets(rows), [0.3, 0.6])),
        uneven_weights(1700),
    )
    ours = multiclass.one_vs_one(kx.RBF(), rows, y, weights=weights)
    used, peer = weights > 0, SVC(gamma=0.5, decision_function_shape="ovo", tol=1e-6)
    peer.fit(rows[used], y[used], weights[used])
    assert_close(ours(QUERIES), peer.decision_function(QUERIES), atol=5e-3)
