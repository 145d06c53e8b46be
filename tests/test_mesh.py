"""Rows shared out over four devices, and over two processes."""

import functools
import os
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import NamedSharding, PartitionSpec

import kernax as kx
from tests import reference
from tests.reference import (
    assert_close,
    central_difference,
    labels,
    rbf,
    table,
    targets,
    uneven_weights,
)

pytestmark = pytest.mark.mesh

X, QUERIES = table(61, 5), table(7, 5, seed=1)


@pytest.fixture
def mesh():
    return jax.make_mesh((2, 2), ("a", "b"))


@pytest.mark.parametrize("others", [None, 3, 90])
def test_an_operator_gives_the_matrix(others, mesh):
    Z = X if others is None else table(others, 5, seed=2)
    G, K, V = kx.gram_operator(kx.RBF(2.0), X, Z, mesh=mesh), rbf(X, Z, 2.0), table(len(Z), 2)
    rows, columns = np.array([5, 60, 5, -1]), np.array([2, 0])
    for actual, expected in [
        (G @ V, K @ V),
        (G.T @ X[:, 0], K.T @ X[:, 0]),
        (G.rows(rows) @ V, K[rows] @ V),
        (G.block(rows, columns), K[np.ix_(rows, columns)]),
        (G.dense(), K),
        *([(G.diagonal(), np.diag(K))] if others is None else []),
    ]:
        assert_close(actual, expected, atol=1e-5)


def test_a_device_holds_only_its_share_of_the_rows(mesh):
    def product(X, v):
        return kx.gram_operator(kx.RBF(), X, mesh=mesh) @ v

    shape, split = (400_000, 500), NamedSharding(mesh, PartitionSpec(("a", "b")))
    shapes = jax.ShapeDtypeStruct(shape, "float32", sharding=split), jnp.ones(shape[0])
    memory = jax.jit(product).lower(*shapes).compile().memory_analysis()
    alone = reference.temporary_bytes(lambda X: kx.gram_operator(kx.RBF(), X) @ X[:, 0], shape)
    whole = 4 * np.prod(shape)
    assert memory.argument_size_in_bytes < 0.26 * whole
    assert memory.temp_size_in_bytes < 0.8 * (alone + whole)


CASES = {
    "ridge": (kx.Squared(), kx.ConjugateGradient(tol=1e-11, rank=8), reference.ridge),
    "working set": (kx.Hinge(), kx.WorkingSet(tol=1e-10, block_size=16), None),
    "projected gradient": (kx.Hinge(), kx.ProjectedGradient(tol=1e-10), None),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.quick(2)
def test_a_fit_its_predictions_and_their_gradient(case, mesh, x64):
    (loss, solver, is_ridge), weights = CASES[case], uneven_weights(len(X))
    y = targets(X) if is_ridge else labels(X)

    def expected(t):
        K = rbf(X, X, t)
        coef, b = (
            reference.ridge(K, y, 1, weights, True) if is_ridge else reference.svm(K, y, 1, weights)
        )
        return rbf(QUERIES, X, t) @ coef + b

    def total(t):
        options = {"weights": weights, "fit_intercept": True, "solver": solver, "mesh": mesh}
        scores = kx.fit(kx.RBF(t), X, y, loss, reg=1.0, **options)(QUERIES)
        return scores.sum(), scores

    slope, scores = jax.jit(jax.grad(total, has_aux=True))(2.0)
    assert_close(scores, expected(2.0), atol=1e-6)
    assert_close(slope, central_difference(expected, 2.0, 1e-4).sum(), atol=1e-5)


@pytest.mark.parametrize("name", ["rbf", "linear", "nystrom"])
@pytest.mark.parametrize(
    "fit", [functools.partial(kx.ridge, reg=1.0), kx.svm], ids=["ridge", "svm"]
)
@pytest.mark.quick(1)
def test_defaults_on_rows_that_the_caller_has_sharded(name, fit, mesh):
    kernels = {"linear": kx.Linear(), "nystrom": kx.features.Nystrom(kx.RBF(2.0), QUERIES)}
    kernel, y = kernels.get(name, kx.RBF(2.0)), labels(X[:60])
    rows = jax.device_put(np.float32(X[:60]), NamedSharding(mesh, PartitionSpec("a")))
    K, across = (np.float64(kx.gram(kernel, A, X[:60])) for A in (X[:60], X[:60] + 1))
    coef, b = reference.svm(K, y, 1) if fit is kx.svm else reference.ridge(K, y, 1)
    assert_close(fit(kernel, rows, y, mesh=mesh)(rows + 1), across @ coef + b, atol=5e-3)


def test_solve_shares_out_an_operator(mesh):
    G, y = kx.gram_operator(kx.RBF(2.0), X), targets(X)
    solution = kx.solve(G, y, kx.Squared(), reg=1.0, mesh=mesh)
    assert len(solution.coef.devices()) == 4
    assert_close(solution.coef, reference.ridge(rbf(X, X, 2.0), y, 1)[0], atol=1e-4)


def test_what_cannot_be_shared_out_is_refused(mesh):
    with pytest.raises(ValueError, match='mode cannot be "dense"'):
        kx.gram_operator(kx.RBF(), X, mode="dense", mesh=mesh)
    with pytest.raises(TypeError, match="X must be dense"):
        kx.gram_operator(kx.RBF(), scipy.sparse.csr_array(table(9, 900) > 3), mesh=mesh)
    with pytest.raises(TypeError, match="cannot share out this gram"):
        kx.solve(np.eye(2), [1, 2], kx.Squared(), reg=1.0, mesh=mesh)


HOST = """
import sys, jax, numpy as np, kernax as kx
from tests import reference
from tests.reference import assert_close, labels, rbf, table

jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
mesh, X = jax.make_mesh((jax.device_count(),), ("rows",)), table(60, 5)
y, K, own = labels(X), rbf(X, X, 2.0), np.split(np.float32(X), 2)[jax.process_index()]
rows = jax.make_array_from_process_local_data(jax.NamedSharding(mesh, jax.P("rows")), own)
for model, (coef, b) in [
    (kx.ridge(kx.RBF(2.0), rows, y, reg=1.0, mesh=mesh), reference.ridge(K, y, 1)),
    (kx.svm(kx.RBF(2.0), rows, y, mesh=mesh), reference.svm(K, y, 1)),
]:
    assert_close(model(rows), K @ coef + b, atol=5e-3)
print("devices", jax.local_device_count(), "of", len(model.coef.devices()))
"""


def test_two_processes_that_each_hold_half_of_the_rows():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*probe.getsockname())
    settings = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    start = functools.partial(subprocess.Popen, env=settings, stdout=subprocess.PIPE, text=True)
    hosts = [start([sys.executable, "-c", HOST, address, str(k)]) for k in range(2)]
    try:
        assert all("devices 1 of 2" in host.communicate(timeout=240)[0] for host in hosts)
    finally:
        for host in hosts:
            host.kill()


def test_a_nu_machine(mesh):
    def fit(**options):
        return kx.nu_svr(kx.RBF(2.0), X, targets(X), nu=0.4, tol=1e-5, **options)

    shared = fit(mesh=mesh)
    assert len(shared.coef.sharding.device_set) == 4
    assert_close(shared(QUERIES), fit()(QUERIES), atol=1e-4)


@pytest.mark.parametrize("inducing", [X[:9], pytest.param(None, marks=pytest.mark.full)])
def test_a_gaussian_process_is_that_of_one_device(inducing, mesh, x64):
    def results(**options):
        post = kx.gp.posterior(kx.RBF(2.0), X, targets(X), noise=0.1, inducing=inducing, **options)
        value, error, _ = post.evidence()
        return np.hstack([post.mean(QUERIES), post.variance(QUERIES)]), value, error

    (found, value, error), expected = results(mesh=mesh), results()
    assert_close(found, expected[0], atol=1e-3)
    assert_close(value, expected[1], atol=1e-3 + 4 * error)
