"""Runs the pipeline down a scene that is still arriving, one row of tiles at a time."""

from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from shipdet_engine.engine.grid import Grid, spans_in_turn
from shipdet_engine.engine.loaded_engine import LoadedEngine
from shipdet_engine.engine.source import Source
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.engine.strips import TileCutter
from shipdet_engine.kernels.labelling import ALL_ROWS, Labeller
from shipdet_engine.kernels.tiles import Scaling


def blobs_in_turn(
    loaded: LoadedEngine,
    source: Source,
    arrived: Callable[[int], int],
    scaling: Scaling,
    overlap: int,
    threshold: float | None,
) -> Iterator[np.ndarray]:
    """The blobs that each row of tiles completes, before any later line is asked for."""
    device, watch, stream = loaded.device, Stopwatch(), loaded.device.new_stream()
    grid = Grid.over((1, source.shape[1]), loaded.manifest.tile, overlap)
    cutter = TileCutter(source, scaling, grid, device, stream, watch)
    with loaded.pipeline(len(grid), threshold, False, watch) as run, device.finishing(stream):
        labeller = Labeller(device)
    for rows in spans_in_turn(arrived, grid.tile, overlap):
        tiles = cutter.tiles_of(rows, arrived(rows.start + grid.tile))
        # The network is free while the caller has the ships, or waits for lines.
        with loaded.turn, closing(run.batches(tiles, keep_logits=False)) as batches:
            for batch in batches:
                with device.finishing(stream):
                    labeller.add(batch.runs, rows.own_start)
        last = arrived(rows.own_stop + 1) == rows.own_stop
        with device.finishing(stream):
            blobs = labeller.finish(ALL_ROWS if last else rows.own_stop)
        if last:  # the scene's end cuts a ship short as nodata does
            blobs["touches_nodata"] |= blobs["bottom"] == rows.own_stop - 1
        yield blobs
