import jax
import numpy as np
import pytest
import scipy.cluster.hierarchy
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

import kernax as kx
from kernax.sklearn import KernelKMeans
from tests.methods.tables import QUERIES, X
from tests.reference import assert_close, rbf


def test_kmeans_equals_scikit_learn_from_the_same_start():
    peer = cluster.KMeans(4, init=X[:4], n_init=1, tol=0).fit(X)
    found = kx.cluster.kmeans(kx.Linear(), X + 100, 4, init=[0, 1, 2, 3])
    ours = np.r_[found.labels, found.predict(QUERIES + 100)]
    assert adjusted_rand_score(ours, np.r_[peer.labels_, peer.predict(QUERIES)]) == 1
    assert found.inertia == pytest.approx(peer.inertia_, rel=1e-4)
    assert np.all(np.diff(np.unique(found.labels, return_index=True)[1]) > 0)


def test_kernel_kmeans_with_restarts():
    K = rbf(X, X, 3.0)
    values, vectors = np.linalg.eigh(K)
    features = vectors * np.sqrt(values.clip(0))
    found = jax.jit(lambda kernel: kx.cluster.kmeans(kernel, X, 3))(kx.RBF(3.0))
    centres = np.stack([features[np.asarray(found.labels) == c].mean(0) for c in range(3)])
    squares = np.sum((features[:, None] - centres[None]) ** 2, 2)
    np.testing.assert_array_equal(squares.argmin(1), found.labels)
    assert found.inertia == pytest.approx(squares.min(1).sum(), rel=1e-4)
    assert (
        found.inertia <= 1.002 * cluster.KMeans(3, n_init=10, random_state=0).fit(features).inertia_
    )


def test_a_cluster_is_empty_only_for_want_of_distinct_rows():
    with pytest.warns(kx.ConvergenceWarning, match="only 2 distinct"):
        assert kx.cluster.kmeans(kx.RBF(), [[0], [0], [0], [5], [5]], 3).labels.tolist() == [
            0,
            0,
            0,
            1,
            1,
        ]
    assert kx.cluster.kmeans(kx.RBF(), [[0], [0], [1e-5], [5], [5]], 3).labels.tolist() == [
        0,
        0,
        1,
        2,
        2,
    ]


def test_dbscan_equals_scikit_learn(tune):
    tune(tile_entries=1024)
    chain = np.random.default_rng(0).permutation(220)[:, None] * np.eye(10)[0]
    for rows, radius in [(X, 1.0), (X, 1.3), (chain, 2.0)]:
        peer = cluster.DBSCAN(radius, min_samples=4).fit(rows)
        found = kx.cluster.dbscan(kx.Linear(), rows, radius=radius, min_samples=4)
        np.testing.assert_array_equal(found.labels, peer.labels_)
        np.testing.assert_array_equal(np.flatnonzero(found.is_core), peer.core_sample_indices_)


@pytest.mark.parametrize("method", ["single", "complete", "average", "ward"])
def test_linkage_equals_scipy(method):
    expected = scipy.cluster.hierarchy.linkage(X, method)
    assert_close(kx.cluster.linkage(kx.Linear(), X, method), expected, rtol=2e-5)


def test_linkage_refuses_what_would_not_fit():
    with pytest.raises(ValueError, match=r"2,000,000 rows takes 32,000\.0 GB"):
        kx.cluster.linkage(kx.Linear(), np.zeros((2_000_000, 1)))


def test_spectral_clustering_equals_scikit_learn():
    peer = cluster.SpectralClustering(2, gamma=1 / 18, random_state=0).fit(X)
    assert adjusted_rand_score(kx.cluster.spectral(kx.RBF(3.0), X, 2).labels, peer.labels_) == 1
    with pytest.raises(kx.SolveError, match="not negative"):
        kx.cluster.spectral(kx.Linear(), X[:9], 2)


def test_an_isolated_point_is_its_own_spectral_cluster():
    first, second, far = kx.cluster.spectral(kx.RBF.from_gamma(1), [[0], [1], [12]], 2).labels
    assert first == second != far


@pytest.mark.parametrize("method", [kx.cluster.spectral, kx.cluster.kmeans])
@pytest.mark.quick(1)
def test_unfinished_clusters_are_negative_under_jit(method):
    found = jax.jit(lambda kernel: method(kernel, X, 3, max_steps=1))(kx.RBF(3.0))
    assert found.status == kx.Status.MAX_STEPS
    assert (found.labels == -1).all()


@pytest.mark.filterwarnings("error")
def test_near_centres_far_from_the_mean():
    rows = np.float32(X + 4096 * (-1) ** np.arange(220)[:, None])
    wide = np.float64(rows)
    peer = cluster.KMeans(4, init=wide[:4], n_init=1, tol=0).fit(wide)
    found = kx.cluster.kmeans(kx.Linear(), rows, 4, init=[0, 1, 2, 3])
    assert adjusted_rand_score(found.labels, peer.labels_) == 1
    assert found.inertia == pytest.approx(peer.inertia_, rel=1e-5)
    np.testing.assert_array_equal(jax.jit(lambda X: found.predict(X))(rows), found.labels)
    for own in (rows, wide):
        fitted = KernelKMeans(4, kernel="linear", n_init=1, random_state=0).fit(own)
        np.testing.assert_array_equal(fitted.predict(own), fitted.labels_)
        np.testing.assert_array_equal(fitted.model_.predict(own), fitted.labels_)
