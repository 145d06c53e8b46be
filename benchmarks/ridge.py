"""RBF ridge regression: kernax in float32 beside scikit-learn's KernelRidge."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from sklearn.kernel_ridge import KernelRidge

import kernax as kx
from benchmarks import data as sets
from benchmarks.ceilings import operations_a_second
from benchmarks.data import Data
from benchmarks.harness import chosen, is_full_size, timed, timed_peer
from benchmarks.report import Peer, Result, run

# The gamma of each table, on standardised features and targets.
TASKS = {"california": 0.25, "protein": 0.5, "kin40k": 0.2, "elevators": 0.01, "bike": 0.1}
REG = 0.1


def problems(
    folder: Path | None, names: list[str] | None, rows: int
) -> Iterator[tuple[str, Data, float]]:
    if folder is None:
        yield "diabetes", sets.diabetes(), 0.01
        yield "generated", sets.generated_regression().head(rows), 0.03
        return
    for name in names or TASKS:
        yield name, sets.load(folder, name).head(rows).standardised(), TASKS[name]


def compare(name: str, data: Data, gamma: float, args: Any) -> Result:
    """Predictions must be within 1e-3 of the peer's in float64, on targets of deviation 1."""
    kernel, wide = kx.RBF.from_gamma(gamma), data.in_float64()
    timing = timed(lambda: kx.ridge(kernel, data.X, data.y, reg=REG), args.repeats)
    predictions, peer, difference = np.asarray(timing.result(data.X_test)), None, 0.0
    accuracy = f"RMSE {data.rmse(predictions):.4f}"
    if not args.no_peer:
        estimator = KernelRidge(alpha=REG, kernel="rbf", gamma=gamma)
        expected, seconds = timed_peer(lambda: estimator.fit(wide.X, wide.y))
        expected = expected.predict(wide.X_test)
        difference = np.abs(predictions - expected).max()
        accuracy += f", off {difference:.0e}"
        peer = Peer("KernelRidge", seconds, f"RMSE {data.rmse(expected):.4f}")
    is_accurate = bool(timing.result.solution.converged) and difference <= 1e-3
    return Result(
        "Ridge, {}, {:,} x {}".format(name, *data.X.shape), timing, accuracy, is_accurate, peer
    )


def under_jit(name: str, data: Data, gamma: float, args: Any) -> Result:
    """Beside the eager fit, whose coefficients it must give to 1e-3 of the largest."""

    def fit(X: Any, y: Any) -> Any:
        return kx.ridge(kx.RBF.from_gamma(gamma), X, y, reg=REG).coef

    timing, eager = (timed(partial(fn, data.X, data.y), args.repeats) for fn in (jax.jit(fit), fit))
    off = np.abs(timing.result - eager.result).max() / np.abs(eager.result).max()
    peer = Peer("eager", eager.later, "", eager.first)
    return Result(f"Ridge under jit, {name}", timing, f"off {off:.0e}", bool(off <= 1e-3), peer)


def factorisation(args: Any) -> Result:
    """On a stored matrix, beside the device's own library. The accuracy is the residual."""
    data = sets.sine(args.rows or (32_768 if is_full_size(args) else 8192))
    K, y = kx.gram(kx.RBF(2.0), data.X), jnp.asarray(data.y)

    def residual(coef: Any) -> float:
        coef, some = np.asarray(coef, np.float64), slice(2000)
        misfit = np.asarray(K[some], np.float64) @ coef + REG * coef[some] - data.y[some]
        return float(np.linalg.norm(misfit) / np.linalg.norm(data.y[some]))

    @jax.jit
    def ours(K: Any, y: Any) -> Any:
        return kx.solve(K, y, kx.Squared(), reg=REG, solver=kx.Cholesky()).coef

    @jax.jit
    def plain(K: Any, y: Any) -> Any:
        return cho_solve(cho_factor(K + REG * jnp.eye(len(y)), lower=True), y)

    timing, theirs = (timed(partial(fn, K, y), args.repeats) for fn in (ours, plain))
    library = "cuSOLVER" if jax.default_backend() == "gpu" else "LAPACK"
    return Result(
        f"Cholesky, {len(y):,}",
        timing,
        f"{residual(timing.result):.0e}",
        residual(timing.result) <= max(residual(theirs.result), 1e-6),
        Peer(library, theirs.later, f"{residual(theirs.result):.0e}", theirs.first),
        len(y) ** 3 / 3 / operations_a_second(),
    )


def results(args: Any) -> Iterator[Result]:
    if names := chosen(TASKS, args):
        for name, data, gamma in problems(args.folder, names, args.rows or 12_000):
            yield compare(name, data.with_standard_targets(), gamma, args)
            yield under_jit(name, data.with_standard_targets(), gamma, args)
    if not args.tasks:
        yield factorisation(args)


def main(argv: list[str] | None = None) -> None:
    run(__doc__, {"ridge": results}, list(TASKS), argv)


if __name__ == "__main__":
    main()
