"""The screen's kernels, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import ndimage

from shipdet_engine.kernels import cells as kernels
from shipdet_engine.kernels.tiles import Span
from shipdet_engine.kernels.windows import Layout

BESIDE = np.ones((1, 3, 3), bool)


def as_pixels(cells):
    return cells.repeat(16, -1).repeat(16, -2)


def by_cell(pixels):
    return pixels.reshape(-1, pixels.shape[-1] // 16, 16, pixels.shape[-1] // 16, 16)


@pytest.mark.parametrize("side", [33, 64, 200])
def test_a_cell_counts_if_it_has_an_owned_pixel_with_data(device, side):
    valid = np.random.default_rng(side).random((side, side + 9)) < 0.004
    valid[-1, -1] = True
    cells = kernels.cells_along(side)
    counted = device.xp.empty((cells, cells), bool)
    rows, cols = Span(50, 55, 50 + side), Span(9, 29, 9 + side)
    kernels.count_cells(device, device.upload(valid), rows, cols, side, counted)
    expected = np.zeros((cells, cells), bool)
    expected[
        tuple(((np.argwhere(valid[5:, 29:]) + np.array([5, 20])) // 16).clip(max=cells - 1).T)
    ] = True
    np.testing.assert_array_equal(device.download(counted), expected)


def test_marks_and_probes(device):
    rng, shape, xp = np.random.default_rng(0), (3, 20, 20), device.xp
    tiles, scores = rng.random((3, 1, 320, 320), "f4"), rng.normal(-2, 1, shape).astype("f4")
    tiles += 9 * (rng.random(tiles.shape) < 1e-4) * rng.random(tiles.shape)
    counted, computed = rng.random(shape) < 0.9, rng.random(shape) < 0.01
    scores[0, 5, 5], counted[0, 5, 5] = np.nan, True
    scored, live, done = map(device.upload, (scores, counted, computed))
    marks, wanted, picked = xp.empty(shape, bool), xp.empty(shape, bool), xp.zeros(3, np.int64)
    rises = kernels.measure_rises(device, device.upload(tiles), live)
    sharpness = kernels.mark_cells(device, (scored, rises), live, done, (0, 99, 0.1), marks, wanted)

    rise = (by_cell(tiles).max(axis=(2, 4)) - by_cell(tiles).mean(axis=(2, 4))) * counted
    ring = ~np.pad(BESIDE, [(0, 0), (1, 1), (1, 1)])
    total, count = (ndimage.correlate(x * 1.0, ring, mode="constant") for x in (rise**2, counted))
    sharp = rise**2 / (total / count + 0.01)
    np.testing.assert_allclose(device.download(sharpness), sharp, 1e-4)
    marked = counted & (~(scores <= 0) | (sharp > 99) | computed)
    np.testing.assert_array_equal(device.download(marks), marked)

    turns = np.array([[0, -1, -1], [-1, 1, -1], [-1, -1, 2]])
    kernels.pick_probes(device, (scored, sharpness), live, marks, turns, 4, wanted, picked)
    probes = device.download(wanted) ^ (marked & ~computed)
    free = counted & ~ndimage.binary_dilation(marked, BESIDE)
    assert probes.sum(axis=(1, 2)).tolist() == device.download(picked).tolist() == [1, 1, 1]
    assert free[probes].all()
    assert probes[0].argmax() == (sharp * free)[0].argmax()
    assert probes[1].argmax() == np.where(free, scores, -99)[1].argmax()


def test_a_ship_is_followed_into_the_cells_that_it_touches(device):
    rng, shape = np.random.default_rng(1), (2, 12, 12)
    logits = rng.normal(-3, 1, (2, 1, 192, 192)).astype("f4")
    counted, computed = rng.random(shape) < 0.9, rng.random(shape) < 0.4
    cells = tuple(map(device.upload, (counted, computed, computed)))
    wanted = device.xp.empty(shape, bool)
    tallies = kernels.survey_cells(device, device.upload(logits), cells, (-1, 0, 0), wanted)
    ships = ndimage.binary_dilation((logits[:, 0] > -1) & as_pixels(computed), BESIDE)
    expected = by_cell(ships).any(axis=(2, 4)) & counted & ~computed
    np.testing.assert_array_equal(device.download(wanted), expected)
    assert tallies["wanted"].tolist() == expected.sum(axis=(1, 2)).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_windows_decide_every_mark_inside_their_halos_and_leave_earlier_cells_alone(device, seed):
    rng, xp = np.random.default_rng(seed), device.xp
    halo, cells = 16 * int(rng.integers(1, 3)), int(rng.integers(8, 20))
    pixels, side = 2 * halo + 16 * int(rng.integers(1, 5)), 16 * cells
    earlier = rng.random((3, cells, cells)) < 0.2
    marks = rng.random(earlier.shape) < 0.1
    marks[1], marks[0, 0, 0], marks[2, -1, -1] = False, True, True
    computed = device.upload(earlier.copy())
    layout = Layout(device, device.upload(marks & ~earlier), computed, pixels, halo, 99)
    tiles = rng.random((3, 1, side, side), "f4") + 1
    logits, windows = xp.zeros(tiles.shape, "f4"), xp.zeros((5, 3, pixels, pixels), "f4")
    for first in range(0, len(layout), 5):
        layout.gather(device.upload(tiles), first, windows)
        found = device.download(windows)
        for places in (found[:, 1], found[:, 2]):  # a halo's pixels come back as -1
            low, high = places[:, :1, :1], places[:, -1:, -1:]
            cut = (low > 0) & (places < low + halo) | (high < side - 1) & (places > high - halo)
            found[:, 0][cut] = -1
        layout.scatter(device.upload(found[:, :1]), first, logits)
    new = device.download(computed) & ~earlier
    assert (new | earlier)[marks].all() and not new[1].any() and not layout.crowded
    np.testing.assert_array_equal(device.download(logits), tiles * as_pixels(new)[:, None])


def test_a_crowd_shares_a_window_and_a_tile_that_needs_too_many_gets_none(device):
    marks = np.zeros((2, 64, 64), bool)
    marks[0, 20, 42] = marks[0, 22, 40] = marks[0, 50, 9] = marks[1, ::9, 5] = True
    layout = Layout(device, device.upload(marks), device.xp.zeros(marks.shape, bool), 112, 32, 5)
    assert (len(layout), layout.crowded) == (2, [1])
