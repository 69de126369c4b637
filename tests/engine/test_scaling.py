import numpy as np
import pytest
from scipy import ndimage

from shipdet_engine.data.generate import generate_scene
from shipdet_engine.engine.scaling import SEA_GREY, grey_levels
from shipdet_engine.engine.source import ArraySource
from shipdet_engine.kernels.device import Host
from shipdet_engine.kernels.tiles import Scaling


def grey_of(pixels, *scaling):
    return grey_levels(Host(), ArraySource(pixels).read(0, len(pixels)), Scaling(*scaling))


@pytest.fixture(scope="module")
def coast():
    return generate_scene(600, 700, 10)[0]


def test_eight_bit_pixels_go_in_as_they_are():
    pixels = np.random.default_rng(0).integers(30, 90, (300, 280), np.uint8)
    np.testing.assert_array_equal(grey_of(pixels), pixels)


def test_a_range_is_mapped_to_grey(coast):
    expected = np.interp(coast, [500, 9000], [0, 255])
    np.testing.assert_allclose(grey_of(coast, 500, 9000), expected, atol=1e-3)


@pytest.mark.parametrize(("gain", "offset"), [(1e-4, 0), (3, -40_000), (0.01, 273), (1e6, 1e9)])
def test_gain_and_offset_change_nothing(coast, gain, offset):
    changed = (coast * np.float64(gain) + offset).astype(np.float32)
    np.testing.assert_allclose(grey_of(changed), grey_of(coast), atol=1e-3)


@pytest.mark.parametrize("noise", [0.6, 30, 900])
def test_an_empty_sea_stays_dark_and_smooth(noise):
    sea = np.random.default_rng(0).normal(9000, noise, (500, 500)).round().astype(np.uint16)
    grey = grey_of(sea)
    assert abs(grey.mean() - SEA_GREY) < 1 and grey.std() < 1.5


def test_a_few_hot_pixels_do_not_move_the_stretch(coast):
    spoiled = coast.astype(np.float32)
    spoiled[::150, ::150] = 1e30
    untouched = spoiled == coast
    np.testing.assert_allclose(grey_of(spoiled)[untouched], grey_of(coast)[untouched], atol=1)


@pytest.mark.parametrize("level", [0, -7.5, 1e20])
def test_a_flat_scene_is_all_sea(level):
    np.testing.assert_allclose(grey_of(np.full((40, 40), level, np.float32)), SEA_GREY, atol=1e-3)


def open_sea(seed):
    """Noise, and ships that are 100 to 300 times as bright."""
    rng, ships = np.random.default_rng(seed), np.zeros((512, 512), bool)
    sea = rng.normal(1100, 4, ships.shape)
    for top, left in rng.integers(20, 480, (6, 2)):
        ships[top : top + 3, left : left + 14] = True
        sea[top : top + 3, left : left + 14] += rng.uniform(400, 1200)
    return sea.astype(np.float32), ships


def ramp(rng, width):
    """From 0 to 1, across a random line."""
    (rows, cols), angle = np.mgrid[:512, :512] - 256, rng.uniform(0, 2 * np.pi)
    return ((rows * np.cos(angle) + cols * np.sin(angle)) / width + 0.5).clip(0, 1)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("light", "width"), [(800, 150), (1000, 512)], ids=["haze", "glint"])
def test_smooth_light_is_levelled_away(seed, light, width):
    sea, ships = open_sea(seed)
    grey = grey_of(sea + np.float32(light * ramp(np.random.default_rng(seed), width)))
    assert np.percentile(abs(grey[~ships] - SEA_GREY), 99) < 10
    np.testing.assert_allclose(grey[ships], grey_of(sea)[ships], rtol=0.3)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("texture", [0, 600])
def test_cloud_darker_than_the_sea_leaves_the_sea_dark_and_its_ships_bright(seed, texture):
    (sea, ships), rng = open_sea(seed), np.random.default_rng(seed)
    cover, lumps = ramp(rng, 40), ndimage.gaussian_filter(rng.normal(size=sea.shape), 5)
    grey = grey_of(np.float32(sea + cover * (texture * lumps / lumps.std() - 5000)))
    clear = ndimage.maximum_filter(cover, 97) == 0
    assert abs(grey[clear & ~ships] - SEA_GREY).max() < 8
    assert (grey[clear & ships] > SEA_GREY + 25).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_little_water_amid_land_is_still_the_sea(seed):
    sea, rng = open_sea(seed)[0], np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=sea.shape), 3)
    pixels, dock = np.float32(4000 + 700 * fields / fields.std()), np.s_[200:260, 100:180]
    pixels[dock] = sea[dock]
    grey = grey_of(pixels)
    assert abs(np.median(grey[dock]) - SEA_GREY) < 1 and 110 < np.median(grey) < 192


def test_nothing_outside_a_tile_changes_it(coast):
    wide = np.hstack([coast, coast, coast]).astype(np.float32)
    changed = wide.copy()
    changed[:, 1024:] = changed[:, 1024:] * 7 - 9000
    np.testing.assert_array_equal(grey_of(changed)[:, :700], grey_of(wide)[:, :700])


def test_a_model_may_ask_for_a_bright_eight_bit_sea_to_be_levelled():
    sea, ships = open_sea(0)
    grey = grey_of((sea / 16 + 100).round().astype(np.uint8), None, None, True)
    assert abs(np.median(grey) - SEA_GREY) < 1 and grey[ships].min() > SEA_GREY + 30
