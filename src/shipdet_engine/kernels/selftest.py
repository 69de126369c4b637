"""Runs every kernel on a device, against answers that NumPy works out."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from shipdet_engine.kernels.device import PIXEL_TYPES, Device
from shipdet_engine.kernels.labelling import Labeller
from shipdet_engine.kernels.statistics import CELL_SIDE, TileCells
from shipdet_engine.kernels.tiles import Levels, Normalisation, Span, Stitcher, Strip, gather_tile
from shipdet_engine.kernels.windows import CELL, gather_windows, scatter_windows, survey_cells

SIDE = 512


def check_kernels(device: Device) -> str:
    rng = np.random.default_rng(0)
    with device.finishing(device.new_stream()):
        for dtype in PIXEL_TYPES:
            _check_pixels(device, rng.uniform(0, 250, (SIDE, SIDE + 37)).astype(dtype), rng)
        _check_windows(device, rng)
        _check_labels(device, rng)
    return "statistics, tiles, windows, stitching and labels equal NumPy's"


def _check_pixels(device: Device, pixels: np.ndarray, rng: np.random.Generator) -> None:
    valid = rng.random(pixels.shape) < 0.9
    strip = Strip(device.upload(pixels), device.upload(valid))
    tile = device.xp.empty((SIDE, SIDE), np.float32)
    cells = SIDE // CELL_SIDE
    corners, near_data = np.full((cells + 1,) * 2, 5, "f4"), np.ones((cells, cells), bool)
    levels = Levels(device.upload(corners), device.upload(near_data), 15, 1.5, 0, 255)
    gather_tile(device, strip, 37, levels, Normalisation(40, 20), tile)
    masked: np.ndarray = np.ma.array(pixels, float, mask=~valid)[:, 37:]
    expected = (((masked - 20) * 1.5).clip(0, 255) - 40) / 20
    assert_allclose(device.download(tile), expected, atol=1e-4, err_msg="gather_tile")

    means = masked.reshape(cells, CELL_SIDE, cells, CELL_SIDE).mean(axis=(1, 3))
    measured, value = TileCells(device, strip, 37, SIDE), float(pixels[0, -1])
    assert_allclose(measured.statistics()["mean"], means, atol=1e-3, err_msg="cell_statistics")
    equal = measured.survey(value, near_data)["count"].sum()
    assert_array_equal(equal, (masked == value).sum(), err_msg="survey_value")
    expected = (valid & (pixels > 9))[:, 37:]
    measured.mark_fill(0, 9, near_data, only_lone=False)
    assert_array_equal(device.download(strip.valid)[:, 37:], expected, err_msg="mark_fill")


def _check_windows(device: Device, rng: np.random.Generator) -> None:
    """A window of the second tile goes out and comes back, and owns one of its cells."""
    tiles = rng.random((2, 1, SIDE, SIDE), np.float32)
    table, windows = (
        device.upload(np.array([[1, 7, 32, 48]])),
        device.xp.empty((1, 3, 64, 96), "f4"),
    )
    gather_windows(device, device.upload(tiles), table, windows)
    expected = tiles[1, 0, 32:96, 48:144], *np.mgrid[32:96, 48:144]
    assert_array_equal(device.download(windows)[0], expected, err_msg="gather_windows")

    owners = np.full((2, SIDE // CELL, SIDE // CELL), -1)
    owners[1, 3, 4] = 7
    placed, logits = device.upload(owners), device.xp.full(tiles.shape, -np.inf, np.float32)
    scatter_windows(device, windows[:, :1], table, placed, logits)
    cell, peaks = tiles[1, 0, 48:64, 64:80], survey_cells(device, logits, placed)
    assert_array_equal(
        device.download(logits) > -np.inf,
        (owners == 7).repeat(CELL, 1).repeat(CELL, 2)[:, None],
        err_msg="scatter_windows",
    )
    assert_array_equal(
        peaks[1, 3, 3:6], [cell[:, 0].max(), cell.max(), cell[:, -1].max()], err_msg="survey_cells"
    )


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
