"""Runs a model's reference on sample tiles, and checks its floating-point graphs against that."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.calib.checks import Verdict, check_fp32, fit_fp16
from shipdet_engine.calib.opened_model import OpenedModel, open_model
from shipdet_engine.calib.samples import Sample
from shipdet_engine.calib.tiles import grey_tiles, tiles_for
from shipdet_engine.data.generate import generate_scene
from shipdet_engine.engine.source import ArraySource
from shipdet_engine.errors import ModelError
from shipdet_engine.export.draft import EngineDraft, dense_entry
from shipdet_engine.export.onnx_options import OnnxOptions
from shipdet_engine.format.known_answer import KnownAnswer
from shipdet_engine.format.manifest import ANSWER, Manifest, StoredFile
from shipdet_engine.metrics.masks import logit_of
from shipdet_engine.scene.scene import open_scene
from shipdet_engine.scene.settings import Settings

TILES_CHECKED = 12  # shared among the scenes, each of which gets at least one
PROBE_SHIPS, LEAST_PROBE_SIDE = 120, 256


def verify(
    path: Path, options: OnnxOptions, precision: str, scenes: Sequence[Path], settings: Settings
) -> EngineDraft:
    try:
        return _verify(open_model(path, options), path, precision, scenes, settings)
    except (RuntimeError, TypeError, IndexError, KeyError) as error:
        raise ModelError(f"{path}: its graph cannot be checked: {str(error)[:300]}") from error


def _verify(
    model: OpenedModel, path: Path, precision: str, scenes: Sequence[Path], settings: Settings
) -> EngineDraft:
    real, probe = _tiles_of(scenes, model, settings), _probe(model.tile)

    samples = []
    # Real ships, where there are any, decide the gate; the probe then tests only range and error.
    for grey, counted in ((probe, np.full(probe.shape, not real)), *real):
        samples.append(Sample(model.normalisation.apply(grey), model.reference(grey), counted))
        if not np.isfinite(samples[-1].reference).all():
            raise ModelError(f"{path}: the network's own output is NaN or infinite")

    exporter, threshold = model.exporter, settings.threshold or 0.5
    checking = samples, logit_of(threshold), str(path)
    exact, peaks = check_fp32(exporter.dense(None), *checking)
    verdicts = {"fp32": exact}
    if precision != "fp32":
        verdicts["fp16"] = fit_fp16(exporter.dense, peaks, exporter.delicate, *checking)

    tiles = f"{len(real)} tiles of the scenes given" if real else "a generated tile"
    manifest = Manifest(
        network=model.description,
        tile=model.tile,
        input=model.normalisation,
        **asdict(model.trained_for),
        threshold=threshold,
        answer=StoredFile(ANSWER, ""),
        graphs=[
            dense_entry(name, exporter, fp32_parts=each.fp32_parts, gate=_gate(each, peaks, tiles))
            for name, each in verdicts.items()
        ],
    )
    answer = KnownAnswer.record(probe.astype(np.uint8), samples[0].reference)
    return EngineDraft(manifest, exporter, answer.to_bytes())


def _probe(tile: int) -> np.ndarray:
    """A generated tile. A small one is the most varied of a scene's, which is not bare sea."""
    side = max(tile, LEAST_PROBE_SIDE)
    tiles = grey_tiles(ArraySource(generate_scene(side, side, PROBE_SHIPS)[0]), tile, 64)
    return max((grey for grey, _ in tiles), key=lambda grey: grey.std()).round()


def _tiles_of(
    scenes: Sequence[Path], model: OpenedModel, settings: Settings
) -> list[tuple[np.ndarray, np.ndarray]]:
    tiles: list[tuple[np.ndarray, np.ndarray]] = []
    for path in scenes:
        with closing(open_scene(path, settings.band)) as scene:
            most = max(1, tiles_for(TILES_CHECKED, model.tile) // len(scenes))
            scaling = settings.range, model.trained_for.stretch_8_bit
            tiles += grey_tiles(scene.source, model.tile, most, *scaling)
    return tiles


def _gate(verdict: Verdict, peaks: dict[str, float], tiles: str) -> dict[str, Any]:
    largest = max(
        (peak for part, peak in peaks.items() if part not in verdict.fp32_parts), default=0
    )
    measured = {"error": float(f"{verdict.error:.3g}"), "largest_value": round(largest, 1)}
    return {**verdict.agreement.as_record(), **measured, "on": tiles}
