"""Lays square windows over marked cells, and moves them between their tiles and a network."""

import numpy as np

from shipdet_engine.kernels.cells import CELL
from shipdet_engine.kernels.device import Array, Device


class Layout:
    """Windows of `pixels` a side, at `most` for a tile. Their cores are noted in `computed`.

    Only the count for each tile reaches the host.
    """

    def __init__(
        self, device: Device, marks: Array, computed: Array, pixels: int, halo: int, most: int
    ) -> None:
        xp, slots = device.xp, len(marks)
        self._device, self._pixels, self._most = device, pixels, most
        self._owners = xp.full(marks.shape, -1, np.int32)
        self._corners, counts = xp.empty((slots, most), np.int32), xp.empty(slots, np.int64)
        sizes = *marks.shape[:2], pixels // CELL, halo // CELL, most
        outputs = computed, self._owners, self._corners, counts
        device.launch("place_windows", slots, marks, *sizes, *outputs)
        counts = device.download(counts)
        self.crowded: list[int] = np.flatnonzero(counts < 0).tolist()  # slots that need too many
        self._places = device.upload(np.flatnonzero(np.arange(most) < counts[:, None]))

    def __len__(self) -> int:
        return len(self._places)

    def gather(self, tiles: Array, first: int, windows: Array) -> None:
        self._launch("gather_windows", tiles, tiles.shape[-1], first, len(windows), windows)

    def scatter(self, found: Array, first: int, logits: Array) -> None:
        side = logits.shape[-1]
        self._launch("scatter_windows", found, side, first, len(found), self._owners, logits)

    def _launch(
        self, kernel: str, source: Array, side: int, first: int, batch: int, *rest: Array
    ) -> None:
        places = self._places[first : first + batch]
        table = self._corners, self._most, places, len(places), self._pixels
        self._device.launch(kernel, len(places) * self._pixels**2, source, side, *table, *rest)
