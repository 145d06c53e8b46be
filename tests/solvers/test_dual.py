import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from sklearn.svm import SVC

import kernax as kx
from tests import reference
from tests.reference import assert_close, labels, rbf, table, targets, uneven_weights

SOLVERS = {
    "gradient": kx.ProjectedGradient,
    "one block": kx.WorkingSet,
    "blocks": functools.partial(kx.WorkingSet, block_size=16),
}
both_solvers = pytest.mark.parametrize(
    "solver", [kx.ProjectedGradient(), kx.WorkingSet()], ids=repr
)
X, QUERIES = table(), table(9, seed=7)
X[1] = X[0]


@pytest.mark.cross(
    solver=SOLVERS,
    loss=["hinge", "tube", "squared"],
    mode=["dense", "streamed", "factored"],
    fit_intercept=[True, False],
    weighted=[True, False],
)
@pytest.mark.quick(5)
def test_matches_an_independent_solution(solver, loss, mode, fit_intercept, weighted, x64):
    if mode == "factored":
        kernel, K, across = kx.Linear(), X @ X.T, QUERIES @ X.T
    else:  # a diagonal that is not constant
        kernel = kx.RBF(2.0) + 0.1 * kx.Linear()
        K, across = (rbf(A, X, 2.0) + 0.1 * A @ X.T for A in (X, QUERIES))
    weights = uneven_weights(60) if weighted else np.ones(60)
    y = labels(X) if loss == "hinge" else targets(X)
    loss, (coef, intercept) = {
        "hinge": lambda: (kx.Hinge(), reference.svm(K, y, 2, weights, fit_intercept)),
        "tube": lambda: (
            kx.EpsilonInsensitive(0.2),
            reference.svr(K, y, 2, 0.2, weights, fit_intercept),
        ),
        "squared": lambda: (kx.Squared(), reference.ridge(K, y, 0.5, weights, fit_intercept)),
    }[loss]()
    options = {"fit_intercept": fit_intercept, "mode": mode, "solver": SOLVERS[solver](tol=1e-9)}
    model = kx.fit(kernel, X, y, loss, reg=0.5, weights=weights, **options)
    assert_close(model(QUERIES), across @ coef + intercept, atol=1e-6)
    objective = weights @ loss(y, K @ coef + intercept) + 0.25 * coef @ K @ coef
    assert_close(model.solution.objective, objective, rtol=1e-7)
    assert model.solution.gap < 1e-6
    assert np.all(model.coef[weights == 0] == 0)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.quick(1)
def test_two_groups_with_prescribed_sums(solver, x64):
    """The nu-SVC dual: no linear term, and each class's coefficients sum to a given total."""
    y, K, totals = labels(X), rbf(X, X, 2.0), np.array([9.5, -9.5])
    plain = SOLVERS[solver](tol=1e-9)

    class Nu(type(plain)):
        def prepare(self, problem):
            dual = super().prepare(problem)
            group = (problem.y < 0)[None].astype(jnp.int32)
            return dataclasses.replace(
                dual, target=0 * dual.target, group=group, totals=jnp.asarray(totals)
            )

    nu = Nu(tol=1e-9, **({"block_size": 16} if solver == "blocks" else {}))
    coef = kx.solve(K, y, kx.Hinge(), reg=1.0, solver=nu).coef
    rows = np.stack([y > 0, y < 0]).astype(float)
    expected, _ = reference.box_qp(K, 0 * y, np.minimum(y, 0), np.maximum(y, 0), rows, totals)
    assert_close(rows @ coef, totals, atol=1e-9)
    assert_close(K @ coef, K @ expected, atol=1e-6)


def test_many_blocks_on_wide_sparse_rows():
    dense = table(300, 600) * (table(300, 600, seed=1) > 2.2)
    y, K = np.sign(dense @ table(600, 1, seed=2)[:, 0] + 1e-9), rbf(dense, dense, 3.0)
    sparse, solver = scipy.sparse.csr_array(dense), kx.WorkingSet(block_size=32)
    model = kx.svm(kx.RBF(3.0), sparse, y, solver=solver).compact()
    coef, intercept = reference.svm(K, y, 1)
    assert_close(model(sparse), K @ coef + intercept, atol=3e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.quick(1)
def test_the_gap_bounds_the_error_after_an_early_stop(solver):
    y, K = labels(X), rbf(X, X, 2.0)
    coef, intercept = reference.svm(K, y, 10)
    best = np.maximum(1 - y * (K @ coef + intercept), 0).sum() + 0.05 * coef @ K @ coef
    with pytest.warns(kx.ConvergenceWarning, match="ran out of steps.*after 1 steps"):
        early = kx.svm(kx.RBF(2.0), X, y, C=10, solver=SOLVERS[solver](max_steps=1)).solution
    coef = np.float64(early.coef)
    value = np.maximum(1 - y * (K @ coef + early.intercept), 0).sum() + 0.05 * coef @ K @ coef
    assert early.status == kx.Status.MAX_STEPS
    assert_close(early.objective, value, rtol=1e-5)
    assert_close(early.objective - early.gap, 0.1 * (y @ coef - coef @ K @ coef / 2), atol=1e-4)
    assert 1e-3 < value - best <= early.gap


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.quick(1)
def test_warm_starts(solver):
    y, K = labels(X), rbf(X, X, 2.0)
    fit = functools.partial(kx.svm, kx.RBF(2.0), X, y, solver=SOLVERS[solver]())
    cold = fit(C=10)
    assert fit(C=10, init=cold.solution).solution.steps == 0
    coef, intercept = reference.svm(K, y, 1)
    for infeasible in (cold.coef, 100 * table(60, 1)[:, 0], np.ones(60)):
        warm = fit(C=1, init=infeasible)
        assert_close(warm(X), K @ coef + intercept, atol=3e-3)
        assert abs(warm.coef.sum()) < 1e-4


@both_solvers
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.quick(1)
def test_hard_margin(solver, fit_intercept):
    fit = functools.partial(kx.svm, C=np.inf, fit_intercept=fit_intercept, solver=solver)
    y = np.sign(X[:, 0] + X[:, 1])
    model = fit(kx.Linear(), X, y)
    coef, intercept = reference.svm(X @ X.T, y, 1e4, fit_intercept=fit_intercept)
    assert_close(model(X), X @ X.T @ coef + intercept, rtol=3e-3, atol=2e-2)
    assert_close(model.solution.objective, coef @ X @ X.T @ coef / 2, rtol=3e-3)

    for inseparable in (labels(X, seed=3), np.append(-y[0], y[1:])):
        with pytest.raises(kx.SolveError, match="finite C") as caught:
            fit(kx.Linear(), X, inseparable)
        assert caught.value.status == kx.Status.INFEASIBLE


@both_solvers
@pytest.mark.quick(1)
def test_twins_of_opposite_classes_have_no_hard_margin(solver, x64):
    y = np.append([1, -1], labels(X)[2:])
    for kernel in (kx.RBF(), kx.Linear()):
        with pytest.raises(kx.SolveError, match="cannot be separated"):
            kx.svm(kernel, X, y, C=np.inf, solver=solver)


@both_solvers
@pytest.mark.quick(1)
def test_no_free_support_vector(solver):
    model = kx.svm(kx.Linear(), [[0], [1], [3], [4]], [-1, -1, 1, 1], C=0.01, solver=solver)
    assert_close(model.intercept, -0.12, atol=1e-6)


@pytest.mark.usefixtures("x32")
def test_large_coefficients_that_cancel_do_not_stall_a_streamed_fit():
    rng = np.random.default_rng(0)
    rows = rng.random((3000, 40)) < 0.2
    y = np.where(rows[:, :8].sum(1) + rng.standard_normal(3000) > 1.6, 1, -1)
    model = kx.svm(kx.RBF.from_gamma(0.003), rows, y, C=100, mode="streamed")
    expected = SVC(C=100, gamma=0.003, tol=1e-5).fit(rows, y).decision_function(rows[:200])
    assert_close(model(rows[:200]), expected, atol=1e-2)


@both_solvers
@pytest.mark.quick(1)
def test_a_badly_scaled_diagonal(solver):
    model = kx.svm(
        kx.Linear(), np.diag([1000, 1]), [1, 1], C=10, fit_intercept=False, solver=solver
    )
    assert_close(model.coef, [1e-6, 1], rtol=2e-3)


@both_solvers
@pytest.mark.usefixtures("only_float32")
@pytest.mark.quick(1)
def test_unscaled_features_warn(solver):
    with pytest.warns(kx.ConvergenceWarning, match="scaling"):
        kx.svm(kx.Linear(), np.arange(4)[:, None] * 1e4, [-1, 1, -1, 1], solver=solver)


@both_solvers
@pytest.mark.quick(1)
@pytest.mark.usefixtures("only_float32")
def test_a_huge_c_warns_in_float32_and_is_right_in_float64(solver):
    rows, y = np.arange(4.0)[:, None], [1, -1, -1, 1]
    with pytest.warns(kx.ConvergenceWarning, match="float64"):
        kx.svm(kx.RBF.from_gamma(1e-4), rows, y, C=1e7, solver=solver)
    with jax.enable_x64():
        model = kx.svm(kx.RBF.from_gamma(1e-4), rows, y, C=1e7, solver=solver)
        assert_close(model(rows), y, atol=2e-3)


@both_solvers
@pytest.mark.usefixtures("x32")
@pytest.mark.quick(1)
def test_overflow_is_a_breakdown(solver):
    with pytest.raises(kx.SolveError, match=r"overflowed.*scaling"):
        kx.svm(kx.Polynomial(8), [[300], [-200]], [1, -1], solver=solver)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.quick(1)
def test_an_unreachable_tolerance_stalls_promptly(solver):
    def solution(C, tol):
        return kx.svm(kx.RBF(2.0), X, labels(X), C=C, solver=SOLVERS[solver](tol=tol)).solution

    # A record that rounding sets by chance restarts the wait, so one fit says little.
    with pytest.warns(kx.ConvergenceWarning, match="stalled.*float64"):
        stalled = [solution(C, 0) for C in (8, 9, 10, 11, 12)]
    assert all(own.status == kx.Status.STALLED and own.error < 1e-5 for own in stalled)
    # Two audits each wait out the solver's patience, and a share of the steps so far.
    most = 3 * solution(10, 1e-5).steps + 5 * SOLVERS[solver]()._patience
    assert np.median([own.steps for own in stalled]) < most


@both_solvers
def test_an_indefinite_kernel_voids_the_gap(solver):
    with pytest.warns(kx.ConvergenceWarning, match="negative curvature"):
        model = kx.svm(kx.Sigmoid(scale=2.0, offset=1.0), X, labels(X), solver=solver)
    assert np.isinf(model.solution.gap)
    assert np.all(np.isfinite(model(X)))


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_targets_of_any_size(unit):
    K = rbf(X, X, 2.0)
    coef, intercept = reference.svr(K, targets(X), 1, 0.1)
    model = kx.svr(kx.RBF(2.0), X, unit * targets(X), C=unit, epsilon=0.1 * unit)
    assert_close(model(X) / unit, K @ coef + intercept, atol=1e-2)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.quick(1)
def test_one_failed_lane_harms_no_other(solver):
    y, K = np.append([1, -1], labels(X)[2:]), rbf(X, X, 2.0)

    def fit(C, shift):
        return kx.svm(kx.RBF(2.0), X + shift, y, C=C, solver=SOLVERS[solver]())

    models = jax.jit(jax.vmap(fit))(
        jnp.array([0.5, -1, np.inf, 1, 5]), jnp.array([0, 0, 0, np.nan, 0])
    )
    names = [kx.Status(status).name for status in models.solution.status.tolist()]
    assert names == ["CONVERGED", "INVALID_INPUT", "INFEASIBLE", "INVALID_INPUT", "CONVERGED"]
    scores = jax.vmap(lambda model: model(X))(models)
    assert np.all(np.isnan(scores[1:4]))
    for lane, C in [(0, 0.5), (4, 5)]:
        coef, intercept = reference.svm(K, y, C)
        assert_close(scores[lane], K @ coef + intercept, atol=3e-3)


def test_a_large_fit_stores_no_matrix():
    def fit(X, y):
        return kx.svm(kx.RBF(), X, y).coef

    assert reference.temporary_bytes(fit, (200_000, 3), (200_000,)) < 2**30


@both_solvers
def test_one_large_row_hides_no_hard_margin(solver):
    rows, y = X.copy(), np.sign(X[:, 0] + X[:, 1])
    rows[5] = y[5] * np.array([1e3, 1e3, 0, 0, 0])
    model = kx.svm(kx.Linear(), rows, y, C=np.inf, fit_intercept=False, solver=solver)
    assert_close(np.min(y * model(rows)), 1, atol=2e-3)
    rows[5] = 0
    with pytest.raises(kx.SolveError, match="cannot be separated"):
        kx.svm(kx.Linear(), rows, y, C=np.inf, fit_intercept=False, solver=solver)


@both_solvers
def test_an_intercept_absorbs_a_column_of_years(solver):
    y, dated = labels(X), X + np.array([2000, 0, 0, 0, 0])
    coef, intercept = reference.svm(X @ X.T, y, 1)
    model = kx.svm(kx.Linear(), dated, y, solver=solver)
    assert_close(model(dated), X @ X.T @ coef + intercept, atol=1e-2)


@pytest.mark.filterwarnings("ignore::kernax.ConvergenceWarning")
def test_a_row_of_enormous_norm_does_not_round_away_the_others():
    rows = np.float32(table(200, 6))
    y = labels(rows)
    rows[1] = 1e8
    model = kx.svm(kx.Polynomial(5), rows, y)
    assert np.mean(model(rows[2:]) * y[2:] > 0) > 0.98
