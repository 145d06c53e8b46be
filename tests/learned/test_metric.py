import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import kernax as kx
from kernax.metric._gradients import gradients
from tests.reference import assert_close, table

full = pytest.mark.full
X = table(600, 50)
Y = X[:, 3] * X[:, 7] + np.sin(X[:, 3]) + 0.1 * table(600, 1, seed=1)[:, 0]


def cauchy(x, z):
    return 1 / (1 + jnp.sum((x - z) ** 2) / 100)


@pytest.mark.parametrize(
    "kernel",
    [kx.ExponentialPower(2.0, power=1.4), kx.RBF([1, 2, 3]), pytest.param(cauchy, marks=full)],
)
def test_gradients_match_central_differences(kernel, x64):
    rows = X[:40, :3] + 100
    model = kx.ridge(kernel, rows, X[:40, 3:5], reg=0.1)
    slopes = [(model(rows + step) - model(rows - step))[:, 1] / 2e-5 for step in 1e-5 * np.eye(3)]
    assert_close(gradients(model, rows, 1), np.transpose(slopes), atol=1e-6)


@pytest.mark.parametrize("form", ["full", pytest.param("diagonal", marks=full)])
def test_two_relevant_features_among_fifty_get_the_trace(form):
    learned = kx.metric.learn(kx.RBF(10.0), X, Y, reg=0.01, rounds=7, form=form)
    diagonal = np.diagonal(learned.matrix)
    assert diagonal[[3, 7]].sum() > 0.9 * diagonal.sum()
    assert learned.losses.min() < learned.losses[0] / 10
    assert {line.split()[0] for line in learned.table(2).splitlines()[1:]} == {"x3", "x7"}


@pytest.mark.parametrize("centres", [None, pytest.param(300, marks=full)])
def test_a_metric_of_low_rank_finds_them_too(centres):
    learned = kx.metric.learn(kx.RBF(10.0), X, Y, reg=0.01, rank=4, centres=centres)
    assert learned.kernel.root.shape == (50, 4)
    assert set(np.argsort(learned.importances)[-2:]) == {3, 7}


@pytest.mark.parametrize("kernel", [kx.RBF(3.0), pytest.param(cauchy, marks=full)])
def test_a_direction_is_found_from_labels_and_serves_another_method(kernel):
    rows, direction = X[:, :6], np.array([0.6, 0, -0.8, 0, 0, 0])
    labels = np.where(np.abs(rows @ direction) > 0.7, 1, -1)
    learned = kx.metric.learn(kernel, rows, labels, kx.Logistic(), reg=0.01, rounds=3)
    assert abs(learned.directions()[1][:, 0] @ direction) > 0.99
    votes = kx.neighbors.classify(learned.kernel, rows[:400], labels[:400], rows[400:])
    assert np.mean(votes.labels == labels[400:]) > 0.95


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("gradient in the rows is 0", {"kernel": kx.Categorical()}),
        ("dense table", {"X": scipy.sparse.csr_array(X[:30, :3])}),
        ("its targets", {"y": Y}),
        ("has no rank", {"form": "diagonal", "rank": 2}),
        ("rank is 9", {"rank": 9}),
        ("validation must have", {"validation": (X, Y)}),
    ],
)
def test_bad_input_is_named(message, change):
    with pytest.raises((ValueError, TypeError), match=message):
        kx.metric.learn(**{"kernel": kx.RBF(), "X": X[:30, :3], "y": Y[:30], "reg": 1} | change)


def test_columns_keep_their_places_and_targets_their_digits():
    rows = np.column_stack([X[:, :3], np.arange(600) % 3, X[:, 4]])
    y = 1e9 + np.sin(2 * rows[:, 0]) + (rows[:, 3] == 1)
    kernel = kx.RBF(2.0).on([0, 1, 2]) * kx.Categorical().on(3)
    learned = kx.metric.learn(kernel, rows, y, reg=0.01, rounds=2)
    assert 0 < learned.losses[2] < learned.losses[0] / 3
    assert learned.importances[0] > 0.99
