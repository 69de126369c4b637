"""Teaches the scout where the dense network fires. It needs no labels."""

import math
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

STEPS, BATCH, CROP = 4000, 20, 128
PEAK_RATE = 6e-3
HIT_WEIGHT, CONFIDENT_WEIGHT = 2, 10
PATCH = 48  # the side of the square that a lone detection is pasted with
CALM = 0.1  # of a detection's own contrast: how much the water round it may vary


class Lessons:
    """Crops of the tiles and their logits, with lone detections pasted on calm water."""

    def __init__(self, samples: Sequence[Sample], threshold: float, seed: int = 0) -> None:
        self._samples, self._threshold = samples, threshold
        self._rng, self.side = (
            np.random.default_rng(seed),
            min(CROP, len(samples[0].tile) // CELL * CELL),
        )
        self._hits: list[tuple[int, float, float]] = []
        self._lone: list[tuple[np.ndarray, np.ndarray]] = []
        self.hard: list[tuple[int, float, float]] = []
        for index, sample in enumerate(samples):
            labels, _ = ndimage.label(
                (sample.reference > threshold) & sample.counted, np.ones((3, 3))
            )
            for rows, cols in ndimage.find_objects(labels):
                row, col = (rows.start + rows.stop) // 2, (cols.start + cols.stop) // 2
                self._hits.append((index, row, col))
                self._cut_out(sample, row, col)
        self._faint = np.percentile([np.abs(glow).max() for glow, _ in self._lone] or [0], 5)
        self._level = float(
            np.percentile([np.percentile(each.tile[::8, ::8], 3) for each in samples], 25)
        )
        self._ends = (
            min(each.tile.min() for each in samples),
            max(each.tile.max() for each in samples),
        )

    def batch(self) -> tuple[Tensor, Tensor, list[tuple[int, float, float]]]:
        """Inputs, each cell's peak above the threshold, and where each crop was centred."""
        rng, spots = self._rng, [self._spot() for _ in range(BATCH)]
        crops = torch.from_numpy(np.stack([self._crop(*spot) for spot in spots]))
        # Resampling blurs, so half keep the sensor's own pixels.
        warped = rng.random(BATCH) < 0.5
        angles = np.where(
            warped, rng.uniform(0, 2 * np.pi, BATCH), rng.integers(4, size=BATCH) * np.pi / 2
        )
        scales = (
            np.where(warped, np.exp(rng.uniform(-0.2, 0.3, BATCH)), 1) * self.side / crops.shape[-1]
        )
        cos, sin, flip = (
            scales * np.cos(angles),
            scales * np.sin(angles),
            rng.choice([-1, 1], BATCH),
        )
        views = torch.tensor(
            np.array([[cos * flip, -sin, 0 * cos], [sin * flip, cos, 0 * cos]]), dtype=torch.float32
        )
        grid = functional.affine_grid(
            views.permute(2, 0, 1), [BATCH, 2, self.side, self.side], False
        )
        image, logits = functional.grid_sample(crops, grid, "bilinear", "reflection", False).chunk(
            2, 1
        )

        def each(low: float, high: float) -> Tensor:
            return torch.tensor(rng.uniform(low, high, (BATCH, 1, 1, 1)), dtype=torch.float32)

        span = float(self._ends[1] - self._ends[0])
        image = (
            self._level + (image - self._level) * each(-0.35, 0.35).exp() + span * each(-0.03, 0.05)
        )
        image += span * each(-0.02, 0.008).clamp(min=0) * torch.randn(image.shape)
        peaks = functional.max_pool2d(logits, CELL)
        return image.clamp(*self._ends), peaks - self._threshold, spots

    def _spot(self) -> tuple[int, float, float]:
        rng, chance = self._rng, self._rng.random()
        spots = self._hits if chance < 0.45 else self.hard[-3000:] if chance < 0.65 else []
        if spots:
            return spots[rng.integers(len(spots))]
        row, col = rng.uniform(0, len(self._samples[0].tile), 2)
        return int(rng.integers(len(self._samples))), row, col

    def _crop(self, index: int, *centre: float) -> np.ndarray:
        rng, sample = self._rng, self._samples[index]
        side = min(self.side * 3 // 2, len(sample.tile))
        corner = centre + rng.uniform(-0.3, 0.3, 2) * self.side - side / 2
        top, left = corner.clip(0, len(sample.tile) - side).astype(int)
        crop = np.stack(
            [each[top:, left:][:side, :side] for each in (sample.tile, sample.reference)]
        )
        for _ in range(rng.integers(5) if self._lone and side > PATCH else 0):
            glow, logits = self._lone[rng.integers(len(self._lone))]
            top, left = rng.integers(side - PATCH, size=2)
            water, target = crop[:, top : top + PATCH, left : left + PATCH]
            # Dimmed, but not below those that the network was seen to find.
            least = min(1, self._faint / np.abs(glow).max())
            glow = glow * max(least, math.exp(rng.uniform(-1.5, 0.4)))
            if np.ptp(water) < 0.7 * np.abs(glow).max():
                water += glow
                np.maximum(target, logits, out=target)
        return crop

    def _cut_out(self, sample: Sample, row: int, col: int) -> None:
        box = np.s_[
            max(0, row - PATCH // 2) : row + PATCH // 2, max(0, col - PATCH // 2) : col + PATCH // 2
        ]
        pixels, logits = sample.tile[box], sample.reference[box]
        if pixels.shape != (PATCH, PATCH) or logits.max() < self._threshold + CONFIDENT_MARGIN:
            return
        distance = ndimage.distance_transform_edt(logits <= self._threshold)
        around, glow = pixels[(distance > 4) & (distance < 10)], pixels - np.median(pixels)
        if around.size and around.std() < CALM * np.abs(glow[distance == 0]).max(initial=0):
            self._lone.append(((glow * (2 - distance / 3).clip(0, 1)).astype(np.float32), logits))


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
            lessons.hard.append(spots[int(losses.detach().amax(dim=(1, 2, 3)).argmax())])
    weights = scout.state_dict().items()
    return {
        key: tensor.contiguous().numpy() for key, tensor in weights if tensor.is_floating_point()
    }
