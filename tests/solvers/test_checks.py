"""A wrong shape raises everywhere. A wrong value raises eagerly, and is a status under `jit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from tests.reference import labels, rbf, table

X = table(6, 2)
Y = labels(X)
GOOD = {"X": X, "y": Y, "C": 1.0, "weights": np.ones(6), "init": np.zeros(6)}


def svm(arguments):
    return kx.svm(kx.RBF(), **arguments, solver=kx.ProjectedGradient())


jitted_svm = jax.jit(svm)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"C": 0.0}, "C must be positive, got 0"),
        ({"C": -np.inf}, "C must be positive"),
        ({"C": np.nan}, "C must be positive"),
        ({"X": X * [1, np.nan]}, "X holds NaN"),
        ({"y": Y * np.nan}, "y holds NaN"),
        ({"y": (Y + 1) / 2}, r"labels -1 and \+1, got \[0, 1\].*np.where"),
        ({"y": 7 + 0 * Y}, "labels"),
        ({"y": 1 + 0 * Y}, "only one class"),
        ({"weights": 1.0 * (Y > 0)}, "only one class"),
        ({"weights": np.arange(6.0) - 1}, "weights must be.*from -1 to 4"),
        ({"weights": np.zeros(6)}, "not all zero"),
        ({"init": np.full(6, np.nan)}, "init holds NaN"),
    ],
)
def test_wrong_values(change, message):
    with pytest.raises(ValueError, match=message):
        svm(GOOD | change)
    solution = jitted_svm(GOOD | change).solution
    assert solution.status == kx.Status.INVALID_INPUT
    assert np.all(np.isnan([*solution.coef, solution.intercept, solution.objective, solution.gap]))


@pytest.mark.parametrize("reg", [0.0, -1.0, np.inf, np.nan])
def test_wrong_reg(reg):
    def ridge(reg):
        return kx.ridge(kx.Linear(), X, Y, reg=reg)

    with pytest.raises(ValueError, match="reg must be finite and positive"):
        ridge(reg)
    assert np.all(np.isnan(jax.vmap(ridge)(jnp.array([reg])).primal_weights))


def test_hyperparameters_that_no_constructor_saw_are_checked():
    def status(scale, factor):
        return kx.ridge(factor * kx.RBF(scale) + 1, X, Y, reg=10.0).solution.status

    statuses = jax.vmap(status)(jnp.array([1.0, -1, 0, 1]), jnp.array([1.0, 1, 1, -0.1]))
    assert statuses.tolist() == [kx.Status.CONVERGED] + 3 * [kx.Status.INVALID_INPUT]
    with pytest.raises(ValueError, match=r"out of range: Laplacian\(lengthscale=-1\)"):
        kx.ridge(jax.tree.map(jnp.negative, kx.Laplacian()), X, Y, reg=1.0)


def test_a_traced_epsilon_is_checked():
    fit = jax.jit(
        lambda epsilon: kx.svr(kx.RBF(), X, Y, epsilon=epsilon, solver=kx.ProjectedGradient())
    )
    assert fit(-0.1).solution.status == kx.Status.INVALID_INPUT


@pytest.mark.parametrize("call", [svm, jitted_svm], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": Y[:, None]}, r"y has shape \(6, 1\).*\(6,\).*ravel"),
        ({"y": Y[:5]}, r"y has shape \(5,\).*\(6,\)"),
        ({"X": X[:, 0]}, r"X must have shape"),
        ({"weights": np.ones(5)}, r"weights has shape \(5,\).*\(6,\)"),
        ({"init": np.ones(5)}, r"init has shape \(5,\)"),
        ({"C": np.ones(2)}, "C must be a scalar.*vmap"),
    ],
)
def test_wrong_shapes(call, change, message):
    with pytest.raises(ValueError, match=message):
        call(GOOD | change)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: kx.svm(kx.RBF(), X, Y, solver=kx.Cholesky()), TypeError, "takes only kx.Squared"),
        (lambda: kx.svm(kx.RBF(), X, Y, solver="smo"), TypeError, "solver must be"),
        (lambda: kx.svm(kx.RBF(), X, list("ababab")), TypeError, "labels.*np.where"),
        (lambda: kx.svr(kx.RBF(), X, X), ValueError, r"y has shape \(6, 2\).*vmap"),
        (lambda: kx.svr(kx.RBF(), X, Y, epsilon=-1), ValueError, "epsilon"),
        (lambda: kx.svr(kx.RBF(), X, Y, C=np.inf), ValueError, "Only kx.Hinge"),
        (lambda: kx.fit(kx.RBF(), X, Y, "hinge", reg=1), TypeError, "loss must be"),
        (lambda: kx.svm(kx.RBF(), X, Y, fit_intercept="no"), TypeError, "fit_intercept"),
        (lambda: kx.WorkingSet(tol=-1), ValueError, "tol"),
        (lambda: kx.WorkingSet(max_steps=1.5), TypeError, "max_steps"),
        (lambda: kx.WorkingSet(block_size=100), ValueError, "block_size"),
        (lambda: kx.solve(X, Y, kx.Hinge(), reg=1), ValueError, "gram must be square"),
        (lambda: kx.solve(np.triu(rbf(X, X)), Y, kx.Hinge(), reg=1), ValueError, "not symmetric"),
        (lambda: kx.solve(rbf(X, X) * np.nan, Y, kx.Hinge(), reg=1), ValueError, "gram holds NaN"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
