import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
import sklearn.kernel_approximation
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernax as kx
from kernax.sklearn import (
    KernelRidge,
    LearnedKernelClassifier,
    LearnedKernelRegressor,
    Nystroem,
    RBFSampler,
)
from kernax.sklearn._learned.tables import Encoder
from tests.reference import assert_close, rbf, table

full = pytest.mark.full


def raw(rows, seed):
    rng = np.random.default_rng(seed)
    a, b, c = rng.standard_normal((3, rows))
    town, is_gap = rng.choice(["Oslo", "Lima", "Pune"], rows), rng.random(rows) < 0.1
    frame = {
        "pay": np.exp(3 * a),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(100 * b, "D"),
        "$town$": town,
        "gappy": pd.array(np.where(is_gap, np.nan, c), "Float64"),
        "noise": 1e9 + rng.standard_normal(rows),
        "same": 1,
    }
    return pd.DataFrame(frame), np.sin(a) + b * (town == "Lima") + is_gap


(X, Y), (Z, TRUTH) = raw(500, 0), raw(200, 1)


@pytest.fixture(scope="module")
def fitted():
    return LearnedKernelRegressor().fit(X, 1e6 + 1e3 * Y)


def test_a_raw_table_needs_no_preparation(fitted):
    assert pickle.loads(pickle.dumps(fitted)).score(Z, 1e6 + 1e3 * TRUTH) > 0.97
    assert fitted.feature_importances_[4:].sum() < 0.02
    labels = kx.plot.importances(fitted.metric_, ax=Figure().subplots()).get_yticklabels()
    assert not next(own for own in labels if own.get_text() == "$town$ = Lima").get_parse_math()


def test_new_categories_gaps_and_other_types_are_taken(fitted):
    odd = Z.assign(**{"$town$": "Kyiv", "pay": np.nan})
    assert np.all(np.abs(fitted.predict(odd) - 1e6) < 5e3)
    same = Z.astype({"$town$": "category", "noise": object, "day": "datetime64[ms]"})
    assert_close(fitted.predict(same), fitted.predict(Z), atol=1e-2)
    for message, bad in [
        ("'pay' of X held numbers", Z.assign(pay="much")),
        ("'pay' of X holds infinity", Z.assign(pay=np.inf)),
        ("unseen at fit time:\n- wage", Z.rename(columns={"pay": "wage"})),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.predict(bad)


@pytest.mark.parametrize("most", [50_000, pytest.param(300, marks=full)])
def test_labels_get_calibrated_probabilities(most):
    labels, truth = (np.array(["a", "b", "c"])[np.digitize(y, [-0.3, 0.6])] for y in (Y, TRUTH))
    model = LearnedKernelClassifier(max_exact_rows=most).fit(X, labels)
    accuracy = model.score(Z, truth)
    assert accuracy > 0.85
    assert_close(model.predict_proba(Z).max(1).mean(), accuracy, atol=0.06)


def test_a_rare_class_keeps_its_small_chance():
    labels = np.random.default_rng(0).choice(3, 500, p=[0.8, 0.18, 0.02])
    chances = LearnedKernelClassifier().fit(X, labels).predict_proba(Z).mean(0)
    assert_close(chances, np.bincount(labels) / 500, rtol=0.5)


DAYS = pd.Series(pd.date_range("2020-01-01", periods=50))
COUNTS = pd.Series(np.arange(50))


@pytest.mark.parametrize(
    "column",
    [
        *(DAYS.dt.date, DAYS.dt.to_period("D"), DAYS.astype(object), DAYS.astype(str)),
        *(pd.to_timedelta(COUNTS, "us"), pd.to_datetime(COUNTS, unit="m").dt.time),
        COUNTS.astype(str),
    ],
)
def test_every_kind_of_time_and_numeral_is_a_number(column):
    frame = column.to_frame()
    assert_close(Encoder.of(frame)(frame)[:, 0], scipy.stats.zscore(COUNTS), atol=1e-6)


def test_columns_that_change_after_the_fit():
    frame = pd.DataFrame({1: pd.Categorical(COUNTS % 3), 2: DAYS, 3: [0.3, 0.1 + 0.2] * 25})
    encode = Encoder.of(frame)
    same = pd.DataFrame({1: (COUNTS % 3).astype("Float32"), 2: DAYS.astype(str), 3: 0.31})
    assert_close(encode(same), encode(frame), atol=1e-6)
    with pytest.raises(ValueError, match="columns of the fit, in order"):
        encode(frame[[2, 1, 3]])
    with pytest.raises(ValueError, match="Column 2 of X held times"):
        encode(pd.DataFrame({1: 0, 2: COUNTS, 3: 0.3}))


ROWS = table(200, 3)


@pytest.mark.parametrize(
    "options",
    [{"gamma": 0.3}, {"kernel": "poly", "n_components": 9}, {"kernel": np.dot, "n_components": 3}],
    ids=["rbf", "poly", "function"],
)
def test_nystroem_gives_scikit_learns_features(options):
    options = {"n_components": 30, "random_state": 1} | options
    ours, theirs = (
        c(**options).fit(ROWS) for c in (Nystroem, sklearn.kernel_approximation.Nystroem)
    )
    assert_close(ours.transform(ROWS[:9]), theirs.transform(ROWS[:9]), atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, pytest.param(scipy.sparse.csr_array, marks=full)])
def test_random_features_estimate_the_kernel(form):
    features = RBFSampler(gamma=0.5, n_components=20_001, random_state=0).fit_transform(
        form(ROWS[:9])
    )
    assert features.shape == (9, 20_001)
    assert_close(features @ features.T, rbf(ROWS[:9], ROWS[:9]), atol=0.04)


def test_ridge_on_centres_in_a_pipeline():
    exact, near = (
        make_pipeline(StandardScaler(), KernelRidge(kernel="rbf", gamma=0.1, n_centres=count))
        for count in (None, 80)
    )
    found = near.fit(100 * ROWS, ROWS[:, 0]).predict(100 * ROWS)
    assert near[-1].model_.primal_weights.shape == (80,)
    assert_close(found, exact.fit(100 * ROWS, ROWS[:, 0]).predict(100 * ROWS), atol=0.02)
