"""Runs a model's reference on sample tiles, and checks its floating-point graphs against that."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.bench.generate import generate_scene
from shipdet_engine.calib.checks import Verdict, check_fp32, fit_fp16
from shipdet_engine.calib.samples import Sample
from shipdet_engine.calib.tiles import grey_tiles, tiles_for
from shipdet_engine.engine.answer import Answer
from shipdet_engine.engine.pipeline import logit_of
from shipdet_engine.engine.source import ArraySource
from shipdet_engine.errors import ModelError
from shipdet_engine.export.blueprint import Blueprint
from shipdet_engine.models.onnx_options import OnnxOptions
from shipdet_engine.recipe import Recipe
from shipdet_engine.scene import open_scene
from shipdet_engine.settings import Settings
from shipdet_engine.storage import sha256
from shipdet_engine.subject import Subject, open_subject

TILES_CHECKED = 12  # shared among the scenes, each of which gets at least one
PROBE_SHIPS, LEAST_PROBE_SIDE = 120, 256


def examine(
    path: Path, options: OnnxOptions, precision: str, scenes: Sequence[Path], settings: Settings
) -> tuple[Recipe, Blueprint]:
    try:
        return _examine(open_subject(path, options), path, precision, scenes, settings)
    except (RuntimeError, TypeError, IndexError, KeyError) as error:
        raise ModelError(f"{path}: its graph cannot be checked: {str(error)[:300]}") from error


def _examine(
    subject: Subject, path: Path, precision: str, scenes: Sequence[Path], settings: Settings
) -> tuple[Recipe, Blueprint]:
    real, probe = _tiles_of(scenes, subject.tile, settings), _probe(subject.tile)

    samples = []
    # Real ships, where there are any, decide the gate; the probe then tests only range and error.
    for grey, counted in ((probe, np.full(probe.shape, not real)), *real):
        samples.append(Sample(subject.normalisation.apply(grey), subject.reference(grey), counted))
        if not np.isfinite(samples[-1].reference).all():
            raise ModelError(f"{path}: the network's own output is NaN or infinite")

    blueprint, threshold = subject.blueprint, settings.threshold or 0.5
    checking = samples, logit_of(threshold), str(path)
    exact, peaks = check_fp32(blueprint.dense(None), *checking)
    verdicts = {"fp32": exact}
    if precision != "fp32":
        verdicts["fp16"] = fit_fp16(blueprint.dense, peaks, blueprint.delicate, *checking)

    tiles = f"{len(real)} tiles of the scenes given" if real else "a generated tile"
    recipe = Recipe(
        network=subject.description
        | {"checkpoint": path.name, "sha256": sha256(path.read_bytes())},
        tile=subject.tile,
        input=asdict(subject.normalisation),
        pixel_size_m=None,
        threshold=threshold,
        graphs={name: _graph_record(each, peaks, tiles) for name, each in verdicts.items()},
        answer=Answer.record(probe.astype(np.uint8), samples[0].reference).to_bytes(),
    )
    return recipe, blueprint


def _probe(tile: int) -> np.ndarray:
    """A generated tile. A small one is the most varied of a scene's, which is not bare sea."""
    side = max(tile, LEAST_PROBE_SIDE)
    tiles = grey_tiles(ArraySource(generate_scene(side, side, PROBE_SHIPS)[0]), tile, 64)
    return max((grey for grey, _ in tiles), key=lambda grey: grey.std()).round()


def _tiles_of(
    scenes: Sequence[Path], side: int, settings: Settings
) -> list[tuple[np.ndarray, np.ndarray]]:
    tiles: list[tuple[np.ndarray, np.ndarray]] = []
    for path in scenes:
        with closing(open_scene(path, settings.band)) as scene:
            most = max(1, tiles_for(TILES_CHECKED, side) // len(scenes))
            tiles += grey_tiles(scene.source, side, most, settings.range)
    return tiles


def _graph_record(verdict: Verdict, peaks: dict[str, float], tiles: str) -> dict[str, Any]:
    largest = max(
        (peak for part, peak in peaks.items() if part not in verdict.fp32_parts), default=0
    )
    measured = {"error": float(f"{verdict.error:.3g}"), "largest_value": round(largest, 1)}
    gate = {**verdict.agreement.as_record(), **measured, "on": tiles}
    return {"fp32_parts": verdict.fp32_parts, "gate": gate}
