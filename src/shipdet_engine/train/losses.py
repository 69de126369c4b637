"""Each takes a batch's logits and pixel classes. Pixels of the class UNSURE do not count."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from shipdet_engine.train.scenes import SHIP, UNSURE

# The authors' values.
GAMMA, SHIP_WEIGHT, SQUEEZE = 2, 0.75, 0.999


def soft_iou(logits: Tensor, classes: Tensor) -> Tensor:
    return 1 - _overlap(logits, classes)


def focal(logits: Tensor, classes: Tensor) -> Tensor:
    return _focal_terms(logits, classes).sum()


def focal_iou(logits: Tensor, classes: Tensor) -> Tensor:
    """The paper's equation 11 as its authors train it: summed, and without its factor 2."""
    overlap = _overlap(logits, classes)
    terms = _focal_terms(logits, classes)[classes != UNSURE]
    return ((1 - overlap) * terms ** ((1 + overlap) / 2)).sum()


def entropy_iou(logits: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy, which gets learning started, plus the soft IoU loss."""
    ship = (classes == SHIP).float()
    weights = (classes != UNSURE) * (1 + ship)
    entropy = functional.binary_cross_entropy_with_logits(logits, ship, weights)
    return 5 * entropy + soft_iou(logits, classes)


def _overlap(logits: Tensor, classes: Tensor) -> Tensor:
    ship, found = classes == SHIP, logits.sigmoid() * (classes != UNSURE)
    both = (found * ship).sum()
    return (both + 1) / (found.sum() + ship.sum() - both + 1)


def _focal_terms(logits: Tensor, classes: Tensor) -> Tensor:
    ship = classes == SHIP
    right = 0.5 + SQUEEZE * (torch.where(ship, logits, -logits).sigmoid() - 0.5)
    weights = torch.where(ship, SHIP_WEIGHT, 1 - SHIP_WEIGHT) * (classes != UNSURE)
    return -weights * (1 - right) ** GAMMA * right.log()


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "entropy-iou": entropy_iou,
    "focal-iou": focal_iou,
    "focal": focal,
    "soft-iou": soft_iou,
}
