"""Tiles in, blobs out. The same code drives a CPU and a GPU.

Reading, each lane of the network, and labelling have a thread and a stream each. A thread waits
for its stream before it hands anything on, so the stages overlap with no ordering between streams.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from shipdet_engine.engine.logit_rows import LogitRows, LogitSink
from shipdet_engine.engine.network import Network
from shipdet_engine.engine.screen.audit import Audit
from shipdet_engine.engine.screen.screener import Screener, Work
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.engine.strips import Tile, TileReader
from shipdet_engine.kernels.device import Array
from shipdet_engine.kernels.labelling import Labeller
from shipdet_engine.kernels.tiles import Scaling, Stitcher, gather_tile

Progress = Callable[[int, int], None]  # tiles passed, tiles in all
SCREENED_AHEAD = 10  # tiles for each lane
MOST_STRIPS = 4  # that those tiles may keep in memory


def logit_of(probability: float) -> float:
    """Rounded to FP32, so that the kernels and NumPy draw the very same line."""
    return float(np.float32(math.log(probability / (1 - probability))))


@dataclass(frozen=True)
class _Done:
    tiles: list[Tile]
    runs: Array
    logits: list[np.ndarray]
    work: list[Work]


class Pipeline:
    """With a `screener`, the `network` that tiles are gathered for is its scout."""

    def __init__(self, network: Network, screener: Screener | None = None) -> None:
        self.network, self.screener, self.device = network, screener, network.device
        self._label_stream = self.device.new_stream()
        self._stitchers = {}
        for lane in network.lanes:
            with self.device.finishing(lane.stream):
                self._stitchers[id(lane)] = Stitcher(self.device, network.batch, network.tile)

    def find_blobs(
        self,
        reader: TileReader,
        scaling: Scaling,
        threshold: float,
        on_logits: LogitSink | None = None,
        on_progress: Progress | None = None,
        audit: Audit | None = None,
    ) -> tuple[np.ndarray, int]:
        """The scene's blobs above the `threshold` logit, and the number of tiles computed."""
        grid, watch, computed = reader.grid, reader.watch, 0
        logit_rows = LogitRows(grid, on_logits) if on_logits else None
        compute = partial(self._compute, scaling, threshold, bool(on_logits), watch)
        with self.device.finishing(self._label_stream):
            labeller = Labeller(self.device)

        if on_progress:
            on_progress(0, len(grid))
        with closing(self._in_order(compute, reader)) as results:
            for done in results:
                last, computed = done.tiles[-1], computed + len(done.tiles)
                with watch.stage("label"), self.device.finishing(self._label_stream):
                    labeller.add(done.runs, rows_done=last.rows.own_start)
                if logit_rows:
                    with watch.stage("logits"):
                        for tile, logits in zip(done.tiles, done.logits, strict=True):
                            logit_rows.place(tile.rows, tile.cols, logits)
                for tile, work in zip(done.tiles, done.work, strict=False):
                    assert audit, "a screen is always audited"
                    audit.offer(tile, work, done.runs)
                if on_progress:
                    rows_before = grid.rows.index(last.rows) * len(grid.cols)
                    on_progress(rows_before + grid.cols.index(last.cols) + 1, len(grid))
        if audit:
            audit.settle()

        with watch.stage("label"), self.device.finishing(self._label_stream):
            blobs = labeller.finish()
        if logit_rows:
            with watch.stage("logits"):
                logit_rows.finish()
        return blobs, computed

    def _in_order(
        self, compute: Callable[[list[Tile]], _Done], tiles: Iterable[Tile]
    ) -> Generator[_Done, None, None]:
        lanes, remaining = len(self.network.lanes), iter(tiles)
        # A screened port takes as long as dozens of tiles of sea, which must not wait for it.
        ahead = lanes * (max(2, SCREENED_AHEAD // self.network.batch) if self.screener else 2)
        threads = ThreadPoolExecutor(lanes, "shipdet-lane")
        pending: deque[tuple[list[Tile], Future[_Done]]] = deque()
        try:
            while batch := list(islice(remaining, self.network.batch)):
                pending.append((batch, threads.submit(compute, batch)))
                while len(pending) >= ahead or (
                    len(pending) >= 2 * lanes and _strips(pending) > MOST_STRIPS
                ):
                    yield pending.popleft()[1].result()
            while pending:
                yield pending.popleft()[1].result()
        finally:
            threads.shutdown(cancel_futures=True)

    def _compute(
        self, scaling: Scaling, threshold: float, keep: bool, watch: Stopwatch, tiles: list[Tile]
    ) -> _Done:
        """A short last batch leaves older tiles in its spare slots, and ignores their logits."""
        device, norm = self.device, self.network.normalisation
        with self.network.idle_lane() as lane:
            with watch.stage("gather"), device.finishing(lane.stream):
                for slot, tile in enumerate(tiles):
                    gather_tile(
                        device, tile.strip, tile.cols.start, scaling, norm, lane.tiles[slot]
                    )
            if self.screener:
                regions = [(tile.rows.owned_in_tile, tile.cols.owned_in_tile) for tile in tiles]
                logits, work = self.screener.run(lane, regions, threshold, watch)
            else:
                with watch.stage("network"), device.finishing(lane.stream):
                    logits, work = lane.run(), []
            with watch.stage("stitch"), device.finishing(lane.stream):
                stitcher = self._stitchers[id(lane)]
                for slot, tile in enumerate(tiles):
                    if logits is not None:
                        stitcher.add(logits[slot], tile.strip, tile.rows, tile.cols, threshold)
                runs = stitcher.take()
                owned = [self._owned(logits, i, tile) for i, tile in enumerate(tiles) if keep]
        return _Done(tiles, runs, owned, work)

    def _owned(self, logits: Array | None, slot: int, tile: Tile) -> np.ndarray:
        rows, cols, valid = tile.rows.owned_in_tile, tile.cols.owned_in_tile, tile.strip.valid
        if logits is None:
            owned = np.full((rows.stop - rows.start, cols.stop - cols.start), -np.inf, np.float32)
        else:
            owned = self.device.download(logits[slot, 0, rows, cols])
        if valid is not None:
            owned[~self.device.download(valid[rows, tile.cols.owned])] = np.nan
        return owned


def _strips(pending: Iterable[tuple[list[Tile], object]]) -> int:
    return len({tile.rows for batch, _ in pending for tile in batch})
