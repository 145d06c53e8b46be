import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from kernax._linalg import blas
from kernax._operators.submatrix import Submatrix
from kernax._runtime import device as _device
from kernax._runtime.programs import run_on_host
from tests.reference import assert_close, central_difference, rbf, table, temporary_bytes


@pytest.fixture
def small_tiles(tune):
    tune(tile_entries=128, tile_columns=8)


@pytest.mark.cross(
    mode=["dense", "streamed", "factored"], form=["dense", "narrow", "wide"], square=[True, False]
)
@pytest.mark.quick(4)
def test_all_operators_give_one_matrix(mode, form, square, small_tiles):
    features = 500 if form == "wide" else 9
    X, Z = (table(n, features, n) * (table(n, features) > 2.2 * (form == "wide")) for n in (53, 37))
    Z = X if square else Z
    convert = np.asarray if form == "dense" else scipy.sparse.csr_array
    G = kx.gram_operator(kx.Linear(), convert(X), None if square else convert(Z), mode=mode)
    K, V = X @ Z.T, table(len(Z), 3) * (np.arange(len(Z)) % 3 == 0)[:, None]
    rows, columns = np.array([5, 0, 5, 52]), np.array([36, 1])
    assert G.shape == K.shape
    for actual, expected in [
        (G.dense(), K),
        (G @ V, K @ V),
        (G @ V[:, 0].tolist(), K @ V[:, 0]),
        (G.T @ X[:, 0], K.T @ X[:, 0]),
        (G.rows(rows) @ V, K[rows] @ V),
        (G.block(rows, columns), K[np.ix_(rows, columns)]),
        *([(G.diagonal(), np.diag(K))] if square else []),
    ]:
        assert_close(actual, expected, atol=3e-5)


@pytest.mark.parametrize("mode", ["dense", "streamed"])
@pytest.mark.quick(1)
def test_the_solvers_partial_products_under_jit(mode, small_tiles):
    X, rows = table(50, 6), np.arange(2, 50, 3)
    v, wanted = table(50, 1, seed=1)[:, 0] * (np.arange(50) % 3 > 0), np.arange(50) % 4 > 0
    G, K = kx.gram_operator(kx.RBF(2.0), X, mode=mode), rbf(X, X, 2.0)

    @jax.jit
    def products(G, v):
        return G._sparse_product(jnp.array(wanted), v), G._sum_rows(jnp.array(rows), v[rows])

    in_wanted_rows, of_rows = products(G, v.astype(G.dtype))
    assert_close(in_wanted_rows, wanted * (K @ v), atol=1e-5)
    assert_close(of_rows, v[rows] @ K[rows], atol=1e-5)


def test_streamed_derivatives_include_the_skipped_columns(small_tiles):
    X, mix = table(50, 6), table(50, 1, seed=1)[:, 0]
    v = jnp.zeros(50).at[7].set(1)

    def total(t, v):
        return jnp.sum(mix * (kx.gram_operator(kx.RBF(t), X, mode="streamed") @ v))

    def slope_in_t(t):
        return central_difference(lambda t: mix @ rbf(X, X, t), t)

    in_t, in_v = jax.grad(jax.jit(total), (0, 1))(2.0, v)
    assert_close(in_t, slope_in_t(2.0)[7], rtol=1e-5)
    assert_close(in_v, mix @ rbf(X, X, 2.0), atol=1e-5)
    assert_close(jax.jacfwd(total, 1)(2.0, v), mix @ rbf(X, X, 2.0), atol=1e-5)
    assert_close(jax.grad(jax.jit(jax.grad(total)), 1)(2.0, v), slope_in_t(2.0), atol=1e-5)


def test_streamed_lanes_may_have_different_zeros(small_tiles):
    X, V = table(50, 6), np.eye(50)[[3, 20, 49]]
    G = kx.gram_operator(kx.RBF(2.0), X, mode="streamed")
    assert_close(jax.vmap(lambda v: G @ v)(V), V @ rbf(X, X, 2.0), atol=1e-6)


@pytest.mark.parametrize(
    "kernel", [kx.RBF(2.0), kx.Laplacian(), lambda x, z: jnp.exp(-jnp.abs(x - z).max())]
)
@pytest.mark.quick(2)
def test_a_product_and_its_gradient_take_bounded_memory(kernel):
    def total(X, Z, v):
        return jnp.sum((kx.gram_operator(kernel, X, Z, mode="streamed") @ v) ** 2)

    # The matrix would take 80 GB. A GPU's tiles are larger, in proportion to its memory.
    shapes, limit = [(1_000_000, 10), (20_000, 10), (20_000,)], 2**30
    limit *= 8 if jax.default_backend() == "gpu" else 1
    assert temporary_bytes(total, *shapes) < limit
    assert temporary_bytes(jax.grad(total, (0, 1, 2)), *shapes) < limit


def test_auto_chooses_by_features_size_and_free_memory(monkeypatch):
    def chosen(kernel, rows):
        return type(kx.gram_operator(kernel, np.zeros((rows, 2)))).__name__

    assert chosen(kx.Linear(), 100) == "Factored"
    assert chosen(kx.RBF(), 100) == "Dense"
    assert chosen(kx.RBF(), 200_000) == "Streamed"
    monkeypatch.setattr(_device, "free_bytes", lambda: 100_000)
    assert chosen(kx.RBF(), 100) == "Streamed"


@pytest.mark.usefixtures("x32")
def test_a_matrix_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match=r'4,000.0 GB.*mode="streamed"'):
        kx.gram(kx.RBF(), np.zeros((1_000_000, 1)))


def test_bad_arguments():
    X = table(5, 2)
    with pytest.raises(ValueError, match="mode must be"):
        kx.gram_operator(kx.RBF(), X, mode="sparse")
    with pytest.raises(ValueError, match="needs a kernel with features"):
        kx.gram_operator(kx.RBF(), X, mode="factored")
    with pytest.raises(ValueError, match=r"v has shape \(4,\).*\(5, 5\)"):
        kx.gram_operator(kx.RBF(), X) @ np.ones(4)
    for mode in ("dense", "streamed"):
        with pytest.raises(ValueError, match="one batch"):
            kx.gram_operator(kx.RBF(), X, X + 1, mode=mode).diagonal()
    with pytest.raises(TypeError, match="mesh must be"):
        kx.gram_operator(kx.RBF(), X, mesh=object())


def test_one_pass_there_and_back_is_two_products(small_tiles):
    X, Z, v = table(51, 6), table(20, 6, seed=1), table(20, 1, seed=2)
    X[7], Z[3] = 40, 40.5  # a pair that needs differences
    weights, offset = np.arange(51) % 3, np.ones((1, 1))
    G, K = kx.gram_operator(kx.RBF(2.0), X, Z, mode="streamed"), rbf(X, Z, 2.0)
    given = (jnp.asarray(part, G.dtype) for part in (v, weights, offset))
    values, back = jax.jit(type(G)._there_and_back)(G, *given)
    assert_close(values, expected := weights[:, None] * (K @ v - offset), atol=1e-5)
    assert_close(back, K.T @ expected, atol=1e-4)


@pytest.mark.parametrize("zeros", [0, 0.3, 0.9])
def test_the_precise_product_of_a_large_matrix(zeros, monkeypatch):
    monkeypatch.setattr(blas, "UNCACHED", 0)
    X, rng = table(1500, 3), np.random.default_rng(0)
    G = kx.gram_operator(kx.RBF(9.0), X, mode="dense")
    # Sorted signs make the partial sums far larger than the result.
    v = (np.sort(rng.standard_normal(1500)) * (rng.random(1500) > zeros)).astype(G.dtype)[:, None]
    v -= np.where(v != 0, v.sum() / np.count_nonzero(v), 0).astype(G.dtype)
    expected = np.asarray(G.dense(), np.float64) @ v
    limit = 16 * np.finfo(np.float32).eps * np.linalg.norm(v)
    assert_close(run_on_host(type(G)._precise_matmul, G, v), expected, atol=limit)
    assert_close(jax.jit(type(G)._precise_matmul)(G, v), expected, atol=limit)


def test_a_submatrix_reads_the_whole_in_place():
    X, v, chosen = table(30, 3), table(9, 1, seed=1), np.array([4, 5, 6, 20, 21, 9, 9, 0, 29])
    part = Submatrix((chosen,), kx.gram_operator(kx.RBF(), X, mode="dense"))
    K, v, rows = rbf(X[chosen], X[chosen], 1.0), v.astype(part.dtype), np.array([7, 2])
    for method, arguments, expected in [
        (Submatrix._diagonal, (), np.ones(9)),
        (Submatrix._block, (rows, rows[:1]), K[rows, 7:8]),
        (Submatrix._matmul, (v,), K @ v),
        (Submatrix._sum_rows, (rows, v[:2, 0]), v[:2, 0] @ K[rows]),
        (Submatrix._precise_scores, (v[:, 0], True), K @ v[:, 0]),
    ]:
        assert_close(run_on_host(method, part, *arguments), expected, atol=1e-5)


def test_terms_that_cancel_greatly_get_exact_sums(monkeypatch):
    monkeypatch.setattr(blas, "UNCACHED", 0)
    X = np.float32(table(1500, 3))
    G = kx.gram_operator(kx.RBF(4.0), X, mode="dense")
    K = np.asarray(G.dense(), np.float64)
    v = np.float32(np.linalg.solve(K + 1e-4 * np.eye(1500), X[:, :1] + table(1500, 1, seed=1) / 3))
    limit = np.finfo(np.float32).eps * np.linalg.norm(v) / 4  # the short sums err by more
    assert_close(run_on_host(type(G)._precise_matmul, G, v), K @ v, atol=limit)
    assert_close(jax.jit(lambda G, v: G._precise_matmul(v))(G, v), K @ v, atol=limit)
