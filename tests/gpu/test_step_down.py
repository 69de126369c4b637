"""Nothing slower or less exact is used in silence."""

import ctypes
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import standins
import toy

from shipdet_engine import Detector, ShipdetError
from shipdet_engine.kernels.cuda import why_no_gpu

WITH_INT8 = Path(__file__).parents[1] / "stored/1/engine"


def run(*options, **more):
    pixels = toy.scene(200, 200)
    found = Detector(*options, batch=1, **more).detect(pixels)
    toy.assert_ships_are(found.ships, pixels > 128)
    return found.record


@pytest.mark.parametrize(
    ("fault", "cause", "fast"),
    [
        ({"build_error": "no tactic"}, "no tactic", False),
        ({"wrong_by": 9}, "recorded answer", True),
    ],
)
def test_a_failed_int8_plan_gives_way_to_fp16_unless_it_was_named(
    fake_gpu, caplog, fault, cause, fast
):
    vars(fake_gpu).update(fault, faulty=b"QuantizeLinear")
    for again in (False, True):
        caplog.clear()
        assert run(WITH_INT8, fast=fast)["precision"] == "fp16"
        [line] = caplog.messages
        assert line.startswith("using fp16, since int8 failed") and cause in line
        assert line.endswith("(in an earlier run)") == again
    with pytest.raises(ShipdetError, match=cause):
        run(WITH_INT8, precision="int8", fast=fast)


def test_a_gpu_whose_backend_does_not_start_says_why(fake_gpu, toy_engine, monkeypatch, caplog):
    def without_nvrtc(**options):
        raise RuntimeError("Failure finding libnvrtc.so")

    monkeypatch.setattr(standins.cupy, "RawModule", without_nvrtc)
    run(toy_engine)
    [line] = caplog.messages
    assert "on the CPU: the tensorrt backend cannot start: Failure finding libnvrtc" in line


@pytest.mark.parametrize("status", [0, 100])  # of cuInit: success, and no device
def test_without_cupy_only_a_machine_with_a_gpu_is_told(toy_engine, monkeypatch, caplog, status):
    real, driver = ctypes.CDLL, SimpleNamespace(cuInit=lambda flags: status)
    monkeypatch.setattr(
        ctypes,
        "CDLL",
        lambda name, *a, **k: driver if name == "libcuda.so.1" else real(name, *a, **k),
    )
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "CuPy is not installed" in why_no_gpu()
    run(toy_engine)
    assert ("CuPy is not installed" in caplog.text) == (status == 0)


@pytest.mark.parametrize(("machine", "precision"), [("x86_64", "int8"), ("aarch64", "fp32")])
def test_int8_is_not_preferred_where_it_is_simulated(monkeypatch, machine, precision):
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert Detector(WITH_INT8, "openvino")._loaded.graph.precision == precision
