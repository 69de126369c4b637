"""A scene at another pixel size, and the way back to its own grid."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from PIL import Image

from shipdet_engine.engine.assembly import LogitSink
from shipdet_engine.engine.grid import LEAST_OVERLAP, spans
from shipdet_engine.engine.lines import MOST_LINES
from shipdet_engine.engine.scaling import upload
from shipdet_engine.engine.scaling.fill import without_fill
from shipdet_engine.engine.source import LONGEST_SIDE, Source, as_strip, check_scene
from shipdet_engine.errors import SceneError
from shipdet_engine.kernels.device import Host
from shipdet_engine.kernels.tiles import Scaling, Strip

GREATEST_FACTOR = 32
PIECE = 1024  # the side, in the scene's pixels, of what is read and searched for fill at once


def size_within(
    sizes: tuple[float, float], pixel_size: tuple[float, float], shape: tuple[int, int]
) -> float | None:
    """The nearest of those sizes, as far as the limits allow. None if they allow no enlarging."""
    metres = min(max(math.sqrt(math.prod(pixel_size)), sizes[0]), sizes[1])
    zoom = np.array(pixel_size) / metres
    if zoom.max() > GREATEST_FACTOR or (zoom * _bounded(shape)).max() > LONGEST_SIDE:
        return None
    return min(metres, min(pixel_size) * GREATEST_FACTOR)


def _bounded(shape: tuple[int, int]) -> tuple[int, int]:
    """A stream's height is no side to be limited."""
    return 1 if shape[0] == MOST_LINES else shape[0], shape[1]


class Resampled:
    """`steps` is the number of the scene's own pixels in one of these, down and across.

    Fill is found first, as resampling would smear it. `fill` gathers its values.
    """

    on_gpu = False

    def __init__(
        self,
        source: Source,
        pixel_size: tuple[float, float],
        metres: float,
        scaling: Scaling,
        fill: set[float],
    ) -> None:
        self.name, self._source, self._scaling, self._fill = source.name, source, scaling, fill
        zoom = np.array(pixel_size) / metres
        if np.abs(np.log(zoom)).max() > math.log(GREATEST_FACTOR) + 1e-9:
            change = f"from {pixel_size[1]:.3g} m to {metres:g} m"
            raise SceneError(f"{self.name}: {change} is past the limit of {GREATEST_FACTOR} times")
        height, width = np.maximum(1, np.round(zoom * source.shape)).astype(int).tolist()
        self.shape = height, width
        self.steps = source.shape[0] / height, source.shape[1] / width
        self._reach = max(1.0, self.steps[0])  # of the filter, which widens so as not to alias
        limited = (1, width) if source.shape[0] == MOST_LINES else self.shape
        check_scene(self.name, limited, 1, np.dtype(np.float32))

    def read(self, top: int, bottom: int) -> Strip:
        count = min(bottom - top, math.ceil((bottom - top) * self.steps[0] / PIECE))
        cuts = [top + (bottom - top) * i // count for i in range(count + 1)]
        parts = [self._read(*ends) for ends in pairwise(cuts)]
        return as_strip(*(np.concatenate(layers) for layers in zip(*parts, strict=True)))

    def arrived(self, lines_arrived: Callable[[int], int], wanted: int) -> int:
        lines = lines_arrived(needed := math.ceil(wanted * self.steps[0] + self._reach))
        if lines == needed:
            return wanted
        return min(wanted, max(1, round(lines / self.steps[0])))

    def onto_scene(self, sink: LogitSink) -> LogitSink:
        """Each of the scene's pixels takes the logit of the resampled pixel that it lies in."""
        rows, cols = (
            ((np.arange(length) + 0.5) / step).astype(np.int64)
            for length, step in zip(self._source.shape, self.steps, strict=True)
        )

        def forward(top: int, logits: np.ndarray) -> None:
            first, last = np.searchsorted(rows, [top, top + len(logits)]).tolist()
            for start in range(first, last, 1024):
                sink(start, logits[np.ix_(rows[start : min(start + 1024, last)] - top, cols)])

        return forward

    def _read(self, top: int, bottom: int) -> tuple[np.ndarray, np.ndarray]:
        step, (height, width) = self.steps[0], self._source.shape
        first, host = max(0, math.floor(top * step - self._reach)), Host()
        strip = self._source.read(first, min(height, math.ceil(bottom * step + self._reach)))
        lefts = [cols.start for cols in spans(width, PIECE, LEAST_OVERLAP)]
        strip, _ = without_fill(host, upload(host, strip), lefts, PIECE, self._scaling, self._fill)
        box = 0, top * step - first, width, min(bottom * step - first, len(strip.pixels))

        def resized(layer: np.ndarray) -> np.ndarray:
            image = Image.fromarray(layer.astype(np.float32))
            size = self.shape[1], bottom - top
            return np.asarray(image.resize(size, Image.Resampling.BILINEAR, box))

        if strip.valid is None:
            pixels = resized(strip.pixels)
            valid = np.ones(pixels.shape, bool)
        else:
            weight = resized(strip.valid)
            pixels = resized(np.where(strip.valid, strip.pixels, 0)) / np.maximum(weight, 1e-6)
            valid = weight > 0.5
        if strip.pixels.dtype == np.uint8:  # which some models take as they are
            pixels = pixels.round().clip(0, 255).astype(np.uint8)
        return pixels, valid
