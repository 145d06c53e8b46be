"""A newcomer's slips get an answer that names the cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from tests import reference
from tests.reference import assert_close

X = reference.table()
Y, SIGNS = reference.targets(X), reference.labels(X)


class Undeclared(kx.Kernel):
    def __init__(self, w):
        self.w = w

    def __call__(self, x, z):
        return self.w * x @ z


class Gaussian(kx.Kernel):
    rate: jax.Array
    power: int = 2

    def __call__(self, x, z):
        return jnp.exp(-self.rate * jnp.sum((x - z) ** self.power))


def lopsided(x, z):
    return jnp.exp(-jnp.sum((x - z) ** 2)) * (1 + jnp.tanh(x[0]) / 2)


def squared_distance(x, z):
    return jnp.sum((x - z) ** 2)


@pytest.mark.parametrize(
    ("slip", "answer"),
    [
        (lambda: kx.svm(kx.RBF, X, SIGNS), r"class RBF itself. Add parentheses"),
        (lambda: kx.fit(kx.RBF(), X, SIGNS, kx.Hinge, reg=1), r"loss .* Hinge\(\.\.\.\)"),
        (lambda: kx.svm(kx.RBF(), X, SIGNS, solver=kx.SDCA), r"solver .* SDCA\(\.\.\.\)"),
        (lambda: kx.svm(X, SIGNS, kx.RBF()), r"got float64\[60, 5\]. It is the first argument"),
        (lambda: kx.RBF(gamma=0.5), "from_gamma"),
        (lambda: kx.Matern(length_scale=2), "Matern takes lengthscale"),
        (lambda: Undeclared(1.0), "Declare it in the class, with the line `w: jax.Array`"),
        (lambda: setattr(kx.RBF(), "lengthscale", 2), "Make a new RBF"),
        (lambda: kx.svm(kx.RBF(), X, SIGNS, tol=1, solver=kx.SDCA()), "tol is for solver=None"),
        (lambda: kx.svm(kx.RBF(), X, SIGNS, tol=-1), "tol must be finite and non-negative"),
        (lambda: kx.svm(lambda x, z: None, X, SIGNS), "returned None"),
        (lambda: kx.svm(lopsided, X, SIGNS), "lopsided.* is not symmetric"),
        (lambda: kx.embed.pca(2 * kx.as_kernel(lopsided), X), "not symmetric"),
        (lambda: kx.stats.mmd(squared_distance, X, X + 1), "looks like a distance"),
        (lambda: kx.ridge(lambda x, z: jnp.linalg.norm(x - z), X, Y, reg=1), "like a distance"),
    ],
)
def test_the_answer_to_a_slip(slip, answer):
    with pytest.raises((TypeError, ValueError, AttributeError), match=answer):
        slip()


def test_what_is_no_kernel_gives_nan_under_jit():
    model = jax.jit(lambda X: kx.ridge(lopsided, X, Y, reg=1.0))(X)
    assert model.solution.status == kx.Status.INVALID_INPUT
    assert np.isnan(model.coef).all()


def test_a_negative_distance_and_a_graph_without_loops_are_no_slips():
    energy = kx.stats.mmd(lambda x, z: -squared_distance(x, z) / 2, X, X + 1)
    assert_close(energy, kx.stats.mmd(kx.Linear(), X, X + 1), rtol=1e-4)

    def edge(x, z):
        return jnp.where(x[0] == z[0], 0.0, jnp.exp(-squared_distance(x, z)))

    labels = kx.cluster.spectral(edge, [[0], [1], [5], [6]], 2).labels
    assert labels.tolist() == [0, 0, 1, 1]


def test_a_whole_number_in_a_field_for_reals_has_a_derivative():
    assert (type(Gaussian(1).rate), type(Gaussian(1).power)) == (float, int)
    tuned = kx.tuning.tune(kx.tuning.LeaveOneOut(X, Y), Gaussian(1), reg=1.0, steps=5)
    assert tuned.kernel.rate < 0.99


@pytest.mark.parametrize(
    "fit",
    [
        lambda **o: kx.svm(kx.RBF(2.0), X, SIGNS, C=10, **o),
        lambda **o: kx.svr(kx.RBF(2.0), X, Y, C=10, **o),
        lambda **o: kx.logistic(kx.RBF(2.0), X, SIGNS, reg=0.1, **o),
        lambda **o: kx.ridge(kx.RBF(2.0), X, Y, reg=1.0, **o),
        lambda **o: kx.one_class_svm(kx.RBF(2.0), X, **o),
        lambda **o: kx.multiclass.one_vs_one(kx.RBF(2.0), X, np.digitize(Y, [0.2, 1]), **o),
    ],
)
def test_a_fit_takes_the_limits_of_its_solver(fit):
    assert np.all(fit(tol=1e-5).solution.error <= 1e-5)
    with pytest.warns(kx.ConvergenceWarning, match="ran out of steps"):
        assert np.all(fit(max_steps=0).solution.steps == 0)
