import numpy as np
import pytest

from shipdet_engine.metrics.agreement import Agreement


def field(ships=200):
    logits = np.full((10, 10 * 201), -5, np.float32)
    for ship in range(ships):
        logits[2:7, 10 * ship : 10 * ship + 4] = 3
    return logits


@pytest.mark.parametrize(
    ("changed", "value", "verdict"),
    [
        (np.s_[:0], 0, "passed"),
        (np.s_[:, :10], -5, "passed"),  # one in 200 lost
        (np.s_[:, :20], -5, "failed"),
        (np.s_[9, 0], 3, "passed"),  # one in 201 invented
        (np.s_[9, 0:3:2], 3, "failed"),
        (np.s_[9, 0:200:2], 2.1, "passed"),  # marginal ones count only through the IoU
        (np.s_[2], -5, "failed"),  # every ship kept, but IoU 0.8
    ],
)
def test_the_gate(changed, value, verdict):
    logits = field()
    logits[changed] = value
    assert Agreement.between(logits, field(), 0).verdict == verdict


def test_tiles_add_up_to_enough_ships_to_judge():
    half = Agreement.between(field(25), field(25), 0)
    assert (half.verdict, (half + half).verdict) == ("too few ships", "passed")


def test_confidence_is_counted_from_the_threshold():
    assert Agreement.between(field(), field(), 1).reference_confident == 0
