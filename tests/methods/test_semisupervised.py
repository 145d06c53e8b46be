import jax
import numpy as np
import pytest
from sklearn.semi_supervised import LabelPropagation, LabelSpreading

import kernax as kx
from tests.methods.tables import X, slope_of, y
from tests.reference import assert_close, rbf

ROWS = np.arange(12)


def by_scikit_learn(name, rows, labelled, labels, gamma):
    peer = (LabelPropagation if name == "propagation" else LabelSpreading)(
        gamma=gamma, tol=1e-300, max_iter=3000
    )
    known = np.full(len(rows), -1)
    known[labelled] = labels
    return peer.fit(rows, known).label_distributions_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["propagation", "spreading"])
@pytest.mark.quick(1)
def test_values_and_gradient_equal_scikit_learns(name):
    def ours(gamma):
        shares = getattr(kx.semisupervised, f"label_{name}")(
            kx.RBF.from_gamma(gamma), X[:80], ROWS, y[:12]
        ).probabilities
        return (shares[:, 0] ** 2).sum(), shares

    def exact(gamma):
        return by_scikit_learn(name, X[:80], ROWS, y[:12], gamma)

    slope, shares = jax.jit(jax.grad(ours, has_aux=True))(0.3)
    assert_close(shares, exact(0.3), atol=1e-4)
    assert slope == pytest.approx(slope_of(lambda g: (exact(g)[:, 0] ** 2).sum(), 0.3), rel=2e-3)


def test_faint_scores_are_right_and_absent_ones_are_reported():
    line = np.r_[np.arange(41.0), 1000][:, None]
    with pytest.warns(kx.ConvergenceWarning, match="No label reaches 1 rows, such as row 41"):
        found = kx.semisupervised.label_spreading(kx.RBF(0.5), line, [0, 40], ["left", "right"])
    W = rbf(line[:41], line[:41], 0.5) - np.eye(41)
    scores = np.linalg.inv(np.eye(41) - 0.2 * W / np.sqrt(np.outer(W.sum(0), W.sum(0))))[:, [0, 40]]
    assert scores[20].max() < 1e-15
    assert_close(found.probabilities[:41], scores / scores.sum(1)[:, None], atol=1e-3)
    assert found.labels[[19, 21]].tolist() == ["left", "right"]


def test_propagation_on_the_neighbour_graph():
    distances = np.linalg.norm(X[:, None] - X[None], axis=2)
    joined = distances.argsort(1).argsort(1)
    W = ((joined > 0) & (joined <= 8)) / 2
    W = W + W.T
    expected = np.linalg.solve((np.diag(W.sum(0)) - W)[12:, 12:], W[12:, :12] @ np.eye(2)[y[:12]])
    found = kx.semisupervised.label_propagation(
        kx.Linear(), X, np.arange(220) < 12, y[:12], neighbors=8
    )
    assert_close(found.probabilities[12:], expected, atol=1e-4)


@pytest.mark.usefixtures("x32")
def test_a_stalled_lane_is_nan():
    def ours(gap):  # two rows hang on the others by less than the rounding of their own edge
        line = np.array([[0.0], [1], [1], [2]]) + gap * np.array([[0], [0], [1], [1]])
        return kx.semisupervised.label_propagation(kx.RBF(), line, [0, 1], [0, 1])

    found = jax.vmap(ours)(np.array([1.0, 8.0]))
    assert found.status.tolist() == [kx.Status.CONVERGED, kx.Status.STALLED]
    assert_close(found.probabilities[0], ours(1.0).probabilities, atol=1e-5)
    assert np.isnan(found.probabilities[1]).all()
