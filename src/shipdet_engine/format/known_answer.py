"""One tile and the reference's answer to it. A compiled network must repeat that to be trusted."""

import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from shipdet_engine.kernels.cells import CELL

PEAK_SIDE = (
    4  # the highest logit of each cell is kept: a sixteenth of the bytes, and every ship's peak
)
TOLERANCES = {"fp32": 1e-3, "fp16": 5e-2}
TRIM_REACH = 40  # the pixels from a window's edge that trimming changed, which can pass its halo


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The error's size against the expected values' own spread. Infinite if any is not a number."""
    expected = expected.astype(np.float64)
    spread = max(float(np.linalg.norm(expected - expected.mean())), 1e-3 * expected.size**0.5)
    error = float(np.linalg.norm(found - expected)) / spread
    return error if np.isfinite(error) else np.inf


@dataclass(frozen=True)
class KnownAnswer:
    grey: np.ndarray
    peaks: np.ndarray

    @classmethod
    def record(cls, grey: np.ndarray, logits: np.ndarray) -> "KnownAnswer":
        return cls(grey, cell_peaks(logits))

    @classmethod
    def from_bytes(cls, data: bytes) -> "KnownAnswer":
        return cls(**unpacked(data))

    def to_bytes(self) -> bytes:
        return packed(vars(self))

    def error(self, logits: np.ndarray) -> float:
        return error_against(self.peaks, logits)

    def window(self, tile: np.ndarray, side: int) -> np.ndarray:
        """A windows graph's input, from the normalised `tile`, round the answer's highest logit."""
        peak = PEAK_SIDE * np.array(np.unravel_index(self.peaks.argmax(), self.peaks.shape))
        top, left = (peak - side // 2).clip(0, len(tile) - side) // CELL * CELL
        box = np.s_[top : top + side, left : left + side]
        return np.stack([tile[box], *np.mgrid[box]]).astype(np.float32)


def error_against(peaks: np.ndarray, logits: np.ndarray) -> float:
    """A scout's few logits are recorded whole."""
    return relative_error(logits if logits.shape == peaks.shape else cell_peaks(logits), peaks)


def cell_peaks(logits: np.ndarray) -> np.ndarray:
    height, width = logits.shape[-2:]
    image, rows, cols = logits.reshape(height, width), height // PEAK_SIDE, width // PEAK_SIDE
    return (
        image[: rows * PEAK_SIDE, : cols * PEAK_SIDE]
        .reshape(rows, PEAK_SIDE, cols, PEAK_SIDE)
        .max(axis=(1, 3))
    )


def answer_key(window: int = 0) -> str:
    """Of a screen's graph, among that screen's recorded answers."""
    return f"{window}x{window}" if window else "scout"


def window_error(answers: Mapping[str, np.ndarray], logits: np.ndarray, halo: int) -> float:
    """Release 0.1.0 recorded its windows with the halo trimmed, so only their cores compare."""
    if (key := answer_key(len(logits))) in answers:
        return error_against(answers[key], logits)
    margin = max(halo, TRIM_REACH) // PEAK_SIDE
    core = np.s_[margin:-margin, margin:-margin]
    return relative_error(cell_peaks(logits)[core], answers[f"{key} trimmed"][core])


def packed(arrays: Mapping[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def unpacked(data: bytes) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(data)) as arrays:
        return dict(arrays)
