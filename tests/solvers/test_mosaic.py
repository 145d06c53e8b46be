"""The Mosaic GPU kernels: interpreted and lowered anywhere, and run on a GPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from benchmarks import gpu_accuracy
from kernax._solvers.dual.pair_steps import Block
from kernax._solvers.stochastic import sdca, sweep_blocks
from kernax._solvers.stochastic.primal import derivative_at
from kernax._solvers.stochastic.sweep import Walk
from kernax._solvers.stochastic.sweep_blocks import walk_in_xla
from tests import reference
from tests.cards import lowered, running
from tests.losses.catalogue import LOSSES, SMOOTH
from tests.reference import assert_close, labels, rbf, table

pytestmark = [pytest.mark.mosaic, pytest.mark.usefixtures("x32")]


CARDS = ["h100", "a100", "t4"]


@pytest.mark.parametrize(("card", "groups"), [("a100", 1), ("a100", 2), ("t4", 2)])
def test_the_kernel_solves_a_block(card, groups):
    from kernax._solvers.dual.pair_steps_mosaic import solve_in_mosaic

    X = table(50)
    y, K = labels(X), rbf(X, X) + 0.1 * X @ X.T
    group = np.arange(50, dtype=np.int32) % groups
    distances = np.maximum(np.diag(K)[:, None] + np.diag(K) - 2 * K, 1e-7)
    lower, upper = np.minimum(y, 0), np.maximum(y, 0)
    block = jax.tree.map(jnp.asarray, Block(y, lower, upper, np.arange(50), group))
    with running(card):
        change = solve_in_mosaic(jnp.asarray(distances), block, jnp.float32(1e-3), groups)
    expected, _ = reference.box_qp(K, y, lower, upper, np.eye(groups)[group].T)
    assert_close(K @ change, K @ expected, atol=5e-3)


@pytest.mark.cross(card=CARDS, rows=[50, 3000], fit_intercept=[True, False], batched=[False, True])
@pytest.mark.quick(1)
def test_a_fit_lowers_for_cuda(card, rows, fit_intercept, batched):
    X = table(rows, 20)

    def fit(C):
        return kx.svm(kx.RBF(4.0), X, labels(X), C=C, fit_intercept=fit_intercept).coef

    program, C = (jax.vmap(fit), jnp.ones(3)) if batched else (fit, 1.0)
    assert "pair_steps" in lowered(card, program, C)


@pytest.mark.gpu
@pytest.mark.parametrize("block_size", [128, 256, 512, 1024, 2048])
def test_fits_on_a_gpu_are_right_and_repeatable(block_size):
    from sklearn.svm import SVC

    X = table(3001, 20)
    y, solver = labels(X), kx.WorkingSet(block_size=block_size)
    fit = functools.partial(kx.svm, kx.RBF.from_gamma(0.05), X, y, C=10, solver=solver)
    model = fit()
    assert_close(model(X), SVC(C=10, gamma=0.05).fit(X, y).decision_function(X), atol=5e-3)
    for _ in range(20):  # a race would show as a change
        assert np.array_equal(fit().coef, model.coef)


@pytest.mark.cross(card=["a100", "t4"], name=list(gpu_accuracy.RESPONSES))
@pytest.mark.quick(2)
def test_the_kernel_walks_a_block_as_numpy_does(card, name):
    with running(card):
        outcome = gpu_accuracy.walk_case(name, visits=40, runs=1)
    assert outcome.is_right, outcome.figures


@pytest.mark.cross(card=["a100", "t4"], name=["hinge", "logistic", "tube", "huber", "gradient"])
@pytest.mark.quick(2)
def test_the_kernel_walks_a_block_as_the_scan_does(card, name):
    from kernax._solvers.stochastic.sweep_mosaic import walk_in_mosaic

    respond, name = (derivative_at, "logistic") if name == "gradient" else (sdca._respond, name)
    loss, identity = LOSSES[name].make(), np.random.default_rng(0).integers(20, size=30)
    X = table(20)
    K = (X @ X.T)[np.ix_(identity, identity)]
    walk = Walk(labels(X)[identity], np.diag(K), identity, np.zeros(30), X[identity, 0])
    arguments = jax.tree.map(jnp.asarray, (loss, -np.triu(K, 1), walk))
    with running(card):
        walked = walk_in_mosaic(respond, *arguments)
    assert_close(walked, walk_in_xla(respond, 1, *arguments), atol=1e-5)


@pytest.mark.cross(
    only=lambda solver, loss, **_: solver is not kx.SAGA or loss in SMOOTH,
    solver=[kx.SDCA, kx.SAGA, kx.SGD],
    loss=[name for name in LOSSES if not name.startswith("own")],
    batched=[False, True],
    card=CARDS,
)
@pytest.mark.quick(4)
def test_a_pass_lowers_for_cuda(solver, loss, batched, card):
    respond = sdca._respond if solver is kx.SDCA else derivative_at
    vector = jnp.ones(1024)
    walk = Walk(vector, vector, vector.astype(int), vector, vector)

    def run(influence):
        return sweep_blocks._walk(respond, 1, LOSSES[loss].make(), influence, walk)

    influence = jnp.ones([2] * batched + [1024] * 2)
    assert lowered(card, jax.vmap(run) if batched else run, influence) == {"sweep"}


@pytest.mark.parametrize("solver", [kx.SDCA(), kx.SAGA(batch_size=4)], ids=repr)
@pytest.mark.parametrize("kernel", [kx.Linear(), kx.RBF()], ids=repr)
@pytest.mark.quick(1)
def test_a_stochastic_fit_lowers_for_cuda(solver, kernel):
    X = table(3000, 20)

    def fit(reg):
        return kx.logistic(kernel, X, labels(X), reg=reg, solver=solver).coef

    assert "sweep" in lowered("l4", fit, 1.0)


@pytest.mark.gpu
@pytest.mark.parametrize("solver", [kx.SDCA, kx.SAG, kx.SAGA])
def test_passes_on_a_gpu_are_the_scans_and_repeatable(solver, tune):
    X = table(3001, 20) / 4

    def fit():
        return kx.logistic(kx.Linear(), X, labels(X), reg=1.0, solver=solver()).primal_weights

    weights = fit()
    for _ in range(20):
        assert np.array_equal(fit(), weights)
    tune(mosaic=False)
    assert_close(fit(), weights, atol=1e-3)
