"""An engine whose answer is known beforehand: a ship pixel is one brighter than grey 128."""

import numpy as np
from scipy import ndimage

from shipdet_engine.engine.answer import TOLERANCES, Answer
from shipdet_engine.engine.folder import MANIFEST, Graph, Manifest, StoredFile, store
from shipdet_engine.export.graph import GraphWriter
from shipdet_engine.kernels.tiles import Normalisation
from shipdet_engine.recipe import BACKENDS

EIGHT_WAYS = np.ones((3, 3))


def logits_of(grey):
    return ((np.asarray(grey, np.float64) - 128.5) / 16).astype(np.float32)


def one_convolution(writer, gain=2.0):
    with writer.part("only"):
        return writer.node("Conv", writer.input, np.full((1, 1, 1, 1), gain), np.array([-5.53125]))


def write_engine(folder, tile=64, network=one_convolution):
    folder.mkdir(exist_ok=True)

    graphs = []
    for precision, half_except in (("fp32", None), ("fp16", ())):
        writer = GraphWriter(half_except)
        stored = store(
            folder, f"{precision}.onnx", writer.finish(network(writer), tile).SerializeToString()
        )
        graphs.append(
            Graph(*stored, "dense", precision, BACKENDS[precision], TOLERANCES[precision])
        )
    grey = np.random.default_rng(0).integers(0, 256, (tile, tile), np.uint8)
    answer = StoredFile(
        *store(folder, "answer.npz", Answer.record(grey, logits_of(grey)).to_bytes())
    )
    manifest = Manifest(
        {"architecture": "toy"}, tile, Normalisation(40, 32), 10.0, 0.5, answer, graphs
    )
    (folder / MANIFEST).write_text(manifest.to_json())
    return folder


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
