import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import kernax as kx
from kernax.gp import _search
from tests.gp import exact
from tests.gp.exact import FLAT, X, Y, Z
from tests.reference import assert_close, rbf, table

full = pytest.mark.full


def best(y=Y, prior=lambda scale: 0, **options):
    """The amplitude, the length scale and the noise, by SciPy in float64."""

    def loss(logs):
        amplitude, scale, noise = np.exp(logs)
        gram = lambda a, b: amplitude * rbf(a, b, scale) + FLAT / 1000  # noqa: E731
        return -exact.evidence(gram, X, y, noise) - prior(scale)

    found = scipy.optimize.minimize(loss, [0, -0.3, -2], method="Nelder-Mead", tol=1e-5, **options)
    return np.exp(found.x)


def learned(post):
    return np.array([post.kernel.constant, post.kernel.kernel.lengthscale, post.noise])


@pytest.mark.parametrize(
    "wrap", [lambda fn: fn, pytest.param(jax.jit, marks=full)], ids=["eager", "jit"]
)
def test_it_finds_the_maximum_in_any_units(wrap):
    post = wrap(lambda y: kx.gp.fit(kx.RBF(), X * 1e4 + 1e9, y))(1e3 * Y + 1e5)
    found = post.kernel.constant, np.mean(post.kernel.kernel.lengthscale), post.noise
    assert_close(found, best() * [1e6, 1e4, 1e6], rtol=0.02)


def test_it_goes_from_a_part_of_the_rows_to_all(monkeypatch):
    monkeypatch.setattr(_search, "FEW_ROWS", 100)
    assert_close(learned(kx.gp.fit(kx.RBF(), X, Y, restarts=2)), best(), rtol=0.02)


def test_bounds_priors_and_frozen_parameters():
    post = kx.gp.fit(kx.RBF(), X, Y, bounds={"lengthscale": (None, 0.8)})
    assert_close(learned(post), best(bounds=[(-9, 9), (-9, np.log(0.8)), (-9, 9)]), rtol=0.02)
    post = kx.gp.fit(kx.RBF(), X, Y, priors={"lengthscale": lambda scale: -30 * scale})
    assert_close(learned(post), best(prior=lambda scale: -30 * scale), rtol=0.02)
    post = kx.gp.fit(2 * kx.RBF(), X, Y, noise=0.3, frozen=["noise", "constant"])
    assert_close(learned(post)[[0, 2]], [2, 0.3], rtol=1e-6)


@pytest.mark.parametrize("scale", [1.0, pytest.param(np.ones(3), marks=full)], ids=["one", "each"])
def test_a_raw_table_predicts_as_well_as_a_standardised_one(scale):
    units = np.array([1e-3, 1e4, 7])
    raw, plain = kx.gp.fit(kx.RBF(scale), X * units, Y), kx.gp.fit(kx.RBF(scale), X / X.std(0), Y)
    assert_close(raw.mean(Z * units), plain.mean(Z / X.std(0)), atol=0.02)


def test_copied_rows_are_no_proof_that_there_is_no_noise():
    post = kx.gp.fit(kx.RBF(), np.tile(X, (2, 1)), np.tile(Y, 2))
    assert_close(learned(post), best(), rtol=0.02)


def test_targets_without_noise_are_interpolated():
    def f(rows):
        return np.sin(rows[:, 0]) + rows[:, 1] * rows[:, 2] / 4

    post = kx.gp.fit(kx.RBF(), X, f(X))
    assert post.noise < 1e-5
    assert np.all(np.abs(post.mean(Z) - f(Z)) < np.minimum(5 * np.sqrt(post.variance(Z)), 0.01))


def test_outputs_on_unlike_scales_each_get_their_own():
    post = kx.gp.fit(kx.RBF(), X, np.stack([Y, 1e3 * Y], 1))
    assert_close(post.noise * post.scales**2, best()[2] * np.array([1, 1e6]), rtol=0.02)


@pytest.mark.parametrize(
    "options", [{"inducing": 100}, pytest.param({"mode": "streamed"}, marks=full)], ids=str
)
def test_the_other_routes_learn_nearly_the_same(options):
    assert_close(learned(kx.gp.fit(kx.RBF(), X, Y, **options))[1:], best()[1:], rtol=0.1)


@pytest.mark.parametrize(
    "wrap", [pytest.param(jax.jit, marks=full), lambda fn: fn], ids=["jit", "eager"]
)
def test_the_learned_values_have_a_derivative_in_the_data(wrap):
    errors = table(len(X), 1, seed=5)[:, 0]

    def noise(step):
        return kx.gp.fit(kx.RBF(), X, Y + step * errors).noise

    left, right = (best(Y + step * errors)[2] for step in (0.29, 0.31))
    assert_close(wrap(jax.grad(noise))(0.3), (right - left) / 0.02, rtol=0.01)


def test_a_spectral_mixture_carries_its_waves_on():
    def f(t):
        return np.sin(2 * np.pi * t[:, 0] / 7) + 0.5 * np.cos(2 * np.pi * t[:, 0] / 30)

    times, later = np.arange(200.0)[:, None], np.arange(200.0, 230)[:, None]
    y = f(times) + 0.1 * table(200, 1)[:, 0]
    post = kx.gp.fit(kx.SpectralMixture.from_data(times, y, 3), times, y)
    assert_close(post.mean(later), f(later), atol=0.15)


def test_one_output_is_predicted_where_only_another_was_seen():
    x = np.append(np.linspace(0, 10, 50), np.linspace(0, 5, 25))
    rows, factors = np.stack([x, np.arange(75) >= 50], 1), np.repeat([1, -2], [50, 25])
    kernel = kx.Coregionalized(kx.RBF(), [[1], [0.5]], [0.1, 0.1])
    shared = np.array([[1.1, 0.5], [0.5, 0.35]])[np.ix_(*[np.int32(rows[:, 1])] * 2)]
    assert_close(kx.gram(kernel, rows), shared * rbf(x[:, None], x[:, None], 1), atol=1e-6)
    post = kx.gp.fit(kernel, rows, factors * np.sin(x) + 0.02 * table(75, 1)[:, 0])
    assert_close(post.mean([[8, 1]]), [-2 * np.sin(8)], atol=0.15)
    with pytest.raises(ValueError, match="last column must number an output, from 0 to 1"):
        post.mean([[8, 2]])


def test_a_function_keeps_its_scale_positive():
    kernel = kx.as_kernel(lambda width, x, z: jnp.exp(-jnp.sum((x - z) ** 2) / (2 * width)), 9.0)
    assert_close(kx.gp.fit(kernel, X, Y).kernel.kernel.params, best()[1] ** 2, rtol=0.04)


BAD = {
    "frozen names 'period'": {"frozen": "period"},
    "give its value as noise=": {"frozen": "noise"},
    "leaves nothing to learn": {"frozen": ["noise", "lengthscale", "amplitude"], "noise": 1},
    "must be a pair": {"bounds": {"noise": 1}},
    "has 2 above 1": {"bounds": {"noise": (2, 1)}},
    "no room for noise": {"bounds": {"noise": (-2, 0)}},
    "restarts must be": {"restarts": -1},
}


@pytest.mark.parametrize("message", BAD)
def test_bad_options_are_named(message):
    with pytest.raises(ValueError, match=message):
        kx.gp.fit(kx.RBF(), X, Y, **BAD[message])


def test_too_few_steps_warn():
    with pytest.warns(kx.ConvergenceWarning, match="still rising after 2 steps"):
        kx.gp.fit(kx.RBF(), X, Y, max_steps=2)


@pytest.mark.quick(2)
@pytest.mark.parametrize(
    "noise", [0, 1e-3, 1e14, np.ones(len(X))], ids=["0", "low", "high", "each"]
)
def test_a_poor_start_of_the_noise_finds_the_same_maximum(noise):
    found = kx.gp.fit(kx.RBF(), X, 1e3 * Y, noise=noise).noise
    assert_close(np.mean(found), 1e6 * best()[2], rtol=0.03)


@pytest.mark.parametrize("form", [set, iter])
def test_a_frozen_noise_is_that_of_every_output(form):
    post = kx.gp.fit(kx.RBF(), X, np.column_stack([Y, 10 * Y]), noise=0.1, frozen=form(["noise"]))
    assert_close(post.noise * post.scales**2, [0.1, 0.1], rtol=1e-6)


def test_a_polynomial_starts_in_the_units_of_the_rows():
    post = kx.gp.fit(kx.Polynomial(degree=3), 1e3 * X, Y - np.sin(2 * X[:, 0]) + X[:, 0] ** 2)
    assert_close(post.mean(1e3 * Z), Z[:, 1] + Z[:, 0] ** 2, atol=0.4)
