"""Puts a scene together from its tiles: as blobs, and as rows of logits for those who ask."""

from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

from shipdet_engine.engine.grid import Grid
from shipdet_engine.engine.pipeline import Batch
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.kernels.device import Device
from shipdet_engine.kernels.labelling import Labeller
from shipdet_engine.kernels.tiles import Span

# Gets a first row's index and the logits of some rows, from the top of the scene to the bottom.
# Nodata and unwanted tiles are NaN, and what a screen left out is minus infinity.
LogitSink = Callable[[int, np.ndarray], None]
Progress = Callable[[int, int], None]  # tiles passed, tiles in all


def label_batches(
    device: Device,
    batches: Iterable[Batch],
    grid: Grid,
    watch: Stopwatch,
    sink: LogitSink | None,
    on_progress: Progress | None,
) -> np.ndarray:
    stream, logit_rows = device.new_stream(), LogitRows(grid, sink) if sink else None
    with device.finishing(stream):
        labeller = Labeller(device)
    if on_progress:
        on_progress(0, len(grid))
    for batch in batches:
        last = batch.tiles[-1]
        with watch.stage("label"), device.finishing(stream):
            labeller.add(batch.runs, rows_done=last.rows.own_start)
        if logit_rows:
            with watch.stage("logits"):
                for tile, logits in zip(batch.tiles, batch.logits, strict=True):
                    logit_rows.place(tile.rows, tile.cols, logits)
        if on_progress:
            rows_before = grid.rows.index(last.rows) * len(grid.cols)
            on_progress(rows_before + grid.cols.index(last.cols) + 1, len(grid))
    if logit_rows:
        with watch.stage("logits"):
            logit_rows.finish()
    with watch.stage("label"), device.finishing(stream):
        return labeller.finish()


class LogitRows:
    def __init__(self, grid: Grid, sink: LogitSink) -> None:
        self._remaining, self._width = deque(grid.rows), grid.cols[-1].own_stop
        self._sink = sink
        self._logits = self._blank()

    def place(self, rows: Span, cols: Span, logits: np.ndarray) -> None:
        while self._remaining[0] != rows:
            self._emit()
        self._logits[:, cols.owned] = logits

    def finish(self) -> None:
        while self._remaining:
            self._emit()

    def _emit(self) -> None:
        self._sink(self._remaining.popleft().own_start, self._logits)
        if self._remaining:
            self._logits = self._blank()

    def _blank(self) -> np.ndarray:
        rows = self._remaining[0]
        return np.full((rows.own_stop - rows.own_start, self._width), np.nan, np.float32)
