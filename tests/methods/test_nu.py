import jax
import numpy as np
import pytest
from sklearn.svm import NuSVC, NuSVR, OneClassSVM

import kernax as kx
from tests.methods.tables import QUERIES, TARGET, X, slope_of, y
from tests.reference import assert_close

WEIGHTS = np.arange(220) % 3 * 1.0
CASES = {
    "one_class_svm": (OneClassSVM, (), {}),
    "nu_svm": (NuSVC, (2 * y - 1,), {}),
    "nu_svr": (NuSVR, (TARGET,), {"C": 2.0}),
}


def by_scikit_learn(name, nu, gamma):
    kind, targets, options = CASES[name]
    rows = np.repeat(np.arange(220), WEIGHTS.astype(int))
    peer = kind(nu=nu, gamma=gamma, tol=1e-10, **options).fit(X[rows], *(t[rows] for t in targets))
    return peer.predict(QUERIES) if name == "nu_svr" else peer.decision_function(QUERIES)


def ours(name, nu, gamma, solver=None):
    _, targets, options = CASES[name]
    kernel = kx.RBF.from_gamma(gamma)
    return getattr(kx, name)(kernel, X, *targets, nu=nu, weights=WEIGHTS, solver=solver, **options)


@pytest.mark.cross(name=list(CASES), solver=["blocks", "gradient"], elsewhere=[("name", "solver")])
@pytest.mark.quick(1)
def test_scores_equal_scikit_learns(name, solver):
    model = ours(
        name,
        0.3,
        0.1,
        kx.WorkingSet(block_size=32) if solver == "blocks" else kx.ProjectedGradient(),
    )
    assert_close(model(QUERIES), by_scikit_learn(name, 0.3, 0.1), atol=5e-3)
    assert 0 <= model.solution.gap <= 1e-2 * abs(model.solution.objective)


@pytest.mark.quick(1)
@pytest.mark.parametrize("name", list(CASES))
def test_gradients(name):
    found = jax.jit(jax.grad(lambda *both: ours(name, *both)(QUERIES).sum(), (0, 1)))(0.31, 0.1)
    by_nu = slope_of(lambda nu: by_scikit_learn(name, nu, 0.1).sum(), 0.31, 1e-4)
    by_gamma = slope_of(lambda gamma: by_scikit_learn(name, 0.31, gamma).sum(), 0.1, 1e-4)
    assert_close(found, [by_nu, by_gamma], rtol=1e-2)


def test_a_nu_that_cannot_work():
    with pytest.raises(ValueError, match=r"at most 0\.5, twice the smaller"):
        kx.nu_svm(kx.Linear(), [[0], [1], [2], [3]], [1, -1, -1, -1], nu=0.6)
    with pytest.raises(kx.SolveError, match="larger nu"):
        kx.nu_svm(kx.Linear(), [[0], [1], [2], [3]], [1, -1, 1, -1], nu=0.1)


@pytest.mark.parametrize("name", list(CASES))
@pytest.mark.quick(1)
def test_a_warm_start_saves_steps_and_changes_nothing(name):
    _, targets, options = CASES[name]
    options = options | {"weights": WEIGHTS, "solver": kx.WorkingSet(block_size=32)}

    def fit(nu, **start):
        return getattr(kx, name)(kx.RBF.from_gamma(0.1), X, *targets, nu=nu, **options, **start)

    cold, warm = fit(0.3), fit(0.3, init=fit(0.299), key=jax.random.key(1), fit_intercept=True)
    assert_close(warm(QUERIES), by_scikit_learn(name, 0.3, 0.1), atol=5e-3)
    assert warm.solution.steps < cold.solution.steps
    with pytest.raises(ValueError, match="fit_intercept must be True"):
        fit(0.3, fit_intercept=False)
