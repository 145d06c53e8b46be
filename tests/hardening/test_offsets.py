"""Where the mathematics ignores a shift or a scale, so does the result in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import svm
from sklearn.linear_model import Ridge

import kernax as kx
from kernax.sklearn import KernelRidge
from tests import reference
from tests.reference import assert_close

pytestmark = pytest.mark.usefixtures("x32")

X, Z = reference.table(200), reference.table(20, seed=3)
Y, SIGNS = reference.targets(X), reference.labels(X)
CLASSES = np.digitize(Y, [0.2, 1.0])
POWERS = [1e-8, 1e-3, 1e3, 1e8]


def unit_rbf():
    return kx.RBF(2.0)


REGRESSIONS = {
    "svr": lambda k, y: kx.svr(k, X, y),
    "nu_svr": lambda k, y: kx.nu_svr(k, X, y),
    "ridge": lambda k, y: kx.ridge(k, X, y, reg=0.1, fit_intercept=True),
    "huber": lambda k, y: kx.fit(k, X, y, kx.Huber(0.3), reg=1.0, fit_intercept=True),
    "quantile": lambda k, y: kx.fit(k, X, y, kx.Quantile(0.8), reg=1.0, fit_intercept=True),
}


@pytest.mark.parametrize("offset", [1e3, -1e5, 1e8, 1e12])
@pytest.mark.parametrize("name", REGRESSIONS)
def test_an_offset_in_the_targets_goes_to_the_intercept(name, offset):
    plain, moved = (REGRESSIONS[name](unit_rbf(), y) for y in (Y, Y + offset))
    K = reference.rbf(Z, X, 2.0)
    assert_close(K @ np.float64(moved.coef), K @ np.float64(plain.coef), atol=3e-3)
    assert_close(moved.intercept, float(plain.intercept) + offset, rtol=2e-7, atol=3e-3)
    assert moved.solution.gap < 1e-3 * moved.solution.objective


def test_an_offset_in_traced_targets():
    y = np.float32(Y + 1e5)
    scores, status = jax.jit(lambda y: ((m := kx.svr(unit_rbf(), X, y))(Z), m.solution.status))(y)
    expected = svm.SVR(gamma=1 / 8, tol=1e-8).fit(X, y - 1e5).predict(Z)
    assert status == kx.Status.CONVERGED
    assert_close(np.float64(scores) - 1e5, expected, atol=2**-7 + 2e-3)  # one unit at 1e5


@pytest.mark.parametrize(
    ("loss", "width"), [(kx.EpsilonInsensitive(0.1), 8), (kx.Quantile(0.3), 300), (kx.Huber(), 300)]
)
@pytest.mark.quick(1)
def test_wild_targets_do_not_loosen_a_linear_fit_on_many_rows(loss, width):
    rows = reference.table(4096, width) / width**0.5
    y = rows.sum(1) + np.sin(np.arange(4096)) / 3
    mild, wild = (
        kx.fit(kx.Linear(), rows, np.append([far] * 4, y[4:]), loss, reg=3.0, fit_intercept=True)
        for far in (30, 1e7)  # on a straight tail, only the side matters
    )
    assert_close(wild(rows), mild(rows), atol=3e-3)


@pytest.mark.parametrize("wild", [1e4, 1e9, -1e20])
def test_one_wild_target_does_not_loosen_the_fit_of_the_others(wild):
    y = np.append(Y[:-1], np.sign(wild) * 100)  # beyond the tube, only its side matters
    expected = svm.SVR(gamma=1 / 8, tol=1e-8).fit(X, y).predict(Z)
    assert_close(kx.svr(unit_rbf(), X, np.append(Y[:-1], wild))(Z), expected, atol=2e-3)


@pytest.mark.parametrize(("count", "wild", "C"), [(60, -1e9, 1.0), (2, -1e30, 100.0)])
def test_many_or_huge_wild_targets_leave_a_linear_svr_as_it_is(count, wild, C):
    mild, y = (np.append([far] * count, Y[count:]) for far in (-100, wild))
    expected = svm.SVR(kernel="linear", C=C, tol=1e-8).fit(X, mild).predict(Z)
    assert_close(kx.svr(kx.Linear(), X, y, C=C)(Z), expected, atol=2e-3)


@pytest.mark.parametrize("solver", [None, kx.SDCA(tol=1e-6)], ids=["default", "SDCA"])
@pytest.mark.quick(1)
def test_targets_are_not_wild_because_most_others_are_next_to_zero(solver):
    rows = reference.table(1000, 8)
    y = 1 / (1 + np.exp(-20 * (rows[:, 0] - 1.3)))
    model = kx.svr(kx.Linear(), rows, y, solver=solver)
    expected = svm.SVR(kernel="linear", tol=1e-8).fit(rows, y).predict(rows)
    assert model.solution.converged
    assert_close(model(rows), expected, atol=2e-3)


@pytest.mark.full
def test_a_quantile_of_targets_that_are_mostly_next_to_zero_gets_its_new_start():
    rows = reference.table(3000, 3)
    y = 1 / (1 + np.exp(-40 * (rows[:, 0] - 1.5)))
    model = kx.fit(kx.RBF(2.0), rows, y, kx.Quantile(0.9), reg=1e-3, fit_intercept=True)
    assert model.solution.converged
    assert np.mean(model(rows) > y + 1e-3) <= 0.9 <= np.mean(model(rows) > y - 1e-3)


@pytest.mark.parametrize("scale", POWERS)
def test_the_unit_of_the_targets(scale):
    expected = svm.SVR(gamma=1 / 8, tol=1e-8).fit(X, Y).predict(Z)
    scores = kx.svr(unit_rbf(), X, scale * Y, C=scale, epsilon=0.1 * scale)(Z)
    assert_close(scores / scale, expected, atol=2e-3)


ON_ROWS = {
    "svm": lambda k, X, Z: kx.svm(k, X, SIGNS).compact()(Z),
    "ridge": lambda k, X, Z: kx.ridge(k, X, Y, reg=0.1, fit_intercept=True)(Z),
    "logistic": lambda k, X, Z: kx.logistic(k, X, SIGNS, reg=1.0)(Z),
    "nu_svr": lambda k, X, Z: kx.nu_svr(k, X, Y)(Z),
    "one_vs_one": lambda k, X, Z: kx.multiclass.one_vs_one(k, X, CLASSES)(Z),
    "multinomial": lambda k, X, Z: kx.multiclass.multinomial(k, X, CLASSES, reg=1.0)(Z),
    "pca": lambda k, X, Z: kx.embed.pca(k, X).transform(Z),
    "kmeans": lambda k, X, Z: kx.cluster.kmeans(k, X, 3, init=[0, 1, 2]).predict(Z),
    "search": lambda k, X, Z: kx.neighbors.search(k, X, Z).distances,
    "linkage": lambda k, X, Z: kx.cluster.linkage(k, Z)[:, 2],
    "mmd": lambda k, X, Z: kx.stats.mmd(k, X, Z + 1),
    "hsic": lambda k, X, Z: kx.stats.hsic(k, k, X[:, :2], X[:, 1:3]),
    "median": lambda k, X, Z: kx.tuning.median_lengthscale(X),
}


@pytest.mark.parametrize("kernel", [unit_rbf, kx.Linear])
@pytest.mark.parametrize("name", ON_ROWS)
def test_float64_rows_far_from_the_origin(name, kernel):
    expected = ON_ROWS[name](kernel(), X, Z)
    for offset in (1e6, np.array([0, 1.7e9, -1e4, 0, 1e11])):
        assert_close(ON_ROWS[name](kernel(), X + offset, Z + offset), expected, atol=5e-3)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32])
def test_timestamps_over_a_year_with_a_length_scale_of_an_hour(dtype, tmp_path):
    rng = np.random.default_rng(0)
    seconds = (rng.integers(0, 12, (200, 1)) * 2_600_000 + rng.integers(0, 20_000, (200, 1))) * 1.0
    y, times = np.sin(seconds[:, 0] / 3600), (seconds + 1.7e9).astype(dtype)
    K = reference.rbf(seconds, seconds, 3600)
    model = kx.ridge(kx.RBF(3600.0), times, y, reg=0.1)
    kx.save(tmp_path / "model.npz", model)
    for own in (model, kx.load(tmp_path / "model.npz")):
        assert_close(own(times), K @ np.linalg.solve(K + 0.1 * np.eye(200), y), atol=1e-3)
    assert_close(kx.gram(model.kernel, times - model.shift, model.centres), K, atol=1e-3)
    assert_close(kx.gram(model.kernel, times[:1], times), K[:1], atol=1e-3)
    assert_close(kx.gram(model.kernel, times, times[:1]), K[:, :1], atol=1e-3)


def test_rows_that_float32_holds_well_stay_where_they_are():
    rows = np.random.default_rng(0).normal([100, 0], size=(50, 2))
    model = kx.ridge(kx.RBF(), rows, rows[:, 1], reg=0.1)
    assert model.shift is None
    assert_array_equal(model.centres, np.float32(rows))


@pytest.mark.parametrize("scale", POWERS)
@pytest.mark.parametrize("scaled", ["kernel", "weights"])
def test_the_unit_of_a_one_class_machine(scaled, scale):
    expected = svm.OneClassSVM(gamma=1 / 8, nu=0.3, tol=1e-9).fit(X).decision_function(Z)
    kernel = scale * unit_rbf() if scaled == "kernel" else unit_rbf()
    weights = np.full(len(X), scale if scaled == "weights" else 1)
    scores = kx.one_class_svm(kernel, X, nu=0.3, weights=weights)(Z)
    assert_close(scores / scale, expected, atol=3e-3)


def test_a_tiny_nu_sets_the_unit():
    x = np.arange(8.0)[:, None] / 14
    scores = kx.one_class_svm(kx.RBF.from_gamma(1), x, nu=1e-6)(x) / 8e-6
    assert_close(scores, [0, 0.0242, 0.0406, 0.0490, 0.0490, 0.0406, 0.0242, 0], atol=1e-4)


@pytest.mark.parametrize("kernel", [kx.RBF(0.3), kx.RBF(2.0), kx.Laplacian(9.0), kx.Polynomial(2)])
@pytest.mark.parametrize("nu", [0.001, 0.1, 0.5])
def test_only_rows_at_their_bound_are_outliers(kernel, nu):
    model = kx.one_class_svm(kernel, X + 2, nu=nu)
    assert jnp.all((model(X + 2) > 0) | (model.coef == 1))


@pytest.mark.parametrize("none", [1e9, 1e20, 1e30])
@pytest.mark.parametrize("is_linear", [False, True])
def test_a_huge_number_for_no_bound(none, is_linear):
    Q, A = np.array([[3.0, 1], [1, 2]]) * (not is_linear), np.vstack([np.eye(2), -np.eye(2)])
    assert_close(kx.qp.solve(Q, [-4, 1], A, [1, none, none, 0.5]).x, [1, -0.5], atol=1e-4)


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize("offset", [1e9, 1e9 + 0.3])
def test_a_large_column_that_only_the_queries_vary(rows, offset):
    flat, far = X[:rows] * [0, 1, 1, 1, 1], np.array([offset, 0, 0, 0, 0])
    y, across = Y[:rows], reference.rbf(Z, flat, 2.0)
    coef = np.linalg.solve(reference.rbf(flat, flat, 2.0) + 0.1 * np.eye(rows), y)
    assert_close(kx.ridge(unit_rbf(), flat + far, y, reg=0.1)(Z + far), across @ coef, atol=1e-4)
    assert_close(kx.gram(unit_rbf(), Z + far, flat + far), across, atol=1e-5)
    line = kx.ridge(kx.Linear(), flat + far, y, reg=0.1, fit_intercept=True)
    assert_close(line(Z + far), Ridge(0.1).fit(flat, y).predict(Z), atol=1e-4)


def test_whole_numbers_that_float32_holds_and_queries_between_them():
    steps, between = np.round(4 * X), 4 * Z
    coef = np.linalg.solve(reference.rbf(steps, steps, 8.0) + 0.1 * np.eye(200), Y)
    scores = kx.ridge(kx.RBF(8.0), steps + 1e7, Y, reg=0.1)(between + 1e7)
    assert_close(scores, reference.rbf(between, steps, 8.0) @ coef, atol=1e-4)


def test_a_constant_column_moves_no_rows_that_it_need_not():
    for kernel in (unit_rbf(), kx.Linear()):
        rows = X * [0, 0, 0, 1, 1] + [0.1, 1, 2026, 0, 0]
        assert kx.ridge(kernel, rows, Y, reg=0.1, fit_intercept=True).shift is None
    far = Z * [0, 1, 1, 1, 1] + [1e9, 0, 0, 0, 0]
    within = [reference.rbf(own, own, 2.0) - np.eye(len(own)) for own in (X, far - far[0])]
    expected = sum(K.sum() / len(K) / (len(K) - 1) for K in within)
    assert_close(kx.stats.mmd(unit_rbf(), far, X), expected, atol=1e-4)


MAPS = {
    "centres": lambda X: kx.features.Nystrom(unit_rbf(), X[:8]),
    "uniform": lambda X: kx.features.Nystrom.uniform(unit_rbf(), X, 8),
    "pivoted": lambda X: kx.features.Nystrom.pivoted(unit_rbf(), X, 8),
    "mercer": lambda X: kx.features.Mercer(unit_rbf(), X[:8]),
    "fourier": lambda X: kx.features.RandomFourier.sample(unit_rbf(), X, 8),
}


def values_of(kernel, A, B):
    if isinstance(kernel, kx.features.RandomFourier):
        return np.mean(np.cos((A[:, None] - B) @ np.float64(kernel.frequencies).T / 2), -1)
    left, own, right = (
        reference.rbf(np.float64(kernel.centres), rows, 2.0)
        for rows in (A, np.float64(kernel.centres), B)
    )
    return left.T @ np.linalg.solve(own, right)


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.quick(2)
def test_feature_maps_far_from_the_origin(name, tmp_path):
    plain = MAPS[name](X)
    K, across = values_of(plain, X, X), values_of(plain, Z, X)
    expected = across @ np.linalg.solve(K + np.eye(200), Y)
    for offset in (1e6, np.array([0, 1.7e9, -1e4, 0, 1e9])):
        kernel, rows, queries = MAPS[name](X + offset), X + offset, Z + offset
        model = kx.ridge(kernel, rows, Y, reg=1.0)
        kx.save(tmp_path / "both.npz", [kernel, model])
        for own, fitted in ([kernel, model], kx.load(tmp_path / "both.npz")):
            assert_close(fitted(queries), expected, atol=2e-4)
            assert_close(kx.gram(own, queries, rows), across, atol=5e-5)
        estimator = KernelRidge(kernel=kernel).fit(rows, Y)
        assert_close(estimator.predict(queries), expected, atol=2e-4)


def test_far_centres_in_a_sum_and_beside_float32_rows():
    kernel, plain = MAPS["centres"](X + 1e6), MAPS["centres"](X)
    expected = 2 * values_of(plain, Z, Z) + reference.rbf(Z, Z, 2.0)
    assert_close(kx.gram(2 * kernel + unit_rbf(), Z + 1e6), expected, atol=5e-5)
    narrow = np.float32(Z + 1e6)
    exact = np.float64(narrow) - 1e6
    assert_close(kx.gram(kernel, narrow), values_of(plain, exact, exact), atol=5e-5)


def test_the_gradient_of_a_map_far_from_the_origin():
    def total(t):
        kernel = kx.features.Nystrom(kx.RBF(t), X[:8] + 1e9)
        return jnp.sum(kx.ridge(kernel, X + 1e9, Y, reg=1.0)(Z + 1e9))

    def expected(t):
        A, own, B = (reference.rbf(rows, X[:8], t) for rows in (X, X[:8], Z))
        return np.sum(B @ np.linalg.solve(A.T @ A + own, A.T @ Y))

    slope = reference.central_difference(expected, 2.0, 1e-4)
    assert_close(jax.jit(jax.grad(total))(2.0), slope, 1e-3)


TIMES, WAVE = 1.7e9 + 10.0 * np.arange(200)[:, None], np.sin(np.arange(200) / 3)


def ridge_on(times):
    K = np.exp(-((times - times.T) ** 2) / 1800)
    return K @ np.linalg.solve(K + 0.1 * np.eye(200), WAVE)


def test_one_missing_time_does_not_hide_the_offset():
    times = np.where(np.arange(200)[:, None] == 7, 0, TIMES)
    assert_close(kx.ridge(kx.RBF(30.0), times, WAVE, reg=0.1)(times), ridge_on(times), atol=1e-4)
    fitted = KernelRidge(kernel="rbf", gamma=1 / 1800, alpha=0.1).fit(times, WAVE)
    assert_close(fitted.predict(times), ridge_on(times), atol=1e-4)


def test_groups_that_no_one_shift_serves():
    times = TIMES + 1e8 * (np.arange(200)[:, None] >= 100)
    with pytest.warns(UserWarning, match="spans so many length scales"):
        kx.ridge(kx.RBF(30.0), times, WAVE, reg=0.1)
    fitted = KernelRidge(kernel="rbf", gamma=1 / 1800, alpha=0.1).fit(times, WAVE)
    assert_close(fitted.predict(times), ridge_on(times), atol=1e-4)


def test_a_kernel_on_two_far_examples():
    for kernel in (kx.RBF(30.0), kx.features.Nystrom(kx.RBF(30.0), TIMES[:4:3])):
        assert_close(kernel(TIMES[0], TIMES[3]), np.exp(-0.5), atol=1e-5)


@pytest.mark.parametrize("offset", [0, 2e4])
def test_a_models_own_map_serves_another_fit(offset):
    rows, queries = X + offset, Z + offset
    expected = kx.ridge(MAPS["centres"](X), X, Y, reg=1.0)(Z)
    kernel = MAPS["centres"](rows)
    for model in (
        kx.ridge(kernel, rows, Y, reg=1.0),
        KernelRidge(kernel=kernel).fit(rows, Y).model_,
    ):
        assert_close(model(queries), expected, atol=2e-4)
        assert_close(kx.ridge(model.kernel, rows, Y, reg=1.0)(queries), expected, atol=2e-4)
