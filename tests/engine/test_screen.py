"""A screen whose scout and network are both known, so that every result is too."""

import json

import numpy as np
import pytest
import toy

from shipdet_engine import Detector, ShipdetError
from shipdet_engine.engine.screen.cover import UNOWNED, Planner
from shipdet_engine.export.scout import export_scout
from shipdet_engine.format.screen import ScreenTuning

pytest.importorskip("openvino")
EVERYTHING_RUNS_WHOLE = ()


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


@pytest.mark.parametrize("seed", range(20))
def test_a_cover_holds_every_marked_cell_inside_its_halo(seed):
    rng = np.random.default_rng(seed)
    halo, cells = int(rng.integers(1, 4)), int(rng.integers(16, 40))
    shapes = 16 * (2 * halo + rng.integers(1, 10, (rng.integers(1, 5), 2)))
    rim = [32 * halo, 16 * (2 * halo + int(rng.integers(1, 6)))]
    rules = ScreenTuning(0, 16 * halo, shapes.tolist(), rims=[rim, rim[::-1]])
    planner, marked = Planner(16 * cells, rules), rng.random((cells, cells)) < rng.random() ** 3
    marked[rng.integers(cells), cells - 1] = marked[0, 0] = True
    windows, owners = planner.cover(marked), np.full(marked.shape, UNOWNED)
    planner.assign(windows, 5, owners)
    assert (owners[marked] >= 5).all()
    for number, window in enumerate(windows, 5):
        assert (*(16 * side for side in window.shape), window.trimmed) in rules.windows
        owned = np.nonzero(owners == number)
        for places, start, side in zip(owned, (window.top, window.left), window.shape, strict=True):
            assert 0 <= start <= cells - side
            assert (places >= start + halo * (window.trimmed or start > 0)).all()
            assert (places < start + side - halo * (window.trimmed or start + side < cells)).all()


def test_a_cover_takes_small_windows_for_lone_cells_and_one_for_a_crowd():
    planner = Planner(1024, ScreenTuning(0, 32, [[96, 96], [256, 256]], rims=[[64, 96], [96, 64]]))
    marked = np.zeros((64, 64), bool)
    marked[5, 5] = marked[50, 9] = True
    marked[20:32:3, 40:52:3] = True
    assert sorted(window.shape for window in planner.cover(marked)) == [(6, 6), (6, 6), (16, 16)]


def test_ships_on_the_edges_and_corners_of_tiles_are_found(screened):
    pixels = sea(332, 332)
    ends = [0, 15, 16, 114, 115, 216, 217, 315, 316, 331]
    pixels[ends, 60] = pixels[60, ends] = pixels[::331, ::331] = 255
    assert assert_finds_all(screened, pixels)["tiles_dense"] == 0


@pytest.mark.parametrize("seed", range(6))
def test_it_finds_the_dense_networks_ships(screened, seed):
    rng = np.random.default_rng(seed)
    screen = assert_finds_all(screened, toy.scene(*rng.integers([100, 300], [700, 900]), 8, seed))
    assert (screen["dense_because"], screen["audit"]["result"]) == (None, "passed")
    assert screen["windows"] and screen["share_computed"] < 0.8


@pytest.mark.parametrize(("backend", "batch"), [("torch", 3), ("tensorrt", None), ("tensorrt", 5)])
@pytest.mark.parametrize("shapes", [((48, 48), (64, 96)), EVERYTHING_RUNS_WHOLE])
def test_on_the_other_backends(request, tmp_path, backend, batch, shapes):
    pytest.importorskip("torch") if backend == "torch" else request.getfixturevalue("fake_gpu")
    pixels = toy.scene(300, 400, 7)
    pixels[:100:9, :100:9] = 255  # so that one tile runs whole
    detector = Detector(
        toy.write_screened(tmp_path / "engine", shapes=shapes), backend, batch=batch
    )
    screen = assert_finds_all(detector, pixels)
    assert (
        screen["tiles_dense"]
        and screen["tiles_skipped"]
        and bool(screen["windows"]) == bool(shapes)
    )


def test_an_empty_sea_costs_only_its_audit(screened):
    screen = assert_finds_all(screened, sea(1020, 1020))
    assert (screen["tiles_skipped"], screen["windows"], screen["audit"]["tiles"]) == (100, 0, 2)
    assert screen["share_computed"] == 0.02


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


def test_a_miss_that_the_audit_sees_makes_the_scene_dense(half_blind):
    pixels = sea()
    pixels[5::40, 5::40] = 190  # confident, and unseen
    screen = assert_finds_all(half_blind, pixels)
    assert screen["audit"]["result"] == "failed" and screen["audit"]["missed"] > 0
    assert (screen["share_computed"], screen["dense_because"][:9]) == (1, "the audit")


def test_marginal_ships_and_nodata_do_not_fail_the_audit(half_blind):
    pixels = np.ma.array(sea())
    pixels[5::40, 5::40] = 140
    pixels[20::40] = np.ma.masked
    found = half_blind.detect(pixels)
    assert (len(found), found.record["screen"]["audit"]["result"]) == (0, "passed")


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


def test_a_higher_threshold_is_screened_and_a_tiny_scene_is_not(screened, engine):
    assert screened.detect(sea(), threshold=0.9).record["screen"]["dense_because"] is None
    assert "too small" in screened.detect(sea(100, 200)).record["screen"]["dense_because"]
    assert (
        Detector(engine, dense=True).detect(sea()).record["screen"]["dense_because"] == "as asked"
    )


@pytest.mark.parametrize(
    "change",
    [
        {"shapes": [[48, 256]]},
        {"shapes": [[50, 48]]},
        {"halo": 32},
        {"halo": -16},
        {"rims": [[48, 64], [64, 48]]},
    ],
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


def test_fast_is_only_for_the_bundled_model(engine):
    with pytest.raises(ShipdetError, match="build this one with --screen"):
        Detector(engine, fast=True)
