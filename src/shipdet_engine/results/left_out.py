"""The ground whose ships a report does not list. Nobody reviews it, so its labels leave it open."""

import numpy as np
from rasterio import features

from shipdet_engine.kernels.cells import CELL
from shipdet_engine.results.outlines import Outline, PackedMask, flattened
from shipdet_engine.results.record import RunRecord
from shipdet_engine.scene.scene import Scene
from shipdet_engine.scene.settings import Settings


def left_out(
    scene: Scene, record: RunRecord, mask: PackedMask, listed: np.ndarray
) -> list[Outline]:
    """Outlines, from the scene's corner, of whole cells."""
    cells = _unwanted_cells(scene, record)
    if record["counts"]["filtered_out"] or record["counts"]["ships"] > len(listed):
        for rows, cols in mask.pixels_outside(listed):
            cells[rows // CELL, cols // CELL] = True
    shapes = features.shapes(cells.view(np.uint8), cells) if cells.any() else ()
    far_corner = scene.source.shape[::-1]
    return [
        flattened(
            [np.minimum(np.multiply(ring, CELL), far_corner) for ring in shape["coordinates"]]
        )
        for shape, _ in shapes
    ]


def _unwanted_cells(scene: Scene, record: RunRecord) -> np.ndarray:
    """Those with a corner outside the run's --bbox, or within its --exclude."""
    down, across = (
        np.arange(0, side + CELL, CELL).clip(0, side - 1) for side in scene.source.shape
    )
    kept, given = np.ones((len(down), len(across)), bool), record["settings"]
    if scene.place and {"bbox", "exclude"} & set(given):
        from shipdet_engine.scene.area import Area

        exclude = given.get("exclude", {}).get("path")
        settings = Settings(bbox=given.get("bbox"), exclude=exclude, shore=given.get("shore"))
        area = Area(scene.place, scene.source.shape, settings)
        for line, row in zip(kept, down, strict=True):
            line[:] = area.keeps(*scene.place.lonlat(np.full(len(across), row), across))
    return ~(kept[1:, 1:] & kept[1:, :-1] & kept[:-1, 1:] & kept[:-1, :-1])
