"""An engine whose answer is known beforehand: a ship pixel is one brighter than grey 128."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from shipdet_engine.export.draft import EngineDraft, dense_entry
from shipdet_engine.export.exporter import Exporter
from shipdet_engine.export.graph import GraphWriter
from shipdet_engine.export.scout import LAYERS, export_scout
from shipdet_engine.export.windows import WindowWriter
from shipdet_engine.format.known_answer import KnownAnswer, answer_key, cell_peaks
from shipdet_engine.format.manifest import (
    ANSWER,
    SCOUT,
    SCREEN_ANSWERS,
    Manifest,
    Screen,
    StoredFile,
    windows_file,
)
from shipdet_engine.format.screen import ScreenTuning
from shipdet_engine.kernels.tiles import Normalisation

NORM = {"mean": 40, "deviation": 32}
EIGHT_WAYS = np.ones((3, 3))
HALO = 16


def logits_of(grey):
    return ((np.asarray(grey, np.float64) - 128.5) / 16).astype(np.float32)


def one_convolution(writer, gain=2.0, x=None):
    with writer.part("only"):
        return writer.node(
            "Conv", x or writer.input, np.full((1, 1, 1, 1), gain), np.array([-5.53125])
        )


def draft_of(tile=64, network=one_convolution):
    def dense(half_except):
        writer = GraphWriter(half_except)
        return writer.finish(network(writer), tile)

    def windows(means, half_except):
        writer = WindowWriter(tile, half_except)
        return writer.finish_windows(one_convolution(writer, x=writer.grey))

    grey = np.random.default_rng(0).integers(0, 256, (tile, tile), np.uint8)
    exporter = Exporter(dense, windows=windows if network is one_convolution else None)
    gate = {"iou": 1, "summary": "exact"}
    graphs = [dense_entry(name, exporter, gate=gate) for name in ("fp32", "fp16")]
    stored, norm = StoredFile(ANSWER, ""), Normalisation(**NORM)
    manifest = Manifest({"architecture": "toy"}, tile, norm, 10.0, 0.5, stored, graphs)
    return EngineDraft(manifest, exporter, KnownAnswer.record(grey, logits_of(grey)).to_bytes())


def write_engine(folder, tile=64, network=one_convolution):
    folder.mkdir(exist_ok=True)
    return draft_of(tile, network).write(folder).folder


def scout_weights(blind_below):
    """Marks a cell if any of its pixels passes a grey level.

    It is the real scout's graph. Each layer passes on the excess that the one before it found.
    """
    weights = {}
    for index, (inputs, outputs, _, side, _) in enumerate(LAYERS):
        kernel, bias = np.zeros((outputs, inputs, side, side)), np.zeros(outputs)
        if index == 0:
            for channel, (row, col) in enumerate(np.ndindex(2, 2)):
                kernel[channel, 0, 1 + row, 1 + col] = 1
            bias -= (blind_below - NORM["mean"]) / NORM["deviation"]
        elif inputs != outputs:
            kernel[0, :4, 1, 1] = 1
        norm = {"weight": 1, "bias": bias, "running_mean": 0, "running_var": 1}
        weights |= {
            f"norms.{index}.{key}": value + np.zeros(outputs) for key, value in norm.items()
        }
        weights[f"convs.{index}.weight"] = kernel
    head = {"head.weight": np.full((1, outputs, 1, 1), 100.0), "head.bias": np.array([-5.0])}
    return weights | head


def write_screened(folder, tile=128, window=64, blind_below=120, doubt=0.0):
    """With no `window`, it only skips tiles."""
    import openvino

    draft = draft_of(tile)
    weights, answer = scout_weights(blind_below), KnownAnswer.from_bytes(draft.answer)
    probe = Normalisation(**NORM).apply(answer.grey)
    scout = openvino.Core().read_model(export_scout(weights, tile).SerializeToString())
    cells = openvino.compile_model(scout, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(
        probe[None, None]
    )
    arrays = {f"scout/{key}": array for key, array in weights.items()}
    arrays |= {"context": np.zeros(1), "answer/scout": cells[0][0, 0]}
    rules = ScreenTuning(0, HALO, window, doubt, {"summary": "exact"})
    if window:
        grey = answer.window(probe, window)[0] * NORM["deviation"] + NORM["mean"]
        arrays[f"answer/{answer_key(window)}"] = cell_peaks(logits_of(grey))
    dense = draft.manifest.graphs
    windows = [replace(g, file=windows_file(g), role="windows", tolerance=0.01) for g in dense]
    scout = replace(dense[0], file=SCOUT, role="scout")
    screen = Screen(StoredFile(SCREEN_ANSWERS, ""), {graph.file: rules for graph in dense})
    draft = draft.changed(graphs=[*dense, *windows * bool(window), scout], screen=screen)
    folder.mkdir(exist_ok=True)
    return replace(draft, arrays=arrays).write(folder).folder


def scene(height=150, width=210, ships=12, seed=0):
    """8-bit sea with bright bars."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(10, 30, (height, width), np.uint8)
    for _ in range(ships):
        top, left = rng.integers(height), rng.integers(width)
        bar = pixels[top : top + rng.integers(1, 5), left : left + rng.integers(1, 12)]
        bar[:] = rng.integers(150, 256, bar.shape)
    return pixels


def assert_ships_are(ships, mask, logits=None):
    """Every column that comes from pixels, against SciPy's labels of the whole mask."""
    labels, count = ndimage.label(mask, EIGHT_WAYS)
    every = np.arange(1, count + 1)
    assert ships["id"].tolist() == every.tolist()
    if not count:
        return
    np.testing.assert_array_equal(ships["area_px"], ndimage.sum_labels(mask, labels, every))
    centres = np.array(ndimage.center_of_mass(mask, labels, every))
    np.testing.assert_allclose(np.column_stack([ships["row"], ships["col"]]), centres, atol=1e-3)
    boxes = [(r.start, c.start, r.stop - 1, c.stop - 1) for r, c in ndimage.find_objects(labels)]
    assert ships[["row_min", "col_min", "row_max", "col_max"]].tolist() == boxes
    if logits is not None:
        peaks = ndimage.maximum(logits.astype(float), labels, every)
        np.testing.assert_allclose(ships["score"], 1 / (1 + np.exp(-peaks)), atol=2e-3)
