"""Ships as a GeoPackage, with a layer of points and a layer of hull outlines."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from shipdet_engine.results.ships import SHIP
from shipdet_engine.results.tables import BLOCK, COLUMNS
from shipdet_engine.scene.georeference import ECCENTRICITY_SQUARED, EQUATOR_RADIUS

LAYERS = {"ships": "Point", "hulls": "Polygon"}
UTC = 100  # as GDAL numbers time zones


def write_geopackage(path: Path, rows: Iterable[list[str]]) -> None:
    """`rows` are those of the CSV. A ship without a place has no point and no hull."""
    rows, block = iter(rows), None
    while block is None or len(block) == BLOCK:
        append, block = block is not None, list(islice(rows, BLOCK))
        cells = np.array(block, object).reshape(-1, len(COLUMNS)).T
        ships = {name: _typed(name, column) for name, column in zip(COLUMNS, cells, strict=True)}
        located = np.isfinite(ships["lon"] + ships["lat"] + ships["length_m"] + ships["width_m"])
        points = shapely.points(ships["lon"], ships["lat"])
        points[~located] = None
        _write_layer(path, "ships", points, ships, append)
        ships = {name: column[located] for name, column in ships.items()}
        _write_layer(path, "hulls", _hulls(ships), ships, append)


def has_our_layers(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(15) != b"SQLite format 3":  # GDAL would open it as whatever it is
            return False
    try:
        return dict(pyogrio.list_layers(path.absolute()).tolist()) == LAYERS
    except DataSourceError:
        return False


def _typed(name: str, column: np.ndarray) -> np.ndarray:
    if name in ("id", "scene"):
        return column
    if name == "time":
        return np.array([text.removesuffix("Z") for text in column], "datetime64[ms]")
    numbers = np.where(column == "", "nan", column).astype(np.float64)
    return numbers if SHIP[name].kind == "f" else numbers.astype(SHIP[name])


def _hulls(ships: dict[str, np.ndarray]) -> np.ndarray:
    """Rectangles of each ship's length and width. One with no heading points north."""
    heading, latitude = (
        np.radians(np.nan_to_num(ships["orientation_deg"])),
        np.radians(ships["lat"]),
    )
    along = np.outer([1, 1, -1, -1], ships["length_m"] / 2)
    across = np.outer([1, -1, -1, 1], ships["width_m"] / 2)
    east = along * np.sin(heading) + across * np.cos(heading)
    north = along * np.cos(heading) - across * np.sin(heading)
    squash = 1 - ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    lon = ships["lon"] + np.degrees(east * squash**0.5 / (EQUATOR_RADIUS * np.cos(latitude)))
    lat = ships["lat"] + np.degrees(
        north * squash**1.5 / (EQUATOR_RADIUS * (1 - ECCENTRICITY_SQUARED))
    )
    return shapely.polygons(np.stack([lon.T, lat.T], axis=-1))


def _write_layer(
    path: Path, layer: str, shapes: np.ndarray, ships: dict[str, np.ndarray], append: bool
) -> None:
    try:
        pyogrio.raw.write(
            str(path.absolute()),
            shapely.to_wkb(shapes),
            list(ships.values()),
            list(ships),
            layer=layer,
            driver="GPKG",
            geometry_type=LAYERS[layer],
            crs="EPSG:4326",
            append=append,
            gdal_tz_offsets={"time": np.full(len(shapes), UTC)},
            # Older GDAL, and so QGIS, warns of the newest version.
            dataset_options={"VERSION": "1.2"},
        )
    except (DataLayerError, DataSourceError) as error:
        raise OSError(str(error)) from None
