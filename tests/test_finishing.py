"""Float32 input on which float32 is too little: the default gives float64's answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from sklearn.svm import SVC, NuSVR

import kernax as kx
import kernax.sklearn
from kernax._runtime import device
from tests import reference
from tests.reference import assert_close, central_difference, rbf

pytestmark = pytest.mark.usefixtures("x32")

rng = np.random.default_rng(0)
X, QUERIES = rng.standard_normal((2, 200, 5))
Y = np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.1 * rng.standard_normal(200)
SIGNS = np.sign(Y + 0.3 * rng.standard_normal(200))


def ridge_scores(scale, reg):
    return rbf(QUERIES, X, scale) @ np.linalg.solve(rbf(X, X, scale) + reg * np.eye(200), Y)


def mean_score(reg):
    return lambda scale: kx.ridge(kx.RBF(scale), X, Y, reg=reg)(QUERIES).mean()


@pytest.mark.parametrize("reg", [1e-4, 1e-8])
@pytest.mark.quick(1)
def test_a_tiny_reg_wherever_the_model_goes(reg, tmp_path):
    model = kx.ridge(kx.RBF(10.0), X, Y, reg=reg)
    kx.save(tmp_path / "model.npz", model)
    assert {leaf.dtype.itemsize for leaf in jax.tree.leaves(model)} == {4}
    ways = model, model.compact(), kx.load(tmp_path / "model.npz"), jax.jit(model)
    for scores in (*(way(QUERIES) for way in ways), jax.jit(lambda m: m(QUERIES))(model)):
        assert scores.dtype == np.float32
        assert_close(scores, ridge_scores(10.0, reg), atol=1e-4)


def test_a_huge_c_keeps_its_digits_among_the_support_vectors():
    rows, y = np.float32([[0], [1], [1.5], [2], [3], [4]]), [1, -1, -1, -1, 1, 1]
    model = kx.svm(kx.RBF.from_gamma(1e-4), rows, y, C=1e9).compact()
    assert len(model.coef) < 6
    assert_close(model(rows), (rows[:, 0] - 1) * (rows[:, 0] - 2) - 1, atol=2e-2)


@pytest.mark.parametrize("form", [np.float32, scipy.sparse.csr_array])
@pytest.mark.quick(1)
def test_twin_rows_with_different_targets(form):
    rows = form(np.float32([[0], [0], [1]]))
    assert_close(kx.ridge(kx.RBF(), rows, [1, 3, 5], reg=1e-8)(rows), [2, 2, 5], atol=1e-5)


def test_timestamps_are_moved_and_finished():
    model = kx.ridge(kx.RBF(10.0), X + 1e9, Y, reg=1e-5)
    assert_close(model(QUERIES + 1e9), ridge_scores(10.0, 1e-5), atol=1e-4)


def test_a_function_is_finished_only_if_it_can_be():
    def gaussian(x, z):
        return jnp.exp(-jnp.sum((x - z) ** 2) / 200)

    assert_close(kx.ridge(gaussian, X, Y, reg=1e-6)(QUERIES), ridge_scores(10, 1e-6), atol=1e-4)
    with pytest.raises((kx.SolveError, kx.ConvergenceWarning)):
        kx.ridge(lambda x, z: gaussian(x, z).astype(np.float32), X, Y, reg=1e-6)


def test_no_room_for_float64_leaves_the_float32_verdict(monkeypatch):
    monkeypatch.setattr(device, "free_bytes", lambda: 6 * 200**2)
    with pytest.raises((kx.SolveError, kx.ConvergenceWarning), match="float32"):
        kx.ridge(kx.RBF(10.0), X, Y, reg=1e-5, mode="dense", solver=kx.ConjugateGradient())


def test_the_other_fits_and_the_estimators():
    rows, kinds, options = np.float32(X[:40]), np.digitize(Y[:40], [-0.5, 0.5]), {"C": 1e5}
    peer = SVC(gamma=0.005, tol=1e-6, decision_function_shape="ovo", **options).fit(rows, kinds)
    ours = kernax.sklearn.SVC(gamma=0.005, decision_function_shape="ovo", **options)
    classifier = kx.multiclass.one_vs_one(kx.RBF(10.0), rows, kinds, **options)
    for scores in (classifier(rows), ours.fit(rows, kinds).decision_function(rows)):
        assert_close(scores, peer.decision_function(rows), rtol=1e-2, atol=2e-2)
    tube = NuSVR(gamma=0.02, C=1e4, tol=1e-6).fit(rows, Y[:40])
    assert_close(kx.nu_svr(kx.RBF(5.0), rows, Y[:40], C=1e4)(rows), tube.predict(rows), atol=5e-3)


WAYS = {
    "jit(grad)": lambda fn: jax.jit(jax.grad(fn)),
    "grad": jax.grad,
    "grad(jit)": lambda fn: jax.grad(jax.jit(fn)),
    "vmap(jacfwd)": lambda fn: lambda x: jax.vmap(jax.jacfwd(fn))(jnp.array([x, 1]))[0],
    "grad(vmap)": lambda fn: jax.grad(lambda x: jax.vmap(fn)(jnp.array([x, 1]))[0]),
    "grad(scan)": lambda fn: jax.grad(lambda x: jax.lax.map(fn, jnp.array([x, 1]))[0]),
}


@pytest.mark.parametrize("reg", [1e-3, 1e-4])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.quick(1)
def test_an_ill_conditioned_gradient(way, reg):
    expected = central_difference(lambda scale: ridge_scores(scale, reg).mean(), 10.0, 1e-3)
    assert_close(WAYS[way](mean_score(reg))(10.0), expected, rtol=1e-3)


def test_its_second_derivative():
    def slope(scale):
        return central_difference(lambda s: ridge_scores(s, 1e-4).mean(), scale, 1e-2)

    curvature = jax.jit(jax.hessian(mean_score(1e-4)))(10.0)
    assert_close(curvature, central_difference(slope, 10.0, 1e-2), rtol=1e-2)


def test_the_gradient_of_an_svm_with_a_huge_c():
    def expected(scale):
        coef, intercept = reference.svm(rbf(X, X, scale), SIGNS, 1e5)
        return np.mean(rbf(QUERIES, X, scale) @ coef + intercept)

    slope = jax.jit(jax.grad(lambda s: kx.svm(kx.RBF(s), X, SIGNS, C=1e5)(QUERIES).mean()))(10.0)
    assert_close(slope, central_difference(expected, 10.0, 1e-3), rtol=1e-2)


def drawn(x, z):
    return jnp.exp(-jnp.sum(((x - z) @ jax.random.normal(jax.random.key(0), (5, 2))) ** 2) / 20)


def called_back(x, z):
    square = jax.ShapeDtypeStruct((), x.dtype)
    return jax.pure_callback(np.exp, square, -jnp.sum((x - z) ** 2), vmap_method="broadcast_all")


def with_float32_constant(x, z):
    return jnp.exp(-jnp.sum((x - z) ** 2 * np.ones(5, np.float32)))


@pytest.mark.parametrize("kernel", [drawn, called_back, with_float32_constant])
@pytest.mark.quick(1)
def test_a_function_stays_the_same_one_under_jit(kernel):
    rows, y = np.float32(X[:20]), np.float32(Y[:20])
    K = np.float64(kx.gram(kernel, rows))
    with jax.numpy_dtype_promotion("strict"):
        scores = jax.jit(lambda y: kx.ridge(kernel, rows, y, reg=1e-3)(rows))(y)
    assert_close(scores, K @ np.linalg.solve(K + 1e-3 * np.eye(20), y), atol=5e-3)


def test_a_finished_model_inside_a_kernel_and_its_diagnostics():
    model = kx.ridge(kx.RBF(10.0), X, Y, reg=1e-6)
    scores = ridge_scores(10.0, 1e-6)[:9]
    K = kx.gram(lambda x, z: model(x[None])[0] * model(z[None])[0], QUERIES[:9])
    assert_close(K, np.outer(scores, scores), atol=1e-3)
    assert kx.gradient_diagnostics(model, Y).residual < 1e-6


@pytest.mark.parametrize("reg", [1e-3, 1e-6])
@pytest.mark.quick(1)
def test_a_loop_carries_an_eager_model(reg):
    def refit(model, y):
        return kx.ridge(kx.RBF(1.0 if reg == 1e-3 else 10.0), X, y, reg=reg, init=model), None

    model, _ = jax.lax.scan(refit, refit(None, -Y)[0], jnp.stack([2 * Y, Y]))
    assert_close(model(QUERIES), ridge_scores(1.0 if reg == 1e-3 else 10.0, reg), atol=1e-3)


def test_a_huge_c_under_jit_and_in_an_estimators_model():
    rows, kinds = np.float32(X[:30, :2]), np.arange(30) % 3

    def scores(rows):
        return kx.multiclass.one_vs_one(kx.RBF(3.0), rows, kinds, C=1e6)(rows)

    assert_close(jax.jit(scores)(rows), scores(rows), rtol=1e-2, atol=1e-2)
    ridge = kernax.sklearn.KernelRidge(1e-7, kernel="rbf", gamma=0.005).fit(np.float32(X), Y)
    assert_close(ridge.model_(QUERIES), ridge_scores(10.0, 1e-7), atol=1e-4)
