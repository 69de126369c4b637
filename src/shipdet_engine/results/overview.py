"""A scene as it is shown to people: shrunk as a whole, and at full size round its ships."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image, ImageDraw

from shipdet_engine.engine.grid import OVERLAP, spans
from shipdet_engine.engine.scaling import grey_levels
from shipdet_engine.engine.source import Source
from shipdet_engine.kernels.device import Host
from shipdet_engine.kernels.tiles import Scaling

PATCH = 64
TILE, STEPS_A_LEVEL = 1024, 4
# The curve lifts the sea, and dim ships with it.
TONES = (255 * np.linspace(0, 1, 255 * STEPS_A_LEVEL + 1) ** 0.7).round().astype(np.uint8)
MARKER = (255, 196, 0)
Cell = tuple[int, int]  # a patch's row and column, counted in patches


@dataclass(frozen=True)
class Overview:
    picture: Image.Image
    factor: int  # by which it is shrunk
    patches: dict[Cell, Image.Image]


def overview(
    source: Source, scaling: Scaling, longest_side: int, cells: Collection[Cell] = ()
) -> Overview:
    """In one pass of reading."""
    height, width = source.shape
    factor = -(-max(height, width) // longest_side)
    parts, patches = [], {}
    held, first, shrunk = np.empty((0, width), np.uint8), 0, 0  # held rows start at row `first`
    for rows in _shown_rows(source, scaling):
        held = np.concatenate([held, rows])
        bottom = first + len(held)
        whole = bottom if bottom == height else bottom // factor * factor
        parts.append(
            np.asarray(Image.fromarray(held[shrunk - first : whole - first]).reduce(factor))
        )
        for row, col in product(range(first, bottom, PATCH), range(0, width, PATCH)):
            if (cell := (row // PATCH, col // PATCH)) in cells:
                patch = held[row - first :, col:][:PATCH, :PATCH]
                patches[cell] = Image.fromarray(patch.copy())
        # A patch that was cut short is made again from the next rows.
        shrunk, needed = whole, whole // PATCH * PATCH
        held, first = held[needed - first :], needed
    return Overview(Image.fromarray(np.concatenate(parts)), factor, patches)


def cells_round(ships: np.ndarray, margin: int) -> set[Cell]:
    def span(low: int, high: int) -> range:
        return range((low - margin) // PATCH, (high + margin) // PATCH + 1)

    boxes = ships[["row_min", "row_max", "col_min", "col_max"]].tolist()
    return {cell for box in boxes for cell in product(span(*box[:2]), span(*box[2:]))}


def marked_overview(source: Source, scaling: Scaling, ships: np.ndarray) -> Image.Image:
    whole = overview(source, scaling, 2048)
    picture = whole.picture.convert("RGB")
    for box in ships[["col_min", "row_min", "col_max", "row_max"]].tolist():
        widened = np.array(box) / whole.factor + [-4, -4, 4, 4]
        ImageDraw.Draw(picture).rectangle(widened.tolist(), outline=MARKER)
    return picture


def _shown_rows(source: Source, scaling: Scaling) -> Iterator[np.ndarray]:
    """As the network sees them, so that whatever it found is visible in any light."""
    for rows in spans(source.shape[0], TILE, OVERLAP):
        strip = source.read(rows.start, min(rows.start + TILE, source.shape[0]))
        grey = grey_levels(Host(), strip, scaling)[rows.owned_in_tile]
        grey *= STEPS_A_LEVEL
        yield TONES[grey.astype(np.uint16)]
