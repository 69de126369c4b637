"""The screen itself: scout a batch of tiles, then run windows, whole tiles or nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from shipdet_engine.engine.backends.interface import Lane
from shipdet_engine.engine.loaded_graph import LoadedGraph
from shipdet_engine.engine.screen.cover import UNOWNED, Planner, Shape, Window
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.format.screen import ScreenTuning
from shipdet_engine.kernels.device import Array
from shipdet_engine.kernels.windows import CELL, gather_windows, scatter_windows, survey_cells

DENSE_COST = 1.4  # of a whole tile, against windows of its area: they leave out its context
Region = tuple[slice, slice]  # the pixels of a tile that count


@dataclass
class Work:
    """What one tile took."""

    windows: list[Window] = field(default_factory=list)
    dense: bool = False
    risk: float = 0.0  # grows with the number of skipped cells that the scout nearly marked

    def tiles(self, side: int) -> float:
        """The area that ran, halos included."""
        return self.dense + sum(w.shape[0] * w.shape[1] for w in self.windows) * (CELL / side) ** 2


class Screener:
    """`windows` has a network for each of the rules' forms, in their order."""

    def __init__(
        self,
        scout: LoadedGraph,
        dense: LoadedGraph,
        windows: Sequence[LoadedGraph],
        rules: ScreenTuning,
    ) -> None:
        self.scout, self.dense, self.rules, self.device = scout, dense, rules, scout.device
        self._planner = Planner(scout.tile, rules)
        self._windows = {
            (form.height // CELL, form.width // CELL): network
            for form, network in zip(rules.windows, windows, strict=True)
        }

    def run(
        self, lane: Lane, regions: Sequence[Region], threshold: float, watch: Stopwatch
    ) -> tuple[Array | None, list[Work]]:
        """The logits of the tiles in the scout's `lane`, or None if nothing was marked."""
        device, tiles = self.device, lane.tiles[: len(regions)]
        with watch.stage("scout"), device.finishing(lane.stream):
            margins = device.download(lane.run()[: len(regions)])[:, 0] - self.rules.cutoff
        counted = np.zeros(margins.shape, bool)
        for cells, region in zip(counted, regions, strict=True):
            cells[tuple(cells_of(pixels, len(cells)) for pixels in region)] = True
        # Not `> 0`: a score that is not a number must not pass for an empty sea.
        marked, work = counted & ~(margins <= 0), [Work() for _ in regions]
        logits, owners = None, np.full(marked.shape, UNOWNED)
        if marked.any():
            with device.finishing(lane.stream):
                logits = device.xp.full(tiles.shape, -np.inf, np.float32)
            if self._windows:
                self._in_windows(lane, logits, marked, counted, owners, work, threshold, watch)
            else:
                work = [Work(dense=bool(cells.any())) for cells in marked]
            with watch.stage("network"):
                self._whole(tiles, [slot for slot, each in enumerate(work) if each.dense], logits)
        odds = np.exp(margins.clip(max=0)) * (counted & (owners == UNOWNED))
        for each, cells in zip(work, odds, strict=True):
            each.risk = float(cells.sum())
        return logits, work

    def _in_windows(
        self,
        lane: Lane,
        logits: Array,
        marked: np.ndarray,
        counted: np.ndarray,
        owners: np.ndarray,
        work: list[Work],
        threshold: float,
        watch: Stopwatch,
    ) -> None:
        """More windows follow any ship that runs out of the first, so that none is cut short."""
        device, peaks = self.device, None
        while True:
            with watch.stage("plan"):
                tables = self._plan(marked, owners, work)
            if not tables:
                break
            with watch.stage("windows"):
                with device.finishing(lane.stream):
                    placed = device.upload(owners)
                for shape, table in tables.items():
                    self._run_windows(self._windows[shape], lane.tiles, table, placed, logits)
                with device.finishing(lane.stream):
                    peaks = survey_cells(device, logits, placed)
            marked = counted & (owners == UNOWNED) & (peaks > threshold)
        if self.rules.doubt and peaks is not None:
            marginal = counted & _summits(peaks) & (np.abs(peaks - threshold) < self.rules.doubt)
            for each, cells in zip(work, marginal & (owners != UNOWNED), strict=True):
                each.dense |= bool(cells.any())

    def _plan(
        self, marked: np.ndarray, owners: np.ndarray, work: list[Work]
    ) -> dict[Shape, list[tuple[int, int, int, int]]]:
        tables = defaultdict(list)
        for slot, each in enumerate(work):
            if each.dense or not marked[slot].any():
                continue
            windows, first = self._planner.cover(marked[slot]), len(each.windows)
            if (
                sum(window.cost for window in each.windows + windows)
                > DENSE_COST * marked[slot].size
            ):
                each.dense = True
                continue
            self._planner.assign(windows, first, owners[slot])
            each.windows += windows
            for number, window in enumerate(windows, first):
                tables[window.shape].append((slot, number, window.top * CELL, window.left * CELL))
        return tables

    def _run_windows(
        self, network: LoadedGraph, tiles: Array, table: list, owners: Array, logits: Array
    ) -> None:
        with network.idle_lane() as lane, self.device.finishing(lane.stream):
            for rows in _batches(table, network.batch):
                placed = self.device.upload(np.array(rows, np.int64))
                gather_windows(self.device, tiles, placed, lane.tiles)
                scatter_windows(self.device, lane.run(), placed, owners, logits)

    def _whole(self, tiles: Array, slots: list[int], logits: Array) -> None:
        for batch in _batches(slots, self.dense.batch):
            with self.dense.idle_lane() as lane, self.device.finishing(lane.stream):
                for place, slot in enumerate(batch):
                    lane.tiles[place] = tiles[slot]
                found = lane.run()
                for place, slot in enumerate(batch):
                    logits[slot] = found[place]


def cells_of(pixels: slice, cells: int) -> slice:
    """The last cell also stands for the few pixels that a tile may have beyond it."""
    return slice(min(pixels.start // CELL, cells - 1), -(-pixels.stop // CELL))


def _batches(items: list, size: int) -> Iterator[list]:
    return (items[first : first + size] for first in range(0, len(items), size))


def _summits(peaks: np.ndarray) -> np.ndarray:
    padded = np.pad(peaks, [(0, 0), (1, 1), (1, 1)], "edge")
    around = np.lib.stride_tricks.sliding_window_view(padded, (1, 3, 3))
    return peaks >= around.max(axis=(3, 4, 5))
