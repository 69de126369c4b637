"""Statistics of the small square cells of a tile."""

import numpy as np

from shipdet_engine.kernels.device import PIXEL_TYPES, Device
from shipdet_engine.kernels.tiles import Strip

CELL_SIDE = 16
FIELDS = "count", "mean", "least", "peak", "bright", "noise"
CELL = np.dtype([(name, "f8") for name in FIELDS])


def cell_statistics(device: Device, strip: Strip, left: int, side: int) -> np.ndarray:
    """On the host, rows by columns of CELL for the tile at `left`. statistics.cu explains them."""
    height, width = strip.pixels.shape
    columns = min(side, width - left)
    shape = -(-height // CELL_SIDE), -(-columns // CELL_SIDE), len(FIELDS)
    table = device.xp.empty(shape, np.float64)
    device.launch(
        f"cell_statistics<{PIXEL_TYPES[strip.pixels.dtype]}>",
        height * columns // 4,
        *(strip.pixels, strip.valid, height, width, left, columns, table),
    )
    return device.download(table).view(CELL)[..., 0]
