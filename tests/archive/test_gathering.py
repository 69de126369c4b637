"""--table."""

import numpy as np
import pyogrio
import pytest
import shapely
import toy
from rasterio.warp import transform
from rasters import UTM, bar, infer, table, write

from shipdet_engine.results import geopackage


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tagged = {"edit": lambda f: f.update_tags(SENSING_TIME="20230601T102030")}
    write(tmp_path / "in/a/B08.tif", toy.scene(seed=1), **tagged)
    write(tmp_path / "in/b/B08.tif", toy.scene(seed=2), place={})
    write(tmp_path / "in/=1+1.tif", toy.scene(seed=3))
    write(tmp_path / "in/empty.tif", toy.scene(ships=0))
    return tmp_path


def layer(path, name):
    facts, _, shapes, columns = pyogrio.raw.read(path, layer=name, datetime_as_string=True)
    assert facts["crs"] == "EPSG:4326"
    return shapely.from_wkb(shapes), dict(zip(facts["fields"], columns, strict=True))


def test_it_holds_every_scenes_ships_with_those_finished_earlier(toy_engine, archive, monkeypatch):
    assert infer(toy_engine, "in/=1+1.tif", "-o", "out") == 0
    (archive / "in/bad.tif").write_text("no")
    assert infer(toy_engine, "in", "-o", "out", "--table", "new/all.csv") == 1
    stems = {"=1+1": "'=1+1", "a_B08": "a_B08", "b_B08": "b_B08"}
    rows = [
        row | {"id": f"{text}#{row['id']}"}
        for stem, text in stems.items()
        for row in table(archive / f"out/{stem}.csv")
    ]
    assert table(archive / "new/all.csv") == rows and len({row["id"] for row in rows}) > 30

    monkeypatch.setattr(geopackage, "BLOCK", 12)
    for _ in range(2):
        assert infer(toy_engine, "in", "-o", "out", "--table", "all.gpkg") == 1
    points, ships = layer("all.gpkg", "ships")
    assert ships["id"].tolist() == [row["id"].lstrip("'") for row in rows]
    assert ships["area_px"].tolist() == [int(row["area_px"]) for row in rows]
    assert set(ships["time"]) == {None, "2023-06-01T10:20:30Z"}
    assert set(ships["scene"]) == {"=1+1.tif", "B08.tif"}
    assert [point and (point.x, point.y) for point in points] == [
        (float(row["lon"]), float(row["lat"])) if row["lon"] else None for row in rows
    ]
    assert layer("all.gpkg", "hulls")[1]["id"].tolist() == ships["id"][points != None].tolist()  # noqa: E711


@pytest.mark.parametrize("degrees", [0, 30, 125])
def test_a_hull_covers_its_ships_pixels(toy_engine, tmp_path, degrees):
    pixels = bar((100, 100), (50, 50), 60.5, 12.5, degrees)
    scene, path = write(tmp_path / "a.tif", pixels), tmp_path / "all.gpkg"
    assert infer(toy_engine, scene, "-o", tmp_path, "--table", path) == 0
    [hull], _ = layer(path, "hulls")
    rows, cols = np.indices(pixels.shape).reshape(2, -1) + 0.5
    places = transform(UTM["crs"], "EPSG:4326", 500_000 + 10 * cols, 4_900_000 - 10 * rows)
    inside, ship = shapely.contains_xy(hull, *places), pixels.ravel() > 128
    assert hull.is_valid and (inside & ship).sum() / (inside | ship).sum() > 0.97


def test_a_blob_too_small_to_have_an_axis_gets_no_heading(detector, tmp_path):
    pixels = np.zeros((60, 20), np.uint8)
    pixels[5, 5] = pixels[15:17, 5:7] = pixels[25, 5:7] = pixels[35:40, 5] = 250
    pixels[50, 5:7] = pixels[51, 5] = 250
    headings = detector.detect(write(tmp_path / "a.tif", pixels)).ships["orientation_deg"]
    np.testing.assert_array_equal(headings, [np.nan, np.nan, 90, 0, np.nan])


def test_no_ships_make_empty_layers(toy_engine, archive):
    assert infer(toy_engine, "in/empty.tif", "--table", "all.gpkg") == 0
    assert [len(layer("all.gpkg", name)[0]) for name in ("ships", "hulls")] == [0, 0]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("all.xlsx", "must be named .csv or .gpkg"),
        ("empty.csv", "one scene's table"),
        ("mine.csv", "something other than a table"),
        ("mine.gpkg", "something other than a table"),
        ("not!mine.gpkg", "would take its path for mine.gpkg"),
    ],
)
def test_it_replaces_only_an_earlier_table(toy_engine, archive, capfd, name, cause):
    (archive / "mine.csv").write_text("port,berths\n")
    land = shapely.to_wkb([shapely.box(0, 0, 1, 1)])
    pyogrio.raw.write("mine.gpkg", land, [], [], geometry_type="Polygon", crs="EPSG:4326")
    before = {path: path.read_bytes() for path in archive.glob("*.*")}
    assert infer(toy_engine, "in/empty.tif", "--table", name) == 1
    [line] = capfd.readouterr().err.splitlines()
    assert name in line and cause in line
    assert {path: path.read_bytes() for path in archive.glob("*.*")} == before


def test_a_scenes_table_that_was_reshaped_is_named(toy_engine, archive, capfd):
    arguments = "in/a/B08.tif", "-o", "out", "--table", "all.csv"
    assert infer(toy_engine, *arguments) == 0
    before, own = (archive / "all.csv").read_bytes(), archive / "out/B08.csv"
    own.write_text("\ufeff" + own.read_text() + "\n")
    assert infer(toy_engine, *arguments) == 0
    own.write_text(own.read_text().replace(",", ";"))
    assert infer(toy_engine, *arguments) == 1
    assert "B08.csv: its columns were changed" in capfd.readouterr().err
    assert (archive / "all.csv").read_bytes() == before
