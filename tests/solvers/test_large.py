"""The routes that only many rows take, brought down to few."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from kernax._problem.problem import Problem
from kernax._runtime import device as _device
from kernax._runtime import native
from kernax._solvers.dual import growing_blocks, pair_route, pair_steps, shrinking
from kernax._solvers.ridge import preconditioners
from tests import reference
from tests.reference import (
    assert_close,
    labels,
    rbf,
    table,
    targets,
    temporary_bytes,
    uneven_weights,
)


@pytest.mark.parametrize("device", ["CPU", "GPU"])
@pytest.mark.quick(1)
def test_a_factor_in_panels(device, tune):
    tune(getattr(_device, device), panel=32)
    X, weights = table(101), uneven_weights(101)
    model = kx.ridge(kx.RBF(2.0), X, targets(X), reg=0.1, weights=weights, fit_intercept=True)
    coef, _ = reference.ridge(rbf(X, X, 2.0), targets(X), 0.1, weights, True)
    assert_close(model.coef, coef, atol=5e-4)
    assert model.solution.steps <= 2
    with pytest.raises(kx.SolveError, match="broke down"):
        kx.solve(np.diag(np.linspace(1, -1, 101)), targets(X), kx.Squared(), reg=0.1)


@pytest.mark.parametrize("copies", [1, 4])
def test_the_preconditioner_saves_most_steps(copies):
    X = np.tile(table(600 // copies, 3), (copies, 1))
    y, weights, steps = targets(X), uneven_weights(600), []
    K = rbf(X, X, 1.5)
    expected = K @ reference.ridge(K, y, 0.05, weights)[0]
    for rank in (0, 200):
        solver = kx.ConjugateGradient(rank=rank)
        model = kx.ridge(kx.RBF(1.5), X, y, reg=0.05, weights=weights, solver=solver)
        assert_close(model(X), expected, atol=2e-3)
        steps.append(model.solution.steps)
    assert steps[1] < steps[0] / 5


@pytest.mark.parametrize(("reg", "is_factored"), [(30.0, False), (0.01, True)])
@pytest.mark.quick(1)
def test_the_default_factorises_only_if_iterating_is_slow(reg, is_factored, tune):
    tune(direct_rows=100)
    X, y = table(300), targets(table(300))
    expected, _ = reference.ridge(rbf(X, X), y, reg)

    def fit(y):
        solution = kx.ridge(kx.RBF(), X, y, reg=reg).solution
        return solution.coef @ y / 2, solution

    slope, traced = jax.jit(jax.grad(fit, has_aux=True))(y)
    assert_close(slope, expected, atol=1e-3 * np.abs(expected).max())
    for solution in (fit(y)[1], traced):
        assert (solution.steps <= 2) == is_factored
        assert_close(solution.coef, expected, atol=1e-4 * np.abs(expected).max())


def test_lanes_that_share_a_kernel_share_its_factor():
    def slopes(X, targets):
        def total(y):
            return jnp.sum(kx.ridge(kx.RBF(), X, y, reg=1.0).coef ** 2)

        return jax.vmap(jax.grad(total))(targets)

    assert temporary_bytes(slopes, (5200, 2), (16, 5200)) < 8 * 4 * 5200**2


def test_memory_grows_no_faster_than_the_rows():
    def coef(X, y):
        return kx.ridge(kx.RBF(), X, y, reg=1.0, mode="streamed").coef

    small, large = (temporary_bytes(coef, (rows, 8), (rows,)) for rows in (10_000, 100_000))
    assert large <= 10 * small


@pytest.mark.parametrize("name", ["svm", "svr"])
@pytest.mark.quick(1)
def test_shrinking_changes_neither_the_answer_nor_its_gradient(name, tune, x64):
    tune(tile_entries=1024, tile_columns=8)
    X, queries = table(120, 6), table(5, 6, seed=1)
    X[::17] += 20  # rows that go last in a product
    y, options = (labels(X), {}) if name == "svm" else (np.sin(targets(X)), {"epsilon": 0.2})

    def expected(t):
        coef, intercept = getattr(reference, name)(rbf(X, X, t), y, 2.0, **options)
        return np.sum(rbf(queries, X, t) @ coef + intercept)

    def total(t):
        solver = kx.WorkingSet(tol=1e-7, block_size=16)
        return jnp.sum(getattr(kx, name)(kx.RBF(t), X, y, C=2.0, solver=solver, **options)(queries))

    value, slope = jax.jit(jax.value_and_grad(total))(2.0)
    assert_close(value, expected(2.0), atol=1e-5)
    assert_close(slope, reference.central_difference(expected, 2.0, 1e-4), atol=1e-5)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU shrinks")
@pytest.mark.parametrize("far", [1e-3, 1.5])
def test_rows_that_are_dropped_too_early_come_back(far, monkeypatch):
    monkeypatch.setattr(shrinking, "_FAR", far)
    X, dropped, after = table(400, 3), [], shrinking.Shrinking.after

    def watched(masks, *arguments):
        dropped.append(np.sum(~masks.active & ~masks.inactive))
        return after(masks, *arguments)

    monkeypatch.setattr(shrinking.Shrinking, "after", watched)
    solver = kx.WorkingSet(block_size=16)
    model = kx.svm(kx.RBF(1.5), X, labels(X), C=10.0, solver=solver, mode="streamed")
    coef, intercept = reference.svm(rbf(X, X, 1.5), labels(X), 10.0)
    assert model.solution.converged
    assert max(dropped) > 100
    assert_close(model(X), rbf(X, X, 1.5) @ coef + intercept, atol=5e-3)


@pytest.mark.parametrize("solver", [None, kx.ConjugateGradient(rank=40)])
@pytest.mark.quick(1)
def test_a_path_of_iterative_fits_makes_one_low_rank_factor(solver, tune, monkeypatch):
    tune(direct_rows=100)
    monkeypatch.setattr(preconditioners, "_LEAST_ROWS", 0)
    factors, plain = [], Problem.low_rank

    def counted(problem, rank):
        jax.debug.callback(lambda: factors.append(rank))
        return plain(problem, rank)

    monkeypatch.setattr(Problem, "low_rank", counted)
    X, regs = table(160, 2), np.geomspace(0.1, 10, 13)
    fits, K = kx.tuning.path(kx.RBF(), X, targets(X), reg=regs, solver=solver), rbf(X, X, 1.0)
    expected = [K @ np.linalg.solve(K + reg * np.eye(160), targets(X)) for reg in regs]
    assert_close(fits(X), np.array(expected), atol=1e-3)
    jax.effects_barrier()
    assert len(factors) == 1


@pytest.mark.skipif(not native.available(), reason="only then does a block keep its values")
@pytest.mark.parametrize("loss", [kx.EpsilonInsensitive(0.1), kx.Huber(0.3)])
def test_a_block_updates_its_own_scores(loss, monkeypatch):
    monkeypatch.setattr(growing_blocks, "_READ_COST", 0)
    X, errors, product = table(400, 3), [], growing_blocks.GrowingBlocks.sparse_product
    K = rbf(X, X, 1.5)

    def watched(blocks, wanted, vector):
        found = product(blocks, wanted, vector)
        errors.append(np.abs(found - wanted * (K @ vector)).max())
        return found

    monkeypatch.setattr(growing_blocks.GrowingBlocks, "sparse_product", watched)
    options = {"reg": 1.0, "solver": kx.WorkingSet(block_size=16), "mode": "streamed"}
    assert kx.fit(kx.RBF(1.5), X, targets(X), loss, **options).solution.converged
    assert max(errors) < 1e-5


def test_pair_steps_that_overshoot_find_the_planted_change():
    arguments, answer = pair_route.planted_block(pair_steps.LARGE_BLOCK, groups=1)
    change = jax.jit(pair_steps.solve_in_xla, static_argnums=3)(*arguments, 1)
    assert_close(change, answer, atol=1e-3)
