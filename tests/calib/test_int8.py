"""INT8 on a small network that finds bright specks, so that a whole search takes a second."""

import numpy as np
import onnx
import pytest
import toy
from onnx import numpy_helper

from shipdet_engine import Detector, ShipdetError, build
from shipdet_engine.calib import int8
from shipdet_engine.calib.calibration import Calibration
from shipdet_engine.calib.samples import Sample, compare, emulated
from shipdet_engine.calib.selection import select, survey
from shipdet_engine.engine.backends import open_backend
from shipdet_engine.export.graph import GraphWriter
from shipdet_engine.export.quantise import CPU, TENSORRT, quantise
from shipdet_engine.format.tensorrt_rules import qdq_faults
from shipdet_engine.kernels.tiles import Normalisation
from shipdet_engine.metrics.agreement import Agreement
from shipdet_engine.scene.settings import Settings

SIDE, WIDTH = 128, 16
NORM = Normalisation(40, 32)


def network(writer, offset=0.0):
    """The toy's logits by way of a U-Net. Part b adds and removes `offset`, if it is delicate."""

    def conv(x, inputs, outputs, bias=0.0, gain=1.0):
        kernel = np.zeros((outputs, inputs, 3, 3))
        kernel[:, :WIDTH, 1, 1] = gain / min(inputs, WIDTH)
        return writer.node("Conv", x, kernel, np.full(outputs, float(bias)), pads=[1] * 4)

    def active(x):
        return writer.node("LeakyRelu", x, alpha=0.01)

    with writer.part("a"):
        first = active(conv(writer.input, 1, WIDTH, bias=2))
        skip = active(writer.node("Add", conv(first, WIDTH, WIDTH, gain=0.5), first))
    with writer.part("b"):
        skip = active(conv(active(conv(skip, WIDTH, WIDTH, offset)), WIDTH, WIDTH, -offset))
    with writer.part("c"):
        low = active(
            conv(writer.node("MaxPool", skip, kernel_shape=[2, 2], strides=[2, 2]), WIDTH, WIDTH)
        )
        scales = writer.constant(np.float32([1, 1, 2, 2]))
        doubled = writer.node(
            "Resize", low, "", scales, mode="linear", coordinate_transformation_mode="align_corners"
        )
    with writer.part("d"):
        x = active(conv(writer.node("Concat", skip, doubled, axis=1), 2 * WIDTH, WIDTH))
        return conv(x, WIDTH, 1, bias=-9.53125, gain=2 / 1.5)


def model(half_except=None, offset=0.0):
    writer = GraphWriter(half_except)
    return writer.finish(network(writer, offset), SIDE)


def samples(seeds):
    greys = [toy.scene(SIDE, SIDE, 40, seed) for seed in seeds]
    return [Sample(NORM.apply(grey), toy.logits_of(grey), grey >= 0) for grey in greys]


def ranges_of(graph):
    ranges = {}
    run = emulated(graph, ranges)
    for sample in samples([0, 1]):
        run(sample.tile)
    return ranges


def in_int8(folder, scenes):
    draft = toy.draft_of(SIDE, network)
    calibration = Calibration(draft, scenes, [], Settings(), print)
    calibration.add_int8()
    return calibration.draft.write(folder)


def scene_files(folder, ships, count=4):
    for seed in range(count):
        np.save(folder / f"{seed}.npy", toy.scene(200, 200, ships, seed))
    return sorted(folder.glob("*.npy"))


def test_each_backend_gets_its_own_form_and_the_same_ships(tmp_path):
    engine = in_int8(tmp_path, scene_files(tmp_path, 60))
    graphs = {graph.file: graph for graph in engine.manifest.graphs if graph.precision == "int8"}
    assert {name: (graph.backends, graph.gate["verdict"]) for name, graph in graphs.items()} == {
        "dense.int8.cpu.onnx": (["openvino"], "passed"),
        "dense.int8.tensorrt.onnx": (["tensorrt"], "passed"),
    }
    pixels = toy.scene(300, 300, 120, seed=9)
    found = Detector(engine.folder, "openvino").detect(pixels, logits=True)
    assert (found.record["precision"], found.record["gate"][:6]) == ("int8", "passed")
    assert Agreement.between(found.logits, toy.logits_of(pixels), 0).verdict == "passed"
    with pytest.raises(ShipdetError, match="no int8 graph for torch"):
        Detector(engine.folder, "torch", "int8")


def test_too_few_ships_to_judge_by(tmp_path):
    with pytest.raises(ShipdetError, match=r"only \d+ confident .* needs 50 .* about 100 in all"):
        in_int8(tmp_path, scene_files(tmp_path, 5))


def test_int8_needs_scenes(tmp_path):
    with pytest.raises(ShipdetError, match="needs --calib"):
        build(None, tmp_path / "engine", precision="int8")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("scenes", [1, 5])
def test_every_tile_with_ships_is_chosen_and_none_twice(scenes):
    greys = [toy.scene(SIDE, SIDE, 30 * (seed % 3 == 0), seed) for seed in range(30)]
    tiles = [(toy.logits_of(grey), grey >= 0) for grey in greys]
    chosen = select(survey([tiles[i::scenes] for i in range(scenes)], lambda tile: tile, 0))
    assert not {id(each) for each in chosen.taught} & {id(each) for each in chosen.judged}
    fitted, held_out = (
        {i for i, (tile, _) in enumerate(tiles) if any(tile is each.tile for each in part)}
        for part in (chosen.calibrated, chosen.judged)
    )
    assert fitted | held_out >= set(range(0, 30, 3)) >= fitted and not fitted & held_out
    assert scenes == 1 or not {i % scenes for i in fitted} & {i % scenes for i in held_out}


def test_a_survey_keeps_the_richest_of_any_number_of_tiles():
    def tiles():
        for number in range(130):
            logits = np.full((1024, 1024), -9, np.float16)
            logits[0, : 2 * (number % 13 == 0) * (number + 1) : 2] = 9
            yield logits, np.ones((1, 1), bool)

    seen = survey([tiles()], lambda tile: tile[:2], 0)
    assert len(seen) == 100
    assert [each.ships for each in seen if each.ships] == list(range(1, 131, 13))


def search(form, graph, ranges, backend=None):
    return int8.Int8Search(graph, form, backend, ranges, 0, samples([0]))


@pytest.mark.parametrize("form", [CPU, TENSORRT])
def test_a_calibration_that_clips_ships_as_outliers_fails_the_gate(form):
    good = ranges_of(model())
    clipped = {name: (low, high / 3) for name, (low, high) in good.items()}
    assert search(form, model(), good).fit(samples([2, 3])).sensitive == []
    bad = search(form, model(), clipped)
    assert compare(emulated(bad.graph([])), samples([2, 3]), 0)[1].verdict == "failed"
    assert sorted(bad.fit(samples([2, 3])).sensitive) == ["a", "b", "d"]  # c is never read


def test_when_nothing_passes_it_says_so():
    others = [Sample(each.tile, each.reference.T, each.counted) for each in samples([2, 3])]
    with pytest.raises(ShipdetError, match="fails the gate with even one part in INT8"):
        search(CPU, model(), ranges_of(model())).fit(others)


def test_the_sensitive_part_alone_is_kept_in_floating_point():
    delicate = model(offset=30_000)
    fit = search(CPU, delicate, ranges_of(delicate)).fit(samples([2, 3]))
    assert (fit.sensitive, fit.agreement.verdict) == (["b"], "passed")


def test_a_stage_that_is_slower_in_int8_is_kept_in_floating_point(monkeypatch):
    def seconds(graph):
        quantised = {
            node.name[0]
            for node in graph.graph.node
            if node.op_type == "DequantizeLinear" and node.attribute
        }
        return 1 + 0.2 * ("c" in quantised) - 0.2 * ("d" in quantised)

    monkeypatch.setattr(int8, "load_graph", lambda backend, graph: graph)
    monkeypatch.setattr(int8, "seconds_per_tile", seconds)
    monkeypatch.setattr(int8, "runner", lambda backend, graph: emulated(graph))
    assert search(CPU, model(), ranges_of(model()), backend="present").fit(
        samples([2, 3])
    ).slower == ["c"]


@pytest.mark.parametrize(
    ("form", "half_except"), [(CPU, None), (TENSORRT, None), (TENSORRT, ["b"])]
)
def test_our_emulation_agrees_with_another_runtime(form, half_except):
    graph, [sample] = quantise(model(half_except), ranges_of(model()), form), samples([2])
    onnx.checker.check_model(graph, full_check=True)
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    [expected] = session.run(None, {"tiles": sample.tile[None, None]})
    assert np.mean(np.abs(emulated(graph)(sample.tile) - expected[0, 0]) > 0.02) < 0.02


def test_the_cpu_form_cannot_saturate_avx2():
    graph = quantise(model(), ranges_of(model()), CPU)
    weights = [
        numpy_helper.to_array(each)
        for each in graph.graph.initializer
        if each.name.endswith("integers")
    ]
    assert len(weights) == 5 and 2 * 255 * max(int(np.abs(each).max()) for each in weights) < 2**15
    error, _ = compare(int8.runner(open_backend("openvino"), graph), samples([2]), 0)
    assert error < 0.05


def replace(graph, ending, array):
    target = next(each for each in graph.graph.initializer if each.name.endswith(ending))
    target.CopyFrom(numpy_helper.from_array(array, target.name))


def first(graph, operator):
    return next(node for node in graph.graph.node if node.op_type == operator)


def on_axis_one(graph):
    next(n for n in graph.graph.node if n.op_type == "DequantizeLinear" and n.attribute).attribute[
        0
    ].i = 1


def before_an_activation(graph):
    first(graph, "QuantizeLinear").input[0] = first(graph, "Conv").output[0]
    first(graph, "LeakyRelu").input[0] = first(graph, "DequantizeLinear").output[0]


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda g: replace(g, "LeakyRelu_1.zero", np.array(0, np.uint8)), "symmetric int8"),
        (lambda g: replace(g, "LeakyRelu_1.zero", np.array(3, np.int8)), "zero point 0"),
        (lambda g: replace(g, "LeakyRelu_1.scale", np.array(1e-9, np.float16)), "must be positive"),
        (lambda g: replace(g, "LeakyRelu_1.scale", np.ones(WIDTH, np.float16)), "one scale"),
        (on_axis_one, "on axis 0"),
        (lambda g: setattr(g.opset_import[0], "version", 17), "need opset 19"),
        (before_an_activation, "between a convolution and its activation"),
    ],
)
def test_wrong_forms_that_the_parser_accepts_are_refused(fake_gpu, spoil, fault):
    graph = quantise(model(()), ranges_of(model()), TENSORRT)
    assert not list(qdq_faults(graph))
    spoil(graph)
    with pytest.raises(ShipdetError, match=f"not in TensorRT's form: .*{fault}"):
        open_backend("tensorrt").compile(graph, 1)


def test_a_drift_of_the_logits_is_added_back():
    lifted = [Sample(each.tile, each.reference + 0.4, each.counted) for each in samples([0, 2, 3])]
    fit = int8.Int8Search(model(), CPU, None, ranges_of(model()), 0, lifted[:1]).fit(lifted[1:])
    assert fit.offset == pytest.approx(0.4, abs=0.1)
    assert np.mean(emulated(fit.model)(lifted[1].tile) - lifted[1].reference) == pytest.approx(
        0, abs=0.15
    )
