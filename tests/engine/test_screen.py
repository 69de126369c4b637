"""A screen whose scout and network are both known, so that every result is too."""

import json

import numpy as np
import pytest
import toy

from shipdet_engine import Detector, ShipdetError
from shipdet_engine.engine import loaded_engine
from shipdet_engine.engine.screen.windows import Windows
from shipdet_engine.export.scout import export_scout

pytest.importorskip("openvino")


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return toy.write_screened(tmp_path_factory.mktemp("screened"))


@pytest.fixture(scope="module")
def screened(engine):
    return Detector(engine, "openvino")


@pytest.fixture(scope="module")
def half_blind(tmp_path_factory):
    """Its scout sees only pixels above 200, where the network fires from 129."""
    return Detector(
        toy.write_screened(tmp_path_factory.mktemp("blind"), blind_below=200), "openvino"
    )


def sea(height=500, width=600):
    return toy.scene(height, width, ships=0)


def assert_finds_all(detector, pixels):
    found = detector.detect(pixels, mask=True)
    toy.assert_ships_are(found.ships, pixels > 128, toy.logits_of(pixels))
    np.testing.assert_array_equal(found.mask, pixels > 128)
    return found.record["screen"]


def test_ships_on_the_edges_and_corners_of_tiles_are_found(screened):
    pixels = sea(332, 332)
    ends = [0, 15, 16, 114, 115, 216, 217, 315, 316, 331]
    pixels[ends, 60] = pixels[60, ends] = pixels[::331, ::331] = 255
    assert assert_finds_all(screened, pixels)["tiles_dense"] <= 1  # of 16


@pytest.mark.parametrize("seed", range(6))
def test_it_finds_the_dense_networks_ships(screened, seed):
    rng = np.random.default_rng(seed)
    screen = assert_finds_all(screened, toy.scene(*rng.integers([100, 300], [700, 900]), 8, seed))
    assert (screen["dense_because"], screen["audit"]["result"]) == (None, "passed")
    assert screen["windows"] and screen["share_computed"] < 0.8


@pytest.mark.parametrize(("backend", "batch"), [("torch", 3), ("tensorrt", None)])
@pytest.mark.parametrize("window", [64, 0])
def test_on_the_other_backends(request, tmp_path, backend, batch, window):
    pytest.importorskip("torch") if backend == "torch" else request.getfixturevalue("fake_gpu")
    pixels = toy.scene(300, 400, 7)
    pixels[:100:9, :100:9] = 255  # so that one tile runs whole
    detector = Detector(
        toy.write_screened(tmp_path / "engine", window=window), backend, batch=batch, fast=True
    )
    screen = assert_finds_all(detector, pixels)
    assert (
        screen["tiles_dense"]
        and screen["tiles_skipped"]
        and bool(screen["windows"]) == bool(window)
    )


def test_an_empty_sea_costs_only_its_audit(screened):
    screen = assert_finds_all(screened, sea(1020, 1020))
    audit = screen["audit"]
    assert screen["tiles_skipped"] + audit["tiles"] == 100
    assert 0 < screen["windows"] <= audit["cells"] and screen["share_computed"] < 0.02


def test_a_crowded_scene_costs_no_more_than_dense(screened):
    pixels = sea()
    pixels[::9, ::9] = 255
    screen = assert_finds_all(screened, pixels)
    assert (screen["share_computed"], screen["windows"], screen["audit"]["tiles"]) == (1, 0, 0)


def test_windows_follow_a_ship_beyond_the_cell_that_was_marked(half_blind):
    pixels = sea()
    pixels[40:43, 5:100] = 150
    pixels[41, 50] = 255
    assert assert_finds_all(half_blind, pixels)["windows"] > 1


def test_a_speck_that_the_scout_dismissed_is_found_and_so_are_all_later_ones(half_blind):
    pixels = sea()
    pixels[70::130, 70::130] = 190  # confident, and unseen
    screen = assert_finds_all(half_blind, pixels)
    assert [screen["audit"][key] for key in ("result", "missed", "widened")] == ["failed", 1, 1]
    assert screen["tiles_dense"] == 0


def test_a_scout_that_keeps_failing_ends_with_every_cell_marked(half_blind):
    pixels = sea()
    pixels[::9, ::9] = 190  # too close together to be specks
    found = half_blind.detect(pixels, mask=True)
    assert found.record["screen"]["audit"]["widened"] == 4
    np.testing.assert_array_equal(found.mask[128:], pixels[128:] > 128)


@pytest.mark.parametrize(("lanes", "slots"), [(2, 1), (1, 7), (3, 4)])
def test_widening_midway_gives_the_same_ships_in_any_lanes_and_pools(
    half_blind, monkeypatch, lanes, slots
):
    pixels = np.maximum(sea(700, 900), toy.scene(700, 900, 20))
    pixels[150::45, ::45] = 190
    pixels[400::11, ::11] = 180
    expected = half_blind.detect(pixels)
    assert 0 < len(expected) < len(half_blind.detect(pixels, threshold=0.499))
    assert expected.record["screen"]["audit"]["widened"] > 1
    monkeypatch.setattr(loaded_engine, "lanes_for", lambda *_: lanes)
    monkeypatch.setattr(Windows, "batch", property(lambda _: slots, lambda *_: None), False)
    found = half_blind.detect(pixels)
    assert found.ships.tobytes() == expected.ships.tobytes()
    assert found.record["screen"]["audit"] == expected.record["screen"]["audit"]


def test_marginal_ships_and_nodata_do_not_fail_the_audit(half_blind):
    pixels = np.ma.array(sea())
    pixels[5::40, 5::40] = 140
    pixels[20::40] = 190
    pixels[20::40] = np.ma.masked
    assert half_blind.detect(pixels).record["screen"]["audit"]["result"] == "passed"


def test_a_tile_with_a_marginal_peak_runs_dense_where_the_rules_doubt_it(tmp_path):
    detector, pixels = Detector(toy.write_screened(tmp_path, doubt=1.0), "openvino"), sea()
    pixels[50, 50], pixels[450, 550] = 255, 135
    assert assert_finds_all(detector, pixels)["tiles_dense"] == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"threshold": 0.4}, "from threshold 0.5 up"), ({"logits": True}, "every logit")],
)
def test_what_a_screen_cannot_give_runs_dense(half_blind, options, cause):
    pixels = sea()
    pixels[300, 300] = 135
    found = half_blind.detect(pixels, **options)
    assert len(found) == 1 and cause in found.record["screen"]["dense_because"]


def test_a_higher_threshold_is_screened_and_so_is_a_chip(screened, engine):
    assert screened.detect(sea(), threshold=0.9).record["screen"]["dense_because"] is None
    assert assert_finds_all(screened, toy.scene(32, 32, 1))["share_computed"] < 0.6
    assert (
        Detector(engine, dense=True).detect(sea()).record["screen"]["dense_because"] == "as asked"
    )


@pytest.mark.parametrize(
    "change",
    [{"window": 256}, {"window": 50}, {"halo": 32}, {"halo": -16}],
)
def test_windows_that_cannot_fit_are_refused(tmp_path, change):
    path = toy.write_screened(tmp_path) / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["screen"]["rules"]["dense.fp32.onnx"] |= change
    path.write_text(json.dumps(manifest))
    with pytest.raises(ShipdetError, match=r"manifest\.json: .* do not fit its tile"):
        Detector(tmp_path)


def test_a_scout_that_answers_wrongly_is_not_used(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr(
        toy, "export_scout", lambda weights, tile: export_scout(toy.scout_weights(9), tile)
    )
    with pytest.raises(ShipdetError, match=r"scout\.onnx: .* recorded answer"):
        Detector(toy.write_screened(tmp_path / "engine"), "openvino").detect(sea())


def test_a_gpu_screens_only_when_asked(engine, fake_gpu):
    assert "only with --fast" in Detector(engine).detect(sea()).record["screen"]["dense_because"]
