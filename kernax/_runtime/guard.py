"""Lets a Mosaic GPU kernel run only after it has solved a tiny problem on this process's card."""

import threading
import warnings
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import lax

from kernax._runtime import device

T = TypeVar("T")

PRODUCT, PAIR_STEPS, SWEEP = "fused product", "Mosaic pair steps", "Mosaic sweep"

# Tuning would take far longer than the trial itself.
COMPILER_OPTIONS = {"xla_gpu_autotune_level": 0, **dict(device.NO_TRITON)}

passed: set[tuple[Hashable, ...]] = set()
"""The route, the trial and its variant, for each that has passed."""
failures: dict[str, str] = {}
"""Why each route that is off has failed."""
_lock = threading.Lock()


class Trial(NamedTuple):
    """One program, and a judge of its result that works on the host, where nothing compiles."""

    program: Callable[..., Any]
    arguments: tuple[Any, ...]
    error: Callable[[Any], float]
    tolerance: float


def allows(route: str, make_trial: Callable[..., Trial], *variant: Hashable) -> bool:
    """Whether the card has this route, and `make_trial(*variant)` passes on it.

    A trial runs once in a process. One that fails turns its whole route off, with one warning.
    """
    if not device.tuning().mosaic:
        return False
    key = route, make_trial, *variant
    with _lock:
        if route in failures or key in passed:
            return route not in failures
        if not (failure := _failure(make_trial, variant)):
            passed.add(key)
            return True
        failures[route] = failure
    # Not by `warn_caller`: an estimator would take it for a failed fit, and retry in float64.
    warnings.warn(
        f"kernax turned off its {route} on this GPU, because {failure}. It takes the portable "
        f"route, which is slower and as accurate. {device.SWITCH}=1 skips the attempt.",
        RuntimeWarning,
        stacklevel=2,
    )
    return False


def on_card(in_mosaic: Callable[..., T], portable: Callable[..., T], *arguments: Any) -> T:
    """Only one is compiled. Arrays may be on a CPU although the default device is a GPU."""
    return lax.platform_dependent(*arguments, cuda=in_mosaic, default=portable)


def difference(actual: Any, expected: Any) -> float:
    """The largest, relative to the largest expected entry."""
    return float(np.max(np.abs(np.subtract(actual, expected))) / np.max(np.abs(expected)))


def error_of(trial: Trial) -> float:
    program = jax.jit(trial.program, compiler_options=COMPILER_OPTIONS)
    return trial.error(jax.device_get(program(*jax.device_put(trial.arguments))))


def _failure(make_trial: Callable[..., Trial], variant: tuple[Hashable, ...]) -> str:
    card, x64 = device.default_device(), jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def run() -> tuple[float, float]:
        with jax.default_device(card), jax.enable_x64(x64), jax.disable_jit(False):
            trial = make_trial(*variant)
            return error_of(trial), trial.tolerance

    try:
        # JAX keeps its traces, meshes and axis names for each thread, so a new one has none.
        with ThreadPoolExecutor(1) as thread:
            error, allowed = thread.submit(run).result()
    except Exception as problem:  # Mosaic GPU is experimental, and may raise anything
        first_line = str(problem).strip().partition("\n")[0][:300]
        return f"its check raised {type(problem).__name__}: {first_line}"
    if error <= allowed:
        return ""
    return f"its check was off by {error:.1e}, where {allowed:.0e} is allowed"


def describe_routes() -> str:
    """The device, and a line for each GPU kernel. It reports the checks so far, and runs none."""
    card, tuning = device.default_device(), device.tuning()
    product = "wgmma" if tuning.wgmma else "mma.sync" if tuning.mma else "float32 sums"
    kinds = {
        PRODUCT: f"one Mosaic GPU kernel, by {product}",
        PAIR_STEPS: "one kernel for each block of an SVM",
        SWEEP: "one kernel for each block of SDCA, SAG or SGD",
    }

    def verdict(route: str) -> str:
        if reason := device.why_no_mosaic(card) or failures.get(route):
            return f"off, because {reason}"
        is_checked = any(key[0] == route for key in passed)
        check = "It has passed its check" if is_checked else "It is checked on first use"
        return f"on, as {kinds[route]}. {check}"

    lines = [f"  {route}: {verdict(route)}." for route in kinds]
    return "\n".join([f"Routes on {card.device_kind}:", *lines])  # type: ignore[attr-defined]
