"""Sets a screen's cutoff, and finds the cheapest rules under which a graph passes the gate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import onnx
from scipy import ndimage

from shipdet_engine.calib.samples import Run, Sample, load_graph
from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.engine.screen.screener import Screener
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.errors import CalibrationError
from shipdet_engine.format.screen import ScreenTuning
from shipdet_engine.kernels.windows import CELL
from shipdet_engine.metrics.agreement import LEAST_KEPT, Agreement
from shipdet_engine.metrics.masks import CONFIDENT_MARGIN

SAFETY = 0.5  # logits of the scout, below the faintest confident ship that the gate would ask for
# The faintest of a hundred ships says little of the next thousand, so a cell is never skipped
# unless the scout is confident that it is empty.
HIGHEST_CUTOFF = -CONFIDENT_MARGIN
PIXELS_MISSED = 0.01  # the share of the mask whose blobs may go unmarked
# Each shape is a plan to load, and none more would save 3% of a port's windows.
CORES = ((32, 32), (32, 64), (64, 32), (64, 64), (64, 128), (128, 64), (128, 128), (256, 256))
RIM_CORE = 48
# Halo and doubt, cheapest first. After them, every marked tile runs whole.
LADDER = ((32, 0.0), (48, 0.0), (64, 0.0), (64, CONFIDENT_MARGIN))
# Other scenes agree less well than the held-out ones, so a bare pass is not taken.
ROOMY_IOU, IOU_GIVEN_UP = 0.93, 0.01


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
        self, cutoff: float, held_out: Sequence[Sample], dense_iou: float
    ) -> tuple[ScreenTuning, Agreement, float]:
        """Also returns the share of the held-out tiles that it computed."""
        scout, dense = (load_graph(self.backend, each) for each in (self.scout, self.dense))
        in_form = cache(partial(load_graph, self.backend, self.windows)) if self.windows else None
        for rules in self._ladder(cutoff, scout.tile):
            windows = list(map(in_form, rules.windows)) if in_form else []
            agreement, share = self._judge(Screener(scout, dense, windows, rules), held_out)
            roomy = agreement.iou >= min(ROOMY_IOU, dense_iou - IOU_GIVEN_UP) or not rules.shapes
            if agreement.verdict == "passed" and roomy:
                return rules, agreement, share
        raise CalibrationError(f"the screen fails the gate even with whole tiles ({agreement})")

    def _ladder(self, cutoff: float, tile: int) -> Iterator[ScreenTuning]:
        whole = ScreenTuning(cutoff)
        for halo, doubt in LADDER if self.windows else ():
            shapes = [[side + 2 * halo for side in core] for core in CORES]
            if shapes := [shape for shape in shapes if max(shape) <= tile]:
                rim = [2 * halo, min(tile, RIM_CORE + 2 * halo)]
                yield replace(whole, halo=halo, shapes=shapes, doubt=doubt, rims=[rim, rim[::-1]])
        yield whole

    def _judge(self, screener: Screener, held_out: Sequence[Sample]) -> tuple[Agreement, float]:
        device, [lane], total, tiles = screener.device, screener.scout.lanes, Agreement(), 0.0
        for sample in held_out:
            with device.finishing(lane.stream):
                lane.tiles[...] = device.upload(sample.tile)
            [region] = ndimage.find_objects(sample.counted.view(np.uint8))
            logits, [work] = screener.run(lane, [region], self.threshold, Stopwatch())
            with device.finishing(lane.stream):
                found = (
                    np.full_like(sample.tile, -np.inf)
                    if logits is None
                    else device.download(logits)[0, 0]
                )
            total += sample.agreement(found, self.threshold)
            tiles += work.tiles(len(sample.tile))
        return total, tiles / len(held_out)
