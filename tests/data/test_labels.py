"""COCO and GeoJSON, against pycocotools, GDAL and the masks that were published with them."""

import json
import shutil

import numpy as np
import pytest
import toy
from PIL import Image
from rasterio import Affine, features, warp
from rasters import GRIDS, UTM, write

from shipdet_engine import ShipdetError
from shipdet_engine.data.labelled import find_pairs
from shipdet_engine.scene.scene import open_scene

PIXELS = toy.scene()
SHIPS = PIXELS > 128
OUTLINES = [shape for shape, _ in features.shapes(SHIPS.view(np.uint8), SHIPS)]
BOX = [[10, 20, 16, 20, 16, 23, 10, 23]]


def save(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def coco(segmentations, names=("a.png",), kinds=("ship",), size=SHIPS.shape, **entry):
    images = [
        {"id": i, "file_name": name, "height": size[0], "width": size[1]}
        for i, name in enumerate(names)
    ]
    annotations = [
        {"image_id": 0, "category_id": i % len(kinds), "segmentation": each} | entry
        for i, each in enumerate(segmentations)
    ]
    categories = [
        dict(zip(("id", "name", "supercategory"), (i, *kind.split("/")), strict=False))
        for i, kind in enumerate(kinds)
    ]
    return {"images": images, "annotations": annotations, "categories": categories}


def collection(geometries, **members):
    each = [{"type": "Feature", "geometry": g, "properties": None} for g in geometries]
    return {"type": "FeatureCollection", "features": each, **members}


def moved(geometry, move):
    rings = [np.transpose(move(*np.transpose(ring))).tolist() for ring in geometry["coordinates"]]
    return {"type": "Polygon", "coordinates": rings}


def test_a_published_coco_file_gives_the_published_mask(data, tmp_path):
    port = data / "sen2ships/casablanca"
    shutil.copy(port / "casablanca_coco.json", tmp_path)
    shutil.copy(port / "B08.tif", band := tmp_path / "2023-04-26_Sentinel-2_L2A_B08_(Raw).tiff")
    Image.new("RGB", (511, 339)).save(tmp_path / "2023-04-26_SH_Casablanca_True_color.png")
    [pair] = find_pairs([band])
    np.testing.assert_array_equal(pair.truth(), np.asarray(Image.open(port / "mask.png")) > 0)
    shutil.copy(port / "B08.tif", tmp_path / "another_port.tif")
    with pytest.raises(ShipdetError, match=r"another_port\.tif: has no mask beside it"):
        find_pairs([tmp_path / "another_port.tif"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(3))
def test_compressed_runs_are_read_as_pycocotools_writes_them(tmp_path, seed):
    tools = pytest.importorskip("pycocotools.mask")
    mask = toy.scene(ships=40, seed=seed) > 128
    mask[0, 0] = mask[-1, -1] = seed
    runs = tools.encode(np.asfortranarray(mask, np.uint8))
    save(tmp_path / "labels.json", coco([runs | {"counts": runs["counts"].decode()}]))
    [pair] = find_pairs([write(tmp_path / "a.tif", PIXELS)])
    np.testing.assert_array_equal(pair.truth(), mask)
    np.testing.assert_array_equal(pair.truth(slice(40, 90)), mask[40:90])


def test_a_coco_set_of_polygons_as_a_labelling_tool_exports_it(tmp_path):
    (tmp_path / "images/default").mkdir(parents=True)
    for name in "ab":
        Image.fromarray(PIXELS).convert("RGB").save(tmp_path / f"images/default/{name}.png")
    polygons = [[np.ravel(each["coordinates"][0]).tolist()] for each in OUTLINES]
    content = coco(polygons, ["C:\\work\\a.png", "b.png"])
    ships, empty = find_pairs([save(tmp_path / "annotations/instances_default.json", content)])
    np.testing.assert_array_equal(ships.truth(), SHIPS)
    assert not empty.truth().any()
    assert ships.origin != empty.origin


def test_labels_of_a_picture_in_another_projection_under_a_wrong_id(tmp_path):
    """As sen2ships has Qingdao's."""
    content = coco([BOX], ["ndwi.jpg", "rgb.tif"], size=(75, 210), image_id=17)
    save(tmp_path / "port_coco.json", content)
    first, second = find_pairs([write(tmp_path / f"{b}.tif", PIXELS) for b in ("B08", "B11")])
    assert first.misfit(None) is None and first.origin == second.origin
    assert np.argwhere(first.truth(slice(30, 60)))[[0, -1]].tolist() == [[10, 10], [15, 15]]
    [crop] = find_pairs([write(tmp_path / "crop.tif", PIXELS[:100, :100])])
    assert "left out: it is 210 x 75, but its image is 100 x 100" in crop.misfit(None)


def test_only_ships_are_taken_of_several_categories_and_a_speck_keeps_a_pixel(tmp_path):
    speck = [[50.6, 50.6, 50.9, 50.6, 50.9, 50.9]]
    kinds = "tanker/ship", "boat", "buoy/mark"
    save(tmp_path / "labels.json", coco([BOX, speck, [[0, 0, 9, 0, 9, 9]]], kinds=kinds))
    assert find_pairs([write(tmp_path / "a.tif", PIXELS)])[0].truth().sum() == 18 + 1


@pytest.mark.parametrize("grid", GRIDS)
def test_polygons_in_degrees_land_on_their_pixels_however_the_scene_is_located(tmp_path, grid):
    place = open_scene(write(tmp_path / "a.tif", PIXELS, place=GRIDS[grid])).place
    shapes = [moved(each, lambda x, y: place.lonlat(y - 0.5, x - 0.5)) for each in OUTLINES]
    elsewhere = {"type": "Polygon", "coordinates": [[[-70, -30], [-71, -30], [-70, -31]]]}
    labels = save(tmp_path / "a.labels.geojson", collection([*shapes, elsewhere, None]))
    for given in (tmp_path, labels):
        [pair] = find_pairs([given])
        np.testing.assert_array_equal(pair.truth(), SHIPS)
    np.testing.assert_array_equal(pair.truth(slice(33, 77)), SHIPS[33:77])


def test_polygons_in_another_coordinate_system(tmp_path):
    placed = features.shapes(SHIPS.view(np.uint8), SHIPS, transform=UTM["transform"])
    shapes = [warp.transform_geom(UTM["crs"], "EPSG:3857", each) for each, _ in placed]
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}
    save(tmp_path / "a.geojson", collection(shapes, crs=crs))
    [pair] = find_pairs([write(tmp_path / "a.tif", PIXELS)])
    np.testing.assert_array_equal(pair.truth(), SHIPS)


@pytest.mark.parametrize("down", [1, -1])
def test_polygons_in_pixels_on_a_scene_that_is_not_located(tmp_path, down):
    shapes = [moved(each, lambda x, y: (x, down * y)) for each in OUTLINES]
    save(tmp_path / "labels.geojson", collection(shapes))
    [pair] = find_pairs([write(tmp_path / "a.tif", PIXELS, place={})])
    np.testing.assert_array_equal(pair.truth(), SHIPS)


IN_DEGREES = {"type": "Polygon", "coordinates": [[[9, 4], [9.001, 4], [9, 4.001], [9, 4]]]}
NAMED_BY_FILE = {"type": "name", "properties": {"name": "system.prj"}}


@pytest.mark.parametrize(
    ("name", "content", "place", "message"),
    [
        ("a.geojson", collection([IN_DEGREES]), UTM, "none of its shapes lies on"),
        ("a.geojson", collection([IN_DEGREES]), {}, "not in pixels, and .* is not located"),
        ("a.geojson", collection([IN_DEGREES], crs=NAMED_BY_FILE), UTM, "has no EPSG code"),
        ("a.geojson", {"type": "Point", "coordinates": [9, 4]}, UTM, "download Labels"),
        ("a.geojson", {"features": []}, UTM, "not valid GeoJSON: an entry has no 'type'"),
        ("b.geojson", collection([]), UTM, "no scene beside it is named b"),
        ("b.geojson", collection([], scene={"path": "/gone/c.tif"}), UTM, "c.tif is not there"),
        ("c.json", coco([[]], ["a.tif"]), UTM, "only a box"),
        ("c.json", coco([BOX] * 2, ["a.tif"], ["ship", "plane"]), UTM, "of ship, plane, give"),
        ("c.json", coco([{"size": [150, 210], "counts": [1, 10**12]}], ["a.tif"]), UTM, "not fit"),
        ("c.json", coco([BOX], ["b.tif"]), UTM, "its image b.tif is not near it"),
    ],
)
def test_labels_that_cannot_be_used_are_named(tmp_path, name, content, place, message):
    write(tmp_path / "a.tif", PIXELS, place=place)
    with pytest.raises(ShipdetError, match=f"{name}: .*{message}"):
        find_pairs([save(tmp_path / name, content)])[0].truth()


def test_a_runs_own_geojson_is_not_taken_for_labels(tmp_path):
    save(tmp_path / "a.geojson", collection([]))
    save(tmp_path / "a.run.json", {})
    with pytest.raises(ShipdetError, match="has no mask beside it"):
        find_pairs([write(tmp_path / "a.tif", PIXELS)])


def test_a_products_labels_are_drawn_on_the_band_that_is_asked_for(tmp_path):
    product = tmp_path / "LT05_L1TP_194029_20100712_20200823_02_T1"
    finer = UTM | {"transform": Affine(5, 0, 500_000, 0, -5, 4_900_000)}
    write(product / f"{product.name}_B4.TIF", PIXELS)
    write(product / f"{product.name}_B5.TIF", PIXELS.repeat(2, 0).repeat(2, 1), place=finer)
    (product / f"{product.name}_MTL.txt").write_text('SENSOR_ID = "TM"')
    placed = features.shapes(SHIPS.view(np.uint8), SHIPS, transform=UTM["transform"])
    shapes = [warp.transform_geom(UTM["crs"], "EPSG:4326", each) for each, _ in placed]
    save(tmp_path / f"{product.name}.labels.geojson", collection(shapes))
    for band, times in ((None, 1), ("B5", 2)):
        [pair] = find_pairs([product], band=band)
        np.testing.assert_array_equal(pair.truth(), SHIPS.repeat(times, 0).repeat(times, 1))
