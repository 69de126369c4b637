"""The paper's samples: whole tiles in epochs, flipped, blurred, and with its copy-and-paste."""

from collections import deque

import numpy as np
from scipy import ndimage

from shipdet_engine.train import augment
from shipdet_engine.train.crops import Crop, Spot
from shipdet_engine.train.pieces import Piece
from shipdet_engine.train.scenes import EIGHT_WAYS, SHIP

NEIGHBOURHOOD = 6  # pixels of background that are copied with a ship
PASTES_A_MEGAPIXEL = 20


class TileSampler:
    def __init__(self, pieces: list[Piece], seed: int) -> None:
        self._pieces, self._seed = pieces, seed
        self.mistakes: deque[Spot] = deque()  # the paper mines none

    def epoch(self, side: int) -> list[Piece]:
        """Each piece once for every tile that it holds."""
        return [p for p in self._pieces for _ in range(max(1, p.shape[0] * p.shape[1] // side**2))]

    def batch(self, step: int, side: int, count: int) -> list[Crop]:
        pieces, rng, crops = self.epoch(side), np.random.default_rng([self._seed, step]), []
        for sample in range(step * count, (step + 1) * count):
            epoch, place = divmod(sample, len(pieces))
            order = np.random.default_rng([self._seed, epoch, 0]).permutation(len(pieces))
            crops.append(_tile_of(pieces[order[place]], side, rng))
        return crops


def _tile_of(piece: Piece, side: int, rng: np.random.Generator) -> Crop:
    pixels = piece.read()
    top, left = (rng.integers(max(0, length - side) + 1) for length in piece.shape)
    flips = tuple(axis for axis in (0, 1) if rng.random() < 0.5)

    def cut(layer: np.ndarray) -> np.ndarray:
        layer = layer[top : top + side, left : left + side]
        return np.flip(
            np.pad(layer, [(0, side - n) for n in layer.shape], "symmetric"), flips
        ).copy()

    grey, ships = cut(pixels.grey), cut(pixels.ships)
    if rng.random() < 0.5:
        grey = ndimage.gaussian_filter(grey, rng.random())
    copy_rotate_resize_paste(grey, ships, 1 + PASTES_A_MEGAPIXEL * side**2 // 2**20, rng)
    return Crop(grey, ships * np.uint8(SHIP))


def copy_rotate_resize_paste(
    grey: np.ndarray, ships: np.ndarray, count: int, rng: np.random.Generator
) -> None:
    """A ship goes with the disc of background round it, to a place where there is no ship."""
    boxes, source = (
        ndimage.find_objects(ndimage.label(ships, EIGHT_WAYS)[0]),
        (grey.copy(), ships.copy()),
    )
    for _ in range(count if boxes else 0):
        box, zoom = boxes[rng.integers(len(boxes))], augment.log_uniform(rng, 0.6, 1.4)
        centre = np.array([(each.start + each.stop - 1) / 2 for each in box])
        radius = int(zoom * (np.hypot(*(e.stop - e.start for e in box)) / 2 + NEIGHBOURHOOD))
        side, view = 2 * radius + 1, augment.random_view(rng, zoom, any_angle=True)
        if side > len(grey):
            continue
        top, left = rng.integers(len(grey) - side + 1, size=2)
        target = np.s_[top : top + side, left : left + side]
        if not ships[target].any():
            disc = np.hypot(*(np.indices((side, side)) - radius)) <= radius
            for layer, copied, order in zip((grey, ships), source, (1, 0), strict=True):
                layer[target][disc] = augment.resample(copied, view, centre, side, order, "mirror")[
                    disc
                ]
