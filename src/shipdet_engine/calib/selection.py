"""Runs the network over the calibration scenes, and picks the tiles to fit on and to judge by."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shipdet_engine.calib.samples import Run, Sample
from shipdet_engine.calib.tiles import tiles_for
from shipdet_engine.errors import CalibrationError
from shipdet_engine.metrics.agreement import FEWEST_TO_JUDGE

MOST_KEPT, MOST_CALIBRATED, MOST_HELD_OUT = 100, 8, 12
SHIPLESS_HELD_OUT = 2  # so that the gate sees what is invented where there is nothing
Tiles = Iterable[tuple[np.ndarray, np.ndarray]]  # normalised, each with the pixels that it owns


@dataclass(frozen=True, eq=False)
class Seen:
    scene: int
    ships: int  # confident ones
    sample: Sample


@dataclass(frozen=True)
class Selection:
    calibrated: list[Sample]  # the richest of `taught`
    taught: list[Sample]  # all that is not held out, with or without ships
    judged: list[Sample]


def survey(scenes: Iterable[Tiles], reference: Run, threshold: float) -> list[Seen]:
    """However many there are, it keeps only the richest and a seeded sample of the rest."""
    seen: list[Seen] = []
    lots, rng = {}, np.random.default_rng(0)
    for scene, tiles in enumerate(scenes):
        for tile, owned in tiles:
            sample = Sample(tile, reference(tile), owned)
            seen.append(
                Seen(scene, sample.agreement(sample.reference, threshold).confident, sample)
            )
            lots[seen[-1]] = rng.random()
            if len(seen) > tiles_for(MOST_KEPT, len(tile)):
                richest = tiles_for(2 * (MOST_CALIBRATED + MOST_HELD_OUT), len(tile))
                poorer = sorted(seen, key=lambda each: -each.ships)[richest:]
                seen.remove(dropped := max(poorer, key=lots.__getitem__))
                del lots[dropped]
    return seen


def select(seen: list[Seen], held_scenes: range = range(0)) -> Selection:
    """Unless told which, it holds out whole scenes if both sides then have ships, else tiles."""
    richest = sorted((each for each in seen if each.ships), key=lambda each: -each.ships)
    side = len(seen[0].sample.tile) if seen else 1
    scenes = held_scenes or list(dict.fromkeys(each.scene for each in richest))[::2]
    by_scene = [each for each in richest if each.scene in scenes]
    by_tile = [each for index, each in enumerate(richest) if index % 3 != 1]

    for candidates in [by_scene] if held_scenes else [by_scene, by_tile]:
        judged = candidates[: tiles_for(MOST_HELD_OUT, side)]
        out = {*held_scenes, *(each.scene for each in judged if candidates is by_scene)}
        shipless = [each for each in seen if each.scene in out and not each.ships]
        judged += shipless[: tiles_for(SHIPLESS_HELD_OUT, side)]
        taught = [each for each in seen if each.scene not in out and each not in judged]
        calibrated = [each for each in richest if each in taught][
            : tiles_for(MOST_CALIBRATED, side)
        ]
        if calibrated and sum(each.ships for each in judged) >= FEWEST_TO_JUDGE:
            return Selection(
                *([each.sample for each in part] for part in (calibrated, taught, judged))
            )
    total, held = (sum(each.ships for each in part) for part in (richest, judged))
    raise CalibrationError(
        f"only {total} confident detections, in {len(richest)} tiles, of which {held} could be held"
        f" out to judge by; it needs {FEWEST_TO_JUDGE} of those, within"
        f" {tiles_for(MOST_HELD_OUT, side)} tiles, and another tile with ships to calibrate on:"
        f" about {2 * FEWEST_TO_JUDGE} in all, so give more scenes that hold ships"
    )
