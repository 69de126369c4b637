"""One tile and the reference's answer to it. A compiled network must repeat that to be trusted."""

import io
from dataclasses import dataclass

import numpy as np

CELL = 4  # the highest logit of each cell is kept: a sixteenth of the bytes, and every ship's peak
TOLERANCES = {"fp32": 1e-3, "fp16": 5e-2}


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The error's size against the expected values' own spread. Infinite if any is not a number."""
    expected = expected.astype(np.float64)
    spread = max(float(np.linalg.norm(expected - expected.mean())), 1e-3 * expected.size**0.5)
    error = float(np.linalg.norm(found - expected)) / spread
    return error if np.isfinite(error) else np.inf


@dataclass(frozen=True)
class Answer:
    grey: np.ndarray
    peaks: np.ndarray

    @classmethod
    def record(cls, grey: np.ndarray, logits: np.ndarray) -> "Answer":
        return cls(grey, _cell_peaks(logits))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Answer":
        with np.load(io.BytesIO(data)) as arrays:
            return cls(arrays["grey"], arrays["peaks"])

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, grey=self.grey, peaks=self.peaks)
        return buffer.getvalue()

    def error(self, logits: np.ndarray) -> float:
        return relative_error(_cell_peaks(logits), self.peaks)


def _cell_peaks(logits: np.ndarray) -> np.ndarray:
    cells = logits.shape[-1] // CELL
    return logits.reshape(cells, CELL, cells, CELL).max(axis=(1, 3))
