"""What the methods compile, and their eager route on the host. These count, and time nothing."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse.linalg import eigsh
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN

import kernax as kx
from kernax import embed, neighbors, stats, tuning
from kernax import sklearn as ks
from kernax._operators import triangular
from kernax._runtime import device as _device
from tests.methods.test_embed import centred, signed
from tests.methods.test_stats import exact_hsic, exact_mmd
from tests.reference import assert_close, compilations, rbf, table

pytestmark = pytest.mark.skipif(not _device.tuning().shares_host_memory, reason="needs the host")

X = table(1100, 10)
RBF, LINEAR = kx.RBF(3.0), kx.Linear()


def some(X):
    return X[: len(X) // 3] + 0.125


def signs(X):
    return np.where(np.arange(len(X)) % 2, 1, -1)


# The most programs in a first call, and the call.
CALLS = {
    "distance": (2, lambda X: kx.distance(RBF, X)),
    "search": (3, lambda X: neighbors.search(RBF, X)),
    "classify": (3, lambda X: neighbors.classify(RBF, X, signs(X), some(X), by_distance=True)),
    "regress": (3, lambda X: neighbors.regress(RBF, X, X[:, :2], some(X))),
    "outlier ratio": (3, lambda X: neighbors.outlier_ratio(RBF, X, some(X), k=5)),
    "outlier factor": (3, lambda X: neighbors.local_outlier_factor(RBF, X, k=5)),
    "smoother": (2, lambda X: neighbors.leave_one_out_error(RBF, X, X[:, 0], bandwidth=0.3)),
    "planes": (3, lambda X: neighbors.local_linear(RBF, X, X[:, 0], bandwidth=1, k=5, reg=0.1)),
    "pca": (3, lambda X: embed.pca(RBF, X).transform(some(X))),
    "axes": (3, lambda X: embed.pca(RBF, X).coordinates),
    "linear pca": (0, lambda X: embed.pca(LINEAR, X).transform(some(X))),
    "mds": (2, lambda X: embed.mds_from_distances(kx.distance(RBF, X)).coordinates),
    "graph": (2, lambda X: embed.spectral(RBF, X, neighbors=5).eigenvalues),
    "cca": (3, lambda X: embed.cca(RBF, LINEAR, X, X[:, :3] ** 3, 1, reg=1).transform_x(some(X))),
    "kmeans": (6, lambda X: kx.cluster.kmeans(RBF, X, 3, restarts=2).predict(some(X))),
    "spectral": (4, lambda X: kx.cluster.spectral(RBF, X, 2, restarts=2).labels),
    "dbscan": (3, lambda X: kx.cluster.dbscan(RBF, X, radius=0.6)),
    "mmd": (2, lambda X: stats.mmd_test(RBF, X, some(X), permutations=19)),
    "hsic": (3, lambda X: stats.hsic(RBF, RBF, X, X**2)),
    "hsic test": (2, lambda X: stats.hsic_test(RBF, RBF, X, X[::-1], permutations=9)),
    "propagation": (
        2,
        lambda X: kx.semisupervised.label_propagation(RBF, X, [0, 1], [0, 1]).probabilities,
    ),
    "median": (0, lambda X: tuning.median_lengthscale(X, per_feature=True)),
}
EAGER_ONLY = {
    "linkage": (2, lambda X: kx.cluster.linkage(RBF, X)),
    "KernelPCA": (5, lambda X: ks.KernelPCA(2, kernel="rbf").fit(X).transform(some(X))),
    "KernelKMeans": (10, lambda X: ks.KernelKMeans(3, n_init=2).fit(X).predict(some(X))),
    "SpectralClustering": (6, lambda X: ks.SpectralClustering(2, gamma=0.05, n_init=2).fit(X)),
    "precomputed": (
        4,
        lambda X: ks.SpectralClustering(2, affinity="precomputed", n_init=2).fit(rbf(X, X, 3)),
    ),
}


@pytest.mark.parametrize("name", CALLS | EAGER_ONLY)
def test_a_first_call_compiles_little_and_other_sizes_nothing(name, request):
    most, call = (CALLS | EAGER_ONLY)[name]
    if request.config.getoption("full"):  # else the methods share their programs, to save time
        jax.clear_caches()
    with compilations() as first:
        call(X[:400])
    assert len(first) <= most, first
    with compilations() as later:
        for rows in (300, 613):
            call(X[:rows])
    assert not later


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.quick(1)
def test_the_host_gives_the_arrays_of_a_compiled_call(name):
    call, rows = CALLS[name][1], X[:250].astype(np.float32)
    found, expected = jax.tree.leaves(call(rows)), jax.tree.leaves(jax.jit(call)(rows))
    for ours, theirs in zip(found, expected, strict=True):
        assert isinstance(ours, jax.Array)
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("name", ["smoother", "axes", "mmd", "search", "propagation", "hsic"])
@pytest.mark.quick(1)
def test_plain_grad_keeps_the_value_and_has_the_compiled_slope(name):
    def loss(rows):
        value = jax.tree.leaves(CALLS[name][1](rows))[0]
        return (value**2).sum(), value

    rows = jax.device_put(X[:270].astype(np.float32))
    slope, value = jax.grad(loss, has_aux=True)(rows)
    expected = jax.jit(jax.grad(loss, has_aux=True))(rows)[0]
    assert_array_equal(value, loss(rows)[1])
    assert_close(slope, expected, atol=2e-3 * np.abs(expected).max())


@pytest.mark.parametrize("copies", [1, 4], ids=["differences", "products"])
def test_folds_over_many_tiles(copies):
    distances = cdist(X, X) + np.diag(np.full(len(X), np.inf))
    rows = np.tile(X, copies) / copies**0.5
    found = neighbors.search(LINEAR, rows)
    assert_array_equal(found.indices, np.argsort(distances, 1)[:, :5])
    assert_close(found.distances, np.sort(distances, 1)[:, :5], rtol=2e-5)
    labels = kx.cluster.dbscan(RBF, rows, radius=np.sqrt(2 - 2 * np.exp(-4 / 18))).labels
    assert_array_equal(labels, DBSCAN(2.0).fit(X).labels_)


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize("features", [2, 40])
def test_a_wild_row_outside_the_sample_does_not_overflow(features):
    rows = table(600, features)
    rows[1] = 2.0**60
    expected = cdist(rows[:3], rows)
    assert_close(kx.distance(LINEAR, rows[:3], rows), expected, rtol=2e-5)


@pytest.mark.parametrize("few_rows", [4096, 0])
def test_products_over_many_tiles(few_rows, monkeypatch):
    monkeypatch.setattr(triangular, "_FEW_ROWS", few_rows)
    values, vectors = eigsh(centred(rbf(X, X, 3.0)), 2)
    expected = signed(vectors * np.sqrt(values))[:, ::-1]
    assert_close(embed.pca(RBF, X).coordinates, expected, atol=1e-3)
    W = rbf(X, X, 3.0) - np.eye(len(X))
    roots = np.sqrt(W.sum(0))
    values = eigsh(W / roots / roots[:, None], 3, which="LA")[0]
    assert_close(embed.spectral(RBF, X).eigenvalues, 1 - values[1::-1], atol=1e-5)


@pytest.mark.parametrize("room", [0, 2**30])
@pytest.mark.quick(1)
def test_statistics_over_many_tiles(room, tune):
    tune(dense_bytes=room, shares_host_memory=True)
    A, B = X[:600], X[600:] + 0.25
    assert stats.mmd(RBF, A, B) == pytest.approx(exact_mmd(A, B, 3.0), rel=1e-4)
    assert stats.hsic(RBF, LINEAR, A, A**2) == pytest.approx(exact_hsic(A, A**2, 3.0), rel=1e-4)


TUNING = {
    "grid": lambda X: tuning.cross_validate(RBF, X, X[:, 0], reg=[0.1, 1], folds=2).scores,
    "path": lambda X: [(fits := tuning.path(RBF, X, X[:, :2], reg=[1, 2]))(some(X)), fits[1](X)],
    "closed form": lambda X: tuning.MarginalLikelihood(X, X[:, 0])(RBF, 0.1),
    "k-fold": lambda X: tuning.KFold(X, signs(X), kx.Hinge(), folds=2)(RBF, 1.0),
    "hold-out": lambda X: tuning.HoldOut(X, X[:, 0], some(X), some(X)[:, 1])(RBF, 0.1),
}


@pytest.mark.parametrize("name", TUNING)
@pytest.mark.quick(1)
def test_tuning_compiles_once_for_a_size_class(name, request):
    found = TUNING[name](X[:70])
    with compilations() as later:
        TUNING[name](X[:101])
    assert not later
    if request.config.getoption("full"):  # under `jit` nothing is padded
        for ours, theirs in zip(
            *map(jax.tree.leaves, (found, jax.jit(TUNING[name])(X[:70]))), strict=True
        ):
            assert_close(ours, theirs, rtol=2e-3, atol=1e-4)
