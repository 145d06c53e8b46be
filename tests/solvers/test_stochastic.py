"""Rates, keys, warm starts, transformations and hard inputs of the solvers that stop on the gap."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from kernax._problem.arguments import make_problem
from kernax._runtime import programs
from kernax._solvers.choice import choose_solver
from kernax._solvers.newton.multipliers import Multipliers
from kernax._solvers.stochastic import sdca
from tests import reference
from tests.losses.catalogue import optimum
from tests.reference import assert_close, labels, rbf, table, targets

X = table() / 2
Y, ONES = labels(table()), np.ones(60)
VARIANCE_REDUCED = [kx.SDCA, kx.SAG, kx.SAGA]
ALL = [*VARIANCE_REDUCED, kx.SGD, kx.CoordinateDescent, kx.Newton]


def history(solver, loss, passes):
    with pytest.warns(kx.ConvergenceWarning):
        solution = kx.fit(
            kx.Linear(), X, Y, loss, reg=0.1, solver=solver(tol=0, max_steps=passes, history=True)
        ).solution
    objectives, gaps = np.array(solution.history)
    assert (objectives[solution.steps], gaps[solution.steps]) == (solution.objective, solution.gap)
    assert np.all(np.isnan(gaps[solution.steps + 1 :]))
    return objectives[: solution.steps + 1], gaps[: solution.steps + 1]


@pytest.mark.parametrize("solver", VARIANCE_REDUCED)
@pytest.mark.quick(1)
def test_the_rate_is_linear_on_a_smooth_loss(solver, x64):
    objectives, gaps = history(solver, kx.Logistic(), 300)
    assert_close(objectives[0], 60 * np.log(2))
    assert np.all(objectives - optimum("logistic", X @ X.T, Y, 0.1, ONES, False)[0] <= gaps + 1e-9)
    # Under a power law, the last three digits would take a thousand times as long as these.
    a, b, c, d = (np.argmax(gaps < 10.0**-digits) for digits in (1, 4, 7, 10))
    assert 0 < a < b < c < d
    assert d - c <= 2 * (b - a)


def test_the_rate_on_the_hinge_is_at_least_one_over_the_passes(x64):
    _, gaps = history(kx.SDCA, kx.Hinge(), 300)
    scaled = np.minimum.accumulate(gaps) * np.arange(len(gaps))
    assert np.max(scaled[10:]) <= np.max(scaled[:10])


@pytest.mark.parametrize("solver", ALL)
@pytest.mark.quick(1)
def test_keys_warm_starts_jit_and_vmap(solver):
    def fit(reg=2.0, **options):
        return kx.logistic(kx.Linear(), X, Y, reg=reg, solver=solver(), **options).solution

    keys = jax.random.split(jax.random.key(1), 3)
    first, again, other = fit(key=keys[0]), fit(key=keys[0]), fit(key=keys[1])
    assert np.array_equal(first.primal_weights, again.primal_weights)
    assert solver is kx.Newton or not np.array_equal(first.primal_weights, other.primal_weights)
    assert fit(init=first, key=keys[0]).steps == 0

    lanes = jax.jit(jax.vmap(lambda reg, key: fit(reg, key=key)))(jnp.array([2.0, 0.1, -1]), keys)
    assert lanes.status.tolist() == [0, 0, kx.Status.INVALID_INPUT]
    assert_close(lanes.primal_weights[0], first.primal_weights, atol=1e-4)
    best = optimum("logistic", X @ X.T, Y, 0.1, ONES, True)[0]
    for solution in (jax.tree.map(lambda a: a[1], lanes), fit(0.1, init=first, key=keys[0])):
        assert -1e-5 <= solution.objective - best <= solution.gap + 1e-5


@pytest.mark.cross(solver=[kx.SAG, kx.SAGA], batch_size=[7, 1000])
@pytest.mark.quick(1)
def test_mini_batches(solver, batch_size):
    weights = reference.uneven_weights(60)
    solver = solver(tol=1e-6, batch_size=batch_size)
    model = kx.logistic(kx.Linear(), X, Y, reg=0.5, weights=weights, solver=solver)
    _, coef, intercept = optimum("logistic", X @ X.T, Y, 0.5, weights, True)
    assert_close(model(X), X @ X.T @ coef + intercept, atol=1e-2)


@pytest.mark.parametrize("solver", VARIANCE_REDUCED)
@pytest.mark.quick(1)
def test_rows_that_are_rare_or_heavy(solver):
    fit = functools.partial(kx.ridge, kx.Linear(), reg=1, solver=solver(tol=1e-6))
    for seed in range(100):
        key = jax.random.key(seed)
        rare = fit([[0], [0], [0], [2]], [0, 0, 0, 4], key=key)
        heavy = fit([[1], [2], [3], [0]], [1, 3, 2, 0], weights=[1, 1, 5, 1], key=key)
        assert_close([rare.primal_weights[0], heavy.primal_weights[0]], [1.6, 0.72549], atol=2e-3)


def test_the_intercept_of_sdca_is_exact():
    def fit(rows, y, C):
        return kx.svm(kx.Linear(), rows, y, C=C, solver=kx.SDCA(tol=1e-6))

    rows = np.array([[0], [1], [3], [4]])
    assert_close(fit(rows, [-1, -1, 1, 1], 0.01).intercept, -0.12, atol=1e-4)
    assert_close(fit(rows + 2000, [-1, -1, 1, 1], 10)(rows + 2000), [-2, -1, 1, 2], atol=1e-3)
    assert_close(fit(rows, [-1, 1, 1, 1], 1e-6).intercept, 1, atol=1e-4)
    with pytest.warns(kx.ConvergenceWarning, match="scaling"):
        fit(np.arange(4)[:, None] * 1e4, [-1, 1, -1, 1], 1)


@pytest.mark.parametrize("solver", [kx.SDCA, kx.SAGA, kx.Newton])
@pytest.mark.quick(1)
@pytest.mark.usefixtures("x32")
def test_targets_of_any_size_and_an_unreachable_tolerance(solver):
    y, K = targets(X), rbf(X, X)
    coef, intercept = reference.ridge(K, y, 0.5, fit_intercept=True)
    solve = functools.partial(kx.solve, loss=kx.Squared(), reg=0.5, fit_intercept=True)
    for unit, shift in [(1e-6, 0), (1e6, 0), (1, 1e3)]:
        solution = solve(K, unit * y + shift, solver=solver(tol=1e-6))
        f = K @ solution.coef + solution.intercept
        assert_close((f - shift) / unit, K @ coef + intercept, atol=5e-3)
    assert solve(K, 0 * y, solver=solver(tol=1e-6)).steps == 0
    with pytest.warns(kx.ConvergenceWarning, match="stalled"):
        assert solve(K, y, solver=solver(tol=0)).steps < 500

    indefinite = np.tanh(8 * X @ X.T + 1)
    with pytest.warns(kx.ConvergenceWarning, match="negative curvature"):
        assert np.isinf(solve(indefinite, y, reg=100.0, solver=solver(tol=1e-4)).gap)


def test_a_step_that_diverges_is_undone():
    class Poisson(kx.Loss):
        def __call__(self, y, f):
            return jnp.exp(f) - y * f

    from sklearn.linear_model import PoissonRegressor

    counts = np.random.default_rng(0).poisson(np.exp(2 + 2 * X[:, 0]))
    peer = PoissonRegressor(alpha=1 / 60, fit_intercept=False, tol=1e-10).fit(X, counts)
    for solver in (None, kx.SAGA(tol=1e-7)):
        model = kx.fit(kx.Linear(), X, counts, Poisson(), reg=1, solver=solver)
        assert_close(model.primal_weights, peer.coef_, atol=5e-3)


@pytest.mark.parametrize(("rows", "features"), [(6000, 8), (300, 1500)])
@pytest.mark.quick(1)
def test_logistic_matches_scikit_learn(rows, features):
    from sklearn.linear_model import LogisticRegression

    table_ = table(rows, features) * np.logspace(-1, 1, features) / features**0.5
    y = labels(table_[:, ::-1])
    peer = LogisticRegression(C=10, solver="newton-cg", tol=1e-10).fit(table_, y)
    model = kx.logistic(kx.Linear(), table_, y, reg=0.1)
    assert_close(model(table_), peer.decision_function(table_), atol=1e-2)
    assert model.solution.steps < 15


def test_newton_past_the_rank_of_its_preconditioner():
    rows = table(700, 8)
    y, K = labels(rows), rbf(rows, rows, 1.5)
    model = kx.logistic(kx.RBF(1.5), rows, y, reg=1e-2, mode="streamed")
    f = K @ np.float64(model.coef) + model.intercept
    assert_close(1e-2 * model.coef, y / (1 + np.exp(y * f)), atol=1e-3)
    assert abs(model.coef.sum()) < 1e-2


@pytest.mark.parametrize(
    ("kernel", "rows", "loss", "reg", "expected"),
    [
        (kx.RBF(), 60, kx.Logistic(), 1, kx.Newton),
        (kx.RBF(), 60, kx.Huber(), 1, kx.WorkingSet),
        (kx.Linear(), 60, kx.Hinge(), 1, kx.WorkingSet),
        (kx.Linear(), 5000, kx.Hinge(), 1, kx.SDCA),
        (kx.Linear(), 5000, kx.Hinge(), 0.01, Multipliers),
        (kx.Linear(), 5000, kx.Hinge(), 0, kx.WorkingSet),
        (kx.Linear(), 5000, kx.Logistic(), 1, kx.SDCA),
        (kx.Linear(), 5000, kx.Logistic(), 0.01, kx.Newton),
        (kx.Linear(), 5000, kx.Huber(), 10, kx.Newton),
    ],
)
def test_the_default_solver(kernel, rows, loss, reg, expected):
    data = table(rows, 256) / 16
    problem = make_problem(kx.gram_operator(kernel, data), labels(data), loss, reg, None, True)
    assert type(choose_solver(problem, None, reg)) is expected


def test_momentum_spares_sdca_most_passes_of_a_stiff_problem(monkeypatch):
    def fit():
        programs._kept.clear()
        return kx.logistic(kx.Linear(), X, Y, reg=1e-3, solver=kx.SDCA(tol=1e-5)).solution

    quick = fit()
    monkeypatch.setattr(sdca, "_MOST_MOMENTUM", 0)
    assert 2 * quick.steps < fit().steps
    programs._kept.clear()
    least = optimum("logistic", X @ X.T, Y, 1e-3, ONES, True)[0]
    assert quick.objective == pytest.approx(least, rel=2e-5)


@pytest.mark.parametrize("solver", [kx.SDCA, kx.SAGA])
@pytest.mark.quick(1)
def test_a_kernel_fit_stores_no_matrix(solver):
    def fit(X, y):
        return kx.logistic(kx.RBF(), X, y, reg=1.0, solver=solver()).coef

    assert reference.temporary_bytes(fit, (200_000, 3), (200_000,)) < 2**30


def test_wide_sparse_rows_stay_sparse():
    rows = scipy.sparse.random_array((300, 3_000_000), density=1e-5, rng=0, format="csr")
    y, K = np.resize([1.0, -1.0], 300), (rows @ rows.T).toarray()
    coef, intercept = reference.svm(K, y, 1)
    model = kx.svm(kx.Linear(), rows, y, solver=kx.SDCA(tol=1e-5))
    assert_close(model(rows), K @ coef + intercept, atol=1e-2)


class Cauchy(kx.Loss):
    def __call__(self, y, f):
        return jnp.log1p((f - y) ** 2)


class Summed(kx.Loss):
    def __call__(self, y, f):
        return jnp.sum((f - y) ** 2)


@pytest.mark.parametrize(
    ("loss", "options", "error", "message"),
    [
        (kx.Hinge(), {"solver": kx.SAG()}, TypeError, "SmoothHinge.*SDCA"),
        (kx.Quantile(), {"solver": kx.SAGA()}, TypeError, "SAGA needs a smooth loss"),
        (kx.Hinge(), {"solver": kx.Newton()}, TypeError, "smooth loss"),
        (kx.Logistic(), {"solver": kx.WorkingSet()}, TypeError, "Use kx.SDCA"),
        (kx.Logistic(), {"solver": kx.CoordinateDescent()}, TypeError, "with features"),
        (kx.Hinge(), {"solver": kx.SDCA(), "reg": 0}, ValueError, "hard margin, use kx.WorkingSet"),
        (kx.Squared(), {"solver": kx.SDCA(), "y": X}, ValueError, r"shape \(60, 5\).*vmap"),
        (kx.Logistic(), {"y": (Y + 1) / 2}, ValueError, r"labels -1 and \+1"),
        (Cauchy(), {}, ValueError, "not convex"),
        (Summed(), {}, ValueError, "a value for each score"),
    ],
)
def test_refusals(loss, options, error, message):
    with pytest.raises(error, match=message):
        kx.fit(kx.RBF(), X, loss=loss, **{"y": Y, "reg": 1} | options)


def test_wrong_solver_arguments():
    with pytest.raises(ValueError, match="batch_size"):
        kx.SAG(batch_size=0)
    with pytest.raises(TypeError, match="history must be"):
        kx.SDCA(history=10)
