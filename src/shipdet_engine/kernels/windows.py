"""Moves windows between a batch of tiles and a network. Uncomputed logits are minus infinity."""

from typing import NamedTuple

import numpy as np

from shipdet_engine.kernels.device import Array, Device

CELL = 16


class WindowForm(NamedTuple):
    """In pixels. `trimmed` windows leave most of their halo out of the decoder."""

    height: int
    width: int
    trimmed: bool = False


def gather_windows(device: Device, tiles: Array, table: Array, windows: Array) -> None:
    """`table` has a row for each window: its tile's slot, its number, and its top and left."""
    sizes = len(table), *windows.shape[2:]
    device.launch(
        "gather_windows", _pixels(windows), tiles, tiles.shape[-1], table, *sizes, windows
    )


def scatter_windows(
    device: Device, found: Array, table: Array, owners: Array, logits: Array
) -> None:
    """Each window writes the cells that bear its number in `owners`."""
    sizes = len(table), *found.shape[2:]
    device.launch(
        "scatter_windows", _pixels(found), found, table, *sizes, owners, logits.shape[-1], logits
    )


def survey_cells(device: Device, logits: Array, owners: Array) -> np.ndarray:
    """Each computed cell's highest logit, and for any other the highest that touches it."""
    peaks = device.xp.empty(owners.shape, np.float32)
    device.launch("survey_cells", owners.size, logits, owners, len(owners), logits.shape[-1], peaks)
    return device.download(peaks)


def _pixels(windows: Array) -> int:
    return windows.size // windows.shape[1]
