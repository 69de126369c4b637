"""Opens a raster so that GDAL reads local pixels, and goes nowhere that a file's content says."""

import os
import warnings
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.session import DummySession

from shipdet_engine.errors import SceneError
from shipdet_engine.kernels.device import core_count

# Formats that GDAL tells by their first bytes, and that name no other file or address.
PLAIN_DRIVERS = ["GTiff", "JP2OpenJPEG", "PNG", "JPEG", "BMP"]
GDAL_ERRORS = (CPLE_BaseError, RasterioError)
DEEPEST_VRT = 8
LARGEST_BLOCK = 4 << 30


def gdal_settings(**changes: Any) -> rasterio.Env:
    settings = {
        "GDAL_CACHEMAX": 64 << 20,  # the default is 5% of the machine, and each block is read once
        "GDAL_NUM_THREADS": str(core_count()),
        "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # else a truncated JPEG ends in grey
        "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # that path does not notice truncation
        "GDAL_DISABLE_READDIR_ON_OPEN": False,  # often set for URLs, but it hides world files
        "GDAL_VRT_ENABLE_PYTHON": False,
        "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    }
    # Any other session would have boto3 look for credentials.
    return rasterio.Env(session=DummySession(), **settings | changes)


def first_cause(error: BaseException) -> str:
    """rasterio says only that a read failed; the reason is at the end of the chain."""
    while error.__cause__:
        error = error.__cause__
    return str(error)


def open_dataset(path: Path, files: list[Path], depth: int = 0) -> DatasetReader:
    """Call within `gdal_settings`. Only a file named .vrt may point at other files.

    Every file that the pixels or their place depend on is added to `files`.
    """
    if not path.is_file():
        raise SceneError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    if path.stat().st_size == 0:
        raise SceneError(f"{path}: the file is empty")
    if path.suffix.lower() == ".vrt":
        _check_vrt(path, files, depth)
        drivers = ["VRT"]
    else:
        # ENVI pixels can begin with any bytes, so as a VRT's source they could pass for anything.
        drivers = PLAIN_DRIVERS + ["ENVI"] * (depth == 0)
    # GDAL opens mask and overview files with any driver, even just to list them.
    sidecars = {f"{path.name}.{kind}".lower() for kind in ("msk", "ovr")}
    for name in os.listdir(path.parent):  # noqa: PTH208 - an archive's folder is large
        if name.lower() in sidecars:
            _check_linked(path, "sidecar", path.with_name(name), files, depth)
    try:
        dataset = _open(path.absolute(), drivers, str(path))
    except (RasterioError, UnicodeError) as error:
        cause = first_cause(error)
        if "not recognized" in cause:
            cause = "not a TIFF, JPEG 2000, PNG, JPEG, BMP, ENVI or .npy file, nor a VRT named .vrt"
        raise SceneError(f"{path}: {cause}") from None
    files += map(Path, dataset.files)
    return dataset


def open_alone(gdal_name: str, name: str) -> DatasetReader:
    """A file at a URL or in an archive, with no sidecars. `name` is for messages."""
    with rasterio.Env(session=DummySession(), GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
        return _open(gdal_name, PLAIN_DRIVERS, name)


def _check_linked(path: Path, role: str, linked: Path, files: list[Path], depth: int) -> None:
    try:
        open_dataset(linked, files, depth + 1).close()
    except SceneError as error:
        raise SceneError(f"{path}: its {role} {error}") from None


def _open(path: Any, drivers: list[str], name: str) -> DatasetReader:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        # Threads add a quarter to a TIFF's decoding, and two cores have none to spare for that.
        options = {"@NUM_THREADS": "1"} if core_count() <= 2 else {}
        dataset = DatasetReader(path, driver=drivers, **options)
    try:
        _check_header(name, dataset)
    except SceneError:
        dataset.close()
        raise
    return dataset


def _check_header(path: str, dataset: DatasetReader) -> None:
    if not dataset.count:
        raise SceneError(f"{path}: holds no bands")
    if "complex" in dataset.dtypes[0]:
        raise SceneError(f"{path}: its pixels are complex, not real numbers")
    pixel_bytes = dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    rows, cols = dataset.block_shapes[0]
    if rows * cols * pixel_bytes > LARGEST_BLOCK:
        limit = f"past the limit of {LARGEST_BLOCK >> 30} GiB"
        raise SceneError(f"{path}: it is stored in blocks of {cols} x {rows} pixels, {limit}")
    if dataset.tags(ns="OVERVIEWS"):
        raise SceneError(f"{path}: names another file as its overviews")
    if (
        dataset.driver == "ENVI"
        and (header := dataset.tags(ns="ENVI")).get("file_compression") != "1"
    ):
        # GDAL reads the missing end of an ENVI file as zeros.
        needed = (
            int(float(header.get("header_offset", 0)))
            + dataset.height * dataset.width * pixel_bytes
        )
        if (size := Path(path).stat().st_size) < needed:
            raise SceneError(f"{path}: truncated: it has {size} of {needed} bytes")


def _check_vrt(path: Path, files: list[Path], depth: int) -> None:
    """Every source must be a local raster that would be accepted by itself."""
    if depth >= DEEPEST_VRT:
        raise SceneError(f"{path}: VRT files are nested past the limit of {DEEPEST_VRT}")
    try:
        elements = list(ElementTree.parse(path).iter())
    except (ElementTree.ParseError, ValueError) as error:
        raise SceneError(f"{path}: not a valid VRT: {error}") from None
    sources = set()
    for element in elements:
        tag = element.tag.rpartition("}")[2].lower()
        attributes = {key.lower(): value for key, value in element.attrib.items()}
        names_a_file = {"sourcefilename", "sourcedataset"}
        other_ways = {"geoloctransformer", "dempath", "processingsteps", "openoptions"}
        if names_a_file & set(attributes) or (
            tag in other_ways and len(element) + len(element.text or "")
        ):
            raise SceneError(f"{path}: its {element.tag} element can open files unchecked")
        if tag in names_a_file:
            relative = attributes.get("relativetovrt", "0") != "0"
            sources.add((path.resolve().parent if relative else Path()) / (element.text or ""))
    for source in sorted(sources):
        _check_linked(path, "source", source, files, depth)
