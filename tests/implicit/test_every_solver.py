"""Derivatives of each solver with each loss, against differences in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from tests.losses.catalogue import LOSSES, SMOOTH, targets_for
from tests.reference import assert_close, table, uneven_weights

ROWS = 24
BASE, QUERIES, WEIGHTS = table(ROWS - 3, 3), table(4, 3, seed=5), uneven_weights(ROWS) * 0.9
COPY_OF = np.append(np.arange(ROWS - 3), [0, 4, 7])
WEIGHTS = WEIGHTS * np.random.default_rng(3).uniform(0.8, 1.2, ROWS)
BUILT_IN = [name for name in LOSSES if name != "logistic" and not name.startswith("own")]
SOLVERS = {
    "Cholesky": (lambda: kx.Cholesky(tol=1e-12), ["squared"]),
    "ConjugateGradient": (lambda: kx.ConjugateGradient(tol=1e-12), ["squared"]),
    "WorkingSet": (lambda: kx.WorkingSet(tol=1e-11), BUILT_IN),
    "ProjectedGradient": (lambda: kx.ProjectedGradient(tol=1e-11), BUILT_IN),
    "Newton": (lambda: kx.Newton(tol=1e-14), SMOOTH),
    "SDCA": (lambda: kx.SDCA(tol=1e-12), LOSSES),
    "SAG": (lambda: kx.SAG(tol=1e-12), SMOOTH),
    "SAGA": (lambda: kx.SAGA(tol=1e-12), SMOOTH),
    "CoordinateDescent": (lambda: kx.CoordinateDescent(tol=1e-12), SMOOTH),
    "SGD": (kx.SGD, LOSSES),
}
STEP = 1e-5


def is_valid(solver, loss, mode, **_):
    return loss in SOLVERS[solver][1] and (mode == "factored" or solver != "CoordinateDescent")


def outputs(t, *, loss, solver, mode, fit_intercept):
    """Everything that a fit returns. Each entry of t moves one input along a fixed direction."""
    rng, y = np.random.default_rng(0), targets_for(loss, BASE)[COPY_OF]
    loss = jax.tree.map(lambda leaf: leaf + t[0], LOSSES[loss].make())
    X = (BASE + t[1] * rng.standard_normal(BASE.shape))[COPY_OF]
    if not loss.takes_labels:
        y = y + t[2] * rng.standard_normal(len(BASE))[COPY_OF]
    weights = WEIGHTS * (1 + t[3] * rng.standard_normal(ROWS)) + t[4] * (WEIGHTS == 0)
    if mode == "factored":
        kernel = kx.Linear().warp(jax.tree_util.Partial(jnp.multiply, 1 + t[5] * np.arange(3)))
    else:
        kernel = kx.RBF(2 + t[5] * np.arange(3))
    options = {"weights": weights, "fit_intercept": fit_intercept, "solver": solver, "mode": mode}
    model = kx.fit(kernel, X, y, loss, reg=0.5 + t[6], **options)
    parts = [model(QUERIES + t[7]), jnp.zeros(len(BASE)).at[COPY_OF].add(model.coef)]
    parts += [model.intercept, model.solution.objective]
    return jnp.hstack([*parts, *([model.primal_weights] if mode == "factored" else [])])


@functools.cache
def differences(loss, mode, fit_intercept):
    """Of the most accurate solver, whose values tests/solvers checks against NumPy."""
    solver = kx.WorkingSet(tol=1e-13) if loss in BUILT_IN else kx.SDCA(tol=0, max_steps=3000)
    options = {"loss": loss, "mode": mode, "fit_intercept": fit_intercept}
    at = jax.jit(functools.partial(outputs, solver=solver, **options))
    return np.stack([slope(at, k) for k in range(8)], -1)


def slope(fn, k, step=STEP):
    direction = step * np.eye(8)[k]
    if k == 4:  # from a weight of 0 there is only one side
        return (4 * fn(direction) - fn(2 * direction) - 3 * fn(0 * direction)) / (2 * step)
    return (fn(direction) - fn(-direction)) / (2 * step)


@pytest.mark.cross(
    only=is_valid,
    elsewhere=[
        ("solver", "loss"),
        ("solver", "mode"),
        ("solver", "fit_intercept"),
    ],  # test_every_loss.py
    solver=SOLVERS,
    loss=LOSSES,
    mode=["streamed", "factored"],
    fit_intercept=[True, False],
)
@pytest.mark.quick(2)
def test_both_modes_match_differences(solver, loss, mode, fit_intercept, x64):
    options = {"loss": loss, "mode": mode, "fit_intercept": fit_intercept}
    fn = functools.partial(outputs, solver=SOLVERS[solver][0](), **options)

    @jax.jit
    def jacobians(t):
        value, linear = jax.linearize(fn, t)
        backward = jax.vmap(jax.linear_transpose(linear, t))(jnp.eye(len(value)))[0]
        return jax.vmap(linear)(jnp.eye(8)).T, backward

    # SGD reaches no tight tolerance, and its rough coefficients enter its predictions directly.
    rows = slice(len(QUERIES) if solver == "SGD" else 0, None)
    for jacobian in jacobians(jnp.zeros(8)):
        assert_close(jacobian[rows], differences(**options)[rows], atol=1e-5, rtol=1e-5)


@pytest.mark.cross(
    elsewhere=[("loss", "mode"), ("loss", "fit_intercept")],
    loss=SMOOTH,
    mode=["dense", "streamed", "factored"],
    fit_intercept=[True, False],
)
@pytest.mark.quick(1)
def test_a_hessian_matches_differences_of_the_gradient(loss, mode, fit_intercept, x64):
    solver = kx.Cholesky(tol=1e-12) if loss == "squared" else kx.Newton(tol=0)

    def total(t):
        parts = outputs(t, loss=loss, solver=solver, mode=mode, fit_intercept=fit_intercept)
        return jnp.sum(jnp.sin(parts))

    gradient = jax.jit(jax.grad(total))
    expected = np.stack([slope(gradient, k) for k in range(8)])
    assert_close(jax.jit(jax.hessian(total))(jnp.zeros(8)), expected, atol=1e-5, rtol=1e-5)
