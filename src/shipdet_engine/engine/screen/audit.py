"""Runs a seeded few of a scene's screened tiles dense, to catch a screen that does not suit it."""

import math
import random
from dataclasses import dataclass
from typing import Any

import numpy as np

from shipdet_engine.engine.network import Network
from shipdet_engine.engine.screen.screener import Work
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.engine.strips import Tile
from shipdet_engine.kernels.device import Array, Host
from shipdet_engine.kernels.labelling import Labeller
from shipdet_engine.kernels.tiles import Scaling, Stitcher, gather_tile

CONFIDENT_MARGIN = 2.2  # logits above the threshold: a score of 0.9 at the usual 0.5
ONE_IN = 50


class MissedShipError(Exception):
    """The scene must be run dense."""


@dataclass(frozen=True)
class _Candidate:
    lot: float
    tile: Tile
    runs: Array  # of its whole batch


class Audit:
    """It draws one of every fifty tiles, favouring those where the scout nearly marked more."""

    def __init__(
        self, dense: Network, scaling: Scaling, threshold: float, watch: Stopwatch
    ) -> None:
        self._dense, self._scaling, self._threshold, self._watch = dense, scaling, threshold, watch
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
                norm = self._dense.normalisation
                gather_tile(device, tile.strip, tile.cols.start, self._scaling, norm, lane.tiles[0])
                logits, runs = device.download(lane.run()[0, 0]), device.download(drawn.runs)
                on_host = tile.on_host(device)
            found = np.zeros(logits.shape, bool)
            for row, start, end in (
                runs[:, :3] - [tile.rows.start, *[tile.cols.start] * 2]
            ).tolist():
                if 0 <= row < len(found) and start >= 0:
                    found[row, start:end] = True
            # The same mask twice gives the same blobs in the same order.
            peaks = _peaks(logits, on_host, self._threshold)
            overlaps = _peaks(np.where(logits > self._threshold, 1 + found, 0), on_host, 0.5)
        confident = peaks >= self._threshold + CONFIDENT_MARGIN
        self._audited += 1
        self._confident += int(confident.sum())
        self._missed += int((confident & (overlaps < 2)).sum())
        if self._missed:
            raise MissedShipError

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


def _peaks(values: np.ndarray, tile: Tile, threshold: float) -> np.ndarray:
    host = Host()
    stitcher, labeller = Stitcher(host, 1, len(values)), Labeller(host)
    stitcher.add(values.astype(np.float32), tile.strip, tile.rows, tile.cols, threshold)
    labeller.add(stitcher.take(), rows_done=0)
    return labeller.finish()["peak"]
