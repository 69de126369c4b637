"""One self-contained HTML page for a scene."""

import base64
import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from shipdet_engine.engine.source import Source
from shipdet_engine.kernels.tiles import Scaling
from shipdet_engine.results.pictures import chips, close_up, overview
from shipdet_engine.results.record import RunRecord
from shipdet_engine.results.tables import rows_of

MOST_SHIPS = 20_000  # the highest scores; the page says if there are more


def write_report(
    path: Path, source: Source, scaling: Scaling, ships: np.ndarray, record: RunRecord
) -> None:
    shown = ships[np.sort(np.argsort(-ships["score"], kind="stable")[:MOST_SHIPS])]
    pictures = {
        chip.index: _data_url(close_up(chip, scaling, shown[chip.index]))
        for chip in chips(source, shown)
    }
    picture, factor = overview(source, scaling)
    data = {
        "name": Path(source.name).name,
        "record": record,
        "overview": _data_url(picture),
        "factor": factor,
        "columns": [*(ships.dtype.names or ()), "picture"],
        "ships": [(*row, pictures[index]) for index, row in enumerate(rows_of(shown))],
    }
    # With no "<" in it, nothing in the data can end the script element that holds it.
    text = json.dumps(data).replace("<", "\\u003c")
    page = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    path.write_text(page.replace("__DATA__", text), encoding="utf-8")


def _data_url(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
