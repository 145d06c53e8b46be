"""Real tables. They have one shape, so that the tests share compiled programs."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

_X, _y = load_breast_cancer(return_X_y=True)
_order = np.random.default_rng(0).permutation(len(_X))
_X, _y = scale(_X)[_order], _y[_order]
X, y, QUERIES = _X[:220, :10], _y[:220], _X[220:260, :10]
OTHER_VIEW = _X[:220, 20:26]
TARGET = _X[:220, 20]


def slope_of(fn, at, step=1e-6):
    return (fn(at + step) - fn(at - step)) / (2 * step)
