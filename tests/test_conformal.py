import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVC

import kernax as kx
from kernax import conformal
from kernax.conformal import _jackknife
from tests import reference
from tests.reference import assert_close, central_difference, labels, rbf, table, targets

X, POOL = table(60, 3), table(300, 3, seed=4)
Y, POOL_Y = targets(X), targets(POOL, seed=5)
NAMES = np.array(["pear", "fig", "lime"])


def first_column(rows):
    return rows[:, 0]


def assert_mean_rate(rates, expected):
    assert abs(np.mean(rates) - expected) < 3 * np.std(rates) / len(rates) ** 0.5


def splits(size):
    orders = (np.random.default_rng(seed).permutation(len(POOL)) for seed in range(200))
    return ((order[:size], order[size:]) for order in orders)


@pytest.mark.parametrize("scale", [None, lambda rows: 1 + rows[:, 0] ** 2])
@pytest.mark.quick(1)
def test_intervals_cover_at_the_rate_of_their_rank(scale):
    model, rates = kx.ridge(kx.RBF(), X, Y, reg=0.1), []
    for own, rest in splits(24):
        lower, upper = conformal.intervals(model, POOL[own], POOL_Y[own], scale=scale)(POOL[rest])
        rates.append(
            np.mean((np.asarray(lower) <= POOL_Y[rest]) & (POOL_Y[rest] <= np.asarray(upper)))
        )
    assert_mean_rate(rates, 23 / 25)


CLASSIFIERS = {
    "one_vs_one": lambda y: kx.multiclass.one_vs_one(kx.RBF(2.0), X, y),
    "one_vs_rest": lambda y: kx.multiclass.one_vs_rest(kx.RBF(2.0), X, y),
    "multinomial": lambda y: kx.multiclass.multinomial(kx.RBF(2.0), X, y, reg=1.0),
    "predict_proba": lambda y: LogisticRegression().fit(X, y),
    "decision_function": lambda y: SVC().fit(X, y),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.quick(2)
def test_sets_cover_at_the_rate_of_their_rank_and_are_small(name):
    y, truth = (NAMES[np.digitize(values, [-0.3, 0.8])] for values in (Y, POOL_Y))
    model, rates, sizes = CLASSIFIERS[name](y), [], []
    for own, rest in splits(24):
        sets = conformal.class_sets(model, POOL[own], pd.Series(truth[own]))
        masks = np.asarray(sets(POOL[rest], coverage=0.7))
        rates.append(masks[truth[rest, None] == sets.classes[None]].mean())
        sizes.append(masks.sum(1).mean())
    assert_mean_rate(rates, 18 / 25)
    assert np.mean(sizes) < 1.5  # chance would need 2.2 classes


def test_the_jackknife_covers():
    rates = []
    for own, rest in splits(39):
        ends = conformal.jackknife(kx.RBF(2.0), POOL[own], POOL_Y[own], reg=0.1)(POOL[rest])
        lower, upper = np.asarray(ends)
        rates.append(np.mean((lower <= POOL_Y[rest]) & (POOL_Y[rest] <= upper)))
    assert 0.89 < np.mean(rates) < 0.93


def by_refitting(K, y, reg, fit_intercept):
    """K is on the 60 training rows and then the queries."""
    ends = []
    for row in range(60):
        others = np.delete(np.arange(60), row)
        coef, level = reference.ridge(
            K[np.ix_(others, others)], y[others], reg, None, fit_intercept
        )
        f = K[:, others] @ coef + level
        ends.append([f[60:] - abs(y[row] - f[row]), f[60:] + abs(y[row] - f[row])])
    ends = np.sort(ends, 0)
    return np.array([ends[5, 0], ends[54, 1]])


@pytest.mark.cross(kernel=["rbf", "linear"], fit_intercept=[True, False], reg=[0.1, 1e-6])
@pytest.mark.quick(2)
def test_the_jackknife_equals_sixty_fits(kernel, fit_intercept, reg, monkeypatch):
    monkeypatch.setattr(_jackknife, "_FLOATS_AT_ONCE", 8 * 120)
    rows, y = np.vstack([X, POOL[:20]]), np.column_stack([Y, X[:, 1] ** 2])
    own, K = (
        (kx.RBF(1.5), rbf(rows, rows, 1.5)) if kernel == "rbf" else (kx.Linear(), rows @ rows.T)
    )
    offset = 1e6 * (kernel == "rbf")
    band = conformal.jackknife(own, X + offset, y, reg=reg, fit_intercept=fit_intercept)
    expected = np.stack([by_refitting(K, column, reg, fit_intercept) for column in y.T], -1)
    assert_close(band(POOL[:20] + offset), expected, atol=1e-3 * np.abs(expected).max())


def test_the_jackknife_is_right_or_refuses_where_float32_is_final(only_float32):
    rows = np.vstack([X, POOL[:20]])
    band = conformal.jackknife(kx.RBF(), X, Y, reg=0.1)
    assert_close(band(POOL[:20]), by_refitting(rbf(rows, rows), Y, 0.1, False), atol=1e-3)
    with pytest.raises(kx.SolveError, match="leave rows out"):
        conformal.jackknife(kx.Linear(), X, Y, reg=1e-6)


def test_the_jackknife_has_a_gradient():
    def width(lengthscale):
        lower, upper = conformal.jackknife(kx.RBF(lengthscale), X, Y, reg=0.1)(POOL[:20])
        return (upper - lower).mean()

    def expected(lengthscale):
        rows = np.vstack([X, POOL[:20]])
        return np.ptp(by_refitting(rbf(rows, rows, lengthscale), Y, 0.1, False), axis=0).mean()

    assert_close(jax.grad(width)(1.5), central_difference(expected, 1.5), rtol=1e-2)


def test_under_jit_vmap_and_grad():
    def ends(y, slope):
        band = conformal.intervals(lambda rows: slope * rows[:, 0], np.ones((9, 1), "f"), y)
        return band(np.zeros((1, 1), "f"), 0.8)[1][0]

    y = np.arange(2.0, 11.0)
    assert_close(jax.jit(jax.vmap(ends, (0, None)))(np.stack([y, 2 * y]), 1.0), [8, 17], rtol=1e-4)
    assert_close(jax.grad(ends, 1)(y, 1.0), -1, rtol=1e-4)
    assert np.isnan(jax.jit(ends)(np.where(y == 2, np.nan, y), 1.0))

    def masks(y):
        return conformal.class_sets(first_column, X, y)(POOL)

    assert np.array_equal(jax.jit(masks)(labels(X)), masks(labels(X)))
    assert jax.jit(masks)(labels(X) + 1).all()


def test_an_estimator_keeps_its_frame_and_its_digits():
    frame, y = pd.DataFrame(X, columns=list("abc")), 1e9 + X[:, 0] + np.resize([-0.5, 0.5], 60)
    model = LinearRegression().fit(frame, y)
    lower, upper = conformal.intervals(model, frame, pd.Series(y))(frame)
    assert_close(upper - lower, 2 * np.sort(np.abs(y - model.predict(frame)))[54], atol=1e-5)


@pytest.mark.parametrize("coverage", [0.55, np.float32(0.55)])
def test_rounding_moves_no_rank_and_drops_no_tie(coverage):
    rows = np.zeros((99, 1), np.float32)
    assert conformal.intervals(first_column, rows, np.arange(1, 100))(rows, coverage)[1][0] < 55.1
    y = np.float64(rows[:, 0]) + 0.7
    assert np.all(conformal.intervals(first_column, rows, y)(rows, coverage)[1] >= y)


def test_saved_ones_give_the_same(tmp_path):
    bands = [
        conformal.intervals(kx.ridge(kx.RBF(), X, Y, reg=0.1), POOL, POOL_Y, scale=distance),
        conformal.class_sets(kx.svm(kx.RBF(), X, labels(X)), POOL, labels(POOL)),
        conformal.jackknife(kx.RBF(), X, Y, reg=0.1),
    ]
    kx.save(tmp_path / "bands", bands)
    for band, loaded in zip(bands, kx.load(tmp_path / "bands", code=[distance]), strict=True):
        assert np.array_equal(loaded(POOL), band(POOL))
        assert repr(loaded) == repr(band)


def distance(rows):
    return (rows**2).sum(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: conformal.intervals(first_column, X, Y)(X, 0.99), "at least 99 calibration rows"),
        (lambda: conformal.intervals(first_column, X, Y)(X, 90), "coverage must be"),
        (lambda: conformal.intervals(first_column, X, Y[:, None]), r"y has shape \(60, 1\)"),
        (lambda: conformal.intervals(first_column, X, Y * np.nan), "y holds NaN"),
        (lambda: conformal.intervals(first_column, X, Y, scale=first_column), "scale must be"),
        (lambda: conformal.intervals(Y, X, Y), "model must be"),
        (lambda: conformal.intervals(SVC().fit(X, Y > 0), X, Y), "is a classifier"),
        (lambda: conformal.class_sets(first_column, X, 1 * (Y > 0)), "y holds 0, .* classes="),
        (lambda: conformal.class_sets(first_column, X, Y > 0, classes=[1]), "gives 2 scores"),
        (lambda: conformal.class_sets(LinearRegression().fit(X, Y), X, Y), "For a regression"),
        (lambda: conformal.jackknife(kx.RBF(), X[:1], Y[:1], reg=1), "at least two"),
        (lambda: conformal.jackknife(kx.RBF(), X, np.zeros(10**6), reg=1), "conformal.intervals"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_an_estimators_scores_by_pair_give_small_sets():
    names = NAMES[np.digitize(POOL[:, 0], [-0.5, 0.5])]
    model = SVC(decision_function_shape="ovo").fit(POOL[:100], names[:100])
    assert conformal.class_sets(model, POOL[100:], names[100:])(X, 0.9).sum(1).mean() < 1.2
