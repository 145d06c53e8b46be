"""Criteria, paths and grids, against refits in NumPy and against scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from scipy.spatial.distance import pdist
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC

import kernax as kx
from kernax import tuning
from tests import reference
from tests.reference import (
    assert_close,
    central_difference,
    labels,
    rbf,
    table,
    targets,
    uneven_weights,
)

X, WEIGHTS, FOLDS = table(45, 3), uneven_weights(45), np.arange(45) % 3
Y, LABELS = targets(X), labels(X)
KERNELS = {
    "rbf": (kx.RBF, lambda scale: rbf(X, X, scale)),
    "features": (lambda scale: scale * kx.Linear(), lambda scale: scale * X @ X.T),
}


def left_out_errors(K, reg, folds, weights, fit_intercept):
    errors = np.zeros(len(Y))
    for fold in np.unique(folds):
        coef, intercept = reference.ridge(K, Y, reg, weights * (folds != fold), fit_intercept)
        errors[folds == fold] = ((K @ coef + intercept - Y) ** 2 / 2)[folds == fold]
    return errors


def check_value_and_gradient(criterion, make_kernel, expected):
    value, slopes = jax.value_and_grad(lambda s, r: criterion(make_kernel(s), r), (0, 1))(1.5, 0.3)
    assert_close(value, expected(1.5, 0.3), rtol=1e-6)
    assert_close(slopes[0], central_difference(lambda s: expected(s, 0.3), 1.5), rtol=1e-4)
    assert_close(slopes[1], central_difference(lambda r: expected(1.5, r), 0.3), rtol=1e-4)


@pytest.mark.cross(kernel=KERNELS, fit_intercept=[False, True])
@pytest.mark.quick(2)
def test_leave_one_out(kernel, fit_intercept, x64):
    make_kernel, gram = KERNELS[kernel]

    def expected(scale, reg):
        errors = left_out_errors(gram(scale), reg, np.arange(45), WEIGHTS, fit_intercept)
        return np.average(errors, weights=WEIGHTS)

    criterion = tuning.LeaveOneOut(X, Y, weights=WEIGHTS, fit_intercept=fit_intercept)
    check_value_and_gradient(criterion, make_kernel, expected)


@pytest.mark.cross(kernel=KERNELS, fit_intercept=[False, True])
def test_the_marginal_likelihood_of_repeated_rows(kernel, fit_intercept, x64):
    (make_kernel, gram), counts = KERNELS[kernel], np.ceil(WEIGHTS).astype(int)
    rows = np.repeat(np.arange(45), counts)

    def expected(scale, reg):
        covariance = gram(scale)[np.ix_(rows, rows)] + reg * np.eye(len(rows))
        means = np.linspace(-8, 8, 801) if fit_intercept else np.zeros(1)
        density = scipy.stats.multivariate_normal(Y[rows], covariance).pdf(
            means[:, None] + 0 * rows
        )
        return -np.log(np.trapezoid(density, means) if fit_intercept else density) / len(rows)

    criterion = tuning.MarginalLikelihood(X, Y, weights=counts, fit_intercept=fit_intercept)
    check_value_and_gradient(criterion, make_kernel, expected)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.quick(1)
def test_k_fold(kernel, x64):
    make_kernel, gram = KERNELS[kernel]

    def expected(scale, reg):
        errors = left_out_errors(gram(scale), reg, FOLDS, WEIGHTS, True)
        return np.mean([np.average(errors, weights=WEIGHTS * (k == FOLDS)) for k in range(3)])

    criterion = tuning.KFold(X, Y, folds=FOLDS, weights=WEIGHTS, fit_intercept=True)
    check_value_and_gradient(criterion, make_kernel, expected)


def test_hold_out_with_an_svm_and_another_metric(x64):
    def expected(scale, reg):
        coef, intercept = reference.svm(rbf(X[:30], X[:30], scale), LABELS[:30], 1 / reg)
        f = rbf(X[30:], X[:30], scale) @ coef + intercept
        return np.mean(np.logaddexp(0, -LABELS[30:] * f))

    parts, solver = (X[:30], LABELS[:30], X[30:], LABELS[30:]), kx.WorkingSet(tol=1e-10)
    criterion = tuning.HoldOut(*parts, kx.Hinge(), metric=kx.Logistic(), solver=solver)
    check_value_and_gradient(criterion, kx.RBF, expected)


@pytest.mark.usefixtures("x32")
def test_a_singular_closed_form_is_refused():
    with pytest.raises(kx.SolveError, match="larger reg"):
        tuning.LeaveOneOut([[0], [0], [1]], [1, 3, 5])(kx.RBF(), 1e-20)


@pytest.mark.cross(kernel=KERNELS, count=[3, 12])
@pytest.mark.quick(1)
def test_a_ridge_path_and_its_derivative(kernel, count, x64):
    (make_kernel, gram), regs = KERNELS[kernel], np.roll(np.geomspace(0.01, 10, count), 1)

    def scores(scale):
        return tuning.path(make_kernel(scale), X, Y, reg=regs, weights=WEIGHTS, fit_intercept=True)(
            X
        )

    def expected(scale):
        fits = [reference.ridge(gram(scale), Y, reg, WEIGHTS, True) for reg in regs]
        return np.array([gram(scale) @ coef + intercept for coef, intercept in fits])

    value, slope = jax.jvp(scores, (1.5,), (1.0,))
    assert_close(value, expected(1.5), atol=1e-8)
    assert_close(slope, central_difference(expected, 1.5), atol=1e-6)


def test_an_svm_path():
    fits = tuning.path(kx.RBF(), X, LABELS, kx.Hinge(), C=[10, 0.1, np.inf, 1])
    assert len(list(fits)) == 4
    for model, C in zip(fits, [10, 0.1, 1e4, 1], strict=True):
        assert_close(model(X), SVC(C=C, gamma=0.5).fit(X, LABELS).decision_function(X), atol=5e-3)


def test_a_grid_has_the_scores_of_grid_search():
    Cs, gammas = [0.1, 1, 10], [0.05, 2]
    kernels = [kx.RBF.from_gamma(gamma) for gamma in gammas]
    ours = tuning.cross_validate(kernels, X, LABELS, kx.Hinge(), C=Cs, folds=FOLDS)
    peer = GridSearchCV(SVC(), {"C": Cs, "gamma": gammas}, cv=PredefinedSplit(FOLDS)).fit(X, LABELS)
    assert_close(1 - ours.mean_errors.T.ravel(), peer.cv_results_["mean_test_score"], atol=1e-6)
    assert ours.best_reg == pytest.approx(1 / peer.best_params_["C"])
    assert ours.best_kernel is kernels[gammas.index(peer.best_params_["gamma"])]
    assert_close(np.mean(ours.scores * LABELS[None, None] < 0, -1), ours.mean_errors, atol=1e-6)


def test_counted_folds_share_out_each_class():
    y = np.where(np.arange(45) < 6, 1, -1)
    folds = np.asarray(tuning.KFold(X, y, kx.Hinge(), folds=3)._folds)
    assert folds.sum(0).tolist() == [1] * 45 + [0] * (folds.shape[1] - 45)
    assert folds[:, :6].sum(1).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of reg and C"),
        ({"C": [1, -1]}, "C must be positive"),
        ({"reg": [1, np.nan]}, "reg must be finite"),
        ({"reg": []}, "scalar or a vector"),
        ({"C": 1, "folds": 46}, "fewer folds"),
        ({"C": 1, "folds": FOLDS[1:]}, "fold number for each"),
        ({"C": 1, "folds": LABELS}, "Without fold 0.*one class"),
        ({"C": 1, "metric": lambda y, f: jnp.mean(f)}, "Leave out the sum"),
    ],
)
@pytest.mark.quick(2)
def test_a_bad_grid_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tuning.cross_validate(kx.RBF(), X, LABELS, kx.Hinge(), **options)


def test_the_median_length_scale():
    expected, wider = np.median(pdist(X)), np.column_stack([X, np.full(45, 1000)])
    for rows in (X, wider, np.repeat(X, 2, 0), scipy.sparse.csr_array(X)):
        assert_close(tuning.median_lengthscale(rows), expected, rtol=1e-5)
    assert tuning.median_lengthscale(np.ones((5, 2))) == 1
    scales = tuning.median_lengthscale(wider, per_feature=True)
    assert_close(scales, np.append(X.std(0), 1) * np.median(pdist(X / X.std(0))), rtol=1e-5)
