"""Every kernel and closure rule, as a function of one parameter, beside its float64 formula."""

import jax.numpy as jnp
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics import pairwise

import kernax as kx
from tests.reference import rbf


def spread(X):
    return np.linspace(1, 2, X.shape[1])


def periodic(t, X, Z):
    return np.exp(-2 * np.sum(np.sin(np.pi * (X[:, None] - Z) / t) ** 2, -1) / 9)


def normalized(t, X, Z):
    def own(A):
        return (np.sum(A * A, 1) + t) ** 2

    return (X @ Z.T + t) ** 2 / np.sqrt(np.outer(own(X), own(Z)))


def mixture(t, X, Z):
    waves = np.prod(np.cos(2 * np.pi * 0.03 * spread(X) * (X[:, None] - Z)), -1)
    return 2 * rbf(X, Z, t) * waves + rbf(X, Z, 2 * t)


def erf_network(t, X, Z):
    def first(A, B):
        return t * A @ B.T / A.shape[1] + 0.1

    u, v = (1 + 2 * np.diag(first(A, A)) for A in (X, Z))
    return t * 2 / np.pi * np.arcsin(2 * first(X, Z) / np.sqrt(np.outer(u, v))) + 0.1


def cauchy(t, x, z):
    return 1 / (1 + jnp.sum((x - z) ** 2) / t)


def bump(x):
    return 1 + jnp.tanh(x[0]) / 2


def matern(nu):
    return lambda t, _: kx.Matern(t, nu=nu), lambda t, X, Z: gp.Matern(t, nu=nu)(X, Z)


CATALOGUE = {
    "polynomial": (
        lambda t, _: kx.Polynomial(3, scale=t / 50, offset=0.5),
        lambda t, X, Z: pairwise.polynomial_kernel(X, Z, 3, t / 50, 0.5),
    ),
    "sigmoid": (
        lambda t, _: kx.Sigmoid(scale=t / 20, offset=-0.5),
        lambda t, X, Z: pairwise.sigmoid_kernel(X, Z, t / 20, -0.5),
    ),
    "rbf": (lambda t, _: kx.RBF(t), lambda t, X, Z: gp.RBF(t)(X, Z)),
    "rbf from gamma": (
        lambda t, _: kx.RBF.from_gamma(t / 20),
        lambda t, X, Z: pairwise.rbf_kernel(X, Z, t / 20),
    ),
    "rbf per feature": (
        lambda t, X: kx.RBF(t * spread(X)),
        lambda t, X, Z: gp.RBF(t * spread(X))(X, Z),
    ),
    "matern 1/2": matern(0.5),
    "matern 3/2": matern(1.5),
    "matern 5/2": matern(2.5),
    "rational quadratic": (
        lambda t, _: kx.RationalQuadratic(2.0, alpha=t),
        lambda t, X, Z: gp.RationalQuadratic(2.0, t)(X, Z),
    ),
    "laplacian": (
        lambda t, X: kx.Laplacian(4 * t * spread(X)),
        lambda t, X, Z: pairwise.laplacian_kernel(X / spread(X), Z / spread(X), 1 / (4 * t)),
    ),
    "periodic": (lambda t, _: kx.Periodic(3.0, period=t), periodic),
    "spectral mixture": (
        lambda t, X: kx.SpectralMixture([2, 1], np.outer([0.03, 0], spread(X)), [t, 2 * t]),
        mixture,
    ),
    "exponential power": (
        lambda t, _: kx.ExponentialPower(t, power=1.5),
        lambda t, X, Z: np.exp(-((cdist(X, Z) / t) ** 1.5)),
    ),
    "categorical": (
        lambda t, _: kx.Categorical(t).warp(jnp.sign),
        lambda t, X, Z: np.exp(-cdist(np.sign(X), np.sign(Z), "hamming") * X.shape[1] / t),
    ),
    "mixture on columns": (
        lambda t, X: kx.Mixture(
            [kx.RBF(t).on([2, 0]), kx.Projected(kx.RBF(9.0), spread(X))], [t, 1]
        ),
        lambda t, X, Z: t * rbf(X[:, [2, 0]], Z[:, [2, 0]], t) + rbf(X, Z, 9 / spread(X)),
    ),
    "network": (
        lambda t, _: kx.networks.FullyConnected(1, "erf", kind="nngp", weight_variance=t),
        erf_network,
    ),
    "sum": (
        lambda t, _: kx.RBF(t) + kx.Linear(),
        lambda t, X, Z: rbf(X, Z, t) + X @ Z.T,
    ),
    "product": (
        lambda t, _: kx.RBF(t) * kx.Linear(),
        lambda t, X, Z: rbf(X, Z, t) * (X @ Z.T),
    ),
    "scaled and shifted": (lambda t, _: t * kx.Linear() + t, lambda t, X, Z: t * (X @ Z.T) + t),
    "power": (lambda t, _: (kx.RBF(t) + 1) ** 3, lambda t, X, Z: (rbf(X, Z, t) + 1) ** 3),
    "exp": (lambda t, _: kx.RBF(t).exp(), lambda t, X, Z: np.exp(rbf(X, Z, t))),
    "warp": (
        lambda t, _: kx.RBF(t).warp(jnp.tanh),
        lambda t, X, Z: rbf(np.tanh(X), np.tanh(Z), t),
    ),
    "conformal": (
        lambda t, _: kx.RBF(t).conformal(bump),
        lambda t, X, Z: np.outer(1 + np.tanh(X[:, 0]) / 2, 1 + np.tanh(Z[:, 0]) / 2) * rbf(X, Z, t),
    ),
    "normalize": (lambda t, _: kx.Polynomial(2, offset=t).normalize(), normalized),
    "function": (
        lambda t, _: kx.as_kernel(cauchy, t),
        lambda t, X, Z: 1 / (1 + cdist(X, Z, "sqeuclidean") / t),
    ),
}
