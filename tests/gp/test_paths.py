import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from tests.gp.exact import X, Y, Z
from tests.reference import assert_close

full, KEY, COUNT = pytest.mark.full, jax.random.key(0), 4000


def cauchy(x, z):
    return 1 / (1 + jnp.sum((x - z) ** 2))


CASES = {
    "rbf": (2 * kx.RBF(), {"mean": "constant"}),
    "rough": (kx.Matern(nu=0.5) + kx.Laplacian(3.0) * kx.RationalQuadratic() + 1, {}),
    "rules": (kx.Periodic(period=9) ** 2 + kx.Polynomial(2).normalize().warp(jnp.tanh), {}),
    "mixture": (kx.SpectralMixture([1, 2], [0.1, 0.3], 2), {}),
    "function": (cauchy, {}),
    "iterative": (kx.RBF(), {"mode": "streamed"}),
    "inducing": (kx.RBF(), {"inducing": 10}),
    "features": (kx.Linear() + 1, {"mode": "factored"}),
}


@pytest.mark.parametrize("case", ["rbf", *(pytest.param(k, marks=full) for k in list(CASES)[1:])])
def test_paths_have_the_moments_of_the_posterior(case):
    kernel, options = CASES[case]
    post = kx.gp.posterior(kernel, X[:30], Y[:30], noise=0.1, **options)
    paths = post.sample(KEY, COUNT, anchors=Z)
    values, deviations = np.asarray(paths(Z)), np.sqrt(post.variance(Z))
    assert np.all(np.abs(values.mean(0) - post.mean(Z)) < 4 * deviations / COUNT**0.5)
    assert np.all(
        np.abs(np.cov(values.T) - post.covariance(Z)) < 0.1 * np.outer(deviations, deviations)
    )
    assert_close(paths(Z[5:7]), values[:, 5:7], atol=1e-4)


@pytest.mark.parametrize("kernel", [cauchy, pytest.param(kx.Matern(nu=2.5), marks=full)])
def test_a_path_has_a_derivative(kernel):
    paths = kx.gp.posterior(kernel, X[:30], X[:30, :2], noise=0.1).sample(KEY, 2)
    assert paths(Z).shape == (2, 12, 2)
    slope = jax.grad(lambda shift: paths(Z + shift).sum())(0.0)
    assert_close(slope, (paths(Z + 2e-3).sum() - paths(Z - 2e-3).sum()) / 4e-3, rtol=1e-2)


@pytest.mark.parametrize("case", ["rbf", pytest.param("function", marks=full)])
def test_far_from_the_data_a_path_has_the_variance_of_the_prior(case):
    kernel = kx.RBF() if case == "rbf" else cauchy
    values = kx.gp.posterior(kernel, X[:30], Y[:30], noise=0.1).sample(KEY, COUNT)(Z + 100)
    assert_close(np.var(values, 0), np.ones(12), rtol=0.15)
