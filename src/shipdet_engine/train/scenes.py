"""A labelled scene, with the maps that tell the sampler where its water, shores and ships are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import ndimage

# A scene without a mask has no ships, or no water either, or may have boats that nobody labelled.
Kind = Literal["labelled", "empty", "land", "unlabelled"]
WATER, SHIP, UNSURE = 1, 2, 3  # pixel classes; 0 is any other background
EIGHT_WAYS = np.ones((3, 3), bool)
BRIGHT = 12  # grey levels above the water
LEAST_CONTRAST = 4  # grey levels; masks drawn on another band mark ships that this one cannot see


@dataclass(frozen=True)
class Hull:
    """A ship cut from its scene: brightness above the water, and its mask."""

    glow: np.ndarray
    mask: np.ndarray

    @cached_property
    def heading(self) -> float:
        """Of its long axis, from the rows' axis towards the columns'."""
        (rows, both), (_, cols) = np.cov(np.argwhere(self.mask).T, bias=True)
        return float(np.arctan2(2 * both, rows - cols) / 2)

    @cached_property
    def margin(self) -> float:
        """How far its mask reaches past the bright hull, in pixels."""
        hull = self.glow > np.percentile(self.glow[self.mask], 90) / 2
        rim = self.mask & ~ndimage.binary_erosion(self.mask, EIGHT_WAYS)
        return float((self.mask & ~hull).sum() / rim.sum())


class Cloud:
    """A picture of bright cloud over darker ground, as an opacity from 0 to 1."""

    def __init__(self, pixels: np.ndarray) -> None:
        clear, thick = np.percentile(pixels, [65, 99.5]).tolist()
        self.thickness = ((pixels - clear) / (thick - clear or 1)).astype(np.float32)
        self.opacity = self.thickness.clip(0, 1)
        # With no sea in the picture, the usual stretch would make its land as dark as one.
        self.grey = (pixels / (thick or 1) * 220).clip(0, 255)
        lone = self.opacity > 0.15 + 4 * ndimage.uniform_filter(self.opacity, 15)
        self.wisps = np.argwhere(lone)  # small and alone, as ships are


class TrainingScene:
    """Grey levels from 0 to 255, scaled as for inference, with a ship mask."""

    def __init__(
        self,
        grey: np.ndarray,
        ships: np.ndarray,
        stretched: bool = True,
        rejected: np.ndarray | None = None,
        undecided: np.ndarray | None = None,
        kind: Kind = "labelled",
    ) -> None:
        rejected = np.zeros_like(ships) if rejected is None else rejected
        self.grey, self.stretched, self.kind = grey.astype(np.float32), stretched, kind
        self.sea_level = float(np.percentile(grey, 3))
        dark = ndimage.grey_opening(self.grey, size=15) < self.sea_level + 20
        spread = ndimage.morphological_gradient(self.grey, size=7)
        water = dark & (spread < 8) & (self.grey < self.sea_level + 25)

        self.classes = np.zeros(grey.shape, np.uint8)
        if kind == "empty":  # with no boat to mistake them for, waves and whitecaps are water too
            level = ndimage.uniform_filter(self.grey, 7)
            water |= ndimage.maximum_filter(level, 7) < self.sea_level + 22
        if kind != "land":
            self.classes[water] = WATER
        if kind in ("labelled", "unlabelled"):
            self.classes[_unlabelled_boats(self.grey, water, ships | rejected)] = UNSURE
        if undecided is not None:
            self.classes[undecided] = UNSURE
        self.classes[ships] = SHIP

        self.labels, _ = ndimage.label(ships, EIGHT_WAYS)
        self.hulls = self._cut_hulls()
        self.ship_mask = (self.classes == SHIP) * np.uint8(255)
        seen = np.unique(self.labels[self.classes == SHIP])
        self.points = {
            "ship": np.reshape(ndimage.center_of_mass(ships, self.labels, seen), (-1, 2)),
            "water": np.argwhere(ndimage.minimum_filter(water, 41))[::50].copy(),
            "shore": np.argwhere(ndimage.maximum_filter(water, 9) & (spread > 40))[::5].copy(),
            "rejected": np.argwhere(rejected),
            "speck": self._specks(ndimage.maximum_filter(dark, 5)),
        }

    def _specks(self, near_dark: np.ndarray) -> np.ndarray:
        """Small bright things that are known not to be ships, those that stand out most."""
        rise = ndimage.white_tophat(self.grey, size=9)
        peaks = (rise == ndimage.maximum_filter(rise, 15)) & (rise > LEAST_CONTRAST)
        places = np.argwhere(peaks & near_dark & (self.classes <= WATER))
        standing = (rise / (2 + ndimage.uniform_filter(rise, 21)))[tuple(places.T)]
        return places[np.argsort(-standing)[: self.grey.size // 3000]]

    def _cut_hulls(self, rim: int = 4) -> list[Hull]:
        """Those bright enough to paste. On the way, invisible ships are taken out of the loss."""
        found = []
        for label, tight in enumerate(ndimage.find_objects(self.labels), 1):
            box = tuple(slice(max(0, side.start - rim), side.stop + rim) for side in tight)
            mask = self.labels[box] == label
            distance = ndimage.distance_transform_edt(~mask)
            around = self.grey[box][distance > 2]
            if not around.size:
                continue
            level = np.percentile(around, 20)
            if np.abs(self.grey[box][mask] - np.median(around)).max() < LEAST_CONTRAST:
                self.classes[box][mask] = UNSURE
            # Beside a quay, a wide fade would carry the quay along.
            fade = rim if np.ptp(around) < 20 else 1.5
            glow = np.maximum(self.grey[box] - level, 0) * np.clip(1 - distance / fade, 0, 1)
            if level < self.sea_level + 25 and np.percentile(glow[mask], 75) > BRIGHT:
                found.append(Hull(glow.astype(np.float32), mask))
        return found


def _unlabelled_boats(grey: np.ndarray, water: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Bright specks in open water. Many are unlabelled small boats, so the loss leaves them out."""
    islands, _ = ndimage.label(~water, EIGHT_WAYS)
    small = np.bincount(islands.ravel()) < 450
    small[0] = False
    small[islands[known]] = False
    bright = np.zeros_like(small)
    bright[islands[ndimage.white_tophat(grey, size=15) > BRIGHT]] = True
    return (small & bright)[islands]
