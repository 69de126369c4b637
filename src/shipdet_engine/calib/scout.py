"""Teaches the scout where the dense network fires. It needs no labels."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from shipdet_engine.calib.samples import Sample
from shipdet_engine.engine.screen.audit import CONFIDENT_MARGIN
from shipdet_engine.kernels.windows import CELL
from shipdet_engine.models.scout import Scout

STEPS, BATCH, CROP = 4000, 16, 144
PEAK_RATE = 6e-3
HIT_WEIGHT, CONFIDENT_WEIGHT = 1, 4
Spot = tuple[int, float, float]  # a sample's number, and a row and column in it


class Lessons:
    """Crops of the tiles, turned and zoomed with their logits."""

    def __init__(self, samples: Sequence[Sample], threshold: float) -> None:
        self._samples, self._threshold, self._rng = samples, threshold, np.random.default_rng(0)
        self._side = min(CROP, len(samples[0].tile) // CELL * CELL)
        self.hard: deque[Spot] = deque(maxlen=2000)
        self._hits: list[Spot] = [
            (index, (rows.start + rows.stop) / 2, (cols.start + cols.stop) / 2)
            for index, sample in enumerate(samples)
            for rows, cols in ndimage.find_objects(
                ndimage.label((sample.reference > threshold) & sample.counted)[0]
            )
        ]

    def batch(self) -> tuple[Tensor, Tensor, list[Spot]]:
        """Inputs, each cell's peak above the threshold, and where each crop was taken."""
        spots = [self._spot() for _ in range(BATCH)]
        crops = torch.from_numpy(np.stack([self._crop(*spot) for spot in spots]))
        views = np.stack([self._view() for _ in spots]) * self._side / crops.shape[-1]
        size = [BATCH, 2, self._side, self._side]
        grid = functional.affine_grid(torch.from_numpy(views).float(), size, align_corners=False)
        warped = functional.grid_sample(crops, grid, "bilinear", "reflection", align_corners=False)
        image, logits = warped.chunk(2, dim=1)
        darkest = image.amin(dim=(2, 3), keepdim=True)
        gains = (0.15 * torch.randn(BATCH, 1, 1, 1)).exp()
        peaks = functional.max_pool2d(logits, CELL) - self._threshold
        return darkest + (image - darkest) * gains, peaks, spots

    def _spot(self) -> Spot:
        rng, chance = self._rng, self._rng.random()
        spots = self._hits if chance < 0.3 else self.hard if chance < 0.65 else ()
        if spots:
            return spots[rng.integers(len(spots))]
        row, col = rng.uniform(0, len(self._samples[0].tile), 2)
        return int(rng.integers(len(self._samples))), row, col

    def _crop(self, index: int, *centre: float) -> np.ndarray:
        sample = self._samples[index]
        side = min(self._side * 3 // 2, len(sample.tile))
        corner = centre + self._rng.uniform(-0.3, 0.3, 2) * self._side - side / 2
        top, left = corner.clip(0, len(sample.tile) - side).astype(int)
        return np.stack(
            [each[top:, left:][:side, :side] for each in (sample.tile, sample.reference)]
        )

    def _view(self) -> np.ndarray:
        """Resampling blurs, so half keep the sensor's own pixels."""
        rng = self._rng
        angle, zoom = int(rng.integers(4)) * np.pi / 2, 1.0
        if rng.random() < 0.5:
            angle, zoom = rng.uniform(0, 2 * np.pi), np.exp(rng.uniform(-0.15, 0.2))
        cos, sin, flip = zoom * np.cos(angle), zoom * np.sin(angle), rng.choice([-1, 1])
        return np.array([[cos * flip, -sin, 0], [sin * flip, cos, 0]])


def fit_scout(
    samples: Sequence[Sample], threshold: float, steps: int | None = None
) -> dict[str, np.ndarray]:
    steps, lessons = steps or STEPS, Lessons(samples, threshold)
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        scout = Scout().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = torch.optim.AdamW(scout.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, PEAK_RATE, steps, pct_start=0.15)
        for _ in range(steps):
            image, peaks, spots = lessons.batch()
            weights = HIT_WEIGHT + CONFIDENT_WEIGHT * (peaks - CONFIDENT_MARGIN).sigmoid()
            losses = functional.binary_cross_entropy_with_logits(
                scout(image), (2 * peaks).sigmoid(), pos_weight=weights, reduction="none"
            )
            optimiser.zero_grad()
            losses.mean().backward()
            optimiser.step()
            schedule.step()
            # Whole stretches of false marks cost the most, since each needs windows.
            wasted = (losses.detach() * (peaks < 0)).sum(dim=(1, 2, 3))
            lessons.hard.extend(spots[index] for index in wasted.topk(2).indices.tolist())
    tensors = scout.state_dict().items()
    return {key: each.contiguous().numpy() for key, each in tensors if each.is_floating_point()}
