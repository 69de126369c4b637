"""Run the default screen on scenes that are made hard, against dense FP32.

python scripts/strain_screen.py CLOUD SCENE...
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from mosaic import read

from shipdet_engine.detector import find_with_arrays, load_engine
from shipdet_engine.kernels.labelling import label_pixels
from shipdet_engine.metrics.agreement import Agreement
from shipdet_engine.metrics.masks import ship_mask
from shipdet_engine.scene.settings import Settings
from shipdet_engine.train.augment import resample
from shipdet_engine.train.training import read_cloud

WHITE = 65535  # a reflectance of 1, in the ports' files


def strained(pixels: np.ndarray, opacity: np.ndarray) -> dict[str, np.ndarray]:
    veil = resample(opacity, np.eye(2) / 3, np.zeros(2), max(pixels.shape), 1, "mirror")
    veil, noise = veil[: len(pixels), : pixels.shape[1]], np.random.default_rng(0).normal
    return {
        "as it is": pixels,
        "noise of 0.01": pixels + noise(0, 0.01, pixels.shape),
        "haze of 0 to 0.1": pixels * 0.7 + np.linspace(0, 0.1, pixels.shape[1]),
        "heavy cloud": pixels + veil**0.5 * (0.45 - pixels),
        "low contrast, in 8 bits": (120 + 100 * pixels).round().astype(np.uint8),
    }


def main() -> None:
    engines, cloud = (load_engine(), load_engine(dense=True)), read_cloud(Path(sys.argv[1]))
    totals, every = (
        defaultdict[str, Agreement](Agreement),
        defaultdict[str, np.ndarray](lambda: np.zeros(2, int)),
    )
    for path in map(Path, sys.argv[2:]):
        for name, pixels in strained(read(path) / WHITE, cloud.opacity).items():
            found, expected = (find_with_arrays(e, pixels, Settings()).logits for e in engines)
            assert found is not None and expected is not None
            totals[name] += Agreement.between(found, expected, 0)
            labels = label_pixels(wanted := ship_mask(expected, 0))
            every[name] += len(set(labels[ship_mask(found, 0)[wanted]])), len(set(labels))
    for name, total in totals.items():
        print(f"{name}: {total}; {every[name][0]} of all {every[name][1]} detections kept")


if __name__ == "__main__":
    main()
