"""A scene at another pixel size, and the way back to its own grid."""

import math

import numpy as np
from PIL import Image

from shipdet_engine.engine.assembly import LogitSink
from shipdet_engine.engine.source import Source, as_strip, check_scene
from shipdet_engine.errors import SceneError
from shipdet_engine.kernels.tiles import Strip

GREATEST_FACTOR = 32


class Resampled:
    """`steps` is the number of the scene's own pixels in one of these, down and across."""

    on_gpu = False

    def __init__(self, source: Source, pixel_size: tuple[float, float], metres: float) -> None:
        self.name, self._source = source.name, source
        zoom = np.array(pixel_size) / metres
        if np.abs(np.log(zoom)).max() > math.log(GREATEST_FACTOR):
            change = f"from {pixel_size[1]:.3g} m to {metres:g} m"
            raise SceneError(f"{self.name}: {change} is past the limit of {GREATEST_FACTOR} times")
        height, width = np.maximum(1, np.round(zoom * source.shape)).astype(int).tolist()
        self.shape = height, width
        self.steps = source.shape[0] / height, source.shape[1] / width
        check_scene(self.name, self.shape, 1, np.dtype(np.float32))

    def read(self, top: int, bottom: int) -> Strip:
        rows = max(1, int(1024 / self.steps[0]))
        parts = [self._read(row, min(row + rows, bottom)) for row in range(top, bottom, rows)]
        return as_strip(*(np.concatenate(layers) for layers in zip(*parts, strict=True)))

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
        reach = max(1.0, step)  # of the filter, which widens as it shrinks so as not to alias
        first = max(0, math.floor(top * step - reach))
        strip = self._source.read(first, min(height, math.ceil(bottom * step + reach)))
        box = 0, top * step - first, width, min(bottom * step, height) - first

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
