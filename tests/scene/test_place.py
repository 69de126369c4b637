"""Positions against GDAL's own warper, and hulls against geometry worked out by hand."""

import json

import numpy as np
import pytest
import rasterio
import toy
from rasterio import Affine, warp
from rasters import GRIDS, UTM, bar, infer, table, turned, write

from shipdet_engine import ShipdetError

PIXELS = toy.scene(ships=25)


def pixel_at(path, lon, lat):
    """Warps a picture of row and column numbers onto a speck at that place."""
    with rasterio.open(path) as file:
        gcps, crs = file.gcps
        for point in gcps:  # GDAL's own fit fails across the antimeridian
            point.x %= 360
        speck = Affine(1e-7, 0, (lon % 360 if gcps else lon) - 5e-8, 0, -1e-7, lat + 5e-8)
        place = (
            {"gcps": gcps}
            if gcps
            else {"rpcs": file.rpcs}
            if file.rpcs
            else {"src_transform": file.transform}
        )
        found = np.zeros((2, 1, 1))
        warp.reproject(
            np.indices(file.shape, float),
            found,
            src_crs=crs or file.crs or "EPSG:4326",
            **place,
            dst_crs="EPSG:4326",
            dst_transform=speck,
            resampling=warp.Resampling.bilinear,
            XSCALE=1,
            YSCALE=1,
        )
    return found.ravel()


def assert_placed(path, ships):
    inner = ships[~ships.at_edge]
    assert len(inner) > 10 and np.abs(ships.lon).max() <= 180
    for ship in inner:
        assert pixel_at(path, ship.lon, ship.lat) == pytest.approx((ship.row, ship.col), abs=0.01)
    assert (inner.length_m > 5).all() and (inner.length_m < 400).all()


@pytest.mark.parametrize("grid", GRIDS)
def test_positions_agree_with_gdal(detector, tmp_path, grid):
    path = write(tmp_path / "a.tif", PIXELS, place=GRIDS[grid])
    ships = detector.detect(path).ships
    assert_placed(path, ships)
    if "180" in grid or "antimeridian" in grid:
        assert ships.lon.min() < -179 and ships.lon.max() > 179


def test_pixel_is_point(detector, tmp_path):
    path = write(
        tmp_path / "a.tif", PIXELS, edit=lambda file: file.update_tags(AREA_OR_POINT="Point")
    )
    assert_placed(path, detector.detect(path).ships)


def test_a_world_file(detector, tmp_path):
    path = write(tmp_path / "a.tif", bar((60, 60), (20, 30), 9, 3, 0), place={})
    path.with_suffix(".tfw").write_text("0.001\n0\n0\n-0.001\n9\n44\n")  # the first pixel's centre
    assert detector.detect(path).record["scene"]["not_located"] == "no coordinate system"
    path.with_suffix(".prj").write_text(rasterio.CRS.from_epsg(4326).to_wkt(version="WKT1_ESRI"))
    [ship] = detector.detect(path)
    assert (ship.lon, ship.lat) == pytest.approx((9.030, 43.980), abs=1e-9)


@pytest.mark.parametrize(
    ("place", "cause"),
    [({}, "no georeferencing"), (UTM | {"crs": "ESRI:103885"}, "its coordinates are not on Earth")],
)
def test_a_scene_with_no_place_gives_pixels_and_says_so(toy_engine, tmp_path, capfd, place, cause):
    assert (
        infer(toy_engine, write(tmp_path / "a.tif", PIXELS, place=place), "-o", tmp_path / "out")
        == 0
    )
    assert f"pixel positions only ({cause})" in capfd.readouterr().out
    assert {(row["lon"], row["length_m"]) for row in table(tmp_path / "out/a.csv")} == {("", "")}
    assert not (tmp_path / "out/a.geojson").exists()


MERCATOR_60 = 8_399_737.89


@pytest.mark.parametrize("degrees", [0, 30, 90, 135])
@pytest.mark.parametrize(
    ("place", "metres", "heading"),
    [
        (UTM, 10.004, lambda d: d),
        ({"crs": "EPSG:3857", "transform": turned(0, 0, MERCATOR_60)}, 5.008, lambda d: d),
        (
            {"crs": "EPSG:32632", "transform": turned(20, 500_000, 4_900_000)},
            10.004,
            lambda d: d + 20,
        ),
        (
            {"crs": "EPSG:32632", "transform": Affine(10, 0, 500_000, 0, 10, 4_900_000)},
            10.004,
            lambda d: -d,
        ),
        # On the polar grid at 45 degrees east, true north is to the left.
        ({"crs": "EPSG:3413", "transform": turned(0, 2_187_928, 600)}, 10.0, lambda d: d + 90),
    ],
)
def test_hulls_are_measured_on_the_ground(detector, tmp_path, degrees, place, metres, heading):
    [ship] = detector.detect(
        write(tmp_path / "a.tif", bar((120, 120), (60, 60), 81, 21, degrees), place=place)
    )
    assert (ship.length_m, ship.width_m) == pytest.approx((81 * metres, 21 * metres), rel=0.025)
    assert 0 <= ship.orientation_deg < 180
    assert (ship.orientation_deg - heading(degrees) + 90) % 180 == pytest.approx(90, abs=0.5)


@pytest.mark.parametrize("metres", [4, 7.3, 20])
def test_resampled_results_are_on_the_scenes_own_grid(detector, tmp_path, metres):
    pixels = bar((301, 203), (200, 70), 61, 21, 90)
    pixels[:40] = 0
    path = write(tmp_path / "a.tif", pixels, nodata=0)
    plain, found = (
        detector.detect(path),
        detector.detect(path, resample=metres, mask=True, logits=True),
    )
    [expected], [ship] = plain, found
    assert (found.record["counts"]["tiles"] > plain.record["counts"]["tiles"]) == (metres < 10)
    assert (ship.row, ship.col) == pytest.approx((200, 70), abs=0.6)
    for column in ("area_px", "length_m", "width_m", "row_min", "row_max", "col_min", "col_max"):
        assert ship[column] == pytest.approx(expected[column], rel=0.07)
    assert (found.mask != (pixels > 128)).sum() < 0.1 * ship.area_px
    assert np.isnan(found.logits[:39]).all() and not np.isnan(found.logits[42:]).any()


DEGREES = {"crs": "EPSG:4326", "transform": Affine(1e-3, 0, 179.8, 0, -1e-3, 0.2)}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write(tmp_path_factory.mktemp("wide") / "a.tif", toy.scene(400, 400, 300), place=DEGREES)


def assert_keeps(detector, path, wanted, **settings):
    every, found = detector.detect(path), detector.detect(path, **settings)
    columns = ["row", "col", "score", "area_px"]
    assert found.ships[columns].tolist() == every.ships[wanted(every.ships)][columns].tolist()
    assert 0 < len(found) < len(every)
    return found.record["counts"]["tiles_computed"] / found.record["counts"]["tiles"]


def test_a_box_limits_the_work_and_changes_no_ship(detector, wide):
    def inside(ships):
        return (ships.lon > 0) & (ships.lon < 179.90011) & (ships.lat > 0.05011)

    assert assert_keeps(detector, wide, inside, bbox=(179, 0.05011, 179.90011, 1)) < 0.5
    assert_keeps(
        detector, wide, lambda s: abs(s.lon) > 179.95011, bbox=(179.95011, -1, -179.95011, 1)
    )


def test_land_and_platforms_are_excluded(detector, wide, tmp_path):
    def square(west, south, east, north):
        return [[west, south], [east, south], [east, north], [west, north], [west, south]]

    platform = next(ship for ship in detector.detect(wide) if ship.lon > 0)
    land = [square(180.00011, -1, 181, 1), square(180.10011, 0.00011, 180.15011, 0.05011)]
    shapes = [{"type": "Polygon", "coordinates": land}, None]
    shapes.append({"type": "Point", "coordinates": [platform.lon + 0.0005, platform.lat]})
    features = [{"type": "Feature", "geometry": shape, "properties": {}} for shape in shapes]
    exclude = tmp_path / "land.geojson"
    exclude.write_text(json.dumps({"type": "FeatureCollection", "features": features}), "utf-8-sig")

    def at_sea(ships):
        lon = ships.lon % 360
        lake = (lon > 180.10011) & (lon < 180.15011) & (ships.lat > 0.00011) & (ships.lat < 0.05011)
        return ((lon < 180.00011) | lake) & (ships.id != platform.id)

    assert assert_keeps(detector, wide, at_sea, exclude=exclude) < 0.85


def test_lengths_are_filtered_in_metres(detector, wide):
    assert_keeps(
        detector, wide, lambda s: abs(s.length_m - 600) <= 200, min_length=400, max_length=800
    )


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"type": "Point", "coordinates": [500000, 4900000]}',
        '{"type": "Polygon", "coordinates": [[[0, 0]]]}',
        '{"type": "Point", "coordinates": [1, 2], "crs": {"properties": {"href": "a.prj"}}}',
    ],
)
def test_a_bad_exclusion_file_is_named(detector, wide, tmp_path, text):
    (tmp_path / "land.json").write_text(text)
    with pytest.raises(
        ShipdetError, match=r"land\.json: not a usable Shapefile, GeoPackage or GeoJSON"
    ):
        detector.detect(wide, exclude=tmp_path / "land.json")
