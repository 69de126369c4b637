"""Scenes whose ships are known because they were put there, for `score_bundled.py`."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from shipdet_engine.data.hulls import beam_of, draw_ship
from shipdet_engine.train import augment
from shipdet_engine.train.scenes import EIGHT_WAYS, Cloud, Hull

# In Sentinel-2's numbers, which are 10,000 times the reflectance.
CONTRAST, CALM_SEA, NOISE, CLOUD, CLEAR_WITHIN = 500, 1150, 6, 6000, 250
PIXEL_M, SIDE, SPACING = 10, 1024, 64
MASK_EXCESS = 3  # pixels by which a label is longer than its hull


def with_hulls(
    sea: np.ndarray, hulls: list[Hull], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Real hulls, shrunk to 30 m or more, whose brightest pixel is CONTRAST above clear water.

    Returns the pixels, each ship's number on its mask, and their lengths in metres.
    """
    pixels, ships, lengths = sea.astype(np.float32), np.zeros(sea.shape, int), []
    level = ndimage.uniform_filter(pixels, 7)
    clear = level < np.percentile(level, 10) + CLEAR_WITHIN
    for corner in np.ndindex(*(np.array(sea.shape) // SPACING)):
        hull = hulls[rng.integers(len(hulls))]
        extent = np.ptp(np.argwhere(hull.mask) @ augment.turn(hull.heading)[:, 0]) + 1
        own = max(3, extent - MASK_EXCESS)
        length = augment.log_uniform(rng, 3, own)
        glow, cover = augment.redraw(hull, length / own, rng.uniform(0, 2 * np.pi))
        if len(glow) >= SPACING:
            continue
        top, left = (
            sea.shape - (np.array(corner) + 1) * SPACING + rng.integers(SPACING - len(glow), size=2)
        )
        box = np.s_[top : top + len(glow), left : left + len(glow)]
        if clear[box].all() and (cover > 0.5).any():
            lengths.append(length * PIXEL_M)
            pixels[box] += glow * CONTRAST / glow.max()
            ships[box][cover > 0.5] = len(lengths)
    return pixels.round().astype(np.uint16), ships, np.array(lengths)


def is_clear(beach: np.ndarray) -> bool:
    """Whether the open sea, which is on the right, is free of cloud and thick haze."""
    return bool(np.percentile(beach[100:-100, -30:], 99) < CALM_SEA + 2 * CLEAR_WITHIN)


def among_clouds(
    hulls: list[Hull], clouds: list[Cloud], rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pixels and ships. A ship is left out where cloud would mostly hide it."""
    for cloud in clouds:
        view, centre = augment.random_view(rng, 3, True), rng.uniform(0, cloud.opacity.shape)
        opacity = augment.resample(cloud.opacity, view, centre, SIDE, 1, "mirror")
        pixels, ships = rng.normal(CALM_SEA, NOISE, opacity.shape), np.zeros(opacity.shape, bool)
        for corner in np.ndindex(SIDE // 128, SIDE // 128):
            glow, cover = augment.redraw(hulls[rng.integers(len(hulls))], 0.5, rng.uniform(0, 7))
            top, left = np.array(corner) * 128 + rng.integers(128 - len(glow), size=2)
            box, mask = np.s_[top : top + len(glow), left : left + len(glow)], cover > 0.5
            if ndimage.label(mask, EIGHT_WAYS)[1] == 1 and opacity[box][mask].max() < 0.5:
                pixels[box] += glow * 3 * CONTRAST / glow.max()
                ships[box] |= mask
        yield (pixels + opacity * (CLOUD - pixels)).round().astype(np.uint16), ships


def drawn_fleet(pixel_m: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A calm sea with hulls of 50 to 350 m, and each one's row, column, length and beam."""
    pixels, ships = rng.normal(CALM_SEA, NOISE, (SIDE, SIDE)), []
    for corner in np.ndindex(SIDE // SPACING, SIDE // SPACING):
        length = augment.log_uniform(rng, 50, 350)
        beam, blur = beam_of(length, rng), rng.uniform(0.4, 0.7)
        glow = draw_ship(length / pixel_m, beam / pixel_m, rng.uniform(0, 7), blur, rng).glow
        top, left = np.array(corner) * SPACING + (SPACING - len(glow)) // 2
        pixels[top : top + len(glow), left : left + len(glow)] += (
            glow * rng.uniform(1, 3) * CONTRAST
        )
        ships.append((top + (len(glow) - 1) / 2, left + (len(glow) - 1) / 2, length, beam))
    return pixels.round().astype(np.uint16), np.array(ships)
