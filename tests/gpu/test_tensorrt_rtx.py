"""Our own plan builder drives NVIDIA's parser and compiler, which need no GPU in TensorRT-RTX."""

import importlib
import re
import sys

import onnx
import parity
import pytest

from shipdet_engine import ShipdetError
from shipdet_engine.bundled import bundled_engine
from shipdet_engine.engine.loaded_graph import with_batch
from shipdet_engine.engine.screen.loading import GPU_SCOUT_BATCH, GPU_WINDOW_PIXELS
from shipdet_engine.export.mpanet import export_mpanet
from shipdet_engine.export.quantise import TENSORRT, quantisable, quantise
from shipdet_engine.format.manifest import SCOUT, windows_file
from shipdet_engine.format.tensorrt_rules import qdq_faults

MODULE = "shipdet_engine.engine.backends.tensorrt_plan"


@pytest.fixture(scope="module")
def builder():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "tensorrt", pytest.importorskip("tensorrt_rtx"))
        patch.delitem(sys.modules, MODULE, raising=False)
        yield importlib.import_module(MODULE)
        sys.modules.pop(MODULE, None)


def compiled_layers(builder, monkeypatch, tmp_path, precision, batch):
    said = []
    monkeypatch.setattr(builder.Log, "log", lambda self, severity, message: said.append(message))
    engine = bundled_engine()
    model = with_batch(
        engine.read(engine.dense_graph("tensorrt", precision.replace("int8", "fp16"))), batch
    )
    if precision == "int8":  # which layers compile as INT8 does not depend on the ranges
        model = quantise(model, {node.output[0]: (-1, 9) for node in model.graph.node}, TENSORRT)
        assert not list(qdq_faults(model))
    assert len(builder.build_plan(model.SerializeToString(), 4 << 30, tmp_path / "timings")) > 9e6
    return model, next(each for each in said if each.startswith("Layers:")).splitlines()


@pytest.mark.parametrize("batch", [1, 2])
def test_int8_convolutions_are_int8(builder, monkeypatch, tmp_path, batch):
    model, layers = compiled_layers(builder, monkeypatch, tmp_path, "int8", batch)
    wanted = [node.name for node in quantisable(model)]
    assert len(wanted) == 40
    for name in wanted:
        [layer] = [each for each in layers if each.startswith(f"Name: {name}_")]
        assert re.search(r"Inputs: .*?Datatype: (\w+)", layer)[1] == "Int8", name


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("batch", [1, 2, 4])
def test_all_four_attentions_are_fused_and_accumulate_in_fp32(
    builder, monkeypatch, tmp_path, precision, batch
):
    model, layers = compiled_layers(builder, monkeypatch, tmp_path, precision, batch)
    fused = [layer for layer in layers if "mha" in layer.partition(",")[0]]
    assert sorted(re.search(r"ONNX Layer: (vit\d)/Softmax", layer)[1] for layer in fused) == [
        *("vit2", "vit3", "vit4", "vit5")
    ]
    assert all("Datatype: Float" not in layer for layer in fused)

    # TensorRT accumulates in FP32 where a fused product's inputs are both cast up to it.
    nodes = {node.name: node for node in model.graph.node}
    for layer in fused:
        products = re.findall(r"ONNX Layer: (\w+/MatMul_\d+)", layer)
        inputs = [nodes[name] for product in products for name in nodes[product].input]
        assert [(node.op_type, node.attribute[0].i) for node in inputs] == [("Cast", 1)] * 4


def test_the_fp32_graph_stays_fp32(builder, monkeypatch, tmp_path):
    _, layers = compiled_layers(builder, monkeypatch, tmp_path, "fp32", 1)
    assert not any("Datatype: Half" in layer for layer in layers)


def test_a_graph_that_does_not_parse_gives_the_parsers_cause(builder, tmp_path):
    with pytest.raises(ShipdetError, match=r"TensorRT cannot parse the graph: \w"):
        builder.build_plan(b"not a graph", 1 << 30, tmp_path / "timings")


def assert_builds(builder, tmp_path, model, batch, window=0):
    fixed = with_batch(model.SerializeToString(), batch, window)
    assert not list(qdq_faults(fixed))
    assert builder.build_plan(fixed.SerializeToString(), 4 << 30, tmp_path / "timings")


@pytest.mark.parametrize(("precision", "batch"), [("fp16", 1), ("int8", 2)])
def test_mpanet_builds(builder, tmp_path, precision, batch):
    model = export_mpanet(parity.weights(parity.MPANET), ())
    if precision == "int8":
        model = quantise(model, {node.output[0]: (-1, 9) for node in model.graph.node}, TENSORRT)
        assert sum(node.op_type == "QuantizeLinear" for node in model.graph.node) > 40
    assert_builds(builder, tmp_path, model, batch)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_bundled_screen_builds_in_a_gigabyte(builder, monkeypatch, tmp_path, precision):
    """Of workspace: for one dense context, and two each of the scout and the windows."""
    said, engine = [], bundled_engine(fast=True)
    monkeypatch.setattr(builder.Log, "log", lambda self, severity, message: said.append(message))
    dense = engine.dense_graph("tensorrt", precision)
    graphs = dense, *map(engine.manifest.graph, (SCOUT, windows_file(dense)))
    whole, scout, windows = (onnx.load_from_string(engine.read(graph)) for graph in graphs)
    side = engine.manifest.screen.rules[dense.file].window
    assert_builds(builder, tmp_path, whole, 1)
    assert_builds(builder, tmp_path, scout, GPU_SCOUT_BATCH)
    assert_builds(builder, tmp_path, windows, round(GPU_WINDOW_PIXELS / side**2), side)
    sizes = re.findall(r"Total Activation Memory: (\d+)", "\n".join(said))
    assert 1e8 < sum(int(size) * n for size, n in zip(sizes, (1, 2, 2), strict=True)) < 1e9

    # TensorRT moves a DequantizeLinear through these, and on Orin fails if it meets a Slice.
    reached = set()
    for node in windows.graph.node:
        if node.op_type == "DequantizeLinear" or (
            node.op_type in ("Resize", "Pad", "Concat", "Identity", "Slice")
            and reached & set(node.input)
        ):
            assert node.op_type != "Slice"
            reached.add(node.output[0])
