"""Run `--fast` on scenes unlike its calibration, against dense FP32.

python scripts/strain_screen.py CLOUD SCENE...
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from shipdet_engine import Detector
from shipdet_engine.detector import find_with_arrays, load_engine
from shipdet_engine.metrics.agreement import Agreement
from shipdet_engine.metrics.masks import logit_of
from shipdet_engine.scene.settings import Settings
from shipdet_engine.train.augment import resample
from shipdet_engine.train.pieces import pieces_of
from shipdet_engine.train.training import read_cloud

SEA = 16


def main() -> None:
    fast, exact, cloud = (
        load_engine(fast=True),
        Detector(precision="fp32"),
        read_cloud(Path(sys.argv[1])),
    )
    totals, shares = defaultdict[str, Agreement](Agreement), defaultdict(list)
    for path in map(Path, sys.argv[2:]):
        grey = pieces_of(path, None, Settings())[0].read().grey
        opacity = resample(cloud.opacity, np.eye(2) / 3, np.zeros(2), max(grey.shape), 1, "mirror")
        strains = {
            "as it is": grey,
            "heavy cloud": grey + opacity[: len(grey), : grey.shape[1]] ** 0.5 * (220 - grey),
            "a quarter of the contrast": SEA + (grey - SEA) / 4,
            "noise of 8 grey levels": grey + np.random.default_rng(0).normal(0, 8, grey.shape),
        }
        for name, strained in strains.items():
            pixels = strained.clip(0, 255).round().astype(np.uint8)
            found = find_with_arrays(fast, pixels, Settings())
            expected = exact.detect(pixels, logits=True).logits
            assert found.logits is not None and expected is not None
            totals[name] += Agreement.between(found.logits, expected, logit_of(0.5))
            screen = found.record["screen"] or {}
            shares[name].append(screen["dense_because"] or f"{screen['share_computed']:.0%}")
    for name, total in totals.items():
        print(f"{name}: {total}; computed {', '.join(shares[name])}")


if __name__ == "__main__":
    main()
