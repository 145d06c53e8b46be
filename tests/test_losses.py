import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernax as kx

SCORES = np.linspace(-50, 50, 20_001)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (kx.Squared(), [4.5, 0.125, 0.5]),
        (kx.Hinge(), [3, 0.5, 0]),
        (kx.EpsilonInsensitive(0.75), [2.25, 0, 0.25]),
    ],
    ids=repr,
)
def test_value_and_conjugate(loss, expected):
    assert_allclose(loss(np.ones(3), np.array([-2, 0.5, 2])), expected)
    for y in (np.float32(-1), np.float32(1)):
        values = np.asarray(loss(y, SCORES))
        for u in np.float32([-1.5, -1, -0.3, 0, 0.6, 1, 2]):
            supremum, conjugate = np.max(u * SCORES - values), loss.conjugate(y, u)
            if np.isinf(conjugate):
                assert supremum > 10  # limited only by the grid
            else:
                assert_allclose(conjugate, supremum, atol=1e-4)
