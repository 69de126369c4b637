"""Turns a tile's pixels into the grey levels that the network was trained on.

Nothing outside a tile has a say, so no pixel is read twice and distant light changes nothing.
"""

import numpy as np

from shipdet_engine.engine.grid import OVERLAP, Grid
from shipdet_engine.engine.scaling.cells import at_corners, quantile, sum_around
from shipdet_engine.engine.scaling.fill import without_fill
from shipdet_engine.engine.scaling.sea import level_and_span
from shipdet_engine.kernels.device import Device
from shipdet_engine.kernels.statistics import MEASURES, TileCells
from shipdet_engine.kernels.tiles import Levels, Normalisation, Scaling, Strip, gather_tile

SEA_GREY = 16  # above 0, so that the sea's noise is not clipped
KNEE = 192  # grey levels above it are squeezed, so that bright ships keep their shape
LARGEST_FLOAT = 3e38


def scale_tiles(
    device: Device,
    strip: Strip,
    lefts: list[int],
    side: int,
    scaling: Scaling,
    fill: set[float] | None = None,
) -> tuple[Strip, list[Levels]]:
    """The strip without its fill, whose values join `fill`, and the levels of each tile."""
    scaling = scaling.for_type(strip.pixels.dtype)
    as_it_is = strip.pixels.dtype == np.uint8 and (scaling.low, scaling.high) == (0, 255)
    if as_it_is and strip.valid is None and scaling.nodata is None:  # nothing need be measured
        cells = [np.zeros(TileCells(device, strip, left, side).shape, MEASURES) for left in lefts]
    else:
        found = set() if fill is None else fill
        strip, cells = without_fill(device, strip, lefts, side, scaling, found)
    return strip, [_levels(device, each, scaling) for each in cells]


def grey_levels(device: Device, strip: Strip, scaling: Scaling, side: int = 1024) -> np.ndarray:
    """Host pixels as the network sees them before normalisation, for training and pictures."""
    height, width = strip.pixels.shape
    grid = Grid.over((height, width), min(side, max(height, width)), OVERLAP)
    grey, tile = np.empty((height, width), np.float32), np.empty((grid.tile,) * 2, np.float32)
    for rows in grid.rows:
        part = upload(device, strip.rows(rows.start, rows.start + grid.tile))
        part, levels = scale_tiles(device, part, [c.start for c in grid.cols], grid.tile, scaling)
        for cols, each in zip(grid.cols, levels, strict=True):
            gather_tile(device, part, cols.start, each, Normalisation(), tile)
            grey[rows.owned, cols.owned] = tile[rows.owned_in_tile, cols.owned_in_tile]
    return grey


def upload(device: Device, strip: Strip) -> Strip:
    valid = None if strip.valid is None else device.upload(strip.valid)
    return Strip(device.upload(strip.pixels), valid)


def _levels(device: Device, cells: np.ndarray, scaling: Scaling) -> Levels:
    seen = cells["count"] > 0
    if not seen.any():
        level, gain, sea_grey, knee = np.full(seen.shape, SEA_GREY), 1.0, SEA_GREY, 255
    elif scaling.low is None or scaling.high is None:
        level, span = level_and_span(cells)
        gain, sea_grey, knee = (255 - SEA_GREY) / span, SEA_GREY, KNEE
    else:
        # The sea's level cancels out here, and only says what nodata fades to.
        gain, knee = 255 / (scaling.high - scaling.low), 255
        sea = min(max(quantile(cells["mean"][seen], 0.02), scaling.low), scaling.high)
        sea_grey = round((sea - scaling.low) * gain)
        level = np.full(seen.shape, scaling.low + sea_grey / gain)
    low = float(level.min())
    corners = device.upload(at_corners(level - low).clip(max=LARGEST_FLOAT).astype(np.float32))
    return Levels(corners, device.upload(sum_around(seen, 1) > 0), low, gain, sea_grey, knee)
