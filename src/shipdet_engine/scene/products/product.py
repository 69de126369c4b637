"""Tells a product from other files, names it, and opens one of its bands."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from shipdet_engine.errors import SceneError
from shipdet_engine.scene.products import landsat, sentinel2
from shipdet_engine.scene.products.band import Band
from shipdet_engine.scene.products.packaging import (
    LARGEST_BAND,
    Folder,
    Package,
    is_archive,
    open_archive,
)

MISSIONS = sentinel2, landsat


@dataclass(frozen=True)
class ProductBand:
    product: str | None
    band: Band
    dataset: Any
    files: list[Path]

    def as_record(self) -> dict[str, Any]:
        facts = {key: getattr(self.band, key) for key in ("shift", "quantity", "gain", "offset")}
        return {"name": self.product, "band": self.band.name, **facts}

    def convert(self, stored: np.ndarray) -> np.ndarray:
        if stored.dtype == np.uint8:  # a sensor's counts, which are not yet grey levels
            return stored.astype(np.uint16)
        if self.band.shift >= 0 or stored.dtype != np.uint16:
            return stored + np.float32(self.band.shift) if self.band.shift else stored
        # Dark water can fall below zero. Only the mark for saturation lies above the cap.
        pixels = np.minimum(stored, np.uint16(32767 - self.band.shift)).view(np.int16)
        pixels += self.band.shift
        return pixels


def is_product(path: Path) -> bool:
    """By its name alone: an archive, a folder, or a product's metadata file."""
    return path.is_dir() or is_archive(path.name) or mission_of(path.name) is not None


def mission_of(metadata: str) -> ModuleType | None:
    name = posixpath.basename(metadata)
    return next((mission for mission in MISSIONS if mission.METADATA.fullmatch(name)), None)


def product_name(path: Path) -> str | None:
    """None if it is no product, or a bad one. Opening it says why."""
    for mission in MISSIONS:
        if standard := mission.NAME.match(path.name):
            return standard[0]
    if path.name.lower().endswith("gz"):  # too slow to look into
        return None
    with suppress(SceneError, OSError), _found(path) as (package, mission, metadata):
        return mission.name_of(package, metadata)
    return None


def open_band(path: Path, wanted: int | str | None, cleanup: ExitStack) -> ProductBand:
    from rasterio.io import MemoryFile

    from shipdet_engine.scene.opening import GDAL_ERRORS, gdal_settings, open_alone, open_dataset

    with _found(path) as (package, mission, metadata), gdal_settings():
        band = mission.band_of(package, metadata, wanted)
        if isinstance(package, Folder):
            files = [package.path / name for name in band.metadata]
            dataset = open_dataset(package.path / band.file, files)
        else:
            files, size = [path], package.sizes[band.file]
            if not size:
                raise SceneError(f"{path}: its {band.file} is empty")
            if (offset := package.offset_of(band.file)) is not None:
                member = f"/vsisubfile/{offset}_{size},{path.absolute()}"
            else:
                # A decoder jumps about, and every jump in a compressed stream inflates it again.
                content = package.read(band.file, LARGEST_BAND)
                member = cleanup.enter_context(MemoryFile(content)).name
            name = f"{path}: its {posixpath.basename(band.file)}"
            try:
                dataset = open_alone(member, name)
            except GDAL_ERRORS:
                raise SceneError(f"{name} is corrupt, or not a TIFF or JPEG 2000 file") from None
        cleanup.callback(dataset.close)
        return ProductBand(mission.name_of(package, metadata), band, dataset, files)


@contextmanager
def _found(path: Path) -> Iterator[tuple[Package, ModuleType, str]]:
    """The package, and the mission and metadata file of the one product in it."""
    with ExitStack() as stack:
        if path.is_dir():
            package: Package = Folder(path)
        elif is_archive(path.name):
            package = stack.enter_context(open_archive(path))
        else:
            named = landsat.METADATA.fullmatch(path.name)
            package = Folder(path.parent, f"{named[1]}_" if named else "")
        found = [(mission, name) for name in package.sizes if (mission := mission_of(name))]
        if not found:
            hint = "" if path.is_dir() else "; if it holds scenes, unpack it"
            raise SceneError(f"{path}: not a Sentinel-2 (L1C, L2A) or Landsat product{hint}")
        if len(found) > 1:
            hint = "give the _MTL.txt file of one" if path.is_dir() else "unpack it"
            raise SceneError(f"{path}: holds {len(found)} products; {hint}")
        yield package, *found[0]
