import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats
from sklearn.gaussian_process import GaussianProcessClassifier, kernels

import kernax as kx
from tests.gp.exact import X, Y, Z
from tests.reference import assert_close

full, LABELS = pytest.mark.full, np.where(Y > 0, "up", "down")


@pytest.mark.parametrize("mode", ["auto", pytest.param("streamed", marks=full)])
def test_the_latent_function_is_scikit_learns(mode):
    peer = GaussianProcessClassifier(9 * kernels.RBF(1.5), optimizer=None).fit(X, LABELS)
    model = kx.gp.classifier(9 * kx.RBF(1.5), X, LABELS, mode=mode)
    [latent], (mean, variance) = model.latent, peer.latent_mean_and_variance(Z)
    assert_close(latent.mean(Z), mean, atol=2e-3)
    assert_close(latent.variance(Z), variance, rtol=2e-3)
    assert_close(model.log_marginal_likelihood(), peer.log_marginal_likelihood_value_, rtol=1e-3)
    assert model.predict(Z).tolist() == peer.predict(Z).tolist()
    steps = np.linspace(-8, 8, 2001)[:, None]
    chances = scipy.special.expit(mean + steps * variance**0.5) * scipy.stats.norm.pdf(steps)
    assert_close(model(Z)[:, 1], scipy.integrate.trapezoid(chances, steps, axis=0), atol=5e-4)


def test_three_classes_go_into_conformal_sets():
    names = np.array(["a", "b", "c"])[np.digitize(Y, [-0.7, 0.7])]
    peer = GaussianProcessClassifier(4 * kernels.RBF(), optimizer=None).fit(X, names)
    model = kx.gp.classifier(4 * kx.RBF(), X, names)
    assert_close(model.probabilities(Z), peer.predict_proba(Z), atol=2e-3)
    assert kx.conformal.class_sets(model, X, names).classes.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("part", ["maximum", pytest.param("gradient", marks=full)])
def test_the_evidence_is_maximised_as_scikit_learn_does(part):
    peer = GaussianProcessClassifier(1.0 * kernels.RBF()).fit(X, LABELS)
    if part == "maximum":
        found = kx.gp.fit_classifier(kx.RBF(), X, LABELS).log_marginal_likelihood()
        assert_close(found, peer.log_marginal_likelihood_value_, rtol=1e-3)
        return

    def evidence(logs):
        amplitude, scale = jax.numpy.exp(logs)
        return kx.gp.classifier(amplitude * kx.RBF(scale), X, LABELS).log_marginal_likelihood()

    expected = peer.log_marginal_likelihood([1.0, 0.0], eval_gradient=True)[1]
    assert_close(jax.jit(jax.grad(evidence))(np.array([1.0, 0.0])), expected, rtol=2e-3)
