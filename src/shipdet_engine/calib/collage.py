"""Makes new tiles for a scout to learn from, out of pieces of the user's own.

The network is run on each, so no guess is made at what it would find in them.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np
from scipy import ndimage

from shipdet_engine.calib.samples import Sample
from shipdet_engine.calib.tiles import USUAL_TILE
from shipdet_engine.kernels.cells import CELL
from shipdet_engine.kernels.tiles import Normalisation
from shipdet_engine.metrics.masks import CONFIDENT_MARGIN
from shipdet_engine.train.augment import log_uniform, random_view

PIECES = (4, 7)  # along a side of 1024 pixels
PATCH = 48  # the side of the square that a lone detection is pasted with
CALM = 0.1  # of a detection's own contrast: how much the water round it may vary
PIXELS_A_PASTE = 100**2
NEARLY = 5  # logits below the threshold
LAND = 20  # grey levels above the sea
SLIVER = 40  # the most pixels of a piece that a tile's edge leaves


def collages(
    samples: Sequence[Sample], norm: Normalisation, threshold: float
) -> Iterator[np.ndarray]:
    """Normalised, without end. Each piece has its own zoom, light, noise and pasted detections."""
    rng, side = np.random.default_rng(0), len(samples[0].tile)
    glows = [glow * norm.deviation for sample in samples for glow in _lone(sample, threshold)]
    seas = [float(np.percentile(sample.tile[::8, ::8], 3)) for sample in samples]
    # Most of any scene teaches nothing, so half the pieces come from where the network hesitates.
    close_calls = [
        (index, CELL * cell)
        for index, sample in enumerate(samples)
        for cell in np.argwhere(
            ndimage.maximum_filter(sample.reference, CELL)[::CELL, ::CELL] > threshold - NEARLY
        )
    ]

    def piece(shape: tuple[int, ...], close: bool) -> tuple[np.ndarray, float]:
        """In grey levels above its sea, and that sea's level."""
        index, centre = int(rng.integers(len(samples))), rng.integers(side, size=2)
        if close and close_calls:
            index, centre = close_calls[rng.integers(len(close_calls))]
        above = _piece(samples[index].tile, centre, shape, rng) - seas[index]
        return above * norm.deviation, seas[index] * norm.deviation + norm.mean

    while True:
        grey = np.empty((side, side), np.float32)
        for rows, cols in product(pairwise(_cuts(side, rng)), pairwise(_cuts(side, rng))):
            target = grey[slice(*rows), slice(*cols)]
            above, level = piece(target.shape, close=rng.random() < 0.5)
            if np.median(above) > LAND and rng.random() < 0.65:
                above = _other_land(above, piece(target.shape, close=False)[0], rng)
            target[:] = _relit(above, level, rng)
            for _ in range(target.size // PIXELS_A_PASTE if glows and rng.random() < 0.6 else 0):
                _paste(target, glows[rng.integers(len(glows))], rng)
        yield norm.apply(grey.clip(0, 255))


def _cuts(side: int, rng: np.random.Generator) -> list[int]:
    """Some lie just inside the tile, where the network's padding changes what it finds."""
    count = max(1, int(rng.integers(*PIECES)) * side // USUAL_TILE)
    cuts = (np.arange(count + 1) + np.pad(rng.uniform(-0.3, 0.3, count - 1), 1)) * side / count
    slivers = rng.integers(1, min(SLIVER, side // 8), 2) * (rng.random(2) < 0.6)
    return sorted({*cuts.astype(int).tolist(), int(slivers[0]), side - int(slivers[1])})


def _piece(
    tile: np.ndarray, centre: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    warped = rng.random() < 0.6
    view = random_view(rng, log_uniform(rng, 0.6, 1.6) if warped else 1, warped)
    offset = np.round(centre - view @ (rng.uniform(0.2, 0.8, 2) * shape))
    return ndimage.affine_transform(tile, view, offset, shape, order=1, mode="mirror")


def _other_land(above: np.ndarray, other: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shadows and lakes look like harbours to a scout that has seen only a few coasts."""
    if rng.random() < 0.5:
        lakes = np.percentile(above, rng.uniform(0, 30))
        above = np.logaddexp(0, (above - lakes) / 4) * 4
    clear, thick = np.percentile(other, [rng.uniform(55, 85), 97])
    if thick - clear > LAND and rng.random() < 0.7:
        cloud = ((other - clear) / (thick - clear)).clip(0, 1)
        shadow = np.roll(2 * cloud, rng.integers(-30, 30, 2), (0, 1)).clip(max=1)
        above = above * (1 - rng.uniform(0.5, 1) * ndimage.gaussian_filter(shadow, 1))
        above += cloud * (rng.uniform(100, 250) - above)
    return above


def _relit(above: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    """From grey levels `above` a sea at `level`. A scene without land is stretched much harder."""
    at_sea = np.percentile(above, 90) < LAND
    gain = log_uniform(rng, 0.5, 7 if at_sea and rng.random() < 0.5 else 1.7)
    gamma = 1 if at_sea else log_uniform(rng, 0.75, 1.3)
    level += rng.uniform(-6, 6 if rng.random() < 0.8 else 50)
    noise = max(0, rng.uniform(-12, 4)) * rng.standard_normal(above.shape)
    return level + 100 * gain * np.sign(above) * np.abs(above / 100) ** gamma + noise


def _lone(sample: Sample, threshold: float) -> Iterator[np.ndarray]:
    """Each confident detection in calm water, as its difference from that water."""
    labels, _ = ndimage.label(sample.ships(threshold), np.ones((3, 3)))
    for label, tight in enumerate(ndimage.find_objects(labels), 1):
        corner = [max(0, (each.start + each.stop - PATCH) // 2) for each in tight]
        box = tuple(slice(start, start + PATCH) for start in corner)
        mask, glow = labels[box] == label, sample.tile[box] - np.median(sample.tile[box])
        if sample.reference[box][mask].max(initial=threshold) < threshold + CONFIDENT_MARGIN:
            continue
        distance = ndimage.distance_transform_edt(~mask)
        around = glow[(distance > 4) & (distance < 10)]
        if around.size and around.std() < CALM * np.abs(glow[mask]).max():
            yield glow * (2 - distance / 3).clip(0, 1)


def _paste(target: np.ndarray, glow: np.ndarray, rng: np.random.Generator) -> None:
    """Down to sizes and contrasts that the network no longer finds, which is what a scout needs."""
    glow = ndimage.rotate(glow, rng.uniform(0, 360), reshape=False, order=1)
    if rng.random() < 0.5:
        glow = ndimage.zoom(ndimage.gaussian_filter(glow, 0.6), rng.uniform(0.3, 0.8), order=1)
    room = np.array(target.shape) - glow.shape
    if room.min() > 0:
        top, left = rng.integers(room)
        target[top:, left:][: len(glow), : glow.shape[1]] += glow * np.exp(rng.uniform(-2.5, 0.5))
