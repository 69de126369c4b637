"""A file, a product, a URL or an array, opened with what is known about it."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shipdet_engine.engine.source import ArraySource, Source
from shipdet_engine.errors import SceneError, SettingsError, ShipdetError
from shipdet_engine.kernels.tiles import Strip
from shipdet_engine.scene.acquisition import Acquired, time_in_names, time_in_tags
from shipdet_engine.scene.origin import Origin
from shipdet_engine.scene.products.product import is_product, open_band

if TYPE_CHECKING:
    from shipdet_engine.scene.georeference import Georeference


@dataclass(frozen=True)
class Scene:
    source: Source
    origin: Origin | None = None
    files: list[Path] = field(default_factory=list)  # with its sidecars and a VRT's sources
    place: "Georeference | None" = None
    acquired: Acquired | None = None
    close: Callable[[], None] = lambda: None
    remote_version: str | None = None  # a URL has no files: this changes when its content does
    product: dict[str, Any] | None = None  # its name, its band, and what a pixel's value means

    @property
    def not_located(self) -> str | None:
        """Why ships get no longitude and latitude, if they do not."""
        return self.place.missing if self.place else "no georeferencing"

    def as_record(self, time: str | None = None) -> dict[str, Any]:
        """A `time` that the user gave stands above the scene's own."""
        size = self.place.pixel_size() if self.place else None
        return {
            "path": self.origin.identity if self.origin else None,
            "height": self.source.shape[0],
            "width": self.source.shape[1],
            "located_by": self.place.method if self.place and not self.not_located else None,
            "not_located": self.not_located,
            "pixel_size_m": round((size[0] * size[1]) ** 0.5, 3) if size else None,
            "acquired": {"time": time, "tag": "--time"} if time else self.acquired,
            "product": self.product,
        }


def open_scene(
    scene: Any, band: int | str | None = None, transform: Any = None, crs: Any = None
) -> Scene:
    """`scene` is a file, a product, a URL, or an array, which `transform` and `crs` can place."""
    placed = transform is not None or crs is not None
    if not isinstance(scene, (str, os.PathLike, Origin)):
        array = ArraySource(scene, band)
        if not placed:
            return Scene(array)
        from shipdet_engine.scene.georeference import Georeference

        return Scene(array, place=Georeference.of_grid(transform, crs, array.shape))
    if placed:
        raise SettingsError("transform and crs: these are for arrays, as a file has its own")
    origin = Origin.of(scene)
    try:
        if origin.path and origin.path.is_file():
            with origin.path.open("rb") as file:
                if file.read(6) == np.lib.format.MAGIC_PREFIX:
                    source, acquired = _NpyFile(origin.path, band), time_in_names(origin.name)
                    return Scene(source, origin, [origin.path], acquired=acquired)
        with ExitStack() as cleanup:
            opened = _open_raster(origin, band, cleanup)
            return replace(opened, close=cleanup.pop_all().close)
    except OSError as error:
        raise SceneError(f"{origin}: {error.strerror or error}") from None
    except ImportError as error:
        raise SceneError(f"{origin}: reading it needs rasterio: {error}") from None
    except ShipdetError:
        raise
    except Exception as error:  # metadata can be malformed in more ways than can be listed
        cause = repr(error) if origin.path else type(error).__name__  # it may quote the query
        raise SceneError(f"{origin}: cannot be read: {cause}") from None


def _open_raster(origin: Origin, band: int | str | None, cleanup: ExitStack) -> Scene:
    from shipdet_engine.scene.georeference import Georeference
    from shipdet_engine.scene.opening import gdal_settings, open_dataset
    from shipdet_engine.scene.raster import Raster

    def located(raster: Raster, dataset: Any, **facts: Any) -> Scene:
        acquired = facts.pop("acquired", None) or time_in_tags(dataset)
        acquired = acquired or time_in_names(origin.name, origin.folder_name)
        return Scene(raster, origin, place=Georeference(dataset), acquired=acquired, **facts)

    name, path = str(origin), origin.path
    if path is None:
        from shipdet_engine.scene.remote import RemoteFile, content_version

        remote = RemoteFile(origin)
        dataset = cleanup.enter_context(closing(remote.open()))
        with remote.access():
            raster = Raster(name, dataset, band, access=remote.access)
            return located(raster, dataset, remote_version=content_version(dataset))
    with gdal_settings():
        if path.exists() and is_product(path):
            found = open_band(path, band, cleanup)
            origin = replace(origin, product=origin.product or found.product)
            raster = Raster(name, found.dataset, 1, found.band.nodata, convert=found.convert)
            facts = {"acquired": found.band.acquired, "product": found.as_record()}
            return located(raster, found.dataset, files=found.files, **facts)
        files = [path.absolute().with_suffix(".prj")]
        dataset = cleanup.enter_context(closing(open_dataset(path, files)))
        return located(Raster(name, dataset, band), dataset, files=files)


class _NpyFile:
    """Mapped anew for each read, since a lasting map would keep the whole scene resident."""

    on_gpu = False

    def __init__(self, path: Path, band: int | str | None) -> None:
        self.name, self._band = str(path), band
        self.shape = self._mapped().shape

    def read(self, top: int, bottom: int) -> Strip:
        return self._mapped().read(top, bottom)

    def _mapped(self) -> ArraySource:
        try:
            array = np.load(self.name, mmap_mode="r")
        except (ValueError, EOFError, OverflowError, OSError) as error:
            raise SceneError(
                f"{self.name}: truncated, or not an array of numbers: {error}"
            ) from None
        return ArraySource(array, self._band, self.name)
