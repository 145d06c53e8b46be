"""The GPU check's comparisons of each Mosaic GPU kernel with float64 NumPy.

Each yields the name of a case and a function that runs it. A case runs many times, and must give
the same bits each time, because a race would show as a change.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

import kernax as kx
from kernax._runtime import guard
from kernax._solvers.dual.pair_route import planted_block, run_pair_steps
from kernax._solvers.stochastic import sweep_blocks
from kernax._solvers.stochastic.primal import derivative_at
from kernax._solvers.stochastic.sdca import _respond
from kernax._solvers.stochastic.sweep import Walk


class Outcome(NamedTuple):
    is_right: bool
    figures: dict[str, Any]


Cases = Iterator[tuple[str, Callable[[], Outcome]]]


def repeated(
    program: Callable[..., Any],
    arguments: Any,
    error: Callable[[Any], float],
    bound: float,
    runs: int,
) -> Outcome:
    compiled = jax.jit(program, compiler_options=guard.COMPILER_OPTIONS)
    arguments = jax.device_put(arguments)
    first = np.asarray(compiled(*arguments))
    changed = sum(not np.array_equal(compiled(*arguments), first) for _ in range(runs - 1))
    worst = float(error(first))
    figures = {"error": worst, "bound": bound, "runs": runs, "runs that differed": changed}
    return Outcome(worst <= bound and not changed, figures)


def _squared(X: np.ndarray, Z: np.ndarray) -> np.ndarray:
    return np.maximum(np.sum(X * X, 1)[:, None] + np.sum(Z * Z, 1) - 2 * X @ Z.T, 0)


# Each takes a length scale, and its float64 formula takes rows that are divided by it.
KERNELS: dict[str, tuple[Callable[..., Any], Callable[..., np.ndarray]]] = {
    "RBF": (kx.RBF, lambda X, Z: np.exp(-_squared(X, Z) / 2)),
    "Matern 1/2": (functools.partial(kx.Matern, nu=0.5), lambda X, Z: np.exp(-cdist(X, Z))),
    "Laplacian": (
        lambda scale: kx.Laplacian(scale * scale),
        lambda X, Z: np.exp(-cdist(X, Z, "cityblock") / X.shape[1] ** 0.5),
    ),
    "RBF x polynomial": (
        lambda scale: kx.RBF(scale) * kx.Polynomial(2, scale=scale**-2),
        lambda X, Z: np.exp(-_squared(X, Z) / 2) * (X @ Z.T + 1) ** 2,
    ),
}


def product_case(
    name: str, shape: tuple[int, int, int, int], runs: int, *, far: bool = False
) -> Outcome:
    """Every row's error, relative to the size of its terms. `far` defeats the float16 split."""
    rows, columns, features, targets = shape
    (make, formula), scale, rng = KERNELS[name], features**0.5, np.random.default_rng(0)
    X, Z, V = (
        rng.standard_normal(size, np.float32)
        for size in [(rows, features), (columns, features), (columns, targets)]
    )
    shared = min(rows, columns) // 2
    X[:shared], V[::3] = Z[:shared], 0  # equal rows are where a root magnifies rounding
    if far:
        X[::2] += 200
        Z[::2] += 200

    def program(X: Any, Z: Any, V: Any) -> Any:
        return kx.gram_operator(make(scale), X, Z, mode="fused") @ V

    def error(product: np.ndarray) -> float:
        x, z, worst = X.astype(np.float64) / scale, Z.astype(np.float64) / scale, []
        for part in np.array_split(np.arange(rows), rows // 4096 + 1):
            K = formula(x[part], z)
            worst.append(np.max(np.abs(product[part] - K @ V) / (np.abs(K) @ np.abs(V))))
        return float(np.max(worst))

    return repeated(program, (X, Z, V), error, 1e-6, runs)


def products(is_small: bool) -> Cases:
    rows, columns, runs = (130, 150, 2) if is_small else (20_001, 2003, 200)
    for name, shape, far in [
        ("RBF", (rows, columns, 28, 1), False),
        ("RBF", (rows, columns, 8, 1), True),
        ("Matern 1/2", (rows, columns, 28, 1), False),
        ("Laplacian", (rows, columns, 28, 1), False),
        ("RBF", (rows, columns, 90, 1), False),
        ("RBF", (rows, columns, 784, 1), False),
        ("RBF", (rows, columns, 3, 1), False),
        ("RBF", (101, 10 * columns, 123, 1), False),
        ("RBF x polynomial", (rows, columns, 12, 9), False),
    ][: 4 if is_small else None]:
        label = "{}, {:,} x {:,}, {} features, {} right-hand sides".format(name, *shape)
        case = functools.partial(product_case, name, shape, runs, far=far)
        yield label + ", two far clusters" * far, case


def pair_case(size: int, groups: int, runs: int) -> Outcome:
    arguments, answer = planted_block(size, groups, seed=size)
    program = functools.partial(run_pair_steps, groups=groups)
    return repeated(program, arguments, lambda change: np.abs(change - answer).max(), 1e-3, runs)


def _logistic_step(y: float, slope: float, f: float, stiffness: float) -> float:
    """The new slope is the loss's derivative at the score that it leaves. By bisection."""
    low, high = -1.0, 1.0
    for _ in range(60):
        new = (low + high) / 2
        is_above = new > -y * expit(-y * (f - stiffness * (new - slope)))
        low, high = (low, new) if is_above else (new, high)
    return new


# The response and the loss, and the new slope from y, the old slope, the score and the stiffness.
RESPONSES: dict[str, tuple[Any, Callable[[], Any], Callable[..., float]]] = {
    "SDCA, hinge": (
        _respond,
        kx.Hinge,
        lambda y, u, f, s: y * np.clip(y * (u + (f - y) / s), -1, 0),
    ),
    "SDCA, logistic": (_respond, kx.Logistic, _logistic_step),
    "SDCA, squared": (_respond, kx.Squared, lambda y, u, f, s: (f - y + s * u) / (1 + s)),
    "SAG and SGD, logistic": (derivative_at, kx.Logistic, lambda y, u, f, s: -y * expit(-y * f)),
}


def walk_case(name: str, visits: int, runs: int) -> Outcome:
    (respond, loss, step), rng = RESPONSES[name], np.random.default_rng(visits)
    identity = rng.integers(visits // 2, size=visits, dtype=np.int32)
    X = rng.standard_normal((visits, 64), np.float32)[identity] / 8
    K, y = X @ X.T, np.sign(X[:, 0])
    influence, walk = -np.triu(K, 1), Walk(y, np.diag(K), identity, 0 * y, X[:, 1])  # type: ignore[arg-type]
    slopes, scores, changes = np.zeros(visits), X[:, 1].astype(np.float64), np.zeros(visits)
    for t in range(visits):
        new = step(float(y[t]), slopes[t], scores[t], float(K[t, t]))
        changes[t] = new - slopes[t]
        slopes[identity == identity[t]] = new
        scores += changes[t] * influence[t]

    def program(influence: Any, walk: Walk) -> Any:
        return sweep_blocks._walk(respond, 1, loss(), influence, walk)

    def error(walked: np.ndarray) -> float:
        return guard.difference(walked, [slopes, changes])

    return repeated(program, (influence, walk), error, 2e-5, runs)


def loops(is_small: bool) -> Cases:
    runs, visits = (2, 40) if is_small else (200, 1024)
    for size, groups in [(30, 1)] if is_small else [(1024, 1), (1024, 2)]:
        yield f"pair steps, {size} in {groups}", functools.partial(pair_case, size, groups, runs)
    for name in RESPONSES:
        yield f"sweep, {name}, {visits}", functools.partial(walk_case, name, visits, runs)
    for size in [] if is_small else [2048, 512, 256, 51]:
        yield f"pair steps, {size} in 1", functools.partial(pair_case, size, 1, runs)
