"""The bundled model itself."""

import json
from contextlib import closing

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from scipy import ndimage

from shipdet_engine import Detector, bundled
from shipdet_engine.calib.tiles import grey_tiles
from shipdet_engine.cli.main import main
from shipdet_engine.data.generate import generate_scene
from shipdet_engine.detector import find_with_arrays, load_engine
from shipdet_engine.engine.backends import has_block_kernels
from shipdet_engine.engine.backends.torch_graph import TorchGraph
from shipdet_engine.format.known_answer import KnownAnswer
from shipdet_engine.metrics.agreement import Agreement
from shipdet_engine.metrics.masks import logit_of
from shipdet_engine.models.checkpoint import load_network
from shipdet_engine.models.mtunet import Layout
from shipdet_engine.scene.scene import open_scene
from shipdet_engine.scene.settings import Settings
from shipdet_engine.storage import sha256

WITH_BLOCKS = pytest.mark.skipif(not has_block_kernels(), reason="built without Halide")


@pytest.fixture(scope="module")
def network():
    return load_network(bundled.WEIGHTS)


@pytest.fixture(scope="module")
def detector():
    return Detector()


@torch.no_grad()
def reference(network, grey):
    return network.logits(torch.from_numpy(grey).float()[None, None])[0, 0].numpy()


def test_its_manifest_and_answer_are_those_of_its_weights(network):
    assert network.layout == Layout()
    assert json.loads(bundled.MANIFEST.read_text())["network"]["sha256"] == sha256(
        bundled.WEIGHTS.read_bytes()
    )
    answer = KnownAnswer.from_bytes(bundled.ANSWER.read_bytes())
    assert answer.error(reference(network, answer.grey)) < 1e-4


def test_a_cache_that_lost_a_file_is_made_again(empty_cache):
    engine = bundled.bundled_engine()
    (engine.folder / "dense.fp32.onnx").unlink()
    assert bundled.bundled_engine().read(engine.manifest.graphs[0])


def test_fp16_passes_the_gate_on_real_scenes_and_stays_far_from_overflow(network, data):
    engine = bundled.bundled_engine()
    graph, peaks = engine.dense_graph("tensorrt", "fp16"), {}
    assert graph.fp32_parts == []
    half = TorchGraph(
        onnx.load_from_string(engine.read(graph)),
        observe=lambda name, tensor: peaks.update(
            {name: max(peaks.get(name, 0), tensor.abs().max().item())}
        ),
    )
    total = Agreement()
    for name in ("marseille/B08.tif", "genoa/B11.tif", "busan/B08.tif"):
        with closing(open_scene(data / "sen2ships" / name)) as scene:
            [(grey, _)] = grey_tiles(scene.source, 1024, 1)
        logits = half(network.normalise(torch.from_numpy(grey)[None, None])[:, :1])[0, 0].numpy()
        total += Agreement.between(
            logits, reference(network, grey), logit_of(engine.manifest.threshold)
        )
    assert total.verdict == "passed"
    assert sum("MatMul" in name for name in peaks) == 4 * 7, "the scores are among them"
    assert max(peaks.values()) < 65504 / 8


def test_the_fp16_file_gives_the_answer_on_another_runtime():
    onnxruntime = pytest.importorskip("onnxruntime")
    engine = bundled.bundled_engine()
    answer = KnownAnswer.from_bytes(engine.read(engine.manifest.answer))
    session = onnxruntime.InferenceSession(engine.read(engine.dense_graph("tensorrt", "fp16")))
    tile = engine.manifest.input.apply(answer.grey)[None, None]
    assert answer.error(session.run(None, {"tiles": tile})[0]) < 0.01


def test_it_finds_real_ships(detector, data):
    found = detector.detect(data / "sen2ships/genoa/B08.tif", mask=True)
    labels = np.array(Image.open(data / "sen2ships/genoa/instances.png"))
    hit = ndimage.maximum(found.mask, labels, np.unique(labels)[1:])
    assert hit.mean() >= 0.5
    assert found.mask.mean() < 0.005


def test_an_empty_sea_with_a_nodata_edge_has_no_ships(detector):
    sea = np.random.default_rng(0).normal(1200, 25, (1000, 1000))
    sea[np.tri(1000, k=-300, dtype=bool)] = np.nan
    assert len(detector.detect(sea)) == 0


def test_every_fast_graph_passed_the_gate_dense_and_screened():
    manifest = bundled.bundled_engine(fast=True).manifest
    dense = [graph for graph in manifest.graphs if graph.role == "dense"]
    assert [graph.precision for graph in dense] == ["fp32", "fp16", "int8", "int8"]
    for graph in dense:
        assert (
            graph.gate["verdict"] == manifest.screen.rules[graph.file].gate["verdict"] == "passed"
        )
    assert [each.gate["verdict"] for each in manifest.screen.blocks.values()] == ["passed"] * 2


@pytest.fixture(scope="module")
def made_up(detector):
    pixels, _ = generate_scene(1024, 4000, 70, seed=5)
    return pixels, detector.detect(pixels, logits=True).logits


@pytest.mark.parametrize(
    ("options", "runs_as", "least_iou", "most_computed"),
    [
        pytest.param({}, ("halide", "fp32"), 0.95, 0.35, marks=WITH_BLOCKS),
        pytest.param({"fast": True}, ("halide", "fp32"), 0.9, 0.3, marks=WITH_BLOCKS),
        (
            {"fast": True, "backend": "openvino", "precision": "int8"},
            ("openvino", "int8"),
            0.9,
            0.7,
        ),
    ],
)
def test_the_screen_finds_the_dense_ships_for_a_part_of_the_work(
    made_up, options, runs_as, least_iou, most_computed
):
    pixels, dense = made_up
    found = find_with_arrays(load_engine(**options), pixels, Settings())
    agreement, screen = Agreement.between(found.logits, dense, 0), found.record["screen"]
    assert agreement.verdict == "passed" and agreement.iou >= least_iou
    assert (found.record["backend"], found.record["precision"]) == runs_as
    assert (screen["dense_because"], screen["audit"]["result"]) == (None, "passed")
    assert 0 < screen["share_computed"] < most_computed


def test_each_default_of_a_cpu_was_judged_with_room_above_its_promise():
    screen = bundled.bundled_engine().manifest.screen
    for tuning in (screen.blocks["usual"], screen.rules["dense.fp32.onnx"]):
        assert tuning.gate["verdict"] == "passed" and tuning.gate["iou"] >= 0.965


def test_the_command_line_screens_by_default(tmp_path, capsys):
    np.save(tmp_path / "a.npy", generate_scene(1024, 3000, 20, seed=6)[0])
    assert main(["infer", str(tmp_path / "a.npy"), "-o", str(tmp_path)]) == 0
    screen = json.loads((tmp_path / "a.run.json").read_text())["screen"]
    assert screen["dense_because"] is None and 0 < screen["share_computed"] < 0.4
    assert f"{screen['share_computed']:.1%} computed" in capsys.readouterr().out


@WITH_BLOCKS
def test_a_chip_is_not_a_whole_tiles_work(detector):
    found = detector.detect(generate_scene(256, 256, 3, seed=1)[0])
    assert len(found) and found.record["screen"]["share_computed"] < 1 / 16


def test_the_cache_is_keyed_on_every_file_that_the_engine_is_made_from():
    keyed = {path.relative_to(bundled.HERE.parent).as_posix() for path in bundled.made_from()}
    data = {f"bundled/{path.name}" for path in bundled.HERE.glob("*.*") if path.suffix != ".py"}
    assert data - keyed == {"bundled/mtunet.safetensors"}, "whose hash the manifest holds"
    assert {"export/draft.py", "export/mtunet.py", "format/manifest.py"} <= keyed
