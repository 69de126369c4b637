"""The run record: what was searched, by what, and what that took. docs/infer.md has its entries."""

from dataclasses import asdict
from typing import Any, TypedDict

from shipdet_engine.engine.loaded_engine import LoadedEngine
from shipdet_engine.engine.pipeline import Pipeline
from shipdet_engine.engine.screen.record import ScreenRecord
from shipdet_engine.engine.strips import TileReader
from shipdet_engine.scene.scene import Scene
from shipdet_engine.scene.settings import Settings
from shipdet_engine.version import __version__

RECORD_VERSION = 1


class Counts(TypedDict):
    ships: int
    filtered_out: int
    tiles: int
    tiles_computed: int


class Seconds(TypedDict):
    total: float
    stages: dict[str, float]


class _OnDisk(TypedDict, total=False):
    key: str  # changes with anything that could change the ships
    outputs: dict[str, str]  # file names, by kind


class RunRecord(_OnDisk):
    format_version: int
    shipdet_engine: str
    scene: dict[str, Any]
    engine: dict[str, Any]
    backend: str
    runtime: str
    precision: str
    gate: str | None
    batch: int
    settings: dict[str, Any]
    threshold: float
    scaling: dict[str, Any]
    counts: Counts
    seconds: Seconds
    screen: ScreenRecord | None


def run_record(
    loaded: LoadedEngine,
    scene: Scene,
    settings: Settings,
    tiles: TileReader,
    pipeline: Pipeline,
    ships: int,
    filtered_out: int,
) -> RunRecord:
    watch = pipeline.watch
    return RunRecord(
        format_version=RECORD_VERSION,
        shipdet_engine=__version__,
        scene=scene.as_record(settings.time),
        engine={
            "folder": str(loaded.engine.folder.resolve()),
            "fingerprint": loaded.engine.fingerprint,
            "pixel_size_m": loaded.manifest.pixel_size_m,
        },
        backend=loaded.backend.name,
        runtime=loaded.backend.identity,
        precision=loaded.graph.precision,
        gate=(loaded.graph.gate or {}).get("summary"),
        batch=pipeline.network.batch,
        settings=settings.as_record(),
        threshold=loaded.threshold(settings.threshold),
        scaling=asdict(tiles.scaling),
        counts=Counts(
            ships=ships,
            filtered_out=filtered_out,
            tiles=len(tiles.grid),
            tiles_computed=pipeline.tiles_computed,
        ),
        seconds=Seconds(
            total=round(watch.elapsed(), 6),
            stages={name: round(total, 6) for name, total in watch.totals().items()},
        ),
        screen=loaded.screen_record(pipeline),
    )


def as_written(record: RunRecord, key: str, outputs: dict[str, str], seconds: float) -> RunRecord:
    """With what only an output folder adds. `seconds` is the time that writing took."""
    total, stages = record["seconds"]["total"] + seconds, record["seconds"]["stages"]
    took = Seconds(total=round(total, 6), stages=stages | {"write": round(seconds, 6)})
    return {**record, "seconds": took, "key": key, "outputs": outputs}
