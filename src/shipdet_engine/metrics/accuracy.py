"""The MTU-Net paper's measures of a mask against labelled ships, and its top-hat baseline."""

from dataclasses import asdict, astuple, dataclass
from typing import Any

import numpy as np
from scipy import ndimage, spatial

MATCH_DISTANCE = 3
TOP_HAT_SIDE = 15  # the paper does not give one; this spans the beam of the widest ship


@dataclass(frozen=True)
class Accuracy:
    """Sums, which add over images."""

    ships: int = 0
    found: int = 0
    false_pixels: int = 0
    pixels: int = 0
    intersection: int = 0
    union: int = 0
    images: int = 0
    image_ious: float = 0.0

    def __add__(self, other: "Accuracy") -> "Accuracy":
        return Accuracy(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def as_record(self) -> dict[str, Any]:
        return {
            "pd": self.found / max(1, self.ships),
            "fa": self.false_pixels / max(1, self.pixels),
            "iou": self.intersection / max(1, self.union),
            "niou": self.image_ious / max(1, self.images),
            "f1": 2 * self.intersection / max(1, self.intersection + self.union),
            **asdict(self),
        }


class Truth:
    """Detections that touch `undecided` pixels, and no ship, count for nothing."""

    def __init__(self, mask: np.ndarray, undecided: np.ndarray | None = None) -> None:
        self._mask, (self._centres, _) = mask, _blobs(mask)
        self._undecided = undecided if undecided is not None and undecided.any() else None

    def score(self, found: np.ndarray) -> Accuracy:
        """Each ship in turn takes the first free detection whose centroid is within 3 pixels."""
        pixels = found.size
        if self._undecided is not None:
            labels = ndimage.label(found, np.ones((3, 3)))[0]
            found = found & ~np.isin(
                labels, np.setdiff1d(labels[self._undecided], labels[self._mask])
            )
            found &= ~self._undecided
            pixels -= int(self._undecided.sum())
        centres, areas = _blobs(found)
        matched, within = np.zeros(len(areas), bool), np.nextafter(MATCH_DISTANCE, 0)
        for near in spatial.KDTree(centres).query_ball_point(self._centres, within):
            if free := [index for index in near if not matched[index]]:
                matched[min(free)] = True
        both, either = int((found & self._mask).sum()), int((found | self._mask).sum())
        return Accuracy(
            ships=len(self._centres),
            found=int(matched.sum()),
            false_pixels=int(areas[~matched].sum()),
            pixels=pixels,
            intersection=both,
            union=either,
            images=1,
            image_ious=both / max(1, either),
        )


def top_hat(grey: np.ndarray) -> tuple[np.ndarray, float]:
    """The response as a share of its peak, and the paper's adaptive threshold for it."""
    response = ndimage.white_tophat(grey, TOP_HAT_SIDE)
    response /= response.max() or 1
    return response, max(0.7, float(0.5 * response.std() + response.mean()))


def _blobs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = ndimage.label(mask, np.ones((3, 3)))[0][mask] - 1
    areas = np.bincount(labels)
    return np.column_stack([np.bincount(labels, each) / areas for each in mask.nonzero()]), areas
