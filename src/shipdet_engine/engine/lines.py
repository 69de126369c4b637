"""A scene that arrives line by line, as a source that keeps only the lines still needed."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from shipdet_engine.engine.source import ArraySource, as_array, joined
from shipdet_engine.errors import SceneError
from shipdet_engine.kernels.device import Device
from shipdet_engine.kernels.tiles import Strip

MOST_LINES = 2_000_000_000  # rows are 32-bit integers


class Lines:
    """Its height is given as MOST_LINES. Reads may only move down, over lines that have arrived."""

    name = "stream"

    def __init__(self, strips: Iterable[Any], device: Device) -> None:
        self._device, self._stream = device, device.new_stream()
        try:
            self._strips = iter(strips)
        except TypeError:
            raise SceneError(f"{self.name}: must be an iterable of arrays") from None
        self._held: deque[tuple[int, Strip]] = deque()  # each with its first line
        self.received, self._borrowed = 0, False
        self.shape, self.on_gpu, self._form = (MOST_LINES, 0), False, ""

    def arrived(self, wanted: int) -> int:
        """Waits for that many lines. Returns their number, which is less only at the end."""
        while self.received < wanted:
            if self._borrowed:  # the sender may fill the same buffer again
                top, strip = self._held.pop()
                with self._device.finishing(self._stream):
                    self._held.append((top, joined([strip], self._xp)))
                self._borrowed = False
            try:
                array = next(self._strips)
            except StopIteration:
                break
            with self._device.finishing(self._stream):
                self._add(array)
        return min(wanted, self.received)

    def read(self, top: int, bottom: int) -> Strip:
        while self._held[0][0] + len(self._held[0][1].pixels) <= top:
            self._held.popleft()
        first, strip = self._held[0]
        self._held[0] = top, strip.rows(top - first, None)
        parts = [strip.rows(0, bottom - first) for first, strip in self._held if first < bottom]
        return joined(parts, self._xp)

    def _add(self, array: Any) -> None:
        name = f"{self.name}, at line {self.received}"
        array = as_array(array)[0]
        shape = array.shape
        if len(shape) != 2:
            raise SceneError(f"{name}: shape {shape} is not lines x columns")
        if shape[0] == 0:
            return
        if self.received + shape[0] > MOST_LINES:
            raise SceneError(f"{name}: past the limit of {MOST_LINES:,} lines")
        source = ArraySource(array, name=name)
        strip = source.read(0, shape[0])
        form = f"{shape[1]} columns of {strip.pixels.dtype}" + " on the GPU" * source.on_gpu
        if self._form not in ("", form):
            raise SceneError(f"{name}: has {form}, but the lines before it have {self._form}")
        self.shape, self.on_gpu, self._form = (MOST_LINES, shape[1]), source.on_gpu, form
        self._held.append((self.received, strip))
        self._xp, self._borrowed = source.xp, True
        self.received += shape[0]
