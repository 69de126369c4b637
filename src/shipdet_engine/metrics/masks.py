"""What counts as a ship's pixel, as a confident ship, and as one that is kept."""

import math

import numpy as np

from shipdet_engine.kernels.labelling import label_pixels

CONFIDENT_MARGIN = 2.2  # logits above the threshold: a score of 0.9 at the usual 0.5


def logit_of(probability: float) -> float:
    """Rounded to FP32, so that the kernels and NumPy draw the very same line."""
    return float(np.float32(math.log(probability / (1 - probability))))


def ship_mask(logits: np.ndarray, threshold: float) -> np.ndarray:
    """`threshold` is a logit. Nodata, which is NaN, is never ship."""
    return logits > threshold


def confident_kept(logits: np.ndarray, threshold: float, other: np.ndarray) -> tuple[int, int]:
    """The number of confident ships, and how many of them the `other` mask touches."""
    mask = ship_mask(logits, threshold)
    labels = label_pixels(mask)
    confident = np.unique(labels[logits[mask] >= threshold + CONFIDENT_MARGIN])
    return len(confident), int(np.isin(confident, labels[other[mask]]).sum())
