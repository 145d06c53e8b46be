"""The Mosaic GPU kernel: interpreted and lowered anywhere, and run where there is a Hopper GPU."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernax as kx
from kernax import _device
from kernax._solvers.pair_steps import Block
from tests import reference
from tests.reference import labels, rbf, table

pytestmark = pytest.mark.mosaic


def on_this_machine():
    from jax.experimental.pallas import mosaic_gpu

    if _device.tuning().mosaic:
        return contextlib.nullcontext()
    return mosaic_gpu.force_gpu_interpret_mode()


@pytest.mark.parametrize("groups", [1, 2])
def test_the_kernel_solves_a_block(groups):
    from kernax._solvers.pair_steps_mosaic import solve_in_mosaic

    X = table(50)
    y, K = labels(X), rbf(X, X) + 0.1 * X @ X.T
    group = np.arange(50, dtype=np.int32) % groups
    distances = np.maximum(np.diag(K)[:, None] + np.diag(K) - 2 * K, 1e-7)
    lower, upper = np.minimum(y, 0), np.maximum(y, 0)
    block = jax.tree.map(jnp.asarray, Block(y, lower, upper, np.arange(50), group))
    with on_this_machine():
        change = solve_in_mosaic(jnp.asarray(distances), block, jnp.float32(1e-3), groups)
    expected, _ = reference.box_qp(K, y, lower, upper, np.eye(groups)[group].T)
    assert_allclose(K @ change, K @ expected, atol=5e-3)


@pytest.mark.cross(rows=[50, 3000], fit_intercept=[True, False], batched=[False, True])
def test_a_fit_lowers_for_cuda(rows, fit_intercept, batched, tune):
    tune(_device.HOPPER)
    X = table(rows, 20)

    def fit(C):
        return kx.svm(kx.RBF(4.0), X, labels(X), C=C, fit_intercept=fit_intercept).coef

    traced = jax.jit(jax.vmap(fit)).trace(jnp.ones(3)) if batched else jax.jit(fit).trace(1.0)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "mosaic_gpu" in text
    assert "xf16>" in text


@pytest.mark.gpu
@pytest.mark.parametrize("block_size", [128, 256, 512, 1024, 2048])
def test_fits_on_a_gpu_are_right_and_repeatable(block_size):
    from sklearn.svm import SVC

    X = table(3001, 20)
    y, solver = labels(X), kx.WorkingSet(block_size=block_size)
    fit = functools.partial(kx.svm, kx.RBF.from_gamma(0.05), X, y, C=10, solver=solver)
    model = fit()
    assert_allclose(model(X), SVC(C=10, gamma=0.05).fit(X, y).decision_function(X), atol=5e-3)
    for _ in range(20):  # a race would show as a change
        assert np.array_equal(fit().coef, model.coef)
