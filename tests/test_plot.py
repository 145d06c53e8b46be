"""Each picture holds the numbers that it should."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import kernax as kx
from tests.reference import assert_close, labels, rbf, table

X = table(30, 2)
Y = labels(X)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_a_boundary_with_margins_and_support_vectors(ax):
    model = kx.svm(kx.RBF(), X, Y, C=10)
    assert kx.plot.decision_boundary(model, X, Y, ax=ax) is ax
    _, boundary, margins, rings, *_ = ax.collections
    for level, path in zip([0, -1, 1], boundary.get_paths() + margins.get_paths(), strict=True):
        assert_close(rbf(path.vertices, X) @ model.coef + model.intercept, level, atol=5e-3)
    assert_close(rings.get_offsets(), X[model.support])


def test_the_regions_of_many_classes(ax):
    y = np.array(["left", "middle", "right"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    kx.plot.decision_boundary(kx.multiclass.one_vs_one(kx.Linear(), X, y, C=100), X, y, ax=ax)
    for region, point in zip(ax.collections, [(-1.3, 0), (0, 0), (1.3, 0)], strict=False):
        assert region.get_paths()[0].contains_point(point)
    assert [text.get_text() for text in ax.get_legend().texts] == ["left", "middle", "right"]


def test_a_regression_with_its_tube(ax):
    model = kx.svr(kx.RBF(), X[:, :1], np.sin(X[:, 0]), epsilon=0.25)
    u, f = kx.plot.regression(model, X[:, :1], np.sin(X[:, 0]), ax=ax).lines[0].get_data()
    assert_close(f, rbf(u[:, None], X[:, :1]) @ model.coef + model.intercept, atol=1e-5)
    assert_close(ax.collections[0].get_paths()[0].vertices[:, 1].max(), f.max() + 0.25, 1e-5)


def test_a_gram_matrix_and_its_spectrum(ax):
    ordered = X[np.argsort(Y, kind="stable")]
    image = kx.plot.gram(kx.RBF(), X, Y, ax=ax).images[0].get_array()
    assert_close(image, rbf(ordered, ordered), atol=1e-6)
    values = kx.plot.spectrum(kx.RBF(), X, ax=ax).lines[0].get_ydata()
    assert_close(values, np.linalg.eigvalsh(rbf(X, X))[::-1][: len(values)] / 30, atol=1e-6)


def test_histories_and_an_embedding(ax):
    model = kx.ridge(kx.Linear(), X, Y, reg=1, solver=kx.Newton(history=True))
    errors = kx.plot.convergence(model, ax=ax).lines[0].get_ydata()
    assert_close(errors[model.solution.steps], model.solution.error)
    tuned = kx.tuning.tune(lambda kernel, reg: kernel.lengthscale, kx.RBF(2.0), reg=1, steps=3)
    assert_close(kx.plot.tuning_history(tuned, ax=ax).lines[1].get_ydata()[0], 2)
    assert repr(tuned).startswith("Tuned(RBF(lengthscale=1.6")
    assert_close(kx.plot.embedding(X, Y, ax=ax).collections[1].get_offsets(), X[Y > 0])


def test_bad_arguments(ax):
    with pytest.raises(ValueError, match=r"X must have shape \(rows, 1\)"):
        kx.plot.regression(kx.svm(kx.RBF(), X, Y), X, ax=ax)
    with pytest.raises(ValueError, match="history=True"):
        kx.plot.convergence(kx.svm(kx.RBF(), X, Y), ax=ax)
    with pytest.raises(TypeError, match="model_"):
        kx.plot.decision_boundary("svc", X, ax=ax)


def test_a_band_and_a_calibration_curve(ax):
    rows = table(2000, 1)
    y = np.sin(rows[:, 0]) + 0.3 * table(2000, 1, seed=1)[:, 0]
    post = kx.gp.posterior(kx.RBF(), rows[:300], y[:300], noise=0.09)
    outline = kx.plot.band(post, rows, ax=ax).collections[0].get_paths()[0].vertices
    reach = np.abs(outline[:, 1] - post.mean(outline[:, :1]))
    assert_close(reach, 1.96 * np.sqrt(post.variance(outline[:, :1]) + 0.09), rtol=1e-3)
    signs = kx.gp.classifier(9 * kx.RBF(), rows[:300], y[:300] > 0)
    for model, truth in [
        (post, y),
        (kx.conformal.intervals(post, rows[300:900], y[300:900]), y),
        (kx.conformal.class_sets(signs, rows[300:900], y[300:900] > 0), y > 0),
    ]:
        curve = kx.plot.calibration(model, rows[900:], truth[900:], ax=ax).lines[-2]
        assert_close(*curve.get_data(), atol=0.1)
    stated, observed = kx.plot.calibration(signs, rows, y > 0, ax=ax).lines[-2].get_data()
    assert_close(np.mean(stated), np.mean(signs(rows).max(1)), rtol=1e-5)
    assert_close(np.mean(observed), np.mean(signs.predict(rows) == (y > 0)))
