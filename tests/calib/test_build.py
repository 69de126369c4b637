import json
import sys

import numpy as np
import onnx
import parity
import pytest
from safetensors.numpy import save_file

from shipdet_engine import Detector, ShipdetError, build
from shipdet_engine.bundled import bundled_engine
from shipdet_engine.cli.main import main
from shipdet_engine.export import mtunet
from shipdet_engine.export.architectures import EXPORTERS

WEIGHTS = parity.weights(parity.SMALL)


def test_a_checkpoint_builds_into_an_engine_that_meets_parity(tmp_path, capsys):
    checkpoint = parity.save_checkpoint(tmp_path / "model.pth.tar", WEIGHTS)
    options = "--threshold", "0.7", "--pixel-size", "12"
    assert main(["build", str(checkpoint), "-o", str(tmp_path / "engine"), *options]) == 0
    assert "fp16 for tensorrt, torch\n  gate " in capsys.readouterr().out
    for path in (tmp_path / "engine").glob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)
    found = Detector(tmp_path / "engine", precision="fp32").detect(parity.grey(), logits=True)
    assert parity.error(parity.SMALL, found.logits) < 1e-4
    assert (found.record["threshold"], found.record["engine"]["pixel_size_m"]) == (0.7, 12)


def test_a_part_that_would_overflow_stays_in_fp32(tmp_path):
    key = "vit4.transformer.layer_blocks.0.multi_head_attention.qkv_layer.weight"
    louder = WEIGHTS[key] * np.resize(np.float32([100, 100, 1]), (48, 1))
    engine = build(
        parity.save_checkpoint(tmp_path / "a.tar", WEIGHTS | {key: louder}), tmp_path / "engine"
    )
    half = engine.dense_graph("tensorrt", "fp16")
    assert half.fp32_parts == ["vit4"]
    assert half.gate["largest_value"] < 65504 / 8


def test_a_wrong_export_writes_nothing(tmp_path, monkeypatch):
    wrong = {"final.bias": WEIGHTS["final.bias"] + 0.01}
    monkeypatch.setitem(EXPORTERS, "mtunet", lambda weights: mtunet.exporter(weights | wrong))
    checkpoint = parity.save_checkpoint(tmp_path / "a.tar", WEIGHTS)
    with pytest.raises(ShipdetError, match=r"a\.tar: its graph differs from the reference"):
        build(checkpoint, tmp_path / "engine", precision="fp32")
    assert list(tmp_path.iterdir()) == [checkpoint]


def test_the_bundled_model_builds_without_pytorch_and_keeps_other_files(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "shipdet_engine.calib.verification", None)
    folder = tmp_path / "engine"
    assert build(None, folder).fingerprint == bundled_engine().fingerprint
    (folder / "notes.txt").write_text("mine")
    build(None, folder, precision="fp32")
    names = sorted(path.name for path in folder.iterdir())
    graphs = ["dense.fp32.onnx", "scout.onnx", "windows.fp32.onnx"]
    assert names == sorted([*graphs, "answer.npz", "manifest.json", "notes.txt", "screen.npz"])
    with pytest.raises(ShipdetError, match="needs the build extra"):
        build("model.tar", folder)


def test_a_folder_that_is_not_an_engine_is_left_alone(tmp_path):
    (tmp_path / "manifest.json").write_text('{"mine": true}')
    with pytest.raises(ShipdetError, match="is not an engine folder"):
        build(None, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": true}']


def test_build_says_which_weights_it_took_and_keeps_what_they_were_trained_for(tmp_path, capsys):
    both = {f"{name}.{key}": array for name in ("model", "ema") for key, array in WEIGHTS.items()}
    trained_for = {"stretch_8_bit": True, "pixel_size_m": 8, "pixel_range_m": [5, 15]}
    save_file(both, tmp_path / "a.safetensors", {"trained_for": json.dumps(trained_for)})
    arguments = f"{tmp_path}/a.safetensors#ema", f"-o={tmp_path}/engine", "--precision=fp32"
    assert main(["build", *arguments]) == 0
    assert "named ema; for the others, give a.safetensors#model" in capsys.readouterr().out
    assert (
        trained_for.items() <= json.loads((tmp_path / "engine/manifest.json").read_text()).items()
    )
