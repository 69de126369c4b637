"""Each takes a batch's logits and pixel classes. Pixels of the class UNSURE do not count."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from shipdet_engine.train.scenes import SHIP, UNSURE

# The authors' values.
GAMMA, SHIP_WEIGHT, SQUEEZE = 2, 0.75, 0.999
ALARM_CELL, SHIP_REACH = 16, 9  # sides of the squares that hold one false alarm, and one peak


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


def peak_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """Counts each false alarm and each missed ship about once, whatever its size.

    Losses over pixels hardly notice a speck, but a user gets a row for it as for a tanker.
    """
    alarms = functional.max_pool2d(clear_of_ships(logits, classes), ALARM_CELL, ceil_mode=True)
    ship, around = classes == SHIP, (SHIP_REACH, 1, SHIP_REACH // 2)
    peaks = functional.max_pool2d(logits.masked_fill(~ship, -math.inf), *around)
    areas = functional.avg_pool2d(ship.float(), *around, divisor_override=1)
    missed = (functional.softplus(-peaks.masked_fill(~ship, math.inf)) / areas.clamp(min=1)).sum()
    return (functional.softplus(alarms).sum() + missed / 2) / (logits.numel() / 1024)


def clear_of_ships(logits: Tensor, classes: Tensor) -> Tensor:
    """Minus infinity within 3 pixels of anything that is or may be a ship."""
    near = functional.max_pool2d((classes >= SHIP).float(), 7, stride=1, padding=3) > 0
    return logits.masked_fill(near, -math.inf)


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
