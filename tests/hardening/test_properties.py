"""What must hold on any data, tried on seeded draws. All draws share their compilations."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from tests.losses.catalogue import LOSSES, SMOOTH, objective, optimum
from tests.reference import assert_close, labels, rbf, table, targets, uneven_weights

ROWS, SEEDS = 40, range(4)
KERNELS = {
    "rbf": kx.RBF,
    "matern": lambda t: kx.Matern(t, nu=0.5),
    "laplacian": lambda t: kx.Laplacian(2 * t),
    "composite": lambda t: kx.RationalQuadratic(t) + 0.5 * kx.Periodic(4.0, period=3 * t),
}
PIECEWISE = ["hinge", "squared hinge", "tube", "huber", "quantile"]
TAKEN = {
    "Cholesky": (kx.Cholesky(), ["squared"]),
    "ConjugateGradient": (kx.ConjugateGradient(), ["squared"]),
    "WorkingSet": (kx.WorkingSet(tol=1e-4), PIECEWISE),
    "ProjectedGradient": (kx.ProjectedGradient(tol=1e-4), PIECEWISE),
    "Newton": (kx.Newton(), ["squared", "logistic", "huber"]),
    "SDCA": (kx.SDCA(tol=2e-6), ["logistic", "hinge", "tube"]),
    "SAG": (kx.SAG(tol=1e-6), ["squared", "logistic"]),
    "SAGA": (kx.SAGA(tol=1e-6), ["squared hinge", "logistic"]),
}
assert_same = functools.partial(assert_close, atol=5e-3)


def takes(solver, loss, **_):
    return loss in TAKEN[solver][1]


def draw(seed, loss):
    """On a grid, so that a shift by 1,024 loses no digit."""
    X, Z = (np.round(64 * table(ROWS, 6, seed + own)) / 64 for own in (0, 100))
    return X, (labels if LOSSES[loss].make().takes_labels else targets)(X, seed + 1), Z


def fitter(solver, loss, **options):
    def fit(kernel, X, y, weights=None, reg=0.5):
        rest = {"weights": weights, "fit_intercept": True, "solver": TAKEN[solver][0], **options}
        return kx.fit(kernel, X, y, LOSSES[loss].make(), reg=reg, **rest)

    return fit


@pytest.mark.quick(2)
@pytest.mark.cross(
    kernel=KERNELS,
    mode=["dense", "streamed"],
    case=[
        ("Cholesky", "squared"),
        ("WorkingSet", "hinge"),
        ("ProjectedGradient", "tube"),
        ("Newton", "logistic"),
        ("SDCA", "hinge"),
        ("SAGA", "squared hinge"),
    ],
)
def test_predictions_are_invariant(kernel, mode, case):
    make, fit = KERNELS[kernel], fitter(*case, mode=mode)
    for seed in SEEDS:
        (X, y, Z), rng = draw(seed, case[1]), np.random.default_rng(seed)
        model, order = fit(make(2.0), X, y), rng.permutation(ROWS)
        scores, shift, unit = model(Z), 1024 * rng.integers(-8, 9, 6), 10 ** rng.uniform(-6, 6)
        assert_same(fit(make(2.0), X[order], y[order])(Z), scores)
        assert_same(fit(make(2.0), X + shift, y)(Z + shift), scores)
        assert_same(fit(make(2 * unit), X * unit, y)(Z * unit), scores)
        crowded = np.vstack([Z[:5], 1e5 * Z[5:]])
        assert_close(model(crowded)[:5], scores[:5], atol=1e-5)

        # The same shape: five rows go, and their places take copies of five others.
        weights = np.repeat([0.0, 2.0, 1.0], [5, 5, ROWS - 10])
        rows = np.r_[5:10, 5:ROWS]
        assert_same(fit(make(2.0), X, y, weights)(Z), fit(make(2.0), X[rows], y[rows])(Z))


@pytest.mark.quick(1)
@pytest.mark.parametrize("kernel", [*KERNELS, "linear"])
def test_all_operators_give_one_product(kernel):
    make = KERNELS.get(kernel, lambda t: t * kx.Linear())
    modes = ["streamed", *{"rbf": ["fused"], "linear": ["fused", "factored"]}.get(kernel, [])]
    for seed in SEEDS:
        (X, v, Z), offset = draw(seed, "squared"), 30.0**seed
        arguments = make(1.0 + seed), Z + offset, X + offset
        K = np.float64(kx.gram(*arguments))
        for mode in modes:
            product = kx.gram_operator(*arguments, mode=mode) @ v
            assert np.all(np.abs(product - K @ v) <= 2e-6 * np.abs(K).max() * np.abs(v).sum())


def weight_on_kinks(loss, y, pulls, weights):
    """A row is on a kink if its pull is strictly between two slopes of the loss."""
    pieces = [] if loss in SMOOTH else LOSSES[loss].box(y)
    inside = 0.999 * weights
    return sum(weights @ ((a * inside < pulls) & (pulls < b * inside)) for _, a, b in pieces)


@pytest.mark.quick(2)
@pytest.mark.cross(only=takes, solver=TAKEN, loss=LOSSES)
def test_solvers_agree_and_their_certificates_are_honest(solver, loss):
    """In float32, with the rounding term that docs/precision.md states."""
    eps = np.finfo(np.float32).eps
    for seed, reg in zip(SEEDS, [8.0, 0.5, 2.0**-5, 2.0**-12], strict=True):
        (X, y, Z), weights = draw(seed, loss), uneven_weights(ROWS, seed)
        y, K = np.float64(np.float32(y)), rbf(X, X, 4.0)
        with warnings.catch_warnings(action="ignore", category=kx.ConvergenceWarning):
            model = fitter(solver, loss)(kx.RBF(4.0), np.float32(X), y, weights, reg)
        best, best_coef, intercept = optimum(loss, K, y, reg, weights, True)
        coef, solution = np.float64(model.coef), model.solution
        value = objective(loss, K, y, coef, float(model.intercept), reg, weights)
        noise = eps * (np.abs(model(X)).max() + np.linalg.norm(coef))
        reach = 8 * reg * np.abs(coef).sum() + weight_on_kinks(loss, y, reg * coef, weights)
        assert value - best <= solution.gap + 8 * eps * value + noise * reach
        if reg >= 0.5:
            shift = 0 if loss in SMOOTH else model.intercept - intercept  # it may not be unique
            assert_same(model(Z), rbf(Z, X, 4.0) @ best_coef + intercept + shift)


@pytest.mark.parametrize("solver", TAKEN)
@pytest.mark.quick(1)
def test_eager_jit_and_vmap_agree(solver):
    loss = TAKEN[solver][1][0]

    def scores(X, y, Z, lengthscale):
        return fitter(solver, loss)(kx.RBF(lengthscale), X, y)(Z)

    draws = [(*draw(seed, loss), 2.0 + seed) for seed in SEEDS]
    lanes, jitted = jax.vmap(scores)(*map(jnp.array, zip(*draws, strict=True))), jax.jit(scores)
    for arguments, lane in zip(draws, lanes, strict=True):
        assert_same(jitted(*arguments), scores(*arguments))
        assert_same(lane, scores(*arguments))
