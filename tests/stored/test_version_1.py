"""The folder `1` is what release 0.1.0 wrote, and is never written again."""

import json
import shutil
from pathlib import Path

import pytest
import rasterio
import toy
from rasters import infer

from shipdet_engine import Detector
from shipdet_engine.cli.main import main


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("1"), tmp_path / "1"))


@pytest.mark.parametrize(
    ("backend", "precision"),
    [("openvino", "int8"), ("openvino", "fp32"), ("tensorrt", "int8"), ("tensorrt", "fp16")],
)
@pytest.mark.parametrize("dense", [False, True])
def test_each_graph_of_the_engine_finds_its_ships(request, stored, backend, precision, dense):
    if backend == "tensorrt":
        pytest.importorskip("torch")
        request.getfixturevalue("fake_gpu")
    pixels = toy.scene(500, 700, 9)
    found = Detector("engine", backend, precision, dense=dense, fast=not dense).detect(pixels)
    toy.assert_ships_are(found.ships, pixels > 128)
    assert (found.record["screen"]["share_computed"] < 1) != dense


def test_the_results_are_known_as_the_scenes_own_and_come_out_the_same(stored):
    path = Path("results/scene.run.json")
    record, names = json.loads(path.read_text()), sorted(Path("results").iterdir())
    record["scene"]["path"] = str(Path("scene.tif").resolve())
    path.write_text(json.dumps(record))
    with rasterio.open("results/scene.mask.tif") as mask:
        before = mask.read(1)
    assert infer("engine", "scene.tif", "-o", "results", "--mask", "--report", "--chips") == 0
    assert sorted(Path("results").glob("[!.]*")) == names
    assert json.loads(path.read_text())["counts"]["ships"] == record["counts"]["ships"] == 4
    with rasterio.open("results/scene.mask.tif") as mask:
        assert (mask.read(1) == before).all()


def test_the_training_run_resumes_and_its_checkpoint_loads(stored, capsys):
    pytest.importorskip("torch")
    from shipdet_engine.models.checkpoint import load_network

    assert load_network(Path("training/best.safetensors")).tile == 32
    run = "--architecture mpanet --layout tile=32 branches=1 --batch 4 --steps 4 --checks 2"
    assert main(["train", "set", "-o", "training", *run.split()]) == 0
    assert "from step 3" in capsys.readouterr().out
    history = json.loads(Path("training/history.json").read_text())["history"]
    assert [scores["step"] for scores in history] == [2, 4]
