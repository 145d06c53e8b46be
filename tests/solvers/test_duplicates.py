"""A default SVM or SVR on the host merges equal rows, and nothing shows it but the time."""

import jax
import numpy as np
import pytest
from sklearn.svm import SVC, SVR

import kernax as kx
from kernax._solvers import duplicates
from tests.reference import assert_close, rbf, table, targets

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs the host")

RNG = np.random.default_rng(0)
X = table(400, 6)[RNG.integers(400, size=4200)]
Y = np.round(targets(X))  # with noise, so equal rows also have unequal targets
SIGNS, WEIGHTS = np.where(Y > 0, 1.0, -1.0), RNG.choice([0, 0.1, 1, 3], len(X))


@pytest.fixture
def merged_sizes(monkeypatch):
    sizes, merged = [], duplicates.Duplicates.merged

    def noted(self, problem):
        sizes.append(len(self.firsts))
        return merged(self, problem)

    monkeypatch.setattr(duplicates.Duplicates, "merged", noted)
    return sizes


@pytest.mark.parametrize(("fit", "peer", "y"), [(kx.svm, SVC, SIGNS), (kx.svr, SVR, Y)])
@pytest.mark.quick(1)
def test_the_fit_is_that_of_all_rows(fit, peer, y, merged_sizes):
    model, used = fit(kx.RBF(2.0), X, y, C=0.7, weights=WEIGHTS), WEIGHTS > 0
    assert merged_sizes == [len(np.unique(np.column_stack([X, y]), axis=0))]
    peer = peer(C=0.7, gamma=0.125, tol=1e-6).fit(X[used], y[used], WEIGHTS[used])
    expected = getattr(peer, "decision_function", peer.predict)(X[:300])
    coef = np.float64(model.coef)
    assert_close(rbf(X[:300], X, 2.0) @ coef + model.intercept, expected, atol=5e-3)
    assert np.all(np.abs(coef) <= 0.7 * WEIGHTS * (1 + 1e-6))
    assert abs(coef.sum()) < 1e-3
    is_free = (coef != 0) & (np.abs(coef) < 0.7 * WEIGHTS * (1 - 1e-6))
    assert len(np.unique(np.column_stack([X, y])[is_free], axis=0)) == is_free.sum()
    assert fit(kx.RBF(2.0), X, y, C=0.7, weights=WEIGHTS, init=model).solution.steps <= 1


def test_the_gradient_is_that_of_a_fit_that_merges_nothing(merged_sizes):
    def slope(solver):
        def score(C):
            return kx.svm(kx.RBF(2.0), X, SIGNS, C=C, solver=solver)(X[:50]) @ SIGNS[:50]

        return jax.grad(score)(0.3)

    assert_close(slope(None), slope(kx.WorkingSet()), rtol=1e-2)
    assert len(merged_sizes) == 1


def test_two_distinct_rows():
    rows, y = np.repeat([[0.0], [1.0]], [3000, 1500], 0), np.repeat([-1, 1], [3000, 1500])
    model = kx.svm(kx.RBF(), rows, y, C=0.01)
    assert_close(model([[0.0], [1.0]]), [-1, 1], atol=1e-3)
    assert len(model.support) == 2 * np.ceil(100 / (1 - np.exp(-0.5)))


def test_rows_that_differ_far_below_their_size_stay_apart(merged_sizes):
    rows = np.column_stack([np.full(4200, 1e30), np.arange(4200) % 7]).astype(np.float32)
    y = np.where(np.arange(4200) % 7 == 3, 1, -1)
    assert_close(kx.svm(kx.RBF(0.5), rows, y)(rows[:7]), y[:7], atol=1e-2)
    assert merged_sizes[0] >= 7


def test_large_groups_end_exactly_on_their_bounds_or_at_zero(x64):
    rows = table(40, 3)[np.arange(6000) % 40]
    y = np.where(targets(rows) + np.random.default_rng(0).standard_normal(6000) > 0, 1, -1)
    for C in 0.7, 30:
        sizes = np.abs(kx.svm(kx.RBF(), rows, y, C=C).coef) / C
        assert not np.any((sizes > 0) & (sizes < 1e-9))
        assert not np.any((sizes < sizes.max()) & (sizes > 1 - 1e-9))


def test_repeats_still_count_for_the_unit_of_the_tolerance():
    rows = np.vstack([np.tile(table(400, 6), (10, 1)), table(200, 6, seed=1) + 20])
    y = np.sin(rows[:, 0]) * np.repeat([1e-3, 2], [4000, 200])
    scores = kx.svr(kx.RBF(), rows, y, C=10, epsilon=1e-4)(rows[:400])
    assert_close(scores, y[:400], atol=1.5e-4)
