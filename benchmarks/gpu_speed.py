"""The GPU check's benchmarks: first and later calls, each judged in float64 on some of its rows."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

import kernax as kx
from benchmarks import data as sets
from benchmarks import ridge, svm
from benchmarks.data import Data
from benchmarks.gpu_accuracy import KERNELS, Cases, Outcome
from benchmarks.harness import rbf_product, timed
from kernax._runtime import device

_JUDGED_ROWS = 256
# The quickest first, so that a slow card reaches as many as it can.
_SVM_TASKS = ["a9a", "ijcnn1", "mnist", "cod_rna", "skin", "w8a", "a9a-hard", "covtype_100k"]


def _some_rows(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:_JUDGED_ROWS]


def _scores(model: Any, X: np.ndarray, rows: np.ndarray, gamma: float) -> np.ndarray:
    coef = np.asarray(model.coef, np.float64)
    return rbf_product(X[coef != 0], coef[coef != 0], gamma, X[rows]) + float(model.intercept)


def _outcome(timing: Any, error: float, bound: float, **figures: Any) -> Outcome:
    seconds = {"first call, s": timing.first, "later call, s": timing.later}
    return Outcome(
        bool(error <= bound), {**seconds, "error": float(error), "bound": bound, **figures}
    )


def svm_case(data: Data, C: float, gamma: float) -> Outcome:
    """The error is by how much a margin breaks the optimality conditions."""
    timing = timed(lambda: kx.svm(kx.RBF.from_gamma(gamma), data.X, data.y, C=C), 2)
    model, rows = timing.result, _some_rows(len(data.y))
    shortfall = 1 - data.y[rows] * _scores(model, data.X, rows, gamma)
    size = np.abs(np.asarray(model.coef))[rows]
    breach = np.maximum(shortfall * (size < C * (1 - 1e-6)), -shortfall * (size > 0))
    error = breach.max() if model.solution.converged else np.inf
    figures = {"shape": data.X.shape, "steps": int(model.solution.steps)}
    if jax.default_backend() == "gpu":
        figures |= {f"{peer.name}, s": peer.seconds for peer, _ in svm.peer_fits(data, C, gamma)}
    return _outcome(timing, error, 2e-3, **figures)


def ridge_case(data: Data, gamma: float) -> Outcome:
    """The error is the largest residual, on targets of deviation 1."""
    data = data.with_standard_targets()
    timing = timed(lambda: kx.ridge(kx.RBF.from_gamma(gamma), data.X, data.y, reg=ridge.REG), 2)
    model, rows = timing.result, _some_rows(len(data.y))
    residual = _scores(model, data.X, rows, gamma) + ridge.REG * np.asarray(model.coef)[rows]
    error = np.abs(residual - data.y[rows]).max() if model.solution.converged else np.inf
    return _outcome(timing, error, 1e-2, shape=data.X.shape)


def product_case(name: str, count: int, features: int, mode: str) -> Outcome:
    (make, formula), scale, rng = KERNELS[name], features**0.5, np.random.default_rng(0)
    X, v = (
        rng.standard_normal((count, features), np.float32),
        rng.standard_normal(count, np.float32),
    )
    on_device, rows = jax.device_put((X, v)), _some_rows(count)
    product = jax.jit(
        lambda X, v: kx.gram_operator(make(scale), X, mode=mode) @ v,
        compiler_options=dict(device.NO_TRITON),
    )
    timing, x = timed(lambda: product(*on_device), 2), X.astype(np.float64) / scale
    K = formula(x[rows], x)
    error = np.max(np.abs(np.asarray(timing.result)[rows] - K @ v) / (K @ np.abs(v)))
    return _outcome(timing, error, 1e-6, **{"1e9 values / s": count**2 / timing.later / 1e9})


def first_fit() -> Cases:
    """It has a process to itself, so its first call includes the checks of the kernels."""
    X = np.random.default_rng(0).standard_normal((500, 20), np.float32)
    y = np.where(X[:, 0] * X[:, 1] > 0, 1, -1)
    yield "SVM in a fresh process", functools.partial(svm_case, Data(X, y, X, y), 1.0, 0.05)


def _present(folder: Path | None, files: dict[str, str]) -> list[str]:
    return [name for name, file in files.items() if folder and (folder / f"{file}.npz").is_file()]


def svms(folder: Path | None, is_small: bool) -> Cases:
    names = _present(folder, {name: svm.TASKS[name].file for name in _SVM_TASKS})
    for name, data, C, gamma in svm.problems(folder if names else None, names, full=True):
        yield name, functools.partial(svm_case, data.head(1100 if is_small else None), C, gamma)
        if is_small:
            return


def ridges(folder: Path | None, is_small: bool) -> Cases:
    rows = 300 if is_small else 40_000
    names = _present(folder, {name: name for name in ridge.TASKS})[: 1 if is_small else 2]
    for name, data, gamma in ridge.problems(folder, names, rows) if names else []:
        yield name, functools.partial(ridge_case, data, gamma)
    if not (names and is_small):
        yield (
            "generated",
            functools.partial(ridge_case, sets.sine(300 if is_small else 100_000), 0.125),
        )


def products(is_small: bool) -> Cases:
    """Each beside its streamed form, which shows whether the default is the faster one."""
    count = 200 if is_small else 98_304
    shapes = [
        ("RBF", 28),
        ("RBF", 784),
        ("Matern 1/2", 28),
        ("RBF", 90),
        ("Laplacian", 28),
        ("RBF", 8),
    ]
    for name, features in shapes[: 1 if is_small else None]:
        for mode in ("fused", "streamed"):
            case = functools.partial(product_case, name, count, features, mode)
            yield f"{name}, {mode}, {count:,} x {features}", case
