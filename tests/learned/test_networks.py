import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax
from jax.flatten_util import ravel_pytree

import kernax as kx
from tests.reference import assert_close, table

full, X = pytest.mark.full, table(5, 4)
ACTIVATIONS = {
    "relu": jax.nn.relu,
    "erf": jax.scipy.special.erf,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
}


def sampled(network, shapes, rows, count):
    """Both kernels of `count` random networks: their means, and the errors of those."""

    def of_one(key):
        keys = jax.random.split(key, len(shapes))
        point, unravel = ravel_pytree(list(map(jax.random.normal, keys, shapes)))
        slopes = jax.jacrev(lambda at: network(unravel(at), rows)[0])(point)
        last = network(unravel(point), rows)[1]  # the last layer's mean is taken exactly
        return jnp.stack([slopes @ slopes.T, 2 * last @ last.T / last.shape[1] + 0.1])

    draws = np.asarray(
        jax.jit(lambda keys: lax.map(of_one, keys))(jax.random.split(jax.random.key(0), count))
    )
    return draws.mean(0), draws.std(0) / count**0.5


def layer(weights, bias, x):
    return (2 / len(weights)) ** 0.5 * x @ weights + 0.1**0.5 * bias


def check(make, rows, means, errors):
    for kind, mean, error in zip(("ntk", "nngp"), means, errors, strict=True):
        assert np.all(error < 0.03 * np.diag(mean).max())
        assert np.all(np.abs(kx.gram(make(kind=kind), rows) - mean) < 4 * error)


@pytest.mark.quick(1)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_fully_connected_kernels_are_the_means_over_wide_networks(name):
    def network(parts, x):
        for weights, bias in (parts[:2], parts[2:4]):
            x = ACTIVATIONS[name](layer(weights, bias, x))
        return layer(*parts[4:], x), x

    shapes = [(4, 256), (256,), (256, 256), (256,), (256,), ()]
    check(
        lambda **kind: kx.networks.FullyConnected(2, name, **kind),
        X,
        *sampled(network, shapes, X, 60),
    )


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.quick(1)
def test_one_layer_equals_quadrature(name):
    steps = np.linspace(-8, 8, 1600)
    a, b = np.meshgrid(steps, steps)
    weights = np.exp(-(a**2 + b**2) / 2) * (steps[1] - steps[0]) ** 2 / (2 * np.pi)
    first = X[:2] @ X[:2].T / 2 + 0.1
    units = np.tensordot(np.linalg.cholesky(first), [a, b], 1)
    cdf, pdf = scipy.special.ndtr(units), np.exp(-(units**2) / 2) / (2 * np.pi) ** 0.5
    values, slopes = {
        "relu": (np.maximum(units, 0), units > 0),
        "erf": (scipy.special.erf(units), 2 / np.pi**0.5 * np.exp(-(units**2))),
        "gelu": (units * cdf, cdf + units * pdf),
    }[name]
    nngp = 2 * np.sum(weights * values.prod(0)) + 0.1
    ntk = nngp + 2 * np.sum(weights * slopes.prod(0)) * first[0, 1]
    found = [kx.networks.FullyConnected(1, name, kind=kind)(*X[:2]) for kind in ("nngp", "ntk")]
    assert_close(found, [nngp, ntk], rtol=2e-4)


def test_derivatives_are_finite_on_equal_rows_and_at_zero():
    rows, kernel = np.vstack([X, X, 0 * X]), kx.networks.FullyConnected(2, bias_variance=0)
    slopes = jax.jit(jax.grad(lambda *both: kx.gram(*both).sum(), (0, 1)))(kernel, rows)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))
    assert_close(np.diag(kx.gram(kernel, rows)), 6 * np.mean(rows**2, 1), rtol=1e-5)


@pytest.mark.parametrize("name", ["erf", "gelu"])
@pytest.mark.quick(1)
def test_smooth_kernels_are_right_on_equal_rows(name):
    kernel = kx.networks.FullyConnected(1, name)
    found = np.diag(kx.gram(kernel, 1e5 * X))
    with jax.enable_x64():
        along = jax.jit(lambda t: kernel(jnp.array([1, t]), jnp.array([1.0, 0.0])))
        curvature = (along(1e-3) + along(-1e-3) - 2 * along(0.0)) / 1e-6
        assert_close(jax.jit(jax.hessian(along))(0.0), curvature, rtol=1e-4)
        assert_close(found, np.diag(kx.gram(kernel, 1e5 * X)), rtol=1e-4)


def test_convolutional_kernels_are_the_means_over_wide_networks():
    def convolved(filters, bias, x):
        sums = lax.conv_general_dilated(
            x, filters, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        return jax.nn.relu((2 / filters[..., 0].size) ** 0.5 * sums + 0.1**0.5 * bias)

    def network(parts, x):
        x = convolved(*parts[:2], x).reshape(3, 2, 2, 3, 2, -1).mean((2, 4))
        x = convolved(*parts[2:4], x).mean((1, 2))
        return layer(*parts[4:], x), x

    images = jnp.asarray(table(3, 48).reshape(3, 4, 6, 2))
    shapes = [(3, 3, 2, 48), (48,), (3, 3, 48, 48), (48,), (48,), ()]
    check(kx.networks.Convolutional, images, *sampled(network, shapes, images, 60))


@pytest.mark.parametrize("outputs", [3, pytest.param(1, marks=full)])
def test_the_empirical_kernel_is_that_of_explicit_jacobians(outputs):
    model, rows = eqx.nn.MLP(4, outputs, 16, 1, jnp.tanh, key=jax.random.key(0)), table(300, 4)
    arrays, others = eqx.partition(model, eqx.is_array)
    point, unravel = ravel_pytree(arrays)
    jacobian = jax.jit(jax.jacfwd(lambda at: jax.vmap(eqx.combine(unravel(at), others))(rows)))(
        point
    )
    flat = np.float64(jacobian).reshape(300, -1)
    expected, kernel = flat @ flat.T / outputs, kx.networks.Empirical(model, outputs=outputs)
    assert_close(kx.gram(kernel, rows[:9]), expected[:9, :9], atol=1e-4 * expected.max())
    product = expected @ rows[:, :2]
    found = kx.gram_operator(kernel, rows, mode="streamed") @ rows[:, :2]
    assert_close(found, product, atol=1e-4 * np.abs(product).max())


@pytest.mark.parametrize("is_alone", [True, False])
def test_an_empirical_product_builds_no_large_jacobian(is_alone):
    params, rows = {"a": table(4, 2000), "b": table(2000, 1, seed=1)}, table(50_000, 4)
    kernel = kx.networks.Empirical(lambda p, x: jnp.tanh(x @ p["a"]) @ p["b"], params)
    kernel = kernel if is_alone else kernel + kx.RBF()
    product = jax.jit(lambda X: kx.gram_operator(kernel, X, mode="streamed") @ X[:, 0])
    used = product.lower(rows).compile().memory_analysis().temp_size_in_bytes
    assert used < len(rows) * 10_000 * 4 / 5


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("activation must be", lambda: kx.networks.FullyConnected(1, "tanh")),
        ("layers must list", lambda: kx.networks.Convolutional("conv")),
        ("takes images", lambda: kx.gram(kx.networks.Convolutional(), X)),
        ("no float arrays", lambda: kx.networks.Empirical(jnp.sum)),
        ("Pass outputs=4", lambda: kx.gram(kx.networks.Empirical(jnp.multiply, 2.0), X)),
    ],
)
def test_bad_input_is_named(message, call):
    with pytest.raises(ValueError, match=message):
        call()
