"""One ZIP file within a budget of bytes: the table, then close-ups, best scores first."""

import io
from bisect import bisect_right
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np
from PIL import Image

from shipdet_engine.engine.source import Source
from shipdet_engine.kernels.tiles import Strip
from shipdet_engine.results.pictures import chips
from shipdet_engine.results.tables import csv_lines

SUMMARY = "{listed} of {ships} ships, best first; {close_ups} close-ups"
ENTRY_BYTES = 76  # a ZIP file's two headers for each entry, each of which also holds the name
MOST_CLOSE_UPS = 65_000  # past this a ZIP file needs other headers
SMALLEST_CLOSE_UP, SMALLEST_ROW = 200, 4  # bytes, which bound the work for a small budget
JPEG_QUALITY = 75


def write_downlink(
    path: Path, budget: int, source: Source, ships: np.ndarray, time: str | None, scene: str
) -> dict[str, int]:
    """Returns what it holds, for the run record."""
    best = ships[np.argsort(-ships["score"], kind="stable")[: budget // SMALLEST_ROW]]
    longest_summary = SUMMARY.format(listed=len(ships), ships=len(ships), close_ups=len(ships))
    room, listed = budget - len(longest_summary), len(best)
    lines = csv_lines(best, time, scene)

    def zipped(rows: int) -> bytes:
        with ZipFile(buffer := io.BytesIO(), "w") as archive:
            # ZipInfo leaves the date out: ZIP cannot hold the 1970 of a board without a clock.
            archive.writestr(ZipInfo("ships.csv"), b"".join(lines[: 1 + rows]), ZIP_DEFLATED)
        return buffer.getvalue()

    if len(table := zipped(listed)) > room:
        listed = bisect_right(range(listed), room, key=lambda rows: len(zipped(rows))) - 1
        table = zipped(listed)
    path.write_bytes(table)
    room -= len(table)

    wanted = best[: min(listed, room // SMALLEST_CLOSE_UP, MOST_CLOSE_UPS)]
    pictures = {chip.index: _jpeg(chip.strip) for chip in chips(source, wanted)}
    with ZipFile(path, "a") as archive:
        for index, ship in enumerate(wanted):
            name = f"{ship['id']}.jpg"
            room -= ENTRY_BYTES + 2 * len(name) + len(pictures[index])
            if room < 0:
                break
            archive.writestr(ZipInfo(name), pictures[index])
        held = {"listed": listed, "close_ups": len(archive.filelist) - 1}
        archive.comment = SUMMARY.format(ships=len(ships), **held).encode()
    return {"budget": budget, **held}


def _jpeg(chip: Strip) -> bytes:
    """From its median to its brightest pixel, so that few bytes are spent on the sea's noise."""
    pixels = chip.pixels.astype(np.float64)
    has_data = np.isfinite(pixels) if chip.valid is None else chip.valid
    low, high = np.percentile(pixels[has_data], [50, 100]) if has_data.any() else (0, 1)
    shown = (np.where(has_data, pixels, low) - low) / (high - low or 1)
    picture = Image.fromarray((32 + 223 * shown).clip(0, 255).astype(np.uint8))
    picture.save(buffer := io.BytesIO(), "JPEG", quality=JPEG_QUALITY, optimize=True)
    return buffer.getvalue()
