"""Turns an engine's graph into a running network: compiled, checked, sized to fit, and cached."""

from dataclasses import replace
from functools import partial

from shipdet_engine.engine.backends.interface import (
    Backend,
    OutOfMemoryError,
    StalePlanError,
)
from shipdet_engine.engine.loaded_graph import LoadedGraph, seconds_per_tile, with_batch
from shipdet_engine.engine.plans import Plan, PlanSlot
from shipdet_engine.errors import BackendError, EngineError
from shipdet_engine.format.folder import Engine
from shipdet_engine.format.known_answer import (
    KnownAnswer,
    answer_key,
    error_against,
    unpacked,
    window_error,
)
from shipdet_engine.format.manifest import FASTEST_FIRST, Graph
from shipdet_engine.format.screen import ScreenTuning
from shipdet_engine.kernels.device import Device, core_count

GPU_BATCHES = (1, 2, 4, 8)
WORTHWHILE_GAIN = 1.03
ROOM_FOR_SCENES = 512 << 20
ROOMIER = 1.5  # with this much more memory free, a plan that memory limited is chosen again
FEWEST_TILES_FOR_TWO_LANES = 12


def precisions_for(engine: Engine, backend: Backend) -> list[str]:
    """Those worth running, fastest first. A CPU only emulates FP16."""
    present = set(engine.graphs_for(backend.name)) - (set() if backend.device.is_gpu else {"fp16"})
    return [each for each in FASTEST_FIRST if each in present]


def choose_graph(engine: Engine, backend: Backend, precision: str | None) -> Graph:
    return engine.dense_graph(
        backend.name, precision or next(iter(precisions_for(engine, backend)), "fp32")
    )


def lanes_for(device: Device, tiles: int) -> int:
    """Two tiles at once keep a processor fuller than one, if there are enough to share out."""
    return 2 if device.is_gpu or (core_count() > 1 and tiles >= FEWEST_TILES_FOR_TWO_LANES) else 1


class GraphLoader:
    """A graph for windows is loaded in the size that the screen's `rules` give."""

    def __init__(
        self, engine: Engine, backend: Backend, graph: Graph, rules: ScreenTuning | None = None
    ) -> None:
        self.engine, self.backend, self.graph = engine, backend, graph
        self._window, self._halo = (rules.window, rules.halo) if rules else (0, 0)

    def load(self, lanes: int, batch: int | None = None) -> LoadedGraph:
        """With no `batch`, a GPU's is chosen by measurement on first use, and a CPU's is 1."""
        if self.graph.largest_batch:
            batch = min(batch or self.graph.largest_batch, self.graph.largest_batch)
        slot = PlanSlot(self.graph.sha256, self._window, self.backend.identity, lanes, batch)
        device, crowded = self.backend.device, False
        free, cached = device.free_memory(), slot.read()
        if cached and free <= ROOMIER * (cached.limited_at or free):
            try:
                # On a GPU the check costs milliseconds, and doubles as the warm-up.
                return self._start(cached, check=device.is_gpu)
            except StalePlanError:
                pass
            except (OutOfMemoryError, MemoryError):
                crowded = True
        batches = (batch,) if batch else GPU_BATCHES if device.is_gpu else (1,)
        plan, network = self._first_that_fits(batches[0], lanes)
        limited = (plan.batch, plan.lanes) != (batches[0], lanes)
        if not limited and len(batches) > 1:
            seconds = seconds_per_tile(network)
            del network  # its memory is needed for the next size
            plan, limited = self._fastest(plan, seconds, batches[1:])
            network = self._start(plan)
        # A plan that fitted before will fit again once the other programs have gone.
        if not crowded:
            slot.write(replace(plan, limited_at=free if limited else None))
        return network

    def check(self, network: LoadedGraph) -> float:
        """The error against the recorded answer; raises if it is too large."""
        manifest = self.engine.manifest
        answer = KnownAnswer.from_bytes(self.engine.read(manifest.answer))
        tile, judge = manifest.input.apply(answer.grey), answer.error
        if manifest.screen and self.graph.role != "dense":
            answers = unpacked(self.engine.read(manifest.screen.answers))
            judge = partial(error_against, answers[answer_key()])
            if self._window:
                tile = answer.window(tile, self._window)
                judge = partial(window_error, answers, halo=self._halo)
        error = max(map(judge, network.outputs(tile)))
        if error > (limit := self.graph.tolerance):
            advice = "another --backend" if self.graph.precision == "fp32" else "--precision fp32"
            raise BackendError(
                f"{self.engine.folder / self.graph.file}: {self.backend.identity} does not give the"
                f" recorded answer (error {error:.2g}, limit {limit:g}); try {advice}"
            )
        return error

    def _first_that_fits(self, batch: int, lanes: int) -> tuple[Plan, LoadedGraph]:
        while True:
            try:
                plan = self._compile(batch, lanes)
                return plan, self._start(plan)
            except (OutOfMemoryError, MemoryError) as error:
                if batch == lanes == 1:
                    cause = f"not even one tile fits on {self.backend.identity}: {error}"
                    raise OutOfMemoryError(f"{self.engine.folder}: {cause}") from None
            batch, lanes = (batch // 2, lanes) if batch > 1 else (1, lanes - 1)

    def _fastest(
        self, best: Plan, best_seconds: float, batches: tuple[int, ...]
    ) -> tuple[Plan, bool]:
        """The best plan, and whether memory ended the search."""
        for batch in batches:
            try:
                plan = self._compile(batch, best.lanes)
                seconds = self._trial(plan)
            except (BackendError, MemoryError) as error:
                return best, isinstance(error, (OutOfMemoryError, MemoryError))
            if seconds * WORTHWHILE_GAIN > best_seconds:
                break
            best, best_seconds = plan, seconds
        return best, False

    def _trial(self, plan: Plan) -> float:
        network = self._start(plan)
        if network.device.free_memory() < ROOM_FOR_SCENES:
            raise OutOfMemoryError("it would leave no room for a scene's strips")
        return seconds_per_tile(network)

    def _compile(self, batch: int, lanes: int) -> Plan:
        model = with_batch(self.engine.read(self.graph), batch, self._window)
        return Plan(self.backend.compile(model, lanes), batch, lanes)

    def _start(self, plan: Plan, check: bool = True) -> LoadedGraph:
        lanes = self.backend.load(plan.data, plan.lanes)
        network = LoadedGraph(self.backend.device, lanes, self.engine.manifest.input)
        if network.tile != (tile := self._window or self.engine.manifest.tile):
            cause = f"takes tiles of {network.tile} pixels, but the manifest says {tile}"
            raise EngineError(f"{self.engine.folder / self.graph.file}: {cause}")
        if check:
            self.check(network)
        return network
