import json
import os
import signal

import numpy as np
import pytest
import toy

from shipdet_engine import Detector, ShipdetError
from shipdet_engine.kernels.device import Host

PIXELS = toy.scene(70, 90)


def test_numpy_numbers_are_settings(toy_engine, detector):
    plain = {"overlap": 8, "band": 1, "min_area": 2, "threshold": 0.5, "nodata": 11}
    numpy = {name: np.array(value)[()] for name, value in plain.items()}
    found = Detector(toy_engine, batch=np.int64(2)).detect(
        PIXELS, range=np.array([0, 255]), **numpy
    )
    assert found.ships.tobytes() == detector.detect(PIXELS, **plain).ships.tobytes()
    assert json.loads(json.dumps(found.record))["settings"] == plain | {"range": [0, 255]}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"treshold": 0.5}, "treshold: is not one of the settings: band, range, threshold"),
        ({"range": (1,)}, "range .*two numbers"),
        ({"range": (1, 2, 3)}, "range .*two numbers"),
        ({"range": 5}, "range 5: must be two numbers"),
        ({"range": "05"}, "range .*two numbers"),
        ({"bbox": (1, 2, 3)}, "bbox .*four numbers"),
        ({"overlap": 8.5}, "overlap 8.5: must be a whole number"),
        ({"overlap": None}, "overlap None: must be a whole number"),
        ({"threshold": "high"}, "threshold 'high': must be a number"),
        ({"nodata": np.nan}, "nodata nan"),
    ],
)
def test_a_bad_setting_is_named(detector, settings, cause):
    for call in detector.detect, detector.stream:
        with pytest.raises(ShipdetError, match=cause):
            call(PIXELS, **settings)


def test_a_record_is_strict_json_even_with_no_greatest_size(detector):
    found = detector.detect(PIXELS, max_area=np.inf)
    assert len(found) == len(detector.detect(PIXELS))
    assert "max_area" not in json.dumps(found.record, allow_nan=False)


def test_a_mask_too_large_for_memory_is_refused_at_once(detector, monkeypatch):
    monkeypatch.setattr(Host, "free_memory", lambda self: 8 << 30)
    with pytest.raises(ShipdetError, match="need 40 GB of memory"):
        detector.detect(np.broadcast_to(np.uint8(9), (200_000, 200_000)), mask=True)


@pytest.mark.parametrize("tile", [32, 128])
def test_a_manifest_with_another_tile_is_refused(tmp_path, tile):
    folder = toy.write_engine(tmp_path / "toy")
    Detector(folder).detect(PIXELS)  # a cached plan is not checked against the recorded answer
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"tile": tile}))
    with pytest.raises(ShipdetError, match=f"tiles of 64 pixels, but the manifest says {tile}"):
        Detector(folder).detect(PIXELS)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_detector_that_has_run_refuses_a_forked_child(detector):
    detector.detect(PIXELS)
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            detector.detect(PIXELS)
        except ShipdetError as error:
            os._exit(0 if "fork" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
