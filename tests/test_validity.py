import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.preprocessing import PolynomialFeatures

import kernax as kx
from tests.reference import assert_close, rbf

rng = np.random.default_rng(0)
X, Z = 0.6 * rng.standard_normal((30, 3)), 0.6 * rng.standard_normal((7, 3))


def random_kernel(rng, depth):
    scale = float(rng.uniform(0.5, 2))
    if depth == 0:
        stationary = [kx.RBF, kx.Matern, kx.Laplacian, kx.RationalQuadratic, kx.Periodic]
        leaves = [kx.Linear(), kx.Polynomial(2, scale=scale), *(kind(scale) for kind in stationary)]
        return leaves[rng.integers(len(leaves))]
    a, b = random_kernel(rng, depth - 1), random_kernel(rng, 0)
    rules = [a + b, a * b, scale * a, a + scale, a**2, a.normalize().exp(), a.normalize()]
    return [*rules, a.warp(jnp.sin), a.conformal(jnp.sum)][rng.integers(9)]


def test_random_compositions_are_valid(request):
    for seed in range(60 if request.config.getoption("full") else 8):
        kernel = random_kernel(np.random.default_rng(seed), 3)
        assert kernel.valid_by_construction
        assert kx.check_kernel(kernel, np.vstack([X, X[:5], 0 * X[:1]])), kernel


@pytest.mark.parametrize("wide", [False, True])
def test_a_failure_has_a_witness(wide):
    kernel = kx.Sigmoid(offset=-0.5) + 0.1 * kx.RBF()
    with jax.enable_x64(wide):
        check = jax.device_get(kx.check_kernel(kernel, X, sample=20))
    rows = X[check.rows]
    K = np.tanh(rows @ rows.T - 0.5) + 0.1 * rbf(rows, rows, 1.0)
    assert not kernel.valid_by_construction
    assert (check.is_symmetric, check.is_semidefinite, len(rows)) == (True, False, 20)
    assert check.witness @ K @ check.witness < 0


@pytest.mark.usefixtures("x32")
def test_matrices():
    slightly = np.array([[1, 1 + 1e-9], [1 + 1e-9, 1]])
    assert kx.check_kernel(slightly)
    with jax.enable_x64():
        assert not kx.check_kernel(slightly)
    assert kx.check_kernel(np.zeros((2, 2)))
    assert not kx.check_kernel([[0, 1], [1, 0]])
    assert not kx.check_kernel([[1e9, 0], [0, -1e-3]])
    assert not kx.check_kernel([[1, 0.5], [0.4, 1]]).is_symmetric
    assert not kx.as_kernel(jnp.dot).valid_by_construction


def clipped(K):
    values, vectors = np.linalg.eigh(K)
    return vectors * np.maximum(values, 0) @ vectors.T


def test_repair_and_its_derivative_at_repeated_eigenvalues(x64):
    K, step = np.diag([2.0, 2, -1, -1]), rng.standard_normal((4, 4))
    step += step.T
    value, slope = jax.jvp(kx.clip_eigenvalues, (K,), (step,))
    assert_close(value, np.diag([2, 2, 0, 0]), atol=1e-12)
    assert_close(slope, (clipped(K + 1e-6 * step) - clipped(K - 1e-6 * step)) / 2e-6, atol=1e-7)


def test_the_mercer_map(x64):
    def values(offset):
        return kx.gram(kx.features.Mercer(kx.Sigmoid(offset=offset), X[:8]), X[:8])

    ends = [clipped(np.tanh(X[:8] @ X[:8].T + offset)) for offset in (-0.5 + 1e-6, -0.5 - 1e-6)]
    value, slope = jax.jit(lambda t: jax.jvp(values, (t,), (1.0,)))(-0.5)
    assert_close(value, sum(ends) / 2, atol=1e-9)
    assert_close(slope, (ends[0] - ends[1]) / 2e-6, atol=1e-6)
    features = jax.vmap(kx.features.Mercer(kx.RBF(), X).features)(X)
    spectrum = np.linalg.eigvalsh(rbf(X, X, 1.0))[::-1]
    assert_close(features.T @ features, np.diag(spectrum), atol=1e-10)


def series(order, scale):
    products, envelope = (Z / scale) @ (X / scale).T, rbf(Z, 0 * X, scale) * rbf(0 * Z, X, scale)
    return envelope * sum(products**k / math.factorial(k) for k in range(order + 1))


def test_explicit_maps_give_their_kernels():
    for kernel, expected, count in [
        (kx.features.Monomials(kx.Polynomial(3, scale=0.5, offset=2)), (Z @ X.T / 2 + 2) ** 3, 20),
        (kx.features.Taylor(kx.RBF(1.5), 2), series(2, 1.5), 10),
        (kx.features.Taylor(kx.RBF(1.5), 12), rbf(Z, X, 1.5), 455),
        (kx.features.Powers(2), 1 + Z @ X.T + Z**2 @ X.T**2, 7),
    ]:
        left, right = (np.asarray(jax.jit(jax.vmap(kernel.features))(side)) for side in (Z, X))
        assert left.shape[1] == count
        assert_close(left @ right.T, expected, atol=2e-5)
    plain = PolynomialFeatures(2).fit_transform(X[:1])[0] * [
        1,
        *[2**0.5] * 3,
        1,
        2**0.5,
        2**0.5,
        1,
        2**0.5,
        1,
    ]
    assert_close(kx.features.Monomials(kx.Polynomial(2)).features(X[0]), plain, rtol=1e-5)


def test_a_huge_map_is_refused_with_its_size():
    with pytest.raises(ValueError, match=f"{math.comb(1005, 5):,} entries"):
        kx.gram(kx.features.Monomials(kx.Polynomial(5)), np.ones((2, 1000)))


def test_rbf_from_linear_by_the_closure_rules():
    kernel = (kx.Linear() * (1 / 1.5**2)).exp().normalize()
    assert_close(kx.gram(kernel, Z, X), rbf(Z, X, 1.5), rtol=1e-5)


def test_ridge_on_features_is_kernel_ridge():
    y = np.sin(X.sum(1))
    model = kx.ridge(kx.features.Monomials(kx.Polynomial(3)), X, y, reg=0.1)
    expected = (Z @ X.T + 1) ** 3 @ np.linalg.solve((X @ X.T + 1) ** 3 + 0.1 * np.eye(30), y)
    assert model.primal_weights.shape == (20,)
    assert_close(model(Z), expected, atol=1e-4)
