"""Scene in, ships out."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from shipdet_engine.bundled import open_engine
from shipdet_engine.engine.backends import open_backend
from shipdet_engine.engine.loader import NetworkLoader, choose_graph, lanes_for
from shipdet_engine.engine.logit_rows import SinkOpener
from shipdet_engine.engine.pipeline import Pipeline, Progress, logit_of
from shipdet_engine.engine.screen.audit import Audit, MissedShipError
from shipdet_engine.engine.screen.loading import load_screener
from shipdet_engine.errors import SceneError, SettingsError
from shipdet_engine.job import Job
from shipdet_engine.scene import Scene, open_scene
from shipdet_engine.settings import Settings
from shipdet_engine.ships import ships_of
from shipdet_engine.version import __version__

RECORD_VERSION = 1
LARGEST_BATCH = 64
FEWEST_TILES_SCREENED = 3  # the audit alone runs one


@dataclass(frozen=True)
class Detections:
    """`ships` is a NumPy record array with the CSV's columns, and `record` the run record."""

    ships: np.recarray
    record: dict[str, Any]
    mask: np.ndarray | None = None
    logits: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ships)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.ships)


class Detector:
    """Loads an engine once, for any number of scenes. With no engine it uses the bundled model.

    `fast` is the bundled model with its screen and INT8, and `dense` leaves any screen unused.
    """

    def __init__(
        self,
        engine: str | Path | None = None,
        backend: str | None = None,
        precision: str | None = None,
        batch: int | None = None,
        *,
        fast: bool = False,
        dense: bool = False,
    ) -> None:
        if batch is not None and not 1 <= batch <= LARGEST_BATCH:
            raise SettingsError(f"batch {batch}: must be 1 to {LARGEST_BATCH}")
        self.engine = open_engine(engine, fast)
        self.backend = open_backend(backend, self.engine.backends)
        self.graph = choose_graph(self.engine, self.backend, precision)
        self._batch, self._read_stream = batch, self.backend.device.new_stream()
        self._dense = dense
        self._pipelines: dict[tuple[int, bool], Pipeline] = {}
        self._one_scene_at_a_time = Lock()

    def detect(
        self, scene: Any, *, mask: bool = False, logits: bool = False, **settings: Any
    ) -> Detections:
        """`scene` is a path, or an array in host or GPU memory. `settings` are those of `infer`."""
        return self.search(scene, Settings(**settings), mask, logits, every_logit=logits)

    def search(
        self, scene: Any, settings: Settings, mask: bool, logits: bool, every_logit: bool
    ) -> Detections:
        """Without `every_logit`, those that a screen leaves out are minus infinity."""
        with closing(open_scene(scene, settings.band)) as opened:
            all_logits = np.empty(opened.source.shape, np.float32) if logits else None
            all_mask = np.empty(opened.source.shape, bool) if mask else None

            def keep(top: int, rows: np.ndarray) -> None:
                if all_logits is not None:
                    all_logits[top : top + len(rows)] = rows
                if all_mask is not None:
                    all_mask[top : top + len(rows)] = rows > logit_of(self.threshold(settings))

            opener = (lambda: nullcontext(keep)) if mask or logits else None
            with closing(self.prepare(opened, settings)) as job:
                found = self.run(job, opener, every_logit=every_logit)
        return replace(found, mask=all_mask, logits=all_logits)

    def prepare(self, scene: Scene, settings: Settings) -> Job:
        """Scale and start reading. Another scene may be running meanwhile."""
        tile = self.engine.manifest.tile
        with _blamed_on(scene):
            return Job(scene, settings, tile, self.backend.device, self._read_stream)

    def run(
        self,
        job: Job,
        open_sink: SinkOpener | None = None,
        on_progress: Progress | None = None,
        every_logit: bool = False,
    ) -> Detections:
        threshold, tiles = logit_of(self.threshold(job.settings)), len(job.grid)
        why_dense, audit = self._why_dense(job.settings, every_logit, tiles), None

        def find(pipeline: Pipeline, audit: Audit | None) -> tuple[np.ndarray, int]:
            with open_sink() if open_sink else nullcontext() as sink:
                onto = job.onto_scene(sink) if sink else None
                return pipeline.find_blobs(
                    job.reader, job.scaling, threshold, onto, on_progress, audit
                )

        with self._one_scene_at_a_time, _blamed_on(job.scene):
            pipeline = self.pipeline(tiles, screened=not why_dense)
            start = time.perf_counter()
            if pipeline.screener:
                audit = Audit(pipeline.screener.dense, job.scaling, threshold, job.watch)
            try:
                blobs, computed = find(pipeline, audit)
            except MissedShipError:
                why_dense, pipeline = (
                    "the audit found a ship that the screen missed",
                    self.pipeline(tiles),
                )
                job.rewind()
                blobs, computed = find(pipeline, None)
        with job.watch.stage("locate"):
            ships = job.filtered(ships_of(blobs, job.scene, job.reader.source.shape))
        counts = {
            "ships": len(ships),
            "filtered_out": len(blobs) - len(ships),
            "tiles": tiles,
            "tiles_computed": computed,
        }
        seconds = job.seconds_preparing + time.perf_counter() - start
        record = self._record(job, pipeline, counts, seconds)
        record["screen"] = self._screen_record(why_dense, audit)
        return Detections(ships.view(np.recarray), record)

    def threshold(self, settings: Settings) -> float:
        return settings.threshold or self.engine.manifest.threshold

    def screens(self, settings: Settings, every_logit: bool = False) -> bool:
        return not self._why_dense(settings, every_logit, math.inf)

    def _why_dense(self, settings: Settings, every_logit: bool, tiles: float) -> str | None:
        fitted_at = self.engine.manifest.threshold
        causes = {
            "the engine has no screen": not self.engine.manifest.screen,
            "as asked": self._dense,
            "every logit is wanted": every_logit,
            f"the screen holds only from threshold {fitted_at:g} up": self.threshold(settings)
            < fitted_at,
            "the scene is too small to gain by a screen": tiles < FEWEST_TILES_SCREENED,
        }
        return next((cause for cause, holds in causes.items() if holds), None)

    def pipeline(self, tiles: int, screened: bool = False) -> Pipeline:
        """The network, loaded in the form that is fastest for that many tiles."""
        key = lanes, _ = lanes_for(self.backend.device, tiles), screened
        if key not in self._pipelines and screened:
            screener = load_screener(self.engine, self.backend, self.graph, lanes, self._batch)
            self._pipelines[key] = Pipeline(screener.scout, screener)
        elif key not in self._pipelines:
            loader = NetworkLoader(self.engine, self.backend, self.graph)
            self._pipelines[key] = Pipeline(loader.load(lanes, self._batch))
        return self._pipelines[key]

    def _screen_record(self, why_dense: str | None, audit: Audit | None) -> dict[str, Any] | None:
        if not (screen := self.engine.manifest.screen):
            return None
        record = audit.as_record() if audit else {"audit": None}
        gate = (screen.rules[self.graph.file].gate or {}).get("summary")
        record |= {"gate": gate, "dense_because": why_dense}
        return record | {"share_computed": 1.0} if why_dense else record

    def _record(
        self, job: Job, pipeline: Pipeline, counts: dict[str, int], seconds: float
    ) -> dict[str, Any]:
        stages = {name: round(total, 6) for name, total in job.watch.totals().items()}
        return {
            "format_version": RECORD_VERSION,
            "shipdet_engine": __version__,
            "scene": job.scene.as_record(),
            "engine": {
                "folder": str(self.engine.folder.resolve()),
                "fingerprint": self.engine.fingerprint,
                "pixel_size_m": self.engine.manifest.pixel_size_m,
            },
            "backend": self.backend.name,
            "runtime": self.backend.identity,
            "precision": self.graph.precision,
            "gate": (self.graph.gate or {}).get("summary"),
            "batch": pipeline.network.batch,
            "settings": job.settings.as_record(),
            "threshold": self.threshold(job.settings),
            "scaling": asdict(job.scaling),
            "counts": counts,
            "seconds": {"total": round(seconds, 6), "stages": stages},
        }


@contextmanager
def _blamed_on(scene: Scene) -> Iterator[None]:
    """The kernels do not know which scene they are working on."""
    try:
        yield
    except FloatingPointError:
        cause = "the network overflowed on this scene; try --precision fp32"
    except OverflowError as limit:
        cause = f"past the limit of {limit}; the threshold is too low or the range is wrong"
    except MemoryError as error:
        cause = f"out of memory ({error}); close other programs, or try --batch 1"
    else:
        return
    raise SceneError(f"{scene.source.name}: {cause}")
