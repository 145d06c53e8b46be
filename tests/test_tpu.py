"""Every portable route lowers for a TPU, without float64 and with each product's precision."""

import re

import jax
import pytest

import kernax as kx
from kernax._runtime import device as _device
from tests.kernels.catalogue import CATALOGUE
from tests.reference import labels, table

X = table(5000, 10)
Y = labels(X)


def fitted(loss, solver=None, kernel=kx.RBF, **options):
    def total(t):
        model = kx.fit(kernel(t), X, Y, loss, reg=t, fit_intercept=True, solver=solver, **options)
        return model(X).sum()

    return total


def linear(t):
    return t * kx.Linear()


def every_kernel(t):
    return sum(
        (kx.gram_operator(make(t, X), X, mode="streamed") @ Y).sum()
        for make, _ in CATALOGUE.values()
    )


ROUTES = {
    "kernels": every_kernel,
    "cholesky": jax.grad(fitted(kx.Squared())),
    "cg": fitted(kx.Squared(), kx.ConjugateGradient(), mode="streamed"),
    "nystrom": fitted(
        kx.Squared(),
        kernel=lambda t: kx.features.Nystrom.pivoted(kx.RBF(t), X, 50),
        mode="streamed",
    ),
    "fourier": fitted(
        kx.Squared(), kernel=lambda t: kx.features.RandomFourier.sample(kx.RBF(t), X, 50)
    ),
    "working set": jax.grad(fitted(kx.Hinge())),
    "projected gradient": fitted(kx.Hinge(), kx.ProjectedGradient()),
    "newton": jax.grad(fitted(kx.Logistic(), kernel=linear)),
    "sdca": fitted(kx.Hinge(), kx.SDCA()),
    "saga": fitted(kx.Logistic(), kx.SAGA(), linear),
    "sgd": fitted(kx.Hinge(), kx.SGD(), linear),
    "coordinate descent": fitted(kx.Logistic(), kx.CoordinateDescent(), linear),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.usefixtures("x32")
@pytest.mark.quick(1)
def test_lowers(route, tune):
    tune(_device.TPU)
    text = jax.jit(ROUTES[route]).trace(2.0).lower(lowering_platforms=("tpu",)).as_text()
    products = re.findall(r"stablehlo.dot_general.*", text)
    assert products
    assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []
    assert "f64>" not in text
    assert "xla_cpu" not in text
