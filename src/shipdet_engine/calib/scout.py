"""Teaches the scout where the dense network fires. It needs no labels."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from shipdet_engine.calib.samples import Sample
from shipdet_engine.kernels.cells import CELL
from shipdet_engine.metrics.masks import CONFIDENT_MARGIN
from shipdet_engine.models.scout import Scout
from shipdet_engine.train.muon import Muon

BATCH, CROP = 16, 128
MUON_RATE, ADAM_RATE, DECAY, WARM_UP = 0.02, 6e-3, 0.05, 0.05
CONFIDENT_WEIGHT = 4
SHARPENING = 2  # a cell that the network surely leaves under the threshold needs no mark
# The scout also learns the logits of 4 x 4 parts of each cell, which tell it far more than a peak.
PARTS, PART_LOGITS = 4, (-8, 5)
Spot = tuple[int, float, float]  # a sample's number, and a row and column in it


@dataclass(frozen=True)
class Lesson:
    image: Tensor
    margins: Tensor  # logits above the threshold
    judged: Tensor  # cells: not those where the crop's edge hides what the network saw
    spots: list[Spot]


class Lessons:
    """Crops of the tiles, turned and flipped with their logits."""

    def __init__(self, samples: Sequence[Sample], threshold: float) -> None:
        self._samples, self._threshold, self._rng = samples, threshold, np.random.default_rng(0)
        self._side = min(CROP, len(samples[0].tile) // CELL * CELL)
        self.hard: deque[Spot] = deque(maxlen=2000)
        self._hits: list[Spot] = [
            (index, (rows.start + rows.stop) / 2, (cols.start + cols.stop) / 2)
            for index, sample in enumerate(samples)
            for rows, cols in ndimage.find_objects(ndimage.label(sample.ships(threshold))[0])
        ]

    def draw(self) -> Lesson:
        spots = [self._spot() for _ in range(BATCH)]
        image, logits, judged = (
            torch.from_numpy(np.stack(layer))[:, None]
            for layer in zip(*(self._crop(*spot) for spot in spots), strict=True)
        )
        darkest = image.amin(dim=(2, 3), keepdim=True)
        gains, levels = 0.05 * torch.randn(2, BATCH, 1, 1, 1)
        image = darkest + levels + (image - darkest) * gains.exp()
        return Lesson(image, logits - self._threshold, judged, spots)

    def _spot(self) -> Spot:
        rng, chance = self._rng, self._rng.random()
        spots = self._hits if chance < 0.35 else self.hard if chance < 0.65 else ()
        if spots:
            return spots[rng.integers(len(spots))]
        row, col = rng.uniform(0, len(self._samples[0].tile), 2)
        return int(rng.integers(len(self._samples))), row, col

    def _crop(self, index: int, *centre: float) -> list[np.ndarray]:
        sample, side, rng = self._samples[index], self._side, self._rng
        last = len(sample.tile) - side
        top, left = (centre + rng.uniform(-0.8, -0.2, 2) * side).clip(0, last).astype(int)
        judged = np.ones((side // CELL,) * 2, np.float32)
        for lines, start in ((judged, top), (judged.T, left)):
            lines[0] *= start == 0
            lines[-1] *= start == last
        layers = [each[top:, left:][:side, :side] for each in (sample.tile, sample.reference)]
        turns, flip = int(rng.integers(4)), rng.choice([-1, 1])
        return [np.rot90(layer, turns)[::flip] for layer in (*layers, judged)]


def fit_scout(samples: Sequence[Sample], threshold: float, steps: int) -> dict[str, np.ndarray]:
    lessons = Lessons(samples, threshold)
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        scout = Scout().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        parts = nn.Conv2d(scout.head.in_channels, PARTS**2, 1)
        others = nn.ModuleList([scout.convs[0], scout.norms, scout.head, parts]).parameters()
        optimisers = {
            Muon(scout.convs[1:].parameters(), MUON_RATE, DECAY): MUON_RATE,
            torch.optim.AdamW(others, weight_decay=0, fused=True): ADAM_RATE,
        }
        for step in range(steps):
            lesson = lessons.draw()
            features = scout.features(lesson.image)
            peaks = functional.max_pool2d(lesson.margins, CELL)
            marks = _mark_losses(scout.head(features), peaks) * lesson.judged
            (
                marks + _part_losses(parts(features), lesson.margins) * lesson.judged
            ).mean().backward()
            share = min((step + 1) / (WARM_UP * steps), 1 - step / steps)
            for optimiser, rate in optimisers.items():
                optimiser.param_groups[0]["lr"] = rate * share
                optimiser.step()
                optimiser.zero_grad()
            worst = marks.detach().sum(dim=(1, 2, 3)).topk(2).indices
            lessons.hard.extend(lesson.spots[index] for index in worst.tolist())
    tensors = scout.state_dict().items()
    return {key: each.contiguous().numpy() for key, each in tensors if each.is_floating_point()}


def _mark_losses(scores: Tensor, peaks: Tensor) -> Tensor:
    weights = 1 + CONFIDENT_WEIGHT * (peaks - CONFIDENT_MARGIN).sigmoid()
    return functional.binary_cross_entropy_with_logits(
        scores, (SHARPENING * peaks).sigmoid(), pos_weight=weights, reduction="none"
    )


def _part_losses(guesses: Tensor, margins: Tensor) -> Tensor:
    peaks = functional.max_pool2d(margins, CELL // PARTS).clamp(*PART_LOGITS)
    wanted = functional.pixel_unshuffle(peaks, PARTS)
    return functional.smooth_l1_loss(3 * guesses, wanted, reduction="none").mean(1, keepdim=True)
