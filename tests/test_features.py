import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from kernax.sklearn import KernelRidge
from tests import reference
from tests.kernels.catalogue import CATALOGUE
from tests.losses.catalogue import LOSSES, targets_for
from tests.reference import assert_close, central_difference, rbf, table, targets, temporary_bytes

Nystrom, RandomFourier = kx.features.Nystrom, kx.features.RandomFourier
X, CENTRES, QUERIES = table(40, 3), table(8, 3, seed=1), table(5, 3, seed=2)


def projected(A, B, t=2.0, centres=CENTRES):
    return rbf(A, centres, t) @ np.linalg.solve(rbf(centres, centres, t), rbf(centres, B, t))


def waves(A, B, t=2.0):
    return np.mean(np.cos((A[:, None] - B) @ CENTRES.T / t), -1)


KERNELS = {
    "nystrom": (lambda t: Nystrom(kx.RBF(t), CENTRES), projected),
    "fourier": (lambda t: RandomFourier(CENTRES, t), waves),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.quick(1)
def test_every_route_gives_the_formula(name, x64):
    make, formula = KERNELS[name]
    kernel, K = make(2.0), formula(X, QUERIES)
    assert_close(kernel(X[0], QUERIES[1]), K[0, 1], atol=1e-10)
    assert_close(kernel.features(X[0]) @ kernel.features(QUERIES[1]), K[0, 1], atol=1e-10)
    assert_close(kx.gram(2 * kernel + kx.RBF(), X, QUERIES), 2 * K + rbf(X, QUERIES), atol=1e-10)
    for mode in ("dense", "factored", "streamed"):
        G = kx.gram_operator(kernel, X, QUERIES, mode=mode)
        assert_close(G @ QUERIES, K @ QUERIES, atol=1e-10)
        assert_close(G.block(np.arange(3), np.arange(2)), K[:3, :2], atol=1e-10)


@pytest.mark.parametrize(
    "name", ["rbf per feature", "matern 1/2", "matern 5/2", "rational quadratic", "laplacian"]
)
@pytest.mark.quick(2)
def test_random_features_estimate_their_kernel(name):
    make, expected = CATALOGUE[name]
    estimate = kx.gram(RandomFourier.sample(make(1.5, X), X, 40_000), QUERIES)
    assert_close(estimate, expected(1.5, QUERIES, QUERIES), atol=4 / 20_000**0.5)


SOLVERS = {
    "default": (lambda: None, list(LOSSES)),
    "Cholesky": (kx.Cholesky, ["squared"]),
    "ProjectedGradient": (lambda: kx.ProjectedGradient(tol=1e-7), ["hinge"]),
    "SDCA": (lambda: kx.SDCA(tol=1e-9), ["hinge"]),
    "SAG": (lambda: kx.SAG(tol=1e-9), ["logistic"]),
    "SAGA": (lambda: kx.SAGA(tol=1e-9), ["logistic"]),
    "SGD": (kx.SGD, ["logistic"]),
    "CoordinateDescent": (lambda: kx.CoordinateDescent(tol=1e-9), ["logistic"]),
}


@pytest.mark.parametrize(
    ("solver", "loss"),
    [(name, loss) for name, (_, losses) in SOLVERS.items() for loss in losses],
)
@pytest.mark.quick(2)
def test_solvers_and_losses_take_the_features(solver, loss, x64):
    y, chosen, loss = targets_for(loss, X), SOLVERS[solver][0](), LOSSES[loss].make()
    kernel, options = KERNELS["nystrom"][0](2.0), {"reg": 1.0, "fit_intercept": True}
    mode = "factored" if solver == "CoordinateDescent" else "streamed"
    model = kx.fit(kernel, X, y, loss, solver=chosen, mode=mode, **options)
    coef, K = np.asarray(model.coef), projected(X, X)
    # A small gap on the independent matrix proves that the scores are near the optimum.
    f = np.asarray(model(X))
    weights = np.linalg.lstsq(K, f - float(model.intercept), rcond=1e-10)[0]
    assert_close(K @ weights + model.intercept, f, atol=1e-7)
    value = np.sum(loss(y, f)) + weights @ K @ weights / 2
    assert (
        value - kx.dual_value(K, y, loss, coef, **options)
        < (2e-2 if solver == "SGD" else 1e-3) * value
    )


@pytest.mark.cross(name=KERNELS, mode=["factored", "streamed"], case=["ridge", "svm"])
@pytest.mark.quick(1)
def test_gradients_match_differences(name, mode, case, x64):
    make, formula = KERNELS[name]
    y = targets(X) if case == "ridge" else reference.labels(X)

    def expected(t):
        coef, b = getattr(reference, case)(formula(X, X, t), y, 1.0, None, True)
        return np.sum(formula(QUERIES, X, t) @ coef + b)

    def total(t):
        loss, solver = (
            (kx.Squared(), None) if case == "ridge" else (kx.Hinge(), kx.WorkingSet(tol=1e-10))
        )
        model = kx.fit(make(t), X, y, loss, reg=1.0, fit_intercept=True, solver=solver, mode=mode)
        return jnp.sum(model(QUERIES))

    value, slope = jax.jit(jax.value_and_grad(total))(2.0)
    assert_close([value, slope], [expected(2.0), central_difference(expected, 2.0, 1e-4)], 1e-5)


def test_rare_rows_and_uneven_weights_cost_streamed_ridge_few_steps(x64):
    X = table(8000, 3) * np.exp(table(8000, 1, seed=1) / 2)
    y, weights = targets(X), np.where(np.arange(8000) % 100 == 0, 1000.0, np.arange(8000) % 2)
    model = kx.ridge(Nystrom(kx.RBF(), X[:100]), X, y, reg=1e-3, weights=weights, mode="streamed")
    cross = rbf(X, X[:100], 1.0)
    normal = cross.T @ (weights[:, None] * cross) + 1e-3 * cross[:100]
    assert_close(model(X), cross @ np.linalg.solve(normal, cross.T @ (weights * y)), atol=1e-4)
    assert model.solution.steps < 45  # a uniform sample of rows needs 128


def test_streamed_ridge_takes_few_steps_in_float32():
    X = table(5000, 4)
    y, kernel = targets(X), Nystrom.uniform(kx.RBF(2.0), X, 300, jitter=8 * 2.0**-23)
    model, centres = kx.ridge(kernel, X, y, reg=0.1, mode="streamed"), np.float64(kernel.centres)
    across, own = (
        rbf(X, centres, 2.0),
        rbf(centres, centres, 2.0) + 8 * 2.0**-23 * 300 * np.eye(300),
    )
    expected = across @ np.linalg.solve(across.T @ across + 0.1 * own, across.T @ y)
    assert model.solution.steps <= 40
    assert np.std(model(X) - expected) < 1e-3


# A wiggle under a long length scale, so that the fit needs the centres' least eigenvalues.
LINE = np.float32(np.linspace(-1, 1, 256)[:, None])
WIGGLE, KNOTS, FINE = np.sin(5 * LINE[:, 0]), LINE[::16], 2.0**-49


def wiggle_scores(t=1.0, centres=KNOTS, reg=1e-2):
    rows, centres = np.float64(LINE), np.float64(centres)
    root = np.linalg.cholesky(rbf(centres, centres, t) + FINE * 16 * np.eye(16))
    features = np.linalg.solve(root, rbf(centres, rows, t)).T
    stacked = np.vstack([features, reg**0.5 * np.eye(16)])
    return features @ np.linalg.lstsq(stacked, np.append(WIGGLE, np.zeros(16)), rcond=None)[0]


@pytest.mark.parametrize("mode", ["streamed", "factored"])
@pytest.mark.quick(1)
def test_a_fine_jitter_in_float32_under_jit_and_grad(mode, x32):
    def misfit(t, centres):
        kernel = Nystrom(kx.RBF(t), centres, jitter=FINE)
        scores = kx.ridge(kernel, LINE, WIGGLE, reg=1e-2, mode=mode)(LINE)
        return jnp.sum((scores - WIGGLE) ** 2)

    def expected(t, centres=KNOTS):
        return np.sum((wiggle_scores(t, centres) - WIGGLE) ** 2)

    run = jax.jit(jax.value_and_grad(misfit, (0, 1)))
    value, (slope, _) = run(1.0, KNOTS)
    assert_close([value, slope], [expected(1.0), central_difference(expected, 1.0, 1e-4)], 1e-3)
    # Only under a short length scale does it matter where the centres are.
    slope = central_difference(lambda by: expected(0.1, np.float64(KNOTS) + by), 0.0, 1e-5)
    assert_close(run(0.1, KNOTS)[1][1].sum(), slope, 1e-3)


@pytest.mark.parametrize("mode", ["streamed", "auto"])
@pytest.mark.quick(1)
def test_the_default_jitter_costs_no_accuracy(mode, x32, tmp_path):
    kernel, expected = Nystrom(kx.RBF(), KNOTS), wiggle_scores(reg=1e-4)
    model = kx.ridge(kernel, LINE, WIGGLE, reg=1e-4, mode=mode)
    kx.save(tmp_path / "model.npz", model)
    for own in (model, kx.load(tmp_path / "model.npz")):
        assert_close(own(LINE), expected, atol=2e-4)
    assert_close(model.kernel.features(LINE[9]) @ model.primal_weights, expected[9], atol=2e-4)
    for rows in (LINE, np.float64(LINE)):
        estimator = KernelRidge([1e-4, 1.0], kernel=kernel).fit(rows, np.c_[WIGGLE, WIGGLE])
        assert_close(estimator.predict(rows).T, [expected, wiggle_scores(reg=1.0)], atol=2e-4)


def test_the_gradient_of_a_fit_that_drops_its_jitter(x32):
    def misfit(t):
        model = kx.ridge(Nystrom(kx.RBF(t), KNOTS), LINE, WIGGLE, reg=1e-4)
        return jnp.sum((model(LINE) - WIGGLE) ** 2)

    def expected(t):
        return np.sum((wiggle_scores(t, reg=1e-4) - WIGGLE) ** 2)

    assert_close(jax.grad(misfit)(1.0), central_difference(expected, 1.0, 1e-4), 1e-3)


def test_a_short_length_scale_keeps_the_default_jitter(x32):
    assert kx.ridge(Nystrom(kx.RBF(0.1), KNOTS), LINE, WIGGLE, reg=1e-2).kernel.jitter is None


def test_ridge_never_stores_the_features():
    def fit(X, y, centres):
        return kx.ridge(Nystrom(kx.RBF(), centres), X, y, reg=1.0)(X)

    # They would take 40 GB.
    limit = 2**33 if jax.default_backend() == "gpu" else 2**30
    assert temporary_bytes(fit, (5_000_000, 8), (5_000_000,), (2000, 8)) < limit


def test_pivots_find_the_rare_clusters_that_a_uniform_draw_misses():
    X = np.vstack([table(150, 2) / 100, 10 * np.arange(1, 5)[:, None] * np.ones(2)])
    errors = [
        np.abs(kx.gram(draw(kx.RBF(), X, 10), X) - rbf(X, X)).max()
        for draw in (Nystrom.pivoted, Nystrom.uniform)
    ]
    assert errors[0] < 1e-2 < 0.9 < errors[1]


def test_repeated_centres_and_sparse_rows():
    repeated = Nystrom(kx.RBF(2.0), np.vstack([CENTRES, CENTRES]))
    assert_close(kx.gram(repeated, X), projected(X, X), atol=2e-3)
    wide = table(30, 900) * (table(30, 900, seed=1) > 2.5)
    kernel = Nystrom.uniform(kx.RBF(3.0), scipy.sparse.csr_array(wide), 30)
    assert_close(kx.gram(kernel, scipy.sparse.csr_array(wide)), rbf(wide, wide, 3.0), atol=1e-3)


def test_bad_arguments():
    for call, error, message in [
        (lambda: Nystrom.uniform(kx.RBF(), X, 41), ValueError, "count is 41, but X has 40"),
        (lambda: Nystrom(kx.RBF(), [[np.nan]]), ValueError, "centres"),
        (lambda: Nystrom(kx.RBF(), np.zeros((10**6, 1))), ValueError, "fewer centres"),
        (lambda: kx.gram(Nystrom(kx.RBF(), CENTRES), table(4, 2)), ValueError, "centres"),
        (lambda: RandomFourier.sample(kx.RBF(), X, 5), ValueError, "even"),
        (lambda: RandomFourier.sample(kx.Linear(), X, 4), TypeError, "Nystrom"),
        (lambda: RandomFourier([1.0, 2.0]), ValueError, "frequencies must have shape"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_scaled_map_drops_its_jitter_too(x32):
    rows = np.float32(table(200, 5))
    kernel, y = kx.features.Nystrom(kx.RBF(8.0), rows[:100]), np.sin(rows[:, 0]) + rows[:, 1]
    scaled, plain = kx.ridge(2.0 * kernel, rows, y, reg=1e-4), kx.ridge(kernel, rows, y, reg=5e-5)
    assert scaled.kernel.kernel.jitter == plain.kernel.jitter < 1e-10
    assert_close(scaled(rows), plain(rows), atol=2e-3)
