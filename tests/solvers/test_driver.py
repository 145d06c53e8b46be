import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from kernax._loop import driver
from tests import reference
from tests.reference import assert_close, labels, rbf, table

X = table()
K, Y = rbf(X, X, 2.0), labels(X)


class Halving(kx.Solver):
    """Leaves the warm start alone, and reports an error that halves."""

    def start(self, problem, coef, key):
        return kx.SolverState(coef, error=1.0, intercept=0.25)

    def step(self, problem, state):
        return state._replace(error=state.error / 2)


class Hopeful(Halving):
    def refresh(self, problem, state):
        return state._replace(error=0.5)


class Failing(Halving):
    def step(self, problem, state):
        return state._replace(error=jnp.nan)


def solve(solver, **options):
    return kx.solve(K, Y, kx.Hinge(), reg=1.0, solver=solver, **options)


def test_the_loop_stops_at_the_tolerance_or_the_budget():
    assert solve(Halving(tol=2.0**-20)).steps == 20
    for budget in (0, 7):
        with pytest.warns(kx.ConvergenceWarning) as caught:
            solution = solve(Halving(tol=0, max_steps=budget))
        assert (solution.steps, solution.status) == (budget, kx.Status.MAX_STEPS)
        assert caught[0].filename == __file__


def test_a_running_error_is_not_believed():
    with pytest.warns(kx.ConvergenceWarning, match="stalled"):
        assert not solve(Hopeful()).converged


def test_nan_is_not_success():
    with pytest.raises(kx.SolveError) as caught:
        solve(Failing())
    assert pickle.loads(pickle.dumps(caught.value)).status == kx.Status.BREAKDOWN
    solution = jax.jit(lambda: solve(Failing()))()
    assert solution.status == kx.Status.BREAKDOWN
    assert np.all(np.isnan(solution.coef))


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_gap_is_honest_for_an_infeasible_iterate(fit_intercept):
    best, intercept = reference.svm(K, Y, 1, fit_intercept=fit_intercept)
    optimum = np.maximum(1 - Y * (K @ best + intercept), 0).sum() + best @ K @ best / 2
    for seed in range(10):
        coef = best + table(60, 1, seed)[:, 0] / 2**seed
        solution = solve(Halving(), init=coef, fit_intercept=fit_intercept)
        value = np.maximum(1 - Y * (K @ coef + 0.25), 0).sum() + coef @ K @ coef / 2
        assert_close(solution.objective, value, rtol=1e-5)
        assert value - optimum <= solution.gap + 1e-4 < np.inf


def test_chunks_do_not_change_the_answer(monkeypatch):
    whole = solve(kx.ProjectedGradient())
    monkeypatch.setattr(driver, "_CHUNK_SECONDS", 0)
    assert np.array_equal(solve(kx.ProjectedGradient()).coef, whole.coef)


def test_progress_is_shown_only_on_request(capsys):
    solve(Halving(tol=2.0**-20))
    assert capsys.readouterr().err == ""
    solve(Halving(tol=2.0**-20), progress=True)
    assert "Halving: 20step" in capsys.readouterr().err
