"""demo, doctor and bench."""

import json
import re
import sys

import numpy as np
import parity
import pytest
import toy
from PIL import Image
from rasters import write
from scipy import ndimage

from shipdet_engine import build
from shipdet_engine.bench import meters, ours
from shipdet_engine.cli.main import main
from shipdet_engine.engine.grid import Grid
from shipdet_engine.kernels.device import Host
from shipdet_engine.scene.settings import Settings


def test_the_demo_finds_its_ships(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path)]) == 0
    said = capsys.readouterr().out
    found, drawn = map(int, re.search(r"Found (\d+) of the (\d+)", said).groups())
    assert found >= 0.9 * drawn > 20
    assert Image.open(said.split()[-1]).size == (1600, 1024)


def test_the_doctor_tests_what_is_here_and_says_how_to_get_the_rest(
    toy_engine, capsys, monkeypatch
):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main(["doctor", "--engine", str(toy_engine)]) == 0
    said = capsys.readouterr().out
    for line in (
        "ok +host kernels",
        "ok +openvino fp32 .* recorded answer",
        r"absent +distributed +pip .*dask",
    ):
        assert re.search(line, said)


def test_the_doctor_fails_a_gpu_that_answers_wrongly(fake_gpu, toy_engine, capsys):
    fake_gpu.wrong_by = 1
    assert main(["doctor", "--engine", str(toy_engine)]) == 1
    said = capsys.readouterr().out
    assert re.search("ok +GPU kernels", said) and re.search("FAILED +tensorrt fp16", said)


def test_bench_alone_on_a_given_scene(toy_engine, tmp_path, capsys):
    pixels = toy.scene(300, 400, 50)
    arguments = [
        write(tmp_path / "a.tif", pixels),
        "--engine",
        toy_engine,
        "--json",
        tmp_path / "b.json",
    ]
    assert main(["bench", *map(str, arguments)]) == 0
    assert "No peers: they need the engine's checkpoint" in capsys.readouterr().out
    report = json.loads((tmp_path / "b.json").read_text())
    [row], count = report["rows"], ndimage.label(pixels > 128, toy.EIGHT_WAYS)[1]
    assert {row["ships"]} == {each["blobs"] for each in report["labelling"].values()} == {count}
    assert row["megapixels_per_second"] == pytest.approx(0.12 / row["seconds"])
    assert row["floors"]["network"]["flops"] == 2 * 64 * 64 * report["tiles"]


def test_bench_beside_the_peers(tmp_path):
    pytest.importorskip("torch")
    checkpoint = parity.save_checkpoint(tmp_path / "a.tar", parity.weights(parity.SMALL))
    engine = build(checkpoint, tmp_path / "engine", precision="fp32")
    arguments = [
        "--size",
        700,
        "--engine",
        engine.folder,
        "--model",
        checkpoint,
        "--json",
        tmp_path / "b.json",
    ]
    assert main(["bench", *map(str, arguments)]) == 0
    rows = json.loads((tmp_path / "b.json").read_text())["rows"]
    assert {"PyTorch reference", "OpenVINO, plain export"} < {row["name"] for row in rows}
    for row in rows:
        assert row["agreement"]["union"] > 100 and row["agreement"]["iou"] > 0.999


def test_bench_measures_a_gpu(fake_gpu, toy_engine, tmp_path, monkeypatch):
    monkeypatch.setattr(ours, "REPEAT_FOR_SECONDS", 0)
    monkeypatch.setattr("shipdet_engine.bench.floors.GPU_MATRIX_SIDE", 64)
    np.save(tmp_path / "a.npy", toy.scene())
    options, grid = {"engine": toy_engine, "batch": 2}, Grid.over((150, 210), 64, 26)
    row = ours.measure(options, tmp_path / "a.npy", True, Settings(), grid, tmp_path / "logits", 0)
    assert row["gpu_memory_mb"] == (8 << 30) / 1e6
    logits = np.fromfile(tmp_path / "logits", np.float32).reshape(150, 210)
    np.testing.assert_allclose(logits, toy.logits_of(toy.scene()), atol=0.01)


def test_a_jetsons_energy_is_its_supply_rails_power_over_time(tmp_path):
    (tmp_path / "hwmon1").mkdir()
    for channel, (label, milliamps) in enumerate([("VDD_IN", 2000), ("VDD_CPU_GPU_CV", 700)], 1):
        for name, text in (
            (f"in{channel}_label", label),
            (f"in{channel}_input", 5000),
            (f"curr{channel}_input", milliamps),
        ):
            (tmp_path / "hwmon1" / name).write_text(f"{text}\n")
    assert meters.jetson_watts(tmp_path)() == 10
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(meters.time, "perf_counter", iter([1, 4]).__next__)
        with meters.energy(Host(), tmp_path) as joules:
            pass
    assert joules == [30]
