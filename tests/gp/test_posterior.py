import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import kernax as kx
from kernax._gaussian import cache
from kernax._runtime import device, programs
from tests.gp import exact
from tests.gp.exact import FLAT, X, Y, Z
from tests.reference import assert_close, rbf, table

full = pytest.mark.full
NOISES = np.linspace(0.05, 0.5, len(X))


def smooth(a, b):
    return rbf(a, b, 1.0)


def check(post, mean, covariance, rows=Z, rtol=1e-3):
    assert_close(post.mean(rows), mean, atol=rtol * np.abs(mean).max())
    assert_close(post.variance(rows), np.diag(covariance), rtol=rtol)
    assert_close(post.covariance(rows), covariance, atol=rtol * covariance.max())


def test_it_agrees_with_scikit_learn():
    peer = GaussianProcessRegressor(kernels.RBF(1.0), alpha=NOISES, optimizer=None).fit(X, Y)
    post = kx.gp.posterior(kx.RBF(), X, Y, noise=NOISES)
    check(post, *peer.predict(Z, return_cov=True))
    assert_close(post.evidence().value, peer.log_marginal_likelihood_value_, rtol=1e-5)
    assert post.route == "exact"
    assert not np.any(post.variance_error(Z))


@pytest.mark.parametrize(
    "options",
    [{}, {"mode": "streamed"}, pytest.param({"inducing": X}, marks=full)],
    ids=["exact", "iterative", "inducing"],
)
def test_an_unknown_constant_has_a_flat_prior(options):
    post = kx.gp.posterior(kx.RBF(), X, Y + 50, noise=0.1, mean="constant", **options)
    check(post, *exact.moments(lambda a, b: smooth(a, b) + FLAT, X, Y + 50, Z, 0.1))
    flat = exact.evidence(lambda a, b: smooth(a, b) + FLAT, X, Y, 0.1)
    found = post.evidence()
    assert_close(found.value, flat + np.log(2 * np.pi * FLAT) / 2, atol=0.01 + 4 * found.error)


def test_several_outputs_with_a_mean_function_and_scales():
    scales, y = np.array([1, 30]), np.stack([Y, 30 * Y[::-1]], 1)
    post = kx.gp.posterior(kx.RBF(), X, y, noise=0.1, mean=lambda x: x[:2], scales=scales)
    mean, covariance = exact.moments(smooth, X, y - X[:, :2], Z, 0.1)
    assert_close(post.mean(Z), mean + Z[:, :2], atol=1e-3)
    assert_close(post.covariance(Z), covariance[..., None] * scales**2, atol=1e-3)
    deviations = np.sqrt(np.diag(covariance) + 0.1)[:, None] * scales
    normal = scipy.stats.norm(mean + Z[:, :2], deviations)
    assert_close(post.interval(Z, 0.8), normal.interval(0.8), atol=1e-3)
    assert_close(post.log_density(Z, y[:12]), normal.logpdf(y[:12]), rtol=1e-3)
    expected = exact.evidence(smooth, X, (y - X[:, :2]) / scales, 0.1) - len(X) * np.log(30)
    assert_close(post.evidence().value, expected, rtol=1e-5)


@pytest.mark.parametrize("noise", [1e-6, 1e-10])
def test_repeated_rows_and_a_tiny_noise(noise, x32):
    rows = np.float32(np.tile(X[:60], (2, 1))).astype(float)
    y, near = np.float32(np.sin(rows[:, 0])), np.float32(rows[:12] + 0.01).astype(float)
    post = kx.gp.posterior(kx.RBF(), rows, y, noise=noise)
    check(post, *exact.moments(smooth, rows[:60], y[:60], near, noise / 2), near)


def test_far_rows_and_targets_keep_their_digits():
    post = kx.gp.posterior(kx.RBF(), X + 1e9, Y + 1e4, noise=0.1, mean=1e4)
    mean, covariance = exact.moments(smooth, X, Y, Z, 0.1)
    assert_close(post.mean(Z + 1e9) - 1e4, mean, atol=2e-3)
    assert_close(post.variance(Z + 1e9), np.diag(covariance), rtol=1e-3)


def as_texts(rows):
    return kx.strings.encode(
        ["".join("abc"[int(3 * v) % 3] for v in row) * int(2 + abs(row[0])) for row in rows]
    )


def as_graphs(rows):
    return kx.graphs.from_edges(
        [[(0, 1), *((k, 1 + k + int(abs(v))) for k, v in enumerate(row))] for row in rows]
    )


DATA = {
    "table": (kx.RBF(), lambda rows: rows),
    "strings": (kx.strings.Spectrum(2).normalize(), as_texts),
    "sparse": (kx.RBF(), scipy.sparse.csr_array),
    "graphs": (kx.graphs.WeisfeilerLehman(1).normalize(), as_graphs),
    "function": (lambda x, z: 1 / (1 + jnp.sum((x - z) ** 2)), lambda rows: rows),
}


@pytest.mark.parametrize("kind", ["table", *(pytest.param(k, marks=full) for k in list(DATA)[1:])])
def test_added_rows_count_as_the_others_do(kind):
    kernel, encode = DATA[kind]

    def gram(a, b):
        return np.float64(kx.gram(kernel, encode(a), encode(b)))

    post = kx.gp.posterior(kernel, encode(X[:30]), Y[:30], noise=0.1)
    post = post.add(encode(X[30:39]), Y[30:39]).add(encode(X[39:40]), Y[39:40], noise=[0.5])
    check(post, *exact.moments(gram, X[:40], Y[:40], Z, np.append([0.1] * 39, 0.5)), encode(Z))
    with pytest.raises(ValueError, match="own noise"):
        post.add(encode(X[:1]), Y[:1])


@pytest.mark.quick(1)
@pytest.mark.parametrize("kind", DATA)
def test_any_kernel_runs_on_the_iterative_route(kind):
    kernel, encode = DATA[kind]
    dense = kx.gp.posterior(kernel, encode(X), Y, noise=0.3)
    post = kx.gp.posterior(kernel, encode(X), Y, noise=0.3, mode="streamed")
    assert_close(post.variance(encode(Z)), dense.variance(encode(Z)), rtol=0.02)
    assert_close(post.mean(encode(Z)), dense.mean(encode(Z)), atol=1e-3)


@pytest.mark.parametrize("rows", [300, pytest.param(5000, marks=full)])
def test_the_iterative_route_errs_on_the_wide_side_and_knows_it(rows, monkeypatch):
    if rows < cache._MANY_NEIGHBOURS:  # or they would be all of the rows
        monkeypatch.setattr(cache, "_FEW_NEIGHBOURS", 16)
        monkeypatch.setattr(cache, "_MANY_NEIGHBOURS", 200)
    train, test = table(rows, 8), table(16, 8, seed=1)
    y, kernel = np.sin(train[:, 0]), kx.RBF(2.0)
    post = kx.gp.posterior(kernel, train, y, noise=0.02, mode="streamed")
    variance = np.diag(exact.moments(lambda a, b: rbf(a, b, 2.0), train, y, test, 0.02)[1])
    found = np.asarray(post.variance(test))
    assert np.all((found > variance - 1e-5) & (found < 1.05**2 * variance))
    assert_close(post.variance_error(test), found - variance, atol=2e-5)
    assert max(leaf.size for leaf in jax.tree.leaves(post)) < 0.4 * rows**2


def test_a_matrix_that_does_not_fit_is_not_stored(monkeypatch):
    monkeypatch.setattr(device, "dense_room", lambda: 1000)
    assert kx.gp.posterior(kx.RBF(), X, Y, noise=0.1).route == "iterative"


def test_many_rows_of_few_features_are_exact_without_a_matrix():
    rows = table(3000, 3)
    post = kx.gp.posterior(kx.Linear() + 1, rows, rows[:, 0], noise=0.1)
    features, new = (np.column_stack([own, np.ones(len(own))]) for own in (rows, Z))
    inverse = np.linalg.inv(features.T @ features / 0.1 + np.eye(4))
    assert post.route == "features"
    assert_close(post.mean(Z), new @ inverse @ features.T @ rows[:, 0] / 0.1, atol=1e-5)
    assert_close(post.variance(Z), np.diag(new @ inverse @ new.T), rtol=1e-4)


def test_inducing_points_give_titsias_posterior_and_bound():
    points = X[:20]

    def projected(a, b):
        return smooth(a, points) @ np.linalg.solve(smooth(points, points), smooth(points, b))

    post = kx.gp.posterior(kx.RBF(), X, Y, noise=NOISES, inducing=points)
    mean, covariance = exact.moments(projected, X, Y, Z, NOISES)
    check(post, mean, covariance + smooth(Z, Z) - projected(Z, Z))
    penalty = np.sum((1 - np.diag(projected(X, X))) / NOISES) / 2
    assert_close(
        post.evidence().value, exact.evidence(projected, X, Y, NOISES) - penalty, rtol=1e-5
    )


@pytest.mark.parametrize("mode", ["dense", pytest.param("streamed", marks=full)])
def test_under_jit_vmap_and_grad(mode):
    def doubt(scale, noise, shift):
        post = kx.gp.posterior(kx.RBF(scale), X, Y, noise=noise, mode=mode)
        return jnp.sum(post.mean(Z + shift) + 10 * post.variance(Z + shift))

    def expected(scale, noise, shift):
        mean, covariance = exact.moments(lambda a, b: rbf(a, b, scale), X, Y, Z + shift, noise)
        return np.sum(mean + 10 * np.diag(covariance))

    batched = jax.jit(jax.vmap(jax.grad(doubt, (0, 1, 2)), (None, 0, None)))
    found = np.array(batched(1.2, jnp.array([0.1, -1.0]), 0.2))
    assert_close(found[:, 0], exact.slopes(expected, 1.2, 0.1, 0.2), rtol=2e-3)
    assert np.isnan(found[:, 1]).all()


def test_no_new_size_compiles(monkeypatch):
    def use(rows):
        post = kx.gp.posterior(kx.RBF(), X[:rows], Y[:rows], noise=0.1).add(X[-1:], Y[-1:])
        return post.interval(Z[: rows // 10]), post.evidence()

    use(100)
    if device.tuning().shares_host_memory:
        monkeypatch.setattr(programs, "_jitted", None)
    assert use(117)[1].status == kx.Status.CONVERGED


BAD = {
    "noise is a variance": {"noise": -0.1},
    "noise has shape": {"noise": [0.1, 0.2]},
    "noise can be 0 only": {"noise": 0, "mode": "streamed"},
    "y has shape": {"y": Y[1:]},
    "y holds NaN": {"y": Y * np.nan},
    "mean must be a number": {"mean": "linear"},
    "mean has shape": {"mean": Y},
    "mean must give one number": {"mean": lambda x: x},
    "scales must be": {"scales": 0},
    "inducing has shape": {"inducing": X[:, :2]},
    "inducing must be": {"inducing": 0},
    "is no covariance": {"kernel": kx.Sigmoid()},
    "mode must be": {"mode": "sparse"},
    "are free": {"X": np.zeros((10**6, 1)), "y": np.zeros(10**6), "mode": "dense"},
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(message):
    with pytest.raises(ValueError, match=message):
        kx.gp.posterior(**{"kernel": kx.RBF(), "X": X, "y": Y, "noise": 0.1} | BAD[message])


def test_a_mean_in_numpy_is_named():
    with pytest.raises(TypeError, match=r"mean .* cannot be traced"):
        kx.gp.posterior(kx.RBF(), X, Y, noise=0.1, mean=lambda x: np.sin(x[0]))


def test_bad_queries_and_a_singular_covariance_are_named():
    post = kx.gp.posterior(kx.RBF(), X, Y, noise=0.1)
    with pytest.raises(ValueError, match="Z has shape"):
        post.variance(Z[:, :2])
    with pytest.raises(ValueError, match="Give fewer rows in Z"):
        post.covariance(np.zeros((10**6, 3)))
    with pytest.raises(kx.SolveError, match="Use a larger noise"):
        kx.gp.posterior(kx.RBF(), [[0], [0]], [1, 2], noise=0)


def test_a_jitted_iterative_posterior_stays_wide_at_little_noise(x32):
    rows = np.random.default_rng(0).uniform(0, 10, (600, 1))
    y, queries = np.sin(rows[:, 0]), rows[:20] + 0.1

    @jax.jit
    def moments(noise):
        post = kx.gp.posterior(kx.RBF(), rows, y, noise=noise, mode="streamed")
        return post.mean(queries), post.variance(queries)

    for noise, most in (0.03, 1.05), (1e-3, 2):
        (mean, variance), expected = moments(noise), exact.moments(smooth, rows, y, queries, noise)
        assert_close(mean, expected[0], atol=2e-3)
        assert np.all((variance >= np.diag(expected[1])) & (variance < most * np.diag(expected[1])))


def test_far_targets_keep_their_digits_under_jit():
    def evidence(y, scale):
        return kx.gp.log_marginal_likelihood(kx.RBF(scale), X, y, noise=0.1, mean="constant")

    assert_close(jax.jit(lambda scale: evidence(Y + 1e8, scale))(1.0), evidence(Y, 1.0), rtol=1e-4)


def test_outputs_that_share_far_times():
    rows = np.column_stack([X[:, 0], np.arange(len(X)) % 2])
    kernel = kx.Coregionalized(kx.RBF(), [[1.0], [0.5]], [0.1, 0.1])
    assert_close(kx.gram(kernel, rows + np.array([1.7e9, 0])), kx.gram(kernel, rows), atol=1e-5)
