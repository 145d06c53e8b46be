"""Whatever scikit-learn's estimator takes, the one of the same name takes too."""

import inspect
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import cluster, decomposition, kernel_ridge, linear_model, svm
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import chi2_kernel, rbf_kernel

import kernax.sklearn as ks
from tests.reference import assert_close, labels, table, targets

X = table(30, 3)
x, WAVE = np.arange(8.0)[:, None], np.array([0.0, 1, 0, -1] * 2)
HALVES = np.repeat([0, 1], 4)

PEERS = [
    *(svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR, svm.OneClassSVM),
    *(kernel_ridge.KernelRidge, decomposition.KernelPCA, cluster.SpectralClustering),
]


def ours(peer):
    return getattr(ks, peer.__name__)


def parameters(function):
    return [(p.name, p.kind) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("peer", PEERS)
def test_the_signatures_and_defaults_are_the_same(peer):
    assert [own for own in parameters(ours(peer)) if own[0] != "n_centres"] == parameters(peer)
    defaults = {k: False if v == "deprecated" else v for k, v in peer().get_params().items()}
    assert {name: getattr(ours(peer)(), name) for name in defaults} == defaults
    for name, method in inspect.getmembers(peer, inspect.isfunction):
        if not name.startswith(("_", "set_")):
            theirs = [p for p in parameters(method) if p[1] != inspect.Parameter.VAR_KEYWORD]
            assert parameters(getattr(ours(peer), name))[: len(theirs)] == theirs, name


def listed_values():
    """Each string that scikit-learn lists for a parameter."""
    for peer in PEERS:
        for name, constraints in peer._parameter_constraints.items():
            listed = (value for own in constraints for value in getattr(own, "options", ()))
            for value in sorted(value for value in listed if isinstance(value, str)):
                yield pytest.param(peer, name, value, id=f"{peer.__name__}-{name}-{value}")


@pytest.mark.parametrize(("peer", "name", "value"), list(listed_values()))
def test_every_listed_value_gives_the_same_attributes(peer, name, value):
    rows = np.abs(X) / 4 + np.repeat(np.eye(3)[:2], 15, 0)
    rows = rbf_kernel(rows) if value.startswith("precomputed") else rows
    y = np.repeat([0, 1], 15) if "SVC" in peer.__name__ else targets(X)
    options = {name: value} | ({"n_components": 2} if peer is decomposition.KernelPCA else {})
    with warnings.catch_warnings(action="ignore"):
        try:
            theirs = peer(**options).fit(rows, y)
        except (TypeError, ValueError):
            pytest.skip("scikit-learn cannot fit it either")
        own = ours(peer)(**options).fit(rows, y)
    for attribute in (a for a in vars(theirs) if a[-1] == "_" and a[0] != "_"):
        assert hasattr(own, attribute), attribute


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_targets_keep_their_digits(dtype):
    fitted = ks.SVR(gamma=1, C=10, epsilon=0).fit(x.astype(dtype), 1e8 + WAVE)
    assert_close(fitted.predict(x.astype(dtype)) - 1e8, WAVE, atol=2e-3)


@pytest.mark.parametrize("cls", [ks.SVR, ks.NuSVR, ks.SVC, ks.KernelRidgeCV, ks.KernelPCA])
def test_a_linear_model_on_rows_far_from_the_origin(cls):
    y = labels(X) if cls is ks.SVC else targets(X)
    near, far = (cls(kernel="linear").fit(rows, y) for rows in (X, X + 1e7))
    method = next(m for m in ("decision_function", "transform", "predict") if hasattr(near, m))
    assert_close(getattr(far, method)(X + 1e7), getattr(near, method)(X), atol=5e-3)
    assert np.ptp(getattr(near, method)(X)) > 1


def test_rows_on_the_boundary_are_no_outliers():
    estimator = ks.OneClassSVM(nu=0.1, gamma=1)
    assert_array_equal(estimator.fit_predict(x), 1)
    assert_array_equal(estimator.predict([[-1], [8]]), -1)


def test_small_components_are_kept():
    columns = np.column_stack([1000 * x / 7, WAVE / 2 + 0.5])
    assert_close(ks.KernelPCA(2).fit(columns).eigenvalues_, [857143.0, 0.9048], rtol=1e-4)
    raw = load_breast_cancer().data
    own, theirs = ks.KernelPCA(10).fit(raw), decomposition.PCA(10, svd_solver="full").fit(raw)
    assert_close(own.eigenvalues_[5:], [1706.6, 1031.1, 211.0, 88.33, 47.75], rtol=2e-4)
    assert_close(np.abs(own.transform(raw)), np.abs(theirs.transform(raw)), atol=1e-3)


def test_balanced_classes_count_a_row_by_its_weight():
    estimator = ks.KernelLogisticRegression(gamma=1, class_weight="balanced")
    fitted = estimator.fit(x, HALVES, np.repeat([3, 1], 4))
    assert_close(fitted.predict_proba([[3.5]]), 0.5, atol=1e-4)


@pytest.mark.parametrize(
    ("y", "weights"),
    [(HALVES, None), ([0, 0, 0, 1, 1, 1, 1, 2], None), ([0, 0, 0, 1, 2, 2, 2, 2], x[:, 0] != 3)],
)
def test_probabilities_with_small_classes(y, weights):
    fitted = ks.SVC(probability=True).fit(x, y, weights)
    shares = fitted.predict_proba([[0], [5]])
    assert shares.shape == (2, len(fitted.classes_))
    assert_close(shares.sum(1), 1)
    assert shares.argmax(1).tolist() == [0, 1]


def shared_letters(these, those):
    return np.array([[len(set(a) & set(b)) for b in those] for a in these])


@pytest.mark.parametrize(
    ("kernel", "rows"),
    [
        (shared_letters, ["abc", "abd", "xyz", "xyw"]),
        (shared_letters, [[1], [1, 2], [7, 9], [7, 8]]),
        (lambda a, b: rbf_kernel(x)[np.ix_(a[:, 0], b[:, 0])], np.array([[0], [1], [5], [6]])),
    ],
)
def test_a_function_gets_any_objects(kernel, rows):
    own, theirs = (cls(kernel=kernel).fit(rows, [0, 0, 1, 1]) for cls in (ks.SVC, svm.SVC))
    assert_close(own.decision_function(rows[1:]), theirs.decision_function(rows[1:]), atol=2e-3)


def test_a_nearly_symmetric_matrix():
    cliques = np.kron(np.eye(2), np.ones((4, 4))) + 0.01 * np.random.default_rng(0).random((8, 8))
    found = ks.SpectralClustering(2, affinity="precomputed").fit_predict(cliques)
    assert adjusted_rand_score(found, HALVES) == 1
    fitted = ks.SVC(kernel="precomputed").fit(cliques + 0.1 * np.eye(8), HALVES)
    assert_array_equal(fitted.predict(cliques), HALVES)


@pytest.mark.parametrize("way", ["discretize", "cluster_qr"])
def test_the_ways_to_assign_labels(way):
    rows, _ = make_blobs([30, 20, 40], centers=[[0, 0], [4, 0], [0, 4]], random_state=0)
    options = {"n_clusters": 3, "gamma": 0.5, "assign_labels": way, "random_state": 0}
    own, theirs = ks.SpectralClustering(**options), cluster.SpectralClustering(**options)
    assert adjusted_rand_score(own.fit_predict(rows), theirs.fit_predict(rows)) == 1


def test_ridge_with_no_penalty_interpolates():
    assert_close(ks.KernelRidge(0, kernel="rbf").fit(x, WAVE).predict(x), WAVE, atol=1e-6)
    with pytest.warns(Warning, match="[Ss]ingular|ll-conditioned"):
        assert_close(ks.KernelRidge(0).fit(x, 2 * x[:, 0]).predict([[10]]), 20)


@pytest.mark.parametrize("cv", [None, 4])
def test_the_cross_validated_ridge_has_an_intercept(cv):
    y = x[:, 0] + 100
    own, theirs = ks.KernelRidgeCV(cv=cv).fit(x, y), linear_model.RidgeCV(cv=cv).fit(x, y)
    assert own.alpha_ == theirs.alpha_
    assert_close(own.predict(x), theirs.predict(x), atol=1e-4)
    assert_close(own.intercept_, theirs.intercept_, atol=1e-4)


def test_a_warning_names_the_estimators_own_parameters():
    with pytest.warns(Warning, match="a smaller C.*a larger max_iter") as caught:
        ks.SVC(C=1e3, max_iter=1).fit(X, labels(X))
    assert "reg" not in str(caught[0].message)


def test_a_chi_squared_pca_reports_the_gamma_that_it_used():
    rows = np.abs(X)
    ours = ks.KernelPCA(2, kernel="chi2").fit(rows)
    theirs = decomposition.KernelPCA(2, kernel="precomputed").fit(
        chi2_kernel(rows, gamma=ours.gamma_)
    )
    assert_close(ours.eigenvalues_, theirs.eigenvalues_, rtol=1e-4)
