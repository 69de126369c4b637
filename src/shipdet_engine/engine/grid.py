"""Covers a scene with overlapping tiles, and gives each pixel one owner."""

from dataclasses import dataclass
from itertools import pairwise

from shipdet_engine.kernels.tiles import Span

OVERLAP = 26  # docs/performance.md has the measurements behind it
LEAST_OVERLAP = 2  # so that a tile sees the neighbours of every pixel that it owns
MOST_OVERLAP = 512


def spans(length: int, tile: int, overlap: int) -> list[Span]:
    """The fewest tiles that overlap by at least `overlap`, spread evenly, with seams midway."""
    count = max(1, -(-(length - overlap) // (tile - overlap)))
    starts = [i * (length - tile) // (count - 1) for i in range(count)] if count > 1 else [0]
    seams = [0, *((left + tile + right) // 2 for left, right in pairwise(starts)), length]
    return [Span(start, *owned) for start, owned in zip(starts, pairwise(seams), strict=True)]


@dataclass(frozen=True)
class Grid:
    tile: int
    rows: list[Span]
    cols: list[Span]

    @classmethod
    def over(cls, shape: tuple[int, int], tile: int, overlap: int) -> "Grid":
        overlap = min(overlap, tile // 2)
        return cls(tile, spans(shape[0], tile, overlap), spans(shape[1], tile, overlap))

    def __len__(self) -> int:
        return len(self.rows) * len(self.cols)
