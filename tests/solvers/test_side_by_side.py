"""The blocks that an H100 solves side by side, brought down to few rows."""

import jax
import numpy as np
import pytest
from sklearn.svm import SVC, SVR

import kernax as kx
from kernax._runtime import device as _device
from kernax._solvers.dual.pair_steps import Block
from kernax._solvers.dual.side_by_side import solve_side_by_side
from tests.reference import assert_close, labels, rbf, table, targets

X = table(600, 3)
TASKS = {
    "svm": (kx.svm, kx.RBF(0.5), labels(X), SVC(gamma=2, tol=1e-7)),
    "svr": (kx.svr, kx.RBF(0.5), targets(X), SVR(gamma=2, tol=1e-7)),
    "coupled": (kx.svm, kx.Linear(), labels(X), SVC(kernel="linear", tol=1e-7)),
}


def fit(name, C):
    recipe, kernel, y, _ = TASKS[name]
    return recipe(kernel, X, y, C=C, solver=kx.WorkingSet(block_size=16), mode="streamed")


def by_peer(name, C):
    *_, y, peer = TASKS[name]
    return getattr(peer.set_params(C=C).fit(X, y), "decision_function", peer.predict)(X)


@pytest.mark.quick(1)
@pytest.mark.parametrize("name", TASKS)
def test_a_fit_is_that_of_libsvm_and_many_free_rows_take_fewer_rounds(name, tune):
    steps = []
    for blocks in 1, 4:
        tune(_device.CPU, is_cpu=False, blocks=blocks)
        assert_close((model := fit(name, 2.0))(X), by_peer(name, 2.0), atol=1e-2)
        steps.append(model.solution.steps)
    assert steps[1] < (1.5 if name == "coupled" else 0.6) * steps[0]


def test_under_vmap(tune):
    tune(_device.CPU, is_cpu=False, blocks=4)
    scores = jax.vmap(lambda C: fit("svm", C)(X))(np.array([0.01, 10.0]))
    assert_close(scores, [by_peer("svm", 0.01), by_peer("svm", 10.0)], atol=1e-2)


@pytest.mark.parametrize("gap", [0, 100])
def test_a_round_gains_where_blocks_agree_or_each_is_solved(gap):
    """Copies of one cluster would each make the whole step. Far ones differ only in their level."""
    cluster = np.repeat(np.arange(4), 8)
    rows = np.tile(table(8, 2), (4, 1)) + gap * cluster[:, None]
    slope = np.float32(cluster if gap else rows[:, 0])
    K, room = np.float32(rbf(rows, rows)), np.full(32, 100, np.float32)
    block = Block(slope, -room, room, np.arange(32), np.zeros(32, np.int32))
    change, _ = jax.jit(solve_side_by_side, static_argnums=(4, 6))(
        K, room > 0, 0 * room, block, 4, np.float32(1e-3), 10
    )
    assert abs(change.sum()) < 1e-3
    assert change @ slope - change @ K @ change / 2 > 0.1
