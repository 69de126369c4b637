"""The tiles that the peers run, and agreement over them."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.engine.grid import Grid
from shipdet_engine.format.folder import Engine
from shipdet_engine.kernels.tiles import Scaling, Span
from shipdet_engine.scene.scene import open_scene
from shipdet_engine.scene.settings import Settings

Place = tuple[Span, Span]


def sample_places(logits: np.ndarray, grid: Grid, threshold: float, count: int) -> list[Place]:
    """Half are richest in ship pixels, so that there are ships to agree on; half are spread."""
    places = [(rows, cols) for rows in grid.rows for cols in grid.cols]
    places = [(r, c) for r, c in places if not np.isnan(logits[r.owned, c.owned]).all()] or places
    richest = sorted(places, key=lambda p: -(logits[p[0].owned, p[1].owned] > threshold).sum())
    chosen = richest[: -(-count // 2)]
    others = [place for place in places if place not in chosen]
    more = min(count - len(chosen), len(others))
    return chosen + [others[(2 * i + 1) * len(others) // (2 * more)] for i in range(more)]


def plain_tiles(
    path: Path, settings: Settings, engine: Engine, scaling: Scaling, places: list[Place]
) -> np.ndarray:
    """Cut with NumPy and not our kernels, so that agreement checks those as well."""
    side, norm, tiles = engine.manifest.tile, engine.manifest.input, []
    with closing(open_scene(path, settings.band)) as scene:
        for rows, cols in places:
            strip = scene.source.read(rows.start, min(rows.start + side, scene.source.shape[0]))
            pixels = np.where(
                strip.valid is None or strip.valid, strip.pixels, np.float64(scaling.fill)
            )
            grey = ((pixels[:, cols.start :][:, :side] - scaling.low) * scaling.gain).clip(0, 255)
            grey = np.pad(grey, [(0, side - n) for n in grey.shape], "symmetric")
            tiles.append(norm.apply(grey))
    return np.array(tiles)


def agreement_over(
    parts: Iterable[np.ndarray], references: Iterable[np.ndarray], threshold: float
) -> dict[str, Any]:
    from shipdet_engine.metrics.agreement import Agreement

    pairs = zip(parts, references, strict=True)
    return sum((Agreement.between(*pair, threshold) for pair in pairs), Agreement()).as_record()
