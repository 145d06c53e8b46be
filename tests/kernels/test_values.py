from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from kernax._kernels.feature_loops import feature_by_feature
from tests.kernels.catalogue import CATALOGUE
from tests.reference import assert_close, central_difference, table


def close(actual, expected, tolerance=3e-6):
    assert_close(actual, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


def two_tables(features):
    """They share a row, where the distance is zero."""
    X, Z = table(9, features), table(7, features, seed=1)
    Z[2] = X[4]
    return X, Z


@pytest.mark.cross(name=CATALOGUE, features=[3, 20])
@pytest.mark.usefixtures("x32")
def test_every_route_matches_the_formula(name, features):
    (make, formula), (X, Z) = CATALOGUE[name], two_tables(features)
    kernel, expected = make(2.5, X), formula(2.5, X, Z)

    @jax.jit
    def routes(kernel, X, Z):
        one_by_one = jax.vmap(jax.vmap(kernel, (None, 0)), (0, None))(X, Z)
        diagonal = kx.gram_operator(kernel, X, mode="streamed").diagonal()
        return kx.gram(kernel, X, Z), kernel.pairwise(X, Z), one_by_one, diagonal

    *blocks, diagonal = routes(kernel, X, Z)
    for block in blocks:
        assert block.dtype == np.float32
        close(block, expected)
    close(diagonal, np.diag(formula(2.5, X, X)))


@pytest.mark.parametrize("name", CATALOGUE)
def test_gradients_match_central_differences(name, x64):
    (make, formula), (X, Z) = CATALOGUE[name], two_tables(12)
    mix, direction = table(9, 7, seed=3), table(9, 12, seed=4)
    direction[4] = 0  # the rough kernels have a cusp at the shared row

    def ours(t):
        return jnp.sum(mix * kx.gram(make(t, X), X + (t - 2.5) * direction, Z))

    def theirs(t):
        return np.sum(mix * formula(t, X + (t - 2.5) * direction, Z))

    value, slope = jax.jit(jax.value_and_grad(ours))(2.5)
    assert_close(value, theirs(2.5), rtol=1e-7)
    assert_close(slope, central_difference(theirs, 2.5), rtol=1e-6)


@pytest.mark.parametrize("name", CATALOGUE)
@pytest.mark.quick(2)
def test_wide_sparse_rows_match_the_formula(name):
    make, formula = CATALOGUE[name]
    X, Z = (t * (table(*t.shape, seed=5 + len(t)) > 2.3) for t in two_tables(400))
    X[0], Z[2] = 0, X[4]
    actual = kx.gram(make(2.5, X), scipy.sparse.csr_array(X), scipy.sparse.csr_array(Z))
    close(actual, formula(2.5, X, Z))


def test_gradient_at_repeated_points():
    slope = jax.grad(lambda t: kx.gram(kx.Matern(t), [[0], [0], [1]]).sum())(1.0)
    assert_close(slope, 2.123054, rtol=1e-6)


@pytest.mark.parametrize("features", [1, 20])
@pytest.mark.parametrize(
    ("kernel", "expected"),
    [(kx.Matern(nu=2.5), -5 / 3), (kx.Matern(nu=1.5), -3), (kx.RBF(), -1)],
    ids=repr,
)
@pytest.mark.quick(1)
def test_second_derivative_at_zero_distance(kernel, expected, features):
    Z = jnp.asarray(table(3, features))

    def along_first_feature(t):
        return kx.gram(kernel, Z[:1].at[0, 0].add(t), Z)[0, 0]

    assert_close(jax.jit(jax.grad(jax.grad(along_first_feature)))(0.0), expected, rtol=2e-3)


def test_periodic_is_valid_in_two_dimensions():
    K = kx.gram(kx.Periodic(period=1.0), [[0, 0], [1, 0], [0, 1]])
    assert_close(K, 1, rtol=1e-6)
    assert np.linalg.eigvalsh(np.asarray(K, float)).min() > -1e-6


def test_periodic_keeps_its_phase_far_from_zero():
    K = kx.gram(kx.Periodic(period=2.0), [[1e6 + 0.5]], [[0.0]])
    assert_close(K, np.exp(-1), rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "width", "rtol"), [("bfloat16", 1000, 1e-2), ("float32", 50_000, 2e-6)]
)
def test_a_long_sum_in_a_function_keeps_its_digits(dtype, width, rtol):
    def squared(x, z):
        return (x - z).astype(dtype) @ (x - z).astype(dtype)

    X = np.random.default_rng(0).random((2, width), np.float32)
    found = kx.as_kernel(squared).pairwise(*jnp.asarray(X[:, None]))
    assert float(found[0, 0]) == pytest.approx(np.sum(np.float64(X[0] - X[1]) ** 2), rel=rtol)


def test_narrow_integers_do_not_overflow():
    X = np.array([[200, 100]], np.uint8)
    assert kx.Linear()(X[0], X[0]) == 50000
    for kernel in (kx.Linear(), lambda x, z: x @ z):
        assert kx.gram(kernel, X) == 50000
    assert kx.gram(kx.Linear(), scipy.sparse.csr_array(X)) == 50000


def test_infinitely_distant_points_give_zero():
    for kernel in (kx.RBF(1e-10), kx.Matern(1e-10, nu=2.5)):
        assert kx.gram(kernel, [[1e20]], [[-1e20]]) == 0


@pytest.mark.parametrize(
    ("fn", "is_a_loop"),
    [
        (lambda s, x, z: 1 / (1 + jnp.sum((x / s - z / s) ** 2 * jnp.arange(9.0))), True),
        (lambda s, x, z: jnp.exp(-jnp.linalg.norm(jnp.where(x > z, x - z, z - x) + 0.1) / s), True),
        (lambda s, x, z: jnp.prod(1 + jnp.minimum(x, z) / s**3), True),
        (lambda s, x, z: (x - z) @ (x - z) / s + jnp.sum(x > z) + (x - z)[2], True),
        (lambda s, x, z: jnp.sum(jnp.abs(x - z) / (s + jnp.max(jnp.abs(x - z)))), True),
        (lambda s, x, z: jnp.sum(jax.nn.relu(x - s * z) + (x - z)), False),
        (lambda s, x, z: jnp.sum(jnp.tanh(s * x) * jnp.tanh(s * z)), False),
        (lambda s, x, z: (s + x @ z) ** 2, False),
        (lambda s, x, z: jnp.sum(sum([(x - z) ** 2] * 600)) / 600 / s, False),
    ],
)
def test_a_function_gives_its_own_values_one_feature_at_a_time(fn, is_a_loop):
    X, Z = two_tables(9)
    rewritten = jax.make_jaxpr(lambda x, z: feature_by_feature(partial(fn, 2.0), x, z))
    assert ("scan" in str(rewritten(X[0], Z[0]))) == is_a_loop
    pairs = [[jax.value_and_grad(fn)(2.0, x, z) for z in Z[:3]] for x in X[:2]]
    values, slopes = np.moveaxis(np.array(pairs), -1, 0)
    found = jax.jvp(lambda s: kx.gram(kx.as_kernel(fn, s), X[:2], Z[:3]), (2.0,), (1.0,))
    close(found[0], values)
    close(found[1], slopes)
