"""The part of the Earth where ships are wanted: inside a box, and outside excluded shapes."""

from pathlib import Path

import numpy as np
import shapely

from shipdet_engine.scene.exclusion import Exclusion
from shipdet_engine.scene.georeference import Georeference
from shipdet_engine.scene.settings import Settings


class Area:
    def __init__(self, place: Georeference, shape: tuple[int, int], settings: Settings) -> None:
        self._place = place
        self._box = None
        self.excluded: Exclusion | None = None
        if settings.bbox:
            west, south, east, north = settings.bbox
            sides = [(west, east)] if west < east else [(west, 180), (-180, east)]
            self._box = shapely.union_all([shapely.box(a, south, b, north) for a, b in sides])
        if settings.exclude:
            self.excluded = Exclusion(place, shape, Path(settings.exclude), settings.shore or 0.0)

    def keeps(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        kept = np.ones(len(lon), bool)
        if self._box is not None:
            kept &= shapely.intersects_xy(self._box, lon, lat)
        if self.excluded:
            kept &= ~self.excluded.covers(lon, lat)
        return kept

    def may_keep(self, top: float, bottom: float, left: float, right: float) -> bool:
        """False only where no point of that pixel rectangle is kept."""
        outline = shapely.segmentize(shapely.box(left, top, right, bottom), (right - left) / 16)
        cols, rows = shapely.get_coordinates(outline).T
        lon, lat = self._place.lonlat(rows, cols)
        # Over the antimeridian, round a pole or off the Earth, the box is given the benefit.
        if self._box is not None and np.ptp(lon) < 180:
            footprint = shapely.make_valid(shapely.Polygon(np.column_stack([lon, lat])))
            if not footprint.intersects(self._box):
                return False
        return not (self.excluded and self.excluded.covers_all(lon, lat))
