import functools

import jax
import numpy as np
import pytest

import kernax as kx
from tests.losses.catalogue import LOSSES, objective, optimum, targets_for
from tests.reference import assert_close, labels, rbf, table, uneven_weights

X, WEIGHTS = table(), uneven_weights(60)
K = rbf(X, X, 2.0)


@pytest.mark.cross(name=LOSSES, fit_intercept=[True, False])
@pytest.mark.quick(6)
def test_weak_and_strong_duality(name, fit_intercept, x64):
    y, loss = targets_for(name, X), LOSSES[name].make()
    best, best_coef, best_intercept = optimum(name, K, y, 0.5, WEIGHTS, fit_intercept)

    @jax.jit
    def values(coef, intercept):
        problem, options = (K, y, loss, coef), {"reg": 0.5, "weights": WEIGHTS}
        return (
            kx.primal_value(*problem, **options, intercept=intercept),
            kx.dual_value(*problem, **options, fit_intercept=fit_intercept),
            kx.duality_gap(*problem, **options, fit_intercept=fit_intercept, intercept=intercept),
        )

    for seed in range(12):
        noise = table(61, 1, seed)[:, 0] / 3**seed
        coef, intercept = best_coef + noise[1:], best_intercept + noise[0] * fit_intercept
        primal, dual, gap = values(coef, intercept)
        assert_close(primal, objective(name, K, y, coef, intercept, 0.5, WEIGHTS), rtol=1e-9)
        assert -np.inf < dual <= best + 1e-9
        assert_close(gap, primal - dual, atol=1e-9 * primal)
    assert_close(values(best_coef, best_intercept), [best, best, 0], atol=1e-6)


@pytest.mark.parametrize("solver", [kx.WorkingSet, kx.SDCA, kx.SAGA])
@pytest.mark.parametrize("kernel", [kx.Linear(), kx.RBF(2.0)], ids=repr)
@pytest.mark.quick(1)
def test_a_solver_reports_these_values(solver, kernel, x64):
    y, loss, gram = labels(X), kx.SquaredHinge(), kx.gram_operator(kernel, X)
    options = {"reg": 0.5, "fit_intercept": True}
    with pytest.warns(kx.ConvergenceWarning):
        model = kx.fit(kernel, X, y, loss, **options, solver=solver(max_steps=1))
    dual = -loss.derivative(y, model(X)) / 0.5 if solver is kx.SAGA else None
    assert_close(kx.primal_value(gram, y, loss, model, reg=0.5), model.solution.objective)
    assert_close(kx.duality_gap(gram, y, loss, model, **options, dual=dual), model.solution.gap)


def test_the_hard_margin():
    rows, y = np.array([[-1.0], [1], [3]]), [-1, 1, 1]
    problem = rows @ rows.T, y, kx.Hinge()
    assert kx.primal_value(*problem, [-1, 1, 0], reg=0) == 2
    assert kx.dual_value(*problem, [-0.5, 0.5, -7], reg=0) == 0.5
    assert kx.duality_gap(*problem, [-1, 1, 0], reg=0, dual=[-0.5, 0.5, 0]) == 1.5


def test_primal_weights():
    coef = table(60, 2)
    assert_close(kx.primal_weights(kx.gram_operator(kx.Linear(), X), coef), X.T @ coef, atol=1e-4)
    with pytest.raises(TypeError, match="gram must hold features"):
        kx.primal_weights(K, coef)
    with pytest.raises(ValueError, match=r"coef has shape \(59, 2\)"):
        kx.primal_weights(kx.gram_operator(kx.Linear(), X), coef[1:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"intercept": 1.0}, "fit_intercept is False"),
        ({"candidate": np.full(60, np.nan)}, "candidate holds NaN"),
        ({"dual": np.full(60, np.inf)}, "dual holds NaN"),
        ({"reg": -1.0}, "reg must be"),
    ],
)
def test_wrong_values(change, message):
    gap = functools.partial(kx.duality_gap, K, labels(X), kx.Hinge())
    arguments = {"candidate": np.zeros(60), "reg": 1.0} | change
    with pytest.raises(ValueError, match=message):
        gap(**arguments)
    assert np.isnan(jax.jit(gap)(**arguments))
