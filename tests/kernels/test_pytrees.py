import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from tests.reference import assert_close, central_difference, compilations, rbf, table

X = table(8, 3)


def test_hyperparameters_are_the_leaves():
    kernel = 2 * kx.Matern([1, 2, 3], nu=2.5) ** 2 + kx.Polynomial(3).warp(jnp.sin)
    assert [leaf.tolist() for leaf in jax.tree.leaves(kernel)] == [[1, 2, 3], 2, 1, 1]
    assert not any(leaf.weak_type for leaf in jax.tree.leaves(kernel))


def test_a_gradient_is_a_kernel_with_any_sign():
    slope = jax.grad(lambda kernel: -kx.gram(kernel, X).sum())(kx.RBF(1.5))
    expected = central_difference(lambda t: -rbf(X, X, t).sum(), 1.5)
    assert expected < 0
    assert_close(slope.lengthscale, expected, rtol=1e-5)


def test_vmap_over_hyperparameters():
    wide, scales = table(8, 20), np.array([0.3, 3.0, 30.0])
    stacked = jax.vmap(lambda kernel: kx.gram(kernel, wide))(jax.vmap(kx.RBF)(scales))
    assert_close(stacked, [rbf(wide, wide, t) for t in scales], atol=2e-6)


def test_a_new_value_does_not_recompile():
    def evaluate(value):
        return kx.gram(value * kx.RBF.from_gamma(value) + value, X)

    with compilations() as first:
        evaluate(0.5)
    with compilations() as later:
        for value in (1, 2.0, np.float64(3), np.float32(4)):
            evaluate(value)
    assert first
    assert not later


def test_a_network_inside_warp_has_leaves():
    network = eqx.nn.MLP(3, 2, 4, 1, activation=jnp.tanh, key=jax.random.key(0))
    slope = jax.jit(jax.grad(lambda kernel: kx.gram(kernel, X).sum()))(kx.RBF().warp(network))
    (W, b), (V, c) = ((np.float64(n.weight), np.float64(n.bias)) for n in network.layers)

    def total(t):
        H = np.tanh(X @ (W + t).T + b) @ V.T + c
        return rbf(H, H).sum()

    assert_close(jax.tree.leaves(slope)[1].sum(), central_difference(total, 0.0), rtol=1e-4)


def test_a_function_may_close_over_a_tracer():
    def total(t):
        def kernel(x, z):
            return jnp.exp(-jnp.sum((x - z) ** 2) / (2 * t * t))

        return jnp.sum(kx.gram_operator(kernel, X, mode="streamed") @ jnp.ones(8))

    expected = central_difference(lambda t: rbf(X, X, t).sum(), 1.5)
    assert_close(jax.jit(jax.grad(total))(1.5), expected, rtol=1e-5)


@pytest.mark.parametrize("wrap", [float, lambda value: np.full(3, value)])
def test_a_function_sees_a_changed_variable(wrap):
    settings = {}

    def kernel(x, z):
        return jnp.sum(settings["scale"] * x * z)

    for scale in (1.0, 2.0):
        settings["scale"] = wrap(scale)
        product = kx.gram_operator(kernel, X, mode="streamed") @ np.ones(8)
        assert_close(product, scale * X @ X.sum(0), rtol=1e-5)


def test_an_unhashable_callable_is_a_kernel():
    @dataclasses.dataclass
    class Scaled:
        scale: float

        def __call__(self, x, z):
            return self.scale * jnp.sum(x * z)

    assert_close(kx.gram(Scaled(2.0), X), 2 * X @ X.T, atol=1e-5)


class Marked(kx.Kernel):
    """Its `pairwise` is wrong on purpose, to show which route ran."""

    def __call__(self, x, z):
        return jnp.ones(())

    def pairwise(self, X, Z):
        return jnp.full((len(X), len(Z)), 2.0)


def test_composites_use_their_parts_pairwise():
    inner = ((3 * Marked() * Marked() + Marked() + 1) ** 2).warp(jnp.sin)
    assert_close(kx.gram(inner.conformal(lambda x: 0.1).exp(), X), np.exp(2.25), rtol=1e-6)
    assert_close(kx.gram(Marked().normalize(), X), 2)


@pytest.mark.parametrize("built_in", [kx.Linear, kx.RBF, kx.Hinge])
def test_built_in_classes_are_final(built_in):
    with pytest.raises(TypeError, match=r"Subclass kx\.(Kernel|Loss)"):

        class Changed(built_in):
            pass


def test_a_kernel_can_be_jitted():
    for scale in (1.0, 2.0):
        assert_close(jax.jit(kx.RBF(scale))(X[0], X[1]), rbf(X, X, scale)[0, 1], rtol=1e-5)


def test_features_reproduce_a_composite():
    kernel = (2 * kx.Linear().warp(jnp.sin) + kx.Linear().conformal(jnp.sum) + 3).normalize()
    K = 2 * np.sin(X) @ np.sin(X).T + np.outer(X.sum(1), X.sum(1)) * (X @ X.T) + 3
    features = np.float64(jax.vmap(kernel.features)(X))
    assert_close(features @ features.T, K / np.sqrt(np.outer(*[np.diag(K)] * 2)), atol=1e-6)
    assert kernel.has_features
    for without in (kernel + kx.RBF(), kernel * kernel, kernel**2, 2 * kx.RBF().warp(jnp.sin)):
        assert not without.has_features


def test_normalize_gives_zero_for_a_zero_row():
    assert_close(kx.gram(kx.Linear().normalize(), [[0, 0], [3, 4]]), [[0, 0], [0, 1]], atol=1e-6)


def test_numpy_scalars_and_functions_join_the_algebra():
    kernel = np.float64(2) * kx.RBF() + (lambda x, z: jnp.sum(x * z))
    assert_close(kx.gram(sum([kernel]), X), 2 * rbf(X, X) + X @ X.T, atol=1e-5)


def test_repr_shows_values_and_algebra():
    kernel = (2 * (kx.RBF([1, 2]) + 0.5) * kx.Linear()) ** 2 + kx.Matern(nu=0.5).warp(jnp.tanh)
    assert repr(kernel) == (
        "(2 * (RBF(lengthscale=[1, 2]) + 0.5) * Linear()) ** 2"
        " + Matern(lengthscale=1, nu=0.5).warp(tanh)"
    )


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: kx.RBF(0), ValueError, "lengthscale must be finite and positive, got 0"),
        (lambda: kx.RBF([1, np.nan]), ValueError, "lengthscale"),
        (lambda: kx.RBF(np.ones((2, 2))), ValueError, r"lengthscale.*\(2, 2\)"),
        (lambda: kx.RBF("scale"), TypeError, "lengthscale"),
        (lambda: kx.RBF.from_gamma(-1), ValueError, "gamma"),
        (lambda: kx.Matern(nu=2), ValueError, "nu must be"),
        (lambda: kx.Polynomial(2.5), TypeError, "degree"),
        (lambda: kx.Polynomial(2, offset=-1), ValueError, "offset"),
        (lambda: -1 * kx.RBF(), ValueError, "non-negative"),
        (lambda: kx.RBF() + -1, ValueError, "non-negative"),
        (lambda: kx.RBF() ** 0, ValueError, "exponent"),
        (lambda: kx.RBF().warp(3), TypeError, "fn must be"),
        (lambda: kx.gram(np.dot, X), TypeError, "jax.numpy"),
        (lambda: kx.gram(kx.RBF, X), TypeError, "kernel must be"),
        (lambda: kx.gram(kx.RBF([1, 2]), X), ValueError, r"lengthscale.*\(2,\).*3 features"),
        (lambda: kx.gram(lambda x, z: x * z, X), ValueError, "must return a scalar"),
        (lambda: kx.gram(kx.RBF().conformal(jnp.sin), X), ValueError, "must return a scalar"),
        (lambda: kx.gram(kx.RBF(), {"a": X}), TypeError, "warp"),
        (lambda: kx.RBF()([1], [1, 2]), ValueError, r"\(1,\).*\(2,\)"),
        (lambda: jax.grad(lambda t: kx.RBF(t)(1, 2))(-1.0), ValueError, "lengthscale"),
    ],
)
def test_bad_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build()
