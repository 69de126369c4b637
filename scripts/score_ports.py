"""Score an engine on labelled ports: folders that hold B*.tif and mask.png.

    python scripts/score_ports.py SEN2SHIPS/genoa SEN2SHIPS/honolulu [--engine ENGINE]

An engine with an INT8 graph is also put through the agreement gate, against its own FP32.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from shipdet_engine import Detector
from shipdet_engine.bench.accuracy import Accuracy
from shipdet_engine.calib.agreement import Agreement
from shipdet_engine.engine.pipeline import logit_of


def main() -> None:
    parser = argparse.ArgumentParser(description="Score an engine on labelled ports.")
    parser.add_argument("ports", type=Path, nargs="+")
    parser.add_argument("--engine", type=Path)
    parser.add_argument("--thresholds", type=float, nargs="+", help="default: the engine's")
    options = parser.parse_args()

    default = Detector(options.engine)
    detectors = {
        "fp32": Detector(options.engine, precision="fp32"),
        default.graph.precision: default,
    }
    own_threshold = default.engine.manifest.threshold
    scores: dict[str, Accuracy] = defaultdict(Accuracy)
    agreement = Agreement()
    for band in (band for port in options.ports for band in sorted(port.glob("B*.tif"))):
        truth, results = np.array(Image.open(band.with_name("mask.png"))) > 0, []
        for precision, detector in detectors.items():
            logits = detector.detect(band, logits=True).logits
            assert logits is not None
            results.append(logits)
            for threshold in options.thresholds or [own_threshold]:
                score = Accuracy.of(logits > logit_of(threshold), truth)
                for group in (band.stem, "all"):
                    scores[f"{precision} at {threshold}, {group}"] += score
        agreement += Agreement.between(results[-1], results[0], logit_of(own_threshold))
    for name in sorted(scores):
        print(f"{name}: {scores[name]}")
    if len(detectors) > 1:
        print(agreement.as_record())


if __name__ == "__main__":
    main()
