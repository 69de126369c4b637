"""Graphs on the block kernels, against OpenVINO's dense run of the same ONNX."""

from dataclasses import replace

import numpy as np
import pytest
import toy

from shipdet_engine import Detector, ShipdetError
from shipdet_engine.engine.backends.openvino import compiled
from shipdet_engine.export.graph import GraphWriter
from shipdet_engine.format.known_answer import KnownAnswer, relative_error

pytest.importorskip("shipdet_engine.kernels.blocks", exc_type=ImportError)

from shipdet_engine.engine.blocks.loading import cost_share
from shipdet_engine.engine.blocks.lowering import lower
from shipdet_engine.engine.blocks.program import Program
from shipdet_engine.engine.blocks.runner import Runner

SIDE = 128
STYLES = ("align_corners", "half_pixel", "nearest", "transposed", "strided", "gated", "colour")


def u_net(writer, style="align_corners", width=20, levels=2):
    """With random weights, and in each style one way that people write a U-Net."""
    rng, node = np.random.default_rng(0), writer.node

    def conv(x, inputs, outputs, side=3, **more):
        kernel = rng.normal(0, 1 / side / inputs**0.5, (outputs, inputs, side, side))
        return node("Conv", x, kernel, rng.normal(0, 0.1, outputs), pads=[side // 2] * 4, **more)

    def block(x, inputs, outputs):
        y = conv(node("Relu", conv(x, inputs, outputs)), outputs, outputs)
        return node("LeakyRelu", node("Add", y, conv(x, inputs, outputs, 1)), alpha=0.1)

    def halved(x, channels):
        if style == "strided":
            return conv(x, channels, channels, strides=[2, 2])
        return node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])

    def doubled(x, channels):
        if style == "transposed":
            kernel = rng.normal(0, channels**-0.5, (channels, channels, 2, 2))
            return node("ConvTranspose", x, kernel, rng.normal(0, 1, channels), strides=[2, 2])
        if style == "nearest":
            how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return node("Resize", x, "", writer.constant(np.float32([1, 1, 2, 2])), **how)
        return writer.double(x, "half_pixel" if style == "half_pixel" else "align_corners")

    def level(x, inputs, depth):
        own = width << depth
        x = block(x, inputs, own)
        if depth == levels:
            gate = node("Sigmoid", node("GlobalAveragePool", x)) if style == "gated" else None
            return node("Mul", x, gate) if gate else x
        below = doubled(level(halved(x, own), own, depth + 1), 2 * own)
        parts = [x, *[writer.input] * (style == "colour" and not depth), below]
        return block(node("Concat", *parts, axis=1), 3 * own + len(parts) - 2, own)

    with writer.part("net"):
        x, channels = writer.input, 1
        if style == "colour":
            x, channels = node("Mul", x, rng.normal(1, 0.2, (1, 3, 1, 1))), 3
        return conv(level(x, channels, 0), width, 1, 1)


def graph_of(*style, tile=SIDE, **more):
    writer = GraphWriter()
    return writer.finish(u_net(writer, *style, **more), tile)


def runner_of(model):
    return Runner(Program.from_bytes(lower(model).to_bytes()), lanes=1)


def random_tiles(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 1, SIDE, SIDE), np.float32)


def run(runner, tiles, *where):
    logits = np.full_like(tiles, np.nan)
    return logits, runner.run(tiles, logits, *where)


def pixels_of(cells):
    return cells.repeat(16, 1).repeat(16, 2)[:, None]


@pytest.mark.parametrize("style", STYLES)
def test_dense_and_marked_cells_equal_openvinos(style):
    model, tiles = graph_of(style), random_tiles(1)
    expected = compiled(model.SerializeToString(), 1)(tiles)[0]
    runner = runner_of(model)
    islands = [step for step in runner.program.steps if step.op == "island"]
    assert len(islands) == {"gated": 1, "colour": 2}.get(style, 0)
    found, dense_work = run(runner, tiles)
    assert relative_error(found, expected) < 1e-5

    cells = np.zeros((1, 8, 8), bool)
    cells[0, 0, 7] = cells[0, 3, 4] = True
    found, work = run(runner, tiles, cells, runner.program.reaches([], []))
    np.testing.assert_allclose(found[pixels_of(cells)], expected[pixels_of(cells)], atol=1e-4)
    assert work < dense_work


@pytest.mark.parametrize("seed", range(4))
def test_exact_reach_suffices_below_the_size_of_a_cell(seed):
    """With six levels, a pixel of the deepest is larger than a cell."""
    runner = runner_of(graph_of("half_pixel", width=1, levels=5, tile=1024))
    rng = np.random.default_rng(seed)
    tiles, cells = rng.standard_normal((1, 1, 1024, 1024), np.float32), np.zeros((1, 64, 64), bool)
    cells[0, rng.integers(64), rng.integers(64)] = True
    expected = compiled(graph_of("half_pixel", width=1, levels=5, tile=1024).SerializeToString(), 1)
    found, _ = run(runner, tiles, cells, runner.program.reaches([], []))
    where = pixels_of(cells)
    np.testing.assert_allclose(found[where], expected(tiles)[0][where], atol=1e-4)


@pytest.mark.parametrize("style", ["gated", "colour"])
def test_more_cells_of_a_tile_reuse_its_islands_inputs(style):
    runner, tiles, kept = runner_of(graph_of(style)), random_tiles(1), {}
    first, more = np.zeros((2, 1, 8, 8), bool)
    first[0, 6, 6] = more[0, 0, 1] = True
    run(runner, tiles, first, runner.program.reaches([], []), None, kept)
    runner._memories[0].fill(np.nan)
    found, work = run(runner, tiles, more, runner.program.reaches([], [], again=True), None, kept)
    expected, afresh = run(runner, tiles, more, runner.program.reaches([], []))
    np.testing.assert_allclose(found[pixels_of(more)], expected[pixels_of(more)], atol=1e-4)
    assert work < afresh if style == "gated" else work == afresh


@pytest.mark.parametrize("read_again", [False, True])
def test_a_first_convolution_is_pooled_at_once_unless_more_reads_it(read_again):
    writer, rng, tiles = GraphWriter(), np.random.default_rng(0), random_tiles(1)
    with writer.part("net"):
        x = writer.node(
            "Conv", writer.input, *(rng.normal(size=n) for n in [(1, 1, 3, 3), 1]), pads=[1] * 4
        )
        x = writer.node("Relu", x)
        y = writer.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
        y = writer.double(y, "half_pixel")
        model = writer.finish(writer.node("Add", x, y) if read_again else y, SIDE)
    expected, runner = compiled(model.SerializeToString(), 1)(tiles)[0], runner_of(model)
    assert any(step.pooled for step in runner.program.steps) != read_again
    assert relative_error(run(runner, tiles)[0], expected) < 1e-5


@pytest.mark.parametrize("rounded", [False, True])
def test_no_bit_depends_on_pooling_or_on_what_memory_held(rounded):
    runner, tiles = runner_of(graph_of()), random_tiles(3)
    cells = np.random.default_rng(0).random((3, 8, 8)) < [[[0.1]], [[0]], [[0.4]]]
    how = runner.program.reaches([8, 8, 8], [2, 4]), None, None, rounded
    together, _ = run(runner, tiles, cells, *how)
    assert np.isfinite(together[pixels_of(cells)]).all()
    for slot in range(3):
        runner._memories[0].fill(np.nan)
        alone, _ = run(runner, tiles[slot : slot + 1], cells[slot : slot + 1], *how)
        np.testing.assert_array_equal(alone[0], together[slot])


def test_narrower_halos_cost_less_and_stray_more():
    runner, tiles, cells = runner_of(graph_of()), random_tiles(1), np.zeros((1, 8, 8), bool)
    cells[0, 4, 4], expected = True, run(runner, tiles)[0]
    errors, works = [], []
    for halo in (64, 8, 0):
        found, work = run(runner, tiles, cells, runner.program.reaches([halo] * 3, [halo] * 2))
        errors.append(np.abs(found - expected)[pixels_of(cells)].max())
        works.append(work)
    assert errors[0] < 1e-4 < errors[1] < errors[2] and works[0] > works[1] > works[2]


def engine_of(folder, tile=SIDE, **how):
    draft = toy.draft_of(tile, lambda writer: u_net(writer, **how))
    answer, model = KnownAnswer.from_bytes(draft.answer), draft.exporter.dense(None)
    tile = draft.manifest.input.apply(answer.grey)[None, None]
    logits = compiled(model.SerializeToString(), 1)(tile)[0]
    return replace(draft, answer=KnownAnswer.record(answer.grey, logits).to_bytes()).write(folder)


def test_a_u_net_runs_on_blocks_by_default_and_its_padding_costs_nothing(tmp_path):
    folder, pixels = engine_of(tmp_path, width=32).folder, toy.scene(150, 40)
    ours, theirs = (
        Detector(folder, name).detect(pixels, logits=True) for name in (None, "openvino")
    )
    assert ours.record["backend"] == "halide"
    assert relative_error(ours.logits, theirs.logits) < 1e-5


def test_a_network_that_would_lose_by_blocks_stays_on_openvino(tmp_path):
    assert cost_share(lower(graph_of(width=4))) > 1 > cost_share(lower(graph_of(width=16)))
    detector = Detector(engine_of(tmp_path, width=4).folder)
    assert detector.detect(toy.scene()).record["backend"] == "openvino"


def test_a_tile_that_is_no_whole_number_of_blocks_is_refused_only_by_name(tmp_path):
    folder = toy.write_engine(tmp_path / "engine", tile=50)
    assert Detector(folder).detect(toy.scene()).record["backend"] == "openvino"
    with pytest.raises(ShipdetError, match="halide backend needs square maps in whole blocks"):
        Detector(folder, "halide").detect(toy.scene())


def test_a_map_made_of_weights_alone_is_computed():
    writer, rng = GraphWriter(), np.random.default_rng(0)
    with writer.part("net"):
        places = writer.node("Tanh", rng.normal(0, 1, (1, 2, SIDE, SIDE)))
        joined = writer.node("Concat", writer.input, places, axis=1)
        logits = writer.node("Conv", joined, rng.normal(0, 1, (1, 3, 3, 3)), pads=[1] * 4)
    model, tiles = writer.finish(logits, SIDE), random_tiles(1)
    runner = runner_of(model)
    found, _ = run(runner, tiles, np.ones((1, 8, 8), bool), runner.program.reaches([], []))
    assert relative_error(found, compiled(model.SerializeToString(), 1)(tiles)[0]) < 1e-5
