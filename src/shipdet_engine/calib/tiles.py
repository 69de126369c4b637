"""Tiles of a scene in grey levels, scaled and cut exactly as `infer` does."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from shipdet_engine.engine.grid import OVERLAP, Grid
from shipdet_engine.engine.source import Source
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.engine.strips import TileReader
from shipdet_engine.kernels.device import Host
from shipdet_engine.kernels.tiles import Normalisation, Scaling

USUAL_TILE, MOST_TIMES = 1024, 16


def tiles_for(usual: int, side: int) -> int:
    """The number of tiles of that side that stands for so many of the usual size."""
    return max(1, round(usual * min(MOST_TIMES, (USUAL_TILE / side) ** 2)))


def grey_tiles(
    source: Source,
    side: int,
    most: int,
    value_range: tuple[float, float] | None = None,
    stretch_8_bit: bool = False,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Up to `most` tiles, spread over the scene, each with the valid pixels that it owns."""
    host, grid = Host(), Grid.over(source.shape, side, OVERLAP)
    low, high = value_range or (None, None)
    scaling = Scaling(low, high, stretch_8_bit)
    places = [(rows, cols) for rows in grid.rows for cols in grid.cols]
    chosen = {places[i] for i in ((np.arange(most) + 0.5) * len(places) / most).astype(int)}
    reader = TileReader(
        source, scaling, grid, host, None, Stopwatch(), lambda *place: place in chosen
    )
    with closing(reader):
        for tile in reader:
            grey = np.empty((side, side), np.float32)
            tile.gather(host, Normalisation(), grey)
            yield grey, tile.counted(host, side)
