"""Every route of a pass against the sequential method in NumPy, and the random orders."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.special
import scipy.stats

import kernax as kx
from kernax._problem.arguments import make_problem
from kernax._runtime import device as _device
from kernax._runtime import native as _native
from kernax._solvers.stochastic import sag, sampling
from kernax._solvers.stochastic.primal import derivative_at
from kernax._solvers.stochastic.sweep import Batches, Intercept, Plan, Sweep
from kernax._solvers.stochastic.sweep_route import run_sweep
from tests.reference import assert_close, labels, loop_body, table, uneven_weights

ROUTES = {
    "native": {"base": _device.CPU},
    "scan": {"base": _device.CPU},
    "blocks": {"is_cpu": False, "sweep_block": 16},
}


def sequential(X, batches, plan, sweep, offset, lift):
    tracks, sums, slopes = (np.array(part, float) for part in sweep)
    for batch, read, write in zip(*plan, strict=True):
        rows, y, weights, _ = (np.asarray(part[batch]) for part in batches)
        f = (X[rows] @ tracks + lift * sums) @ read + offset
        new = -y * scipy.special.expit(-y * f)
        amounts, slopes[batch] = weights * (new - slopes[batch]), new
        tracks += np.outer(amounts @ X[rows], write)
        sums += amounts.sum() * write
    return tracks, sums, slopes


def check_a_pass(X, data, size):
    rng, count = np.random.default_rng(0), len(X)
    rows = scipy.sparse.csr_array(X) if data == "sparse" else X
    gram = kx.gram_operator(kx.Linear(), rows, mode="streamed" if data == "kernel" else "auto")
    problem = make_problem(gram, labels(X), kx.Logistic(), 1.0, uneven_weights(count), True)
    batches = Batches.of(problem, jnp.ones(count), jnp.asarray(rng.permutation(count)), size)
    order = rng.integers(len(batches.rows), size=75, dtype=np.int32)
    plan = Plan(order, rng.random((75, 2), np.float32), -rng.random((75, 2), np.float32) / size)
    width = 2 * count if data == "kernel" else X.shape[1]
    sweep = Sweep(jnp.zeros((width, 2)), jnp.array([0.5, -1]), 0.1 * batches.y)

    tracks, *rest = jax.jit(run_sweep, static_argnums=1)(
        problem, derivative_at, batches, plan, sweep, Intercept(jnp.float32(0.3), jnp.float32(0.2))
    )
    if data == "kernel":
        assert_close(tracks[count:], X @ X.T @ tracks[:count], atol=1e-4)
        tracks = X.T @ tracks[:count]
    expected = sequential(X, batches, plan, (np.zeros((X.shape[1], 2)), *sweep[1:]), 0.3, 0.2)
    for got, wanted in zip((tracks, *rest), expected, strict=True):
        assert_close(got, wanted, atol=1e-4)


@pytest.mark.native
@pytest.mark.cross(route=ROUTES, data=["dense", "sparse", "kernel"], size=[1, 3, 32])
@pytest.mark.quick(5)
def test_a_pass_is_sequential(route, data, size, tune, monkeypatch):
    tune(**ROUTES[route])
    if route == "scan":
        monkeypatch.setattr(_native, "available", lambda: False)
    check_a_pass(table(50, 40) * (table(50, 40, seed=1) > 0.5) / 4, data, size)


@pytest.mark.native
@pytest.mark.parametrize("width", [2, 130, _native.LONGEST_VECTOR, _native.LONGEST_VECTOR + 1])
def test_rows_of_any_width(width):
    check_a_pass(table(50, width) / width**0.5, "dense", 1)


@pytest.mark.parametrize(("solver", "boldness"), [(kx.SAG, 0.7), (kx.SAGA, 0.5)])
@pytest.mark.quick(1)
def test_sag_makes_the_textbook_steps(solver, boldness, monkeypatch, x64):
    X, draws = table(20, 3), np.random.default_rng(0).integers(20, size=20, dtype=np.int32)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    for name in ("among", "with_replacement"):
        monkeypatch.setattr(sag.sampling, name, lambda *_: draws)
    gram, ten_passes = kx.gram_operator(kx.Linear(), X), solver(tol=0, max_steps=10)
    with pytest.warns(kx.ConvergenceWarning):
        solution = kx.solve(gram, labels(X), kx.Squared(), reg=0.3, solver=ten_passes)
    x, memory, rate = np.zeros(3), np.zeros(20), boldness / (20 * (1 + 0.3))
    for i in np.tile(draws, 10):
        change = X[i] @ x - labels(X)[i] - memory[i]
        estimate = memory @ X + (20 if solver is kx.SAGA else 1) * change * X[i]
        x, memory[i] = (x - rate * estimate) / (1 + rate * 0.3), memory[i] + change
    assert_close(solution.primal_weights, x, rtol=1e-9)


@pytest.mark.parametrize("count", [1, 2, 5, 1000])
@pytest.mark.quick(2)
def test_a_shuffle_is_a_uniform_permutation(count):
    keys = jax.random.split(jax.random.key(0), 4000)
    orders = np.asarray(jax.jit(jax.vmap(lambda key: sampling.shuffled(key, count)))(keys))
    assert np.all(np.sort(orders) == np.arange(count))
    if count > 2:
        first, step = orders[:, 0], (orders[:, 1] - orders[:, 0]) % count - 1
        for values, bins in ((first, count), (step, count - 1)):
            assert scipy.stats.chisquare(np.bincount(values, minlength=bins)).pvalue > 1e-4


def test_among_visits_each_chosen_index_before_it_repeats_one():
    chosen = np.arange(100) % 3 == 0
    order = np.asarray(sampling.among(jax.random.key(0), jnp.asarray(chosen), 100))
    assert sorted(order[:34]) == np.flatnonzero(chosen).tolist()
    assert chosen[order].all()


@pytest.mark.native
@pytest.mark.parametrize("solver", [kx.SDCA, kx.SAGA])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.quick(1)
@pytest.mark.usefixtures("x32")
def test_a_visit_touches_no_long_vector(solver, is_sparse):
    """XLA would copy a carried vector at each visit, and make a pass quadratic."""
    if jax.default_backend() != "cpu":
        pytest.skip("reads the CPU's program")

    rows = (
        scipy.sparse.random_array((3001, 5003), density=0.01, rng=0) if is_sparse else table(3001)
    )
    y = np.resize([1, -1], 3001)
    fit = jax.jit(lambda reg: kx.logistic(kx.Linear(), rows, y, reg=reg, solver=solver()).coef)
    text = fit.lower(1.0).compile().as_text()
    lines = loop_body(text, trips=94)  # blocks of 32 visits
    assert any("dynamic-update-slice" in line and "f32[3002,1]" in line for line in lines)
    assert [x for x in lines if " copy(" in x and ("[3002" in x or "[5003" in x)] == []
