"""Tiles in, runs of ship pixels out. The same code drives a CPU and a GPU.

Reading, each lane of the network, and labelling have a thread and a stream each. A thread waits
for its stream before it hands anything on, so the stages overlap with no ordering between streams.
"""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from queue import SimpleQueue

import numpy as np

from shipdet_engine.engine.network import LogitSource, Pool, Work
from shipdet_engine.engine.screen.record import Findings
from shipdet_engine.engine.screen.screener import Screener
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.engine.strips import Tile
from shipdet_engine.kernels.cells import CELL, count_cells
from shipdet_engine.kernels.device import Array
from shipdet_engine.kernels.tiles import Stitcher

SCREENED_AHEAD = 10  # tiles for each lane
MOST_STRIPS = 4  # that those tiles may keep in memory


@dataclass(frozen=True)
class Batch:
    tiles: list[Tile]
    runs: Array
    logits: list[np.ndarray]
    work: Work
    findings: Findings
    widened_before: int  # as its lane took it to be


class Pipeline:
    """One scene's run, of about so many `tiles`. A `screener` works through the same `network`."""

    def __init__(
        self,
        network: LogitSource,
        screener: Screener | None,
        tiles: int,
        threshold: float,
        watch: Stopwatch,
    ) -> None:
        self.network, self.screener, self.device = network, screener, network.device
        self.threshold, self.watch = threshold, watch
        self.tiles_computed, self.work, self.findings = 0, Work(), Findings()
        self.why_dense: str | None = None
        # A screen's pools are large, and a small scene must still keep every lane busy.
        self._slots = min(network.batch, -(-tiles // (network.lanes if screener else 1)))
        self._idle: SimpleQueue[tuple[Pool, Stitcher]] = SimpleQueue()
        for _ in range(network.lanes):
            pool = Pool.empty(self.device, self._slots, network.tile)
            with self.device.finishing(pool.stream):
                self._idle.put((pool, Stitcher(self.device, self._slots, network.tile)))

    def batches(self, tiles: Iterable[Tile], keep_logits: bool) -> Generator[Batch, None, None]:
        """In the tiles' order. A later call goes on with the same scene."""
        lanes, remaining, number = self.network.lanes, iter(tiles), self.tiles_computed
        # A screened port takes as long as dozens of tiles of sea, which must not wait for it.
        ahead = lanes * (max(2, SCREENED_AHEAD // self._slots) if self.screener else 2)
        threads = ThreadPoolExecutor(lanes, "shipdet-lane")
        pending: deque[tuple[list[Tile], Future[Batch]]] = deque()
        try:
            while batch := list(islice(remaining, self._slots)):
                pending.append((batch, threads.submit(self._compute, batch, number, keep_logits)))
                number += len(batch)
                while len(pending) >= ahead or (
                    len(pending) > lanes and _strips(pending) > MOST_STRIPS
                ):
                    yield self._accept(pending.popleft()[1].result(), keep_logits)
            while pending:
                yield self._accept(pending.popleft()[1].result(), keep_logits)
        finally:
            threads.shutdown(cancel_futures=True)

    def _accept(self, batch: Batch, keep: bool) -> Batch:
        """Lanes run ahead of the audit. A batch that started before a widening is done again."""
        if batch.widened_before != self.findings.widened:
            batch = self._compute(batch.tiles, self.tiles_computed, keep)
        self.tiles_computed += len(batch.tiles)
        for total, part in ((self.work, batch.work), (self.findings, batch.findings)):
            for name, count in vars(part).items():
                vars(total)[name] += count
        return batch

    def _compute(self, tiles: list[Tile], first: int, keep: bool) -> Batch:
        device, threshold, watch, network = self.device, self.threshold, self.watch, self.network
        room, stitcher = self._idle.get()
        try:
            pool, widened, findings = room.first(len(tiles)), self.findings.widened, Findings()
            with watch.stage("gather"), device.finishing(pool.stream):
                pool.computed.fill(False)  # the slots still hold earlier tiles' logits
                for slot, tile in enumerate(tiles):
                    tile.gather(device, network.normalisation, pool.tiles[slot])
                    place = tile.strip.valid, tile.rows, tile.cols, network.tile
                    count_cells(device, *place, pool.counted[slot])
                    if tile.cells is not None:
                        pool.counted[slot] &= device.upload(tile.cells)
            if self.screener:
                findings = self.screener.run(pool, threshold, watch, first, widened)
            else:
                with watch.stage("network"):
                    network.whole(pool, range(len(pool)))
            with watch.stage("stitch"), device.finishing(pool.stream):
                for slot, tile in enumerate(tiles):
                    where = tile.strip, tile.rows, tile.cols
                    stitcher.add(pool.logits[slot], *where, threshold, pool.computed[slot])
                runs = stitcher.take()
                owned = [self._owned(pool, slot, tile) for slot, tile in enumerate(tiles) if keep]
        finally:
            self._idle.put((room, stitcher))
        return Batch(tiles, runs, owned, pool.work, findings, widened)

    def _owned(self, pool: Pool, slot: int, tile: Tile) -> np.ndarray:
        rows, cols, valid = tile.rows.owned_in_tile, tile.cols.owned_in_tile, tile.strip.valid
        owned = self.device.download(pool.logits[slot, 0, rows, cols])
        if self.screener or tile.cells is not None:
            skipped = ~self.device.download(pool.computed[slot])
            for axis, pixels in ((1, cols), (0, rows)):
                cells = np.arange(pixels.start, pixels.stop) // CELL
                skipped = skipped.take(cells, axis, mode="clip")
            np.copyto(owned, -np.inf, where=skipped)
        if valid is not None:
            owned[~self.device.download(valid[rows, tile.cols.owned])] = np.nan
        return owned


def _strips(pending: Iterable[tuple[list[Tile], object]]) -> int:
    return len({tile.rows for batch, _ in pending for tile in batch})
