"""With only the import changed, the answers and the attributes are scikit-learn's."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn import cluster, decomposition, kernel_ridge, linear_model, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernax as kx
import kernax.sklearn as ks
from tests.reference import assert_close, compilations, labels, table, targets, uneven_weights

X, Z = table() + 1, table(20, seed=3) + 1
Y, SIGNS = targets(X - 1), labels(X - 1)
KINDS = np.array(["low", "middle", "high"])[np.digitize(Y, [0.2, 1.0])]
WEIGHTS = uneven_weights(60) + 0.5


def dense(value):
    return value.toarray() if scipy.sparse.issparse(value) else value


def assert_alike(ours, theirs, atol=5e-3):
    """Every public fitted attribute but those of the solver, and every score."""
    names = [name for name in dir(theirs) if name[-1] == "_" and name[0] != "_"]
    names = set(names) - {"n_iter_", "probA_", "probB_"}
    for name in (name for name in names if hasattr(theirs, name)):
        own, expected = dense(getattr(ours, name)), dense(getattr(theirs, name))
        assert np.shape(own) == np.shape(expected), name
        if np.asarray(expected).dtype.kind == "f":
            assert_close(own, expected, atol=4 * atol, err_msg=name)
        else:
            assert_array_equal(own, expected, name)


def assert_same_scores(ours, theirs, queries, atol=5e-3):
    for name in ("decision_function", "score_samples", "transform", "predict"):
        if hasattr(theirs, name):
            own, expected = getattr(ours, name)(queries), getattr(theirs, name)(queries)
            assert (type(own), own.dtype, own.shape) == (np.ndarray, expected.dtype, expected.shape)
            if expected.dtype.kind == "f":
                assert_close(own, expected, atol=atol, err_msg=name)
            else:
                assert_array_equal(own, expected)


CASES = {
    "SVC, three classes": (svm.SVC, KINDS, {"class_weight": "balanced"}),
    "SVC": (svm.SVC, SIGNS, {"C": 3}),
    "SVC, pairs": (svm.SVC, KINDS, {"decision_function_shape": "ovo", "kernel": "linear"}),
    "SVC, ties": (svm.SVC, KINDS, {"break_ties": True, "kernel": "poly", "coef0": 1}),
    "NuSVC": (svm.NuSVC, KINDS, {"nu": 0.3}),
    "NuSVC, two classes": (svm.NuSVC, SIGNS, {"gamma": "auto"}),
    "SVR": (svm.SVR, Y, {}),
    "NuSVR": (svm.NuSVR, Y, {}),
    "OneClassSVM": (svm.OneClassSVM, None, {}),
    "KernelRidge": (kernel_ridge.KernelRidge, X[:, :2], {"alpha": [1, 0.1], "kernel": "rbf"}),
    "KernelRidge, linear": (kernel_ridge.KernelRidge, Y, {}),
}


@pytest.mark.quick(2)
@pytest.mark.parametrize("name", CASES)
def test_supervised_estimators(name):
    peer, y, options = CASES[name]
    options = options | ({} if peer is kernel_ridge.KernelRidge else {"tol": 1e-5})
    ours, theirs = (cls(**options).fit(X, y, WEIGHTS) for cls in (getattr(ks, peer.__name__), peer))
    assert_alike(ours, theirs)
    assert_same_scores(pickle.loads(pickle.dumps(ours)), theirs, Z)


@pytest.mark.parametrize(
    "peer",
    [
        *(svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR, svm.OneClassSVM, kernel_ridge.KernelRidge),
        *(decomposition.KernelPCA, cluster.SpectralClustering),
    ],
)
def test_parameters_and_defaults(peer):
    expected = {k: False if v == "deprecated" else v for k, v in peer().get_params().items()}
    expected |= {"n_centres": None} if peer is kernel_ridge.KernelRidge else {}
    assert getattr(ks, peer.__name__)().get_params() == expected


@pytest.mark.quick(1)
@pytest.mark.parametrize(
    "options",
    [
        *({"kernel": name} for name in ("poly", "laplacian", "cosine")),
        {"kernel": "chi2", "gamma": 1.0},
        {"kernel": "sigmoid", "gamma": 0.01},
        {"kernel": "poly", "degree": 1.5},
        {"kernel": lambda x, z, power: (x @ z) ** power / 50, "kernel_params": {"power": 2}},
    ],
)
def test_kernels_by_name_and_on_pairs(options):
    ours, theirs = (
        cls(**options).fit(abs(X), Y) for cls in (ks.KernelRidge, kernel_ridge.KernelRidge)
    )
    assert_same_scores(ours, theirs, abs(Z))


@pytest.mark.quick(1)
@pytest.mark.parametrize("peer", [svm.SVC, svm.NuSVC, decomposition.KernelPCA])
def test_precomputed_matrices(peer):
    options = {"n_components": 3} if peer is decomposition.KernelPCA else {}
    ours, theirs = (
        cls(kernel="precomputed", **options).fit(rbf_kernel(X), KINDS)
        for cls in (getattr(ks, peer.__name__), peer)
    )
    assert_same_scores(ours, theirs, rbf_kernel(Z, X))
    if not options:
        assert_array_equal(ours.model_.predict(rbf_kernel(Z, X)), theirs.predict(rbf_kernel(Z, X)))
        by_function = clone(ours).set_params(kernel=rbf_kernel).fit(X, KINDS)
        assert_close(by_function.decision_function(Z), ours.decision_function(rbf_kernel(Z, X)))


@pytest.mark.quick(1)
@pytest.mark.parametrize("width", [5, 2000])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_sparse_rows(kernel, width):
    rows, queries = (scipy.sparse.csr_matrix(np.pad(A, ((0, 0), (0, width - 5)))) for A in (X, Z))
    ours, theirs = (cls(kernel=kernel, tol=1e-5).fit(rows, SIGNS) for cls in (ks.SVC, svm.SVC))
    assert_alike(ours, theirs)
    assert_same_scores(ours, theirs, queries)
    assert_close(ours.model_(queries), theirs.decision_function(queries), atol=5e-3)


@pytest.mark.quick(1)
@pytest.mark.parametrize(
    "options", [{"n_components": 3, "kernel": "rbf", "fit_inverse_transform": True}, {}]
)
def test_kernel_pca(options):
    ours = ks.KernelPCA(**options).fit(X)
    theirs = decomposition.KernelPCA(**{"n_components": 5} | options).fit(X)
    assert_alike(ours, theirs, atol=1e-4)
    assert_same_scores(ours, theirs, Z, atol=1e-4)
    assert_close(ours.model_.transform(Z), theirs.transform(Z), atol=1e-4)
    if options:
        assert_close(*(e.inverse_transform(Z[:, :3]) for e in (ours, theirs)), atol=1e-4)


@pytest.mark.quick(1)
@pytest.mark.parametrize("y", [SIGNS, KINDS], ids=["two", "three"])
def test_linear_logistic_regression(y):
    ours = ks.KernelLogisticRegression(kernel="linear", C=2).fit(X, y, WEIGHTS)
    theirs = linear_model.LogisticRegression(C=2, tol=1e-10, max_iter=999).fit(X, y, WEIGHTS)
    assert_same_scores(ours, theirs, Z)
    assert_close(ours.predict_proba(Z), theirs.predict_proba(Z), atol=1e-3)


@pytest.mark.quick(1)
@pytest.mark.parametrize("intercept", [{}, {"fit_intercept": False}], ids=["default", "none"])
@pytest.mark.parametrize("cv", [None, 3])
def test_ridge_chooses_its_alpha(cv, intercept):
    options = {"alphas": [0.01, 3, 300], "cv": cv} | intercept
    scoring = cv and "neg_mean_squared_error"
    theirs = linear_model.RidgeCV(scoring=scoring, **options).fit(X, Y)
    ours = ks.KernelRidgeCV(**options).fit(X, Y)
    assert_close([ours.alpha_, ours.best_score_], [theirs.alpha_, theirs.best_score_], rtol=1e-3)
    assert_same_scores(ours, theirs, Z)


@pytest.mark.quick(1)
@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors", "precomputed"])
def test_clusters(affinity):
    rows = table(60, 2) / 2 + 2.5 * np.eye(3)[np.arange(60) % 3, :2]
    given = rbf_kernel(rows) if affinity == "precomputed" else rows
    ours, theirs = (
        cls(3, affinity=affinity, n_neighbors=25, random_state=0).fit(given)
        for cls in (ks.SpectralClustering, cluster.SpectralClustering)
    )
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    assert_close(dense(ours.affinity_matrix_), dense(theirs.affinity_matrix_), atol=1e-6)
    means, peer = (
        ks.KernelKMeans(3, kernel="linear").fit(rows),
        cluster.KMeans(3, n_init=10).fit(rows),
    )
    assert_close(means.inertia_, peer.inertia_, rtol=1e-5)
    assert_array_equal(means.predict(rows), means.labels_)


def test_clusters_from_distances():
    rows = table(60, 2) / 2 + 2.5 * np.eye(3)[np.arange(60) % 3, :2]
    options = {"affinity": "precomputed_nearest_neighbors", "n_neighbors": 25, "random_state": 0}
    ours, theirs = (
        cls(3, **options).fit(euclidean_distances(rows))
        for cls in (ks.SpectralClustering, cluster.SpectralClustering)
    )
    assert_close(ours.affinity_matrix_, dense(theirs.affinity_matrix_))
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1


def test_linear_cca():
    y = X[:, :2] + table(60, 2, seed=5)
    found = ks.KernelCCA(kernel="linear", alpha=1e-4).fit(X, y)
    bases = [np.linalg.qr(A - A.mean(0))[0] for A in (X, y)]
    expected = np.linalg.svd(bases[0].T @ bases[1])[1]
    assert_close(found.correlations_, expected, atol=1e-3)
    assert_close(np.diag(np.corrcoef(*found.transform(X, y), False), 2), expected, atol=1e-3)


def test_time_stamps_and_wide_labels_survive():
    times, y = 1.7e9 + np.array([[0.0], [1.0]]), np.array([5, 2**32 + 5])
    fitted = ks.SVC(gamma=1, C=100).fit(times, y)
    assert_close(fitted.dual_coef_, np.array([[-1, 1]]) / (1 - 0.367879), rtol=1e-5)
    assert_array_equal(fitted.support_vectors_, times)
    assert_array_equal(fitted.predict(times), y)
    assert_close(fitted.model_(times), [-1, 1], atol=1e-5)
    assert_close(fitted.model_.shift, [1.7e9 + 0.5], rtol=0)


def test_the_model_has_derivatives_and_only_a_stationary_kernel_shifts():
    fitted, step = ks.SVC().fit(X, SIGNS), 1e-4 * np.eye(5)[0]
    slopes = jax.grad(lambda Z: fitted.model_(Z).sum())(Z)[:, 0]
    expected = (fitted.decision_function(Z + step) - fitted.decision_function(Z - step)) / 2e-4
    assert_close(slopes, expected, atol=1e-4)
    assert ks.KernelRidge(kernel="poly").fit(X, Y).model_.shift is None


def test_a_refit_forgets_and_no_data_is_aliased():
    rows, fitted = X.copy(), ks.SVC().fit(X, SIGNS)
    fitted.set_params(gamma=3).fit(rows, SIGNS)
    rows += 9
    assert_same_scores(fitted, svm.SVC(gamma=3).fit(X, SIGNS), Z)


def test_near_sizes_compile_nothing():
    ks.SVC().fit(X, SIGNS).predict(Z)
    with compilations() as seen:
        for count in (55, 57, 59):
            ks.SVC(C=count / 60, gamma=count / 300).fit(X[:count], SIGNS[:count]).predict(X[:count])
    assert seen == []


def test_a_class_of_no_weight():
    x, y = np.array([[0], [1], [4], [5], [8], [9]]), [0, 0, 1, 1, 2, 2]
    fitted = ks.SVC().fit(x, y, [0, 0, 1, 1, 1, 1])
    assert fitted.classes_.tolist() == [1, 2]
    assert fitted.predict(x[2:]).tolist() == [1, 1, 2, 2]


@pytest.mark.usefixtures("x32")
def test_float64_input_gets_float64_where_float32_fails():
    x, y, ridge = np.array([[0.0], [0.0], [1.0]]), [1, 3, 5], ks.KernelRidge(1e-8, kernel="rbf")
    assert_close(pickle.loads(pickle.dumps(ridge.fit(x, y))).predict(x), [2, 2, 5], atol=1e-5)
    assert_close(ridge.fit(np.float32(x), y).predict(x), [2, 2, 5], atol=1e-5)


def test_strings_are_rows():
    texts = [f"{word} {k}" for k in range(6) for word in ("banana", "cherry")]
    fitted = ks.SVC(kernel=kx.strings.Spectrum(2)).fit(pd.Series(texts), ["b", "c"] * 6)
    assert clone(fitted).fit(texts, [0, 1] * 6).predict(["nana", "err"]).tolist() == [0, 1]
    assert pickle.loads(pickle.dumps(fitted)).predict(["nana", "err"]).tolist() == ["b", "c"]


def test_searches_pipelines_and_probabilities():
    frame = pd.DataFrame(X, columns=list("abcde"))

    def search(estimator, **options):
        steps = make_pipeline(StandardScaler().set_output(transform="pandas"), estimator)
        return GridSearchCV(steps, {"svc__C": [0.1, 10]}, cv=3, **options).fit(frame, SIGNS)

    ours, theirs = search(ks.SVC(), n_jobs=2), search(svm.SVC())
    assert_close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert ours.best_estimator_[-1].feature_names_in_.tolist() == list("abcde")
    expected = CalibratedClassifierCV(svm.SVC(), ensemble=False).fit(X, SIGNS).predict_proba(Z)
    assert_close(ks.SVC(probability=True).fit(X, SIGNS).predict_proba(Z), expected, atol=5e-3)


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (ks.SVC(), [7] * 60, "only 1 class"),
        (ks.SVC(C=0), SIGNS, "C must be positive"),
        (ks.SVC(kernel="gauss"), SIGNS, "kernel must be.*'rbf'"),
        (ks.SVC(gamma="median"), SIGNS, "gamma must be"),
        (ks.SVC(kernel=lambda x, z: 1.0), SIGNS, "kernel must return a matrix.*as_kernel"),
        (ks.SVR(kernel="precomputed"), Y, "must be square"),
        (ks.KernelRidge(alpha=-1), Y, "alpha must be finite and non-negative"),
        (ks.SpectralClustering(assign_labels="ward"), None, "assign_labels must be"),
    ],
)
def test_bad_arguments(estimator, y, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y)


@pytest.mark.quick(1)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("name", ["usps", "satimage", "shuttle"])
def test_real_tables(name, class_weight, data_folder):
    data = np.load(data_folder / f"{name}.npz")
    rows, queries = (data[key].astype(np.float64) for key in ("X_train", "X_test"))
    ours, theirs = (
        cls(class_weight=class_weight).fit(rows, data["y_train"]).predict(queries)
        for cls in (ks.SVC, svm.SVC)
    )
    print(name, class_weight, np.mean(ours == theirs))
    assert np.mean(ours == theirs) >= 0.998
