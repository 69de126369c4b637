"""Writes a graph for windows: parts of a tile, of any size, that know where in it they lie."""

import numpy as np
import onnx

from shipdet_engine.export.exporter import HalfExcept
from shipdet_engine.export.graph import TO_THE_END, GraphWriter, Value


class WindowWriter(GraphWriter):
    """The input's channels are normalised grey, and each pixel's row and column in the tile.

    A map at `level` has been halved that many times.
    """

    def __init__(self, tile: int, half_except: HalfExcept) -> None:
        super().__init__(half_except)
        self._tile = tile
        with self.part("window"), self.in_fp32():
            self.grey = self.slice(self.input, 1, 0, 1)
            # Both are columns: (batch, 1, length, 1).
            self._rows = self.slice(self.slice(self.input, 3, 0, 1), 1, 1, 2)
            cols = self.slice(self.slice(self.input, 2, 0, 1), 1, 2, 3)
            self._cols = self.transpose(cols, 0, 1, 3, 2)

    def ones(self, level: int) -> Value:
        with self.in_fp32():
            rows, cols = (self._at(level, places) for places in (self._rows, self._cols))
            grid = self.node("Add", rows, self.transpose(cols, 0, 1, 3, 2))
            return self.node("Min", self.node("Add", grid, np.array(1.0)), np.array(1.0))

    def double_in_tile(self, x: Value, level: int) -> Value:
        """Bilinear, up to `level`, with the corners of the tile aligned and not the window's.

        No resize operator can say that. But with each pixel repeated, the four that an output mixes
        are always its diagonal neighbours, and only their weights depend on the place.
        """
        with self.in_fp32():
            down, across = (
                self._second_share(level, places) for places in (self._rows, self._cols)
            )
            across = self.transpose(across, 0, 1, 3, 2)
        scales = self.constant(np.array([1, 1, 2, 2], np.float32))
        repeat = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        x = self.node("Resize", x, "", scales, mode="nearest", **repeat)
        # OpenVINO keeps this in integers, which it would not if the padding were zeros.
        x = self.node("Pad", x, np.array([0, 0, 1, 1] * 2), mode="edge")

        def neighbour(*ends: tuple[int, int]) -> Value:
            return self.node("Slice", x, *np.transpose(ends), np.array([2, 3]))

        def mix(first: Value, second: Value, share: Value) -> Value:
            return self.node("Add", first, self.node("Mul", self.node("Sub", second, first), share))

        sides = (0, -2), (2, TO_THE_END)
        above, below = (
            mix(neighbour(rows, sides[0]), neighbour(rows, sides[1]), across) for rows in sides
        )
        return mix(above, below, down)

    def finish_windows(self, logits: Value) -> onnx.ModelProto:
        return self.finish_as(logits, [3, "height", "width"], [1, "height", "width"])

    def _at(self, level: int, places: Value) -> Value:
        every = self.slice(places, 2, 0, step=1 << level) if level else places
        return self.node("Mul", every, np.array(0.5**level))

    def _second_share(self, level: int, places: Value) -> Value:
        fine, place = self._tile >> level, self._at(level, places)
        wanted = self.node("Mul", place, np.array((fine / 2 - 1) / (fine - 1)))
        first = self.node("Mul", self.node("Sub", place, np.array(1.0)), np.array(0.5))
        return self.node("Sub", wanted, self.node("Floor", first))
