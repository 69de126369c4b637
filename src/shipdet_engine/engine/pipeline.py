"""Tiles in, runs of ship pixels out. The same code drives a CPU and a GPU.

Reading, each lane of the network, and labelling have a thread and a stream each. A thread waits
for its stream before it hands anything on, so the stages overlap with no ordering between streams.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from shipdet_engine.engine.loaded_graph import LoadedGraph
from shipdet_engine.engine.screen.audit import Audit
from shipdet_engine.engine.screen.screener import Screener, Work
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.engine.strips import Tile
from shipdet_engine.kernels.device import Array
from shipdet_engine.kernels.tiles import Stitcher

SCREENED_AHEAD = 10  # tiles for each lane
MOST_STRIPS = 4  # that those tiles may keep in memory


@dataclass(frozen=True)
class Batch:
    tiles: list[Tile]
    runs: Array
    logits: list[np.ndarray]
    work: list[Work]


class Pipeline:
    """One scene's run. With a `screener`, tiles are gathered for its scout, the `network`."""

    def __init__(
        self, network: LoadedGraph, screener: Screener | None, threshold: float, watch: Stopwatch
    ) -> None:
        self.network, self.screener, self.device = network, screener, network.device
        self.threshold, self.watch, self.tiles_computed = threshold, watch, 0
        self.audit = screener and Audit(screener.dense, threshold, watch)
        self.why_dense: str | None = None
        self._stitchers = {}
        for lane in network.lanes:
            with self.device.finishing(lane.stream):
                self._stitchers[id(lane)] = Stitcher(self.device, network.batch, network.tile)

    def batches(self, tiles: Iterable[Tile], keep_logits: bool) -> Generator[Batch, None, None]:
        with closing(self._in_order(partial(self._compute, keep_logits), tiles)) as batches:
            for batch in batches:
                self.tiles_computed += len(batch.tiles)
                for tile, work in zip(batch.tiles, batch.work, strict=False):
                    assert self.audit
                    self.audit.offer(tile, work, batch.runs)
                yield batch
        if self.screener and self.audit:
            self.audit.settle()

    def _in_order(
        self, compute: Callable[[list[Tile]], Batch], tiles: Iterable[Tile]
    ) -> Generator[Batch, None, None]:
        lanes, remaining = len(self.network.lanes), iter(tiles)
        # A screened port takes as long as dozens of tiles of sea, which must not wait for it.
        ahead = lanes * (max(2, SCREENED_AHEAD // self.network.batch) if self.screener else 2)
        threads = ThreadPoolExecutor(lanes, "shipdet-lane")
        pending: deque[tuple[list[Tile], Future[Batch]]] = deque()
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

    def _compute(self, keep: bool, tiles: list[Tile]) -> Batch:
        """A short last batch leaves older tiles in its spare slots, and ignores their logits."""
        device, threshold, watch = self.device, self.threshold, self.watch
        with self.network.idle_lane() as lane:
            with watch.stage("gather"), device.finishing(lane.stream):
                for slot, tile in enumerate(tiles):
                    tile.gather(device, self.network.normalisation, lane.tiles[slot])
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
        return Batch(tiles, runs, owned, work)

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
