"""The derivative rule under transformations, on hard inputs, and at size."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO

import kernax as kx
from tests import reference
from tests.reference import assert_close, central_difference, labels, rbf, table, targets

X, QUERIES = table(40, 3), table(5, 3, seed=4)
LABELS, TARGETS = labels(X), targets(X)


def svm_score(lengthscale, C=2.0, **options):
    return kx.svm(kx.RBF(lengthscale), X, LABELS, C=C, **options)(QUERIES).sum()


def numpy_svm_score(lengthscale, C=2.0):
    coef, intercept = reference.svm(rbf(X, X, lengthscale), LABELS, C)
    return np.sum(rbf(QUERIES, X, lengthscale) @ coef + intercept)


def in_a_scan(fn):
    return lambda x: jax.lax.scan(lambda _, x: (None, fn(x)), None, jnp.stack([x, 2 * x]))[1][0]


def in_a_vmap(fn):
    return lambda x: jax.vmap(fn)(jnp.stack([x, 2 * x]))[0]


WRAPPERS = {"plain": lambda fn: fn, "jit": jax.jit, "vmap": in_a_vmap, "scan": in_a_scan}


@pytest.mark.cross(
    only=lambda derivative, inner, outer: inner == "plain" or outer in ("plain", "jit"),
    derivative=[jax.grad, jax.jacfwd],
    inner=WRAPPERS,
    outer=WRAPPERS,
)
@pytest.mark.quick(1)
def test_any_order_of_transformations(derivative, inner, outer):
    fn = WRAPPERS[inner](lambda scale: svm_score(scale, solver=kx.WorkingSet(tol=1e-5)))
    expected = central_difference(numpy_svm_score, 1.5)
    assert_close(WRAPPERS[outer](derivative(fn))(1.5), expected, rtol=2e-4)


def test_a_second_derivative_of_an_svm_in_reverse_twice(x64):
    fn = jax.jit(jax.grad(jax.grad(lambda s: svm_score(s, solver=kx.WorkingSet(tol=1e-10)))))
    expected = central_difference(lambda s: central_difference(numpy_svm_score, s, 1e-4), 1.5, 1e-4)
    assert_close(fn(1.5), expected, rtol=1e-4)


@pytest.mark.cross(
    solver=["WorkingSet", "ProjectedGradient", "SDCA"],
    inner=["plain", "jit", "scan"],
)
@pytest.mark.quick(1)
def test_a_loose_fit_that_is_differentiated_gives_the_optimum_and_its_slope(solver, inner):
    solver = getattr(kx, solver)(tol=0.1)
    fn = WRAPPERS[inner](lambda scale: svm_score(scale, solver=solver, keep_unconverged=True))
    expected = numpy_svm_score(1.5), central_difference(numpy_svm_score, 1.5)
    assert_close(jax.value_and_grad(fn)(1.5), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["one_class_svm", "nu_svr", "nu_svm"])
@pytest.mark.quick(1)
def test_two_derivatives_of_a_nu_machine(name, x64):
    y = {"one_class_svm": (), "nu_svr": (TARGETS,), "nu_svm": (LABELS,)}[name]

    def total(t):
        options = {"weights": np.arange(40) % 3 * (1 + t * X[:, 0]), "nu": 0.43 + t}
        model = getattr(kx, name)(
            kx.RBF(1.5 + t), X, *y, solver=kx.WorkingSet(tol=1e-11), **options
        )
        return jnp.sum(jnp.sin(model(QUERIES))) + model.solution.objective

    both = jax.jit(lambda t: jax.jvp(jax.value_and_grad(total), (t,), (1.0,)))
    (_, slope), (_, curvature) = both(0.0)
    expected = central_difference(lambda t: np.array(both(t)[0]), 0.0)
    assert_close([slope, curvature], expected, rtol=1e-4)


def test_a_small_cotangent():
    small = jax.grad(lambda scale: 1e-20 * svm_score(scale))(1.5)
    assert_close(small * 1e20, jax.grad(svm_score)(1.5), rtol=1e-5)


def test_a_warm_start_at_the_solution():
    model = kx.svm(kx.RBF(1.5), X, LABELS, C=2.0)
    assert kx.svm(kx.RBF(1.5), X, LABELS, C=2.0, init=model).solution.steps == 0
    assert_close(jax.grad(svm_score)(1.5, init=model), jax.grad(svm_score)(1.5), rtol=1e-5)


def test_new_values_compile_nothing():
    gradient = jax.grad(svm_score, (0, 1))
    gradient(1.5, 2.0)
    with reference.compilations() as seen:
        gradient(1.0, 5.0)
    assert seen == []


def test_plain_grad_raises_and_warns_as_an_eager_call_does():
    with pytest.raises(ValueError, match="C must be positive"):
        jax.grad(svm_score, 1)(1.5, -1.0)
    with pytest.warns(kx.ConvergenceWarning, match="ran out of steps"):
        jax.grad(svm_score)(1.5, solver=kx.WorkingSet(max_steps=1))


def test_a_failed_lane_has_a_nan_derivative_and_harms_no_other():
    slopes = jax.vmap(jax.grad(svm_score), (None, 0))(1.5, jnp.array([2.0, -1.0]))
    assert np.isnan(slopes[1])
    assert_close(slopes[0], jax.grad(svm_score)(1.5), rtol=1e-3)


@pytest.mark.parametrize("solver", [kx.Cholesky(), kx.ConjugateGradient()], ids=repr)
@pytest.mark.quick(1)
def test_an_ill_conditioned_ridge_in_float32(solver):
    x = np.linspace(0, 1, 20)[:, None]
    y = np.hstack([np.sin(6 * x), x])

    def expected(reg):
        return np.sum(rbf(x[:1], x, 0.5**0.5) @ reference.ridge(rbf(x, x, 0.5**0.5), y, reg)[0])

    def predicted(reg):
        return kx.ridge(kx.RBF.from_gamma(1.0), x, y, reg=reg, solver=solver)(x[:1]).sum()

    assert_close(jax.grad(predicted)(0.01), central_difference(expected, 0.01, 1e-7), rtol=2e-3)


def test_a_precomputed_matrix(x64):
    K, direction = rbf(X, X), rbf(X, X, 0.5)

    def objective(K):
        return kx.solve(K, LABELS, kx.Hinge(), reg=0.5, solver=kx.WorkingSet(tol=1e-10)).objective

    coef, _ = reference.svm(K, LABELS, 2, fit_intercept=False)
    assert_close(jax.grad(objective)(K), -0.25 * np.outer(coef, coef), atol=1e-7)
    slope = jax.grad(lambda K: kx.solve(K, TARGETS, kx.Squared(), reg=0.1).coef[0])(K)
    expected = central_difference(
        lambda t: reference.ridge(K + t * direction, TARGETS, 0.1)[0][0], 0
    )
    assert_close(np.sum(slope * direction), expected, rtol=1e-6)


def test_a_hard_margin(x64):
    def outputs(lengthscale):
        model = kx.svm(kx.RBF(lengthscale), X, LABELS, C=np.inf, solver=kx.WorkingSet(tol=1e-11))
        return jnp.append(model(QUERIES), model.solution.objective)

    assert_close(jax.jacrev(outputs)(1.0), central_difference(outputs, 1.0), rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "solver"),
    [(kx.Hinge(), None), (kx.SmoothHinge(0.1), kx.Newton()), (kx.Quantile(), kx.SDCA())],
    ids=repr,
)
@pytest.mark.quick(1)
def test_no_free_row_holds_the_intercept(loss, solver):
    def intercept(C):
        x, y = [[0], [1], [3], [4]], [-1, -1, 1, 1]
        options = {"fit_intercept": True, "solver": solver}
        return kx.fit(kx.Linear(), x, y, loss, reg=1 / C, **options).intercept

    # The slope is 6 C, or half of it for the quantile, and the midpoint puts f = 0 at x = 2.
    slope = -6 if isinstance(loss, kx.Quantile) else -12
    assert_close(jax.value_and_grad(intercept)(0.01), [0.01 * slope, slope], rtol=1e-4)


class Scaled(eqx.Module):
    factor: jax.Array

    def __call__(self, x):
        return self.factor * x


def own_class(scale):
    class Own(kx.Kernel):
        def __call__(self, x, z):
            return jnp.exp(-jnp.sum((x - z) ** 2) / (2 * scale**2))

    return Own()


KERNELS = {
    "network": lambda scale: kx.RBF().warp(Scaled(1 / scale)),
    "closure in a warp": lambda scale: kx.RBF().warp(lambda x: x / scale),
    "closure": lambda scale: lambda x, z: jnp.exp(-jnp.sum((x - z) ** 2) / (2 * scale**2)),
    "closure in a class": own_class,
}


@pytest.mark.cross(kernel=KERNELS, inner=["plain", "jit"])
@pytest.mark.quick(1)
def test_parameters_wherever_users_keep_them(kernel, inner):
    def score(scale):
        solver = kx.WorkingSet(tol=1e-5)
        model = kx.svm(KERNELS[kernel](scale), X, LABELS, C=2.0, solver=solver, mode="streamed")
        return model(QUERIES).sum()

    expected = central_difference(numpy_svm_score, 1.5)
    assert_close(jax.grad(WRAPPERS[inner](score))(1.5), expected, rtol=2e-4)


def test_a_loss_that_closes_over_its_parameter_is_refused():
    def fit(width):
        class Own(kx.Loss):
            def __call__(self, y, f):
                return jnp.cosh((f - y) / width)

        return kx.fit(kx.RBF(), X, TARGETS, Own(), reg=1.0).solution.objective

    with pytest.raises(TypeError, match="Make it a field"):
        jax.grad(fit)(1.0)


@pytest.mark.parametrize("kernel", [kx.Linear(), kx.RBF(2.0)], ids=repr)
@pytest.mark.quick(1)
def test_sparse_rows_have_the_derivatives_of_dense_ones(kernel):
    rows = scipy.sparse.random_array((40, 600), density=0.02, rng=0, dtype=np.float32)
    entries = BCOO.from_scipy_sparse(rows)

    def loss(values, form):
        table = form(BCOO((values, entries.indices), shape=rows.shape))
        return jnp.sum(kx.logistic(kernel, table, LABELS, reg=0.5, mode="auto").coef ** 2)

    sparse, dense = (
        jax.jit(jax.grad(loss), static_argnums=1)(entries.data, form)
        for form in (lambda table: table, BCOO.todense)
    )
    assert_close(sparse, dense, atol=2e-3 * np.abs(dense).max())


@pytest.mark.parametrize("floats", [2**25, 3 * 8**2], ids=["whole factor", "partial factor"])
@pytest.mark.quick(1)
def test_more_free_rows_than_one_tile(floats, tune):
    tune(factor_tile=8, factor_floats=floats)
    options = {"solver": kx.WorkingSet(tol=1e-5), "mode": "streamed"}
    expected = central_difference(numpy_svm_score, 1.5)
    for derivative in (jax.grad, jax.jacfwd):
        assert_close(derivative(svm_score)(1.5, **options), expected, rtol=2e-4)


def test_a_true_kink_gives_nan_and_the_diagnostics_say_why():
    def fit(shift):
        x = jnp.array([[0.0], [0.0], [2.0]]).at[0, 0].add(shift)
        start = jnp.array([-0.25, -0.25, 0.5])
        return kx.svm(kx.Linear(), x, [-1, -1, 1], C=10, init=start)

    assert np.isnan(jax.jacfwd(lambda shift: fit(shift).intercept)(0.0))
    assert kx.gradient_diagnostics(fit(0.0), [1, 0, 0]).residual > 0.1
    assert kx.gradient_diagnostics(fit(0.0), [1, 1, 0]).residual < 1e-5


def test_the_diagnostics_find_the_rows_near_a_kink():
    x, y = [[0], [2], [2.0005], [3]], [-1, 1, 1, 1]
    model = kx.svm(kx.Linear(), x, y, C=10, solver=kx.WorkingSet(tol=1e-6))
    cotangent = jax.grad(lambda model: model([[1.0]]).sum(), allow_int=True)(model)
    report = kx.gradient_diagnostics(model, cotangent)
    assert report.free.tolist() == [True, True, False, False]
    assert report.near_kink.tolist() == [False, False, True, False]
    assert report.residual < 1e-5
    with pytest.raises(ValueError, match="cotangent has shape"):
        kx.gradient_diagnostics(model, [1.0])
    with pytest.raises(TypeError, match="compact"):
        kx.gradient_diagnostics(model.compact(), model.coef)


@pytest.mark.parametrize("loss", [kx.Hinge(), kx.Squared()], ids=repr)
@pytest.mark.quick(1)
def test_the_backward_pass_stores_no_square_matrix(loss):
    def gradient(X, y, scale, max_steps):
        solver = kx.WorkingSet if loss.takes_labels else kx.ConjugateGradient
        options = {"solver": solver(max_steps=max_steps.astype(int)), "mode": "streamed"}

        def score(X, scale):
            return kx.fit(kx.RBF(scale), X, y, loss, reg=1.0, **options)(X).sum()

        return jax.grad(score, (0, 1))(X, scale)

    rows = 50_000
    assert reference.temporary_bytes(gradient, (rows, 10), (rows,), (), ()) < rows**2 * 4 / 10


@pytest.mark.parametrize("name", ["ijcnn1", "a9a", "phishing", "protein", "abalone", "kin40k"])
@pytest.mark.parametrize("is_smooth", [True, False])
def test_float32_at_the_default_tolerance_on_real_tables(name, is_smooth, data_folder):
    from benchmarks import data as sets

    data = sets.load(data_folder, name).head(3000).standardised()
    is_labelled = data.y.dtype.kind == "i"
    data = data if is_labelled else data.with_standard_targets()
    judge = kx.Logistic() if is_labelled else kx.Squared()
    start = np.log([data.X.shape[1] ** 0.5, 0.3])

    def gradient(loss, dtype, solver):
        def error(logs):
            kernel, options = kx.RBF(jnp.exp(logs[0])), {"fit_intercept": True, "solver": solver}
            model = kx.fit(
                kernel, data.X.astype(dtype), data.y, loss, reg=jnp.exp(logs[1]), **options
            )
            return judge(data.y_test[:1000], model(data.X_test[:1000].astype(dtype))).mean()

        return np.asarray(jax.grad(error)(start.astype(dtype)))

    loss = judge if is_smooth else kx.Hinge() if is_labelled else kx.EpsilonInsensitive(0.1)
    with jax.enable_x64():
        exact = gradient(loss, np.float64, None if is_smooth else kx.WorkingSet(tol=1e-7))
    error = np.linalg.norm(gradient(loss, np.float32, None) - exact) / np.linalg.norm(exact)
    assert error < 0.01


def test_a_wrong_weight_is_named_under_grad():
    def total(weights):
        return kx.ridge(kx.RBF(), X, LABELS, reg=1.0, weights=weights).coef.sum()

    with pytest.raises(ValueError, match="weights must be"):
        jax.grad(total)(-np.ones(len(X)))
