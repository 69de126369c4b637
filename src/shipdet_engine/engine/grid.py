"""Covers a scene with overlapping tiles, and gives each pixel one owner."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from shipdet_engine.kernels.tiles import Span

OVERLAP = 26  # docs/performance.md has the measurements behind it
LEAST_OVERLAP = 2  # so that a tile sees the neighbours of every pixel that it owns
MOST_OVERLAP = 512


def spans(length: int, tile: int, overlap: int) -> list[Span]:
    """The fewest tiles that overlap by at least `overlap`, spread evenly, with seams midway."""
    overlap = min(overlap, tile // 2)
    count = max(1, -(-(length - overlap) // (tile - overlap)))
    starts = [i * (length - tile) // (count - 1) for i in range(count)] if count > 1 else [0]
    seams = [0, *((left + tile + right) // 2 for left, right in pairwise(starts)), length]
    return [Span(start, *owned) for start, owned in zip(starts, pairwise(seams), strict=True)]


def spans_in_turn(arrived: Callable[[int], int], tile: int, overlap: int) -> Iterator[Span]:
    """As many as `spans` gives, placed without knowing the length, so that a stream can use them.

    `arrived` cuts a length to the scene's, and is asked no further than one past the next tile.
    """
    start, own_start, overlap = 0, 0, min(overlap, tile // 2)
    while (end := arrived(start + tile + 1)) > start + tile:
        yield Span(start, own_start, own_start := start + tile - overlap // 2)
        start += tile - overlap
    if end:
        yield Span(max(0, end - tile), own_start, end)


@dataclass(frozen=True)
class Grid:
    tile: int
    rows: list[Span]
    cols: list[Span]

    @classmethod
    def over(cls, shape: tuple[int, int], tile: int, overlap: int) -> "Grid":
        rows = list(spans_in_turn(partial(min, shape[0]), tile, overlap))
        return cls(tile, rows, spans(shape[1], tile, overlap))

    def __len__(self) -> int:
        return len(self.rows) * len(self.cols)
