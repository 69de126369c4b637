"""An engine folder on this machine's backend. Each of its graphs is loaded when first needed."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

from shipdet_engine.engine.choice import choose_runtime, load_network, step_down
from shipdet_engine.engine.loader import lanes_for
from shipdet_engine.engine.network import LogitSource
from shipdet_engine.engine.pipeline import Pipeline
from shipdet_engine.engine.screen.record import ScreenRecord, dense_record, screened_record
from shipdet_engine.engine.screen.screener import Screener
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.errors import BackendError, SettingsError
from shipdet_engine.format.folder import Engine
from shipdet_engine.metrics.masks import logit_of

LARGEST_BATCH = 64


class LoadedEngine:
    def __init__(
        self,
        engine: Engine,
        backend: str | None = None,
        precision: str | None = None,
        batch: int | None = None,
        dense: bool = False,
        fast: bool = False,
    ) -> None:
        if batch is not None and not 1 <= batch <= LARGEST_BATCH:
            raise SettingsError(f"batch {batch}: must be 1 to {LARGEST_BATCH}")
        self.engine, self.manifest = engine, engine.manifest
        self.backend, self.graph = choose_runtime(engine, backend, precision, dense and not fast)
        self.device, self.read_stream = self.backend.device, self.backend.device.new_stream()
        self._batch, self._dense, self.fast, self.turn = batch, dense, fast, Lock()
        self._process: int | None = None  # the one that it has run in
        self._precision_is_named = precision is not None
        self._loaded: dict[tuple[int, bool], tuple[LogitSource, Screener | None]] = {}

    def check_process(self) -> None:
        """A fork copies a runtime without its threads, so that it would wait for ever."""
        self._process = self._process or os.getpid()
        if self._process != os.getpid():
            raise BackendError(
                f"{self.engine.folder}: this Detector has run in the parent of this process and"
                ' cannot run after a fork; make a new one here, or use the "spawn" start method'
            )

    def threshold(self, asked: float | None) -> float:
        return asked or self.manifest.threshold

    def why_dense(self, threshold: float | None, every_logit: bool = False) -> str | None:
        fitted_at = self.manifest.threshold
        causes = {
            "the engine has no screen": not self.manifest.screen,
            "as asked": self._dense,
            "a GPU screens only with --fast": self.device.is_gpu and not self.fast,
            "every logit is wanted": every_logit,
            f"the screen holds only from threshold {fitted_at:g} up": self.threshold(threshold)
            < fitted_at,
        }
        return next((cause for cause, holds in causes.items() if holds), None)

    @contextmanager
    def pipeline(
        self, tiles: int, threshold: float | None, every_logit: bool, watch: Stopwatch
    ) -> Iterator[Pipeline]:
        """In the form that is fastest for that many tiles. Scenes take turns on the network."""
        why_dense = self.why_dense(threshold, every_logit)
        with ExitStack() as turn:
            with watch.paused():
                turn.enter_context(self.turn)
                graphs = self._load(lanes_for(self.device, tiles), screened=not why_dense)
            pipeline = Pipeline(*graphs, tiles, logit_of(self.threshold(threshold)), watch)
            pipeline.why_dense = why_dense
            yield pipeline

    def screen_record(self, pipeline: Pipeline) -> ScreenRecord | None:
        if not self.manifest.screen:
            return None
        if not pipeline.screener:
            return dense_record(pipeline.why_dense, None)
        gate = (pipeline.screener.rules.gate or {}).get("summary")
        return screened_record(pipeline.tiles_computed, pipeline.work, pipeline.findings, gate)

    def _load(self, lanes: int, screened: bool) -> tuple[LogitSource, Screener | None]:
        if (key := (lanes, screened)) not in self._loaded:
            parts = self.engine, self.backend, self.graph, lanes
            try:
                self._loaded[key] = load_network(*parts, self._batch, screened, self.fast)
            except BackendError as error:
                if self._precision_is_named:
                    raise
                self.graph, self._loaded = step_down(*parts[:3], error), {}
        return self._loaded.get(key) or self._load(lanes, screened)
