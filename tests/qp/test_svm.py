import jax
import numpy as np
import pytest
from sklearn.svm import SVC, SVR

import kernax as kx
from tests.reference import assert_close, rbf

rng = np.random.default_rng(0)
X = rng.standard_normal((24, 2))
y = np.where(X[:, 0] + 0.6 * rng.standard_normal(24) > 0, 1, -1)
K = rbf(X, X, 1.0)


def test_primal_dual_and_fit_give_one_classifier(x64):
    peer = SVC(C=2, gamma=0.5, tol=1e-9).fit(X, y).decision_function(X)
    primal = kx.qp.solve(**kx.qp.soft_margin_svm(kx.RBF(), X, y, C=2))
    dual = kx.qp.solve(**kx.qp.dual_svm(kx.RBF(), X, y, C=2))
    model = kx.svm(kx.RBF(), X, y, C=2, solver=kx.WorkingSet(tol=1e-9))
    for scores in (K @ primal.x[:24] + primal.x[24], K @ dual.x + dual.eq_multipliers[0], model(X)):
        assert_close(scores, peer, atol=1e-5)
    assert_close(model.slacks(X, y), primal.x[25:], atol=1e-5)
    assert model.margin() == pytest.approx(float(dual.x @ K @ dual.x) ** -0.5, rel=1e-6)
    assert primal.objective == pytest.approx(-float(dual.objective), rel=1e-7)


def test_hard_margin():
    rows, labels = [[0, 0], [-1, 5], [3, 4], [9, 9]], [-1, -1, 1, 1]
    found = kx.qp.solve(**kx.qp.hard_margin_svm(kx.Linear(), rows, labels))
    peer = SVC(kernel="linear", C=1e6, tol=1e-9).fit(rows, labels)
    assert_close(found.x, [*peer.coef_[0], *peer.intercept_], atol=1e-4)
    with pytest.raises(kx.SolveError, match="infeasible"):
        kx.qp.solve(**kx.qp.hard_margin_svm(kx.Linear(), [[0, 0], [1, 1], [0, 1], [1, 0]], labels))


@pytest.mark.cross(
    solver=["InteriorPoint", "PrimalDual", "ConjugateGradient", "Ellipsoid"],
    task=["svm", "svr"],
    elsewhere=[("solver", "task")],
)
@pytest.mark.quick(1)
def test_a_fit_takes_a_solver_of_programs(solver, task):
    peer = (SVC if task == "svm" else SVR)(C=2, gamma=0.5, tol=1e-9).fit(X, y)
    model = getattr(kx, task)(kx.RBF(), X, y, C=2, solver=getattr(kx.qp, solver)())
    expected = peer.decision_function(X) if task == "svm" else peer.predict(X)
    assert_close(model(X), expected, atol=3e-3)
    assert model.support.tolist() == sorted(peer.support_)


def test_such_a_fit_reports_and_differentiates():
    solver = kx.qp.InteriorPoint()
    with pytest.raises(kx.SolveError, match="no hard margin"):
        kx.svm(kx.RBF(), np.repeat(X[:12], 2, 0), np.tile([1, -1], 12), C=np.inf, solver=solver)

    def exact(C):
        return SVC(C=C, gamma=0.5, tol=1e-12).fit(X, y).decision_function(X[:1] + 1)[0]

    found = jax.grad(lambda C: kx.svm(kx.RBF(), X, y, C=C, solver=solver)(X[:1] + 1)[0])(2.0)
    assert found == pytest.approx((exact(2.001) - exact(1.999)) / 0.002, rel=1e-2)


def soft_margin(C):
    rows = np.random.default_rng(1).standard_normal((100, 2))
    labels = np.where(rows[:, 0] + 0.5 * np.sin(40 * rows[:, 1]) > 0, 1, -1)
    peer = SVC(kernel="linear", C=C, tol=1e-9).fit(rows, labels)
    program = kx.qp.soft_margin_svm(kx.Linear(), rows, labels, C=C)
    return program, [*peer.coef_[0], *peer.intercept_]


@pytest.mark.parametrize("C", [0.1, 100])
@pytest.mark.quick(1)
def test_slacks_that_cost_much_and_have_no_curvature(C, x32):
    program, expected = soft_margin(C)
    assert_close(kx.qp.solve(**program).x[:3], expected, atol=2e-3)


@pytest.mark.parametrize("C", [0.1, 100, 1e4])
@pytest.mark.quick(1)
def test_slacks_in_disguise_are_right_or_flagged(C, x32):
    (Q, c, A, b), expected = soft_margin(C)[0].values(), soft_margin(C)[1]
    mix = np.eye(103)
    mix[3:, 3:] = np.linalg.qr(np.random.default_rng(2).standard_normal((100, 100)))[0]
    found = jax.jit(kx.qp.solve)(Q, mix.T @ c, A @ mix, b)
    assert found.converged or C > 0.1
    if found.converged or not np.isnan(found.x).all():
        assert_close(found.x[:3], expected, atol=2e-2)
    with jax.enable_x64():  # here nothing excuses a flag
        found = jax.jit(kx.qp.solve)(*map(np.float64, (Q, mix.T @ c, A @ mix, b)))
        assert found.converged
        assert_close(found.x[:3], expected, atol=2e-2)
