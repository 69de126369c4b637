import threading

import numpy as np
import pytest
from scipy import ndimage

from shipdet_engine.kernels.device import PIXEL_TYPES, Host
from shipdet_engine.kernels.statistics import TileCells
from shipdet_engine.kernels.tiles import Levels, Normalisation, Span, Stitcher, Strip, gather_tile


def random_pixels(dtype, shape):
    low, high = (-3e4, 3e4) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.random.default_rng(0).uniform(low, high, shape).astype(dtype)


def levels_of(device, corners, low=0, gain=1, sea_grey=0, knee=255):
    near_data = np.ones(np.subtract(corners.shape, 1), bool)
    arrays = device.upload(corners.astype("f4")), device.upload(near_data)
    return Levels(*arrays, low, gain, sea_grey, knee)


@pytest.mark.parametrize("dtype", PIXEL_TYPES, ids=str)
@pytest.mark.parametrize(
    ("shape", "left"), [((32, 90), 41), ((5, 7), 0), ((1, 1), 0), ((32, 20), 0)]
)
def test_gathering_levels_bends_and_reflects(device, dtype, shape, left):
    pixels = random_pixels(dtype, shape)
    seen = pixels[:, left : left + 32]
    low, span = (20, 150) if dtype == np.uint8 else (-1000.5, 20_000)
    corners = np.random.default_rng(1).uniform(0, span / 4, -(-np.array(seen.shape) // 16) + 1)
    levels = levels_of(device, corners, low, 255 / span, 16, 192)
    tile = device.xp.empty((32, 32), np.float32)
    gather_tile(device, Strip(device.upload(pixels)), left, levels, Normalisation(40, 22), tile)

    level = ndimage.map_coordinates(corners, (np.indices(seen.shape) + 0.5) / 16, order=1)
    grey = ((seen - level - low) * 255 / span + 16).clip(0)
    over = (grey - 192).clip(0)
    expected = np.pad(grey.clip(max=192) + 63 * over / (63 + over), (0, 32), "symmetric")
    np.testing.assert_allclose(device.download(tile), (expected[:32, :32] - 40) / 22, atol=1e-5)


def test_nodata_is_bridged_and_fades_to_the_sea(device):
    slope = np.add.outer(np.arange(96.0), np.arange(96.0)).astype("f4") + 50
    valid = np.ones(slope.shape, bool)
    valid[20:24] = valid[:, 60:] = False
    strip = Strip(device.upload(np.where(valid, slope, np.float32("nan"))), device.upload(valid))
    tile, levels = device.xp.empty((96, 96), "f4"), levels_of(device, np.zeros((7, 7)), 16, 1, 16)
    gather_tile(device, strip, 0, levels, Normalisation(), tile)
    grey = device.download(tile)
    np.testing.assert_allclose(grey[:, :60], slope[:, :60], atol=0.1)
    assert (np.diff(grey[50, 59:77]) < 0).all() and (grey[:, 76:] == 16).all()


def test_a_faint_scene_on_a_large_offset_keeps_its_levels(device):
    pixels = np.float32(300) + np.arange(16, dtype="f4").reshape(4, 4) / 1024
    tile, levels = (
        device.xp.empty((4, 4), "f4"),
        levels_of(device, np.zeros((2, 2)), 299.99999, 1e4),
    )
    gather_tile(device, Strip(device.upload(pixels)), 0, levels, Normalisation(), tile)
    expected = (pixels.astype(float) - levels.low) * levels.gain
    np.testing.assert_allclose(device.download(tile), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", PIXEL_TYPES, ids=str)
@pytest.mark.parametrize("share_valid", [0.8, 1])
def test_cell_statistics_equal_numpy(device, dtype, share_valid):
    pixels = random_pixels(dtype, (40, 50))
    valid = np.random.default_rng(2).random(pixels.shape) < share_valid
    found = TileCells(
        device, Strip(device.upload(pixels), device.upload(valid)), 7, 40
    ).statistics()
    masked = np.ma.array(pixels, float, mask=~valid)[:, 7:47]
    assert found.shape == (3, 3)
    for (row, col), cell in np.ndenumerate(found):
        part = masked[16 * row :, 16 * col :][:16, :16]
        steps = np.abs(np.concatenate([np.ma.diff(part, axis=i).compressed() for i in (0, 1)]))
        bright = np.ma.minimum(part[1:], part[:-1]).max()
        noise = np.sqrt(steps.mean() * steps[steps > 0].mean())
        expected = part.count(), part.mean(), part.min(), part.max(), bright, noise
        assert cell.tolist() == pytest.approx(expected, rel=1e-5, abs=0.01)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_stitching_reports_logits_that_are_not_numbers(device, value):
    logits, whole = np.full((8, 8), -1, np.float32), Span(0, 0, 8)
    logits[3, 4] = value
    stitcher = Stitcher(device, 1, 8)
    stitcher.add(device.upload(logits), Strip(logits), whole, whole, 0.0)
    with pytest.raises(FloatingPointError):
        stitcher.take()
    assert len(stitcher.take()) == 0


@pytest.mark.parametrize(
    "arguments",
    [
        (np.zeros(4, np.int32), 4, np.zeros(4, np.int64)),
        (np.zeros(8, np.int64)[::2], 4, np.zeros(4, np.int64)),
        (np.zeros(4, np.int64), 4.0, np.zeros(4, np.int64)),
    ],
)
def test_the_host_build_converts_no_argument(arguments):
    with pytest.raises(TypeError):
        Host().launch("find_roots", 4, *arguments)


def test_the_host_build_lets_python_run_meanwhile():
    """Another thread sees the kernel's output half written only if the GIL was released."""
    pixels, tile, seen = np.full((4096, 8), 9, np.uint8), np.zeros((4096, 4096), np.float32), False
    for _ in range(20):
        tile[:] = 0
        levels = levels_of(Host(), np.zeros((257, 2)))
        arguments = Host(1), Strip(pixels), 0, levels, Normalisation(), tile
        worker = threading.Thread(target=gather_tile, args=arguments)
        worker.start()
        while worker.is_alive():
            seen |= tile[:: len(tile) - 1, 0].tolist() == [9, 0]
        if seen:
            break
    assert seen
