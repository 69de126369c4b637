"""Rasters and places for tests, and the command line in this process."""

import csv
import warnings

import numpy as np
import rasterio
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from shipdet_engine.cli.main import main

UTM = {"crs": "EPSG:32632", "transform": Affine(10, 0, 500_000, 0, -10, 4_900_000)}


def turned(degrees, x, y):
    cos, sin = 10 * np.cos(np.radians(degrees)), 10 * np.sin(np.radians(degrees))
    return Affine(cos, -sin, x, -sin, -cos, y)


def control_points(west):
    places = [(row, col) for row in (0, 70, 150) for col in (0, 100, 210)]
    return [
        GroundControlPoint(
            r, c, (west + c * 1e-4 + r * 1e-5 + c * c * 1e-8 + 180) % 360 - 180, 40 - r * 1e-4
        )
        for r, c in places
    ]


def terms(**values):
    return [values.get(f"t{i}", 0.0) for i in range(20)]


RPCS = RPC(
    *(0, 500, 40, 0.01, terms(t0=1), terms(t1=0.1, t2=-1, t8=0.02), 75, 75),
    *(9, 0.01, terms(t0=1), terms(t1=1, t2=0.1, t7=0.03), 105, 105),
)
GRIDS = {
    "north-up": UTM,
    "rotated": {"crs": "EPSG:32632", "transform": turned(33, 400_000, 4_900_000)},
    "south-up": {"crs": "EPSG:32632", "transform": Affine(10, 0, 400_000, 0, 10, 4_900_000)},
    "northing first": {"crs": "EPSG:3035", "transform": turned(0, 4_321_000, 3_210_000)},
    "degrees": {"crs": "EPSG:4326", "transform": Affine(1e-4, 0, 9, 0, -1e-4, 60)},
    "degrees past 180": {"crs": "EPSG:4326", "transform": Affine(1e-4, 0, 179.99, 0, -1e-4, 60)},
    "antimeridian": {"crs": "EPSG:32660", "transform": turned(0, 833_000, 10_000)},
    "control points": {"crs": "EPSG:4326", "gcps": control_points(9)},
    "control points on the antimeridian": {"crs": "EPSG:4326", "gcps": control_points(179.99)},
    "RPCs": {"rpcs": RPCS},
}


def write(path, pixels, driver="GTiff", edit=None, place=UTM, **options):
    bands = pixels[None] if pixels.ndim == 2 else pixels
    count, height, width = bands.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(
            path, "w", driver, width, height, count, dtype=bands.dtype, **place, **options
        ) as file:
            file.write(bands)
            if edit:
                edit(file)
    return path


def vrt(path, source, shape, kind="Byte"):
    path.write_text(
        f'<VRTDataset rasterXSize="{shape[1]}" rasterYSize="{shape[0]}">'
        f'<VRTRasterBand dataType="{kind}" band="1"><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename><SourceBand>1</SourceBand>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    return path


def bar(shape, centre, length, width, degrees):
    """A bright bar, turned clockwise from up."""
    rows, cols = np.indices(shape) - np.array(centre)[:, None, None]
    sin, cos = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    inside = (abs(cols * sin - rows * cos) < length / 2) & (
        abs(cols * cos + rows * sin) < width / 2
    )
    return np.where(inside, 220, 20).astype(np.uint8)


def infer(engine, *arguments):
    return main(["infer", "--engine", str(engine), *map(str, arguments)])


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
