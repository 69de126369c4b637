"""Sets a screen's cutoff, and finds the cheapest rules under which a graph passes the gate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from scipy import ndimage

from shipdet_engine.calib.samples import Run, Sample, load_graph
from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.engine.network import Dense, Pool
from shipdet_engine.engine.screen.screener import Screener
from shipdet_engine.engine.screen.windows import Windows
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.errors import CalibrationError
from shipdet_engine.format.screen import ScreenTuning
from shipdet_engine.kernels.cells import CELL
from shipdet_engine.metrics.agreement import LEAST_KEPT, Agreement
from shipdet_engine.metrics.masks import CONFIDENT_MARGIN

SAFETY = 0.5  # logits of the scout, below the faintest confident ship that the gate would ask for
# The faintest of a hundred ships says little of the next thousand, so a cell is never skipped
# unless the scout is confident that it is empty.
HIGHEST_CUTOFF = -CONFIDENT_MARGIN
PIXELS_MISSED = 0.01  # the share of the mask whose blobs may go unmarked
CORE = 48  # pixels of a window's side that it decides
# Halo and doubt, cheapest first. After them, every marked tile runs whole.
LADDER = ((32, 0.0), (48, 0.0), (64, 0.0), (64, CONFIDENT_MARGIN))
# Other scenes agree less well than the held-out ones, so a bare pass is not taken.
ROOMY_IOU, IOU_GIVEN_UP = 0.93, 0.01
DEFAULT_IOU = 0.965  # for the graph that a CPU screens with by default, which must reach 0.95


def choose_cutoff(scout: Run, samples: Sequence[Sample], threshold: float) -> float:
    """One marked cell is enough for a blob, since windows follow it from there."""
    scores, areas, peaks = [], [], []
    for sample in samples:
        cells = scout(sample.tile)
        labels, _ = ndimage.label(sample.ships(threshold), np.ones((3, 3)))
        rows, cols = labels.nonzero()
        blob = labels[rows, cols]
        blobs, counts = np.unique(blob, return_counts=True)
        if len(blobs):
            seen = cells[tuple(np.minimum(each // CELL, len(cells) - 1) for each in (rows, cols))]
            scores += list(ndimage.maximum(seen, blob, blobs))
            peaks += list(ndimage.maximum(sample.reference[rows, cols], blob, blobs))
            areas += list(counts)
    order = np.argsort(scores)
    missed = np.cumsum(np.array(areas)[order]) / sum(areas)
    for_the_mask = np.array(scores)[order][np.searchsorted(missed, PIXELS_MISSED)]
    confident = np.array(scores)[np.array(peaks) >= threshold + CONFIDENT_MARGIN]
    faintest = np.quantile(confident, 1 - LEAST_KEPT, method="lower")
    return round(float(min(for_the_mask, faintest - SAFETY, HIGHEST_CUTOFF)), 3)


@dataclass(frozen=True)
class ScreenSearch:
    """Without its `backend`, the graphs are emulated."""

    scout: onnx.ModelProto
    dense: onnx.ModelProto
    windows: onnx.ModelProto | None
    backend: Backend | None
    threshold: float

    def fit(
        self, cutoff: float, held_out: Sequence[Sample], dense_iou: float, wanted: float = ROOMY_IOU
    ) -> tuple[ScreenTuning, Agreement, float]:
        """Also returns the share of the held-out tiles that it computed."""
        scout, dense = (load_graph(self.backend, each) for each in (self.scout, self.dense))
        for rules in self._ladder(cutoff, scout.tile):
            network = Dense(dense)
            if self.windows and rules.window:
                windows = load_graph(self.backend, self.windows, rules.window)
                network = Windows(dense, windows, rules.halo)
            agreement, share = judge(Screener(scout, network, rules), held_out, self.threshold)
            roomy = agreement.iou >= min(wanted, dense_iou - IOU_GIVEN_UP) or not rules.window
            if agreement.verdict == "passed" and roomy:
                return rules, agreement, share
        raise CalibrationError(f"the screen fails the gate even with whole tiles ({agreement})")

    def _ladder(self, cutoff: float, tile: int) -> Iterator[ScreenTuning]:
        whole = ScreenTuning(cutoff)
        for halo, doubt in LADDER if self.windows else ():
            if (window := CORE + 2 * halo) <= tile:
                yield replace(whole, halo=halo, window=window, doubt=doubt)
        yield whole


def judge(
    screener: Screener, held_out: Sequence[Sample], threshold: float
) -> tuple[Agreement, float]:
    """With no audit, which would hide the scout's misses."""
    device, side, total = screener.network.device, screener.network.tile, Agreement()
    pool = Pool.empty(device, 1, side)
    cell = np.minimum(np.arange(side) // CELL, pool.counted.shape[-1] - 1)
    starts = np.unique(cell) * CELL
    for sample in held_out:
        counted = np.logical_or.reduceat(np.logical_or.reduceat(sample.counted, starts), starts, 1)
        with device.finishing(pool.stream):
            pool.tiles[...] = device.upload(sample.tile)
            pool.counted[...] = device.upload(counted)
        screener.run(pool, threshold, Stopwatch(), first=None)
        with device.finishing(pool.stream):
            computed = device.download(pool.computed)[0][np.ix_(cell, cell)]
            found = np.where(computed, device.download(pool.logits)[0, 0], -np.inf)
        total += sample.agreement(found, threshold)
    return total, pool.work.tiles / len(held_out)
