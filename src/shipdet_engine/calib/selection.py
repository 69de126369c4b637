"""Picks the tiles to calibrate on and those to judge on: the ones that hold ships."""

import heapq
from collections.abc import Iterable

import numpy as np

from shipdet_engine.calib.agreement import FEWEST_TO_JUDGE
from shipdet_engine.calib.samples import Run, Sample
from shipdet_engine.errors import CalibrationError

MOST_CALIBRATED, MOST_HELD_OUT = 8, 12


def select(
    scenes: Iterable[Iterable[tuple[np.ndarray, np.ndarray]]], reference: Run, threshold: float
) -> tuple[list[Sample], list[Sample]]:
    """Takes each scene's normalised tiles with their owned pixels.

    Whole scenes are held out where that leaves ships on both sides, and otherwise tiles are.
    """

    def scored(scene: int, tile: np.ndarray, owned: np.ndarray) -> tuple[int, int, Sample]:
        sample = Sample(tile, reference(tile), owned)
        return sample.agreement(sample.reference, threshold).confident, scene, sample

    every = (scored(index, *each) for index, tiles in enumerate(scenes) for each in tiles)
    richest = heapq.nlargest(2 * (MOST_CALIBRATED + MOST_HELD_OUT), every, lambda each: each[0])
    richest = [each for each in richest if each[0]]
    held_scenes = list(dict.fromkeys(scene for _, scene, _ in richest))[::2]
    by_scene = [scene in held_scenes for _, scene, _ in richest]
    by_tile = [index % 3 != 1 for index in range(len(richest))]

    for held in (by_scene, by_tile):
        judged = [each for each, out in zip(richest, held, strict=True) if out][:MOST_HELD_OUT]
        fitted = [each for each, out in zip(richest, held, strict=True) if not out][
            :MOST_CALIBRATED
        ]
        if fitted and sum(ships for ships, _, _ in judged) >= FEWEST_TO_JUDGE:
            return [sample for *_, sample in fitted], [sample for *_, sample in judged]
    found = sum(ships for ships, _, _ in richest)
    raise CalibrationError(
        f"only {found} confident detections, in {len(richest)} tiles;"
        f" INT8 needs some to calibrate on and {FEWEST_TO_JUDGE} more to judge by,"
        " so give more scenes that hold ships"
    )
