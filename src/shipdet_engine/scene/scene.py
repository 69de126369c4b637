"""A file or an array, opened with what is known about it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shipdet_engine.engine.source import ArraySource, Source
from shipdet_engine.errors import SceneError, ShipdetError
from shipdet_engine.kernels.tiles import Strip
from shipdet_engine.scene.origin import Origin

if TYPE_CHECKING:
    from shipdet_engine.scene.georeference import Georeference


@dataclass(frozen=True)
class Scene:
    source: Source
    origin: Origin | None = None
    files: list[Path] = field(default_factory=list)  # with its sidecars and a VRT's sources
    place: "Georeference | None" = None
    acquired: dict[str, str] | None = None
    close: Callable[[], None] = lambda: None
    remote_version: str | None = None  # a URL has no files: this changes when its content does

    @property
    def not_located(self) -> str | None:
        """Why ships get no longitude and latitude, if they do not."""
        return self.place.missing if self.place else "no georeferencing"

    def as_record(self) -> dict[str, Any]:
        size = self.place.pixel_size() if self.place else None
        return {
            "path": self.origin.identity if self.origin else None,
            "height": self.source.shape[0],
            "width": self.source.shape[1],
            "located_by": self.place.method if self.place and not self.not_located else None,
            "not_located": self.not_located,
            "pixel_size_m": round((size[0] * size[1]) ** 0.5, 3) if size else None,
            "acquired": self.acquired,
        }


def open_scene(scene: Any, band: int | str | None = None) -> Scene:
    if not isinstance(scene, (str, os.PathLike, Origin)):
        return Scene(ArraySource(scene, band))
    origin = Origin.of(scene)
    path = origin.path or Path(str(origin))
    try:
        if path.is_file():
            with path.open("rb") as file:
                if file.read(6) == np.lib.format.MAGIC_PREFIX:
                    return Scene(_NpyFile(path, band), origin, [path])

        from shipdet_engine.scene.raster import Raster

        raster = Raster(path, band)
    except OSError as error:
        raise SceneError(f"{path}: {error.strerror or error}") from None
    except ImportError as error:
        raise SceneError(f"{path}: reading it needs rasterio: {error}") from None
    except ShipdetError:
        raise
    except Exception as error:  # metadata can be malformed in more ways than can be listed
        raise SceneError(f"{path}: cannot be read: {error!r}") from None
    return Scene(raster, origin, raster.files, raster.georeference, raster.acquired, raster.close)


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
