"""What is searched of a scene: at which pixel size, in which tiles, and for which ships."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from shipdet_engine.engine.assembly import LogitSink
from shipdet_engine.engine.grid import Grid
from shipdet_engine.engine.source import Source
from shipdet_engine.errors import SceneError
from shipdet_engine.format.manifest import Manifest
from shipdet_engine.kernels.cells import CELL, cells_along
from shipdet_engine.kernels.tiles import Scaling, Span
from shipdet_engine.scene.scene import Scene
from shipdet_engine.scene.settings import Settings

if TYPE_CHECKING:
    from shipdet_engine.scene.area import Area
    from shipdet_engine.scene.resample import Resampled

SHIP_REACH = 32  # pixels from a ship's centroid to its farthest end
SIZE_TOLERANCE = 1.02  # a map's scale makes 30 m pixels a little more or less on the ground


class SearchArea:
    """`metres` is the pixel size that the scene is resampled to, if it is."""

    def __init__(self, scene: Scene, settings: Settings, manifest: Manifest) -> None:
        self.scene, self.settings = scene, settings
        low, high = settings.range or (None, None)
        self.scaling = Scaling(low, high, manifest.stretch_8_bit, settings.nodata)
        self.fill: set[float] = set()  # the values that resampling took for it
        self.metres: float | None = None
        self._area: Area | None = None
        self._resampled: Resampled | None = None
        pixel_size = scene.place.pixel_size() if scene.place else None
        if settings.needing_a_place and not pixel_size:
            option = settings.needing_a_place[0]
            cause = scene.not_located or "its centre is off the Earth"
            raise SceneError(f"{scene.source.name}: --{option} needs a located scene: {cause}")
        if pixel_size and (settings.resample or _is_outside(manifest.pixel_range_m, pixel_size)):
            self._prepare_resampling(pixel_size, manifest)
        if scene.place and (settings.bbox or settings.exclude):
            from shipdet_engine.scene import area

            self._area = area.Area(scene.place, scene.source.shape, settings)
        self.source: Source = self._resampled or scene.source

    def rows_arrived(self, lines_arrived: Callable[[int], int]) -> Callable[[int], int]:
        """For a stream: from the count of its lines to that of the rows which are searched."""
        return partial(self._resampled.arrived, lines_arrived) if self._resampled else lines_arrived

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

    def _prepare_resampling(self, pixel_size: tuple[float, float], manifest: Manifest) -> None:
        from shipdet_engine.scene.resample import Resampled, size_within

        source, metres = self.scene.source, self.settings.resample
        if not metres and manifest.pixel_range_m:
            metres = size_within(manifest.pixel_range_m, pixel_size, source.shape)
        if metres and _is_outside((metres, metres), pixel_size):
            self._resample = partial(
                Resampled,
                pixel_size=pixel_size,
                metres=metres,
                scaling=self.scaling,
                fill=self.fill,
            )
            self.metres, self._resampled = metres, self._resample(source)

    def source_over(self, grid: Grid) -> Source:
        """With a box, a file's columns that no wanted tile has are neither fetched nor decoded."""
        within = getattr(self.scene.source, "within", None)
        if not (self.settings.bbox and within):
            return self.source
        starts = [c.start for c in grid.cols if any(self.wants_tile(r, c) for r in grid.rows)] or [
            0
        ]
        across, spare = (self._resampled.steps[1], 2) if self._resampled else (1, 0)
        left = max(0, math.floor((starts[0] - spare) * across) - spare)
        right = math.ceil((starts[-1] + grid.tile + spare) * across) + spare
        narrow = within(left, min(right, self.scene.source.shape[1]))
        return self._resample(narrow) if self._resampled else narrow

    def wanted_cells(self, rows: Span, cols: Span, side: int) -> np.ndarray | None:
        """A tile's cells, less those deep within an excluded shape. None stands for them all."""
        if not (self._area and self._area.excluded):
            return None
        down, across = self._resampled.steps if self._resampled else (1, 1)
        centres = (np.arange(cells_along(side)) + 0.5) * CELL
        reach = (SHIP_REACH + CELL) * max(down, across)
        lattice = (rows.start + centres) * down, (cols.start + centres) * across
        excluded = self._area.excluded.covers_round(*lattice, reach)
        return ~excluded if excluded.any() else None

    def wants_tile(self, rows: Span, cols: Span) -> bool:
        """A margin keeps whole any ship that lies across the seam from a tile that is wanted."""
        if not self._area:
            return True
        down, across = self._resampled.steps if self._resampled else (1, 1)
        height, width = self.scene.source.shape
        return self._area.may_keep(
            max(0, (rows.own_start - SHIP_REACH) * down) - 0.25,
            min(height - 1, (rows.own_stop + SHIP_REACH) * down) + 0.25,
            max(0, (cols.own_start - SHIP_REACH) * across) - 0.25,
            min(width - 1, (cols.own_stop + SHIP_REACH) * across) + 0.25,
        )


def _is_outside(sizes: tuple[float, float] | None, pixel_size: tuple[float, float]) -> bool:
    if not sizes:
        return False
    return (
        min(pixel_size) * SIZE_TOLERANCE < sizes[0] or max(pixel_size) > sizes[1] * SIZE_TOLERANCE
    )
