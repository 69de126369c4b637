"""Labels as a mask picture, however a drawing tool saved it."""

from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from shipdet_engine.data.labels import SHIP, read_as, version_of
from shipdet_engine.errors import SceneError
from shipdet_engine.scene.scene import open_scene

PICTURES = ("PNG", "JPEG", "BMP")
WHITES = (1, 255, 65535)
LEAST_JUDGED = 32 * 32
ROWS_AT_ONCE = 1024
NEIGHBOURS_ASKED = 20


class Mask:
    """`in_set` says that the other files in its folder are masks of the same making."""

    def __init__(self, path: Path, in_set: bool = False) -> None:
        self._path, self._in_set, self.shape = path, in_set, shape_of(path)

    def classes(self, top: int, bottom: int) -> np.ndarray:
        with read_as("mask", self._path):
            [values] = _strips(self._path, top, bottom, bottom - top)
            ships = values > _white_of(self._path, version_of(self._path)) / 2
            if self._in_set and _only_specks(values) and _white_in(self._path.parent) > 1:
                ships[:] = False
        if ships.size >= LEAST_JUDGED and ships.mean() > 0.5:
            raise SceneError(f"{self._path}: over half of it is ship; its background must be 0")
        return ships * np.uint8(SHIP)


def shape_of(path: Path, band: int | str | None = None) -> tuple[int, int]:
    """From the header alone."""
    try:
        with Image.open(path, formats=PICTURES) as image:
            return image.height, image.width
    except (OSError, Image.DecompressionBombError):
        with closing(open_scene(path, band)) as scene:
            return scene.source.shape


@lru_cache(maxsize=256)
def _white_of(path: Path, version: tuple[int, int]) -> float:
    """The value of ships in a black and white mask, whose darker values are strays or soft edges.

    It is 0 for a mask of numbered ships or classes, where every value counts.
    """
    marked = np.concatenate([values[values > 0] for values in _strips(path)])
    values, counts = np.unique(marked, return_counts=True)
    if not len(values) or values[-1] not in WHITES:
        return 0
    numbered = len(values) > 0.8 * values[-1] > 1 and counts[-1] < 0.1 * len(marked)
    return 0 if numbered else float(values[-1])


@lru_cache(maxsize=8)
def _white_in(folder: Path) -> float:
    """A mask with no ship has no white of its own to tell its strays by."""
    paths = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in (".png", ".bmp")]
    asked = [path for path in paths if path.name[0] != "."][:: 1 + len(paths) // NEIGHBOURS_ASKED]
    return max((_white_of(path, version_of(path)) for path in asked), default=0)


def _only_specks(values: np.ndarray) -> bool:
    """Faint, and nowhere two pixels by two."""
    on = values > 0
    return (
        0 < values.max() < 128 and not (on[1:, 1:] & on[:-1, 1:] & on[1:, :-1] & on[:-1, :-1]).any()
    )


def _strips(
    path: Path, top: int = 0, bottom: int | None = None, step: int = ROWS_AT_ONCE
) -> Iterator[np.ndarray]:
    with closing(open_scene(_as_values(path))) as mask:
        bottom = bottom or mask.source.shape[0]
        for row in range(top, bottom, step):
            strip = mask.source.read(row, min(row + step, bottom))
            yield strip.pixels if strip.valid is None else np.where(strip.valid, strip.pixels, 0)


def _as_values(path: Path) -> Path | np.ndarray:
    """In a picture, black and transparent are background. A palette may have no black."""
    try:
        with Image.open(path, formats=PICTURES) as image:
            if image.format != "JPEG" and image.mode not in ("RGB", "RGBA", "LA", "P"):
                return path
            colours = np.asarray(image.convert("RGBA"))
            values = colours[..., :3].max(axis=2) * (colours[..., 3] > 0)
            if image.format == "JPEG":
                return (values > 127) * np.uint8(255)  # above its ringing
            if image.mode == "P" and values.all():
                return np.asarray(image)
            # Each class or ship may have a colour, and none is fainter than another.
            coloured = (np.ptp(colours[..., :3], axis=2) > 16) & (values > 0)
            return np.where(coloured, np.uint8(255), values)
    except (OSError, Image.DecompressionBombError):
        return path
