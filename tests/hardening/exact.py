"""Float64 scores for badly scaled problems, by Newton's method on the primal with a barrier.

It works on explicit features, since at C = 1e8 a dual solver loses even float64's digits.
"""

import numpy as np
import scipy.linalg
from scipy.special import expit

EPSILON = 0.1


def features_of(K):
    values, vectors = np.linalg.eigh(K)
    kept = values > 1e-15 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])


def _soft_positive_part(r, mu):
    """The least of s - mu log(s) - mu log(s - r), and its first two derivatives in r."""
    root = np.hypot(mu, r / 2)
    near, far = mu + mu**2 / (root + np.abs(r) / 2), mu + root + np.abs(r) / 2
    s, t = np.where(r > 0, far, near), np.where(r > 0, near, far)
    return s - mu * np.log(s * t / mu**2), mu / t, mu / (s * s + t * t)


def _terms(recipe, y, f, mu):
    if recipe == "ridge":
        return (f - y) ** 2 / 2, f - y, np.ones_like(f)
    if recipe == "logistic":
        return np.logaddexp(0, -y * f), -y * expit(-y * f), expit(f) * expit(-f)
    if recipe == "svm":
        value, slope, bend = _soft_positive_part(1 - y * f, mu)
        return value, -y * slope, bend
    above, below = (_soft_positive_part(side * (f - y) - EPSILON, mu) for side in (1, -1))
    return above[0] + below[0], above[1] - below[1], above[2] + below[2]


def _minimise(recipe, table, y, penalty, point, mu):
    def objective(point):
        return _terms(recipe, y, table @ point, mu)[0].sum() + penalty @ point**2 / 2

    for _ in range(200):
        values, slopes, bends = _terms(recipe, y, table @ point, mu)
        value, gradient = objective(point), table.T @ slopes + penalty * point
        rows = np.sqrt(bends)[:, None] * table
        hessian = rows.T @ rows + np.diag(penalty)
        hessian.flat[:: len(hessian) + 1] *= 1 + 1e-14
        step = -scipy.linalg.cho_solve(scipy.linalg.cho_factor(hessian), gradient)
        decrease, length = -gradient @ step, 1.0
        if decrease <= max(0.1 * mu, 1e-15 * values.sum()):
            return (point if mu else point + step), value
        while objective(point + length * step) > value - 0.1 * length * decrease:
            length /= 2
            if length < 1e-12:
                return point, value
        point = point + length * step
    return point, objective(point)


def _midpoint(recipe, y, f):
    """Of the best intercepts. The slope of the loss rises by 1 at each kink."""
    kinks = np.sort(y - f if recipe == "svm" else np.append(y - f - EPSILON, y - f + EPSILON))
    below = np.sum(y > 0) if recipe == "svm" else len(y)
    return (kinks[below - 1] + kinks[below]) / 2


def scores(recipe, features, y, reg, fit_intercept):
    """On all rows of `features`, from a fit to the first len(y)."""
    n, has_kinks = len(y), recipe in ("svm", "svr")
    features = features - features[:n].mean(0) if fit_intercept else features
    # The default driver fails to converge on some of these.
    _, sizes, axes = scipy.linalg.svd(features[:n], full_matrices=False, lapack_driver="gesvd")
    table = features @ axes[sizes > 1e-14 * sizes[0]].T
    penalty = np.full(table.shape[1], reg)
    if fit_intercept:
        table, penalty = np.column_stack([table, np.ones(len(table))]), np.append(penalty, 0)
    if not table.size:
        return np.zeros(len(table))
    point, mu = np.zeros(len(penalty)), float(has_kinks)
    while True:
        point, value = _minimise(recipe, table[:n], y, penalty, point, mu)
        if n * mu <= max(1e-12 * value, 1e-40):
            break
        mu /= 20
    f = table @ point
    return f + _midpoint(recipe, y, f[:n]) if has_kinks and fit_intercept else f
