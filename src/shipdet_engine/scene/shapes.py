"""Shapes from the files that GIS users have, read only where they are needed."""

import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import shapely
from rasterio import CRS
from shapely.errors import ShapelyError
from shapely.geometry import shape

from shipdet_engine.errors import SceneError
from shipdet_engine.scene.opening import GDAL_ERRORS, gdal_settings
from shipdet_engine.storage import sha256

Box = tuple[float, float, float, float]
# Shapefile, GeoPackage and FlatGeobuf. Other formats can send GDAL to other files and addresses.
FIRST_BYTES = (b"\x00\x00\x27\x0a", b"SQLite format 3\x00", b"fgb\x03fgb\x00", b"fgb\x03fgb\x01")
GEOMETRIES = {"Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon"}
LARGEST_HASHED = 16 << 20
LONLAT = "EPSG:4326"


@dataclass(frozen=True)
class Layer:
    crs: CRS
    read: Callable[[Box], np.ndarray]  # the shapes that may touch a box, both in `crs`


def open_shapes(path: Path) -> list[Layer]:
    with blamed_on(path):
        return _open_shapes(path.absolute(), fingerprint(path))


def fingerprint(path: Path) -> str:
    """Changes with the shapes. For a worldwide file, its size and time stand in for its content."""
    with blamed_on(path):
        stat, system = path.stat(), path.with_suffix(".prj")
        small = stat.st_size <= LARGEST_HASHED
        content = path.read_bytes() if small else f"{stat.st_size} {stat.st_mtime_ns}".encode()
        return sha256(content + (system.read_bytes() if system.is_file() else b""))


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    try:
        with gdal_settings(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as of heights, which are dropped
            yield
    except OSError as error:
        raise SceneError(f"{path}: {error.strerror or error}") from None
    except (
        *(ValueError, LookupError, TypeError, AttributeError, RuntimeError),  # pyogrio's are last
        *(ShapelyError, zipfile.BadZipFile, *GDAL_ERRORS),
    ) as error:
        raise SceneError(
            f"{path}: not a usable Shapefile, GeoPackage or GeoJSON: {error}"
        ) from None


def why_misread(path: Path) -> str | None:
    """pyogrio parses every path as a URL, and would then read or write another file."""
    from pyogrio.util import vsi_path

    if (taken := vsi_path(str(path))) == str(path):
        return None
    return f"GDAL would take its path for {taken}; use one without ! or ;"


def single_parts(shapes: np.ndarray) -> np.ndarray:
    while (shapely.get_type_id(shapes) >= shapely.GeometryType.MULTIPOINT).any():
        shapes = shapely.get_parts(shapes)
    return shapes[shapely.is_geometry(shapes) & ~shapely.is_empty(shapes)]


@lru_cache(maxsize=1)  # an archive's scenes share one coastline
def _open_shapes(path: Path, version: str) -> list[Layer]:
    with path.open("rb") as file:
        start = file.read(100)
    if start.startswith(FIRST_BYTES):
        _check_length(start, path.stat().st_size)
        if cause := why_misread(path):
            raise SceneError(f"{path}: {cause}")
        sources = [str(path)]
    elif start.startswith(b"PK"):
        sources = list(_zipped_shapefiles(path))
    else:
        return [_geojson(path)]
    if not (layers := [layer for source in sources for layer in _layers(source)]):
        raise ValueError("it has no layer of shapes")
    return layers


def _zipped_shapefiles(path: Path) -> Iterator[str]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.lower().endswith(".shp"):
                with archive.open(member) as file:
                    start = file.read(100)
                if start.startswith(FIRST_BYTES[0]):
                    _check_length(start, member.file_size)
                    yield f"/vsizip/{{{path}}}/{member.filename}"


def _check_length(start: bytes, size: int) -> None:
    """GDAL reads the missing end of a Shapefile as features with no shape."""
    if start.startswith(FIRST_BYTES[0]) and size < 2 * int.from_bytes(start[24:28], "big"):
        raise ValueError("it is truncated")


def _layers(source: str) -> Iterator[Layer]:
    import pyogrio.raw

    def read(layer: str, box: Box) -> np.ndarray:
        found = pyogrio.raw.read(source, layer=layer, columns=[], bbox=box, force_2d=True)
        return shapely.from_wkb(found[2], on_invalid="fix")

    for layer, kind in pyogrio.list_layers(source):
        if kind:
            info = pyogrio.read_info(source, layer=layer)
            crs = CRS.from_user_input(info["crs"]) if info["crs"] else None
            yield Layer(_checked(crs, info["total_bounds"]), partial(read, layer))


def _geojson(path: Path) -> Layer:
    """It has no index, so it is read once and kept. GDAL would fetch a `crs` that is a link."""
    found = []

    def collect(node: dict) -> dict | None:
        if "coordinates" in node and node.get("type") in GEOMETRIES:
            found.append(shapely.force_2d(shape(node)))
            return {"type": node["type"], "crs": node.get("crs")}
        return node

    content = json.loads(path.read_bytes(), object_hook=collect)
    if not found and content["type"] not in ("FeatureCollection", "Feature", "GeometryCollection"):
        raise ValueError(f"its type is {content['type']}")
    crs = None
    if named := content.get("crs"):
        name = named["properties"].get("name", "")
        code = re.search(r".*(EPSG|ESRI|OGC)\W.*?(\w+)$", name, re.IGNORECASE)
        if not code:
            raise ValueError(f"its crs is {json.dumps(named)}")
        crs = CRS.from_user_input(f"{code[1]}:{code[2]}".upper())
    parts = single_parts(np.array(found, object))
    tree = shapely.STRtree(parts)
    bounds = shapely.total_bounds(parts) if len(parts) else None
    return Layer(_checked(crs, bounds), lambda box: parts[tree.query(shapely.box(*box))])


def _checked(crs: CRS | None, bounds: Box | None) -> CRS:
    """A file that names no coordinate system is taken to be in degrees, if it can be."""
    if crs and crs.is_projected:
        return crs
    if bounds is not None and (np.abs(bounds) > [361, 91, 361, 91]).any():
        raise ValueError("its coordinates are not degrees, and it names no map projection")
    return crs if crs and crs.is_geographic else CRS.from_user_input(LONLAT)
