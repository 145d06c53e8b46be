"""The host route gives what the traced one gives, from tiles of every shape."""

import tracemalloc

import jax
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_array_equal
from sklearn.svm import SVC

import kernax as kx
from kernax._linalg import blas
from kernax._operators import tiles
from kernax._problem.arguments import make_problem
from kernax._problem.dual import Dual
from kernax._runtime import arrays as _arrays
from kernax._runtime import device as _device
from kernax._runtime import native
from kernax._runtime.programs import run_on_host
from kernax._solvers.dual.growing_blocks import GrowingBlocks
from tests import reference
from tests.reference import assert_close, labels, rbf, ridge, table, targets

pytestmark = pytest.mark.skipif(not _device.tuning().shares_host_memory, reason="needs the host")

X = np.float32(table(300, 10))
RBF = kx.RBF(3.0)
THREE = np.arange(300) % 3
WEIGHTS = np.float32(np.arange(300) % 4)
FITS = {
    "ridge": lambda X: kx.ridge(RBF, X, targets(table(300, 10)), reg=0.1, fit_intercept=True),
    "iteration": lambda X: kx.ridge(
        RBF, X, X[:, :2], reg=0.1, solver=kx.ConjugateGradient(rank=40), mode="streamed"
    ),
    "svm": lambda X, **tol: kx.svm(RBF, X, labels(table(300, 10)), weights=WEIGHTS, **tol),
    "shrinking": lambda X, **tol: kx.svr(
        RBF, X, X[:, 0], solver=kx.WorkingSet(block_size=32, **tol)
    ),
    "logistic": lambda X: kx.logistic(RBF, X, labels(table(300, 10)), reg=0.1),
    "linear": lambda X: kx.fit(kx.Linear(), X, X[:, 0] ** 2, kx.Huber(), reg=1, fit_intercept=True),
    "nu": lambda X, **tol: kx.nu_svr(RBF, X, X[:, 0], **tol),
    "pairs": lambda X, **tol: kx.multiclass.one_vs_one(RBF, X, THREE, **tol),
    "multinomial": lambda X: kx.multiclass.multinomial(RBF, X, THREE, reg=1.0),
}


@pytest.mark.parametrize("is_double", [False, True])
@pytest.mark.parametrize("name", FITS)
@pytest.mark.quick(9)
def test_a_fit_has_the_types_of_a_traced_one(name, is_double):
    with jax.enable_x64(is_double):
        fitted, traced = FITS[name](X), jax.eval_shape(FITS[name], X)
    for ours, theirs in zip(*(jax.tree.leaves(m.solution) for m in (fitted, traced)), strict=True):
        assert isinstance(ours, jax.Array)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)


@pytest.mark.quick(1)
@pytest.mark.parametrize("name", FITS)
def test_a_fit_has_the_scores_of_a_traced_one(name):
    assert_close(FITS[name](X)(X), jax.jit(lambda X: FITS[name](X)(X))(X), atol=5e-3)


@pytest.mark.quick(1)
@pytest.mark.parametrize("name", FITS)
def test_plain_grad_changes_no_value(name):
    # A dual fit that is differentiated solves to this violation, so the other one must too.
    tol = {"tol": 5e-5} if name in ("svm", "shrinking", "nu", "pairs") else {}
    coef = jax.vjp(lambda X: FITS[name](X, **tol).solution.coef, X)[0]
    assert_array_equal(coef, FITS[name](X, **tol).solution.coef)


def test_plain_grad_in_more_rows_than_the_host_centres_on():
    rows, direction = np.float64(X) + 2, table(300, 10, seed=1)
    slope = jax.grad(lambda X: (kx.gram_operator(RBF, X, mode="streamed") @ WEIGHTS).sum())(X + 2)
    above, below = rows + 1e-5 * direction, rows - 1e-5 * direction
    rise = np.sum((rbf(above, above, 3) - rbf(below, below, 3)) @ WEIGHTS)
    assert_close(np.sum(slope * direction), rise / 2e-5, rtol=1e-4)


def test_the_slope_in_a_length_scale_that_vmap_has_batched():
    scales, rows = np.array([2.0, 3.0]), np.float64(X[:20])
    totals = jax.vmap(lambda scale: kx.gram(kx.RBF(scale), X[:20]).sum())
    rises = [np.sum(rbf(rows, rows, s + 1e-5) - rbf(rows, rows, s - 1e-5)) for s in scales]
    assert_close(jax.grad(lambda s: totals(s).sum())(scales), np.divide(rises, 2e-5), rtol=1e-4)


@pytest.mark.parametrize("shape", [tiles._SQUARE, tiles._PRODUCT, (8, 4096), (4096, 32)])
def test_a_product_by_tiles_of_any_shape(shape, monkeypatch):
    monkeypatch.setattr(tiles, "_best_shape", lambda *_, **__: shape)
    rows, columns, matrix = table(2100, 10), table(1300, 10, seed=1), table(1300, 2, seed=2)
    rows[::500] += 100  # some tiles then need the fallback
    columns[::400] += 100
    matrix[::5] = 0
    product = kx.gram_operator(RBF, rows, columns, mode="streamed") @ matrix
    rows, columns = (np.float64(np.asarray(side, product.dtype)) for side in (rows, columns))
    assert_close(product, rbf(rows, columns, 3) @ matrix, atol=1e-4)


def test_top_k_breaks_ties_as_xla_does():
    values = np.float32(table(3, 200).round(1))
    values[0, 50:] = -np.inf
    with _arrays.on_host():
        ours = _arrays.top_k(values, 64)
    assert_array_equal(ours, jax.lax.top_k(values, 64))


def test_where_on_long_vectors_is_numpys():
    values, mask = np.float32(table(1, 5000)), table(1, 5000, seed=1) > 0
    values[0, :3] = np.nan, np.inf, -0.0
    for sides in [(values, -np.inf), (0, values), (values, values[:, :1]), (mask, ~mask), (1, -1)]:
        with _arrays.on_host():
            assert_array_equal(_arrays.xp.where(mask, *sides), np.where(mask, *sides), strict=True)


@pytest.mark.parametrize("order", ["C", "F"])
def test_products_and_solves_in_either_memory_order(order):
    a, b = (np.asarray(table(*shape), order=order) for shape in [(500, 400), (400, 300)])
    with _arrays.on_host():
        for left, right in [(a, b), (a, b[:, 0]), (a[0], a.T), (a, b[:, :1]), (a[:1], a.T)]:
            assert_close(blas.dot(left, right), left @ right, atol=1e-10)
        factor = blas.cholesky(blas.row_products(a.T))
        for right in (b, b[:, 0]):
            assert_close(a.T @ a @ blas.solve_factored(factor, right), right, atol=1e-9)
        assert np.isnan(blas.cholesky(-np.eye(3))).all()


def test_a_fit_leaves_the_threads_of_blas_as_they_were():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        FITS["logistic"](X)
        assert threadpoolctl.threadpool_info() == before


def test_a_kernel_may_hold_a_key():
    def jittered(key, x, z):
        return jax.numpy.exp(-jax.numpy.sum((x - z) ** 2) / (1 + jax.random.uniform(key)))

    key = jax.random.key(0)
    scale = np.sqrt((1 + float(jax.random.uniform(key))) / 2)
    assert_close(kx.gram(kx.as_kernel(jittered, key), X), rbf(X, X, scale), atol=1e-6)


def test_a_fit_with_jit_disabled():
    with jax.disable_jit():
        model = kx.ridge(RBF, X[:20], X[:20, 0], reg=0.1)
    assert_close(model.coef, ridge(rbf(X[:20], X[:20], 3), X[:20, 0], 0.1)[0], atol=1e-4)


def test_the_log_names_the_route(caplog):
    with caplog.at_level("INFO", "kernax"):
        FITS["svm"](X)
        jax.eval_shape(lambda: FITS["ridge"](X))  # a new function, so no trace is reused
    operator = "with the operator Dense(shape=(300, 300), dtype=float32)."
    assert caplog.messages == [
        f"WorkingSet runs on the host, {operator}",
        f"Cholesky runs in a compiled loop, {operator}",
    ]


def test_a_few_very_wide_rows_are_not_copied_into_tiles():
    rows = np.random.default_rng(0).standard_normal((10, 40_000), np.float32)
    tracemalloc.start()
    try:
        scores = kx.ridge(kx.RBF(200.0), rows, rows[:, 0], reg=1.0)(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    K = rbf(np.float64(rows), np.float64(rows), 200.0)
    assert_close(scores, K @ np.linalg.solve(K + np.eye(10), rows[:, 0]), atol=1e-4)
    assert peak < 256 * rows[0].nbytes


@pytest.mark.parametrize("mode", ["dense", "streamed", "factored"])
def test_a_block_by_masks(mode):
    gram = kx.gram_operator(kx.Linear(), [[1], [2], [3]], mode=mode)
    assert gram.block([False, True, True], [True, False, False]).tolist() == [[2], [3]]


def test_a_users_metric_sees_no_padding():
    rows, costs = table(20), np.arange(20.0)
    y, K = rows[:, 0], rbf(rows, rows)
    f = K @ np.linalg.solve(K + np.eye(20), y)
    criterion = kx.tuning.HoldOut(rows, y, rows, y, metric=lambda y, f: costs * (f - y) ** 2)
    assert_close(criterion(kx.RBF(), 1.0), np.mean(costs * (f - y) ** 2), rtol=1e-4)
    search = kx.tuning.cross_validate(kx.RBF(), rows, y, reg=1, folds=2, metric=lambda y, f: costs)
    assert_close(search.mean_errors, costs.mean())


def test_a_costly_kernel_gets_no_rows_that_only_fill_a_tile():
    shapes = set()

    class OnSets(kx.Kernel):
        def __call__(self, a, b):
            return jax.numpy.mean(jax.numpy.exp(a @ b.T))

        def pairwise(self, X, Z):
            shapes.add((len(X), len(Z)))
            return super().pairwise(X, Z)

    sets = table(10 * 100, 2).reshape(10, 100, 2) / 2
    K, y = np.exp(np.einsum("aik,bjk->abij", sets, sets)).mean((2, 3)), np.arange(10.0)
    scores = kx.ridge(OnSets(), sets, y, reg=0.1)(sets[:3])
    assert_close(scores, K[:3] @ ridge(K, y, 0.1)[0], rtol=1e-3)
    assert max(map(max, shapes)) <= 16


@pytest.mark.parametrize("room", [300, 75])
def test_an_svm_on_wide_rows_computes_a_row_of_k_once_if_there_is_room(room, monkeypatch):
    computed, dense = [], tiles.dense

    def counted(gram, out=None):
        computed.append(gram.shape[0] if gram.shape[1] == 300 else 0)
        return dense(gram, out)

    monkeypatch.setattr(tiles, "dense", counted)
    monkeypatch.setattr(_device, "dense_room", lambda: room * 300 * X.itemsize)
    y, K = labels(table(300, 10)), rbf(np.float64(X), np.float64(X), 3.0)
    model = kx.svm(RBF, X, y, solver=kx.WorkingSet(block_size=32, tol=1e-5))
    coef, intercept = reference.svm(K, y, 1.0)
    assert_close(model(X), K @ coef + intercept, atol=1e-4)
    assert min(len(model.support), room) <= sum(computed) <= room


def test_a_large_stored_product_reads_one_triangle_only_of_a_valid_kernel(monkeypatch):
    monkeypatch.setattr(blas, "UNCACHED", 0)
    v, K = X[:, 0], rbf(np.float64(X), np.float64(X), 3.0)
    assert_close(kx.gram_operator(RBF, X, mode="dense") @ v, K @ v, atol=1e-3)
    lopsided = kx.gram_operator(lambda x, z: x[0] - z[1], X, mode="dense")
    assert_close(lopsided @ v, (X[:, :1] - X[:, 1]) @ np.float64(v), atol=1e-3)


@pytest.mark.native
@pytest.mark.skipif(not native.available(), reason="needs native loops")
def test_the_block_of_an_svm_grows_with_its_free_variables_up_to_a_bound(monkeypatch):
    sizes, holding = [], GrowingBlocks.holding

    def noted(self, wanted):
        places, square = holding(self, wanted)
        sizes.append(np.sum(places < 1500))
        return places, square

    monkeypatch.setattr(GrowingBlocks, "holding", noted)
    rows = table(1500, 5)
    y, solver = labels(rows), kx.WorkingSet(block_size=32)
    model = kx.svm(kx.RBF(), rows, y, C=10, solver=solver, mode="streamed")
    expected = SVC(C=10, gamma=0.5, tol=1e-6).fit(rows, y).decision_function(rows)
    assert_close(model(rows), expected, atol=5e-3)
    assert sizes[1] <= 32
    assert 6 * 32 < max(sizes) < 8 * 32


@pytest.mark.parametrize("mode", ["streamed", "dense"])
def test_a_stored_block_keeps_its_values_as_it_grows_and_is_packed(mode):
    rows = table(700, 5)
    rows[::50] *= 9  # outliers
    K, curvature = rbf(rows, rows), np.linspace(0, 1, 1400)

    def hold(gram):
        problem = make_problem(
            gram, rows[:, 0], kx.EpsilonInsensitive(0.1), 1.0, None, True
        ).filled()
        dual = Dual.of(problem)._replace(curvature=curvature.reshape(2, -1).astype(gram.dtype))
        stored = GrowingBlocks(problem._replace(prepared=dual), 0 * dual.target, 128, 0)
        appended, packed, widened = (50, 350, 1, 350), (0, 450, 2, 225), (100, 900, 1, 800)
        for *span, count in [(100, 400, 1, 300), appended, packed, widened, (0, 9, 1, 9)]:
            places, square = stored.holding(wanted := np.arange(*span))
            is_real, own = places < 1400, places % 700
            assert is_real.sum() == count
            assert np.isin(wanted, places[1:]).all()
            expected = K[own][:, own] + np.diag(curvature[places % 1400])
            values = square.flat[: square.size * square.stride].reshape(square.size, -1)
            assert_close(values[:, : square.size], expected * np.outer(is_real, is_real), atol=2e-5)

    run_on_host(hold, kx.gram_operator(kx.RBF(), rows, mode=mode))


def test_a_matrix_on_wide_rows_is_mirrored():
    rows = table(1100, 100)
    K = np.asarray(kx.gram(kx.RBF(10.0), rows))
    assert_close(K, rbf(rows, rows, 10.0), atol=1e-6)
    assert_array_equal(K[:512, 512:], K[512:, :512].T)


@pytest.mark.parametrize("share", [50, 2])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_large_matrix_keeps_its_digits_between_outliers(transform, share):
    rows = np.float32(table(4200, 10))
    rows[::share] += 300 * np.sign(rows[::share, :1])
    K = np.asarray(transform(lambda X: kx.gram(RBF, X))(rows))
    assert_close(K[::25], rbf(np.float64(rows[::25]), np.float64(rows), 3.0), atol=1e-5)
