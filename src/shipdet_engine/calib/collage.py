"""Makes new tiles for a scout to learn from, out of pieces of the user's own.

The network is run on each, so no guess is made at what it would find in them.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np
from scipy import ndimage

from shipdet_engine.calib.samples import Sample
from shipdet_engine.engine.screen.audit import CONFIDENT_MARGIN
from shipdet_engine.kernels.tiles import Normalisation

PIECE = 256  # about the side of a piece
PATCH = 48  # the side of the square that a lone detection is pasted with
CALM = 0.1  # of a detection's own contrast: how much the water round it may vary
PIXELS_A_PASTE = 100**2


def collages(
    samples: Sequence[Sample], norm: Normalisation, threshold: float
) -> Iterator[np.ndarray]:
    """Normalised, without end. Each piece has its own gain, level, noise and pasted detections."""
    rng, side = np.random.default_rng(0), len(samples[0].tile)
    glows = [glow * norm.deviation for sample in samples for glow in _lone(sample, threshold)]
    while True:
        grey, count = np.empty((side, side), np.float32), max(1, side // PIECE)
        cuts = (np.arange(count + 1) + np.pad(rng.uniform(-0.3, 0.3, count - 1), 1)) * side / count
        for rows, cols in product(pairwise(cuts.astype(int)), repeat=2):
            target = grey[slice(*rows), slice(*cols)]
            source = np.rot90(samples[int(rng.integers(len(samples)))].tile, int(rng.integers(4)))
            top, left = rng.integers(side - np.array(target.shape) + 1)
            piece = source[top:, left:][: len(target), : target.shape[1]]
            sea = np.percentile(source[::8, ::8], 3)
            gain = np.exp(rng.uniform(-0.6, 0.6) if rng.random() < 0.7 else rng.uniform(0.6, 2))
            level = (
                sea * norm.deviation + norm.mean + rng.uniform(-6, 6 if rng.random() < 0.8 else 50)
            )
            target[:] = level + (piece - sea) * gain * norm.deviation
            target += max(0, rng.uniform(-6, 4)) * rng.standard_normal(target.shape)
            for _ in range(target.size // PIXELS_A_PASTE if glows and rng.random() < 0.6 else 0):
                _paste(target, glows[rng.integers(len(glows))], rng)
        yield norm.apply(grey.clip(0, 255))


def _lone(sample: Sample, threshold: float) -> Iterator[np.ndarray]:
    """Each confident detection in calm water, as its difference from that water."""
    labels, _ = ndimage.label((sample.reference > threshold) & sample.counted, np.ones((3, 3)))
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
