"""The screen itself: scout a pool of tiles, compute the marks, follow ships out of them, audit."""

from dataclasses import dataclass

import numpy as np

from shipdet_engine.engine.loaded_graph import LoadedGraph
from shipdet_engine.engine.network import LogitSource, Pool
from shipdet_engine.engine.screen.audit import SHARP, WIDENINGS, turns_for
from shipdet_engine.engine.screen.record import Findings
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.format.screen import ScreenTuning
from shipdet_engine.kernels.cells import mark_cells, measure_rises, pick_probes, survey_cells
from shipdet_engine.metrics.masks import CONFIDENT_MARGIN


@dataclass(frozen=True)
class Screener:
    scout: LoadedGraph
    network: LogitSource
    rules: ScreenTuning

    def run(
        self, pool: Pool, threshold: float, watch: Stopwatch, first: int | None, widened: int = 0
    ) -> Findings:
        """`first` numbers the first tile in its scene; with None, nothing is audited.

        A miss widens the marks from its own tile on. So the tiles after it start again, and each
        ends as it would have had the tiles come one at a time.
        """
        found, run = Findings(), _PoolRun(self, pool, threshold, watch, first)
        start = 0
        while True:
            run.mark(start, widened + found.widened)
            tallies = run.follow()
            if first is None or not tallies["missed"].any():
                break
            start = int(np.flatnonzero(tallies["missed"])[0])
            found.missed += int(tallies["missed"][start])
            found.widened += 1
            run.forget(start + 1)
        probes = run.probes()
        found.tiles_audited, found.cells_audited = int((probes > 0).sum()), int(probes.sum())
        found.tiles_skipped = int((tallies["computed"] == 0).sum())
        found.confident = int(tallies["confident"].sum())
        return found


class _PoolRun:
    """The cells of one pool, which stay on the device."""

    def __init__(
        self, screen: Screener, pool: Pool, threshold: float, watch: Stopwatch, first: int | None
    ) -> None:
        self._network, self._rules, self._pool, self._watch = (
            screen.network,
            screen.rules,
            pool,
            watch,
        )
        self._device = device = screen.network.device
        self._limits = threshold, threshold + CONFIDENT_MARGIN, screen.rules.doubt
        self._first = first
        self._exact = np.zeros(len(pool), bool)
        with watch.stage("mark"), device.finishing(pool.stream):
            xp, cells = device.xp, pool.counted.shape
            self._scores = xp.empty((len(pool), 1, *cells[1:]), np.float32)
            self._marks, self._wanted = xp.empty(cells, np.bool_), xp.empty(cells, np.bool_)
            self._probes = xp.zeros(len(pool), np.int64)
            self._rises = measure_rises(device, pool.tiles, pool.counted)
            pool.computed.fill(False)
        with watch.stage("scout"):
            screen.scout.run_slots(pool.tiles, range(len(pool)), self._scores)

    def mark(self, start: int, widened: int) -> None:
        """From this slot on. What has been computed already counts as marked."""
        device, pool, widening = self._device, self._pool, WIDENINGS[widened]
        one_grey_level = 1 / self._network.normalisation.deviation
        limits = self._rules.cutoff - widening.lower, widening.sharp, one_grey_level
        scores, marks, wanted = self._scores[start:], self._marks[start:], self._wanted[start:]
        counted, computed = pool.counted[start:], pool.computed[start:]
        with self._watch.stage("mark"), device.finishing(pool.stream):
            evidence = scores, self._rises[start:]
            sharpness = mark_cells(device, evidence, counted, computed, limits, marks, wanted)
            if self._first is not None:
                numbers = range(self._first + start, self._first + len(pool))
                turns = turns_for(numbers, self._network.lone_cell, widened)
                evidence, probes = (scores, sharpness), self._probes[start:]
                pick_probes(device, evidence, counted, marks, turns, SHARP, wanted, probes)

    def follow(self) -> np.ndarray:
        """Computes what is wanted, then wherever a ship runs on, so that none is cut short."""
        pool = self._pool
        while True:
            with self._watch.stage("network"):
                self._network.marked(pool, self._wanted)
            tallies = self._survey()
            if not tallies["wanted"].any():
                break
        if self._rules.doubt and (doubted := (tallies["doubted"] > 0) & ~self._exact).any():
            self._exact |= doubted
            with self._watch.stage("network"):
                self._network.whole(pool, np.flatnonzero(doubted).tolist())
            return self._survey()
        return tallies

    def forget(self, start: int) -> None:
        self._exact[start:] = False
        with self._device.finishing(self._pool.stream):
            self._pool.computed[start:] = False
            self._probes[start:] = 0

    def probes(self) -> np.ndarray:
        with self._device.finishing(self._pool.stream):
            return self._device.download(self._probes)

    def _survey(self) -> np.ndarray:
        pool = self._pool
        cells = pool.counted, pool.computed, self._marks
        with self._watch.stage("mark"), self._device.finishing(pool.stream):
            return survey_cells(self._device, pool.logits, cells, self._limits, self._wanted)
