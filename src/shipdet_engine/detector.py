"""Scene in, ships out."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.bundled import open_engine
from shipdet_engine.engine.assembly import LogitSink, Progress, label_batches
from shipdet_engine.engine.grid import Grid
from shipdet_engine.engine.lines import Lines
from shipdet_engine.engine.loaded_engine import LoadedEngine
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.engine.stream import blobs_in_turn
from shipdet_engine.engine.strips import TileReader
from shipdet_engine.errors import SceneError, SettingsError
from shipdet_engine.kernels.device import Host, limit_threads
from shipdet_engine.metrics.masks import logit_of, ship_mask
from shipdet_engine.results.record import RunRecord, run_record
from shipdet_engine.results.ships import ships_of
from shipdet_engine.scene.scene import Scene, open_scene
from shipdet_engine.scene.search_area import SearchArea
from shipdet_engine.scene.settings import WHOLE_NUMBER, Settings, converted


@dataclass(frozen=True)
class Detections:
    """`ships` is a NumPy record array with the CSV's columns, and `record` the run record."""

    ships: np.recarray
    record: RunRecord
    mask: np.ndarray | None = None
    logits: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ships)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.ships)


@dataclass(frozen=True)
class Extras:
    """What a caller wants beside the ships."""

    sink: LogitSink | None = None
    every_logit: bool = False  # else those that a screen leaves out are minus infinity
    on_progress: Progress | None = None
    watch: Stopwatch | None = None


class Detector:
    """Loads an engine once, for any number of scenes. With no engine it uses the bundled model.

    `fast` is the fastest form that passed the gate, and `dense` computes every pixel.
    `threads` caps every pool of threads, in the whole process.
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
        threads: int | None = None,
    ) -> None:
        batch, threads = (
            None if value is None else converted(name, value, *WHOLE_NUMBER)
            for name, value in (("batch", batch), ("threads", threads))
        )
        limit_threads(threads)
        self._loaded = load_engine(
            engine, fast, backend=backend, precision=precision, batch=batch, dense=dense
        )

    def detect(
        self,
        scene: Any,
        *,
        mask: bool = False,
        logits: bool = False,
        transform: Any = None,
        crs: Any = None,
        **settings: Any,
    ) -> Detections:
        """`scene` is a path, or an array in host or GPU memory, which `transform` and `crs` place.

        `settings` are those of `infer`.
        """
        chosen, place = Settings.of(settings), (transform, crs)
        return find_with_arrays(self._loaded, scene, chosen, mask, logits, logits, place)

    def stream(
        self, strips: Iterable[Any], *, transform: Any = None, crs: Any = None, **settings: Any
    ) -> Iterator[np.record]:
        """The ships of a scene that arrives as arrays of lines, each as soon as it is complete."""
        chosen = Settings.of(settings)
        for name in ("band", "exclude", "time"):
            if getattr(chosen, name) is not None:
                raise SettingsError(f"{name}: is for whole scenes, and not for a stream")
        return stream_ships(
            self._loaded, Lines(strips, self._loaded.device), chosen, transform, crs
        )


def load_engine(
    engine: str | Path | None = None, fast: bool = False, **options: Any
) -> LoadedEngine:
    with_int8 = fast or options.get("precision") == "int8"
    return LoadedEngine(open_engine(engine, with_int8), fast=fast, **options)


def find_ships(
    loaded: LoadedEngine, scene: Scene, settings: Settings, extras: Extras
) -> Detections:
    """The one path from a scene to its ships: read, scale, tile, run, label, locate."""
    loaded.check_process()
    watch, device, stream = extras.watch or Stopwatch(), loaded.device, loaded.read_stream
    area = SearchArea(scene, settings, loaded.manifest)
    grid = Grid.over(area.source.shape, loaded.manifest.tile, settings.overlap)
    wanted = area.wants_tile, area.wanted_cells
    tiles = TileReader(area.source_over(grid), area.scaling, grid, device, stream, watch, *wanted)
    sink = extras.sink and area.onto_scene(extras.sink)
    with (
        _blamed_on(scene),
        closing(tiles),
        loaded.pipeline(len(grid), settings.threshold, extras.every_logit, watch) as run,
        closing(run.batches(tiles, keep_logits=bool(sink))) as batches,
    ):
        blobs = label_batches(device, batches, grid, watch, sink, extras.on_progress)
    with watch.stage("locate"):
        ships = area.filtered(ships_of(blobs, area, loaded.manifest.mask_excess))
    record = run_record(loaded, area, tiles, run, len(ships), len(blobs) - len(ships))
    return Detections(ships.view(np.recarray), record)


def stream_ships(
    loaded: LoadedEngine, lines: Lines, settings: Settings, transform: Any, crs: Any
) -> Iterator[np.record]:
    loaded.check_process()
    if not lines.arrived(1):
        return
    scene, count = Scene(lines), 0
    if transform is not None or crs is not None:
        from shipdet_engine.scene.georeference import Georeference

        scene = Scene(lines, place=Georeference.of_grid(transform, crs, (1, lines.shape[1])))
    area = SearchArea(scene, settings, loaded.manifest)
    rows = area.source, area.rows_arrived(lines.arrived)
    with _blamed_on(scene):
        for blobs in blobs_in_turn(
            loaded, *rows, area.scaling, settings.overlap, settings.threshold
        ):
            ships = area.filtered(ships_of(blobs, area, loaded.manifest.mask_excess))
            ships["id"] += count
            ships["row_max"] = np.minimum(ships["row_max"], lines.received - 1)
            count += len(ships)
            yield from ships.view(np.recarray)


def find_with_arrays(
    loaded: LoadedEngine,
    scene: Any,
    settings: Settings,
    mask: bool = False,
    logits: bool = True,
    every_logit: bool = False,
    place: tuple[Any, Any] = (None, None),
) -> Detections:
    """Opens the scene, and gathers its mask or logits in whole arrays."""
    threshold = logit_of(loaded.threshold(settings.threshold))
    with closing(open_scene(scene, settings.band, *place)) as opened:
        needed, free = math.prod(opened.source.shape) * (mask + 4 * logits), Host().free_memory()
        if needed > free > 0:
            raise SceneError(
                f"{opened.source.name}: its mask and logits need {needed / 1e9:.3g} GB of memory,"
                f" and {free / 1e9:.3g} GB is free; `infer --mask` writes them row by row"
            )
        with _blamed_on(opened):
            all_logits = np.empty(opened.source.shape, np.float32) if logits else None
            all_mask = np.empty(opened.source.shape, bool) if mask else None

        def keep(top: int, rows: np.ndarray) -> None:
            if all_logits is not None:
                all_logits[top : top + len(rows)] = rows
            if all_mask is not None:
                all_mask[top : top + len(rows)] = ship_mask(rows, threshold)

        found = find_ships(
            loaded, opened, settings, Extras(keep if mask or logits else None, every_logit)
        )
    return replace(found, mask=all_mask, logits=all_logits)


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
