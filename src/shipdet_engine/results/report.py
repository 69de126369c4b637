"""One self-contained page on which to review a scene's ships, joined from the files of page/."""

import base64
import csv
import io
import json
import re
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from PIL import Image

from shipdet_engine.kernels.tiles import Scaling
from shipdet_engine.results.left_out import left_out
from shipdet_engine.results.outlines import PackedMask
from shipdet_engine.results.overview import PATCH, cells_round, overview
from shipdet_engine.results.record import RunRecord
from shipdet_engine.results.tables import as_text, rows_of
from shipdet_engine.scene.origin import Origin
from shipdet_engine.scene.scene import Scene
from shipdet_engine.storage import sha256

PAGE = Path(__file__).with_name("page")
STYLES = ("screen", "small", "print")
SCRIPTS = (  # in one scope, where each may use those before it as it loads
    *("state", "place", "decisions", "imagery", "marks", "map", "gestures"),
    *("card", "list", "downloads", "review", "start"),
)
MOST_SHIPS = 20_000  # the highest scores; the page says if there are more
OVERVIEW_SIDE = 3072
MARGINS = (128, 64, 32, 16)  # of full-size pixels round a ship: the widest that MOST_PATCHES allows
MOST_PATCHES = 4000
LATTICE_CELLS = 32


def write_report(
    path: Path, scene: Scene, origin: Origin, ships: np.ndarray, mask: PackedMask, record: RunRecord
) -> None:
    shown = ships[np.sort(np.argsort(-ships["score"], kind="stable")[:MOST_SHIPS])]
    shared = {"time": (record["scene"]["acquired"] or {}).get("time"), "scene": origin.name}
    # Every port has a B08.tif, so a file goes by its folder's name too.
    folder = "" if origin.product else origin.folder_name
    data = {
        "title": f"{folder}/{origin.name}".lstrip("/"),
        "stem": re.sub(r"[^\w.-]+", "_", f"{folder}_{origin.stem}").strip("_."),
        "identity": sha256(json.dumps([origin.identity, scene.source.shape, shared]).encode()),
        "record": record,
        "notes": _notes(record),
        "lattice": _lattice(scene),
        "columns": ships.dtype.names,
        "ships": list(rows_of(shown)),
        "outlines": mask.outlines(shown),
        "leftOut": left_out(scene, record, mask, shown),
        "shared": shared,
        "csvEnd": _csv_line([shared["time"], as_text(origin.name)]),
        **_pictures(scene, Scaling(**record["scaling"]), shown),
    }
    page = Template(_text("page.html")).substitute(
        style="\n".join(_text(f"{each}.css") for each in STYLES),
        script="\n".join(_text(f"{each}.js") for each in SCRIPTS),
        # With no "<" in it, nothing in the data can end the script element that holds it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
    path.write_text(page, encoding="utf-8")


def _notes(record: RunRecord) -> list[str]:
    """Why the page may list fewer ships than the scene holds."""
    counts, notes = record["counts"], []
    if cause := record.get("not_searched"):
        notes.append(f"nothing was searched: {cause}")
    if counts["filtered_out"]:
        notes.append(f"{counts['filtered_out']:,} removed by the run's filters")
    if counts["ships"] > MOST_SHIPS:
        notes.append(f"only the {MOST_SHIPS:,} highest scores are here")
    return notes


def _pictures(scene: Scene, scaling: Scaling, ships: np.ndarray) -> dict[str, Any]:
    for margin in MARGINS:
        if len(cells := cells_round(ships, margin)) <= MOST_PATCHES:
            break
    whole = overview(scene.source, scaling, OVERVIEW_SIDE, cells)
    pictures = {f"{row},{col}": _data_url(each, 95) for (row, col), each in whole.patches.items()}
    pictures["overview"] = _data_url(whole.picture, 85)
    return {"pictures": pictures, "factor": whole.factor, "patch": PATCH}


def _lattice(scene: Scene) -> list[list[Any]] | None:
    """Longitude and latitude at even steps from corner to corner, for the page to interpolate."""
    if not scene.place or scene.not_located:
        return None
    steps = np.linspace(0, 1, LATTICE_CELLS + 1)
    rows, cols = np.meshgrid(*(steps * side - 0.5 for side in scene.source.shape), indexing="ij")
    places = np.column_stack(scene.place.lonlat(rows.ravel(), cols.ravel())).round(9)
    lines = places.reshape(*rows.shape, 2)
    return [[None if np.isnan(each).any() else each.tolist() for each in line] for line in lines]


def _csv_line(cells: list[str | None]) -> str:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def _text(name: str) -> str:
    return (PAGE / name).read_text(encoding="utf-8")


def _data_url(image: Image.Image, quality: int) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
