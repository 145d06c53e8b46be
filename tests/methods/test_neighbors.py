import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.metrics.pairwise import cosine_similarity

import kernax as kx
from tests.methods.tables import QUERIES, TARGET, X, slope_of, y
from tests.reference import assert_close

LINEAR = kx.Linear()


@pytest.mark.parametrize("wide", [0, 12])
def test_distances_keep_their_digits(wide):
    rows = np.pad([[6000], [6000.5], [-6000], [0], [2**-12]], ((0, 0), (0, wide)))
    r = cdist(rows, rows)
    s = 3**0.5 * r
    for kernel, squared in [
        (LINEAR, r**2),
        (4 * kx.RBF() + 1, -8 * np.expm1(-(r**2) / 2)),
        (kx.Matern(), 2 * (1 - (1 + s) * np.exp(-s))),
        (kx.Laplacian().warp(lambda x: 2 * x), -2 * np.expm1(-2 * r)),
    ][: 2 if wide else 4]:
        assert_close(kx.distance(kernel, rows), np.sqrt(squared), rtol=2e-5)


def test_distance_from_a_kernels_values():
    K = (np.vstack([X, QUERIES]) @ np.vstack([X, QUERIES]).T + 1) ** 2
    expected = np.sqrt(np.diag(K)[:220, None] - 2 * K[:220, 220:] + np.diag(K)[None, 220:])
    assert_close(kx.distance(kx.Polynomial(2), X, QUERIES), expected, rtol=1e-4)


@pytest.mark.cross(
    kernel=["linear", "narrow"],
    asks=[True, False],
    form=["dense", "sparse"],
    elsewhere=[("kernel", "asks"), ("kernel", "form"), ("asks", "form")],
)
@pytest.mark.quick(1)
def test_search_in_many_tiles_equals_scikit_learn(kernel, asks, form, tune):
    tune(tile_entries=1024)
    convert = scipy.sparse.csr_array if form == "sparse" else np.asarray
    own = LINEAR if kernel == "linear" else kx.RBF(0.01)  # all of whose values underflow
    found = kx.neighbors.search(own, convert(X), convert(QUERIES) if asks else None, k=7)
    distances, indices = (
        neighbors.NearestNeighbors(n_neighbors=7).fit(X).kneighbors(QUERIES if asks else None)
    )
    np.testing.assert_array_equal(found.indices, indices)
    assert_close(found.distances, distances if kernel == "linear" else 2**0.5, rtol=2e-5)


def test_ties_and_a_bad_query():
    queries = np.array([[1.0], [np.nan]])
    found = jax.jit(lambda q: kx.neighbors.search(LINEAR, [[2], [0], [1], [0]], q, k=3))(queries)
    assert found.indices.tolist() == [[2, 0, 1], [-1, -1, -1]]
    np.testing.assert_array_equal(found.distances, [[0, 1, 1], [np.nan] * 3])
    with pytest.raises(ValueError, match="k is 4, but the data allows at most 3"):
        kx.neighbors.search(LINEAR, [[2], [0], [1], [0]], k=4)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_votes_and_means(weights):
    labels, queries = np.array(["no", "yes"])[y], np.vstack([QUERIES[1:], X[:1]])
    options = {"k": 6, "by_distance": weights == "distance"}
    peer = neighbors.KNeighborsClassifier(6, weights=weights).fit(X, labels)
    votes = kx.neighbors.classify(LINEAR, X, labels, queries, **options)
    assert_close(votes.probabilities, peer.predict_proba(queries), atol=1e-5)
    np.testing.assert_array_equal(votes.labels, peer.predict(queries))
    expected = neighbors.KNeighborsRegressor(6, weights=weights).fit(X, TARGET).predict(queries)
    assert_close(kx.neighbors.regress(LINEAR, X, TARGET, queries, **options), expected, atol=1e-5)


def test_outliers():
    peer = neighbors.LocalOutlierFactor(6, novelty=True).fit(X)
    for queries, expected in [
        (None, peer.negative_outlier_factor_),
        (QUERIES, peer.score_samples(QUERIES)),
    ]:
        assert_close(
            kx.neighbors.local_outlier_factor(LINEAR, X, queries, k=6), -expected, rtol=1e-4
        )
    distances, indices = peer.kneighbors()
    expected = distances.mean(1) / distances.mean(1)[indices].mean(1)
    assert_close(kx.neighbors.outlier_ratio(LINEAR, X, k=6), expected, rtol=1e-4)
    assert kx.neighbors.outlier_ratio(LINEAR, [[0], [0], [0], [1]], k=2).tolist() == [
        1,
        1,
        1,
        np.inf,
    ]


def smoothed(name, bandwidth, rows, target):
    """Each row from the others, in the primal."""
    values = []
    for left_out, row in enumerate(rows):
        moved, own = np.delete(rows, left_out, 0) - row, np.delete(target, left_out)
        weights = np.exp(-np.sum(moved**2, 1) / (2 * bandwidth**2))
        design = np.c_[np.ones(len(own)), moved][:, : 1 if name == "nadaraya_watson" else None]
        penalty = 1e-3 * (weights @ moved**2).sum() * np.diag(np.arange(design.shape[1]) > 0)
        values.append(
            np.linalg.solve(design.T * weights @ design + penalty, design.T * weights @ own)[0]
        )
    return np.array(values)


@pytest.mark.parametrize("name", ["nadaraya_watson", "local_linear"])
@pytest.mark.quick(1)
def test_smoothers_and_the_slope_of_their_error(name, tune):
    tune(tile_entries=256)
    rows, target, smoother = X[:60, :3], TARGET[:60], getattr(kx.neighbors, name)

    def error(bandwidth):
        return kx.neighbors.leave_one_out_error(
            LINEAR, rows, target, smoother=smoother, bandwidth=bandwidth
        )

    def exact(bandwidth):
        return np.mean((smoothed(name, bandwidth, rows, target) - target) ** 2)

    value, slope = jax.jit(jax.value_and_grad(error))(0.7)
    assert value == pytest.approx(exact(0.7), rel=1e-3)
    assert slope == pytest.approx(slope_of(exact, 0.7), rel=5e-3)


def test_recommendation():
    rng = np.random.default_rng(0)
    ratings = rng.uniform(1, 5, (300, 30)) * (rng.random((300, 30)) < 0.1)
    cosines = cosine_similarity(ratings.T) - 2 * np.eye(30)
    best = np.argsort(-cosines, 1, stable=True)[:, :4]
    products = ratings.T @ ratings * (1 - np.eye(30))
    default = kx.neighbors.similar_items(ratings, k=1)
    np.testing.assert_array_equal(default.items[:, 0], products.argmax(1))
    cosine = kx.Linear().normalize()
    similar = kx.neighbors.similar_items(scipy.sparse.coo_array(ratings), k=4, kernel=cosine)
    np.testing.assert_array_equal(similar.items, best)
    kept = np.zeros((30, 30))
    np.put_along_axis(kept, best, np.take_along_axis(cosines, best, 1), 1)
    scores = np.where(ratings > 0, 0, ratings @ kept)
    order = np.argsort(-scores, 1, stable=True)[:, :5]
    found = kx.neighbors.recommend(ratings, similar, count=5)
    assert_close(found.scores, np.take_along_axis(scores, order, 1), rtol=1e-5)
    np.testing.assert_array_equal(found.items, np.where(found.scores > 0, order, -1))
