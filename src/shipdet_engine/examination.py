"""Runs a checkpoint's reference on sample tiles, and checks its graphs against that."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from shipdet_engine.bench.generate import generate_scene
from shipdet_engine.calib.checks import Verdict, check_fp32, fit_fp16
from shipdet_engine.calib.samples import Sample
from shipdet_engine.calib.tiles import grey_tiles
from shipdet_engine.engine.answer import Answer
from shipdet_engine.engine.pipeline import logit_of
from shipdet_engine.engine.source import ArraySource
from shipdet_engine.errors import ModelError
from shipdet_engine.export.mtunet import CONTEXT_PARTS, export_mtunet
from shipdet_engine.models.checkpoint import as_arrays, load_network
from shipdet_engine.models.mtunet import GREY_DEVIATION, GREY_MEAN, TILE, normalise
from shipdet_engine.recipe import Recipe
from shipdet_engine.scene import open_scene
from shipdet_engine.settings import Settings
from shipdet_engine.storage import sha256

TILES_CHECKED = 12  # shared among the scenes, each of which gets at least one
PROBE_SHIPS = 120


@torch.no_grad()
def examine(
    path: Path, precision: str, scenes: Sequence[Path], settings: Settings, pixel_size: float | None
) -> tuple[Recipe, dict[str, np.ndarray], bytes]:
    network = load_network(path)
    real = _tiles_of(scenes, settings)
    [(probe, _)] = grey_tiles(ArraySource(generate_scene(TILE, TILE, PROBE_SHIPS)[0]), TILE, 1)
    probe = probe.round()

    samples = []
    # Real ships, where there are any, decide the gate; the probe then tests only range and error.
    for grey, counted in ((probe, np.full(probe.shape, not real)), *real):
        tile = normalise(torch.from_numpy(grey)[None, None])
        samples.append(Sample(tile[0, 0].numpy(), network(tile)[0, 0].numpy(), counted))
        if not np.isfinite(samples[-1].reference).all():
            raise ModelError(f"{path}: the network's own output is NaN or infinite")

    weights, threshold = as_arrays(network), settings.threshold or 0.5
    checking = samples, logit_of(threshold), str(path)
    exact, peaks = check_fp32(export_mtunet(weights), *checking)
    verdicts = {"fp32": exact}
    if precision == "fp16":
        verdicts["fp16"] = fit_fp16(
            partial(export_mtunet, weights), peaks, CONTEXT_PARTS, *checking
        )

    tiles = f"{len(real)} tiles of the scenes given" if real else "a generated tile"
    source = {"checkpoint": path.name, "sha256": sha256(path.read_bytes())}
    recipe = Recipe(
        network={"architecture": "mtunet", **asdict(network.layout), **source},
        input={"mean": GREY_MEAN, "deviation": GREY_DEVIATION},
        pixel_size_m=pixel_size,
        threshold=threshold,
        graphs={name: _graph_record(each, peaks, tiles) for name, each in verdicts.items()},
    )
    return recipe, weights, Answer.record(probe.astype(np.uint8), samples[0].reference).to_bytes()


def _tiles_of(scenes: Sequence[Path], settings: Settings) -> list[tuple[np.ndarray, np.ndarray]]:
    tiles: list[tuple[np.ndarray, np.ndarray]] = []
    for path in scenes:
        with closing(open_scene(path, settings.band)) as scene:
            most = max(1, TILES_CHECKED // len(scenes))
            tiles += grey_tiles(scene.source, TILE, most, settings.range)
    return tiles


def _graph_record(verdict: Verdict, peaks: dict[str, float], tiles: str) -> dict[str, Any]:
    largest = max(
        (peak for part, peak in peaks.items() if part not in verdict.fp32_parts), default=0
    )
    measured = {"error": float(f"{verdict.error:.3g}"), "largest_value": round(largest, 1)}
    gate = {**verdict.agreement.as_record(), **measured, "on": tiles}
    return {"fp32_parts": verdict.fp32_parts, "gate": gate}
