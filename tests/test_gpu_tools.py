"""`make gpu-compile` and `make gpu-check` report what goes wrong. Nothing here looks at a time."""

import sys
from unittest.mock import Mock

import numpy as np
import pytest

from benchmarks import gpu_accuracy, gpu_check, gpu_compile, gpu_stage
from benchmarks.gpu_accuracy import Outcome
from benchmarks.gpu_launches import launches
from kernax._runtime import device as _device

PROGRAM = """
%wrapped (p: f32[8]) -> f32[8] {
  ROOT %k = f32[8]{0} custom-call(%p), custom_call_target="mosaic_gpu_v2", metadata={op_name="f/mosaic_sweep/body"}
}

%sum (p: f32[8]) -> f32[8] {
  ROOT %c = f32[8]{0} copy(%p)
}

%test (p: (f32[8], s32[])) -> pred[] {
  ROOT %t = pred[] fusion(%p), kind=kLoop, calls=%sum
}

%turn (p: (f32[8], s32[])) -> (f32[8], s32[]) {
  %a = f32[8]{0} get-tuple-element(%p), index=0
  %b = (f32[8]{0}, f32[8]{0}) fusion(%a), kind=kCustom, calls=%wrapped
  ROOT %d = f32[8]{0} conditional(%i, %a, %a), branch_computations={%sum, %wrapped}
}

ENTRY %main (x: f32[8]) -> f32[8] {
  %g = f32[8]{0} custom-call(%x), custom_call_target="__cublas$gemm"
  ROOT %w = (f32[8]{0}, s32[]) while(%g), condition=%test, body=%turn
}
"""  # noqa: E501


def test_launches_are_counted_for_each_loop():
    assert list(launches(PROGRAM).lines()) == [
        "program: 1",
        "  loop: 2 (Mosaic: sweep)",
        "    branch: 1",
        "    branch: 1 (Mosaic: sweep)",
    ]


def test_a_missing_kernel_or_a_stored_tile_is_a_fault(tune, monkeypatch):
    tune(_device.AMPERE)
    compiled = Mock(as_text=lambda: PROGRAM, memory_analysis=lambda: Mock(temp_size_in_bytes=1e9))
    monkeypatch.setattr(gpu_compile, "compiled_for", lambda *_: compiled)
    assert list(gpu_compile.faults(None, gpu_compile.WORKS["sdca"])) == []
    assert list(gpu_compile.faults(None, gpu_compile.WORKS["product"])) == [
        "the exact kernel is missing",
        "the mma kernel is missing",
        "it stores kernel values",
    ]


def validity(out):
    return [(result["stage"], result["verdict"]) for result in gpu_check.saved(out)]


def test_the_check_outlives_a_crash_and_a_hang(tmp_path, monkeypatch):
    def command(stage, out, *_):
        gpu_check.save(out, stage, "a case", gpu_check.OK, {"error": 0.0})
        # Only the stage that hangs has a limit within reach.
        monkeypatch.setattr(gpu_check, "GRACE", -1e6 if stage == "loops" else 1e3)
        code = {"product": "import os; os._exit(3)", "loops": "import time; time.sleep(600)"}
        return [sys.executable, "-c", code.get(stage, "")]

    monkeypatch.setattr(gpu_check, "command", command)
    with pytest.raises(SystemExit, match="1"):
        gpu_check.main(["--out", str(tmp_path), "--stages", "product", "loops", "svm"])
    assert [verdict for _, verdict in validity(tmp_path)] == ["ok", "FAILED", "ok", "FAILED", "ok"]
    summary = (tmp_path / "summary.txt").read_text()
    assert "ended with status 3" in summary
    assert "stopped at its time limit" in summary


def test_the_stages_fit_in_eight_minutes():
    assert sum(gpu_check.STAGES.values()) + gpu_check.GRACE < 470


def test_a_stage_goes_on_after_an_error_and_stops_when_its_time_is_up(tmp_path):
    cases = [("raises", lambda: 1 / 0), ("right", lambda: Outcome(True, {}))]
    gpu_stage.run_cases(iter(cases), "early", tmp_path, np.inf)
    gpu_stage.run_cases(iter(cases[::-1]), "late", tmp_path, 0)
    expected = [("early", "FAILED"), ("early", "ok"), ("late", "ok"), ("late", "not run")]
    assert validity(tmp_path) == expected


def test_one_wrong_row_fails_a_product(x32, monkeypatch):
    repeated = gpu_accuracy.repeated

    def spoilt(program, *rest):
        return repeated(lambda *arrays: program(*arrays).at[-1].add(1e-3), *rest)

    assert gpu_accuracy.product_case("RBF", (70, 50, 3, 1), runs=2).is_right
    monkeypatch.setattr(gpu_accuracy, "repeated", spoilt)
    assert not gpu_accuracy.product_case("RBF", (70, 50, 3, 1), runs=2).is_right


ALL_BUT_TESTS = [stage for stage in gpu_check.STAGES if stage != "tests"]


@pytest.mark.parametrize(
    "stages", [["guards", "svm"], pytest.param(ALL_BUT_TESTS, marks=pytest.mark.full)]
)
def test_a_run_on_generated_data(tmp_path, stages):
    gpu_check.main(["--out", str(tmp_path), "--stages", *stages])
    assert {stage for stage, verdict in validity(tmp_path) if verdict == "ok"} == set(stages)
