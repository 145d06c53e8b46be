"""The fused product: interpreted and lowered anywhere, and run on a GPU."""

import functools
from unittest.mock import Mock, patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from benchmarks.gpu_cards import tracing_for, unguarded
from kernax._operators.fused import operator
from kernax._operators.fused.formula import decompose
from kernax._operators.fused.terms import summand
from kernax._operators.streamed import Streamed
from kernax._runtime import device as _device
from tests.cards import lowered, running
from tests.kernels.catalogue import CATALOGUE
from tests.reference import assert_close, central_difference, labels, rbf, table

pytestmark = pytest.mark.usefixtures("x32")

FUSED = [name for name in CATALOGUE if name not in ("function", "spectral mixture")]
SPLIT = [name for name in FUSED if name not in ("matern 1/2", "laplacian", "categorical")]


def assert_product(actual, K, V):
    """Each row to float32 accuracy, relative to the size of its terms."""
    assert np.max(np.abs(actual - K @ V) / (np.abs(K).max() * np.abs(V).sum(0))) < 1e-6


def decomposed(kernel, X, Z, split=True):
    gram = Streamed.build(kernel, (jnp.float32(X), jnp.float32(Z)))
    return decompose(gram.kernel, *gram.sides, split=split)


def by_tiling(tiling, X, Z, V, lengthscale):
    from kernax._operators.fused.wgmma import product_by_wgmma

    formula, terms = decomposed(kx.RBF(lengthscale), X, Z)
    product = jax.jit(functools.partial(product_by_wgmma, tiling=tiling))
    return lambda: product(formula, terms, jnp.float32(V), jnp.int32(len(Z)))


@pytest.mark.parametrize("name", SPLIT)
@pytest.mark.quick(9)
def test_the_formula_gives_the_kernel_from_float16_products(name):
    (make, expected), X, Z = CATALOGUE[name], table(30, 6), table(20, 6, seed=1)
    formula, terms = decomposed(make(2.0, X), X, Z)
    assert all(term.is_accurate for term in terms)
    values = formula([jnp.float32(np.float64(t.left) @ np.float64(t.right).T) for t in terms])
    K = expected(2.0, X, Z)
    assert_close(values, K, atol=3e-6 * np.abs(K).max())


@pytest.mark.parametrize("name", FUSED)
def test_the_formula_gives_the_kernel_from_exact_sums(name):
    def total(term):
        return jnp.sum(summand(term.kind, term.left[:, None], term.right, term.scales), -1)

    (make, expected), X, Z = CATALOGUE[name], table(30, 6), table(20, 6, seed=1)
    formula, terms = decomposed(make(2.3, X), X, Z, split=False)
    K = expected(2.3, X, Z)
    assert_close(formula(list(map(total, terms))), K, atol=1e-6 * np.abs(K).max())


def test_what_cannot_be_fused_is_refused():
    X = table(9, 3)
    for kernel in [CATALOGUE["function"][0](2.0, X), sum([kx.Laplacian()] * 4, kx.RBF())]:
        with pytest.raises(ValueError, match='mode="fused" needs'):
            kx.gram_operator(kernel, X, mode="fused")
    with pytest.raises(ValueError, match="dense rows"):
        kx.gram_operator(kx.RBF(), scipy.sparse.csr_array(table(9, 900) > 3), mode="fused")


def test_other_devices_take_the_streamed_route(tune):
    tune(mosaic=False)
    X, V = table(50, 6), table(50, 2, seed=1)
    assert_product(kx.gram_operator(kx.RBF(2.0), X, mode="fused") @ V, rbf(X, X, 2.0), V)


@pytest.mark.mosaic
@pytest.mark.parametrize(
    ("card", "name", "rows", "columns", "features", "targets"),
    [
        ("h100", "polynomial", 40, 150, 200, 1),
        ("h100", "rbf", 300, 130, 8, 1),
        ("h100", "matern 3/2", 3, 1600, 5, 2),
        ("h100", "sum", 130, 70, 12, 9),
        ("a100", "conformal", 130, 900, 7, 9),
        ("a100", "polynomial", 40, 150, 200, 1),
        ("a100", "laplacian", 130, 70, 130, 1),
        ("t4", "matern 1/2", 130, 900, 9, 2),
        ("t4", "normalize", 70, 100, 5, 1),
        ("a100", "rational quadratic", 70, 100, 6, 1),
        ("h100", "sigmoid", 140, 100, 6, 1),
    ],
)
@pytest.mark.quick(3)
def test_a_product_of_any_shape(card, name, rows, columns, features, targets):
    (make, expected), V = CATALOGUE[name], table(columns, targets, seed=2)
    X, Z = table(rows, features), table(columns, features, seed=1)
    V[::3] = 0
    spoilt = patch.object(Streamed, "_matmul", return_value=jnp.full((rows, targets), jnp.nan))
    with running(card), spoilt:  # so that only a fused kernel can give the answer
        if _device.tuning().turing and features == 200:
            pytest.skip("this card streams such wide rows")
        product = kx.gram_operator(make(2.0, X), X, Z, mode="fused") @ V
    assert_product(product, expected(2.0, X, Z), V)


@pytest.mark.mosaic
@pytest.mark.parametrize("name", ["matern 1/2", "laplacian"])
def test_rough_kernels_keep_their_digits_at_near_pairs_far_from_the_origin(name):
    (make, expected), Z = CATALOGUE[name], np.float64(np.float32(table(16, 10) + 1000))
    X = np.float64(np.float32(Z + 1e-4 * np.arange(16)[:, None] * table(16, 10, seed=1)))
    with running("h100"):
        values = kx.gram_operator(make(2.3, X), X, Z, mode="fused") @ np.eye(16)
    assert_close(values, expected(2.3, X, Z), atol=3e-7, rtol=0)


@pytest.mark.mosaic
@pytest.mark.parametrize("keeps_rows", [True, False])
def test_a_ring_that_wraps_around(keeps_rows):
    from kernax._operators.fused.wgmma import Tiling

    X, Z, V = table(70, 20), table(200, 20, seed=1), table(200, 1, seed=2)
    tiling = Tiling(64, 64, 32, stages=2, keeps_rows=keeps_rows)
    with running("h100"):
        if not _device.tuning().wgmma:
            pytest.skip("needs a Hopper GPU, or none")
        assert_product(by_tiling(tiling, X, Z, V, 4.0)(), rbf(X, Z, 4.0), V)


@pytest.mark.mosaic
@pytest.mark.parametrize("features", [130, 10])
@pytest.mark.quick(1)
def test_data_beyond_float16_takes_a_safe_route(features):
    X, V = table(40, features), table(40, 1, seed=1)
    X[:20] += 4096
    X, scale = np.float64(np.float32(X)), features**0.5
    with running("a100"):
        product = kx.gram_operator(kx.RBF(scale), X, mode="fused") @ V
    assert_product(product, rbf(X, X, scale), V)


@pytest.mark.mosaic
@pytest.mark.parametrize("card", ["t4", "h100"])
@pytest.mark.quick(1)
def test_under_vmap_and_grad(card, monkeypatch):
    X, V = table(40, 10), table(40, 2, seed=1)

    def product(t, v):
        return kx.gram_operator(kx.RBF(t), X, mode="fused") @ v

    with running(card):
        slope = jax.grad(lambda t: jnp.sum(product(t, V) ** 2))(2.0)
    assert_close(slope, central_difference(lambda t: np.sum((rbf(X, X, t) @ V) ** 2), 2.0), 1e-4)
    if jax.default_backend() != "gpu":  # the interpreter cannot be inside a batched `cond`
        monkeypatch.setattr(operator, "lax", Mock(cond=lambda _, _safe, fused: fused()))
    with running(card):
        assert_product(jax.vmap(product, (None, 1), 1)(2.0, V), rbf(X, X, 2.0), V)
        lanes = jax.vmap(product, (0, None))(jnp.array([2.0, 3.0]), V)
    assert_product(lanes[1], rbf(X, X, 3.0), V)


@pytest.mark.mosaic
@pytest.mark.cross(name=FUSED, card=["h100", "a100", "t4"])
@pytest.mark.quick(4)
def test_every_kernel_lowers_for_cuda(name, card):
    X = table(1000, 28)

    def product(t):
        return kx.gram_operator(CATALOGUE[name][0](t, X), X, mode="fused") @ X[:, :2]

    split = {"h100": {"wgmma"}, "a100": {"mma"}, "t4": set()}[card] if name in SPLIT else set()
    assert lowered(card, product, 2.0) == {"exact", *split}


@pytest.mark.mosaic
@pytest.mark.parametrize(
    ("card", "name", "features", "targets", "kernels"),
    [
        ("h100", "rbf", 4, 1, {"exact"}),
        ("h100", "rbf", 784, 1, {"wgmma"}),
        ("l4", "rbf", 784, 1, {"mma"}),
        ("l4", "rbf", 28, 17, set()),
        ("l4", "rbf", 28, 0, set()),
        ("l4", "matern 1/2", 129, 1, set()),
        ("t4", "rbf", 65, 1, set()),
        ("t4", "laplacian", 784, 1, {"exact"}),
    ],
)
def test_the_shape_chooses_the_kernel(card, name, features, targets, kernels):
    X, V = table(300, features), table(300, targets)

    def product(t):
        return kx.gram_operator(CATALOGUE[name][0](t, X), X, mode="fused") @ V

    assert lowered(card, jax.vmap(product), jnp.ones(2)) == kernels


@pytest.mark.mosaic
def test_arrays_on_a_cpu_are_streamed_beside_a_card():
    X, V = table(50, 6), table(50, 2, seed=1)
    with tracing_for("a100"), unguarded():
        on_cpu = jax.device_put(jnp.float32(X), jax.devices("cpu")[0])
        product = kx.gram_operator(kx.RBF(2.0), on_cpu, mode="fused") @ V
    assert_product(product, rbf(X, X, 2.0), V)


@pytest.mark.mosaic
def test_auto_fuses_fits_predictions_and_gradients():
    X = table(300, 20)
    approximate = kx.features.Nystrom(kx.RBF(4.0), X[:50])
    model = kx.ridge(kx.RBF(4.0), X, labels(X), reg=1.0, mode="dense")

    def total(reg, kernel=model.kernel):
        with patch.object(_device, "dense_room", return_value=0):
            solver = kx.ConjugateGradient()
            return kx.ridge(kernel, X, labels(X), reg=reg, solver=solver).coef.sum()

    assert "wgmma" in lowered("h100", model, X)
    assert "mma" in lowered("a100", jax.grad(total), 1.0)
    assert "exact" in lowered("t4", functools.partial(total, kernel=approximate), 1.0)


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
    from kernax._operators.fused.wgmma import _SHARED_BYTES, Tiling

    tiling = Tiling(*tile, depth, stages=stages, keeps_rows=keeps_rows)
    if not _device.tuning().wgmma or tiling.shared_bytes([3 * features + 4]) > _SHARED_BYTES:
        pytest.skip("this card cannot run this tiling")
    X, Z, V = table(40_001, features), table(2003, features, seed=1), table(2003, 1, seed=2)
    product = by_tiling(tiling, X, Z, V, features**0.5)
    first = product()
    K = np.exp((2 * X @ Z.T - np.sum(X * X, 1)[:, None] - np.sum(Z * Z, 1)) / (2 * features))
    assert_product(first, K, V)
    assert all(np.array_equal(product(), first) for _ in range(200))
