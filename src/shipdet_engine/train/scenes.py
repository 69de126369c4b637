"""A labelled scene, with the maps that tell the sampler where its water, shores and ships are."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

WATER, SHIP, UNSURE = 1, 2, 3  # pixel classes; 0 is any other background
EIGHT_WAYS = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Hull:
    """A ship cut from its scene: brightness above the water, and its mask."""

    glow: np.ndarray
    mask: np.ndarray


class TrainingScene:
    """Grey levels from 0 to 255, scaled as for inference, with a ship mask."""

    def __init__(self, grey: np.ndarray, ships: np.ndarray) -> None:
        self.grey = grey.astype(np.float32)
        self.sea_level = float(np.percentile(grey, 3))
        dark = ndimage.grey_opening(self.grey, size=15) < self.sea_level + 20
        spread = ndimage.morphological_gradient(self.grey, size=7)
        water = dark & (spread < 8) & (self.grey < self.sea_level + 25)

        self.classes = np.zeros(grey.shape, np.uint8)
        self.classes[water] = WATER
        self.classes[_unlabelled_boats(water, ships)] = UNSURE
        self.classes[ships] = SHIP

        self.labels, count = ndimage.label(ships, EIGHT_WAYS)
        centres = ndimage.center_of_mass(ships, self.labels, range(1, count + 1))
        self.ship_points = np.array(centres).reshape(-1, 2)
        self.water_points = np.argwhere(ndimage.minimum_filter(water, 41))[::50]
        self.shore_points = np.argwhere(ndimage.maximum_filter(water, 9) & (spread > 40))[::5]

    def hulls(self, rim: int = 4) -> list[Hull]:
        found = []
        for label, tight in enumerate(ndimage.find_objects(self.labels), 1):
            box = tuple(slice(max(0, side.start - rim), side.stop + rim) for side in tight)
            mask = self.labels[box] == label
            distance = ndimage.distance_transform_edt(~mask)
            around = self.grey[box][distance > 2]
            level = np.percentile(around, 20)
            # Beside a quay, a wide fade would carry the quay along.
            fade = rim if np.ptp(around) < 20 else 1.5
            glow = np.maximum(self.grey[box] - level, 0) * np.clip(1 - distance / fade, 0, 1)
            if level < self.sea_level + 25 and np.percentile(glow[mask], 75) > 12:
                found.append(Hull(glow.astype(np.float32), mask))
        return found


def _unlabelled_boats(water: np.ndarray, ships: np.ndarray) -> np.ndarray:
    """Specks in open water. Many are unlabelled small boats, so the loss leaves them out."""
    islands, _ = ndimage.label(~water, EIGHT_WAYS)
    small = np.bincount(islands.ravel()) < 450
    small[0] = False
    small[islands[ships]] = False
    return small[islands]
