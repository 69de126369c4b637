"""From pixels to longitude and latitude, and to metres on the ground."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from rasterio import CRS, Affine, warp
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer

from shipdet_engine.errors import SettingsError
from shipdet_engine.scene.opening import GDAL_ERRORS, gdal_settings

WGS84 = "EPSG:4326"
EQUATOR_RADIUS, ECCENTRICITY_SQUARED = 6378137.0, 0.00669437999014
POINTS_PER_CALL = 100_000  # rasterio returns lists


class Georeference:
    """By the file's grid, else its control points, else its RPCs at height zero.

    Rows and columns are array indices: the first pixel's centre is 0, 0.
    """

    def __init__(self, dataset: Any) -> None:
        gcps, gcp_crs = dataset.gcps
        grid = None if dataset.transform.is_identity else dataset.transform
        self._crs = dataset.crs or (grid and _crs_beside(Path(dataset.name)))
        self._grid = self._gcps = self._rpcs = None
        self.missing: str | None = None
        if grid and self._crs:
            self.method, self._grid = "grid", grid
        elif gcps and gcp_crs:
            self.method, self._crs, self._gcps = (
                "control points",
                gcp_crs,
                _unwrapped(gcps, gcp_crs),
            )
        elif rpcs := _complete_rpcs(dataset):
            self.method, self._crs, self._rpcs = "RPCs", WGS84, rpcs
        else:
            self.method, self._grid = "none", grid
            self.missing = "no coordinate system" if grid or gcps else "no georeferencing"
            return

        self._centre = np.array([dataset.height - 1]) / 2, np.array([dataset.width - 1]) / 2
        rows, cols = np.mgrid[:1:3j, :1:3j].reshape(2, -1) * np.array(dataset.shape)[:, None]
        if np.isnan(self.lonlat(rows, cols)[0]).all():
            self.missing = "its coordinates are not on Earth"

    @classmethod
    def of_grid(cls, transform: Any, crs: Any, shape: tuple[int, int]) -> "Georeference":
        """For pixels that come from no file. `transform` is an `Affine`, as rasterio gives it."""
        if not isinstance(transform, Affine):  # six numbers may be in GDAL's order or rasterio's
            raise SettingsError("transform: must be an Affine, such as Affine.from_gdal(...)")
        if transform.is_degenerate or not np.isfinite(transform[:6]).all():
            raise SettingsError(f"transform {transform[:6]}: gives pixels no size")
        try:
            with gdal_settings():
                system = CRS.from_user_input(crs)
        except (ValueError, TypeError, *GDAL_ERRORS):
            raise SettingsError(
                f"crs {crs!r}: must be a coordinate system, as EPSG:32632"
            ) from None
        size = {"shape": shape, "height": shape[0], "width": shape[1]}
        return cls(
            SimpleNamespace(transform=transform, crs=system, gcps=([], None), rpcs=None, **size)
        )

    def profile(self, top: int = 0, left: int = 0) -> dict[str, Any]:
        """What places a new raster whose first pixel is this scene's (`top`, `left`)."""
        if self._gcps:
            moved = [
                GroundControlPoint(p.row - top, p.col - left, p.x, p.y, p.z) for p in self._gcps
            ]
            return {"crs": self._crs, "gcps": moved}
        if self._rpcs:
            offsets = {
                "line_off": self._rpcs.line_off - top,
                "samp_off": self._rpcs.samp_off - left,
            }
            return {"rpcs": RPC(**self._rpcs.to_dict() | offsets)}
        if self._grid:
            (a, b, _, d, e, _), (x, y) = self._grid[:6], self._on_grid(top, left)
            return {"crs": self._crs, "transform": Affine(a, b, x, d, e, y)}
        return {}

    def lonlat(self, rows: np.ndarray, cols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """NaN where a pixel has no place on Earth."""
        points = np.full((2, len(rows)), np.nan)
        if self.missing is None:
            with gdal_settings():
                for start in range(0, len(rows), POINTS_PER_CALL):
                    part = slice(start, start + POINTS_PER_CALL)
                    points[:, part] = self._project(rows[part] + 0.5, cols[part] + 0.5)
        points[:, ~(np.isfinite(points[0]) & (np.abs(points[1]) <= 90))] = np.nan
        lon, lat = points
        return np.where(np.abs(lon) > 180, (lon + 180) % 360 - 180, lon), lat

    def metres_per_pixel(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """A 2 x 2 matrix for each point: metres (east, north) for a step of one (row, column)."""
        lon, lat = np.radians(self.lonlat(rows, cols))
        east = np.array([-np.sin(lon), np.cos(lon), np.zeros_like(lon)])
        north = np.array([-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)])
        # Differences are taken in space, where neither the antimeridian nor a pole is special.
        steps = [
            _in_space(*self.lonlat(rows + down, cols + across))
            - _in_space(*self.lonlat(rows - down, cols - across))
            for down, across in ((0.5, 0), (0, 0.5))
        ]
        return np.einsum("axn,bxn->nab", np.array([east, north]), np.array(steps))

    def pixel_size(self) -> tuple[float, float] | None:
        """Metres from row to row and from column to column, at the scene's centre."""
        if self.missing:
            return None
        down, across = np.linalg.norm(self.metres_per_pixel(*self._centre)[0], axis=0).tolist()
        return (down, across) if down > 0 and across > 0 else None

    def _on_grid(self, down: Any, across: Any) -> tuple[Any, Any]:
        assert self._grid
        a, b, c, d, e, f = self._grid[:6]
        return a * across + b * down + c, d * across + e * down + f

    def _project(self, down: np.ndarray, across: np.ndarray) -> np.ndarray:
        try:
            if self._gcps:
                with GCPTransformer(self._gcps) as transformer:
                    x, y = transformer.xy(down, across, offset="ul")
            elif self._rpcs:
                # GDAL's inversion stops at a tenth of a pixel unless told otherwise.
                with RPCTransformer(self._rpcs, RPC_PIXEL_ERROR_THRESHOLD=1e-4) as transformer:
                    x, y = transformer.xy(down, across, offset="ul")
            else:
                x, y = self._on_grid(down, across)
            return np.array(warp.transform(self._crs, WGS84, x, y))
        except GDAL_ERRORS:
            if len(down) == 1:
                return np.full((2, 1), np.nan)
            # One point off the projection's edge fails the whole call.
            return np.hstack([self._project(down[[i]], across[[i]]) for i in range(len(down))])


def _complete_rpcs(dataset: Any) -> RPC | None:
    try:
        return dataset.rpcs
    except (KeyError, ValueError):
        return None


def _unwrapped(gcps: list[GroundControlPoint], crs: CRS) -> list[GroundControlPoint]:
    """No polynomial fits longitudes that jump by 360 at the antimeridian."""
    lon = np.array([point.x for point in gcps])
    if not (crs.is_geographic and np.ptp(lon % 360) < 180 < np.ptp(lon)):
        return gcps
    return [GroundControlPoint(p.row, p.col, p.x % 360, p.y, p.z) for p in gcps]


def _crs_beside(path: Path) -> CRS | None:
    """ArcGIS saves a world file's system in a .prj file, which GDAL does not read for images."""
    try:
        return CRS.from_wkt(path.with_suffix(".prj").read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return None


def _in_space(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    lon, lat = np.radians(lon), np.radians(lat)
    radius = EQUATOR_RADIUS / np.sqrt(1 - ECCENTRICITY_SQUARED * np.sin(lat) ** 2)
    height = (1 - ECCENTRICITY_SQUARED) * np.sin(lat)
    return radius * np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), height])
