import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from kernax._linalg.lanczos import solve_with_quadrature
from kernax._runtime.programs import run_on_host
from tests.gp import exact
from tests.gp.exact import FLAT, X, Y
from tests.reference import assert_close, rbf, table

full = pytest.mark.full


def ours(scale, noise, stretch, level, X=X, y=Y, **options):
    return kx.gp.log_marginal_likelihood(
        kx.RBF(scale), X * stretch, y * level, noise=noise, **options
    )


def expected(scale, noise, stretch, level, X=X, y=Y, constant=0):
    return exact.evidence(lambda a, b: rbf(a, b, scale) + constant, X * stretch, y * level, noise)


AT = 1.3, 0.1, 0.9, 1.1


@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit], ids=["eager", "jit"])
def test_the_value_and_its_gradient_in_everything(wrap):
    value, gradient = wrap(jax.value_and_grad(ours, (0, 1, 2, 3)))(*AT)
    assert_close(value, expected(*AT), rtol=1e-5)
    assert_close(gradient, exact.slopes(expected, *AT), rtol=1e-3)


def test_the_gradient_by_tiles_with_a_constant_and_two_outputs():
    rows = table(600, 3)
    options = {"X": rows, "y": np.sin(rows[:, :2]) + 3}
    found = jax.grad(ours, (0, 1))(1.3, 0.1, 1, 1, mean="constant", **options)
    slopes = exact.slopes(lambda *at: expected(*at, 1, 1, constant=FLAT / 100, **options), 1.3, 0.1)
    assert_close(found, slopes, rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"inducing": X}, marks=full), pytest.param({"mode": "streamed"}, marks=full)],
    ids=["exact", "inducing", "iterative"],
)
def test_the_second_derivative(options):
    found = jax.hessian(lambda scale: ours(scale, 0.1, 1, 1, probes=4096, **options))(1.3)
    left, middle, right = (expected(1.3 + step, 0.1, 1, 1) for step in (-1e-3, 0, 1e-3))
    assert_close(found, (left - 2 * middle + right) / 1e-6, rtol=0.03 if options else 1e-3)


def test_a_kernel_that_closes_over_a_traced_value():
    def closed(scale):
        def kernel(x, z):
            return jnp.exp(-jnp.sum((x - z) ** 2) / (2 * scale**2))

        return kx.gp.log_marginal_likelihood(kernel, X, Y, noise=0.1)

    assert_close(jax.grad(closed)(1.3), exact.slopes(expected, 1.3, 0.1, 1, 1)[0], rtol=1e-3)


@pytest.mark.parametrize("rows", [1000, pytest.param(5000, marks=full)])
def test_the_estimate_is_within_its_stated_error(rows):
    X = table(rows, 8)
    y = np.sin(X[:, 0]) + 0.3 * np.random.default_rng(1).standard_normal(rows)

    def estimate(scale, noise):
        found = kx.gp.evidence(kx.RBF(scale), X, y, noise=noise, mode="streamed")
        return found.value, found.error

    (value, error), gradient = jax.value_and_grad(estimate, (0, 1), has_aux=True)(1.5, 0.2)
    assert 0 < error < 2e-3 * abs(value)
    assert_close(value, expected(1.5, 0.2, 1, 1, X, y), atol=3 * error)
    slopes = exact.slopes(lambda *at: expected(*at, 1, 1, X, y), 1.5, 0.2)
    assert_close(gradient, slopes, rtol=0.05)


def test_quadrature_gives_the_logarithm_along_each_column():
    values, sides = np.geomspace(0.01, 1e4, 30)[:, None], table(30, 3)
    found = run_on_host(solve_with_quadrature, lambda v: values * v, lambda v: v, sides, 1e-9, 999)
    assert_close(found.logarithms, np.average(np.log(values) + 0 * sides, 0, sides**2), atol=1e-6)
    assert_close(found.solved, sides / values, rtol=1e-4)


def test_tuning_has_the_same_likelihood():
    criterion = kx.tuning.MarginalLikelihood(X, Y, fit_intercept=True)
    assert_close(
        -len(X) * criterion(kx.RBF(1.3), 0.1), ours(1.3, 0.1, 1, 1, mean="constant"), rtol=1e-4
    )
