"""A scene made ready for the network: scaled, gridded, and with its first strip on the way."""

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shipdet_engine.engine.grid import Grid
from shipdet_engine.engine.logit_rows import LogitSink
from shipdet_engine.engine.scaling import choose_scaling
from shipdet_engine.engine.source import Source
from shipdet_engine.engine.stopwatch import Stopwatch
from shipdet_engine.engine.strips import TileReader
from shipdet_engine.errors import SceneError
from shipdet_engine.kernels.device import Device, Host
from shipdet_engine.kernels.tiles import Span
from shipdet_engine.scene import Scene
from shipdet_engine.settings import Settings

if TYPE_CHECKING:
    from shipdet_engine.geo.area import Area
    from shipdet_engine.geo.resample import Resampled

SHIP_REACH = 32  # pixels from a ship's centroid to its farthest end


class Job:
    def __init__(
        self, scene: Scene, settings: Settings, tile: int, device: Device, stream: Any
    ) -> None:
        start = time.perf_counter()
        self.scene, self.settings, self.watch = scene, settings, Stopwatch()
        self._area: Area | None = None
        self._resampled: Resampled | None = None
        if settings.needing_a_place:
            self._prepare_place()
        searched: Source = self._resampled or scene.source
        self.grid = Grid.over(searched.shape, tile, settings.overlap)

        # The sample is measured where it lies, so a GPU gets the host's pixels only once.
        measurer = device if scene.source.on_gpu else Host()
        with self.watch.stage("scale"), device.finishing(stream):
            self.scaling = choose_scaling(scene.source, measurer, settings.range)
        wanted = self._wants_tile if self._area else None
        self._read = partial(TileReader, searched, self.grid, device, stream, self.watch, wanted)
        self.reader = self._read()
        self.seconds_preparing = time.perf_counter() - start

    def close(self) -> None:
        self.reader.close()

    def rewind(self) -> None:
        self.reader.close()
        self.reader = self._read()

    def onto_scene(self, sink: LogitSink) -> LogitSink:
        return self._resampled.onto_scene(sink) if self._resampled else sink

    def filtered(self, ships: np.ndarray) -> np.ndarray:
        kept = np.ones(len(ships), bool)
        if self._area:
            kept &= self._area.keeps(ships["lon"], ships["lat"])
        for column, (least, most) in self.settings.size_limits.items():
            kept &= (ships[column] >= least) & (ships[column] <= most)
        ships = ships if kept.all() else ships[kept]
        ships["id"] = np.arange(1, len(ships) + 1)
        return ships

    def _prepare_place(self) -> None:
        scene, settings = self.scene, self.settings
        if scene.place is None or (pixel_size := scene.place.pixel_size()) is None:
            option, cause = (
                settings.needing_a_place[0],
                scene.not_located or "its centre is off the Earth",
            )
            raise SceneError(f"{scene.source.name}: --{option} needs a located scene: {cause}")
        if settings.resample:
            from shipdet_engine.geo.resample import Resampled

            self._resampled = Resampled(scene.source, pixel_size, settings.resample)
        if settings.bbox or settings.exclude:
            from shipdet_engine.geo.area import Area

            exclude = Path(settings.exclude) if settings.exclude else None
            self._area = Area(scene.place, settings.bbox, exclude)

    def _wants_tile(self, rows: Span, cols: Span) -> bool:
        """A margin keeps whole any ship that lies across the seam from a tile that is wanted."""
        assert self._area
        down, across = self._resampled.steps if self._resampled else (1, 1)
        height, width = self.scene.source.shape
        return self._area.may_keep(
            max(0, (rows.own_start - SHIP_REACH) * down) - 0.25,
            min(height - 1, (rows.own_stop + SHIP_REACH) * down) + 0.25,
            max(0, (cols.own_start - SHIP_REACH) * across) - 0.25,
            min(width - 1, (cols.own_stop + SHIP_REACH) * across) + 0.25,
        )
