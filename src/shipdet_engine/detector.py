"""Scene in, ships out."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from shipdet_engine.bundled import bundled_engine
from shipdet_engine.engine.backends import open_backend
from shipdet_engine.engine.folder import Engine
from shipdet_engine.engine.loader import NetworkLoader, choose_graph, lanes_for
from shipdet_engine.engine.logit_rows import LogitSink
from shipdet_engine.engine.pipeline import Pipeline, Progress, logit_of
from shipdet_engine.errors import SceneError, SettingsError
from shipdet_engine.job import Job
from shipdet_engine.scene import Scene, open_scene
from shipdet_engine.settings import Settings
from shipdet_engine.ships import ships_of
from shipdet_engine.version import __version__

RECORD_VERSION = 1
LARGEST_BATCH = 64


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
    """Loads an engine once, for any number of scenes. With no engine it uses the bundled model."""

    def __init__(
        self,
        engine: str | Path | None = None,
        backend: str | None = None,
        precision: str | None = None,
        batch: int | None = None,
    ) -> None:
        if batch is not None and not 1 <= batch <= LARGEST_BATCH:
            raise SettingsError(f"batch {batch}: must be 1 to {LARGEST_BATCH}")
        self.engine = bundled_engine() if engine is None else Engine(Path(engine))
        self.backend = open_backend(backend)
        self.graph = choose_graph(self.engine, self.backend, precision)
        self._batch, self._read_stream = batch, self.backend.device.new_stream()
        self._pipelines: dict[int, Pipeline] = {}
        self._one_scene_at_a_time = Lock()

    def detect(
        self, scene: Any, *, mask: bool = False, logits: bool = False, **settings: Any
    ) -> Detections:
        """`scene` is a path, or an array in host or GPU memory. `settings` are those of `infer`."""
        chosen = Settings(**settings)
        with closing(open_scene(scene, chosen.band)) as opened:
            all_logits = np.empty(opened.source.shape, np.float32) if logits else None
            all_mask = np.empty(opened.source.shape, bool) if mask else None

            def keep(top: int, rows: np.ndarray) -> None:
                if all_logits is not None:
                    all_logits[top : top + len(rows)] = rows
                if all_mask is not None:
                    all_mask[top : top + len(rows)] = rows > logit_of(self.threshold(chosen))

            with closing(self.prepare(opened, chosen)) as job:
                found = self.run(job, keep if mask or logits else None)
        return replace(found, mask=all_mask, logits=all_logits)

    def prepare(self, scene: Scene, settings: Settings) -> Job:
        """Scale and start reading. Another scene may be running meanwhile."""
        tile = self.engine.manifest.tile
        with _blamed_on(scene):
            return Job(scene, settings, tile, self.backend.device, self._read_stream)

    def run(
        self, job: Job, on_logits: LogitSink | None = None, on_progress: Progress | None = None
    ) -> Detections:
        threshold = self.threshold(job.settings)
        sink = job.onto_scene(on_logits) if on_logits else None
        with self._one_scene_at_a_time, _blamed_on(job.scene):
            pipeline = self.pipeline(len(job.grid))
            start = time.perf_counter()
            blobs, computed = pipeline.find_blobs(
                job.reader, job.scaling, logit_of(threshold), sink, on_progress
            )
        with job.watch.stage("locate"):
            ships = job.filtered(ships_of(blobs, job.scene, job.reader.source.shape))
        counts = {
            "ships": len(ships),
            "filtered_out": len(blobs) - len(ships),
            "tiles": len(job.grid),
            "tiles_computed": computed,
        }
        seconds = job.seconds_preparing + time.perf_counter() - start
        record = self._record(job, pipeline, counts, seconds)
        return Detections(ships.view(np.recarray), record)

    def threshold(self, settings: Settings) -> float:
        return settings.threshold or self.engine.manifest.threshold

    def pipeline(self, tiles: int) -> Pipeline:
        """The network, loaded in the form that is fastest for that many tiles."""
        lanes = lanes_for(self.backend.device, tiles)
        if lanes not in self._pipelines:
            loader = NetworkLoader(self.engine, self.backend, self.graph)
            self._pipelines[lanes] = Pipeline(loader.load(lanes, self._batch))
        return self._pipelines[lanes]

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
