"""A crop of the scene's own pixels round each ship, in one pass of reading."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shipdet_engine.engine.source import Source
from shipdet_engine.kernels.tiles import Strip
from shipdet_engine.results.geotiff import write_geotiff
from shipdet_engine.scene.georeference import Georeference

BAND = 1024
CHIP_MARGIN, SMALLEST_CHIP, LARGEST_CHIP = 8, 64, 512


@dataclass(frozen=True)
class Chip:
    index: int  # in the ships given
    top: int
    left: int
    strip: Strip


def chips(source: Source, ships: np.ndarray) -> Iterator[Chip]:
    """Squares centred on the ships' boxes, moved or cut only to stay inside the scene."""
    low, high = (np.array([ships[f"row_{end}"], ships[f"col_{end}"]]) for end in ("min", "max"))
    sides = ((high - low + 1).max(axis=0) + 2 * CHIP_MARGIN).clip(SMALLEST_CHIP, LARGEST_CHIP)
    sizes = np.minimum(sides, np.array(source.shape)[:, None])
    starts = ((low + high + 1 - sizes) // 2).clip(0, np.array(source.shape)[:, None] - sizes)
    stops = starts + sizes
    for band in np.unique(starts[0] // BAND):
        members = np.flatnonzero(starts[0] // BAND == band)
        first = int(starts[0, members].min())
        strip = source.read(first, int(stops[0, members].max()))
        for index in members.tolist():
            (top, left), (bottom, right) = starts[:, index].tolist(), stops[:, index].tolist()
            box = np.s_[top - first : bottom - first, left:right]
            valid = None if strip.valid is None else strip.valid[box]
            yield Chip(index, top, left, Strip(strip.pixels[box], valid))


def write_chips(
    folder: Path, source: Source, place: Georeference | None, ships: np.ndarray
) -> None:
    """ID.tif holds the scene's own pixel values."""
    folder.mkdir()
    for chip in chips(source, ships):
        pixels, profile = chip.strip.pixels, place.profile(chip.top, chip.left) if place else {}
        if chip.strip.valid is not None and not chip.strip.valid.all():
            pixels = np.where(chip.strip.valid, pixels, np.nan).astype(np.float32)
            profile["nodata"] = np.nan
        write_geotiff(folder / f"{ships['id'][chip.index]}.tif", pixels, profile)
