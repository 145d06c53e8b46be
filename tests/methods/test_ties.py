"""Ties in the data are decided as on whole numbers in float64, and never by rounding."""

import itertools

import jax
import numpy as np
import pytest
import scipy.cluster.hierarchy
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN

import kernax as kx
from kernax import neighbors
from tests.reference import assert_close

_rng = np.random.default_rng(0)
PLANE = np.array(np.divmod(_rng.permutation(400)[:220], 20), float).T
BITS = 1.0 * (_rng.random((220, 10)) < 0.5)
GRIDS = {"plane": PLANE, "bits": BITS}
UNITS = [(1, 0), (1, 1e6), (0.1, 0), (0.1, 30), (1 / 3, -7), (1e-8, 0), (1e8 / 7, 0)]
FAR = [(0.1, 1000), (0.1, 1e6)]  # `jit` would round these before kernax sees them
LABELS = _rng.integers(0, 3, 220)
on_grids = pytest.mark.parametrize("grid", GRIDS)
both_ways = pytest.mark.parametrize("way", ["eager", "jit"])


def results(fn, whole, way):
    """`fn(rows, their unit)`, in each unit and from each origin."""
    fn, units = (jax.jit(fn), UNITS) if way == "jit" else (fn, UNITS + FAR)
    return (fn(whole * unit + offset, float(unit)) for unit, offset in units)


@on_grids
@both_ways
@pytest.mark.quick(1)
def test_a_row_on_the_radius_is_inside(grid, way):
    def ours(rows, unit):
        return kx.cluster.dbscan(kx.Linear(), rows, radius=unit, min_samples=4).labels

    expected = DBSCAN(1, min_samples=4).fit(GRIDS[grid]).labels_
    for labels in results(ours, GRIDS[grid], way):
        assert_array_equal(labels, expected)


@on_grids
@both_ways
@pytest.mark.parametrize("kernel", [kx.RBF, kx.Laplacian])
@pytest.mark.quick(1)
def test_of_equally_near_rows_and_equal_votes_the_first_wins(kernel, grid, way):
    def ours(rows, unit):
        votes = neighbors.classify(kernel(3 * unit), rows, LABELS, k=6)
        return neighbors.search(kernel(3 * unit), rows, k=6).indices, votes.probabilities

    distances = cdist(*[GRIDS[grid]] * 2, "euclidean" if kernel is kx.RBF else "cityblock")
    expected = np.argsort(distances + np.diag(np.full(220, np.inf)), kind="stable")[:, :6]
    for indices, shares in results(ours, GRIDS[grid], way):
        assert_array_equal(indices, expected)
        assert_array_equal(shares.argmax(1), np.eye(3)[LABELS[expected]].sum(1).argmax(1))


def test_a_tied_neighbour_has_its_own_slope():
    rows = np.vstack([np.eye(6), -np.eye(6)]) * 0.1 + 0.7

    def nearest(rows):
        return neighbors.search(kx.Linear(), rows, np.full((1, 6), 0.7), k=1).distances.sum()

    assert_close(jax.jit(jax.grad(nearest))(rows), np.eye(1, 72).reshape(12, 6), atol=1e-5)


@pytest.mark.parametrize("y", [[0, 1, 1], [1, 0, 0]])
def test_weighted_votes_that_tie(y):
    def ours(rows, _):
        votes = neighbors.classify(kx.Linear(), rows[1:], y, rows[:1], k=3, by_distance=True)
        assert_close(votes.probabilities, 0.5, atol=1e-2)
        return votes.labels

    assert not np.any(list(results(ours, np.array([[0.0], [2], [-3], [6]]), "eager")))


@pytest.mark.parametrize("method", ["label_propagation", "label_spreading"])
def test_a_row_midway_between_two_labels(method):
    for count, y in itertools.product([5, 9, 21], [[0, 1], [1, 0]]):
        line = 0.1 * np.arange(count)[:, None]
        found = getattr(kx.semisupervised, method)(kx.RBF(0.2), line, [0, count - 1], y)
        assert found.labels[count // 2 - 1 : count // 2 + 2].tolist() == [y[0], 0, y[1]]


@on_grids
@pytest.mark.parametrize("method", ["single", "complete", "average", "ward"])
@pytest.mark.quick(4)
def test_linkage_merges_as_on_whole_numbers(grid, method):
    expected = scipy.cluster.hierarchy.linkage(GRIDS[grid], method)
    assert_array_equal(kx.cluster.linkage(kx.Linear(), GRIDS[grid] + 1e6, method), expected)
    if method in ("single", "complete"):  # the others add distances up, in SciPy's own rounding
        found = kx.cluster.linkage(kx.Linear(), 0.1 * GRIDS[grid] + 30, method)
        assert_close(found, expected * [1, 1, 0.1, 1], rtol=1e-8)


@both_ways
@pytest.mark.quick(1)
def test_of_equally_near_centres_the_first_wins(way):
    def ours(rows, _):
        found = kx.cluster.kmeans(kx.Linear(), rows, 4, init=[0, 1, 2, 3])
        return found.labels, found.predict(rows)

    square = np.array(np.divmod(np.random.default_rng(1).permutation(81), 9), float).T
    labels, last = cdist(square, square[:4]).argmin(1), None
    while not np.array_equal(labels, last):
        firsts = np.sort(np.unique(labels, return_index=True)[1])
        centres = [square[labels == labels[row]].mean(0) for row in firsts]
        labels, last = cdist(square, centres).round(9).argmin(1), labels
    for found in results(ours, square, way):
        assert_array_equal(found, [labels, labels])


def test_a_query_midway_between_two_centres():
    def ours(rows, _):
        found = kx.cluster.kmeans(kx.Linear(), rows[:4], 2)
        return np.r_[found.predict(rows[4:]), found.predict(rows[3:4])]

    for sign in (1, -1):
        for labels in results(ours, sign * np.array([[0.0, 2, 8, 10, 5]]).T, "eager"):
            assert labels.tolist() == [0, 1]


@both_ways
@pytest.mark.quick(1)
def test_a_permutation_that_ties_with_the_data_counts(way):
    def ours(rows, unit):
        x, y, options = rows[:, :1], rows[:, 1:2], {"permutations": 199}
        return [
            test.p_value
            for kernel in (kx.Linear(), kx.RBF(unit))
            for test in (
                kx.stats.mmd_test(kernel, x[:110], x[110:], **options),
                kx.stats.hsic_test(kernel, kernel, x, y, **options),
            )
        ]

    # On two values each statistic grows with the excess of one count.
    words = kx._geometry.seeds.reseeded(np.zeros(2, np.uint32), np.arange(1, 200))
    orders = np.vstack([np.arange(220), kx._geometry.seeds.permutations(words, 220)])
    x, y = BITS[:, 0].astype(int), BITS[:, 1].astype(int)
    counts = np.abs([2 * (orders < 110) @ x - x.sum(), 220 * y[orders] @ x - x.sum() * y.sum()])
    for found in results(ours, BITS, way):
        assert_close(found, np.tile(np.mean(counts >= counts[:, :1], 1), 2), rtol=1e-6)


def test_of_equally_scored_items_the_first_wins():
    ratings = _rng.integers(1, 4, (30, 40)) * (_rng.random((30, 40)) < 0.3)
    products = ratings.T @ ratings - np.diag(np.full(40, 10**6))
    items = np.argsort(-products, kind="stable")[:, :5]
    kept = np.zeros((40, 40))
    np.put_along_axis(kept, items, np.take_along_axis(products, items, 1), 1)
    best = np.argsort(-(ratings @ kept) * (ratings == 0), kind="stable")[:, :3]
    for unit in (1, 0.1, 1e-8, 1e8 / 7):
        similar = neighbors.similar_items(unit * ratings, k=5)
        assert_array_equal(similar.items, items)
        assert_array_equal(neighbors.recommend(unit * ratings, similar, count=3).items, best)
