"""Labels as GeoJSON polygons: drawn in a GIS, or downloaded from a reviewed report."""

import re
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio import CRS, warp
from shapely.geometry import shape

from shipdet_engine.data.labels import (
    REJECTED,
    SHIP,
    UNDECIDED,
    drawn,
    read_as,
    read_json,
    version_of,
)
from shipdet_engine.errors import SceneError
from shipdet_engine.scene.georeference import EQUATOR_RADIUS, WGS84, Georeference
from shipdet_engine.scene.scene import open_scene

REVIEWS = {"kept": SHIP, "": SHIP, "rejected": REJECTED, "undecided": UNDECIDED}
NEWTON_STEPS, CLOSE_ENOUGH = 10, 1e-3  # pixels


def scene_named_in(path: Path) -> str:
    """A report's download says which scene it labels."""
    with read_as("GeoJSON", path):
        return str(read_json(path).get("scene", {}).get("path") or "")


class Polygons:
    def __init__(
        self, path: Path, image: Path, band: int | str | None, version: tuple[int, int]
    ) -> None:
        with closing(open_scene(image, band)) as scene:
            self.shape = scene.source.shape
            self._place = None if scene.not_located else scene.place
        content = read_json(path)
        shapes, classes = _shapes_in(path, content)
        if self._place:
            shapes = self._onto_pixels(shapely.transform(shapes, _to_lonlat(content)))
        elif (shapely.get_coordinates(shapes)[:, 1] <= 0).all():  # a GIS counts rows downwards
            shapes = shapely.transform(shapes, lambda xy: xy * [1, -1])
        on_scene = shapely.intersects(shapes, shapely.box(0, 0, *self.shape[::-1]))
        if not self._place and len(shapes) and shapely.area(shapes).max() < 0.01:
            raise SceneError(f"{path}: its shapes are not in pixels, and {image} is not located")
        if len(shapes) and not on_scene.any():
            raise SceneError(f"{path}: none of its shapes lies on {image}")
        self._shapes = list(zip(shapes[on_scene], classes[on_scene].tolist(), strict=True))

    def classes(self, top: int, bottom: int) -> np.ndarray:
        return drawn(self._shapes, top, bottom, self.shape[1])

    def _onto_pixels(self, shapes: np.ndarray) -> np.ndarray:
        """Shapes far from the scene become None."""
        assert self._place
        lonlat, owners = shapely.get_coordinates(shapes, return_index=True)
        pixels = _pixels_at(self._place, self.shape, *lonlat.T)
        moved = shapely.set_coordinates(shapes.copy(), np.nan_to_num(pixels[:, ::-1]) + 0.5)
        moved[owners[np.isnan(pixels).any(axis=1)]] = None
        return moved


def read_polygons(path: Path, image: Path, band: int | str | None) -> Polygons:
    with read_as("GeoJSON", path):
        return _cached(path, image, band, version_of(path))


_cached = lru_cache(maxsize=16)(Polygons)


def _shapes_in(path: Path, content: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    features = content["features"] if content["type"] == "FeatureCollection" else [content]
    shapes, classes = [], []
    for feature in features:
        geometry = feature["geometry"] if feature["type"] == "Feature" else feature
        review = str((feature.get("properties") or {}).get("review") or "").strip().lower()
        if review not in REVIEWS:
            raise SceneError(f'{path}: a review is "{review}", not kept, rejected or undecided')
        if geometry and geometry["type"] not in ("Polygon", "MultiPolygon"):
            hint = "; from a report, download Labels" * (geometry["type"] == "Point")
            raise SceneError(f"{path}: holds a {geometry['type']}, and ships need polygons{hint}")
        if geometry:
            shapes.append(shapely.force_2d(shape(geometry)))
            classes.append(REVIEWS[review])
    return np.array(shapes, object), np.array(classes)


def _to_lonlat(content: dict[str, Any]) -> Any:
    """Only an EPSG code is taken: GDAL would follow any other name to a file or an address."""
    name = content["crs"]["properties"]["name"] if content.get("crs") else "CRS84"
    if name.endswith("CRS84"):
        return lambda xy: xy
    if not (code := re.search(r"EPSG\D.*?(\d+)$", name, re.IGNORECASE)):
        raise ValueError(f"its coordinate system {name} has no EPSG code")
    return lambda xy: np.transpose(warp.transform(CRS.from_epsg(int(code[1])), WGS84, *xy.T))


def _pixels_at(
    place: Georeference, shape: tuple[int, int], lon: np.ndarray, lat: np.ndarray
) -> np.ndarray:
    """Rows and columns, or NaN far outside. Newton's method undoes grids, GCPs and RPCs alike."""
    size = np.array(shape, float)
    pixels, step = np.tile(size / 2, (len(lon), 1)), np.zeros((len(lon), 2))
    for _ in range(NEWTON_STEPS if len(lon) else 0):
        lon_now, lat_now = place.lonlat(*pixels.T)
        east = ((lon - lon_now + 180) % 360 - 180) * np.cos(np.radians(lat_now))
        metres = EQUATOR_RADIUS * np.radians(np.column_stack([east, lat - lat_now]))
        step = np.linalg.solve(place.metres_per_pixel(*pixels.T), metres[..., None])[..., 0]
        pixels = np.nan_to_num(pixels + step).clip(-size / 4 - 64, 1.25 * size + 64)
        if np.abs(step).max() < CLOSE_ENOUGH:
            break
    return np.where(np.abs(step).max(axis=1, keepdims=True) < CLOSE_ENOUGH, pixels, np.nan)
