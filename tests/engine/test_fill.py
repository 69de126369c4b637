from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from shipdet_engine.data.generate import generate_scene
from shipdet_engine.engine.scaling import grey_levels, scale_tiles, upload
from shipdet_engine.kernels.device import Host
from shipdet_engine.kernels.tiles import Scaling, Strip

SIDE = 400
ROW, COL = np.mgrid[:SIDE, :SIDE]


def slanted(rng):
    angle = rng.uniform(0, 2 * np.pi)
    return (ROW - SIDE / 2) * np.cos(angle) + (COL - SIDE / 2) * np.sin(angle)


SHAPES = {
    "specks": lambda rng: rng.random(ROW.shape) < rng.choice([2e-4, 1e-2]),
    "rim": lambda rng: np.maximum(abs(ROW - 199.5), abs(COL - 199.5)) > 200 - rng.integers(1, 40),
    "swath edge": lambda rng: slanted(rng) > rng.uniform(-100, 150),
    "scan gaps": lambda rng: slanted(rng) % 32 < rng.uniform(1, 12),
    "lost line": lambda rng: rng.integers(SIDE) == ROW,
}


@cache
def scene(seed, kind):
    if kind == "coast":
        return generate_scene(SIDE, SIDE, 6, seed=seed)[0].astype(np.float32)
    return np.random.default_rng(seed).normal(1200, 6, ROW.shape).round().astype(np.float32)


def fill_of(pixels, device=None, **scaling):
    device, values = device or Host(), set()
    strip = upload(device, Strip(pixels))
    strip, _ = scale_tiles(device, strip, [0], SIDE, Scaling(**scaling), values)
    return ROW < 0 if strip.valid is None else ~device.download(strip.valid), values


@pytest.mark.parametrize("kind", ["coast", "sea"])
@pytest.mark.parametrize("value", [0, -9999, 65535, -3e38, 2**100])
@pytest.mark.parametrize("shape", SHAPES)
def test_fill_of_any_shape_and_value_is_found_by_pixel(shape, value, kind):
    for seed in range(2):
        where = SHAPES[shape](np.random.default_rng(seed))
        taken, values = fill_of(np.where(where, np.float32(value), scene(seed, kind)))
        np.testing.assert_array_equal(taken, where)
        assert values == {float(np.float32(value))}


def test_several_fills_are_found_together(device):
    pixels = scene(0, "coast").copy()
    pixels[ROW > 350], pixels[COL > 380], pixels[5::90, 5::90] = 0, -9999, 65535
    taken, values = fill_of(pixels, device)
    np.testing.assert_array_equal(taken, np.isin(pixels, [0, -9999, 65535]))
    assert values == {0, -9999, 65535}


@pytest.mark.parametrize("shape", ["rim", "swath edge", "scan gaps"])
@pytest.mark.parametrize("value", [0, 9999])
def test_fill_between_the_extremes_is_found(shape, value):
    where = SHAPES[shape](np.random.default_rng(0))
    pixels = np.where(where, np.float32(value), scene(0, "sea"))
    pixels.flat[np.flatnonzero(~ndimage.maximum_filter(where, 5))[:2]] = -30, 12_000
    taken, values = fill_of(pixels)
    assert values == {value} and np.array_equal(taken, where)


def test_a_cloud_mask_that_leaves_islands_of_sea_is_fill():
    cloud = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=ROW.shape), 12) > -0.015
    np.testing.assert_array_equal(fill_of(np.where(cloud, 0, scene(0, "sea")))[0], cloud)


@pytest.mark.filterwarnings("error")
def test_any_values_give_grey_levels():
    rng, values = np.random.default_rng(0), np.float32([0, 1, -9999, 3e38, -3e38, 1e-40, 1000])
    for turn in range(100):
        pixels = rng.choice(rng.choice(values, rng.integers(1, 5)), rng.integers(1, 70, 2))
        pixels = np.sort(pixels, turn // 2 % 2) if turn % 2 else pixels
        valid = rng.random(pixels.shape) < rng.choice([0.01, 0.5, 1])
        grey = grey_levels(Host(), Strip(pixels, valid), Scaling())
        assert 0 <= grey.min() <= grey.max() <= 255


@pytest.mark.parametrize("value", [0, -9999])
def test_the_fringe_that_resampling_leaves_goes_with_its_fill(value):
    sea, where = scene(0, "sea"), slanted(np.random.default_rng(0)) > 60
    share = ndimage.uniform_filter(where.astype(float), 3).round(6)
    pixels = (share * value + (1 - share) * sea).astype(np.float32)
    grey = grey_levels(Host(), Strip(pixels), Scaling())
    clean = grey_levels(Host(), Strip(sea), Scaling())
    np.testing.assert_allclose(grey[share == 0], clean[share == 0], atol=1.5)


@pytest.mark.parametrize("seed", range(8))
def test_a_clean_scene_has_no_fill(seed):
    eight_bit = np.random.default_rng(seed).integers(10, 12 + 4 * seed, ROW.shape, np.uint8)
    for pixels in (
        scene(seed, "coast"),
        scene(seed, "sea"),
        eight_bit,
        eight_bit.repeat(3, 0)[:SIDE],
    ):
        assert not fill_of(pixels, stretch_8_bit=True)[1]


@pytest.mark.parametrize("level", [900, 1000, 1500])
def test_water_clipped_to_zero_stays_water(level):
    for seed in range(4):
        assert not fill_of(np.maximum(scene(seed, "coast") - level, 0))[1]


def test_real_water_clipped_to_zero_stays_water(data):
    rasterio = pytest.importorskip("rasterio")
    with rasterio.open(data / "sen2ships/los_angeles/B08.tif") as file:
        port = file.read(1)[200:600, 200:600].astype(np.float32)
    for level in (0, 1500, 3000):
        assert (port <= level).mean() > 0.01 and not fill_of(np.maximum(port - level, 0))[1]


@pytest.mark.parametrize("seed", range(4))
def test_ships_that_saturate_stay_in_the_picture(seed):
    sea, ships, rng = scene(seed, "sea"), ROW < 0, np.random.default_rng(seed)
    for top, left in rng.integers(0, 360, (8, 2)):
        ships[top : top + rng.integers(1, 7), left : left + rng.integers(2, 35)] = True
    grey = grey_levels(Host(), Strip(np.where(ships, np.float32(65535), sea)), Scaling())
    assert grey[ships].min() > 200 and grey[~ships].max() < 25


def test_a_declared_value_settles_doubt():
    pixels = np.maximum(scene(0, "coast") - 1500, 0)
    taken, values = fill_of(pixels, nodata=0)
    assert values == {0} and np.array_equal(taken, pixels == 0)
    assert not fill_of(np.where(COL > 300, 0, scene(0, "sea")), nodata=-1)[1]


def test_the_callers_mask_is_left_alone():
    valid = COL > 10
    grey_levels(Host(), Strip(np.where(ROW > 300, 0, scene(0, "sea")), valid), Scaling())
    assert np.array_equal(valid, COL > 10)


@pytest.mark.parametrize("seed", range(4))
def test_a_gap_across_land_does_not_become_a_canal(seed):
    pixels, gaps = scene(seed, "coast"), SHAPES["scan gaps"](np.random.default_rng(seed))
    clean = grey_levels(Host(), Strip(pixels), Scaling())
    grey = grey_levels(Host(), Strip(np.where(gaps, np.float32(0), pixels)), Scaling())
    inland = gaps & (ndimage.minimum_filter(clean, 25) > 60)
    inland[:16] = inland[-16:] = inland[:, :16] = inland[:, -16:] = False
    assert inland.sum() > 100 and grey[inland].min() > 50
