"""Follows docs/walkthrough-jetson.md, with the stand-ins for the Jetson's GPU."""

import argparse
import csv
import json
import re
import shlex
from pathlib import Path

import pytest
import toy

from shipdet_engine.cli import bench, build, doctor, infer
from shipdet_engine.cli.main import main

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/walkthrough-jetson.md").read_text()
COMMANDS = [shlex.split(line) for line in re.findall(r"^shipdet-engine (.*)", PAGE, re.M)]
TOO_LONG = {"--screen", "bench", "--watch"}  # each has tests of its own


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_every_command_is_understood(words):
    parser = argparse.ArgumentParser()
    {"bench": bench, "build": build, "doctor": doctor, "infer": infer}[words[0]].add_arguments(
        parser
    )
    assert parser.parse_known_args(words[1:])[1] == []


def test_the_jetson_finds_the_workstations_ships(request, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("rasterio")
    from rasters import write

    monkeypatch.chdir(tmp_path)
    # The toy network takes the checkpoint's place, since its ships are known.
    Path("model.onnx").write_bytes(toy.draft_of().exporter.dense(None).SerializeToString())
    files = {"model.safetensors": ["model.onnx", "--mean", "40", "--deviation", "32"]}
    Path("ports").mkdir()
    for seed, name in enumerate(["scene.tif", "ports/a.tif"]):
        write(tmp_path / name, toy.scene(seed=seed))
    files["ports/*.tif"] = ["ports/a.tif"]
    for words in (each for each in COMMANDS if not TOO_LONG & set(each)):
        if words[0] == "doctor":
            request.getfixturevalue("fake_gpu")
        assert main([name for word in words for name in files.get(word, [word])]) == 0, words
    assert json.loads(Path("results/scene.run.json").read_text())["backend"] == "tensorrt"
    there, here = (
        [
            row["area_px"]
            for row in csv.DictReader(Path(folder, "scene.csv").read_text().splitlines())
        ]
        for folder in ("results", "reference")
    )
    assert there == here != []
