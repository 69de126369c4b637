"""Exclusion against distances worked out on the scene's own map."""

import json
import zipfile

import numpy as np
import pyogrio.raw
import pytest
import shapely
import toy
from rasterio import warp
from rasters import GRIDS, UTM, write

from shipdet_engine import Detector, ShipdetError
from shipdet_engine.kernels.tiles import Span
from shipdet_engine.scene.scene import open_scene
from shipdet_engine.scene.search_area import SearchArea
from shipdet_engine.scene.settings import Settings

PIXELS = toy.scene(300, 400, 300)
# In columns and rows: a coast with a canal two pixels wide, and far beyond the scene a hinterland.
LAND = shapely.Polygon([(-9000, -900), (230.3, -900), (180.3, 150), (260.3, 900), (-9000, 900)])
LAND = LAND.difference(shapely.box(50.1, 200.1, 300, 202.1))


def save(path, shapes, crs, place=UTM, **options):
    def project(points):
        x, y = np.reshape(place["transform"][:6], (2, 3)) @ [*points.T, np.ones(len(points))]
        return np.column_stack(warp.transform(place["crs"], crs or "EPSG:4326", x, y))

    shapes = shapely.to_wkb(shapely.transform(shapely.segmentize(shapes, 20), project))
    pyogrio.raw.write(path, shapes, [], [], crs=crs, geometry_type="Unknown", **options)
    return path


def assert_excludes(detector, tmp_path, exclude, shape, pixels=0.0, place=UTM, **settings):
    path = write(tmp_path / "a.tif", PIXELS, place=place)
    every, found = detector.detect(path).ships, detector.detect(path, exclude=exclude, **settings)
    beyond = shapely.distance(shape, shapely.points(every.col + 0.5, every.row + 0.5)) - pixels
    clear = (beyond == 0) | (abs(beyond) > 0.002 * pixels)  # the map's scale is not quite 1
    kept = np.isin(every.row + 1j * every.col, found.ships.row + 1j * found.ships.col)
    assert (kept == (beyond > 0))[clear].all() and 0 < kept.sum() == len(found) < len(every)
    return found.record["counts"]


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize(
    ("name", "crs"),
    [
        ("land.shp", "EPSG:3857"),
        ("land.shp", None),
        ("land.shp.zip", "EPSG:4326"),
        ("land.gpkg", "EPSG:3035"),
        ("land.fgb", "EPSG:4258"),
        ("land.geojson", "EPSG:32633"),
        ("land.geojson", "EPSG:4326"),
    ],
)
def test_any_format_in_any_coordinate_system(detector, tmp_path, name, crs):
    path = save(tmp_path / name.removesuffix(".zip"), [LAND], crs)
    if name.endswith(".zip"):
        with zipfile.ZipFile(path := tmp_path / "download.zip", "w") as archive:
            for part in tmp_path.glob("land.*"):
                archive.write(part, f"land/{part.name}")
    counts = assert_excludes(detector, tmp_path, path, LAND)
    assert counts["tiles_computed"] < counts["tiles"]


@pytest.mark.parametrize("grid", ["north-up", "rotated", "antimeridian"])
def test_the_shore_is_metres_on_the_ground(detector, tmp_path, grid):
    path = save(tmp_path / "land.gpkg", [LAND], GRIDS[grid]["crs"], GRIDS[grid])
    assert_excludes(detector, tmp_path, path, LAND, 55, GRIDS[grid], shore=550)


def test_every_layer_counts_and_land_beside_the_scene_has_a_shore(detector, tmp_path):
    island, pier = shapely.box(405, 0, 500, 100), shapely.LineString([(0, 250), (200, 250)])
    path = save(tmp_path / "a.gpkg", [island], "EPSG:4326", layer="land")
    save(path, [pier], "EPSG:3857", layer="piers")
    assert_excludes(detector, tmp_path, path, island | pier.buffer(10), 40, shore=400)


def test_only_the_scenes_part_of_a_worldwide_file_is_read(detector, tmp_path, monkeypatch):
    far = [shapely.box(x, 0, x + 9, 9) for x in range(2000, 40_000, 100)]
    path, read, counts = save(tmp_path / "a.gpkg", [LAND, *far], "EPSG:4326"), pyogrio.raw.read, []

    def counting(*arguments, **options):
        counts.append(len((found := read(*arguments, **options))[2]))
        return found

    monkeypatch.setattr(pyogrio.raw, "read", counting)
    assert_excludes(detector, tmp_path, path, LAND)
    assert sum(counts) == 1


def test_cells_are_left_out_only_out_of_a_ships_reach_of_water(tmp_path):
    scene = open_scene(PIXELS, transform=UTM["transform"], crs=UTM["crs"])
    settings = Settings(exclude=save(tmp_path / "a.gpkg", [LAND], "EPSG:4326"))
    area = SearchArea(scene, settings, toy.draft_of().manifest)
    wanted = area.wanted_cells(Span(0, 0, 256), Span(16, 16, 272), 256)
    rows, cols = np.indices(wanted.shape) * 16
    water = shapely.box(-99, -99, 999, 999).difference(LAND)
    inland = shapely.distance(water, shapely.box(cols + 16, rows, cols + 32, rows + 16))
    assert wanted[inland <= 32].all() and not wanted[inland > 50].any() and (inland > 50).sum() > 50


def test_the_screen_computes_no_excluded_cell(tmp_path):
    detector = Detector(toy.write_screened(tmp_path / "engine", tile=512))
    path = write(tmp_path / "a.tif", PIXELS)
    exclude = save(tmp_path / "a.gpkg", [LAND], "EPSG:4326")
    assert assert_excludes(detector, tmp_path, exclude, LAND)["tiles_computed"] == 1
    assert (PIXELS[:128, :96] > 128).any()
    assert not detector.detect(path, exclude=exclude, mask=True).mask[:128, :96].any()


def test_excluded_cells_keep_nothing_of_an_earlier_tile(tmp_path):
    pytest.importorskip("shipdet_engine.kernels.blocks", exc_type=ImportError)
    detector = Detector(toy.write_engine(tmp_path / "engine", tile=128), "halide")
    island = save(tmp_path / "a.gpkg", [shapely.box(140, 90, 330, 280)], "EPSG:4326")
    mask = detector.detect(write(tmp_path / "a.tif", PIXELS), exclude=island, mask=True).mask
    assert not (mask & (PIXELS <= 128)).any() and 0 < mask.sum() < (PIXELS > 128).sum()


def test_bad_files_are_named(detector, tmp_path):
    scene, path = write(tmp_path / "a.tif", PIXELS), save(tmp_path / "a.shp", [LAND], "EPSG:3857")

    def refused(cause, exclude=path, **settings):
        with pytest.raises(ShipdetError, match=cause):
            detector.detect(scene, exclude=exclude, **settings)

    refused("shore -1", shore=-1)
    refused("needs --exclude", None, shore=100)
    misread = save(tmp_path / "b.gpkg", [LAND], "EPSG:4326").rename(tmp_path / "new!b.gpkg")
    refused("new!b.gpkg: GDAL would take its path for b.gpkg", misread)
    path.with_suffix(".prj").unlink()
    refused(r"a\.shp: .* names no map projection")
    path.write_bytes(path.read_bytes()[:-50])
    refused(r"a\.shp: .* truncated")
    path.write_text("<OGRVRTDataSource><OGRVRTLayer name='a'/></OGRVRTDataSource>")
    refused(r"a\.shp: not a usable")
    path.write_text(json.dumps({"type": "Topology"}))
    refused("its type is Topology")
