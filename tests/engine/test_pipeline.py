"""Whole scenes through the toy engine, against SciPy on the whole array."""

import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import toy
from scipy import ndimage

from shipdet_engine import Detector, ShipdetError
from shipdet_engine.engine.grid import OVERLAP, Grid, spans
from shipdet_engine.kernels import labelling

CPU_BACKENDS = [name for name in ("openvino", "torch") if importlib.util.find_spec(name)]


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1), (9, 200), (200, 9), (64, 64), (65, 65), (170, 230)])
def test_any_size_gives_scipys_ships(toy_engine, backend, batch, shape):
    pixels = toy.scene(*shape, ships=40)
    found = Detector(toy_engine, backend, "fp32", batch).detect(pixels, mask=True, logits=True)
    toy.assert_ships_are(found.ships, pixels > 128, toy.logits_of(pixels))
    np.testing.assert_array_equal(found.mask, pixels > 128)
    np.testing.assert_allclose(found.logits, toy.logits_of(pixels), atol=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_each_pixel_has_one_owner_well_inside_its_tile(seed):
    rng = np.random.default_rng(seed)
    length, overlap = int(rng.integers(1, 30_000)), int(rng.integers(2, 513))
    found = spans(length, 1024, overlap)
    assert (found[0].start, found[0].own_start, found[-1].own_stop) == (0, 0, length)
    assert found[-1].start == max(0, length - 1024)
    for left, right in pairwise(found):
        assert left.own_stop == right.own_start
        assert min(right.own_start - right.start, left.start + 1024 - left.own_stop) >= overlap // 2
    assert len(found) == 1 or (len(found) - 1) * (1024 - overlap) + overlap < length


def test_the_usual_scene_is_a_hundred_tiles():
    assert len(Grid.over((10_000, 10_000), 1024, OVERLAP)) == 100


def test_nodata_yields_no_ships_and_is_skipped(detector):
    pixels = toy.scene(200, 200, ships=90)
    nodata = np.zeros(pixels.shape, bool)
    nodata[:, 120:] = nodata[70:150] = nodata[30, 30] = True
    pixels[nodata] = 255
    found = detector.detect(np.ma.array(pixels, mask=nodata), logits=True)
    mask = (pixels > 128) & ~nodata
    toy.assert_ships_are(found.ships, mask)
    np.testing.assert_array_equal(np.isnan(found.logits), nodata)
    grid = Grid.over(pixels.shape, 64, OVERLAP)
    with_data = sum(not nodata[r.owned, c.owned].all() for r in grid.rows for c in grid.cols)
    assert found.record["counts"]["tiles_computed"] == with_data < len(grid)

    near_edge = ndimage.binary_dilation(nodata, toy.EIGHT_WAYS, border_value=1)
    labels, count = ndimage.label(mask, toy.EIGHT_WAYS)
    flags = ndimage.maximum(near_edge, labels, np.arange(1, count + 1))
    assert found.ships.at_edge.tolist() == flags.tolist()
    assert 0 < flags.sum() < count


@pytest.mark.parametrize("invalid", [np.nan, np.inf, -np.inf])
def test_a_scene_of_nodata_alone_has_no_ships(detector, invalid):
    found = detector.detect(np.full((100, 100), invalid, np.float32), mask=True)
    assert (len(found), found.record["counts"]["tiles_computed"], found.mask.any()) == (0, 0, False)


def test_zero_is_dark_water_not_nodata(detector):
    pixels = np.zeros((100, 100), np.uint8)
    pixels[50:53, 40:48] = 200
    [ship] = detector.detect(pixels)
    assert (ship.row, ship.col, ship.area_px, ship.at_edge) == (51, 43.5, 24, False)


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i2", "i4", "u4", "i8", "f2", "f4", ">f4", "f8"])
def test_every_pixel_type_gives_the_same_ships(detector, dtype):
    pixels = toy.scene()
    toy.assert_ships_are(detector.detect(pixels.astype(dtype), range=(0, 255)).ships, pixels > 128)


@pytest.mark.parametrize(
    "arranged",
    [
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.stack([a] * 3),
        lambda a: np.dstack([a] * 3),
        lambda a: a[None],
    ],
)
def test_every_layout_gives_the_same_ships(detector, arranged):
    pixels = toy.scene()
    toy.assert_ships_are(detector.detect(arranged(pixels)).ships, pixels > 128)


def test_different_bands_need_a_choice(detector):
    stack = np.stack([toy.scene(seed=1), toy.scene(seed=2)])
    toy.assert_ships_are(detector.detect(stack, band=2).ships, stack[1] > 128)
    with pytest.raises(ShipdetError, match="bands differ; choose one with --band: 1, 2"):
        detector.detect(stack)


@pytest.mark.parametrize("threshold", [0.001, 0.9, 0.999])
def test_the_threshold_is_a_probability(detector, threshold):
    pixels = toy.scene()
    mask = 1 / (1 + np.exp(-toy.logits_of(pixels))) > threshold
    toy.assert_ships_are(detector.detect(pixels, threshold=threshold).ships, mask)


def test_size_limits_are_inclusive_and_renumber(detector):
    pixels = toy.scene(ships=40)
    areas = detector.detect(pixels).ships.area_px
    found = detector.detect(pixels, min_area=6, max_area=20)
    assert found.ships.area_px.tolist() == [area for area in areas if 6 <= area <= 20]
    assert found.ships.id.tolist() == list(range(1, len(found) + 1))
    assert found.record["counts"]["filtered_out"] == len(areas) - len(found) > 0


@pytest.mark.parametrize(
    ("scene", "settings", "message"),
    [
        (np.zeros(5), {}, "not rows x columns"),
        (np.zeros((0, 5)), {}, "holds no pixels"),
        (np.zeros((5, 5), complex), {}, "not real numbers"),
        (np.broadcast_to(0, (200_001, 9)), {}, "past the limit of 200000"),
        (np.zeros((5, 5)), {"band": 2}, "band 2 is not one of its bands: 1"),
        (np.zeros((5, 5)), {"range": (3, 3)}, "LO must be a number below HI"),
        (np.zeros((5, 5)), {"range": (0, np.nan)}, "LO must be a number below HI"),
        (np.zeros((5, 5)), {"threshold": 1}, "between 0 and 1"),
        (np.zeros((5, 5)), {"overlap": 0}, "must be 2 to 512"),
        (np.zeros((5, 5)), {"min_area": 9, "max_area": 3}, "no ship could be that size"),
        (np.zeros((5, 5)), {"min_length": 9}, "--min-length needs a located scene"),
    ],
)
def test_bad_input_is_named(detector, scene, settings, message):
    with pytest.raises(ShipdetError, match=message):
        detector.detect(scene, **settings)


def test_too_many_specks_are_refused_and_the_detector_still_works(detector, monkeypatch):
    pixels = np.zeros((200, 200), np.uint8)
    pixels[::2, ::2] = 255
    assert len(detector.detect(pixels)) == 10_000
    monkeypatch.setattr(labelling, "MOST_BLOBS", 9_999)
    with pytest.raises(ShipdetError, match="past the limit of 9,999 detections"):
        detector.detect(pixels)
    monkeypatch.setattr(labelling, "MOST_RUNS", 999)
    with pytest.raises(ShipdetError, match="past the limit of 999 runs"):
        detector.detect(pixels)
    toy.assert_ships_are(detector.detect(toy.scene()).ships, toy.scene() > 128)


def test_one_detector_serves_many_threads(detector):
    scenes = [toy.scene(60 + 40 * seed, seed=seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as threads:
        for pixels, found in zip(scenes, threads.map(detector.detect, scenes), strict=True):
            toy.assert_ships_are(found.ships, pixels > 128)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_arrays_need_no_other_runtime_and_no_gdal(toy_engine, backend):
    absent = {"rasterio", "shapely", "scipy", "openvino", "torch"} - {backend}
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
        "import numpy, shipdet_engine\n"
        f"detector = shipdet_engine.Detector({str(toy_engine)!r})\n"
        "found = detector.detect(numpy.eye(80, dtype='u1') * 200)\n"
        "print(found.record['backend'], len(found))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"{backend} 1\n"
