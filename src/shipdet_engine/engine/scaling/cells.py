"""Arithmetic over a tile's grid of cells. Blurs are products of small matrices, for speed."""

from functools import cache

import numpy as np

BLUR_WIDTHS = 1, 3, 9, 27  # in cells
BLUR_FALLOFF = 300  # how much less each blur counts than the narrower one before it


def quantile(values: np.ndarray, share: float) -> float:
    """The nearest rank: several times quicker than np.quantile."""
    rank = round(share * (len(values) - 1))
    return float(np.partition(values, rank)[rank])


def sum_around(values: np.ndarray, reach: int) -> np.ndarray:
    """Over the square that reaches so many cells each way."""
    return _box(values.shape[0], reach) @ values @ _box(values.shape[1], reach)


def spread(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A smooth field that follows the known cells, and between them the nearest."""
    base = values[known].min()
    return base + _blurred(np.where(known, values - base, 0.0)) / _blurred(known.astype(float))


def at_corners(values: np.ndarray) -> np.ndarray:
    """The mean of the cells that meet at each corner."""
    for _ in range(2):
        values = np.concatenate([values[:1], (values[1:] + values[:-1]) / 2, values[-1:]]).T
    return values


def _blurred(values: np.ndarray) -> np.ndarray:
    """The sum of every blur. The first product lays them side by side, and the second adds them."""
    height, width = values.shape
    return (_blurs(height)[0] @ values).reshape(height, -1) @ _blurs(width)[1]


def _distances(count: int) -> np.ndarray:
    return np.abs(np.subtract.outer(np.arange(count), np.arange(count)))


@cache
def _box(count: int, reach: int) -> np.ndarray:
    return (_distances(count) <= reach).astype(np.float32)


@cache
def _blurs(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Their matrices' rows: taking turns, and one whole matrix after another."""
    widths = np.array(BLUR_WIDTHS)[:, None, None]
    shares = BLUR_FALLOFF ** -np.arange(len(widths), dtype=float)[:, None, None]
    # Capped, since the processor is slow with numbers that are nearly zero.
    blurs = np.exp(-np.minimum((_distances(count) / widths) ** 2 / 2, 60)) * shares**0.5 / widths
    return blurs.transpose(1, 0, 2).reshape(-1, count), blurs.reshape(-1, count)
