"""Chooses how a pass runs. The routes give the same iterates, up to rounding."""

from jax import Array

from kernax._data.computed import ComputedRows
from kernax._problem.problem import Problem
from kernax._runtime import device
from kernax._solvers.stochastic.sweep import Batches, Intercept, Plan, Response, Sweep
from kernax._solvers.stochastic.sweep_blocks import WIDE_BATCH, sweep_blocks
from kernax._solvers.stochastic.sweep_rows import sweep_rows


def run_sweep(
    problem: Problem,
    respond: Response,
    batches: Batches,
    plan: Plan,
    sweep: Sweep,
    intercept: Intercept,
) -> Sweep:
    gram = problem.gram
    arguments = respond, problem.loss, batches, plan, sweep
    if gram.has_features and not isinstance(gram.features, ComputedRows):
        is_wide = isinstance(gram.features, Array) and batches.rows.shape[1] >= WIDE_BATCH
        if is_wide or device.tuning().is_cpu:
            own = intercept if problem.fit_intercept else None
            return sweep_rows(gram.features, *arguments, own)
    return sweep_blocks(gram, *arguments, intercept)
