"""Runs every kernel on a device, against answers that NumPy works out."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from shipdet_engine.kernels.cells import (
    CELL,
    count_cells,
    mark_cells,
    measure_rises,
    pick_probes,
    survey_cells,
)
from shipdet_engine.kernels.device import PIXEL_TYPES, Device
from shipdet_engine.kernels.labelling import Labeller
from shipdet_engine.kernels.statistics import TileCells
from shipdet_engine.kernels.tiles import Levels, Normalisation, Span, Stitcher, Strip, gather_tile
from shipdet_engine.kernels.windows import Layout

SIDE = 512


def check_kernels(device: Device) -> str:
    rng = np.random.default_rng(0)
    with device.finishing(device.new_stream()):
        for dtype in PIXEL_TYPES:
            _check_pixels(device, rng.uniform(0, 250, (SIDE, SIDE + 37)).astype(dtype), rng)
        _check_marks(device, rng)
        _check_windows(device, rng)
        _check_labels(device, rng)
    return "statistics, tiles, marks, windows, stitching and labels equal NumPy's"


def _check_pixels(device: Device, pixels: np.ndarray, rng: np.random.Generator) -> None:
    valid = rng.random(pixels.shape) < 0.9
    strip = Strip(device.upload(pixels), device.upload(valid))
    tile = device.xp.empty((SIDE, SIDE), np.float32)
    cells = SIDE // CELL
    corners, near_data = np.full((cells + 1,) * 2, 5, "f4"), np.ones((cells, cells), bool)
    levels = Levels(device.upload(corners), device.upload(near_data), 15, 1.5, 0, 255)
    gather_tile(device, strip, 37, levels, Normalisation(40, 20), tile)
    masked: np.ndarray = np.ma.array(pixels, float, mask=~valid)[:, 37:]
    expected = (((masked - 20) * 1.5).clip(0, 255) - 40) / 20
    assert_allclose(device.download(tile), expected, atol=1e-4, err_msg="gather_tile")

    means = masked.reshape(cells, CELL, cells, CELL).mean(axis=(1, 3))
    measured, value = TileCells(device, strip, 37, SIDE), float(pixels[0, -1])
    assert_allclose(measured.statistics()["mean"], means, atol=1e-3, err_msg="cell_statistics")
    equal = measured.survey(value, near_data)["count"].sum()
    assert_array_equal(equal, (masked == value).sum(), err_msg="survey_value")
    expected = (valid & (pixels > 9))[:, 37:]
    measured.mark_fill(0, 9, near_data, only_lone=False)
    assert_array_equal(device.download(strip.valid)[:, 37:], expected, err_msg="mark_fill")


def _check_marks(device: Device, rng: np.random.Generator) -> None:
    """The scout marks one cell, and the audit adds a speck and the next highest score."""
    xp, cells = device.xp, SIDE // CELL
    tile, scores = rng.random((1, SIDE, SIDE), np.float32), np.full((1, cells, cells), -9, "f4")
    tile[0, 100, 200], scores[0, 3, 4], scores[0, 20, 9], scores[0, 9, 31] = 9, 1, -1, 1
    counted, computed, marks, wanted = (xp.zeros(scores.shape, np.bool_) for _ in range(4))
    count_cells(device, None, Span(0, 0, SIDE), Span(0, 0, SIDE - CELL), SIDE, counted)
    rises, scored = measure_rises(device, device.upload(tile), counted), device.upload(scores)
    sharpness = mark_cells(device, (scored, rises), counted, computed, (0, 1e9, 0), marks, wanted)
    turns, picked = np.array([[0, 0, -1]]), xp.zeros(1, np.int64)
    pick_probes(device, (scored, sharpness), counted, marks, turns, 4, wanted, picked)
    found = np.argwhere(device.download(wanted)[0])
    assert_array_equal(found, [[3, 4], [6, 12], [20, 9]], err_msg="marking")


def _check_windows(device: Device, rng: np.random.Generator) -> None:
    """A window of the second tile goes out and comes back, with a ship at the edge of its core."""
    xp, tiles = device.xp, rng.random((2, 1, SIDE, SIDE), np.float32)
    marked = np.zeros((2, SIDE // CELL, SIDE // CELL), bool)
    marked[1, 4, 5], tiles[1, 0, 70, 95] = True, 9
    marks, computed, wanted = (device.upload(each) for each in (marked, marked < 0, marked < 0))
    layout, windows = Layout(device, marks, computed, 80, 32, 3), xp.empty((1, 3, 80, 80), "f4")
    layout.gather(device.upload(tiles), 0, windows)
    expected = tiles[1, 0, 32:112, 48:128], *np.mgrid[32:112, 48:128]
    assert_array_equal(device.download(windows)[0], expected, err_msg="gather_windows")

    logits = xp.zeros(tiles.shape, np.float32)
    layout.scatter(windows[:, :1], 0, logits)
    core = marked.repeat(CELL, 1).repeat(CELL, 2)[:, None]
    assert_array_equal(device.download(logits), tiles * core, err_msg="scatter_windows")
    cells = xp.ones(marked.shape, np.bool_), computed, marks
    tallies = survey_cells(device, logits, cells, (2, 4, 0), wanted)
    assert tallies.tolist() == [(0, 0, 0, 0, 0), (1, 1, 0, 1, 0)], "survey_cells"
    assert_array_equal(np.argwhere(device.download(wanted)), [[1, 4, 6]], err_msg="survey_cells")


def _check_labels(device: Device, rng: np.random.Generator) -> None:
    """A rectangle of random size in each cell, stitched as two tiles and labelled in two passes."""
    cells = SIDE // CELL
    heights, widths = rng.integers(1, CELL, (2, cells, 1, cells, 1))
    inside = np.arange(CELL)
    mask = ((inside[:, None, None] < heights) & (inside < widths)).reshape(SIDE, SIDE)
    logits = np.where(mask, rng.uniform(1, 9, mask.shape), -1).astype(np.float32)

    uploaded, stitcher, labeller = (
        device.upload(logits),
        Stitcher(device, 2, SIDE),
        Labeller(device, 1),
    )
    halves = Span(0, 0, SIDE // 2 + 3), Span(0, SIDE // 2 + 3, SIDE)
    for rows in halves:
        for cols in halves:
            stitcher.add(uploaded, Strip(uploaded), rows, cols, 0.0)
        labeller.add(stitcher.take(), rows.own_stop)
    blobs = labeller.finish()
    assert_array_equal(blobs["area"], (heights * widths).ravel(), err_msg="labelling")
    peaks = logits.reshape(cells, CELL, cells, CELL).max(axis=(1, 3))
    assert_array_equal(blobs["peak"], peaks.ravel(), err_msg="labelling")
