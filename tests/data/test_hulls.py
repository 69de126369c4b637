"""Drawn ships have the size and heading that was asked for."""

import numpy as np
import pytest
from scipy import ndimage

from shipdet_engine.data.hulls import draw_ship
from shipdet_engine.train.augment import turn


@pytest.mark.parametrize("seed", range(8))
def test_the_label_lies_a_margin_outside_the_hull(seed):
    rng = np.random.default_rng(seed)
    length, beam, heading = rng.uniform(15, 40), rng.uniform(3, 6), rng.uniform(0, 7)
    ship = draw_ship(length, beam, heading, 0.4, rng, margin=1)
    along, across = (np.argwhere(ship.cover > 0.5) @ turn(heading)).T
    assert np.ptp(along) + 0.5 == pytest.approx(length + 2, abs=1.5)
    assert np.ptp(across) + 0.5 == pytest.approx(beam + 2, abs=1)
    assert ship.glow[ship.cover > 0.5].sum() > 0.97 * ship.glow.sum()


@pytest.mark.parametrize("seed", range(8))
def test_two_ships_end_to_end_have_a_label_each(seed):
    rng = np.random.default_rng(seed)
    ships = draw_ship(15, 3, rng.uniform(0, 7), 0.5, rng, consort=True)
    assert ndimage.label(ships.cover > 0.5, np.ones((3, 3)))[1] == 2
