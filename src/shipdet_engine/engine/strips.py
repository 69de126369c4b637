"""Reads a scene one row of tiles at a time, a step ahead of the network."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from shipdet_engine.engine.grid import Grid
from shipdet_engine.engine.scaling import scale_tiles, upload
from shipdet_engine.engine.source import Source, joined
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.kernels.device import Array, Device
from shipdet_engine.kernels.tiles import Levels, Normalisation, Scaling, Span, Strip, gather_tile

TileFilter = Callable[[Span, Span], bool]
CellFilter = Callable[[Span, Span, int], np.ndarray | None]  # also takes the tile's side


@dataclass(frozen=True)
class Tile:
    strip: Strip
    rows: Span
    cols: Span
    levels: Levels
    cells: np.ndarray | None = None  # those that are wanted, where some are not

    def gather(self, device: Device, norm: Normalisation, into: Array) -> None:
        gather_tile(device, self.strip, self.cols.start, self.levels, norm, into)

    def counted(self, device: Device, side: int) -> np.ndarray:
        """On the host, the pixels that it owns and that hold data."""
        counted, rows, valid = (
            np.zeros((side, side), bool),
            self.rows.owned_in_tile,
            self.strip.valid,
        )
        has_data = valid is None or device.download(valid[rows, self.cols.owned])
        counted[rows, self.cols.owned_in_tile] = has_data
        return counted


class TileCutter:
    """Reads, scales and cuts rows of tiles, from the top down."""

    def __init__(
        self,
        source: Source,
        scaling: Scaling,
        grid: Grid,
        device: Device,
        stream: Any,
        watch: Stopwatch,
        wanted: TileFilter | None = None,
        cells: CellFilter = lambda rows, cols, side: None,
    ) -> None:
        self.source, self.scaling, self.grid, self.watch = source, scaling, grid, watch
        self._device, self._stream, self._wanted, self._cells = device, stream, wanted, cells
        self.fill: set[float] = set()  # the values that were taken for it
        self.tiles_wanted = 0
        self._last: tuple[int, Strip] | None = None

    def tiles_of(self, rows: Span, height: int) -> list[Tile]:
        """Those worth computing. `height` is the scene's, as far as it is known."""
        columns = [c for c in self.grid.cols if self._wanted is None or self._wanted(rows, c)]
        if not columns:
            return []
        self.tiles_wanted += len(columns)
        with self.watch.stage("read"), self._device.finishing(self._stream):
            strip = self._read(rows.start, min(rows.start + self.grid.tile, height))
        with self.watch.stage("scale"), self._device.finishing(self._stream):
            self.scaling = self.scaling.for_type(strip.pixels.dtype)
            lefts, side = [cols.start for cols in columns], self.grid.tile
            strip, levels = scale_tiles(self._device, strip, lefts, side, self.scaling, self.fill)
            tiles = [
                Tile(strip, rows, cols, own, self._cells(rows, cols, side))
                for cols, own in zip(columns, levels, strict=True)
            ]
            if strip.valid is None:
                return tiles
            has_data = self._device.download(strip.valid[rows.owned_in_tile].any(axis=0))
        return [tile for tile in tiles if has_data[tile.cols.owned].any()]

    def _read(self, top: int, bottom: int) -> Strip:
        """Rows shared with the last strip are kept, so that each is decoded and uploaded once."""
        last_bottom, last = self._last or (0, None)
        shared = 0 if self.source.on_gpu else max(0, last_bottom - top)
        strip = upload(self._device, self.source.read(top + shared, bottom))
        if last and shared:
            strip = joined([last.rows(-shared, None), strip], self._device.xp)
        self._last = bottom, strip
        return strip


class TileReader(TileCutter):
    """Every tile of a whole scene, in reading order. Reading starts at once, on a thread."""

    def __init__(self, *cutting: Any) -> None:
        super().__init__(*cutting)
        self._thread = ThreadPoolExecutor(1, "shipdet-read")
        self._next = self._start(self.grid.rows[0])

    def __iter__(self) -> Iterator[Tile]:
        for rows in self.grid.rows[1:]:
            tiles, self._next = self._next.result(), self._start(rows)
            yield from tiles
        yield from self._next.result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _start(self, rows: Span) -> Future[list[Tile]]:
        return self._thread.submit(self.tiles_of, rows, self.source.shape[0])
