"""Every loss beside its formula in NumPy, and its optimum by a float64 solver of another kind."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special

import kernax as kx
from tests import reference


class OwnLogistic(kx.Loss):
    """Written as users write it, so that it overflows."""

    takes_labels = True

    def __call__(self, y, f):
        return jnp.log(1 + jnp.exp(-y * f))


class OwnCosh(kx.Loss):
    """Its curvature has no bound."""

    def __call__(self, y, f):
        return jnp.cosh(f - y) - 1


class OwnAbsolute(kx.Loss):
    is_smooth = False

    def __call__(self, y, f):
        return jnp.abs(f - y)


class Entry(NamedTuple):
    make: Callable
    value: Callable
    box: Callable | None = None
    """For a loss with a kink: the targets and bounds of its dual variables at C = 1."""


def huber(error, delta):
    return scipy.special.huber(delta, error)


LOSSES = {
    "squared": Entry(kx.Squared, lambda y, f: (f - y) ** 2 / 2),
    "hinge": Entry(
        kx.Hinge,
        lambda y, f: np.maximum(1 - y * f, 0),
        lambda y: [(y, np.minimum(y, 0), np.maximum(y, 0))],
    ),
    "squared hinge": Entry(kx.SquaredHinge, lambda y, f: np.maximum(1 - y * f, 0) ** 2),
    "smooth hinge": Entry(
        lambda: kx.SmoothHinge(0.5), lambda y, f: 2 * huber(np.maximum(1 - y * f, 0), 0.5)
    ),
    "logistic": Entry(kx.Logistic, lambda y, f: np.logaddexp(0, -y * f)),
    "tube": Entry(
        lambda: kx.EpsilonInsensitive(0.25),
        lambda y, f: np.maximum(np.abs(f - y) - 0.25, 0),
        lambda y: [(y - 0.25, 0, 1), (y + 0.25, -1, 0)],
    ),
    "huber": Entry(lambda: kx.Huber(0.25), lambda y, f: huber(f - y, 0.25)),
    "quantile": Entry(
        lambda: kx.Quantile(0.75),
        lambda y, f: (y - f) * (0.75 - (y < f)),
        lambda y: [(y, -0.25, 0.75)],
    ),
    "own logistic": Entry(OwnLogistic, lambda y, f: np.logaddexp(0, -y * f)),
    "own cosh": Entry(OwnCosh, lambda y, f: np.cosh(f - y) - 1),
    "own absolute": Entry(OwnAbsolute, lambda y, f: np.abs(f - y), lambda y: [(y, -1, 1)]),
}
SMOOTH = [name for name, entry in LOSSES.items() if entry.box is None]


def targets_for(name, X):
    return (reference.labels if LOSSES[name].make().takes_labels else reference.targets)(X)


def objective(name, K, y, coef, intercept, reg, weights):
    return weights @ LOSSES[name].value(y, K @ coef + intercept) + reg / 2 * coef @ K @ coef


def optimum(name, K, y, reg, weights, fit_intercept):
    """The least objective, its coef and its intercept."""
    entry, n = LOSSES[name], len(y)
    if entry.box is None:
        coef, intercept = _by_bfgs(entry.value, K, y, reg, weights, fit_intercept)
    else:
        pieces = [(t, low * weights / reg, high * weights / reg) for t, low, high in entry.box(y)]
        rows = np.ones(n * len(pieces)) if fit_intercept else None
        Q = np.tile(K, (len(pieces), len(pieces)))
        beta, levels = reference.box_qp(Q, *np.hstack(pieces), rows)
        coef, intercept = beta.reshape(-1, n).sum(0), levels.sum()
    return objective(name, K, y, coef, intercept, reg, weights), coef, intercept


def _by_bfgs(value, K, y, reg, weights, fit_intercept):
    eigenvalues, vectors = np.linalg.eigh(K)
    kept = eigenvalues > 1e-11 * eigenvalues[-1]
    roots, vectors = np.sqrt(eigenvalues[kept]), vectors[:, kept]
    design = np.column_stack([vectors * roots, np.full(len(y), float(fit_intercept))])
    penalty = np.append(np.full(len(roots), reg), 0)

    def slopes(x):
        return weights * reference.central_difference(lambda f: value(y, f), design @ x, 1e-6)

    def value_and_gradient(x):
        total = weights @ value(y, design @ x) + penalty @ x**2 / 2
        return total, design.T @ slopes(x) + penalty * x

    start = np.zeros(len(penalty))
    x = scipy.optimize.minimize(value_and_gradient, start, jac=True, tol=1e-10).x
    # Where K is singular, the slopes give the part of coef that the function does not.
    dual = -slopes(x) / reg
    return dual + vectors @ (x[:-1] / roots - vectors.T @ dual), x[-1] * fit_intercept
