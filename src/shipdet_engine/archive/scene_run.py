"""One scene, from opening it to its results on disk."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from shipdet_engine.archive.identity import Identity
from shipdet_engine.archive.naming import NamedScene, claim
from shipdet_engine.archive.outputs import KINDS, Outputs
from shipdet_engine.detector import Detections, Extras, find_ships
from shipdet_engine.engine.assembly import LogitSink, Progress
from shipdet_engine.engine.loaded_engine import LoadedEngine
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.errors import OutputError, SceneError, SettingsError
from shipdet_engine.metrics.masks import logit_of, ship_mask
from shipdet_engine.results.record import RunRecord, as_written
from shipdet_engine.results.tables import write_csv, write_geojson
from shipdet_engine.scene.origin import Origin
from shipdet_engine.scene.scene import Scene, open_scene
from shipdet_engine.scene.settings import Settings
from shipdet_engine.storage import sha256
from shipdet_engine.version import __version__

MOST_CHIPS = 100_000
LEAST_DOWNLINK = 500  # bytes: a ZIP file with the table's header, and one ship


@dataclass(frozen=True)
class Request:
    """`extras` are kinds of output beyond the tables: mask.tif, logits.tif, html or chips."""

    folder: Path
    settings: Settings
    extras: tuple[str, ...] = ()
    force: bool = False
    downlink_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.downlink_bytes is not None and self.downlink_bytes < LEAST_DOWNLINK:
            limit = f"must be at least {LEAST_DOWNLINK} bytes"
            raise SettingsError(f"downlink {self.downlink_bytes}: {limit}")


@dataclass(frozen=True)
class Outcome:
    scene: Origin
    record: RunRecord | None = None
    skipped: bool = False
    error: str | None = None

    @property
    def status(self) -> str:
        return "failed" if self.error else "skipped" if self.skipped else "done"


class SceneRun:
    def __init__(self, loaded: LoadedEngine, request: Request, named: NamedScene) -> None:
        self._loaded, self._request, self._named = loaded, request, named
        self._origin = named.origin

    def run(self, on_progress: Progress | None = None, wait: bool = True) -> Outcome:
        """Unless it may `wait`, raises BusyError if another run is working on the scene."""
        request, origin = self._request, self._origin
        try:
            with closing(open_scene(origin, request.settings.band)) as scene:
                self._kinds = ["csv", *["geojson"] * (not scene.not_located), *request.extras]
                self._kinds += ["downlink.zip"] * bool(request.downlink_bytes)
                self._identity = Identity(origin, scene, request.folder)
                with claim(self._named, self._identity, request.folder, self._kinds, wait) as place:
                    if earlier := self._finished_earlier(place):
                        return Outcome(origin, earlier, skipped=True)
                    self._take_over(place)
                    return Outcome(origin, self._run(scene, place, on_progress))
        except (SceneError, OutputError) as error:
            return Outcome(origin, error=str(error))
        except OSError as error:
            cause = error.strerror or error
            if error.filename and not Path(error.filename).is_relative_to(request.folder):
                return Outcome(origin, error=f"{origin}: {error.filename}: {cause}")
            message = f"{request.folder}: cannot write the results of {origin}: {cause}"
            return Outcome(origin, error=message)

    def _finished_earlier(self, outputs: Outputs) -> RunRecord | None:
        request, record = self._request, outputs.record()
        self._key = self._own_key()
        if (
            request.force
            or record is None
            or record.get("key") not in (self._key, self._key_of(screened=False))
            or not set(self._kinds) <= outputs.whole_kinds(record)
            or request.downlink_bytes not in (None, record.get("downlink", {}).get("budget"))
        ):
            return None
        if (moved := record["scene"] | self._identity.as_record) != record["scene"]:
            record["scene"] = moved
            outputs.staged.mkdir()
            outputs.commit(record)
        return record

    def _take_over(self, outputs: Outputs) -> None:
        """Outputs that only a change between screened and dense would remove are made again."""
        earlier, twins = outputs.record(), {self._key_of(True), self._key_of(False)} - {self._key}
        if earlier and earlier.get("key") in twins:
            self._kinds += outputs.whole_kinds(earlier) - set(self._kinds)
            self._key = self._own_key()
            if "downlink.zip" in self._kinds and not self._request.downlink_bytes:
                self._request = replace(self._request, downlink_bytes=earlier["downlink"]["budget"])

    def _own_key(self) -> str:
        threshold, every_logit = self._request.settings.threshold, "logits.tif" in self._kinds
        return self._key_of(screened=not self._loaded.why_dense(threshold, every_logit))

    def _key_of(self, screened: bool) -> str:
        """Changes with anything that could change the ships, and not with where files lie."""
        settings = self._request.settings.as_record()
        settings.get("exclude", {}).pop("path", None)
        facts = [
            (self._identity.version, self._identity.as_record["sample_sha256"]),
            (self._loaded.engine.fingerprint, self._loaded.graph.sha256),
            (self._loaded.backend.name, __version__),
            settings,
            (screened, screened and self._loaded.fast),
        ]
        return sha256(json.dumps(facts).encode())

    def _run(self, scene: Scene, outputs: Outputs, on_progress: Progress | None) -> RunRecord:
        outputs.staged.mkdir()
        rasters = {"mask.tif", "logits.tif", "html"} & set(self._kinds)
        with self._raster_sink(scene, outputs.staged) if rasters else nullcontext() as sink:
            extras = Extras(sink, "logits.tif" in rasters, on_progress)
            found = find_ships(self._loaded, scene, self._request.settings, extras)
        writing = Stopwatch()
        self._write(scene, found, outputs.staged)

        # Earlier outputs that this run did not ask for stay for as long as they are still true.
        kinds, earlier = set(self._kinds), outputs.record()
        if earlier and earlier.get("key") == self._key:
            if earlier["counts"] == found.record["counts"]:
                kinds |= outputs.whole_kinds(earlier)
            if "downlink.zip" in kinds:
                found.record.setdefault("downlink", earlier.get("downlink", {}))
        names = {kind: outputs.path(kind).name for kind in KINDS if kind in kinds}
        record = as_written(found.record, self._key, names, writing.elapsed())
        record["scene"] |= self._identity.as_record
        outputs.commit(record)
        return record

    @contextmanager
    def _raster_sink(self, scene: Scene, staged: Path) -> Iterator[LogitSink]:
        from shipdet_engine.results.geotiff import geotiff_writer
        from shipdet_engine.results.outlines import PackedMask

        place = scene.place.profile() if scene.place else {}
        threshold = logit_of(self._loaded.threshold(self._request.settings.threshold))
        self._mask = PackedMask(threshold)

        def sink(top: int, logits: np.ndarray) -> None:
            if "html" in self._kinds:
                self._mask(top, logits)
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
        time = (found.record["scene"]["acquired"] or {}).get("time")
        write_csv(staged / "csv", ships, time, self._origin.name)
        if "geojson" in self._kinds:
            write_geojson(staged / "geojson", ships, time, self._origin.name)
        if budget := self._request.downlink_bytes:
            from shipdet_engine.results.downlink import write_downlink

            found.record["downlink"] = write_downlink(
                staged / "downlink.zip", budget, scene.source, ships, time, self._origin.name
            )
        if "chips" in self._kinds:
            from shipdet_engine.results.pictures import write_chips

            if len(ships) > MOST_CHIPS:
                limit = f"past the limit of {MOST_CHIPS:,} for --chips"
                raise SceneError(f"{self._origin}: {len(ships):,} ships is {limit}")
            write_chips(staged / "chips", scene.source, scene.place, ships)
        if "html" in self._kinds:
            from shipdet_engine.results.report import write_report

            write_report(staged / "html", scene, self._origin, ships, self._mask, found.record)
