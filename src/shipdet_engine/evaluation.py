"""Scores a detector, and the top-hat baseline, on labelled scenes or patches."""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np

from shipdet_engine.bench.accuracy import Accuracy, Truth, top_hat
from shipdet_engine.calib.agreement import Agreement
from shipdet_engine.detector import Detector
from shipdet_engine.engine.pipeline import logit_of
from shipdet_engine.engine.scaling import grey_levels
from shipdet_engine.kernels.device import Host
from shipdet_engine.kernels.tiles import Scaling
from shipdet_engine.labelled import Pair
from shipdet_engine.scene import open_scene
from shipdet_engine.settings import Settings

ROC_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
BASELINE = "top-hat"


class Evaluation:
    """Given a `reference`, its scores are added, and the gate between the two.

    With `curves`, a screened detector also runs dense, since they need every logit.
    """

    def __init__(
        self,
        detector: Detector,
        settings: Settings,
        reference: Detector | None = None,
        curves: bool = True,
    ) -> None:
        self._detectors, self._settings = [detector, *filter(None, [reference])], settings
        self._levels = ROC_THRESHOLDS if curves else ()
        self._threshold = detector.threshold(settings)
        self._totals: dict[str, Accuracy] = defaultdict(Accuracy)
        self._curves: dict[str, dict[float, Accuracy]] = defaultdict(lambda: defaultdict(Accuracy))
        self._agreement = Agreement()
        self._images: list[dict[str, Any]] = []
        self._left_out: list[str] = []
        self._ran_dense: Counter[str] = Counter()

    def add(self, pair: Pair) -> str | None:
        """Says why, if the pair is left out."""
        if cause := pair.misfit(self._settings.band):
            self._left_out.append(cause)
            return cause
        scene, mask = pair.scene(self._settings.band), pair.truth()
        with closing(open_scene(scene, self._settings.band)) as opened:
            strip = opened.source.read(0, len(mask))

        truth, threshold = Truth(mask), logit_of(self._threshold)
        scores: dict[str, Accuracy] = {}
        results: list[np.ndarray] = []
        every_logit: dict[str, np.ndarray] = {}
        for detector in self._detectors[::-1]:
            name = f"{detector.backend.name} {detector.graph.precision}"
            found = detector.search(
                scene, self._settings, mask=False, logits=True, every_logit=False
            )
            assert found.logits is not None
            label = name + " screened" * detector.screens(self._settings)
            scores = {label: truth.score(found.logits > threshold)} | scores
            results.insert(0, found.logits)
            screen = found.record["screen"]
            if detector is self._detectors[0] and screen and screen["dense_because"]:
                self._ran_dense[screen["dense_because"]] += 1
            if self._levels and name not in every_logit:
                if screen and not screen["dense_because"]:
                    found = detector.detect(scene, logits=True, **asdict(self._settings))
                assert found.logits is not None
                every_logit[name] = found.logits
        for (name, logits), level in product(reversed(every_logit.items()), self._levels):
            self._curves[name][level] += truth.score(logits > logit_of(level))
        if len(results) > 1:
            self._agreement += Agreement.between(results[0], results[1], threshold)

        response, adaptive = top_hat(grey_levels(Host(), strip, Scaling(**found.record["scaling"])))
        scores[BASELINE] = truth.score(response > adaptive)
        for level in self._levels:
            self._curves[BASELINE][level] += truth.score(response > np.float32(level))
        for name, score in scores.items():
            self._totals[name] += score
        self._images.append(
            {"image": str(pair.image)} | {k: v.as_record() for k, v in scores.items()}
        )
        return None

    def as_record(self) -> dict[str, Any]:
        return {
            "engine": str(self._detectors[0].engine.folder),
            "threshold": self._threshold,
            "scores": {name: total.as_record() for name, total in self._totals.items()},
            "gate": self._agreement.as_record() if len(self._detectors) > 1 else None,
            "roc": {
                name: [{"threshold": level, **score.as_record()} for level, score in curve.items()]
                for name, curve in self._curves.items()
            },
            "images": self._images,
            "ran_dense": dict(self._ran_dense),
            "left_out": self._left_out,
        }
