import re
import subprocess
import sys
import tracemalloc
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pytest
import standins
import toy

from shipdet_engine import Detector, ShipdetError
from shipdet_engine.engine.grid import OVERLAP, Grid, spans
from shipdet_engine.results.ships import SHIP

ORDER = ["row_min", "col_min", "row", "col"]


def in_pieces(pixels, rng, highest=90):
    top = 0
    while top < len(pixels):
        yield pixels[top : (top := top + rng.integers(highest + 1))]


def assert_same(streamed, whole):
    streamed = np.array([tuple(ship) for ship in streamed], SHIP)
    assert streamed["id"].tolist() == whole["id"].tolist()
    ours, theirs = np.sort(streamed, order=ORDER), np.sort(np.asarray(whole), order=ORDER)
    for name in SHIP.names[1:]:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("height", [1, 63, 64, 65, 102, 103, 333])
@pytest.mark.parametrize("deep", [False, True])
def test_a_stream_finds_what_detect_finds(detector, height, deep):
    pixels = toy.scene(height, 110, 2 + height // 8, seed=height)
    pixels[:, 70], pixels[-1, :5] = 200, 200  # one ship crosses every seam, and one ends the scene
    if deep:
        pixels = np.where(pixels > 128, pixels * np.float32(40), pixels + np.float32(900))
        pixels[height // 2 :, 20:24], pixels[:, 100:] = np.nan, -9999
    whole = detector.detect(pixels).ships
    assert len(whole)
    assert_same(detector.stream(in_pieces(pixels, np.random.default_rng(0))), whole)


@pytest.mark.parametrize("overlap", [2, 3, OVERLAP, 512])
def test_rows_are_owned_once_by_the_fewest_tiles(overlap):
    for height in [*range(1, 4000, 37), 1024, 1025, 2022, 2023]:
        rows = Grid.over((height, 9), 1024, overlap).rows
        assert len(rows) == len(spans(height, 1024, overlap))
        assert [0, *(r.own_stop for r in rows)] == [*(r.own_start for r in rows), height]
        assert all(r.start < r.own_start < r.own_stop <= r.start + 1024 for r in rows[1:])


def test_each_ship_comes_within_a_tile_of_its_last_line(detector):
    pixels, sent = toy.scene(600, 70, 60), []
    lines = (sent.append(line) or line[None] for line in pixels)
    delays = [len(sent) - 1 - ship.row_max for ship in detector.stream(lines)]
    assert len(delays) > 40 and max(delays) <= 64


def test_the_sender_may_reuse_its_buffer(detector):
    pixels, buffer = toy.scene(200, 70), np.empty((10, 70), np.uint8)
    strips = (np.copyto(buffer, part) or buffer for part in np.split(pixels, 20))
    assert_same(detector.stream(strips), detector.detect(pixels).ships)


def test_the_detector_is_free_between_ships(detector):
    stream = detector.stream(repeat(toy.scene()))
    assert next(stream).id == 1
    assert len(detector.detect(toy.scene()))


def test_a_million_lines_take_no_more_memory_than_the_first_thousands(tmp_path):
    """In a process of its own, since what other tests left behind moves the resident size."""
    program = f"import runpy; runpy.run_path({__file__!r})['stream_a_million_lines'](sys.argv[1])"
    engine, tests = toy.write_engine(tmp_path / "toy", 256), Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", f"import sys; {program}", engine], cwd=tests, check=True)


def stream_a_million_lines(engine):
    detector = Detector(engine)
    strip, held, ships = np.full((10_000, 16), 20, np.uint8), [], 0
    strip[::1000, 3:9] = 200

    def strips():
        for number in range(100):
            if number in (1, 95):  # tracing is slow, so only the ends are traced
                tracemalloc.start()
            elif number in (5, 99):
                held.append((tracemalloc.get_traced_memory()[1], resident_bytes()))
                tracemalloc.stop()
            yield strip

    for ships, ship in enumerate(detector.stream(strips(), overlap=2), 1):
        assert (ship.id, ship.row) == (ships, 1000 * (ships - 1))
    (early_peak, early), (late_peak, late) = held
    assert ships == 1000 and late_peak < 1.1 * early_peak and late < early + (4 << 20)


def resident_bytes():
    from shipdet_engine.kernels.device import system_bytes

    return system_bytes("/proc/self/status", "VmRSS") or 0


def test_lines_on_the_gpu(fake_gpu, toy_engine):
    detector, pixels = Detector(toy_engine, batch=2), toy.scene(150, 70)
    with standins.cupy.cuda.Stream(non_blocking=True):
        strips = [standins.cupy._wrap(part) for part in np.split(pixels, 5)]
    assert_same(detector.stream(strips), detector.detect(pixels).ships)


@pytest.mark.parametrize("resample", [None, 5, 20])
def test_a_transform_gives_positions_and_lengths(detector, resample):
    affine = pytest.importorskip("rasterio").Affine(10, 0, 500_000, 0, -10, 0)
    pixels = np.full((300, 80), 20, np.uint8)
    pixels[100:104, 20:40] = pixels[296:, 2:8] = 240
    options = {"transform": affine, "crs": "EPSG:32631", "resample": resample}
    whole = detector.detect(pixels, **options).ships
    assert (whole[0].lon, whole[0].lat) == pytest.approx((3.002696, -0.009228), abs=2e-5)
    assert whole[0].length_m == pytest.approx(200, rel=0.01)
    streamed = list(detector.stream(np.split(pixels, 30), **options))
    assert [(ship.at_edge, ship.row_max < 300) for ship in streamed] == [(0, 1), (1, 1)]
    # A stream's new grid is not fitted to its end, so it lies a little off that of the whole.
    for name, off in (("lon", 2e-5), ("lat", 2e-5), ("length_m", 2)):
        expected = pytest.approx(whole[name].tolist(), abs=off if resample else 0)
        assert [float(ship[name]) for ship in streamed] == expected


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (np.zeros((5, 71), np.uint8), "at line 9: has 71 columns of uint8, but .* 70 columns"),
        (np.zeros((5, 70), np.uint16), "has 70 columns of uint16"),
        (np.zeros(70), "is not lines x columns"),
        (np.zeros((5, 70), complex), "not real numbers"),
    ],
)
def test_a_bad_strip_is_named_by_its_line(detector, bad, cause):
    with pytest.raises(ShipdetError, match=cause):
        list(detector.stream(chain([toy.scene(9, 70)], [bad])))


def test_an_empty_stream_has_no_ships(detector):
    assert list(detector.stream([])) == []


def test_the_walk_through_runs(capsys, monkeypatch, detector):
    pytest.importorskip("rasterio")
    monkeypatch.setattr("shipdet_engine.Detector", lambda: detector)
    page = (Path(__file__).parents[2] / "docs/walkthrough-stream.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)), {})
    assert re.findall(r"row (\d+)", capsys.readouterr().out) == ["300", "1500", "2700"]
