import pickle

import numpy as np
import pytest
import sklearn.gaussian_process as theirs
from sklearn.gaussian_process import kernels as k

import kernax as kx
import kernax.sklearn as ours
from tests.gp.exact import X, Y, Z
from tests.reference import assert_close

full = pytest.mark.full
KERNELS = {
    "each feature": 1.0 * k.RBF([1, 1, 1]) + k.WhiteKernel(0.1),
    "default": None,
    "rules": k.Matern(nu=2.5) * 2 + k.DotProduct() ** 2 * k.ConstantKernel(0.1, "fixed") + 1,
    "scaled white": k.RationalQuadratic() + k.ConstantKernel(2, "fixed") * k.WhiteKernel(),
    "periodic": k.ExpSineSquared(periodicity=3) * k.RBF(9.0) + k.WhiteKernel(),
}


@pytest.mark.filterwarnings("ignore:The optimal value")
@pytest.mark.parametrize(
    "name", ["each feature", *(pytest.param(n, marks=full) for n in list(KERNELS)[1:])]
)
def test_the_regressor_is_a_drop_in(name):
    rows, new = (own[:, :1] if name == "periodic" else own for own in (X, Z))
    options, y = {"alpha": 0.01, "normalize_y": True}, np.stack([Y, 5 + 3 * Y**2], 1)
    a, b = (m.GaussianProcessRegressor(KERNELS[name], **options) for m in (ours, theirs))
    assert_close(a.predict(new, return_std=True), b.predict(new, return_std=True))
    a, b = pickle.loads(pickle.dumps(a.fit(rows, y))), b.fit(rows, y)
    assert_close(a.log_marginal_likelihood_value_, b.log_marginal_likelihood_value_, rtol=1e-6)
    for option in ({"return_std": True}, {"return_cov": True}):
        for pair in zip(a.predict(new, **option), b.predict(new, **option), strict=True):
            assert_close(*pair, atol=2e-3)
    both = (m.log_marginal_likelihood(0 * b.kernel_.theta, True) for m in (a, b))
    assert_close(*map(np.hstack, both), rtol=1e-6)
    assert_close(a.L_ @ a.L_.T @ a.alpha_, b.y_train_, atol=1e-6)
    assert a.sample_y(new, 3).shape == b.sample_y(new, 3).shape
    assert_close(a.model_.mean(new), b.predict(new), atol=2e-3)


def test_a_kernax_kernel_learns_its_noise():
    mean, deviation = ours.GaussianProcessRegressor(kx.RBF()).fit(X, Y).predict(Z, return_std=True)
    post = kx.gp.fit(kx.RBF(), X, Y)
    assert_close((mean, deviation**2), (post.mean(Z), post.variance(Z) + post.noise), atol=5e-3)


@pytest.mark.parametrize(
    ("kernel", "edges", "scheme"),
    [
        (None, [-0.7, 0.7], "one_vs_rest"),
        pytest.param(1.0 * k.RBF(), [0], "one_vs_rest", marks=full),
        pytest.param(None, [-0.7, 0.7], "one_vs_one", marks=full),
    ],
)
def test_the_classifier_is_a_drop_in(kernel, edges, scheme):
    labels = np.array(["a", "b", "c"])[np.digitize(Y, edges)]
    a, b = (m.GaussianProcessClassifier(kernel, multi_class=scheme) for m in (ours, theirs))
    a, b = pickle.loads(pickle.dumps(a.fit(X, labels))), b.fit(X, labels)
    assert a.predict(Z).tolist() == b.predict(Z).tolist()
    assert_close(a.log_marginal_likelihood_value_, b.log_marginal_likelihood_value_, rtol=1e-4)
    assert_close(a.kernel_.theta, b.kernel_.theta, atol=0.01)
    if scheme == "one_vs_rest":
        assert_close(a.predict_proba(Z), b.predict_proba(Z), atol=2e-3)


@pytest.mark.parametrize(
    "kernel",
    [k.Matern(nu=0.7), k.ExpSineSquared(), k.RBF() * k.WhiteKernel(), k.RBF() ** 0.5, "rbf"],
)
def test_a_kernel_that_cannot_run_is_named(kernel):
    with pytest.raises(ValueError, match=r"^kernel"):
        ours.GaussianProcessRegressor(kernel).fit(X, Y)


def test_targets_in_any_units_and_a_model_in_those():
    def fitted(y, **options):
        return ours.GaussianProcessRegressor(kx.RBF(), **options).fit(X, y)

    expected = fitted(Y).predict(Z)
    assert_close(fitted(Y + 1e8).predict(Z) - 1e8, expected, atol=5e-3)
    assert_close(fitted(1e-6 * Y).predict(Z) * 1e6, expected, atol=5e-3)
    assert_close(fitted(10 * Y + 100, normalize_y=True).model_(Z), 10 * expected + 100, atol=0.05)


def test_coefficients_on_the_route_of_features():
    rows, y = np.tile(X, (7, 1)), np.tile(Y, 7)
    ours_, theirs_ = (
        module.GaussianProcessRegressor(k.DotProduct(), alpha=0.1, optimizer=None).fit(rows, y)
        for module in (ours, theirs)
    )
    assert_close(ours_.alpha_, theirs_.alpha_, atol=1e-5)
    assert not hasattr(ours_, "L_")
