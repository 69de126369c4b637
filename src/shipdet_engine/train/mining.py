"""Finds a network's false alarms over whole scenes, for the sampler to return to."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from shipdet_engine.models.network import Network
from shipdet_engine.train.crops import Spot
from shipdet_engine.train.scenes import WATER, TrainingScene
from shipdet_engine.train.validation import scene_logits

SWEPT_PIXELS, SQUARE = 8 << 20, 384
DOUBT = -1.5  # the logit above which a place is worth returning to
MOST_A_SQUARE = 20


def sweep(
    network: Network, scenes: dict[int, TrainingScene], rng: np.random.Generator, device: str
) -> Iterator[Spot]:
    """Over a random part of the scenes that have no mask, since running them all is slow."""
    squares = [
        (number, top, left)
        for number, scene in scenes.items()
        if scene.kind != "labelled"
        for top in range(0, scene.grey.shape[0], SQUARE)
        for left in range(0, scene.grey.shape[1], SQUARE)
    ]
    swept = 0
    for number, top, left in rng.permutation(squares).tolist():
        scene, box = scenes[number], np.s_[top : top + SQUARE, left : left + SQUARE]
        if (swept := swept + scene.grey[box].size) > SWEPT_PIXELS:
            return
        logits = scene_logits(network, scene.grey[box], device)
        logits[ndimage.maximum_filter(scene.classes[box], 7) > WATER] = -np.inf
        peaks = (logits > DOUBT) & (logits == ndimage.maximum_filter(logits, 15))
        for row, col in np.argwhere(peaks)[np.argsort(-logits[peaks])[:MOST_A_SQUARE]].tolist():
            yield number, top + row, left + col, False
