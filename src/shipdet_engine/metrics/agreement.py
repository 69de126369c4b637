"""The agreement gate: whether an engine finds the ships that the FP32 reference finds."""

from dataclasses import asdict, astuple, dataclass
from typing import Any

import numpy as np

from shipdet_engine.metrics.masks import confident_kept, ship_mask

FEWEST_TO_JUDGE = 50
LEAST_KEPT, MOST_INVENTED, LEAST_IOU = 0.995, 0.005, 0.90


@dataclass(frozen=True)
class Agreement:
    """Counts, which add over tiles and scenes. Marginal detections count only through the IoU."""

    reference_confident: int = 0
    kept: int = 0
    confident: int = 0
    invented: int = 0
    intersection: int = 0
    union: int = 0

    @classmethod
    def between(cls, logits: np.ndarray, reference: np.ndarray, threshold: float) -> "Agreement":
        ours, theirs = ship_mask(logits, threshold), ship_mask(reference, threshold)
        wanted, kept = confident_kept(reference, threshold, ours)
        found, real = confident_kept(logits, threshold, theirs)
        return cls(
            wanted,
            kept,
            found,
            found - real,
            int((ours & theirs).sum()),
            int((ours | theirs).sum()),
        )

    def __add__(self, other: "Agreement") -> "Agreement":
        return Agreement(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def iou(self) -> float:
        return self.intersection / self.union if self.union else 1.0

    @property
    def verdict(self) -> str:
        if self.reference_confident < FEWEST_TO_JUDGE:
            return "too few ships"
        agrees = (
            self.kept >= LEAST_KEPT * self.reference_confident
            and self.invented <= MOST_INVENTED * self.confident
            and self.iou >= LEAST_IOU
        )
        return "passed" if agrees else "failed"

    def __str__(self) -> str:
        kept = f"{self.kept}/{self.reference_confident} kept"
        return f"{self.verdict}: {kept}, {self.invented} new, IoU {self.iou:.3f}"

    def as_record(self) -> dict[str, Any]:
        return {
            "summary": str(self),
            "verdict": self.verdict,
            "iou": round(self.iou, 5),
            **asdict(self),
        }
