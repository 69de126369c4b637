"""Statistics of small patches of a scene."""

import numpy as np

from shipdet_engine.kernels.device import PIXEL_TYPES, Array, Device

FIELDS = "count", "mean", "least", "peak", "noise"
PATCH = np.dtype([(name, "f8") for name in FIELDS])


def patch_statistics(
    device: Device, pixels: Array, valid: Array | None, side: int, lefts: np.ndarray
) -> np.ndarray:
    """A PATCH for each of `lefts` in each band of `side` rows. Noise is the mean neighbour step."""
    bands, width = len(pixels) // side, pixels.shape[1]
    table = device.xp.empty((bands * len(lefts), len(FIELDS)), np.float64)
    device.launch(
        f"patch_statistics<{PIXEL_TYPES[pixels.dtype]}>",
        len(table) * side * side,
        *(pixels, valid, width, side, bands, device.upload(lefts), len(lefts), table),
    )
    return device.download(table).view(PATCH)[:, 0]
