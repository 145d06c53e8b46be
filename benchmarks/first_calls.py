"""What a person waits for in a new process: a fit and a prediction on 500 rows of 20 features.

The peer is ridge in plain JAX, or its gradient, also in a new process. Imports are not counted.
"""

import multiprocessing
import statistics
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC, SVR

import kernax as kx
import kernax.sklearn
from benchmarks.harness import Timing, once
from benchmarks.report import Peer, Result, run

ROWS, OTHER_ROWS = 500, range(300, 901, 31)
SCALE, REG = 4.0, 0.1


def plain_ridge(scale: Any, X: Any, y: Any, Z: Any) -> Any:
    def gram(a: Any, b: Any) -> Any:
        squares = jnp.sum(a * a, 1)[:, None] + jnp.sum(b * b, 1) - 2 * a @ b.T
        return jnp.exp(-squares / (2 * scale**2))

    return gram(Z, X) @ cho_solve(cho_factor(gram(X, X) + REG * jnp.eye(len(X))), y)


def signs(y: Any) -> Any:
    return 2 * (y > 0) - 1


def tenths(y: Any) -> Any:
    return np.argsort(np.argsort(y)) * 10 // len(y)


def ridge(scale: Any, X: Any, y: Any, Z: Any) -> Any:
    return kx.ridge(kx.RBF(scale), X, y, reg=REG)(Z)


def svm(scale: Any, X: Any, y: Any, Z: Any) -> Any:
    return kx.svm(kx.RBF(scale), X, signs(y))(Z)


def process(scale: Any, X: Any, y: Any, Z: Any) -> Any:
    post = kx.gp.posterior(kx.RBF(scale), X, y, noise=REG)
    return post.mean(Z), post.variance(Z)


def evidence(scale: Any, X: Any, y: Any, _Z: Any) -> Any:
    return kx.gp.log_marginal_likelihood(kx.RBF(scale), X, y, noise=REG)


def estimator(library: Any, classes: Any, scale: Any, X: Any, y: Any, Z: Any) -> Any:
    fitted = library(gamma=0.5 / scale**2).fit(X, classes(y))
    return fitted.predict(Z)


def gradient(scores: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(jax.grad(lambda *arguments: jnp.mean(scores(*arguments) ** 2)))


WORK: dict[str, Callable[..., Any]] = {
    "plain": jax.jit(plain_ridge),
    "plain gradient": gradient(plain_ridge),
    "ridge": ridge,
    "svm": svm,
    "svr": lambda scale, X, y, Z: kx.svr(kx.RBF(scale), X, y)(Z),
    "logistic": lambda scale, X, y, Z: kx.logistic(kx.RBF(scale), X, signs(y), reg=1.0)(Z),
    "gp.posterior": process,
    "SVC, 2 classes": partial(estimator, kernax.sklearn.SVC, signs),
    "SVC, 10 classes": partial(estimator, kernax.sklearn.SVC, tenths),
    "jit(grad), ridge": gradient(ridge),
    "jit(grad), svm": gradient(svm),
    "jit(grad), evidence": jax.jit(jax.grad(evidence)),
}


def data(rows: int = ROWS) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X, Z = rng.standard_normal((2, rows, 20), np.float32)
    return X, np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.1 * rng.standard_normal(rows, np.float32), Z


def expected(name: str) -> np.ndarray:
    """In float64, by scikit-learn where it has the model."""
    X, y, Z = (part.astype(float) for part in data())

    def scores(scale: float) -> np.ndarray:
        gamma = 0.5 / scale**2
        if name.endswith("svm"):
            return SVC(gamma=gamma, tol=1e-9).fit(X, signs(y)).decision_function(Z)
        if name == "svr":
            return SVR(gamma=gamma).fit(X, y).predict(Z)
        return KernelRidge(alpha=REG, kernel="rbf", gamma=gamma).fit(X, y).predict(Z)

    if name in ("gp.posterior", "jit(grad), evidence"):
        peer = GaussianProcessRegressor(RBF(SCALE), alpha=REG, optimizer=None).fit(X, y)
        if name.startswith("jit"):
            return peer.log_marginal_likelihood(np.log([SCALE]), True)[1] / SCALE
        return np.array(peer.predict(Z, return_std=True)) ** [[1], [2]]
    if name.startswith("SVC"):
        return estimator(SVC, tenths if "10" in name else signs, SCALE, X, y, Z)
    if name == "logistic":
        with jax.enable_x64():
            return np.asarray(WORK[name](SCALE, X, y, Z))
    if name.startswith("jit"):
        return (np.mean(scores(SCALE + 1e-3) ** 2) - np.mean(scores(SCALE - 1e-3) ** 2)) / 2e-3
    return scores(SCALE)


def measure(name: str, cache: str | None = None) -> tuple[Timing, Timing]:
    """On one size, and then on twenty others together."""
    if cache:
        kx.cache_programs(cache)
    call, others = partial(WORK[name], SCALE, *data()), [data(rows) for rows in OTHER_ROWS]
    result, first = once(call)
    timing = Timing(np.asarray(result), first, statistics.median(once(call)[1] for _ in range(21)))
    if name.startswith(("jit", "plain")):  # the caller's own program has one shape
        return timing, timing
    seconds = [once(lambda: [WORK[name](SCALE, *other) for other in others])[1] for _ in range(2)]
    return timing, Timing(None, *seconds)


def in_new_processes(repeats: int, *arguments: Any) -> tuple[Timing, Timing]:
    """The run with the median first call."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        runs = [pool.submit(measure, *arguments).result() for _ in range(repeats)]
    return sorted(runs, key=lambda both: both[0].first)[repeats // 2]


def judged(work: str, name: str, timing: Timing, unit: Timing) -> Result:
    right = expected(name)
    if name.startswith("SVC"):
        error = np.mean(timing.result != right)
    else:
        error = np.max(np.abs(timing.result - right)) / np.max(np.abs(right))
    peer = Peer("plain JAX", unit.later, "", unit.first)
    return Result(f"First call, {work}", timing, f"off {error:.0e}", bool(error <= 1e-2), peer)


def results(args: Any) -> Iterator[Result]:
    if args.tasks:
        return
    fresh = partial(in_new_processes, args.repeats)
    unit, gradient_unit = fresh("plain")[0], fresh("plain gradient")[0]
    for name in (name for name in WORK if not name.startswith("plain")):
        timing, others = fresh(name)
        yield judged(name, name, timing, gradient_unit if name.startswith("jit") else unit)
        if not name.startswith("jit"):
            peer = Peer("plain JAX", 0, "", unit.first)
            yield Result(f"  then {len(OTHER_ROWS)} other sizes", others, "", True, peer)
    with tempfile.TemporaryDirectory() as folder:
        in_new_processes(1, "svm", folder)
        yield judged("svm, programs cached", "svm", fresh("svm", folder)[0], unit)


def main(argv: list[str] | None = None) -> None:
    run(__doc__, {"first": results}, [], argv)


if __name__ == "__main__":
    main()
