import jax
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from kernax._runtime import device as _device
from tests import reference
from tests.reference import assert_close, rbf, table, targets, uneven_weights

SOLVERS = {"cholesky": kx.Cholesky, "cg": kx.ConjugateGradient}


@pytest.mark.cross(
    solver=SOLVERS,
    route=["dense", "streamed", "primal", "dual", "sparse primal", "sparse dual"],
    fit_intercept=[False, True],
    weighted=[False, True],
    outputs=[0, 2],
)
@pytest.mark.quick(6)
def test_matches_the_optimality_conditions(solver, route, fit_intercept, weighted, outputs, x64):
    features = 600 if "dual" in route else 5
    X, queries = (table(n, features, n) + 1 for n in (60, 9))
    X, queries = (t * (t > (3.2 if route == "sparse dual" else 0)) for t in (X, queries))
    y = np.stack([targets(X), 1e3 * targets(X, 5)], 1) if outputs else targets(X)
    weights = uneven_weights(60) if weighted else np.ones(60)
    if route in ("dense", "streamed"):
        kernel, mode, K, across = kx.RBF(2.0), route, rbf(X, X, 2.0), rbf(queries, X, 2.0)
    else:
        kernel, mode, K, across = kx.Linear(), "factored", X @ X.T, queries @ X.T
    convert = scipy.sparse.csr_array if "sparse" in route else np.asarray
    options = {"fit_intercept": fit_intercept, "mode": mode, "solver": SOLVERS[solver](tol=1e-11)}
    model = kx.ridge(kernel, convert(X), y, reg=0.1, weights=weights, **options)

    coef, intercept = reference.ridge(K, y, 0.1, weights, fit_intercept)
    unit = np.abs(y).max(0)
    assert_close(model.coef / unit, coef / unit, atol=1e-8)
    assert_close(model(convert(queries)) / unit, (across @ coef + intercept) / unit, atol=1e-8)
    objective = np.sum(weights @ (K @ coef + intercept - y) ** 2) / 2 + 0.05 * np.sum(
        coef * (K @ coef)
    )
    assert_close(model.solution.objective, objective, rtol=1e-9)
    assert model.solution.gap < 1e-9 * objective
    assert (model.primal_weights is not None) == (mode == "factored")


def test_primal_and_dual_predict_alike():
    X, y = table(), targets(table())
    primal, dual = (
        kx.ridge(kx.Linear(), X, y, reg=1.0, fit_intercept=True, mode=mode)
        for mode in ("factored", "dense")
    )
    assert_close(primal(X), dual(X), atol=1e-4)
    assert_close(primal(X), X @ primal.primal_weights + primal.intercept, atol=1e-5)
    assert_close(primal.primal_weights, dual.primal_weights, atol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.quick(1)
def test_primal_weights_survive_a_tiny_reg_and_unscaled_features(solver):
    X = (table(200_000, 3) * [1e-3, 1, 1e3] + [0, 1e3, 0]).astype(np.float32).astype(float)
    y = X @ [1e3, 1, 1e-3] - 1e3 + table(200_000, 1, seed=1)[:, 0]
    model = kx.ridge(kx.Linear(), X, y, reg=1e-8, fit_intercept=True, solver=SOLVERS[solver]())
    expected = np.linalg.lstsq(X - X.mean(0), y - y.mean())[0]
    assert_close(model.primal_weights, expected, rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_targets_of_any_size(solver):
    X = table()
    y = targets(X)[:, None] * [1e-25, 1, 1e15, 0] + [0, 0, 0, 7]
    model = kx.ridge(kx.RBF(2.0), X, y, reg=0.1, fit_intercept=True, solver=SOLVERS[solver]())
    coef, intercept = reference.ridge(rbf(X, X, 2.0), y, 0.1, fit_intercept=True)
    unit = np.abs(y).max(0)
    assert_close(model(X) / unit, (rbf(X, X, 2.0) @ coef + intercept) / unit, atol=1e-4)


@pytest.mark.parametrize("reg", [1e-8, 1e-7])
@pytest.mark.usefixtures("only_float32")
def test_near_breakdown_is_reported(reg):
    with pytest.raises((kx.SolveError, kx.ConvergenceWarning), match=r"reg.*float64"):
        kx.ridge(kx.RBF.from_gamma(1), [[0], [0], [1]], [1, 3, 5], reg=reg)


@pytest.mark.parametrize("reg", [1e-8, 1e-7])
def test_near_breakdown_is_right_in_float64(reg, x64):
    X = [[0.0], [0.0], [1.0]]
    assert_close(kx.ridge(kx.RBF.from_gamma(1), X, [1, 3, 5], reg=reg)(X), [2, 2, 5], atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_indefinite_system_breaks_down(solver):
    with pytest.raises(kx.SolveError, match="indefinite") as caught:
        kx.solve([[1, 3], [3, 1]], [1, -1], kx.Squared(), reg=0.1, solver=SOLVERS[solver]())
    assert caught.value.status == kx.Status.BREAKDOWN


def test_the_gap_bounds_the_error_after_an_early_stop():
    X, y = table(), targets(table())
    K = rbf(X, X, 2.0)
    with pytest.warns(kx.ConvergenceWarning, match="ran out of steps"):
        early = kx.solve(K, y, kx.Squared(), reg=0.1, solver=kx.ConjugateGradient(max_steps=3))
    best = 0.05 * y @ reference.ridge(K, y, 0.1)[0]
    assert 0.01 < early.objective - best <= early.gap < np.inf


def test_the_default_turns_to_cg_when_a_factor_would_not_fit(monkeypatch):
    X, y = table(), targets(table())
    direct = kx.ridge(kx.RBF(2.0), X, y, reg=0.1)
    monkeypatch.setattr(_device, "free_bytes", lambda: 20_000)
    iterative = kx.ridge(kx.RBF(2.0), X, y, reg=0.1)
    assert direct.solution.steps <= 2 < iterative.solution.steps
    assert_close(iterative(X), direct(X), atol=1e-4)
    with pytest.raises(ValueError, match=r"Cholesky needs.*ConjugateGradient"):
        kx.ridge(kx.RBF(2.0), X, y, reg=0.1, solver=kx.Cholesky())


@pytest.mark.parametrize("varied", ["reg", "lengthscale"])
@pytest.mark.quick(1)
def test_vmap_over_one_hyperparameter(varied):
    X, y, values = table(), targets(table()), np.array([0.5, 3.0])

    def settings(value):
        return (value, 2.0) if varied == "reg" else (0.1, value)

    def scores(value):
        reg, lengthscale = settings(value)
        return kx.ridge(kx.RBF(lengthscale), X, y, reg=reg)(X)

    for actual, value in zip(jax.vmap(scores)(values), values, strict=True):
        reg, lengthscale = settings(value)
        K = rbf(X, X, lengthscale)
        assert_close(actual, K @ reference.ridge(K, y, reg)[0], atol=1e-4)


def test_a_fit_is_accurate_or_says_that_it_is_not():
    X, y = table(400), targets(table(400))
    K, fit = rbf(X, X, 7.0), jax.jit(lambda reg: kx.ridge(kx.RBF(7.0), X, y, reg=reg))
    for reg in np.logspace(-6, -1, 11):
        model = fit(reg)
        assert model.solution.converged or reg < 1e-3
        if model.solution.converged:
            assert_close(model(X), K @ reference.ridge(K, y, reg)[0], atol=5e-3 * np.abs(y).max())
