"""Scores a detector, and the top-hat baseline, on labelled scenes or patches."""

from collections import Counter, defaultdict
from contextlib import closing
from itertools import product
from typing import Any

import numpy as np

from shipdet_engine.data.labelled import Pair
from shipdet_engine.detector import find_with_arrays
from shipdet_engine.engine.loaded_engine import LoadedEngine
from shipdet_engine.engine.scaling import grey_levels
from shipdet_engine.kernels.device import Host
from shipdet_engine.kernels.tiles import Scaling
from shipdet_engine.metrics.accuracy import Accuracy, Truth, top_hat
from shipdet_engine.metrics.agreement import Agreement
from shipdet_engine.metrics.masks import logit_of, ship_mask
from shipdet_engine.scene.scene import open_scene
from shipdet_engine.scene.settings import Settings

ROC_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
BASELINE = "top-hat"


class Evaluation:
    """Given a `reference`, its scores are added, and the gate between the two.

    With `curves`, a screened engine also runs dense, since they need every logit.
    """

    def __init__(
        self,
        loaded: LoadedEngine,
        settings: Settings,
        reference: LoadedEngine | None = None,
        curves: bool = True,
    ) -> None:
        self._engines, self._settings = [loaded, *filter(None, [reference])], settings
        self._levels = ROC_THRESHOLDS if curves else ()
        self._threshold = loaded.threshold(settings.threshold)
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

        truth, threshold = Truth(mask, pair.undecided()), logit_of(self._threshold)
        scores: dict[str, Accuracy] = {}
        results: list[np.ndarray] = []
        every_logit: dict[str, np.ndarray] = {}
        for loaded in self._engines[::-1]:
            name = f"{loaded.backend.name} {loaded.graph.precision}"
            found = find_with_arrays(loaded, scene, self._settings)
            assert found.logits is not None
            label = name + " screened" * (not loaded.why_dense(self._settings.threshold))
            scores = {label: truth.score(ship_mask(found.logits, threshold))} | scores
            results.insert(0, found.logits)
            screen = found.record["screen"]
            if loaded is self._engines[0] and screen and screen["dense_because"]:
                self._ran_dense[screen["dense_because"]] += 1
            if self._levels and name not in every_logit:
                if screen and not screen["dense_because"]:
                    found = find_with_arrays(loaded, scene, self._settings, every_logit=True)
                assert found.logits is not None
                every_logit[name] = found.logits
        for (name, logits), level in product(reversed(every_logit.items()), self._levels):
            self._curves[name][level] += truth.score(ship_mask(logits, logit_of(level)))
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
            "engine": str(self._engines[0].engine.folder),
            "threshold": self._threshold,
            "scores": {name: total.as_record() for name, total in self._totals.items()},
            "gate": self._agreement.as_record() if len(self._engines) > 1 else None,
            "roc": {
                name: [{"threshold": level, **score.as_record()} for level, score in curve.items()]
                for name, curve in self._curves.items()
            },
            "images": self._images,
            "ran_dense": dict(self._ran_dense),
            "left_out": self._left_out,
        }
