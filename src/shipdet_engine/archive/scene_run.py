"""One scene file, from opening it to its results on disk."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from shipdet_engine.archive.outputs import Outputs
from shipdet_engine.detector import Detections, Extras, find_ships
from shipdet_engine.engine.assembly import LogitSink, Progress
from shipdet_engine.engine.loaded_engine import LoadedEngine
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.errors import OutputError, SceneError
from shipdet_engine.kernels.tiles import Scaling
from shipdet_engine.metrics.masks import logit_of, ship_mask
from shipdet_engine.results.record import RunRecord, as_written
from shipdet_engine.results.tables import write_csv, write_geojson
from shipdet_engine.scene.scene import Scene, open_scene
from shipdet_engine.scene.settings import Settings
from shipdet_engine.storage import sha256
from shipdet_engine.version import __version__

MOST_CHIPS = 100_000


@dataclass(frozen=True)
class Request:
    """`extras` are kinds of output beyond the tables: mask.tif, logits.tif, html or chips."""

    folder: Path
    settings: Settings
    extras: tuple[str, ...] = ()
    force: bool = False


@dataclass(frozen=True)
class Outcome:
    scene: Path
    record: RunRecord | None = None
    skipped: bool = False
    error: str | None = None


class SceneRun:
    def __init__(
        self, loaded: LoadedEngine, request: Request, path: Path, stem_is_shared: bool
    ) -> None:
        self._loaded, self._request, self._path = loaded, request, path
        self._outputs = Outputs(request.folder, path, stem_is_shared)

    def run(self, on_progress: Progress | None = None) -> Outcome:
        try:
            with closing(open_scene(self._path, self._request.settings.band)) as scene:
                if earlier := self._finished_earlier(scene):
                    return Outcome(self._path, earlier, skipped=True)
                return Outcome(self._path, self._run(scene, on_progress))
        except (SceneError, OutputError) as error:
            return Outcome(self._path, error=str(error))
        except OSError as error:
            cause = f"cannot write the results of {self._path}: {error.strerror or error}"
            return Outcome(self._path, error=f"{self._request.folder}: {cause}")

    def _finished_earlier(self, scene: Scene) -> RunRecord | None:
        request = self._request
        self._kinds = ["csv", *["geojson"] * (not scene.not_located), *request.extras]
        why_dense = self._loaded.why_dense(request.settings.threshold, "logits.tif" in self._kinds)
        self._key = self._key_of(scene, screened=not why_dense)
        earlier = None if request.force else self._outputs.earlier_record()
        as_good = self._key, self._key_of(scene, screened=False)
        if (
            earlier
            and earlier.get("key") in as_good
            and set(self._kinds) <= set(earlier["outputs"])
        ):
            return earlier
        return None

    def _key_of(self, scene: Scene, screened: bool) -> str:
        """Changes with anything that could change the ships."""
        files = [(path.resolve(), path.stat()) for path in scene.files if path.exists()]
        facts = [
            sorted((str(path), stat.st_size, stat.st_mtime_ns) for path, stat in files),
            (self._loaded.engine.fingerprint, self._loaded.graph.sha256),
            (self._loaded.backend.name, __version__),
            self._request.settings.as_record(),
            screened,
        ]
        return sha256(json.dumps(facts).encode())

    def _run(self, scene: Scene, on_progress: Progress | None) -> RunRecord:
        outputs = self._outputs
        with outputs.staging(self._kinds) as staged:
            rasters = {"mask.tif", "logits.tif"} & set(self._kinds)
            opener = partial(self._raster_sink, scene, staged) if rasters else None
            extras = Extras(opener, "logits.tif" in rasters, on_progress)
            found = find_ships(self._loaded, scene, self._request.settings, extras)
            writing = Stopwatch()
            self._write(scene, found, staged)

            # Earlier outputs that this run did not ask for stay for as long as they are still true.
            earlier = outputs.earlier_record()
            others = [k for k in (earlier["outputs"] if earlier else ()) if k not in self._kinds]
            still_true = earlier and earlier.get("key") == self._key
            kept, stale = (others, []) if still_true else ([], others)
            names = {kind: outputs.path(kind).name for kind in (*self._kinds, *kept)}
            record = as_written(found.record, self._key, names, writing.elapsed())
            outputs.publish(staged, record, stale)
        return record

    @contextmanager
    def _raster_sink(self, scene: Scene, staged: Path) -> Iterator[LogitSink]:
        from shipdet_engine.results.geotiff import geotiff_writer

        place = scene.place.profile() if scene.place else {}
        threshold = logit_of(self._loaded.threshold(self._request.settings.threshold))

        def sink(top: int, logits: np.ndarray) -> None:
            for kind, write in writers.items():
                write(
                    top,
                    ship_mask(logits, threshold) * np.uint8(255) if kind == "mask.tif" else logits,
                )

        with ExitStack() as rasters:
            writers = {
                kind: rasters.enter_context(
                    geotiff_writer(staged / kind, scene.source.shape, dtype, place | tags)
                )
                for kind, dtype, tags in (
                    ("mask.tif", np.uint8, {}),
                    ("logits.tif", np.float32, {"nodata": np.nan, "predictor": 3}),
                )
                if kind in self._kinds
            }
            yield sink

    def _write(self, scene: Scene, found: Detections, staged: Path) -> None:
        ships = np.asarray(found.ships)
        time = scene.acquired["time"] if scene.acquired else None
        write_csv(staged / "csv", ships, time, self._path.name)
        if "geojson" in self._kinds:
            write_geojson(staged / "geojson", ships, time, self._path.name)
        if "chips" in self._kinds:
            from shipdet_engine.results.pictures import write_chips

            if len(ships) > MOST_CHIPS:
                limit = f"past the limit of {MOST_CHIPS:,} for --chips"
                raise SceneError(f"{self._path}: {len(ships):,} ships is {limit}")
            write_chips(staged / "chips", scene.source, scene.place, ships)
        if "html" in self._kinds:
            from shipdet_engine.results.report import write_report

            scaling = Scaling(**found.record["scaling"])
            write_report(staged / "html", scene.source, scaling, ships, found.record)
