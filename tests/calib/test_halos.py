"""Fitting a screen on the block kernels, for a network whose reach is known."""

import numpy as np
import pytest
import toy

from shipdet_engine import Detector
from shipdet_engine.calib import calibration
from shipdet_engine.calib.calibration import Calibration
from shipdet_engine.scene.settings import Settings

pytest.importorskip("shipdet_engine.kernels.blocks", exc_type=ImportError)
WIDTH = 16


def looking(distance):
    """The toy's logits, by way of a pixel that many to the right, and back."""

    def network(writer):
        def moved(x, inputs, col, bias=0.0):
            kernel = np.zeros((WIDTH, inputs, 3, 3))
            kernel[:, :, 1, col] = 1 / inputs
            return writer.node("Conv", x, kernel, np.full(WIDTH, bias), pads=[1] * 4)

        with writer.part("only"):
            x = moved(writer.input, 1, 1)
            for col in [2] * distance + [0] * distance:
                x = moved(x, WIDTH, col)
            kernel = np.full((1, WIDTH, 1, 1), 2 / WIDTH)
            return writer.node("Conv", x, kernel, np.array([-5.53125]))

    return network


def scene(seed, ships):
    """Ships keep clear of the edges, beyond which this network loses them."""
    return np.pad(toy.scene(64, 64, ships, seed), 32, constant_values=20)


@pytest.mark.parametrize(("distance", "halos"), [(3, range(1, 17)), (30, range(24, 33))])
def test_the_halos_are_as_narrow_as_the_network_allows(tmp_path, monkeypatch, distance, halos):
    monkeypatch.setattr(calibration, "fit_scout", lambda *_: toy.scout_weights(100))
    monkeypatch.setattr(Calibration, "_lessons", lambda *_: [])
    monkeypatch.setattr(calibration, "TILES_SEARCHED", 4)
    paths = [tmp_path / f"{seed}.npy" for seed in range(36)]
    for seed, path in enumerate(paths):
        np.save(path, scene(seed, 2))
    draft = toy.draft_of(128, looking(distance))
    answer = toy.KnownAnswer.from_bytes(draft.answer).grey
    logits = toy.logits_of(answer)
    logits[:, :distance] = toy.logits_of(40)
    draft = toy.replace(draft, answer=toy.KnownAnswer.record(answer, logits).to_bytes())
    fitting = Calibration(draft.only("fp32"), paths[:2], paths[2:], Settings(), lambda step: None)
    fitting.add_screen()
    (tmp_path / "engine").mkdir()
    engine = fitting.draft.write(tmp_path / "engine")
    usual, fast = (engine.manifest.screen.blocks[form] for form in ("usual", "fast"))
    assert usual.encoder[0] in halos and fast.encoder[0] <= usual.encoder[0]
    assert usual.gate["verdict"] == fast.gate["verdict"] == "passed"

    found = Detector(engine.folder).detect(scene(99, 1))
    toy.assert_ships_are(found.ships, scene(99, 1) > 128)
    assert found.record["backend"] == "halide" and found.record["screen"]["share_computed"] < 1
