import numpy as np
import pytest
import toy
from rasterio import Affine

from shipdet_engine import Detector


@pytest.fixture(scope="module")
def ranged(tmp_path_factory):
    draft = toy.draft_of().changed(pixel_range_m=(5.0, 30.0))
    return Detector(draft.write(tmp_path_factory.mktemp("ranged")).folder)


def at(metres):
    return {"transform": Affine(metres, 0, 500_000, 0, -metres, 0), "crs": "EPSG:32631"}


@pytest.mark.parametrize(
    ("metres", "asked", "searched"),
    [
        *((metres, None, None) for metres in (5, 10, 30, 1000)),
        *((1, None, 5), (3, None, 5), (60, None, 30), (0.1, None, 3.2)),
        *((3, 3, None), (3, 10, 10), (10, 20, 20)),
    ],
)
def test_a_scene_is_resampled_into_the_models_range(ranged, metres, asked, searched):
    pixels = np.full((128, 128), 20, np.uint8)
    pixels[32:96, 32:64] = 240
    found = ranged.detect(pixels, resample=asked, **at(metres))
    assert (found.record["resampled_to_m"] or 0) == pytest.approx(searched or 0, rel=1e-3)
    [ship] = found
    assert (ship.row, ship.col) == pytest.approx(
        (63.5, 47.5), abs=max(0.6, (searched or 0) / metres / 2)
    )


def test_an_engine_without_a_range_and_a_scene_without_a_place_are_left_alone(ranged, detector):
    assert detector.detect(toy.scene(), **at(1)).record["resampled_to_m"] is None
    assert ranged.detect(toy.scene()).record["resampled_to_m"] is None


@pytest.mark.parametrize("nodata", [None, -9999])
def test_fill_is_found_before_resampling_can_smear_it(ranged, nodata):
    rng = np.random.default_rng(0)
    pixels = rng.normal(1000, 3, (200, 200)).astype(np.float32)
    pixels[90:100, 60:90] += 4000
    pixels[rng.random(pixels.shape) < 0.01] = -9999
    found = ranged.detect(pixels, nodata=nodata, **at(2))
    assert found.record["fill"] == [-9999]
    assert [round(ship.area_px, -2) for ship in found] == [300]
