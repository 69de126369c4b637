"""Finds the level of the sea across a tile, and how far above it white lies.

Every statistic follows a gain and an offset of the pixels, so neither changes a grey level.
"""

import numpy as np

from shipdet_engine.engine.scaling.cells import quantile, spread, sum_around

SPAN_IN_NOISE = 300  # any less, and the specks on an empty sea would look like ships
CONTRAST_IN_NOISE = 150  # ground that is this much quieter than the tile's contrast is smooth,
SMOOTH_IN_QUIETEST = 2.5  # and so is ground nearly as quiet as the quietest
OPEN_REACH, OPEN_SHARE = 3, 0.8  # water is open where this share is calm, so many cells each way
ENOUGH_PIXELS = 64  # for a cell's statistics to be trusted


def level_and_span(cells: np.ndarray) -> tuple[np.ndarray, float]:
    """The sea's level in each cell, and the height above it that becomes white."""
    mean, noise, bright, peak = (cells[name].copy() for name in ("mean", "noise", "bright", "peak"))
    seen = cells["count"] >= min(ENOUGH_PIXELS, cells["count"].max())
    noisy = seen & (noise > 0)
    lit = _preferring(seen & (bright < peak[seen].max()), seen)  # saturation says nothing of light
    darkest = quantile(mean[seen], 0.02)
    contrast = quantile(bright[lit], 0.98) - darkest
    quietest = quantile(noise[noisy], 0.002) if noisy.any() else 0.0

    smooth = lit & (noise <= max(contrast / CONTRAST_IN_NOISE, SMOOTH_IN_QUIETEST * quietest))
    # A rough sea is not smooth, but its cells' means are even, which those of land are not.
    calm = smooth | (lit & _even(mean, noise, seen))
    water = calm & (sum_around(calm, OPEN_REACH) >= OPEN_SHARE * sum_around(seen, OPEN_REACH))
    level = spread(mean, water) if water.any() else np.full(mean.shape, darkest)
    # Docks and rivers are told from roofs and fields by being no brighter than the open water.
    if (narrow := smooth & ~water & (mean <= level + noise)).any():
        water |= narrow
        level = spread(mean, water)

    sea_noise = quantile(noise[water & noisy], 0.25) if (water & noisy).any() else 0.0
    if not water.any():
        sea_noise = quietest
    span = max(quantile((bright - level)[lit], 0.99), SPAN_IN_NOISE * sea_noise)
    # A sea with no noise at all leaves only its ships to go by.
    return level, span if sea_noise else max(span, (peak - level)[seen].max()) or 1.0


def _preferring(some: np.ndarray, every: np.ndarray) -> np.ndarray:
    return some if some.any() else every


def _even(mean: np.ndarray, noise: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The cells whose means lie on the lines through their neighbours', to within the noise."""
    above, below, left, right = _neighbours(np.where(seen, mean, np.nan))
    bend = np.fmax(np.abs(above + below - 2 * mean), np.abs(left + right - 2 * mean))
    # The neighbours' noise, since one hot pixel would otherwise excuse its own cell.
    return bend <= np.fmin.reduce(_neighbours(np.where(seen, noise, np.nan)))


def _neighbours(values: np.ndarray) -> tuple[np.ndarray, ...]:
    padded = np.full((values.shape[0] + 2, values.shape[1] + 2), np.nan)
    padded[1:-1, 1:-1] = values
    return padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
