import jax
import numpy as np
import pytest
import scipy.optimize

from kernax._linalg.projection import project
from tests.reference import assert_close


def test_projection_matches_a_root_finder(x64):
    rng, jitted = np.random.default_rng(0), jax.jit(project)
    for _ in range(300):
        point = rng.standard_normal(12) * 10.0 ** rng.integers(-2, 3)
        lower, upper = -rng.choice([0, 0, 1, np.inf], 12), rng.choice([0, 0, 1, np.inf], 12)
        rate = 10.0 ** rng.uniform(-2, 2, 12)
        total = np.clip(rng.standard_normal(12), lower, upper).sum()

        def clipped(shift, point=point, rate=rate, lower=lower, upper=upper):
            return np.clip(point - shift * rate, lower, upper)

        root = scipy.optimize.brentq(lambda s, t=total: clipped(s).sum() - t, -1e7, 1e7, xtol=1e-15)
        actual, _ = jitted(point, lower, upper, total, rate=rate)
        assert_close(actual, clipped(root), atol=1e-9)


@pytest.mark.usefixtures("x32")
def test_a_feasible_point_is_left_alone():
    point = np.float32([0.1, 0.2, -0.3, 0])
    assert np.array_equal(project(point, -np.ones(4), np.ones(4), 0.0)[0], point)
