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
from queue import SimpleQueue

import numpy as np

from shipdet_engine.engine.backends.interface import Lane
from shipdet_engine.engine.logit_rows import LogitRows, LogitSink
from shipdet_engine.engine.network import Network
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.engine.strips import Tile, TileReader
from shipdet_engine.kernels.device import Array
from shipdet_engine.kernels.labelling import Labeller
from shipdet_engine.kernels.tiles import Scaling, Stitcher, gather_tile

Progress = Callable[[int, int], None]  # tiles passed, tiles in all


def logit_of(probability: float) -> float:
    """Rounded to FP32, so that the kernels and NumPy draw the very same line."""
    return float(np.float32(math.log(probability / (1 - probability))))


@dataclass(frozen=True)
class _Done:
    tiles: list[Tile]
    runs: Array
    logits: list[np.ndarray]


class Pipeline:
    def __init__(self, network: Network) -> None:
        self.network, self.device = network, network.device
        self._label_stream = self.device.new_stream()
        self._idle: SimpleQueue[tuple[Lane, Stitcher]] = SimpleQueue()
        for lane in network.lanes:
            with self.device.finishing(lane.stream):
                self._idle.put((lane, Stitcher(self.device, network.batch, network.tile)))

    def find_blobs(
        self,
        reader: TileReader,
        scaling: Scaling,
        threshold: float,
        on_logits: LogitSink | None = None,
        on_progress: Progress | None = None,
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
                if on_progress:
                    rows_before = grid.rows.index(last.rows) * len(grid.cols)
                    on_progress(rows_before + grid.cols.index(last.cols) + 1, len(grid))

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
        threads = ThreadPoolExecutor(lanes, "shipdet-lane")
        pending: deque[Future[_Done]] = deque()
        try:
            while batch := list(islice(remaining, self.network.batch)):
                pending.append(threads.submit(compute, batch))
                if len(pending) >= 2 * lanes:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            threads.shutdown(cancel_futures=True)

    def _compute(
        self, scaling: Scaling, threshold: float, keep: bool, watch: Stopwatch, tiles: list[Tile]
    ) -> _Done:
        """A short last batch leaves older tiles in its spare slots, and ignores their logits."""
        device, norm = self.device, self.network.normalisation
        lane, stitcher = self._idle.get()
        try:
            with watch.stage("gather"), device.finishing(lane.stream):
                for slot, tile in enumerate(tiles):
                    gather_tile(
                        device, tile.strip, tile.cols.start, scaling, norm, lane.tiles[slot]
                    )
            with watch.stage("network"), device.finishing(lane.stream):
                logits = lane.run()
            with watch.stage("stitch"), device.finishing(lane.stream):
                for slot, tile in enumerate(tiles):
                    stitcher.add(logits[slot], tile.strip, tile.rows, tile.cols, threshold)
                runs = stitcher.take()
                owned = [self._owned(logits[i, 0], tile) for i, tile in enumerate(tiles) if keep]
            return _Done(tiles, runs, owned)
        finally:
            self._idle.put((lane, stitcher))

    def _owned(self, logits: Array, tile: Tile) -> np.ndarray:
        rows, valid = tile.rows.owned_in_tile, tile.strip.valid
        owned = self.device.download(logits[rows, tile.cols.owned_in_tile])
        if valid is not None:
            owned[~self.device.download(valid[rows, tile.cols.owned])] = np.nan
        return owned
