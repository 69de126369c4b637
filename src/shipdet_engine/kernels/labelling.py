"""Joins runs of foreground into blobs, across tiles and down the scene."""

import numpy as np

from shipdet_engine.kernels.blobs import BLOB, COLUMNS, SUMS, measurements
from shipdet_engine.kernels.device import Array, Device, Host
from shipdet_engine.kernels.tiles import RUN_FIELDS

ALL_ROWS = 2**31 - 1
# These bound the memory, whatever the scene.
MOST_BLOBS, MOST_RUNS = 5_000_000, 12_000_000


class Labeller:
    """Runs wait until `patience` of them have come, so an ordinary scene is labelled in one pass.

    Between passes it keeps only the runs of the last row, and the blobs that they leave open.
    """

    def __init__(self, device: Device, patience: int = 1 << 18) -> None:
        self.device, self.patience = device, patience
        self._closed_count = 0
        self._rows_labelled = 0
        self._closed = [np.empty(0, BLOB)]
        self._waiting: list[Array] = []
        xp = device.xp
        self._edge = xp.empty((0, RUN_FIELDS), np.int32)
        self._edge_parents = xp.empty(0, np.int64)
        self._open = xp.empty((0, COLUMNS), np.int64)
        self._open_runs = xp.empty(0, np.int64)  # for each open blob, one of its runs in the edge

    def add(self, runs: Array, rows_done: int) -> None:
        """`runs` come in any order. With them, every row before `rows_done` is complete."""
        if len(runs):
            self._waiting.append(runs)
        waiting = sum(map(len, self._waiting))
        if waiting > MOST_RUNS:
            raise OverflowError(f"{MOST_RUNS:,} runs of ship pixels in one row of tiles")
        if rows_done > self._rows_labelled and waiting >= self.patience:
            self._label(rows_done)
            self._rows_labelled = rows_done

    def finish(self, rows_done: int = ALL_ROWS) -> np.ndarray:
        """Hands over each BLOB that cannot grow past those rows, in SciPy's order of numbering."""
        self._label(rows_done)
        blobs = np.concatenate(self._closed)
        self._closed, self._closed_count = [np.empty(0, BLOB)], 0
        return blobs[np.argsort(blobs["first"])]

    def _label(self, rows_done: int) -> None:
        xp, carried = self.device.xp, len(self._edge)
        runs = xp.concatenate([self._edge, *self._waiting])
        runs = runs[xp.argsort(runs[:, 0].astype(np.int64) << 32 | runs[:, 1])]
        ready = int((runs[:, 0] < rows_done).sum())
        # On a GPU that count also waited for the copy, so other streams may reuse the old arrays.
        runs, self._waiting = runs[:ready], [runs[ready:]]
        if ready == 0:
            return
        labels, count = label_runs(self.device, runs, self._edge_parents)
        if self._closed_count + count > MOST_BLOBS:
            raise OverflowError(f"{MOST_BLOBS:,} detections")

        table = xp.zeros((count, COLUMNS), np.int64)
        table[:, SUMS:] = np.iinfo(np.int64).min
        fresh, still_open = ready - carried, len(self._open)
        self.device.launch("measure_runs", fresh, runs[carried:], labels[carried:], fresh, table)
        self.device.launch(
            "merge_blobs", still_open, self._open, labels[self._open_runs], still_open, table
        )
        if rows_done != ALL_ROWS:
            table = self._hold_open(table, runs, labels, rows_done - 1)
        self._closed.append(measurements(self.device.download(table)))
        self._closed_count += len(table)

    def _hold_open(self, table: Array, runs: Array, labels: Array, last_row: int) -> Array:
        """Keep the blobs that reach the last row, and return the others."""
        xp = self.device.xp
        on_edge = runs[:, 0] == last_row
        held, self._open_runs, blob_of_run = xp.unique(
            labels[on_edge], return_index=True, return_inverse=True
        )
        self._edge, self._edge_parents = runs[on_edge], self._open_runs[blob_of_run]
        self._open = table[held]
        closed = xp.ones(len(table), bool)
        closed[held] = False
        return table[closed]


def label_pixels(mask: np.ndarray) -> np.ndarray:
    """The blob, from 0, of each pixel that is set in a host mask, in reading order."""
    rows, edges = np.diff(mask, axis=1, prepend=False, append=False).nonzero()
    if not len(rows):
        return rows
    runs = np.zeros((len(rows) // 2, RUN_FIELDS), np.int32)
    runs[:, 0], runs[:, 1:3] = rows[::2], edges.reshape(-1, 2)
    return label_runs(Host(), runs, rows[:0])[0].repeat(runs[:, 2] - runs[:, 1])


def label_runs(device: Device, runs: Array, known_parents: Array) -> tuple[Array, int]:
    """A label from 0 for each sorted run, and their count. The first runs may be joined already."""
    xp, count = device.xp, len(runs)
    order = xp.arange(count, dtype=np.int64)
    parents, roots = order.copy(), xp.empty(count, np.int64)
    parents[: len(known_parents)] = known_parents
    device.launch("link_runs", 16 * count, runs, count, parents)
    device.launch("find_roots", count, parents, count, roots)
    roots_so_far = xp.cumsum(roots == order, dtype=np.int64)
    return roots_so_far[roots] - 1, int(roots_so_far[-1])
