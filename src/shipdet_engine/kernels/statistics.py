"""Measures a tile in small square cells, and marks its fill. statistics.cu explains the fields."""

import numpy as np

from shipdet_engine.kernels.cells import CELL
from shipdet_engine.kernels.device import PIXEL_TYPES, Array, Device
from shipdet_engine.kernels.tiles import Strip

MEASURES = np.dtype(
    [(name, "f8") for name in ("count", "mean", "least", "peak", "bright", "noise")]
)
SURVEY = np.dtype([(name, "f8") for name in ("count", "edges", "cliffs", "nearest")])


class TileCells:
    """The tile of a strip that starts at column `left`. Results are on the host, one a cell."""

    def __init__(self, device: Device, strip: Strip, left: int, side: int) -> None:
        self.device, self.strip = device, strip
        height, width = strip.pixels.shape
        columns = min(side, width - left)
        self.shape = -(-height // CELL), -(-columns // CELL)
        self._place = height, width, left, columns

    def statistics(self) -> np.ndarray:
        table = self.device.xp.empty((*self.shape, MEASURES.itemsize // 8), np.float64)
        self._launch("cell_statistics", self.shape[0] * self.shape[1], table)
        cells = self.device.download(table).view(MEASURES)[..., 0]
        # Sums overflow beside a fill at the end of float's range.
        cells["mean"] = np.fmin(np.fmax(cells["mean"], cells["least"]), cells["peak"])
        cells["noise"] = np.fmin(cells["noise"], cells["peak"] - cells["least"])
        return cells

    def survey(self, value: float, asked: np.ndarray) -> np.ndarray:
        listed, found = np.flatnonzero(asked), np.zeros(self.shape, SURVEY)
        found["nearest"] = np.inf
        table = self.device.xp.empty((len(listed), SURVEY.itemsize // 8), np.float64)
        cells = self.device.upload(listed), len(listed)
        self._launch("survey_value", len(listed), float(value), *cells, table)
        found[asked] = self.device.download(table).view(SURVEY)[:, 0]
        return found

    def mark_fill(self, low: float, high: float, asked: np.ndarray, only_lone: bool) -> None:
        """Changes the strip's `valid`, which it must have."""
        listed = np.flatnonzero(asked)
        cells = self.device.upload(listed), len(listed)
        self._launch("mark_fill", len(listed), float(low), float(high), int(only_lone), *cells)

    def _launch(self, kernel: str, cells: int, *arguments: Array | int | float) -> None:
        pixels, valid = self.strip.pixels, self.strip.valid
        name, work = f"{kernel}<{PIXEL_TYPES[pixels.dtype]}>", cells * CELL**2 // 8
        self.device.launch(name, work, pixels, valid, *self._place, *arguments)
