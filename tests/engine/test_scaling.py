import numpy as np
import pytest

from shipdet_engine.data.generate import generate_scene
from shipdet_engine.engine.scaling import SEA_GREY, choose_scaling, grey_levels
from shipdet_engine.engine.source import ArraySource
from shipdet_engine.kernels.device import Host


def grey_of(pixels, value_range=None):
    source = ArraySource(pixels)
    scaling = choose_scaling(source, Host(), value_range)
    return grey_levels(Host(), source.read(0, len(pixels)), scaling)


@pytest.fixture(scope="module")
def coast():
    return generate_scene(600, 700, 10)[0]


def test_eight_bit_pixels_go_in_as_they_are():
    pixels = np.random.default_rng(0).integers(30, 90, (300, 280), np.uint8)
    np.testing.assert_array_equal(grey_of(pixels), pixels)


def test_a_range_is_mapped_to_grey(coast):
    expected = np.interp(coast, [500, 9000], [0, 255])
    np.testing.assert_allclose(grey_of(coast, (500, 9000)), expected, atol=1e-3)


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


def test_nodata_is_left_out_and_filled_with_sea(coast):
    greys = [
        grey_of(np.ma.array(np.where(coast > 20_000, v, coast), mask=coast > 20_000))
        for v in (0, 65535)
    ]
    np.testing.assert_array_equal(*greys)
    np.testing.assert_allclose(greys[0][coast > 20_000], SEA_GREY, atol=1e-3)


def test_a_sliver_between_the_sampled_rows_is_still_measured():
    pixels = np.full((4000, 300), np.nan, np.float32)
    pixels[3:20] = np.random.default_rng(0).normal(5000, 10, (17, 300))
    assert choose_scaling(ArraySource(pixels), Host()).fill == pytest.approx(5000, abs=10)


@pytest.mark.parametrize("level", [0, -7.5, 1e20])
def test_a_flat_scene_is_all_sea(level):
    np.testing.assert_allclose(grey_of(np.full((40, 40), level, np.float32)), SEA_GREY, atol=1e-3)


@pytest.mark.parametrize("fill", [0, -9999, 65535])
@pytest.mark.parametrize("level", [1200, 25_000])
def test_a_border_that_is_not_declared_as_nodata_does_not_move_the_stretch(level, fill):
    sea = np.random.default_rng(0).normal(level, 5, (500, 500)).astype(np.float32)
    inside = np.tri(500, k=300, dtype=bool) & (np.arange(500) > 25)
    bordered = grey_of(np.where(inside, sea, np.float32(fill)))
    np.testing.assert_allclose(bordered[inside], grey_of(sea)[inside], atol=0.5)


def test_water_clipped_to_zero_is_still_the_sea(coast):
    clipped = np.maximum(coast, 1500) - 1500
    assert choose_scaling(ArraySource(clipped), Host()).fill == 0
