"""The run record: what was searched, by what, and what that took. docs/infer.md has its entries."""

from dataclasses import asdict
from typing import Any, TypedDict

from shipdet_engine.engine.loaded_engine import LoadedEngine
from shipdet_engine.engine.pipeline import Pipeline
from shipdet_engine.engine.screen.record import ScreenRecord
from shipdet_engine.engine.strips import TileReader
from shipdet_engine.scene.search_area import SearchArea
from shipdet_engine.scene.settings import Settings
from shipdet_engine.version import __version__

RECORD_VERSION = 1
MOST_FILL_VALUES = 16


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
    downlink: dict[str, int]  # its budget, and the ships and close-ups that it holds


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
    fill: list[float]  # the values that were taken for nodata, beyond any that the file declares
    resampled_to_m: float | None
    not_searched: str | None  # why no pixel was searched, if none was
    counts: Counts
    seconds: Seconds
    screen: ScreenRecord | None


def run_record(
    loaded: LoadedEngine,
    area: SearchArea,
    tiles: TileReader,
    pipeline: Pipeline,
    ships: int,
    filtered_out: int,
) -> RunRecord:
    scene, settings, watch = area.scene, area.settings, pipeline.watch
    return RunRecord(
        format_version=RECORD_VERSION,
        shipdet_engine=__version__,
        scene=scene.as_record(settings.time),
        engine={
            "folder": str(loaded.engine.folder.resolve()),
            "fingerprint": loaded.engine.fingerprint,
            "pixel_size_m": loaded.manifest.pixel_size_m,
            "pixel_range_m": loaded.manifest.pixel_range_m,
        },
        backend=loaded.backend.name,
        runtime=loaded.backend.identity,
        precision=loaded.graph.precision,
        gate=(loaded.graph.gate or {}).get("summary"),
        batch=pipeline.network.batch,
        settings=settings.as_record(),
        threshold=loaded.threshold(settings.threshold),
        scaling=asdict(tiles.scaling),
        fill=sorted(area.fill | tiles.fill)[:MOST_FILL_VALUES],
        resampled_to_m=area.metres,
        not_searched=None if pipeline.tiles_computed else _why_unsearched(settings, tiles),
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


def _why_unsearched(settings: Settings, tiles: TileReader) -> str:
    filters = " and ".join(f"--{name}" for name in ("bbox", "exclude") if getattr(settings, name))
    if tiles.tiles_wanted:
        return f"all that is left by {filters} is nodata" if filters else "every pixel is nodata"
    return "--bbox misses the scene" if filters == "--bbox" else f"nothing is left by {filters}"


def as_written(record: RunRecord, key: str, outputs: dict[str, str], seconds: float) -> RunRecord:
    """With what only an output folder adds. `seconds` is the time that writing took."""
    total, stages = record["seconds"]["total"] + seconds, record["seconds"]["stages"]
    took = Seconds(total=round(total, 6), stages=stages | {"write": round(seconds, 6)})
    return {**record, "seconds": took, "key": key, "outputs": outputs}
