"""The tiles that the peers run, and agreement over them."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.engine.grid import Grid
from shipdet_engine.engine.scaling import scale_tiles, upload
from shipdet_engine.format.folder import Engine
from shipdet_engine.kernels.device import Host
from shipdet_engine.kernels.tiles import Scaling, Span, gather_tile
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
    """As the network gets them, for peers that have no scaling of their own."""
    side, host = engine.manifest.tile, Host()
    tiles = np.empty((len(places), side, side), np.float32)
    with closing(open_scene(path, settings.band)) as scene:
        for (rows, cols), tile in zip(places, tiles, strict=True):
            strip = scene.source.read(rows.start, min(rows.start + side, scene.source.shape[0]))
            strip, [levels] = scale_tiles(host, upload(host, strip), [cols.start], side, scaling)
            gather_tile(host, strip, cols.start, levels, engine.manifest.input, tile)
    return tiles


def agreement_over(
    parts: Iterable[np.ndarray], references: Iterable[np.ndarray], threshold: float
) -> dict[str, Any]:
    from shipdet_engine.metrics.agreement import Agreement

    pairs = zip(parts, references, strict=True)
    return sum((Agreement.between(*pair, threshold) for pair in pairs), Agreement()).as_record()
