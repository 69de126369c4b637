"""Ships as CSV and as GeoJSON, written a block at a time so that millions need little memory."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from shipdet_engine.results.ships import SHIP

COLUMNS = [*(SHIP.names or ()), "time", "scene"]
# 1e-8 degrees is a millimetre: a hundredth of the finest satellite pixel.
DECIMALS = {"row": 3, "col": 3, "lon": 8, "lat": 8, "score": 6}
BLOCK = 20_000
FORMULA_START = re.compile(r"""(^|[;\t\r\n])([\s"]*[=+@-])""")


def rows_of(ships: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Plain rounded values, with None for what is unknown."""
    for start in range(0, len(ships), BLOCK):
        columns = []
        for name in ships.dtype.names or ():
            column = ships[name][start : start + BLOCK]
            if column.dtype.kind == "f":
                rounded = column.astype(np.float64).round(DECIMALS.get(name, 1))
                column = np.where(np.isnan(rounded), None, rounded)  # type: ignore[call-overload]
            elif column.dtype.kind == "b":
                column = column.astype(int)
            columns.append(column.tolist())
        yield from zip(*columns, strict=True)


def as_text(cell: str) -> str:
    """A spreadsheet would run text that starts like a formula, and some split at ; or a tab."""
    return FORMULA_START.sub(r"\1'\2", cell)


def write_csv(path: Path, ships: np.ndarray, time: str | None, scene: str) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        _write_rows(file, ships, time, scene)


def csv_lines(ships: np.ndarray, time: str | None, scene: str) -> list[bytes]:
    """The header, and then one for each ship."""
    lines: list[str] = []
    _write_rows(SimpleNamespace(write=lines.append), ships, time, scene)
    return [line.encode(errors="replace") for line in lines]


def _write_rows(file: Any, ships: np.ndarray, time: str | None, scene: str) -> None:
    writer, scene = csv.writer(file), as_text(scene)
    writer.writerow(COLUMNS)
    writer.writerows((*row, time, scene) for row in rows_of(ships))


def write_geojson(path: Path, ships: np.ndarray, time: str | None, scene: str) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for index, row in enumerate(rows_of(ships)):
            properties = dict(
                zip(ships.dtype.names or (), row, strict=True), time=time, scene=scene
            )
            point = [properties.pop("lon"), properties.pop("lat")]
            feature = {
                "type": "Feature",
                "id": properties["id"],
                "geometry": None if None in point else {"type": "Point", "coordinates": point},
                "properties": properties,
            }
            file.write(",\n" if index else "\n")
            file.write(json.dumps(feature))
        file.write("\n]}\n")
