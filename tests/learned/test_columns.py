import jax
import numpy as np
import pandas as pd
import pytest

import kernax as kx
from tests.reference import assert_close, rbf, table

X = table(60, 3)
CODES = np.arange(60) % 4


def test_columns_by_name_keep_the_digits_of_a_time():
    frame = pd.DataFrame({"kind": CODES, "time": 1.7e9 + X[:, 0], "a": X[:, 1]})
    kernel = kx.RBF().on("time", frame) * kx.Categorical(2.0).on(0) + kx.RBF(2.0).on([-1])
    same = np.exp(-0.5 * (CODES[:, None] != CODES))
    expected = rbf(X[:, :1], X[:, :1]) * same + rbf(X[:, 1:2], X[:, 1:2], 2)
    assert_close(kx.gram(kernel, frame), expected, atol=1e-5)
    assert kernel.valid_by_construction


def test_an_unknown_column_is_named():
    with pytest.raises(ValueError, match="0 columns named 'b'"):
        kx.RBF().on("b", ["a"])
    with pytest.raises(TypeError, match="To find column 'b'"):
        kx.RBF().on(["b"])
    with pytest.raises(ValueError, match="on column 3, and X has 3"):
        kx.gram(kx.RBF().on(3), X)


def test_a_mixture_learns_which_kernel_matters():
    kernel = kx.Mixture([kx.RBF().on(k) for k in range(3)])
    y = np.sin(2 * X[:, 1]) + 0.05 * table(60, 1, seed=1)[:, 0]
    weights = kx.gp.fit(kernel, X, y, frozen="lengthscale").kernel.weights
    assert weights[1] > 0.99 * weights.sum()
    assert weights.min() >= 0


def test_a_weight_of_zero_has_its_derivative():
    def total(weights):
        kernel = kx.Mixture([kx.Linear().on(0), kx.Linear().on(1)], weights)
        return kx.gram(kernel, X).sum()

    assert_close(jax.grad(total)(np.array([1.0, 0.0])), X[:, :2].sum(0) ** 2, rtol=1e-4)
