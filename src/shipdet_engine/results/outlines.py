"""The outlines of ships' own pixels, which the report draws and gives back as labels."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import rasterio
from rasterio import features

from shipdet_engine.metrics.masks import ship_mask

BOX = ["row_min", "row_max", "col_min", "col_max"]
Outline = list[list[int]]  # rings of x, y, x, y... from the corner of the ship's box


class PackedMask:
    """A sink for a scene's logits. It keeps their mask, compressed to almost nothing."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._strips: dict[int, tuple[int, bytes]] = {}

    def __call__(self, top: int, logits: np.ndarray) -> None:
        bits = np.packbits(ship_mask(logits, self._threshold), axis=1)
        self._strips[top] = len(bits), zlib.compress(bits.tobytes(), 1)

    def outlines(self, ships: np.ndarray) -> list[Outline]:
        parts: list[list[np.ndarray]] = [[] for _ in ships]
        boxes = ships[BOX].tolist()
        for top, bits in self._unpacked():
            crossing = (ships["row_max"] >= top) & (ships["row_min"] < top + len(bits))
            for index in np.flatnonzero(crossing).tolist():
                first, last, left, right = boxes[index]
                part = bits[max(0, first - top) : last + 1 - top, left // 8 : right // 8 + 1]
                parts[index].append(
                    np.unpackbits(part, axis=1)[:, left % 8 :][:, : right + 1 - left]
                )
        with rasterio.Env():
            return [_outline(np.concatenate(each)) for each in parts]

    def pixels_outside(self, ships: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows and columns of those that lie in none of these ships' boxes."""
        for top, bits in self._unpacked():
            pixels = np.unpackbits(bits, axis=1).view(bool)
            crossing = ships[(ships["row_max"] >= top) & (ships["row_min"] < top + len(bits))]
            for first, last, left, right in crossing[BOX].tolist():
                pixels[max(0, first - top) : last + 1 - top, left : right + 1] = False
            rows, cols = np.divmod(np.flatnonzero(pixels), pixels.shape[1])
            yield top + rows, cols

    def _unpacked(self) -> Iterator[tuple[int, np.ndarray]]:
        for top, (rows, packed) in sorted(self._strips.items()):
            yield top, np.frombuffer(zlib.decompress(packed), np.uint8).reshape(rows, -1)


def _outline(box: np.ndarray) -> Outline:
    """A neighbour may reach into the box, so the shape that spans most of it is taken."""
    height, width = box.shape
    if box.all() or not box.any():  # a speck found at a finer size may leave no pixel at this one
        return [[0, 0, 0, height, width, height, width, 0, 0, 0]]
    shapes = [shape["coordinates"] for shape, _ in features.shapes(box, box, connectivity=8)]
    return flattened(max(shapes, key=lambda rings: np.ptp(rings[0], axis=0).prod()))


def flattened(rings: Iterable[Any]) -> Outline:
    return [[int(value) for point in ring for value in point] for ring in rings]
