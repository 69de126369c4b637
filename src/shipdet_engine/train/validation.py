"""Scores a network in training on held-out pieces, tiled as inference tiles them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np
import torch

from shipdet_engine.engine.grid import OVERLAP, Grid
from shipdet_engine.metrics.accuracy import Accuracy, Truth
from shipdet_engine.metrics.masks import ship_mask
from shipdet_engine.models.network import Network
from shipdet_engine.train.pieces import Piece, Pixels

MOST_PIXELS = 16 << 20


def validation_sample(pieces: list[Piece], seed: int, tile: int) -> list[Pixels]:
    """Pieces in a seeded order, up to a size. Those without ships may fill only half of it."""
    sample: list[Pixels] = []
    pixels = 0
    for index in np.random.default_rng(seed).permutation(len(pieces)):
        piece = pieces[index].read()
        if piece.ships.any() or pixels < MOST_PIXELS // 2:
            sample.append(piece)
            pixels += math.prod(max(side, tile) for side in piece.grey.shape)
        if pixels >= MOST_PIXELS:
            break
    return sample


def validate(
    network: Network, sample: list[Pixels], thresholds: Sequence[float], device: str
) -> tuple[float, Accuracy]:
    """The threshold logit with the best IoU, and the scores there."""
    scores: dict[float, Accuracy] = defaultdict(Accuracy)
    for piece in sample:
        logits, truth = scene_logits(network.eval(), piece.grey, device), Truth(piece.ships)
        for threshold in thresholds:
            scores[threshold] += truth.score(ship_mask(logits, threshold))
    return max(scores.items(), key=lambda each: each[1].as_record()["iou"])


@torch.no_grad()
def scene_logits(network: Network, grey: np.ndarray, device: str) -> np.ndarray:
    side, logits = network.tile, np.empty(grey.shape, np.float32)
    grid = Grid.over(grey.shape, side, OVERLAP)
    padded = np.pad(grey, [(0, max(0, side - n)) for n in grey.shape], "symmetric")
    places, batch = list(product(grid.rows, grid.cols)), max(1, (512 // side) ** 2)
    for first in range(0, len(places), batch):
        chosen = places[first : first + batch]
        tiles = np.stack([padded[r.start :][:side, c.start :][:, :side] for r, c in chosen])
        found = network.logits(torch.from_numpy(tiles)[:, None].to(device))[:, 0].cpu().numpy()
        for (rows, cols), tile in zip(chosen, found, strict=True):
            logits[rows.owned, cols.owned] = tile[rows.owned_in_tile, cols.owned_in_tile]
    return logits
