"""A Gaussian process in float64 NumPy, and the data that the tests share."""

import numpy as np
import scipy.stats

from tests.reference import table

X, Z = table(150, 3), table(12, 3, seed=1)
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * np.random.default_rng(2).standard_normal(len(X))
# A constant of so large a variance is as good as one with a flat prior.
FLAT = 1e7


def moments(gram, X, y, Z, noise):
    system, cross = gram(X, X) + noise * np.eye(len(X)), gram(Z, X)
    return cross @ np.linalg.solve(system, y), gram(Z, Z) - cross @ np.linalg.solve(system, cross.T)


def evidence(gram, X, y, noise):
    lower = np.linalg.cholesky(gram(X, X) + noise * np.eye(len(X)))
    return np.sum(scipy.stats.norm.logpdf(np.linalg.solve(lower, y)).T - np.log(np.diag(lower)))


def slopes(fn, *at):
    steps = 1e-4 * np.diag(at)
    return np.array([(fn(*(at + step)) - fn(*(at - step))) / (2 * step.sum()) for step in steps])
