import threading

import numpy as np
import pytest

from shipdet_engine.kernels.device import PIXEL_TYPES, Host
from shipdet_engine.kernels.statistics import patch_statistics
from shipdet_engine.kernels.tiles import Normalisation, Scaling, Span, Stitcher, Strip, gather_tile


def random_pixels(dtype, shape):
    low, high = (-3e4, 3e4) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.random.default_rng(0).uniform(low, high, shape).astype(dtype)


@pytest.mark.parametrize("dtype", PIXEL_TYPES, ids=str)
@pytest.mark.parametrize(
    ("shape", "left"), [((32, 90), 41), ((5, 7), 0), ((1, 1), 0), ((32, 20), 0)]
)
@pytest.mark.parametrize("with_nodata", [False, True])
def test_gathering_scales_fills_and_reflects(device, dtype, shape, left, with_nodata):
    pixels = random_pixels(dtype, shape)
    valid = np.random.default_rng(1).random(shape) < (0.7 if with_nodata else 2)
    low, high, fill = (20, 220, 60) if dtype == np.uint8 else (-1000.5, 25_000, 300)
    strip = Strip(device.upload(pixels), device.upload(valid) if with_nodata else None)
    tile = device.xp.empty((32, 32), np.float32)
    gather_tile(device, strip, left, Scaling(low, high, fill), Normalisation(40, 22), tile)

    grey = np.interp(np.where(valid, pixels, np.float64(fill)), [low, high], [0, 255])
    expected = np.pad(grey, (0, 32), "symmetric")[:32, left : left + 32]
    np.testing.assert_allclose(device.download(tile), (expected - 40) / 22, atol=1e-5)


def test_a_faint_scene_on_a_large_offset_keeps_its_levels(device):
    pixels = np.float32(300) + np.arange(16, dtype="f4").reshape(4, 4) / 1024
    tile, scaling = device.xp.empty((4, 4), np.float32), Scaling(299.99999, 300.02, 300)
    gather_tile(device, Strip(device.upload(pixels)), 0, scaling, Normalisation(), tile)
    expected = (pixels.astype(float) - scaling.low) * scaling.gain
    np.testing.assert_allclose(device.download(tile), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", PIXEL_TYPES, ids=str)
def test_patch_statistics_equal_numpy(device, dtype):
    pixels, valid = random_pixels(dtype, (24, 30)), np.random.default_rng(2).random((24, 30)) < 0.8
    lefts = np.array([0, 11, 22])
    found = patch_statistics(device, device.upload(pixels), device.upload(valid), 8, lefts)
    masked = np.ma.array(pixels, float, mask=~valid)
    patches = [masked[top : top + 8, left : left + 8] for top in (0, 8, 16) for left in lefts]
    for row, patch in zip(found, patches, strict=True):
        steps = np.concatenate([np.ma.diff(patch, axis=axis).compressed() for axis in (0, 1)])
        expected = patch.count(), patch.mean(), patch.min(), patch.max(), np.abs(steps).mean()
        assert row.tolist() == pytest.approx(expected)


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
        arguments = Host(1), Strip(pixels), 0, Scaling(0, 255, 0), Normalisation(), tile
        worker = threading.Thread(target=gather_tile, args=arguments)
        worker.start()
        while worker.is_alive():
            seen |= tile[:: len(tile) - 1, 0].tolist() == [9, 0]
        if seen:
            break
    assert seen
