"""The fused product: interpreted and lowered anywhere, and run on a Hopper GPU."""

import contextlib
import functools
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax import lax
from numpy.testing import assert_allclose

import kernax as kx
from kernax import _device
from kernax._operators.fused import operator
from kernax._operators.fused.formula import decompose
from kernax._operators.streamed import Streamed
from tests.kernels.catalogue import CATALOGUE
from tests.reference import central_difference, labels, rbf, table

pytestmark = pytest.mark.usefixtures("x32")

UNFUSED = ["matern 1/2", "laplacian", "function"]
FUSED = [name for name in CATALOGUE if name not in UNFUSED]


@pytest.fixture
def hopper(tune):
    """Takes the fused route. Without the card it is interpreted, with a search for races."""
    from jax.experimental.pallas import mosaic_gpu

    is_real = _device.tuning().mosaic
    tune(_device.HOPPER, fused=True)
    interpreted = mosaic_gpu.force_gpu_interpret_mode(
        mosaic_gpu.InterpretGPUParams(detect_races=True)
    )
    with contextlib.nullcontext() if is_real else interpreted:
        yield


def assert_product(actual, K, V):
    """Each row to float32 accuracy, relative to the size of its terms."""
    assert np.max(np.abs(actual - K @ V) / (np.abs(K).max() * np.abs(V).sum(0))) < 1e-6


def decomposed(kernel, X, Z):
    gram = Streamed.build(kernel, (jnp.float32(X), jnp.float32(Z)))
    return decompose(gram.kernel, *gram.sides)


def by_tiling(tiling, X, Z, V, lengthscale):
    from kernax._operators.fused.mosaic import fused_product

    formula, [(left, right, _)] = decomposed(kx.RBF(lengthscale), X, Z)
    product = jax.jit(functools.partial(fused_product, tiling=tiling))
    return lambda: product(formula, [left], [right], jnp.float32(V), jnp.int32(len(Z)))


@pytest.mark.parametrize("name", FUSED)
def test_the_formula_gives_the_kernel_from_float16_products(name):
    (make, expected), X, Z = CATALOGUE[name], table(30, 6), table(20, 6, seed=1)
    formula, terms = decomposed(make(2.0, X), X, Z)
    assert all(term.is_accurate for term in terms)
    values = formula([jnp.float32(np.float64(a) @ np.float64(b).T) for a, b, _ in terms])
    K = expected(2.0, X, Z)
    assert_allclose(values, K, atol=3e-6 * np.abs(K).max())


def test_what_cannot_be_fused_is_refused():
    X = table(9, 3)
    for name in UNFUSED:
        with pytest.raises(ValueError, match='mode="fused" needs'):
            kx.gram_operator(CATALOGUE[name][0](2.0, X), X, mode="fused")
    with pytest.raises(ValueError, match="dense rows"):
        kx.gram_operator(kx.RBF(), scipy.sparse.csr_array(table(9, 900) > 3), mode="fused")


def test_other_devices_take_the_streamed_route(tune):
    tune(mosaic=False)
    X, V = table(50, 6), table(50, 2, seed=1)
    assert_product(kx.gram_operator(kx.RBF(2.0), X, mode="fused") @ V, rbf(X, X, 2.0), V)


@pytest.mark.mosaic
@pytest.mark.parametrize(
    ("name", "rows", "columns", "features", "targets"),
    [
        ("rbf", 300, 130, 8, 1),
        ("matern 3/2", 3, 1100, 3, 2),
        ("polynomial", 40, 150, 200, 1),
        ("sum", 130, 70, 12, 9),
    ],
)
@pytest.mark.quick(2)
def test_a_product_of_any_shape(name, rows, columns, features, targets, hopper):
    (make, expected), V = CATALOGUE[name], table(columns, targets, seed=2)
    X, Z = table(rows, features), table(columns, features, seed=1)
    V[::3] = 0
    assert_product(kx.gram_operator(make(2.0, X), X, Z, mode="fused") @ V, expected(2.0, X, Z), V)


@pytest.mark.mosaic
@pytest.mark.parametrize("keeps_rows", [True, False])
def test_a_ring_that_wraps_around(keeps_rows, hopper):
    from kernax._operators.fused.mosaic import Tiling

    X, Z, V = table(70, 20), table(200, 20, seed=1), table(200, 1, seed=2)
    tiling = Tiling(64, 64, 32, stages=2, keeps_rows=keeps_rows)
    assert_product(by_tiling(tiling, X, Z, V, 4.0)(), rbf(X, Z, 4.0), V)


@pytest.mark.mosaic
def test_data_beyond_float16_takes_the_safe_route(hopper):
    X, V = table(40, 10), table(40, 1, seed=1)
    X[:20] += 4096
    X = np.float64(np.float32(X))
    assert_product(kx.gram_operator(kx.RBF(2.0), X, mode="fused") @ V, rbf(X, X, 2.0), V)


@pytest.mark.mosaic
def test_under_vmap_and_grad(hopper, monkeypatch):
    X, V = table(40, 10), table(40, 2, seed=1)

    def product(t, v):
        return kx.gram_operator(kx.RBF(t), X, mode="fused") @ v

    slope = jax.grad(lambda t: jnp.sum(product(t, V) ** 2))(2.0)
    assert_allclose(slope, central_difference(lambda t: np.sum((rbf(X, X, t) @ V) ** 2), 2.0), 1e-4)
    if jax.default_backend() != "gpu":  # the interpreter cannot be inside a batched `cond`
        monkeypatch.setattr(
            operator, "lax", Mock(cond=lambda _, _safe, fused: fused(), map=lax.map)
        )
        jax.clear_caches()
    assert_product(jax.vmap(product, (None, 1), 1)(2.0, V), rbf(X, X, 2.0), V)
    lanes = jax.vmap(product, (0, None))(jnp.array([2.0, 3.0]), V)
    assert_product(lanes[1], rbf(X, X, 3.0), V)


def lowered(fn, *arguments):
    return jax.jit(fn).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.mosaic
@pytest.mark.parametrize(("name", "features"), [*((name, 28) for name in FUSED), ("rbf", 784)])
@pytest.mark.quick(4)
def test_every_kernel_lowers_for_cuda(name, features, tune):
    tune(_device.HOPPER)
    X = table(1000, features)

    def product(t):
        return kx.gram_operator(CATALOGUE[name][0](t, X), X, mode="fused") @ X[:, :2]

    assert "mosaic_gpu" in (
        lowered(jax.vmap(product), jnp.ones(2)) if features > 28 else lowered(product, 2.0)
    )


@pytest.mark.mosaic
def test_auto_fuses_fits_predictions_and_gradients(tune):
    tune(_device.HOPPER, fused=True, dense_bytes=0)
    X = table(300, 20)
    approximate = kx.features.Nystrom(kx.RBF(4.0), X[:50])
    model = kx.ridge(kx.RBF(4.0), X, labels(X), reg=1.0, mode="dense")

    def total(reg, kernel=model.kernel):
        return kx.ridge(kernel, X, labels(X), reg=reg, solver=kx.ConjugateGradient()).coef.sum()

    assert "mosaic_gpu" in lowered(model, X)
    assert "mosaic_gpu" in lowered(jax.grad(total), 1.0)
    assert "mosaic_gpu" in lowered(functools.partial(total, kernel=approximate), 1.0)


@pytest.mark.gpu
@pytest.mark.mosaic
@pytest.mark.cross(
    features=[8, 28, 90, 784],
    tile=[(64, 64), (64, 128), (128, 128)],
    depth=[32, 64],
    stages=[2, 4],
    keeps_rows=[True, False],
)
def test_every_row_of_every_tiling_many_times(features, tile, depth, stages, keeps_rows):
    from kernax._operators.fused.mosaic import _SHARED_BYTES, Tiling

    tiling = Tiling(*tile, depth, stages=stages, keeps_rows=keeps_rows)
    if not _device.tuning().mosaic or tiling.shared_bytes([3 * features + 4]) > _SHARED_BYTES:
        pytest.skip("this card cannot run this tiling")
    X, Z, V = table(40_001, features), table(2003, features, seed=1), table(2003, 1, seed=2)
    product = by_tiling(tiling, X, Z, V, features**0.5)
    first = product()
    K = np.exp((2 * X @ Z.T - np.sum(X * X, 1)[:, None] - np.sum(Z * Z, 1)) / (2 * features))
    assert_product(first, K, V)
    assert all(np.array_equal(product(), first) for _ in range(200))
