"""Pictures of a scene: an overview, and a crop round each ship. Each takes one pass of reading."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from shipdet_engine.engine.scaling import grey_levels
from shipdet_engine.engine.source import Source
from shipdet_engine.kernels.device import Host
from shipdet_engine.kernels.tiles import Scaling, Strip
from shipdet_engine.results.geotiff import write_geotiff
from shipdet_engine.scene.georeference import Georeference

BAND = 1024
CHIP_MARGIN, SMALLEST_CHIP, LARGEST_CHIP = 8, 64, 512
MARKER = (255, 196, 0)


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


def close_up(chip: Chip, scaling: Scaling, ship: np.void) -> Image.Image:
    """Stretched by itself, so that a dim ship shows, but not so far that a bare sea looks rough."""
    grey = grey_levels(Host(), chip.strip, scaling, SMALLEST_CHIP)
    shown = (grey - grey.min()) / max(float(np.ptp(grey)), 32)
    picture = Image.fromarray((255 * shown**0.7).astype(np.uint8)).convert("RGB")
    _mark(picture, _box(ship) - [chip.left, chip.top] * 2)
    return picture


def overview(source: Source, scaling: Scaling, longest_side: int = 2048) -> tuple[Image.Image, int]:
    """The scene, shrunk by the whole factor that is returned with it."""
    factor = -(-max(source.shape) // longest_side)
    rows, parts = factor * max(1, BAND // 4 // factor), []
    for top in range(0, source.shape[0], rows):
        strip = source.read(top, min(top + rows, source.shape[0]))
        parts.append(
            np.asarray(Image.fromarray(grey_levels(Host(), strip, scaling)).reduce(factor))
        )
    shown = (np.concatenate(parts) / 255) ** 0.7
    return Image.fromarray((255 * shown).astype(np.uint8)), factor


def marked_overview(source: Source, scaling: Scaling, ships: np.ndarray) -> Image.Image:
    picture, factor = overview(source, scaling)
    picture = picture.convert("RGB")
    for ship in ships:
        _mark(picture, _box(ship) / factor)
    return picture


def _box(ship: np.void) -> np.ndarray:
    return np.array([ship[name] for name in ("col_min", "row_min", "col_max", "row_max")])


def _mark(picture: Image.Image, box: np.ndarray) -> None:
    ImageDraw.Draw(picture).rectangle((box + np.array([-4, -4, 4, 4])).tolist(), outline=MARKER)
