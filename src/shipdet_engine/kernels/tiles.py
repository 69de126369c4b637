"""Gathers tiles from a strip of the scene, and stitches their logits back as runs of foreground."""

from dataclasses import dataclass, replace

import numpy as np

from shipdet_engine.kernels.device import PIXEL_TYPES, Array, Device

RUN_FIELDS = 5  # row, start, end, peak, touches_nodata


@dataclass(frozen=True)
class Strip:
    """Whole rows of a scene. `valid` is None where every pixel is."""

    pixels: Array
    valid: Array | None = None

    def rows(self, top: int, bottom: int | None) -> "Strip":
        return Strip(
            self.pixels[top:bottom], None if self.valid is None else self.valid[top:bottom]
        )


@dataclass(frozen=True)
class Span:
    """A tile along one axis: where it starts, and the part of the scene that it alone decides."""

    start: int
    own_start: int
    own_stop: int

    @property
    def owned(self) -> slice:
        return slice(self.own_start, self.own_stop)

    @property
    def owned_in_tile(self) -> slice:
        return slice(self.own_start - self.start, self.own_stop - self.start)


@dataclass(frozen=True)
class Scaling:
    """`low` becomes grey 0 and `high` grey 255. Without them, each tile's sea is levelled.

    8-bit pixels then go in as they are, unless `stretch_8_bit`. Pixels that equal `nodata` hold no
    data; without it, fill is looked for.
    """

    low: float | None = None
    high: float | None = None
    stretch_8_bit: bool = False
    nodata: float | None = None

    def for_type(self, dtype: np.dtype) -> "Scaling":
        as_it_is = self.low is None and dtype == np.uint8 and not self.stretch_8_bit
        return replace(self, low=0.0, high=255.0) if as_it_is else self


@dataclass(frozen=True)
class Levels:
    """How one tile's pixels become grey levels. The arrays are on the device; see tiles.cu."""

    corners: Array
    near_data: Array
    low: float
    gain: float
    sea_grey: float
    knee: float


@dataclass(frozen=True)
class Normalisation:
    """The network takes (grey - mean) / deviation."""

    mean: float = 0.0
    deviation: float = 1.0

    def apply(self, grey: np.ndarray) -> np.ndarray:
        return (grey.astype(np.float32) - self.mean) / self.deviation


def gather_tile(
    device: Device, strip: Strip, left: int, levels: Levels, norm: Normalisation, tile: Array
) -> None:
    numbers = levels.low, levels.gain, levels.sea_grey, levels.knee, norm.mean, norm.deviation
    device.launch(
        f"gather_tile<{PIXEL_TYPES[strip.pixels.dtype]}>",
        tile.size // 8,  # it is quick, and a second thread would cost more than it saved
        *(strip.pixels, strip.valid, *strip.pixels.shape, left, levels.corners, levels.near_data),
        *(*map(float, numbers), tile.shape[-1], tile),
    )


class Stitcher:
    """Collects the runs of up to `batch` tiles, with room for the worst case: a checkerboard."""

    def __init__(self, device: Device, batch: int, side: int) -> None:
        self.device = device
        self._runs = device.xp.empty((batch * side * (side + 1) // 2, RUN_FIELDS), np.int32)
        self._counters = device.xp.zeros(2, np.int64)

    def add(
        self,
        logits: Array,
        strip: Strip,
        rows: Span,
        cols: Span,
        threshold: float,
        computed: Array | None = None,
    ) -> None:
        """With `computed`, only those cells hold logits."""
        self.device.launch(
            "stitch_tile",
            logits.size,
            *(logits, logits.shape[-1], rows.start, cols.start),
            *(rows.own_start, rows.own_stop, cols.own_start, cols.own_stop),
            *(strip.valid, *strip.pixels.shape, float(threshold), computed),
            *(self._runs, self._counters),
        )

    def take(self) -> Array:
        """The runs added since the last call, in no order. They stay on the device."""
        count, not_numbers = self.device.download(self._counters).tolist()
        self._counters.fill(0)
        if not_numbers:
            raise FloatingPointError(f"{not_numbers} logits are not numbers")
        return self._runs[:count].copy()
