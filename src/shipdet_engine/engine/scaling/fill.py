"""Finds fill: pixels that a file set to one value for want of data, without declaring it.

Fill lies far from the data, or meets it in a cliff. Water that was clipped to zero does neither:
its shores slope, and it has ships in it. Saturation is told from fill by its size.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shipdet_engine.engine.scaling.cells import quantile, sum_around
from shipdet_engine.engine.scaling.sea import SPAN_IN_NOISE
from shipdet_engine.kernels.device import Device
from shipdet_engine.kernels.labelling import label_pixels
from shipdet_engine.kernels.statistics import TileCells
from shipdet_engine.kernels.tiles import Scaling, Strip

NEAR_IN_NOISE = 12  # a cell of sea spans less
FAR_IN_NOISE = 60  # below the darkest ground
ABSURD_IN_CONTRAST = 10_000  # above the brightest, where no sensor saturates
ENOUGH_EDGES, CLIFF_SHARE = 32, 0.7
LONGEST_SHIP = 9  # cells
MOST_VALUES = 6  # in one tile


@dataclass(frozen=True)
class Fill:
    value: float
    cells: np.ndarray
    up_to: float  # resampling leaves a fringe of values between the fill and the data
    only_lone: bool = False


def without_fill(
    device: Device, strip: Strip, lefts: list[int], side: int, scaling: Scaling, found: set[float]
) -> tuple[Strip, list[np.ndarray]]:
    """The strip with its fill made invalid, and each tile's cells. The values join `found`."""
    given, measured = strip, []
    guess = strip.pixels.dtype != np.uint8 or scaling.for_type(strip.pixels.dtype).low is None
    for left in lefts:
        tile = TileCells(device, strip, left, side)
        cells = tile.statistics()
        for _ in range(MOST_VALUES):
            if not (fill := next(_fills(tile, cells, scaling.nodata, guess), None)):
                break
            if strip is given:  # whose `valid` is not ours to change
                valid = strip.valid
                valid = device.xp.ones(strip.pixels.shape, bool) if valid is None else valid.copy()
                tile.strip = strip = Strip(strip.pixels, valid)
            tile.mark_fill(fill.value, fill.up_to, fill.cells, fill.only_lone)
            before, cells = cells["count"].sum(), tile.statistics()
            if cells["count"].sum() == before:
                break
            found.add(fill.value)
        measured.append(cells)
    return strip, measured


def _fills(tile: TileCells, cells: np.ndarray, nodata: float | None, guess: bool) -> Iterator[Fill]:
    seen = cells["count"] > 0
    if nodata is not None:
        with np.errstate(over="ignore"):
            value = float(np.float32(nodata))
        holding = seen & (cells["least"] <= value) & (value <= cells["peak"])
        if holding.any():
            yield Fill(value, holding, value)
    elif guess and seen.any():
        yield from _Suspects(tile, cells).fills()


class _Suspects:
    """A tile's lowest value, its highest, and those at which many flat or sharp cells end."""

    def __init__(self, tile: TileCells, cells: np.ndarray) -> None:
        self.tile, self.cells = tile, cells
        self.seen = cells["count"] > 0
        self.flat = self.seen & (cells["least"] == cells["peak"])

    def fills(self) -> Iterator[Fill]:
        least = float(self.cells["least"][self.seen].min())
        peak = float(self.cells["peak"][self.seen].max())
        if least == peak:
            yield Fill(least, self.seen, least)
            return
        yield from self._low(least)
        yield from self._high(peak)
        ranges = self.cells["peak"] - self.cells["least"]
        sharp = self.flat | (self.seen & (ranges > NEAR_IN_NOISE * self._quiet(self.seen)))
        for ends in self.cells["least"], self.cells["peak"]:
            inner = ends[sharp & (least < ends) & (ends < peak)]
            values, counts = np.unique(inner, return_counts=True)
            if counts.max(initial=0) > LONGEST_SHIP:
                value = float(values[counts.argmax()])
                yield from self._between(value, sharp & (ends == value))

    def _low(self, value: float) -> Iterator[Fill]:
        holding = self.seen & (self.cells["least"] == value)
        quiet = self._quiet(rest := self.seen & ~holding)
        if self._is_noise(holding, quiet):
            return
        survey, far = self._survey(value, holding), FAR_IN_NOISE * quiet
        gap = min(survey["nearest"].min(), self.cells["least"][rest].min(initial=np.inf) - value)
        many = survey["count"].sum() >= ENOUGH_EDGES / 4
        if not (many or gap > SPAN_IN_NOISE * quiet) or (
            value >= 0 and gap <= far and self._has_ships(survey)
        ):
            return
        fringe = self.seen & (sum_around(holding, 1) > 0)
        clear = self.seen & ~fringe
        darkest = quantile(self.cells["mean"][clear], 0.02) if clear.any() else value
        # The crests of a clipped sea stay near the value, where fill's neighbours reach the ground.
        peaks = self.cells["peak"][holding & ~self.flat] - value
        crests = 4 * np.count_nonzero(peaks < (darkest - value) / 4) > len(peaks)
        if darkest - value > far and not crests:
            yield Fill(value, fringe, darkest - far / 2)
        elif (taken := holding if gap > far else _ending_in_cliffs(holding, survey)).any():
            yield Fill(value, taken, value)

    def _high(self, value: float) -> Iterator[Fill]:
        holding = self.seen & (self.cells["peak"] == value)
        quiet = self._quiet(rest := self.seen & ~holding)
        if self._is_noise(holding, quiet):
            return
        survey = self._survey(value, holding)
        gap = min(survey["nearest"].min(), value - self.cells["peak"][rest].max(initial=-np.inf))
        if rest.any():
            bright, dark = self.cells["bright"][rest], self.cells["least"][rest]
            contrast = max(quantile(bright, 0.98) - quantile(dark, 0.02), SPAN_IN_NOISE * quiet)
        else:
            contrast = value - gap - self.cells["least"][self.seen].min()
        if gap > ABSURD_IN_CONTRAST * contrast > 0:
            yield Fill(value, holding, value)
        if survey["count"].sum() < 3:
            return
        taken = _longer_than_ships(holding)
        if taken.any() and not gap > contrast > 0:
            taken = _ending_in_cliffs(taken, survey)
        if taken.any():
            yield Fill(value, taken, value)
        if gap > contrast > 0:  # optics spread a ship's light, so a lone pixel is a defect
            yield Fill(value, holding, value, only_lone=True)

    def _between(self, value: float, holding: np.ndarray) -> Iterator[Fill]:
        if not (long := _longer_than_ships(holding)).any():
            return
        near = self.seen & (sum_around(long, 1) > 0)
        survey = self._survey(value, near)
        if (taken := _ending_in_cliffs(near, survey)).any() and not self._has_ships(survey):
            # Cells that also hold a more extreme pixel lie among those that were noticed.
            yield Fill(value, self.seen & (sum_around(taken, LONGEST_SHIP) > 0), value)

    def _survey(self, value: float, holding: np.ndarray) -> np.ndarray:
        """The inside of a flat area has no edges, and is not looked at."""
        inside = holding & self.flat & (self.cells["least"] == value)
        if inside.any():
            inside &= sum_around(self.seen & ~inside, 1) == 0
        survey = self.tile.survey(value, holding & ~inside)
        survey["count"][inside] = self.cells["count"][inside]
        return survey

    def _quiet(self, among: np.ndarray) -> float:
        noises = self.cells["noise"][among & ~self.flat]
        return quantile(noises, 0.05) if len(noises) else np.inf

    def _is_noise(self, holding: np.ndarray, quiet: float) -> bool:
        """Whether an extreme is only the sea's noise, which needs no closer look."""
        ranges = self.cells["peak"][holding] - self.cells["least"][holding]
        return bool(0 < ranges.min() <= ranges.max() < NEAR_IN_NOISE * quiet < np.inf)

    def _has_ships(self, survey: np.ndarray) -> bool:
        """Whether anything small lies alone amid the value, clear of the tile's sides."""
        other = self.cells["count"] > survey["count"]
        if not (self.seen & ~other).any():
            return False
        alone = other & ~_longer_than_ships(other)
        sides = np.ones(other.shape, bool)
        sides[1:-1, 1:-1] = False
        labels = label_pixels(alone)
        return bool((np.bincount(labels, sides[alone]) == 0).any())


def _longer_than_ships(cells: np.ndarray) -> np.ndarray:
    """Those in groups that are longer than any ship, or that cross the whole tile."""
    longer = np.zeros_like(cells)
    if not (sum_around(cells, 1)[cells] >= 3).any():  # scattered, as is usual
        return longer
    labels = label_pixels(cells)
    for places, length in zip(cells.nonzero(), cells.shape, strict=True):
        first, last = np.full(len(labels), length), np.zeros(len(labels), int)
        np.minimum.at(first, labels, places)
        np.maximum.at(last, labels, places)
        longer[cells] |= (last - first)[labels] >= min(LONGEST_SHIP, max(length - 1, 3))
    return longer


def _ending_in_cliffs(cells: np.ndarray, survey: np.ndarray) -> np.ndarray:
    """Each group is judged alone, so clipped water elsewhere has no say. Specks vote as one."""
    labels, taken = label_pixels(cells) + 1, np.zeros_like(cells)
    edges, cliffs = survey["edges"][cells], survey["cliffs"][cells]
    labels[np.bincount(labels, edges)[labels] < ENOUGH_EDGES] = 0
    edges, cliffs = np.bincount(labels, edges), np.bincount(labels, cliffs)
    taken[cells] = ((edges >= ENOUGH_EDGES) & (cliffs >= CLIFF_SHARE * edges))[labels]
    return taken
