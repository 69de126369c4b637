"""Covers a tile's marked cells with windows of a few fixed shapes, at little cost."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from shipdet_engine.format.screen import ScreenTuning
from shipdet_engine.kernels.windows import CELL

Shape = tuple[int, int]
Box = tuple[int, int, int, int]  # the first row and column, and one past the last
RUN_COST = 2  # in cells: what starting a window costs beyond its area
HALO_SPARED = 0.33  # the share of a halo's cost that trimming saves
UNOWNED = -1


@dataclass(frozen=True)
class Window:
    """In cells. A `trimmed` one cannot decide its halo even at the tile's edge."""

    top: int
    left: int
    shape: Shape
    cost: float
    trimmed: bool


class Planner:
    """A window decides only its core: all but a halo, which it needs none of at a tile's edge."""

    def __init__(self, tile: int, rules: ScreenTuning) -> None:
        self._cells, self._halo = cells, halo = tile // CELL, rules.halo // CELL
        inner = np.ones((cells, cells), bool)
        self._zones = []
        for height, width in rules.rims:
            rim = np.ones_like(inner)
            (rim if height < width else rim.T)[halo:-halo] = False
            self._zones.append(_Zone(rim & inner, [(height, width)], halo, trimmed=False))
            inner &= ~rim
        shapes = [(height, width) for height, width in rules.shapes]
        self._zones.append(_Zone(inner, shapes, halo, trimmed=True))

    def cover(self, marked: np.ndarray) -> list[Window]:
        return [window for zone in self._zones for window in zone.cover(marked)]

    def assign(self, windows: list[Window], first_number: int, owners: np.ndarray) -> None:
        """Each free cell of their cores goes to the window in which it lies deepest."""
        deepest = np.where(owners == UNOWNED, self._halo - 1, 2 * self._cells)
        for number, window in enumerate(windows, first_number):
            (height, width), top, left = window.shape, window.top, window.left
            depth = np.minimum.outer(
                self._depths(top, height, window.trimmed), self._depths(left, width, window.trimmed)
            )
            place = np.s_[top : top + height, left : left + width]
            owners[place][depth > deepest[place]] = number
            np.maximum(deepest[place], depth, out=deepest[place])

    def _depths(self, start: int, side: int, trimmed: bool) -> np.ndarray:
        """Each cell's distance from those of the window's ends that need a halo."""
        steps, far = np.arange(side), np.full(side, self._cells)
        return np.minimum(
            steps if trimmed or start else far,
            steps[::-1] if trimmed or start + side < self._cells else far,
        )


class _Zone:
    """Some of a tile's cells, and the windows that serve them."""

    def __init__(self, cells: np.ndarray, shapes: list[Shape], halo: int, trimmed: bool) -> None:
        self._cells, self._halo, self._trimmed = cells, halo, trimmed
        self._shapes: list[tuple[float, Shape]] = []  # with their costs, cheapest first
        self._cores: dict[Shape, float] = {}
        for height, width in ((h // CELL, w // CELL) for h, w in shapes):
            tall, wide = (side - 2 * halo or halo for side in (height, width))
            spared = trimmed * HALO_SPARED * (height * width - tall * wide)
            self._cores[tall, wide] = cost = height * width - spared + RUN_COST
            self._shapes.append((cost, (height, width)))
        self._shapes.sort()

    def cover(self, marked: np.ndarray) -> list[Window]:
        if not (marked := marked & self._cells).any():
            return []
        turned = {core[::-1]: cost for core, cost in self._cores.items()}
        down = _cut(marked, self._cores)
        across = [(b[1], b[0], b[3], b[2]) for b in _cut(marked.T, turned)]
        covers = map(self._merged, (down, across))
        return min(covers, key=lambda windows: sum(window.cost for window in windows))

    def _merged(self, boxes: list[Box]) -> list[Window]:
        """Bands cut through neighbours, which one window may serve more cheaply than two."""
        windows = {box: self._around(box) for box in boxes}
        for one, other in combinations(boxes, 2):
            if (first := windows.get(one)) and (second := windows.get(other)):
                both = (
                    min(one[0], other[0]),
                    min(one[1], other[1]),
                    max(one[2], other[2]),
                    max(one[3], other[3]),
                )
                if (window := self._around(both)) and window.cost <= first.cost + second.cost:
                    del windows[one], windows[other]
                    windows[both] = window
        return [window for window in windows.values() if window]

    def _around(self, box: Box) -> Window | None:
        """The cheapest window whose core holds the box, centred on it."""
        (top, left, bottom, right), cells, halo = box, len(self._cells), self._halo
        tall = min(cells, bottom + halo) - max(0, top - halo)
        wide = min(cells, right + halo) - max(0, left - halo)
        for cost, (height, width) in self._shapes:
            if height >= tall and width >= wide:
                top = min(max(0, (top + bottom - height) // 2), cells - height)
                left = min(max(0, (left + right - width) // 2), cells - width)
                return Window(top, left, (height, width), cost, self._trimmed)
        return None


def _cut(marked: np.ndarray, cores: dict[Shape, float]) -> list[Box]:
    """The cheapest cut into bands, and of each band into cores, by dynamic programming."""

    def price(height: int, width: int) -> float:
        fitting = (cost for (h, w), cost in cores.items() if h >= height and w >= width)
        return min(fitting, default=np.inf)

    cells, rows = len(marked), np.flatnonzero(marked.any(axis=1))
    heights, widths = (np.unique(sides) for sides in zip(*cores, strict=True))
    prices = np.array([[price(h, w) for h in heights.tolist()] for w in widths.tolist()])[..., None]
    bottoms = np.add.outer(heights, rows).clip(max=cells)
    ends = np.add.outer(widths, np.arange(cells)).clip(max=cells)
    counts = np.pad(marked.cumsum(axis=0), [(1, 0), (0, 0)])
    # By column, a band's height, and its first row.
    wanted = (counts[bottoms] > counts[rows]).transpose(2, 0, 1)
    to_go, columns = np.zeros((cells + 1, *wanted.shape[1:])), set(marked.nonzero()[1].tolist())
    for col in reversed(range(cells)):
        to_go[col] = to_go[col + 1]
        if col in columns:
            np.copyto(to_go[col], (prices + to_go[ends[:, col]]).min(axis=0), where=wanted[col])

    below, bands = np.zeros(cells + 1), np.empty(len(rows), int)
    for index in reversed(range(len(rows))):
        costs = to_go[0, :, index] + below[bottoms[:, index]]
        bands[index], below[: rows[index] + 1] = costs.argmin(), costs.min()

    boxes, bottom = [], 0
    for index, (top, band) in enumerate(zip(rows.tolist(), bands.tolist(), strict=True)):
        if top < bottom:
            continue
        bottom, right = bottoms[band, index], 0
        for left in np.flatnonzero(wanted[:, band, index]).tolist():
            if left >= right:
                costs = prices[:, band, 0] + to_go[ends[:, left], band, index]
                right = ends[costs.argmin(), left]
                down, along = (each.tolist() for each in marked[top:bottom, left:right].nonzero())
                boxes.append((top + down[0], left, top + down[-1] + 1, left + max(along) + 1))
    return boxes
