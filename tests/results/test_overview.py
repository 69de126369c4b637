"""What the report's page is made from."""

from itertools import product

import numpy as np
import pytest
from PIL import Image

from shipdet_engine.engine.source import ArraySource
from shipdet_engine.kernels.tiles import Scaling
from shipdet_engine.results.overview import PATCH, overview


@pytest.mark.parametrize(("shape", "side"), [((2500, 150), 400), ((1025, 64), 2000), ((3, 70), 9)])
def test_an_overview_read_in_bands_equals_one_made_whole(shape, side):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    shown = (255 * (pixels / 255) ** 0.7).round().astype(np.uint8)
    cells = set(product(*(range(-(-length // PATCH)) for length in shape)))
    made = overview(ArraySource(pixels), Scaling(0, 255), side, cells | {(-1, 0), (99, 0)})
    assert max(made.picture.size) <= side and set(made.patches) == cells
    np.testing.assert_array_equal(made.picture, Image.fromarray(shown).reduce(made.factor))
    for (row, col), patch in made.patches.items():
        np.testing.assert_array_equal(patch, shown[row * PATCH :, col * PATCH :][:PATCH, :PATCH])
