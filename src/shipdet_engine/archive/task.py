"""One scene file, from opening it to its results on disk."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.archive.outputs import Outputs
from shipdet_engine.detector import Detections, Detector
from shipdet_engine.engine.logit_rows import LogitSink
from shipdet_engine.engine.pipeline import Progress, logit_of
from shipdet_engine.errors import OutputError, SceneError
from shipdet_engine.geo.tables import write_csv, write_geojson
from shipdet_engine.job import Job
from shipdet_engine.scene import Scene, open_scene
from shipdet_engine.settings import Settings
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
    record: dict[str, Any] | None = None
    skipped: bool = False
    error: str | None = None


class Task:
    """Making one opens the scene and starts reading it, so it can be made while another runs."""

    def __init__(
        self, detector: Detector, request: Request, path: Path, stem_is_shared: bool
    ) -> None:
        self._detector, self._request, self._path = detector, request, path
        self._outputs = Outputs(request.folder, path, stem_is_shared)
        self._resources = ExitStack()
        self._ready: Job | Outcome
        try:
            self._ready = self._prepare()
        except SceneError as error:
            self._ready = Outcome(path, error=str(error))

    def close(self) -> None:
        self._resources.close()

    def run(self, on_progress: Progress | None = None) -> Outcome:
        try:
            if isinstance(self._ready, Outcome):
                return self._ready
            return Outcome(self._path, self._run(self._ready, on_progress))
        except (SceneError, OutputError) as error:
            return Outcome(self._path, error=str(error))
        except OSError as error:
            cause = f"cannot write the results of {self._path}: {error.strerror or error}"
            return Outcome(self._path, error=f"{self._request.folder}: {cause}")
        finally:
            self.close()

    def _prepare(self) -> Job | Outcome:
        request = self._request
        scene = self._resources.enter_context(
            closing(open_scene(self._path, request.settings.band))
        )
        self._kinds = ["csv", *["geojson"] * (not scene.not_located), *request.extras]
        screened = self._detector.screens(request.settings, "logits.tif" in self._kinds)
        self._key = self._key_of(scene, screened)
        earlier = self._outputs.earlier_record()
        as_good = self._key, self._key_of(scene, screened=False)
        same = earlier and earlier.get("key") in as_good and not request.force
        if same and earlier and set(self._kinds) <= set(earlier["outputs"]):
            return Outcome(self._path, earlier, skipped=True)
        return self._resources.enter_context(
            closing(self._detector.prepare(scene, request.settings))
        )

    def _key_of(self, scene: Scene, screened: bool) -> str:
        """Changes with anything that could change the ships."""
        files = [(path.resolve(), path.stat()) for path in scene.files if path.exists()]
        facts = [
            sorted((str(path), stat.st_size, stat.st_mtime_ns) for path, stat in files),
            (self._detector.engine.fingerprint, self._detector.graph.sha256),
            (self._detector.backend.name, __version__),
            self._request.settings.as_record(),
            screened,
        ]
        return sha256(json.dumps(facts).encode())

    def _run(self, job: Job, on_progress: Progress | None) -> dict[str, Any]:
        outputs = self._outputs
        with outputs.staging(self._kinds) as staged:
            rasters = {"mask.tif", "logits.tif"} & set(self._kinds)
            opener = partial(self._raster_sink, job, staged) if rasters else None
            found = self._detector.run(job, opener, on_progress, "logits.tif" in rasters)
            with job.watch.stage("write"):
                self._write(job, found, staged)

            # Earlier outputs that this run did not ask for stay for as long as they are still true.
            earlier = outputs.earlier_record() or {"outputs": {}}
            others = [kind for kind in earlier["outputs"] if kind not in self._kinds]
            kept, stale = (others, []) if earlier.get("key") == self._key else ([], others)
            names = {kind: outputs.path(kind).name for kind in (*self._kinds, *kept)}
            record: dict[str, Any] = dict(found.record, key=self._key, outputs=names)
            writing = job.watch.totals()["write"]
            record["seconds"]["stages"]["write"] = round(writing, 6)
            record["seconds"]["total"] = round(record["seconds"]["total"] + writing, 6)
            outputs.publish(staged, record, stale)
        return record

    @contextmanager
    def _raster_sink(self, job: Job, staged: Path) -> Iterator[LogitSink]:
        from shipdet_engine.geo.geotiff import geotiff_writer

        place = job.scene.place.profile() if job.scene.place else {}
        threshold = logit_of(self._detector.threshold(job.settings))

        def sink(top: int, logits: np.ndarray) -> None:
            for kind, write in writers.items():
                write(top, (logits > threshold) * np.uint8(255) if kind == "mask.tif" else logits)

        with ExitStack() as rasters:
            writers = {
                kind: rasters.enter_context(
                    geotiff_writer(staged / kind, job.scene.source.shape, dtype, place | tags)
                )
                for kind, dtype, tags in (
                    ("mask.tif", np.uint8, {}),
                    ("logits.tif", np.float32, {"nodata": np.nan, "predictor": 3}),
                )
                if kind in self._kinds
            }
            yield sink

    def _write(self, job: Job, found: Detections, staged: Path) -> None:
        scene, ships = job.scene, np.asarray(found.ships)
        time = scene.acquired["time"] if scene.acquired else None
        write_csv(staged / "csv", ships, time, self._path.name)
        if "geojson" in self._kinds:
            write_geojson(staged / "geojson", ships, time, self._path.name)
        if "chips" in self._kinds:
            from shipdet_engine.geo.pictures import write_chips

            if len(ships) > MOST_CHIPS:
                limit = f"past the limit of {MOST_CHIPS:,} for --chips"
                raise SceneError(f"{self._path}: {len(ships):,} ships is {limit}")
            write_chips(staged / "chips", scene.source, scene.place, ships)
        if "html" in self._kinds:
            from shipdet_engine.geo.report import write_report

            write_report(staged / "html", scene.source, job.scaling, ships, found.record)
