"""The MTU-Net paper's measures of a mask against labelled ships."""

from dataclasses import astuple, dataclass

import numpy as np
from scipy import ndimage, spatial

MATCH_DISTANCE = 3


@dataclass(frozen=True)
class Accuracy:
    """Counts, which add over scenes."""

    ships: int = 0
    found: int = 0
    false_pixels: int = 0
    pixels: int = 0
    intersection: int = 0
    union: int = 0

    @classmethod
    def of(cls, mask: np.ndarray, truth: np.ndarray) -> "Accuracy":
        """Each ship in turn takes the first free detection whose centroid is within 3 pixels."""
        (centres, areas), (ships, _) = _blobs(mask), _blobs(truth)
        matched = np.zeros(len(areas), bool)
        within = np.nextafter(MATCH_DISTANCE, 0)
        for near in spatial.KDTree(centres).query_ball_point(ships, within):
            if free := [index for index in near if not matched[index]]:
                matched[min(free)] = True
        counts = (
            matched.sum(),
            areas[~matched].sum(),
            mask.size,
            (mask & truth).sum(),
            (mask | truth).sum(),
        )
        return cls(len(ships), *map(int, counts))

    def __add__(self, other: "Accuracy") -> "Accuracy":
        return Accuracy(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __str__(self) -> str:
        found = f"Pd {self.found / max(1, self.ships):.1%} ({self.found}/{self.ships})"
        false = f"Fa {1e6 * self.false_pixels / self.pixels:.0f}e-6"
        return f"{found}, {false}, IoU {self.intersection / max(1, self.union):.3f}"


def _blobs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = ndimage.label(mask, np.ones((3, 3)))[0][mask] - 1
    areas = np.bincount(labels)
    return np.column_stack([np.bincount(labels, each) / areas for each in mask.nonzero()]), areas
