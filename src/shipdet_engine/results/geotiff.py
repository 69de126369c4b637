"""Writes one-band GeoTIFFs, a few rows at a time."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile
from rasterio.windows import Window

from shipdet_engine.engine.assembly import LogitSink
from shipdet_engine.scene.georeference import GDAL_ERRORS
from shipdet_engine.scene.opening import first_cause, gdal_settings

LAYOUT = {"compress": "deflate", "zlevel": 1, "blockysize": 16, "bigtiff": "if_safer"}


@contextmanager
def geotiff_writer(
    path: Path, shape: tuple[int, int], dtype: Any, profile: dict[str, Any]
) -> Iterator[LogitSink]:
    """Yields a function that takes a first row's index and those rows' pixels."""
    try:
        with gdal_settings():
            with _create(path.absolute(), shape, dtype, profile) as dataset:
                yield lambda top, rows: dataset.write(
                    rows, 1, window=Window(0, top, shape[1], len(rows))
                )
            _read_back(path)
    except GDAL_ERRORS as error:
        raise OSError(f"{path.name} failed, as on a full disk: {first_cause(error)}") from None


def write_geotiff(path: Path, pixels: np.ndarray, profile: dict[str, Any]) -> None:
    with gdal_settings(), MemoryFile() as memory:
        with _create(memory.name, pixels.shape, pixels.dtype, profile) as dataset:
            dataset.write(pixels, 1)
        path.write_bytes(memory.getbuffer())


def _create(name: Path | str, shape: tuple[int, ...], dtype: Any, profile: dict[str, Any]) -> Any:
    return _quietly_open(
        name, "w", "GTiff", shape[1], shape[0], 1, dtype=dtype, **LAYOUT, **profile
    )


def _quietly_open(*arguments: Any, **options: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        return rasterio.open(*arguments, **options)


def _read_back(path: Path) -> None:
    """rasterio does not report a disk that fills while it flushes and closes."""
    with _quietly_open(path.absolute()) as dataset:
        for (row, col), window in dataset.block_windows(1):
            dataset.block_size(1, row, col)  # raises for a block that was never written
            dataset.read(1, window=window)
