"""Reads any rows of a file that is stored in blocks, decoding each block once on the way down."""

from collections.abc import Callable

import numpy as np

MOST_HELD = 512 << 20  # bytes in a row of blocks; past this, rows are read just as they are asked

Fetch = Callable[[int, np.ndarray], object]  # fills an array with the rows from that one on


class BlockRows:
    """Reads on to the end of the last block that it touches, and holds that for the next read."""

    def __init__(
        self, fetch: Fetch, shape: tuple[int, int, int], dtype: np.dtype, block_height: int
    ) -> None:
        bands, self._height, width = shape
        fits = bands * block_height * width * dtype.itemsize <= MOST_HELD
        self._fetch, self._step = fetch, block_height if fits else 1
        self._held = 0, np.empty((bands, 0, width), dtype)

    def read(self, top: int, bottom: int) -> np.ndarray:
        """Bands x rows x columns. The next read may share these rows, so do not change them."""
        start, rows = self._held
        stop = start + rows.shape[1]
        if top < start or bottom > stop:
            kept = (rows[:, top - start :] if start <= top < stop else rows[:, :0]).copy()
            # The old rows go first, so that their memory is used again.
            self._held, rows = (top, kept), kept
            start = top if kept.size else top - top % self._step
            stop = min(self._height, bottom + -bottom % self._step)
            rows = np.empty((len(rows), stop - start, rows.shape[2]), rows.dtype)
            rows[:, : kept.shape[1]] = kept
            self._fetch(start + kept.shape[1], rows[:, kept.shape[1] :])
            self._held = start, rows
        return rows[:, top - start : bottom - start]
