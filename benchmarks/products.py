"""K @ v without storing K, beside scikit-learn in chunks, and KeOps if it is installed."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics.pairwise import euclidean_distances, laplacian_kernel

import kernax as kx
from benchmarks.ceilings import least_seconds
from benchmarks.harness import installed, is_full_size, timed, timed_peer
from benchmarks.report import Peer, Result, fastest
from kernax._runtime import device

KERNELS = {
    "RBF": (kx.RBF(), gp.RBF()),
    "Matern 3/2": (kx.Matern(), gp.Matern()),
    "Laplacian": (kx.Laplacian(), partial(laplacian_kernel, gamma=1)),
}
FEATURES = 8, 28, 90, 784
CHECKED_ROWS = 256
# An error this small, relative to the largest entry, is float32's rounding.
ROUNDING = 3e-6


def profile(name: str, squared: Any, exp: Callable[[Any], Any], sqrt: Callable[[Any], Any]) -> Any:
    if name == "RBF":
        return exp(-0.5 * squared)
    r = sqrt(3 * squared)
    return (1 + r) * exp(-r)


def peers(name: str, X: np.ndarray, v: np.ndarray) -> dict[str, Callable[[], np.ndarray]]:
    def in_chunks() -> np.ndarray:
        chunks = np.array_split(X, len(X) // 256 + 1)
        if name == "Laplacian":
            return np.concatenate([laplacian_kernel(rows, X, gamma=1) @ v for rows in chunks])
        squares = (euclidean_distances(rows, X, squared=True) for rows in chunks)
        return np.concatenate([profile(name, s, np.exp, np.sqrt) @ v for s in squares])

    def in_keops() -> np.ndarray:
        differences = keops.LazyTensor(X[:, None]) - keops.LazyTensor(X[None])
        if name == "Laplacian":
            return ((-differences.abs().sum(-1)).exp() @ v[:, None])[:, 0]
        squared = (differences**2).sum(-1)
        return (profile(name, squared, lambda a: a.exp(), lambda a: a.sqrt()) @ v[:, None])[:, 0]

    found = {"scikit-learn": in_chunks} if jax.default_backend() == "cpu" else {}
    if X.shape[1] <= 100 and (keops := installed("pykeops.numpy")):  # it is meant for few features
        found["KeOps"] = in_keops
        in_keops()  # compiles
    return found


def compare(name: str, features: int, mode: str, args: Any) -> Result:
    rows, rng = args.rows or (196_608 if is_full_size(args) else 16_384), np.random.default_rng(0)
    X = rng.standard_normal((rows, features), np.float32) / np.float32(features**0.5)
    v, checked = rng.standard_normal(rows, np.float32), rng.choice(rows, CHECKED_ROWS)
    kernel, reference = KERNELS[name]
    expected = reference(X[checked].astype(float), X.astype(float)) @ v

    def error(product: Any) -> float:
        return float(np.abs(np.asarray(product)[checked] - expected).max() / np.abs(expected).max())

    on_device = jax.device_put((X, v))
    product = jax.jit(lambda X, v: kx.gram_operator(kernel, X, mode=mode) @ v)
    timing = timed(lambda: product(*on_device), args.repeats)
    runs = {
        peer: timed_peer(fn) for peer, fn in ({} if args.no_peer else peers(name, X, v)).items()
    }
    allowed = max(ROUNDING, min((error(result) for result, _ in runs.values()), default=0))
    return Result(
        f"{name}, {mode}, {rows:,} x {features}",
        timing,
        f"{error(timing.result):.0e}, {rows**2 / timing.later / 1e9:,.2f}e9 / s",
        error(timing.result) <= allowed,
        fastest(Peer(peer, s, f"{error(result):.0e}") for peer, (result, s) in runs.items()),
        least_seconds(rows**2, features),
    )


def results(args: Any) -> Iterator[Result]:
    modes = ["streamed", "fused"] if device.tuning().mosaic else ["streamed"]
    for name, features, mode in itertools.product(KERNELS, FEATURES, modes):
        if name != "Laplacian" or features < 100:  # no matrix product can do its work
            yield compare(name, features, mode, args)
