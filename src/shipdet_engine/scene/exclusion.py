"""The excluded shapes near one scene, on a plane that touches the Earth at the scene's centre.

There, distances are metres, and neither the antimeridian nor a pole is special.
"""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio import CRS, warp

from shipdet_engine.scene.georeference import WGS84, Georeference
from shipdet_engine.scene.opening import GDAL_ERRORS, gdal_settings
from shipdet_engine.scene.shapes import Box, Layer, blamed_on, open_shapes, single_parts

POINT_RADIUS_M = 100  # a platform given as a point, or a pier given as a line, has this reach
MARGIN = 128  # pixels of land kept beyond the scene, so that its edge is not taken for a coast
PIECES = 256  # of an edge as long as the scene, which is straight only on its own map


class Exclusion:
    """`shore` widens every shape by that many metres."""

    def __init__(
        self, place: Georeference, shape: tuple[int, int], path: Path, shore: float
    ) -> None:
        self._place, self._shore = place, shore
        self._pixel = max(place.pixel_size() or (0.0,))
        rows, cols = np.mgrid[:1:17j, :1:17j].reshape(2, -1) * np.array(shape)[:, None] - 0.5
        lon, lat = place.lonlat(rows, cols)
        centre = len(lon) // 2
        self._plane = CRS.from_dict(
            proj="stere", lon_0=lon[centre], lat_0=lat[centre], datum="WGS84"
        )
        xy = self._on_plane(lon, lat)
        low, high = np.nanmin(xy, axis=0), np.nanmax(xy, axis=0)
        margin = shore + POINT_RADIUS_M + MARGIN * self._pixel
        near = *(low - margin), *(high + margin)
        with blamed_on(path):
            found = [part for layer in open_shapes(path) for part in self._read(layer, near)]
        self._shapes = np.array(found, object)
        self._cores: dict[float, Any] = {}
        self._filled = shapely.get_dimensions(self._shapes) == 2

    def covers(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        covered = np.zeros(len(lon), bool)
        if len(lon) and len(self._shapes):
            ships = shapely.STRtree(shapely.points(self._on_plane(lon, lat)))
            reach = self._shore + POINT_RADIUS_M * ~self._filled
            covered[ships.query(self._shapes, "dwithin", reach)[1]] = True
        return covered

    def covers_all(self, lon: np.ndarray, lat: np.ndarray) -> bool:
        """Of the outline through these points. In doubt, it says no."""
        outline = self._on_plane(lon, lat)
        return np.isfinite(outline).all() and self._inner.covers(shapely.Polygon(outline))

    def covers_round(self, rows: np.ndarray, cols: np.ndarray, pixels: float) -> np.ndarray:
        """Which points of this lattice have everything covered for that many pixels round them."""
        if pixels not in self._cores:
            self._cores[pixels] = self._inner.buffer(-1.1 * pixels * self._pixel)
            shapely.prepare(self._cores[pixels])
        core, covered = self._cores[pixels], np.zeros((len(rows), len(cols)), bool)
        corners = self._on_plane(*self._place.lonlat(rows[[0, 0, -1, -1]], cols[[0, -1, -1, 0]]))
        if np.isfinite(corners).all() and core.intersects(shapely.Polygon(corners)):
            xy = self._on_plane(
                *self._place.lonlat(rows.repeat(len(cols)), np.tile(cols, len(rows)))
            )
            covered = shapely.contains_xy(core, *xy.T).reshape(covered.shape)
        return covered

    @cached_property
    def _inner(self) -> Any:
        """A simpler shape that lies within what is excluded, and is quick to widen and to test."""
        slack, land = self._pixel, shapely.union_all(self._shapes[self._filled])
        inner = land.simplify(slack).buffer(0.98 * self._shore - 2 * slack)
        shapely.prepare(inner)
        return inner

    def _read(self, layer: Layer, near: Box) -> Iterator[Any]:
        def onto_plane(xy: np.ndarray) -> np.ndarray:
            return np.column_stack(warp.transform(layer.crs, self._plane, *xy.T))

        for box in self._boxes(layer.crs, near):
            whole = single_parts(layer.read(box))
            for dimension in (0, 1, 2):
                parts = whole[shapely.get_dimensions(whole) == dimension]
                parts = _of_dimension(shapely.make_valid(parts), dimension)
                parts = _of_dimension(shapely.clip_by_rect(parts, *box), dimension)
                if len(parts):
                    parts = shapely.segmentize(parts, (box[3] - box[1]) / PIECES)
                    parts = shapely.make_valid(shapely.transform(parts, onto_plane))
                    yield from _of_dimension(parts, dimension)

    def _boxes(self, crs: CRS, near: Box) -> Iterator[Box]:
        """That part of the plane on a file's own map, cut at the antimeridian."""
        west, south, east, north = warp.transform_bounds(self._plane, WGS84, *near)
        for left, right in [(west, east)] if west < east else [(west, 180), (-180, east)]:
            try:
                box = np.array(warp.transform_bounds(WGS84, crs, left, south, right, north))
            except GDAL_ERRORS:  # the map does not reach this far
                continue
            if crs.is_geographic:  # some files count to 360, or run on past the antimeridian
                box[2] += 360 * (box[2] < box[0])
            for turn in (-360, 0, 360) if crs.is_geographic else (0,):
                if np.isfinite(box).all():
                    yield box[0] + turn, box[1], box[2] + turn, box[3]

    def _on_plane(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        xy, placed = np.full((len(lon), 2), np.nan), np.isfinite(lon)
        if placed.any():
            with gdal_settings():
                xy[placed] = np.transpose(
                    warp.transform(WGS84, self._plane, lon[placed], lat[placed])
                )
        return xy


def _of_dimension(shapes: np.ndarray, dimension: int) -> np.ndarray:
    """Mending or cutting a polygon can leave lines, which must not be taken for piers."""
    parts = single_parts(shapes)
    return parts[shapely.get_dimensions(parts) == dimension]
