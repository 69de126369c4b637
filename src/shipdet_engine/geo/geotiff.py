"""Writes one-band GeoTIFFs, a few rows at a time."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from shipdet_engine.engine.logit_rows import LogitSink
from shipdet_engine.geo.georeference import GDAL_ERRORS
from shipdet_engine.geo.opening import first_cause, gdal_settings, open_dataset


@contextmanager
def geotiff_writer(
    path: Path, shape: tuple[int, int], dtype: Any, profile: dict[str, Any]
) -> Iterator[LogitSink]:
    """Yields a function that takes a first row's index and those rows' pixels."""
    height, width = shape
    layout = {"compress": "deflate", "zlevel": 1, "blockysize": 16, "bigtiff": "if_safer"}
    try:
        with gdal_settings():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", NotGeoreferencedWarning)
                dataset = rasterio.open(
                    path.absolute(),
                    "w",
                    "GTiff",
                    width,
                    height,
                    1,
                    dtype=dtype,
                    **layout,
                    **profile,
                )
            with dataset:
                yield lambda top, rows: dataset.write(
                    rows, 1, window=Window(0, top, width, len(rows))
                )
            _read_back(path)
    except GDAL_ERRORS as error:
        raise OSError(f"cannot write {path.name}: {first_cause(error)}") from None


def write_geotiff(path: Path, pixels: np.ndarray, profile: dict[str, Any]) -> None:
    with geotiff_writer(path, (pixels.shape[0], pixels.shape[1]), pixels.dtype, profile) as write:
        write(0, pixels)


def _read_back(path: Path) -> None:
    """rasterio does not report a disk that fills while it flushes and closes."""
    with open_dataset(path) as dataset:
        for (row, col), window in dataset.block_windows(1):
            dataset.block_size(1, row, col)  # raises for a block that was never written
            dataset.read(1, window=window)
