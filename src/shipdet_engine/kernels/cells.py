"""The screen's kernels, on arrays with a value for each 16 x 16 cell of a pool of tiles."""

import numpy as np

from shipdet_engine.kernels.device import Array, Device
from shipdet_engine.kernels.tiles import Span

CELL = 16
TALLY = np.dtype(
    [(name, "i8") for name in ("computed", "wanted", "doubted", "confident", "missed")]
)


def cells_along(side: int) -> int:
    """As the scout counts them: the last also stands for a pixel that a tile may have beyond it."""
    return (side + CELL - 2) // CELL


def count_cells(
    device: Device, valid: Array | None, rows: Span, cols: Span, side: int, counted: Array
) -> None:
    """Finds the cells of one tile with data that it owns. `valid` is its strip's."""
    down, along, width = (
        rows.owned_in_tile,
        cols.owned_in_tile,
        0 if valid is None else valid.shape[1],
    )
    box = down.start, down.stop, along.start, along.stop
    device.launch("count_cells", counted.size, valid, width, cols.start, *box, side, counted)


def measure_rises(device: Device, tiles: Array, counted: Array) -> Array:
    """How far each counted cell's brightest pixel rises above the cell's mean."""
    rises = device.xp.empty(counted.shape, np.float32)
    device.launch("measure_rises", rises.size, tiles, counted, len(tiles), tiles.shape[-1], rises)
    return rises


def mark_cells(
    device: Device,
    evidence: tuple[Array, Array],
    counted: Array,
    computed: Array,
    limits: tuple[float, float, float],
    marks: Array,
    wanted: Array,
) -> Array:
    """From the scores and rises, by a cutoff, a sharpness and a calm. Returns the sharpness."""
    sharpness = device.xp.empty(marks.shape, np.float32)
    inputs = *evidence, counted, computed, *marks.shape[:2], *map(float, limits)
    device.launch("mark_cells", marks.size, *inputs, sharpness, marks, wanted)
    return sharpness


def pick_probes(
    device: Device,
    evidence: tuple[Array, Array],
    counted: Array,
    marks: Array,
    turns: np.ndarray,
    sharp: float,
    wanted: Array,
    picked: Array,
) -> None:
    """From the scores and sharpness. It adds them to `wanted`, and their number to `picked`."""
    inputs = *evidence, counted, marks, device.upload(turns), *marks.shape[:2], float(sharp)
    device.launch("pick_probes", turns.size, *inputs, wanted, picked)


def survey_cells(
    device: Device,
    logits: Array,
    cells: tuple[Array, Array, Array],
    limits: tuple[float, float, float],
    wanted: Array,
) -> np.ndarray:
    """`cells` are counted, computed and marked; `limits` the threshold, confidence and doubt."""
    tallies = device.xp.zeros((len(logits), TALLY.itemsize // 8), np.int64)
    inputs = logits, *cells, len(logits), logits.shape[-1], *map(float, limits)
    device.launch("survey_cells", wanted.size, *inputs, wanted, tallies)
    return device.download(tallies).view(TALLY)[:, 0]
