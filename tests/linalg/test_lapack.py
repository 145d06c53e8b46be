"""The factorisations that keep their batches small."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from kernax._runtime import lapack
from tests.reference import assert_close, central_difference, table

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="LAPACK is a CPU's")


@pytest.fixture(autouse=True)
def can_hang(monkeypatch):
    monkeypatch.setattr(lapack, "_can_hang", lambda: True)


@pytest.mark.parametrize("size", [3, 30])
@pytest.mark.quick(1)
def test_values_and_derivatives_under_two_vmaps(size, x64):
    roots, v = table(3 * 11 * size, size).reshape(3, 11, size, size), table(size, 2, seed=1)

    def ours(shift, root):
        lower = lapack.cholesky(matrix := root @ root.T + shift * jnp.eye(size))
        solved = lapack.solve_lower(lower, lapack.solve_lower(lower, v), 1)
        return jnp.sum(v * solved) + lapack.eigh(shift * matrix)[0][-1] / size

    def expected(shift):
        matrices = roots @ roots.mT + shift * np.eye(size)
        largest = np.linalg.eigvalsh(shift * matrices)[..., -1]
        return np.sum(v * np.linalg.solve(matrices, v[None, None]), (2, 3)) + largest / size

    each = jax.vmap(jax.vmap(jax.value_and_grad(ours), (None, 0)), (None, 0))
    values, slopes = jax.jit(each)(2.0, roots)
    assert_close(values, expected(2.0), atol=1e-9)
    assert_close(slopes, central_difference(expected, 2.0), atol=1e-6)


FITS = {
    "ridge": lambda scale, X, y: kx.ridge(kx.RBF(scale), X, y, reg=0.1).coef.sum(),
    "gp": lambda scale, X, y: kx.gp.log_marginal_likelihood(kx.RBF(scale), X, y, noise=0.1),
}


@pytest.mark.parametrize("fit", FITS)
def test_no_batch_of_a_fit_is_large_enough_to_wait_for_threads(fit):
    X, y = jnp.ones((5, 8, 40, 2)), jnp.ones((5, 8, 40))
    each = jax.vmap(jax.vmap(jax.grad(FITS[fit]), (None, 0, 0)), (None, 0, 0))
    text = jax.jit(each).lower(1.0, X, y).as_text()
    shapes = re.findall(r"@lapack_.(?:potrf|trsm)_ffi.* -> \(?tensor<([\dx]+)xf", text)
    assert shapes
    for shape in shapes:
        *batch, rows, columns = map(int, shape.split("x"))
        assert math.prod(batch) == 1 or math.prod(batch) * rows * columns * 40 < 200_000


def test_the_spectrum_of_a_users_covariance_is_checked_one_lane_at_a_time():
    def likelihood(X, y):
        return kx.gp.log_marginal_likelihood(lambda x, z: jnp.exp(x @ z), X, y, noise=0.1)

    compiled = jax.jit(jax.vmap(likelihood)).lower(jnp.ones((5, 9, 2)), jnp.ones((5, 9))).compile()
    shapes = re.findall(r"= \(f\d+\[([\d,]+)\].*lapack_.syevd", compiled.as_text())
    assert {shape.count(",") for shape in shapes} == {1}
