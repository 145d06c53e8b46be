"""Runs one stage of `benchmarks.gpu_check` in this process, and saves each result at once."""

import argparse
import contextlib
import functools
import importlib.util
import time
import traceback
from pathlib import Path
from typing import Any

import jax

from benchmarks import gpu_accuracy, gpu_speed
from benchmarks.gpu_accuracy import Cases, Outcome
from benchmarks.gpu_cards import interpreting, unguarded
from benchmarks.gpu_check import FAILED, NOT_RUN, OK, save
from kernax._losses.piecewise import Hinge
from kernax._operators.fused.trial import product_trial
from kernax._runtime import device, guard
from kernax._runtime.guard import describe_routes
from kernax._solvers.dual.pair_route import pair_trial
from kernax._solvers.stochastic.sdca import _respond
from kernax._solvers.stochastic.sweep_blocks import _walk_trial


def guards(is_small: bool) -> Cases:
    """The checks that a user's process makes, with what each costs."""

    def check(route: str, *trial: Any) -> Outcome:
        guard.failures.clear()  # each is judged by itself
        started = time.perf_counter()
        is_allowed = guard.allows(route, *trial)
        return Outcome(is_allowed, {"first call, s": time.perf_counter() - started})

    def routes() -> Outcome:
        figures = {"JAX": jax.__version__, "routes": " ".join(describe_routes().split())}
        if is_small:
            figures["note"] = "JAX found no GPU, so this is a dry run at small sizes"
        return Outcome(is_small or device.tuning().mosaic, figures)

    trials: dict[str, tuple[Any, ...]] = {
        "pair steps": (guard.PAIR_STEPS, pair_trial),
        "split product": (guard.PRODUCT, product_trial, True),
        "exact product": (guard.PRODUCT, product_trial, False),
        "sweep": (guard.SWEEP, _walk_trial, _respond, jax.tree.structure(Hinge())),
    }
    yield "device", routes
    for name, trial in trials.items() if device.tuning().mosaic else []:
        if name != "split product" or device.tuning().mma:
            yield name, functools.partial(check, *trial)


def run_cases(cases: Cases, stage: str, out: Path, until: float) -> None:
    for number, (name, case) in enumerate(cases):
        if number and time.time() > until:
            save(out, stage, f"{name}, and any after it", NOT_RUN, {"reason": "out of time"})
            return
        print(f"Starting {name}", flush=True)  # the log then shows which case crashed
        try:
            is_right, figures = case()
        except Exception as error:
            traceback.print_exc()
            is_right, figures = False, {"raised": f"{type(error).__name__}: {error}"[:300]}
        # A benchmark that fell back is no measure of the default route.
        save(
            out,
            stage,
            name,
            OK if is_right and not guard.failures else FAILED,
            figures | guard.failures,
        )


def run_tests(out: Path, until: float) -> None:
    if not importlib.util.find_spec("pytest"):
        save(out, "tests", "pytest", NOT_RUN, {"reason": "it is not installed"})
        return
    import pytest

    class Recorder:
        def pytest_runtest_setup(self) -> None:
            if time.time() > until:
                pytest.skip("out of time")

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.when == "call" or not report.passed:
                verdict = OK if report.passed else NOT_RUN if report.skipped else FAILED
                reason = {"reason": report.longrepr[2]} if report.skipped else {}
                save(out, "tests", report.nodeid.partition("::")[2], verdict, reason)

    files = ["tests/operators/test_fused.py", "tests/solvers/test_mosaic.py"]
    status = pytest.main(["-v", "-m", "gpu", "-p", "no:cacheprovider", *files], [Recorder()])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise SystemExit(int(status))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage")
    parser.add_argument("out", type=Path)
    parser.add_argument("until", type=float, help="the time after which no case starts")
    parser.add_argument("folder", type=Path, nargs="?")
    args = parser.parse_args()
    if args.stage == "tests":
        run_tests(args.out, args.until)
        return
    is_small = jax.default_backend() != "gpu"
    cases = {
        "guards": guards(is_small),
        "product": gpu_accuracy.products(is_small),
        "loops": gpu_accuracy.loops(is_small),
        "first-fit": gpu_speed.first_fit(),
        "svm": gpu_speed.svms(args.folder, is_small),
        "ridge": gpu_speed.ridges(args.folder, is_small),
        "product-speed": gpu_speed.products(is_small),
    }[args.stage]
    with contextlib.ExitStack() as stack:
        is_of_kernels = args.stage in ("guards", "product", "loops")
        if is_of_kernels and is_small and jax.__version_info__ >= (0, 11, 2):
            stack.enter_context(interpreting("a100"))
        if args.stage in ("product", "loops"):  # or a kernel that failed its check would go unseen
            stack.enter_context(unguarded())
        run_cases(cases, args.stage, args.out, args.until)


if __name__ == "__main__":
    main()
