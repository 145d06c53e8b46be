import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.gaussian_process import kernels as gp

import kernax as kx
from benchmarks import data as sets
from kernax import tuning
from tests import reference
from tests.reference import assert_close, labels, table, targets

X = table(60, 3)
Y = targets(X)


def test_it_finds_the_optimum_of_a_gaussian_process(x64):
    prior = kernels.ConstantKernel() * kernels.RBF(2.0) + kernels.WhiteKernel(0.1)
    peer = GaussianProcessRegressor(prior).fit(X, Y)
    criterion = tuning.MarginalLikelihood(X, Y)
    tuned = tuning.tune(criterion, 1.0 * kx.RBF(2.0), reg=0.1, optimizer=optax.lbfgs(), steps=20)
    assert_close(-60 * tuned.value, peer.log_marginal_likelihood_value_, rtol=1e-6)
    found = tuning.parameters(tuned.kernel)
    found = [found["constant"], found["kernel.lengthscale"], tuned.reg]
    assert_close(found, np.exp(peer.kernel_.theta), rtol=1e-3)


def test_an_svm_learns_to_ignore_a_feature_and_compiles_once():
    def tune(reg):
        criterion = tuning.KFold(X, labels(X), kx.Hinge(), folds=3, metric=kx.Logistic())
        return criterion, tuning.tune(criterion, kx.RBF([1, 1, 1]), reg=reg, frozen="reg", steps=12)

    criterion, tuned = tune(1.0)
    assert tuned.kernel.lengthscale.argmax() == 2
    assert tuned.reg == 1
    assert tuned.value == tuned.history.value.min() < tuned.history.value[0]
    assert tuned.history.parameters["lengthscale"].shape == (12, 3)
    assert_close(criterion(tuned.kernel, 1.0), tuned.value, rtol=1e-3)
    with reference.compilations() as seen:
        tune(2.0)
    assert seen == []


def distance_from(target):
    def criterion(kernel, reg):
        values = [*tuning.parameters(kernel).values(), reg]
        return sum(jnp.sum((value - target) ** 2) for value in values)

    return criterion


def test_what_stays_positive_and_what_stays_put():
    own = kx.as_kernel(lambda p, x, z: p["a"] * p["b"], {"a": 1.0, "b": 1.0})
    kernel = kx.Periodic(period=2.0) + own
    tuned = tuning.tune(distance_from(-1), kernel, reg=1, frozen="period", positive=["params.a"])
    found = tuning.parameters(tuned.kernel)
    assert found["left.period"] == 2
    assert found["right.params.b"] < -0.5
    assert all(0 < v < 0.5 for v in (found["left.lengthscale"], found["right.params.a"], tuned.reg))


def test_it_steps_back_from_nan_and_runs_under_vmap():
    def best_reg(edge):
        def criterion(_, reg):
            return jnp.where(reg > edge, reg, jnp.nan)

        return tuning.tune(criterion, kx.Linear(), reg=1.0, optimizer=optax.sgd(0.3)).reg

    edges = jnp.array([0.3, 0.5])
    found = jax.vmap(best_reg)(edges)
    assert np.all(found > edges)
    assert_close(found, edges, rtol=1e-2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen": "scale"}, "frozen names 'scale'.*lengthscale"),
        ({"frozen": ["reg", "lengthscale"]}, "nothing to tune"),
        ({"reg": 0}, "reg must be finite and positive"),
        ({"optimizer": optax.adam}, "optimizer must be"),
        ({}, "y holds NaN"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tuning.tune(tuning.LeaveOneOut(X, Y * np.nan), kx.RBF(), **{"reg": 1.0} | options)


@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit], ids=["eager", "jit"])
@pytest.mark.quick(1)
def test_raw_targets_reach_the_likelihood_of_a_gaussian_process(wrap):
    y = 1000 * Y + 3000
    peer = GaussianProcessRegressor(
        gp.ConstantKernel(1e7, (1, 1e12)) * gp.RBF(2.0) + gp.WhiteKernel(1e4, (1, 1e12))
    ).fit(X, y)
    criterion = tuning.MarginalLikelihood(X, y)
    tuned = wrap(lambda reg: tuning.tune(criterion, kx.RBF(), reg=reg))(1.0)
    assert tuned.status == kx.Status.CONVERGED
    assert_close(tuned.value, -peer.log_marginal_likelihood_value_ / len(y), atol=5e-3)
    variances = tuned.amplitude * tuned.kernel, tuned.amplitude * tuned.reg
    assert_close(criterion(*variances), tuned.value, atol=2e-3)


def test_a_traced_descent_stops_where_an_eager_one_does():
    def values(reg):
        return tuning.tune(distance_from(3), kx.Linear(), reg=reg).history.value

    eager, traced = values(1.0), jax.jit(values)(1.0)
    assert 15 < len(eager) < len(traced)
    assert eager.min() < 1e-2 * eager[0]
    assert_close(traced[: len(eager)], eager, atol=1e-4)
    assert np.all(traced[len(eager) :] == traced[len(eager) - 1])


def test_a_descent_that_is_cut_short_says_so():
    def falling(_kernel, reg):
        return -jnp.log(reg)

    assert tuning.tune(falling, kx.Linear(), reg=1.0, steps=20).status == kx.Status.MAX_STEPS
    with pytest.warns(kx.ConvergenceWarning, match="still falling after 500"):
        tuning.tune(falling, kx.Linear(), reg=1e-10)


def test_raw_bike_rentals(data_folder):
    data = sets.load(data_folder, "bike").head(800)
    kernel = kx.RBF(tuning.median_lengthscale(data.X, per_feature=True))
    tuned = tuning.tune(tuning.MarginalLikelihood(data.X, data.y), kernel, reg=1.0)
    errors = kx.ridge(tuned.kernel, data.X, data.y, reg=tuned.reg)(data.X_test) - data.y_test
    assert tuned.status == kx.Status.CONVERGED
    assert np.sqrt(np.mean(errors**2)) < 60
