"""The part of the Earth where ships are wanted: inside a box, and outside excluded shapes."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.errors import ShapelyError
from shapely.geometry import shape

from shipdet_engine.errors import SceneError
from shipdet_engine.scene.georeference import Georeference

POINT_RADIUS_M = 100  # a platform given as a point, or a pier given as a line, has this reach
METRES_PER_DEGREE = 111_320
LONLAT_NAMES = ("CRS84", "4326")


class Area:
    def __init__(
        self, place: Georeference, bbox: tuple[float, ...] | None, exclude: Path | None
    ) -> None:
        self._place = place
        self._box = self._excluded = None
        if bbox:
            west, south, east, north = bbox
            sides = [(west, east)] if west < east else [(west, 180), (-180, east)]
            self._box = shapely.union_all([shapely.box(a, south, b, north) for a, b in sides])
        if exclude:
            self._excluded = read_shapes(exclude)

    def keeps(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        kept = np.ones(len(lon), bool)
        if self._box is not None:
            kept &= shapely.intersects_xy(self._box, lon, lat)
        if self._excluded is not None:
            kept[self._excluded.query(shapely.points(lon, lat), "intersects")[0]] = False
        return kept

    def may_keep(self, top: float, bottom: float, left: float, right: float) -> bool:
        """False only where no point of that pixel rectangle is kept."""
        outline = shapely.segmentize(shapely.box(left, top, right, bottom), (right - left) / 16)
        cols, rows = shapely.get_coordinates(outline).T
        lon, lat = self._place.lonlat(rows, cols)
        if not np.ptp(lon) < 180:  # over the antimeridian, round a pole, or off the Earth
            return True
        footprint = shapely.make_valid(shapely.Polygon(np.column_stack([lon, lat])))
        if self._box is not None:
            footprint = footprint.intersection(self._box)
        if self._excluded is not None and not footprint.is_empty:
            for near in self._excluded.geometries[self._excluded.query(footprint)]:
                footprint = footprint.difference(near)
        return not footprint.is_empty


def read_shapes(path: Path) -> shapely.STRtree:
    try:
        return _read_shapes(path, path.stat().st_mtime_ns)
    except OSError as error:
        raise SceneError(f"{path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, ShapelyError) as error:
        raise SceneError(f"{path}: not GeoJSON in longitude and latitude: {error}") from None


@lru_cache(maxsize=1)  # an archive's scenes share one coastline
def _read_shapes(path: Path, modified: int) -> shapely.STRtree:
    content = json.loads(path.read_bytes())
    system = json.dumps(content.get("crs"))
    if content.get("crs") and not any(name in system for name in LONLAT_NAMES):
        raise ValueError(f"its crs is {system}")
    features = content["features"] if content["type"] == "FeatureCollection" else [content]
    geometries = [each["geometry"] if each["type"] == "Feature" else each for each in features]
    parts = np.array([shape(geometry) for geometry in geometries if geometry], object)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts = shapely.get_parts(parts)
    parts = parts[~shapely.is_empty(parts)]
    if (np.abs(shapely.get_coordinates(parts)) > [360, 90]).any():
        raise ValueError("it has coordinates beyond 360 or 90 degrees")
    shapes = [_with_area(part) for part in parts]
    # Some files count longitude to 360, or run on past the antimeridian.
    turned = [
        shapely.transform(each, lambda xy, turn=turn: xy + np.array([turn, 0]))
        for each in shapes
        for turn, beyond in ((-360, each.bounds[2] > 180), (360, each.bounds[0] < -180))
        if beyond
    ]
    return shapely.STRtree(shapes + turned)


def _with_area(part: Any) -> Any:
    if part.geom_type == "Polygon":
        return shapely.make_valid(part)
    squeeze = np.array([np.cos(np.radians(part.centroid.y)), 1])
    round_part = shapely.transform(part, lambda xy: xy * squeeze)
    return shapely.transform(
        round_part.buffer(POINT_RADIUS_M / METRES_PER_DEGREE), lambda xy: xy / squeeze
    )
