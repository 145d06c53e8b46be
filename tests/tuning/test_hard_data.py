"""Offsets, rows of weight 0, fits that fail and tiny values of reg, against float64 NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernax as kx
from kernax import tuning
from tests import reference
from tests.reference import assert_close, central_difference, labels, rbf, table, targets

pytestmark = [pytest.mark.usefixtures("x32"), pytest.mark.filterwarnings("error::UserWarning")]

X, FOLDS = np.float64(table(45, 3)), np.arange(45) % 3
Y, WEIGHTS = np.float64(targets(X)), np.where(np.arange(45) < 2, 0.0, 1)
SMOOTH, K = np.sin(X[:, 0]), rbf(X, X, 1.5)
OPTIONS = {"weights": WEIGHTS, "fit_intercept": True}


def scores(K, weights=WEIGHTS, reg=0.3, y=Y):
    coef, intercept = reference.ridge(K, y, reg, weights, True)
    return K @ coef + intercept


def left_out(K, folds, reg=0.3, y=Y):
    fits = {k: scores(K, WEIGHTS * (folds != k), reg, y) for k in np.unique(folds)}
    return np.array([fits[k][row] for row, k in enumerate(folds)])


def leave_one_out(K, reg=0.3, y=Y):
    return np.mean((left_out(K, np.arange(45), reg, y) - y)[2:] ** 2) / 2


def k_fold(K, metric=lambda y, f: (y - f) ** 2 / 2):
    errors = metric(Y, left_out(K, FOLDS))
    return np.mean([np.average(errors, weights=WEIGHTS * (k == FOLDS)) for k in range(3)])


def likelihood(K, reg=0.3, y=Y):
    """The density of the contrasts, which an intercept does not change."""
    basis = np.linalg.svd(np.ones((43, 1)))[0][:, 1:]
    covariance, z = basis.T @ K[2:, 2:] @ basis + reg * np.eye(42), basis.T @ y[2:]
    volume = np.linalg.slogdet(2 * np.pi * covariance)[1] + np.log(43)
    return (z @ np.linalg.solve(covariance, z) + volume) / 86


def spoilt(values, offset):
    values = values + offset
    values[0], values[1] = np.nan, 1e30
    return values


CRITERIA = {
    "HoldOut": (
        lambda rows, y: tuning.HoldOut(rows, y, rows[2:], y[2:], **OPTIONS),
        lambda K: np.mean((scores(K) - Y)[2:] ** 2) / 2,
    ),
    "KFold": (lambda rows, y: tuning.KFold(rows, y, folds=FOLDS, **OPTIONS), k_fold),
    "LeaveOneOut": (lambda rows, y: tuning.LeaveOneOut(rows, y, **OPTIONS), leave_one_out),
    "likelihood": (lambda rows, y: tuning.MarginalLikelihood(rows, y, **OPTIONS), likelihood),
}


@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize("offset", [0, 1e6, 1e9])
@pytest.mark.quick(6)
def test_a_criterion_ignores_offsets_and_unused_rows(name, offset):
    make, expected = CRITERIA[name]
    criterion = make(spoilt(X, offset), spoilt(Y, offset))
    assert_close(criterion(kx.RBF(1.5), 0.3), expected(K), rtol=1e-4)
    if name in ("HoldOut", "LeaveOneOut"):
        assert_close(criterion(kx.Linear(), 0.3), expected(X @ X.T), rtol=1e-4)


@pytest.mark.quick(1)
@pytest.mark.parametrize("name", CRITERIA)
def test_a_criterion_that_is_made_under_jit_keeps_the_digits(name):
    make, expected = CRITERIA[name]
    value = jax.jit(lambda kernel: make(spoilt(X, 1e9), spoilt(Y, 1e9))(kernel, 0.3))(kx.RBF(1.5))
    assert_close(value, expected(K), rtol=1e-4)


def test_a_kernel_that_forbids_the_move_sees_the_rows_and_warns():
    rows = X + 1e5
    criterion = tuning.LeaveOneOut(rows, Y, **OPTIONS)
    kernel = kx.as_kernel(lambda x, z: jnp.exp(-jnp.sum(jnp.abs(x - z))) * x[0] * z[0] / 1e10)
    rounded = np.float64(np.float32(rows))
    gram = np.exp(-np.abs(rounded[:, None] - rounded).sum(-1)) * np.outer(
        *[rounded[:, 0] / 1e5] * 2
    )
    with pytest.warns(UserWarning, match="Column 0 of X"):
        assert_close(criterion(kernel, 0.3), leave_one_out(gram), rtol=1e-4)
    with pytest.warns(UserWarning, match="Column 0 of X"):
        tuning.LeaveOneOut(rows, Y)._for_kernel(kx.Linear())


def test_a_path_and_a_grid_ignore_offsets_and_unused_rows(tmp_path):
    rows, y, regs = spoilt(X, 1e9), spoilt(Y, 1e4), [0.3, 3]
    fits = tuning.path(kx.RBF(1.5), rows, y, reg=regs, **OPTIONS)
    kx.save(tmp_path / "path.npz", fits)
    expected = np.array([scores(K, reg=reg) for reg in regs]) + 1e4
    for own in (fits, kx.load(tmp_path / "path.npz")):
        assert_close(own(X + 1e9), expected, atol=2e-3)
        assert_close(own[1](X + 1e9), expected[1], atol=2e-3)
    search = tuning.cross_validate(kx.RBF(1.5), rows, y, reg=regs, folds=FOLDS, **OPTIONS)
    assert_close(search.mean_errors[0], k_fold(K), rtol=1e-4)
    assert_close(search.scores[0, 2:], left_out(K, FOLDS)[2:] + 1e4, atol=2e-3)
    assert np.isnan(search.scores[:, :2]).all()


def test_an_own_metric_sees_the_targets_with_all_their_digits():
    def metric(y, f):
        return (y - f) ** 2 * y / 1e9

    def slope(scale):
        return tuning.HoldOut(X, Y + 1e9, X, Y + 1e9, metric=metric, **OPTIONS)(kx.RBF(scale), 0.3)

    def expected(scale):
        return np.mean((scores(rbf(X, X, scale)) - Y) ** 2)

    wanted = expected(1.5), central_difference(expected, 1.5)
    assert_close(jax.value_and_grad(slope)(1.5), wanted, rtol=1e-3)


def test_an_unused_row_may_have_the_label_0():
    signs = labels(X)
    options = {"loss": kx.Hinge(), "C": [10, 0.1, 3, 1], "weights": WEIGHTS}
    fits = tuning.path(kx.RBF(1.5), spoilt(X, 0), signs * WEIGHTS, **options)
    coef, intercept = reference.svm(K[2:, 2:], signs[2:], 1)
    assert_close(fits[3](X), K[:, 2:] @ coef + intercept, atol=5e-3)


# Three steps solve a problem with a large reg, and not one with a small reg.
HASTY, REGS = {"solver": kx.ConjugateGradient(max_steps=3, rank=0), **OPTIONS}, [0.01, 1000.0]


@pytest.mark.parametrize("name", ["HoldOut", pytest.param("KFold", marks=pytest.mark.full)])
def test_a_criterion_that_is_far_off_warns_or_is_nan(name):
    data = (X, Y, X, Y) if name == "HoldOut" else (X, Y)
    criterion, keeps = (
        getattr(tuning, name)(*data, keep_unconverged=keep, **HASTY) for keep in (False, True)
    )
    with pytest.warns(kx.ConvergenceWarning, match="ran out of steps"):
        last = criterion(kx.RBF(1.5), REGS[0])
    assert_close(jax.jit(lambda reg: keeps(kx.RBF(1.5), reg))(REGS[0]), last, rtol=1e-3)
    both = jax.vmap(jax.value_and_grad(lambda reg: criterion(kx.RBF(1.5), reg)))(jnp.array(REGS))
    assert_array_equal(np.isnan(both), [[True, False]] * 2)
    assert_close(both[0][1], criterion(kx.RBF(1.5), REGS[1]), rtol=1e-5)


def test_only_the_failed_entry_of_a_path_or_a_grid_is_nan():
    def both(kernel):
        search = tuning.cross_validate(kernel, X, Y, reg=REGS, folds=FOLDS, **HASTY)
        return tuning.path(kernel, X, Y, reg=REGS, **HASTY)(X), search

    f, search = jax.jit(both)(kx.RBF(1.5))
    assert np.isnan(f[0]).all()
    assert np.isnan(search.errors[0]).all()
    assert_close(f[1], scores(K, reg=1000), atol=1e-4)
    assert_close(search.scores[1], left_out(K, FOLDS, 1000), atol=1e-4)
    assert search.best_reg == 1000


def test_eager_paths_grids_and_descents_keep_the_last_iterate():
    with pytest.warns(kx.ConvergenceWarning, match="ran out of steps"):
        assert np.isfinite(tuning.path(kx.RBF(), X, Y, reg=REGS, **HASTY)(X)).all()
    with pytest.warns(kx.ConvergenceWarning, match="ran out of steps"):
        assert np.isfinite(tuning.cross_validate(kx.RBF(), X, Y, reg=REGS, **HASTY).errors).all()
    with pytest.warns(kx.ConvergenceWarning, match="best point ended as MAX_STEPS"):
        tuned = tuning.tune(tuning.KFold(X, Y, **HASTY), kx.RBF(), reg=0.01, steps=2)
    assert np.isfinite(tuned.history.value).all()


@pytest.mark.parametrize(
    ("cls", "exact"),
    [
        (tuning.LeaveOneOut, leave_one_out),
        pytest.param(tuning.MarginalLikelihood, likelihood, marks=pytest.mark.full),
    ],
)
def test_a_closed_form_at_a_tiny_reg_is_right_or_nan(cls, exact):
    criterion = cls(X, SMOOTH, **OPTIONS)
    eager = jax.value_and_grad(lambda scale, reg: criterion(kx.RBF(scale), reg))
    traced = jax.jit(eager)
    for reg in (1e-2, 1e-5, 1e-7):

        def expected(scale, reg=reg):
            return exact(rbf(X, X, scale), reg, SMOOTH)

        wanted = expected(4), (expected(4.001) - expected(3.999)) / 0.002
        assert_close(eager(4.0, reg), wanted, rtol=1e-2)
        if reg == 1e-2 or cls is tuning.MarginalLikelihood:
            assert_close(traced(4.0, reg), wanted, rtol=1e-2)
        else:
            assert np.isnan(traced(4.0, reg)).all()


def test_a_closed_form_beyond_float64_warns():
    with pytest.warns(kx.ConvergenceWarning, match="Rounding is too large"):
        tuning.LeaveOneOut([[0], [0], [1]], [1, 1, 5])(kx.RBF(), 1e-14)


def test_a_descent_on_far_rows_without_noise_ends_certified():
    criterion = tuning.MarginalLikelihood(spoilt(X, 1e9), spoilt(SMOOTH, 1e9), **OPTIONS)
    tuned = tuning.tune(criterion, kx.RBF([2.0, 2.0, 2.0]), reg=0.1)
    scales, reg, amplitude = (
        np.float64(part) for part in (tuned.kernel.lengthscale, tuned.reg, tuned.amplitude)
    )
    assert tuned.status == kx.Status.CONVERGED
    assert reg < 1e-6
    gram = amplitude * rbf(X / scales, X / scales, 1)
    assert_close(tuned.value, likelihood(gram, amplitude * reg, SMOOTH), rtol=1e-2)
