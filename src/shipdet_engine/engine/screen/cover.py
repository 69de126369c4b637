"""Covers a tile's marked cells with windows of a few fixed shapes, at little cost."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from shipdet_engine.kernels.windows import CELL

Shape = tuple[int, int]
Box = tuple[int, int, int, int]  # the first row and column, and one past the last
RUN_COST = 3  # in cells: what starting a window costs beyond its area
UNOWNED = -1


@dataclass(frozen=True)
class Window:
    """In cells."""

    top: int
    left: int
    shape: Shape

    @property
    def cost(self) -> int:
        return self.shape[0] * self.shape[1] + RUN_COST


class Planner:
    """A window decides only its core: all but a halo, which it needs none of at a tile's edge."""

    def __init__(self, tile: int, shapes: list[Shape], halo: int) -> None:
        self._cells, self._halo = tile // CELL, halo // CELL
        self._shapes = sorted(
            ((h // CELL, w // CELL) for h, w in shapes), key=lambda s: s[0] * s[1]
        )
        sides = {side for shape in self._shapes for side in shape}
        # For each side, how far the core reaches from each cell, if it starts there.
        starts = np.maximum(np.arange(self._cells) - self._halo, 0)
        self._reach = {
            side: np.where(starts + side >= self._cells, self._cells, starts + side - self._halo)
            for side in sides
        }

    def cover(self, marked: np.ndarray) -> list[Window]:
        covers = (self._merged(self._cut(marked, across)) for across in (False, True))
        return min(covers, key=lambda windows: sum(window.cost for window in windows))

    def assign(self, windows: list[Window], first_number: int, owners: np.ndarray) -> None:
        """Each free cell of their cores goes to the window in which it lies deepest."""
        deepest = np.where(owners == UNOWNED, self._halo - 1, 2 * self._cells)
        for number, window in enumerate(windows, first_number):
            (height, width), top, left = window.shape, window.top, window.left
            depth = np.minimum.outer(self._depths(top, height), self._depths(left, width))
            place = np.s_[top : top + height, left : left + width]
            owners[place][depth > deepest[place]] = number
            np.maximum(deepest[place], depth, out=deepest[place])

    def _depths(self, start: int, side: int) -> np.ndarray:
        """Each cell's distance from those of the window's ends that are not the tile's."""
        steps, far = np.arange(side), np.full(side, self._cells)
        return np.minimum(
            steps if start else far, steps[::-1] if start + side < self._cells else far
        )

    def _cut(self, marked: np.ndarray, across: bool) -> list[Box]:
        """The cheapest cut into bands, and of each band into cores, by dynamic programming."""
        marked, cells, reach = marked.T if across else marked, self._cells, self._reach
        shapes = [shape[::-1] if across else shape for shape in self._shapes]
        heights, widths = (sorted(set(sides)) for sides in zip(*shapes, strict=True))
        prices = np.array([[self._price(h, w, shapes) for h in heights] for w in widths])[..., None]
        rows, ends = np.flatnonzero(marked.any(axis=1)), np.array([reach[w] for w in widths])
        counts = np.pad(marked.cumsum(axis=0), [(1, 0), (0, 0)])
        # By column, a band's height, and its first row.
        wanted = np.array([counts[reach[h][rows]] > counts[rows] for h in heights]).transpose(
            2, 0, 1
        )
        to_go, columns = np.zeros((cells + 1, *wanted.shape[1:])), set(marked.nonzero()[1].tolist())
        for col in reversed(range(cells)):
            to_go[col] = to_go[col + 1]
            if col in columns:
                np.copyto(to_go[col], (prices + to_go[ends[:, col]]).min(axis=0), where=wanted[col])

        below, band_at = np.zeros(cells + 1), {}
        for index, row in reversed(list(enumerate(rows.tolist()))):
            costs = [to_go[0, n, index] + below[reach[h][row]] for n, h in enumerate(heights)]
            band_at[row] = costs.index(min(costs)), index
            below[: row + 1] = min(costs)

        boxes, bottom = [], 0
        for top in rows.tolist():
            if top < bottom:
                continue
            band, index = band_at[top]
            bottom, right = reach[heights[band]][top], 0
            for left in np.flatnonzero(wanted[:, band, index]).tolist():
                if left >= right:
                    costs = prices[:, band, 0] + to_go[ends[:, left], band, index]
                    right = ends[np.argmin(costs), left]
                    down, along = (
                        each.tolist() for each in marked[top:bottom, left:right].nonzero()
                    )
                    box = top + down[0], left, top + down[-1] + 1, left + max(along) + 1
                    boxes.append((box[1], box[0], box[3], box[2]) if across else box)
        return boxes

    def _price(self, height: int, width: int, shapes: list[Shape]) -> float:
        return min(
            (h * w + RUN_COST for h, w in shapes if h >= height and w >= width), default=np.inf
        )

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
        (top, left, bottom, right), cells, halo = box, self._cells, self._halo
        tall = min(cells, bottom + halo) - max(0, top - halo)
        wide = min(cells, right + halo) - max(0, left - halo)
        for height, width in self._shapes:
            if height >= tall and width >= wide:
                top = min(max(0, (top + bottom - height) // 2), cells - height)
                left = min(max(0, (left + right - width) // 2), cells - width)
                return Window(top, left, (height, width))
        return None
