"""Scores a network in training on held-out pieces, with and without ships."""

import math
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from shipdet_engine.engine.grid import OVERLAP, spans
from shipdet_engine.kernels.device import core_count
from shipdet_engine.metrics.accuracy import Accuracy, Truth
from shipdet_engine.metrics.masks import ship_mask
from shipdet_engine.models.network import Network
from shipdet_engine.train.pieces import Piece, Pixels
from shipdet_engine.train.scenes import EIGHT_WAYS

MOST_PIXELS = 16 << 20
# Real scenes hold far more empty sea and land for each ship than a validation set does.
EMPTY_WEIGHT = 3


def validation_sample(pieces: list[Piece], seed: int, least_side: int) -> list[Pixels]:
    """Pieces in a seeded order, up to a size. Those without ships may fill only half of it."""
    sample: list[Pixels] = []
    pixels = [0, 0]  # without ships, and with them
    for index in np.random.default_rng(seed).permutation(len(pieces)):
        piece = pieces[index].read()
        if (has_ships := bool(piece.ships.any())) or pixels[0] < MOST_PIXELS // 2:
            sample.append(piece)
            pixels[has_ships] += math.prod(max(side, least_side) for side in piece.grey.shape)
        if sum(pixels) >= MOST_PIXELS:
            break
    return sample


def validate(
    network: Network, sample: list[Pixels], thresholds: Sequence[float], device: str
) -> dict[float, dict[str, Any]]:
    """The scores at each threshold logit. The paper's measures are of the pieces with ships."""
    logits = [scene_logits(network.eval(), piece.grey, device) for piece in sample]
    truths = [Truth(piece.ships, piece.undecided) for piece in sample]

    def scores(threshold: float) -> dict[str, Any]:
        accuracy, counts = Accuracy(), Counter[str]()
        for piece, found, truth in zip(sample, logits, truths, strict=True):
            mask = ship_mask(found, threshold)
            touched, false = touches(piece.ships, mask, piece.undecided)
            if piece.ships.any():
                accuracy += truth.score(mask)
                counts.update(touched=touched, false_alarms=false)
            else:
                counts.update(empty_alarms=false, empty_pixels=mask.size)
        return _record(accuracy, counts)

    with ThreadPoolExecutor(core_count()) as threads:
        return dict(zip(thresholds, threads.map(scores, thresholds), strict=True))


def touches(
    ships: np.ndarray, found: np.ndarray, undecided: np.ndarray | None = None
) -> tuple[int, int]:
    """The ships that a detection touches, and the detections that touch nothing that may be one."""
    (truth, _), (labels, count) = (ndimage.label(mask, EIGHT_WAYS) for mask in (ships, found))
    excused = ships if undecided is None else ships | undecided
    return len(np.unique(truth[ships & found])), count - len(np.unique(labels[excused & found]))


def _record(accuracy: Accuracy, counts: Counter[str]) -> dict[str, Any]:
    """IoU alone would follow the large ships, and hardly notice a false alarm of a few pixels."""
    record = accuracy.as_record()
    record |= {n: counts[n] for n in ("touched", "false_alarms", "empty_alarms", "empty_pixels")}
    false = counts["false_alarms"] + EMPTY_WEIGHT * counts["empty_alarms"]
    f1 = 2 * counts["touched"] / (accuracy.ships + counts["touched"] + false)
    return record | {"merit": math.sqrt(f1 * record["iou"])}


@torch.no_grad()
def scene_logits(network: Network, grey: np.ndarray, device: str) -> np.ndarray:
    """Tiled as inference tiles it, but a network that takes crops is spared a tile's padding."""
    sides, run = [network.tile] * 2, network.logits
    if step := network.crop_step:
        counts = np.array([len(spans(n, network.tile, OVERLAP)) for n in grey.shape])
        least = (grey.shape + OVERLAP * (counts - 1)) / counts
        sides, run = [step * math.ceil(side / step) for side in least], network.crop_logits
    (tall, wide), axes = sides, list(zip(grey.shape, sides, strict=True))
    padded = np.pad(grey, [(0, max(0, side - n)) for n, side in axes], "symmetric")
    places = list(product(*(spans(n, side, min(OVERLAP, side // 2)) for n, side in axes)))
    logits, batch = np.empty(grey.shape, np.float32), max(1, 512**2 // (tall * wide))
    for first in range(0, len(places), batch):
        chosen = places[first : first + batch]
        tiles = np.stack([padded[r.start :][:tall, c.start :][:, :wide] for r, c in chosen])
        found = run(torch.from_numpy(tiles)[:, None].to(device))[:, 0].cpu().numpy()
        for (rows, cols), tile in zip(chosen, found, strict=True):
            logits[rows.owned, cols.owned] = tile[rows.owned_in_tile, cols.owned_in_tile]
    return logits
