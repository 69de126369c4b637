import numpy as np
import pytest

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
