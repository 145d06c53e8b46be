import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kernax._linalg.panel_cholesky import cholesky_inverse
from kernax._linalg.tiled_cholesky import Factor, Layout, Tiles
from tests.reference import assert_close, rbf, table

pytestmark = pytest.mark.usefixtures("x64")

MATRIX, VECTOR = (rbf(table(40), table(40), 2.0) + np.eye(40)) / 2, table(40, 1, seed=1)[:, 0]


@pytest.mark.parametrize("panel", [16, 39, 40], ids=["three panels", "two panels", "one piece"])
def test_a_factor_in_panels_solves(panel, tune):
    def solve(matrix, vector):
        return cholesky_inverse(lambda rows, columns: matrix[rows, columns], 40)(vector)

    tune(panel=panel)
    assert_close(jax.jit(solve)(MATRIX, VECTOR), np.linalg.solve(MATRIX, VECTOR), atol=1e-10)


def test_a_factor_in_tiles_solves():
    @jax.jit
    def solve(grid, vector, lift):
        tiles = Tiles.build(lambda i, j: grid[i, :, j], Layout.of(jnp.int32(4), 4, 10), 10, vector)
        return Factor.of(tiles, jnp.ones_like(vector), lift).solve(vector)

    solved = solve(MATRIX.reshape(4, 10, 4, 10), VECTOR.reshape(4, 10), np.full((4, 10), 0.5))
    assert_close(solved.ravel(), np.linalg.solve(MATRIX + 0.25, VECTOR), atol=1e-9)
