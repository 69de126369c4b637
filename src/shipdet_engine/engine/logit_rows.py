"""Assembles tiles' logits into whole rows of the scene, for those who ask for a mask or logits."""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from shipdet_engine.engine.grid import Grid
from shipdet_engine.kernels.tiles import Span

# Gets a first row's index and the logits of some rows, from the top of the scene to the bottom.
# Nodata and unwanted tiles are NaN, and what a screen left out is minus infinity.
LogitSink = Callable[[int, np.ndarray], None]
# Opens one. A scene that fails its audit starts again, with a new sink.
SinkOpener = Callable[[], AbstractContextManager[LogitSink]]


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
