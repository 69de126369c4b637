"""Hulls are measured without the margin that a model's masks have."""

import numpy as np
import pytest
import toy
from rasterio import Affine

from shipdet_engine import Detector


def test_the_masks_excess_comes_off_each_side_down_to_half_a_pixel(tmp_path):
    pixels = np.full((100, 100), 16, np.uint8)
    pixels[20:27, 20:50] = pixels[60:63, 20:40] = 250
    place = {"transform": Affine(10, 0, 500_000, 0, -10, 0), "crs": "EPSG:32631"}
    plain, generous = (
        Detector(toy.draft_of().changed(mask_excess=excess).write(tmp_path).folder)
        .detect(pixels, **place)
        .ships
        for excess in ((0, 0), (1, 4))
    )
    assert generous.length_m == pytest.approx(plain.length_m - 10, abs=0.1)
    assert generous.width_m == pytest.approx([plain.width_m[0] - 40, 5], abs=0.1)
    assert generous.orientation_deg == pytest.approx([90, 90], abs=0.2)
