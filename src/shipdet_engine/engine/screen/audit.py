"""Runs a seeded few of a scene's screened tiles dense, to catch a screen that does not suit it."""

import math
import random
from dataclasses import dataclass
from typing import Any

import numpy as np

from shipdet_engine.engine.loaded_graph import LoadedGraph
from shipdet_engine.engine.screen.screener import Work
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.engine.strips import Tile
from shipdet_engine.kernels.device import Array
from shipdet_engine.metrics.masks import confident_kept

ONE_IN = 50


class MissedShipError(Exception):
    """The scene must be run dense. Its argument is the audit."""


@dataclass(frozen=True)
class _Candidate:
    lot: float
    tile: Tile
    runs: Array  # of its whole batch


class Audit:
    """It draws one of every fifty tiles, favouring those where the scout nearly marked more."""

    def __init__(self, dense: LoadedGraph, threshold: float, watch: Stopwatch) -> None:
        self._dense, self._threshold, self._watch = dense, threshold, watch
        self._drawn: _Candidate | None = None
        self._computed = 0.0
        self._offered = self._whole = self._windows = self._empty = 0
        self._audited = self._confident = self._missed = 0

    def offer(self, tile: Tile, work: Work, runs: Array) -> None:
        self._offered += 1
        self._whole += work.dense
        self._windows += len(work.windows)
        self._empty += not (work.dense or work.windows)
        self._computed += work.tiles(self._dense.tile)
        # The scout's own scores seed it, so a rerun draws the same tiles and another scene others.
        seeded = random.Random(f"{self._offered} {work.risk}")
        lot = seeded.expovariate(1 + math.sqrt(work.risk))
        if not work.dense and (self._drawn is None or lot < self._drawn.lot):
            self._drawn = _Candidate(lot, tile, runs)
        if self._offered % ONE_IN == 0:
            self.settle()

    def settle(self) -> None:
        """Audits the tile that has been drawn, and raises if it shows a miss."""
        drawn, self._drawn = self._drawn, None
        if drawn is None:
            return
        device, tile = self._dense.device, drawn.tile
        with self._watch.stage("audit"):
            with self._dense.idle_lane() as lane, device.finishing(lane.stream):
                tile.gather(device, self._dense.normalisation, lane.tiles[0])
                logits, runs = device.download(lane.run()[0, 0]), device.download(drawn.runs)
                logits[~tile.counted(device, len(logits))] = np.nan
            found = np.zeros(logits.shape, bool)
            for row, start, end in (
                runs[:, :3] - [tile.rows.start, *[tile.cols.start] * 2]
            ).tolist():
                if 0 <= row < len(found) and start >= 0:
                    found[row, start:end] = True
            confident, kept = confident_kept(logits, self._threshold, found)
        self._audited += 1
        self._confident += confident
        self._missed += confident - kept
        if self._missed:
            raise MissedShipError(self)

    def as_record(self) -> dict[str, Any]:
        """The share counts halos and the audit, against running every tile with data dense."""
        return {
            "share_computed": round((self._computed + self._audited) / max(1, self._offered), 5),
            "windows": self._windows,
            "tiles_skipped": self._empty,
            "tiles_dense": self._whole,
            "audit": {
                "result": "failed" if self._missed else "passed",
                "tiles": self._audited,
                "confident": self._confident,
                "missed": self._missed,
            },
        }
