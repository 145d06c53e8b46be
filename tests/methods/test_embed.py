import jax
import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import KernelPCA
from sklearn.manifold import spectral_embedding
from sklearn.neighbors import kneighbors_graph

import kernax as kx
import kernax.sklearn
from kernax.embed import _cca
from tests.methods.tables import OTHER_VIEW, QUERIES, X, slope_of
from tests.reference import assert_close, rbf


def signed(columns):
    return columns * np.sign(columns[np.abs(columns).argmax(0), np.arange(columns.shape[1])])


def centred(K):
    return K - K.mean(0) - K.mean(1)[:, None] + K.mean()


def principal(K, count):
    values, vectors = np.linalg.eigh(centred(K))
    return signed(vectors[:, ::-1][:, :count] * np.sqrt(values[::-1][:count]))


@pytest.mark.parametrize("route", ["stored", "streamed", "features"])
@pytest.mark.quick(1)
def test_pca_equals_scikit_learn(route, tune):
    tune(tile_entries=4096, dense_bytes=0 if route == "streamed" else 2**30)
    kernel, shift = (kx.Linear(), 256) if route == "features" else (kx.RBF(3.0), 0)
    peer = KernelPCA(4, kernel="linear" if shift else "rbf", gamma=1 / 18).fit(X)
    found = kx.embed.pca(kernel, X + shift, 4)
    assert_close(found.eigenvalues, peer.eigenvalues_, rtol=1e-4)
    assert_close(found.coordinates, peer.transform(X), atol=3e-4)
    assert_close(found.transform(QUERIES + shift), peer.transform(QUERIES), atol=3e-4)


def test_null_components_are_zero_and_signs_ignore_the_order():
    rows = np.array([[0, 0], [1, 2], [2, 4], [7, 14]])
    for order in ([0, 1, 2, 3], [3, 1, 0, 2]):
        found = kx.embed.pca(kx.Linear(), rows[order], 4)
        assert_close(found.coordinates[:, 0], (rows[order, 0] - 2.5) * 5**0.5, rtol=1e-5)
        assert not found.coordinates[:, 1:].any()
        assert not found.transform([[5, -3]])[:, 1:].any()


def test_an_iteration_past_the_rank_gives_zeros():
    rows = np.random.default_rng(0).standard_normal((400, 2))
    found = kx.embed.pca(kx.Polynomial(1), rows, 4)
    expected = np.linalg.svd(rows - rows.mean(0), compute_uv=False) ** 2
    assert_close(found.eigenvalues, [*expected, 0, 0], rtol=1e-4)


@pytest.mark.parametrize("case", ["isolated", "repeated", "table"])
@pytest.mark.quick(1)
def test_pca_gradient(case):
    spread = np.array([[0.0], [1], [2], [50], [100], [150]])
    rows = {"isolated": spread[:5], "repeated": spread, "table": X}[case]
    weights, count, scale = (
        np.cos(np.arange(len(rows))),
        2 if case == "table" else 1,
        3.0 if case == "table" else 0.5**0.5,
    )

    def ours(scale):
        found = kx.embed.pca(kx.RBF(scale), rows, count)
        return weights @ (found.coordinates + found.transform(rows)).sum(1)

    expected = slope_of(lambda s: 2 * weights @ principal(rbf(rows, rows, s), count).sum(1), scale)
    assert jax.jit(jax.grad(ours))(scale) == pytest.approx(expected, rel=2e-3)


def test_a_failed_lane_leaves_the_others_alone():
    found = jax.vmap(lambda scale: kx.embed.mds(kx.RBF(scale), X[:20]))(np.array([3.0, -1.0]))
    assert found.status.tolist() == [0, kx.Status.INVALID_INPUT]
    assert_close(found.coordinates[0], principal(rbf(X[:20], X[:20], 3.0), 2), atol=1e-4)
    assert np.isnan(found.coordinates[1]).all()


def test_lanes_that_only_a_closure_holds():
    def ours(scale):
        return kx.embed.pca(kx.RBF().warp(lambda x: x / scale), X[:20]).coordinates

    found = jax.vmap(ours)(np.array([2.0, 3.0]))
    assert_close(found[1], principal(rbf(X[:20], X[:20], 3.0), 2), atol=1e-4)


def test_scaling_of_distances_that_are_not_euclidean():
    D = cdist(X, X, "cityblock")
    assert_close(
        kx.embed.mds_from_distances(D, 3).coordinates, principal(-(D**2) / 2, 3), atol=2e-3
    )


@pytest.mark.parametrize("neighbors", [None, 8])
def test_spectral_embedding_equals_scikit_learn(neighbors):
    joined = kneighbors_graph(X, 8).toarray()
    weights = rbf(X, X, 1.5) if neighbors is None else (joined + joined.T) / 2
    expected = spectral_embedding(weights, n_components=3, random_state=0)
    found = kx.embed.spectral(kx.RBF(1.5), X, 3, neighbors=neighbors)
    assert_close(found.coordinates, expected, atol=1e-3 * np.abs(expected).max())


def test_linear_cca_is_classical_cca():
    (left, _), (right, _) = (np.linalg.qr(view - view.mean(0)) for view in (X[:, 4:], OTHER_VIEW))
    axes, correlations, other_axes = np.linalg.svd(left.T @ right)
    found = kx.embed.cca(kx.Linear(), kx.Linear(), X[:, 4:], OTHER_VIEW, 3, reg=1e-6)
    assert_close(found.correlations, correlations[:3], rtol=1e-4)
    signs = np.sign(np.sum(left @ axes[:, :3] * np.asarray(found.x_scores), 0)) * 220**0.5
    assert_close(found.transform_x(X[:, 4:]), left @ axes[:, :3] * signs, atol=5e-3)
    assert_close(found.transform_y(OTHER_VIEW), right @ other_axes[:3].T * signs, atol=5e-3)


@pytest.mark.parametrize("route", ["factor", "iteration"])
@pytest.mark.quick(1)
def test_kernel_cca_and_its_gradient(route, monkeypatch):
    monkeypatch.setattr(_cca, "_MOST_FACTORED", 0 if route == "iteration" else 100)
    jax.clear_caches()
    A, B = X[:40], OTHER_VIEW[:40]

    def exact(scale):
        K, L = centred(rbf(A, A, scale)), centred(B @ B.T)
        left, right = (np.linalg.solve(M + 0.5 * np.eye(40), M) for M in (K, L))
        axes, values, _ = scipy.linalg.svd(left @ right)
        return np.r_[values[:2], (40**0.5 * left @ signed(axes[:, :2]))[0]]

    def ours(scale):
        found = kx.embed.cca(kx.RBF(scale), kx.Linear(), A, B, reg=0.5)
        return jax.numpy.hstack([found.correlations, found.transform_x(A[:1])[0]])

    values, slopes = jax.jit(lambda s: jax.jvp(ours, (s,), (1.0,)))(3.0)
    assert_close(values, exact(3.0), atol=1e-3)
    assert_close(slopes, slope_of(exact, 3.0), atol=2e-3)


def test_compiled_cca_computes_its_kernel_once():
    def count(call):
        return str(jax.make_jaxpr(call)(X[:40])).count("[40,40] = exp ")

    once = count(lambda A: kx.gram(kx.RBF(3.0), A))
    pairs = count(lambda A: kx.embed.cca(kx.RBF(3.0), kx.Linear(), A, A**2, reg=0.5).correlations)
    assert pairs == once > 0


RAW = load_breast_cancer().data[:220]


def plain_pca(rows, count):
    left, values, _ = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    return signed(left[:, :count] * values[:count])


def assert_columns_close(found, expected):
    sizes = np.abs(expected).max(0)
    assert_close(found / sizes, expected / sizes, atol=1e-3)


@pytest.mark.parametrize("route", ["values", "eager", "jit", "distances"])
@pytest.mark.quick(2)
def test_small_components_are_kept(route):
    def ours(rows):
        if route == "distances":
            return [kx.embed.mds_from_distances(cdist(rows, rows), 10).coordinates]
        found = kx.embed.pca(
            kx.as_kernel(jax.numpy.dot) if route == "values" else kx.Linear(), rows, 10
        )
        return found.coordinates, found.transform(rows)

    for coordinates in (jax.jit(ours) if route == "jit" else ours)(RAW):
        assert coordinates.dtype == jax.dtypes.canonicalize_dtype(np.float64)
        assert_columns_close(coordinates, plain_pca(RAW, 10))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.quick(1)
def test_the_gradient_of_a_small_component(is_compiled):
    columns = np.c_[1000 * np.arange(8) / 7, np.tile([0.5, 1, 0.5, 0], 2)]
    change, weights = np.cos(np.arange(16)).reshape(8, 2), np.arange(8.0) ** 2

    def ours(step):
        found = kx.embed.pca(kx.Linear(), columns + step * change)
        return abs(weights @ (found.coordinates + found.transform(columns + step * change))[:, 1])

    expected = slope_of(lambda t: abs(2 * weights @ plain_pca(columns + t * change, 2)[:, 1]), 0)
    slope = jax.jit(jax.grad(ours)) if is_compiled else jax.grad(ours)
    assert slope(0.0) == pytest.approx(expected, rel=1e-3)


def test_the_rounding_of_the_rows_is_no_component():
    rows = X[:, :2] @ X[:2] + 100
    assert np.count_nonzero(kx.embed.pca(kx.Linear(), rows, 4).eigenvalues) == 2


def test_a_failed_lane_in_float64_is_no_null_component():
    lanes = np.stack([RAW[:20], np.nan * RAW[:20]])
    found = jax.vmap(lambda rows: kx.embed.pca(kx.Linear(), rows, 10).coordinates)(lanes)
    assert_columns_close(found[0], plain_pca(RAW[:20], 10))
    assert np.isnan(found[1]).all()


@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
@pytest.mark.filterwarnings("error")
@pytest.mark.quick(1)
def test_the_model_of_an_estimator_that_went_on_in_float64(kernel):
    rows = RAW @ RAW.T if kernel == "precomputed" else RAW + 1e7
    options = {"kernel": kernel, "gamma": 1e-10}
    expected = KernelPCA(6, eigen_solver="dense", **options).fit_transform(
        rows if kernel == "precomputed" else RAW
    )
    fitted = kx.sklearn.KernelPCA(6, **options).fit(rows)
    assert_columns_close(fitted.transform(rows), expected)
    assert_columns_close(fitted.model_.coordinates, expected)
    if kernel != "precomputed":
        assert_columns_close(fitted.model_.transform(rows), expected)


UNFINISHED = {
    "pca": lambda k, **limits: kx.embed.pca(k, X, **limits).coordinates,
    "mds": lambda k, **limits: kx.embed.mds_from_distances(kx.distance(k, X), **limits).coordinates,
    "cca": lambda k, **limits: kx.embed.cca(k, k, X, OTHER_VIEW, reg=1.0, **limits).x_scores,
    "spectral": lambda k, **limits: kx.embed.spectral(k, X, **limits).coordinates,
}


@pytest.mark.parametrize("name", UNFINISHED)
@pytest.mark.quick(1)
def test_an_unfinished_lane_is_nan(name):
    def ours(scale, steps):
        return UNFINISHED[name](kx.RBF(scale), max_steps=steps, tol=0.0)[0, 0]

    lanes = np.full(2, 3.0), np.array([1, 40])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(ours)))(*lanes)
    assert np.isnan([values[0], slopes[0]]).all()
    assert np.isfinite(slopes[1])
    assert values[1] == pytest.approx(float(UNFINISHED[name](kx.RBF(3.0))[0, 0]), rel=1e-3)
    with pytest.warns(kx.ConvergenceWarning, match="ran out of steps"):
        assert np.isfinite(ours(3.0, 1))
