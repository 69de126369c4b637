"""What the pipeline asks of a network: the logits of a pool of tiles, whole or in marked cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from shipdet_engine.engine.loaded_graph import LoadedGraph
from shipdet_engine.kernels.cells import cells_along
from shipdet_engine.kernels.device import Array, Device
from shipdet_engine.kernels.tiles import Normalisation


@dataclass
class Work:
    tiles: float = 0.0  # the multiplications, in those of a dense tile, with halos and padding
    whole: int = 0  # tiles
    windows: int = 0


@dataclass(frozen=True)
class Pool:
    """Tiles that are computed together. The arrays lie on the device, and have a slot for each."""

    tiles: Array  # (slots, 1, side, side), normalised
    logits: Array  # likewise. Outside the computed cells it holds anything.
    counted: Array  # (slots, cells, cells): those with a pixel that the tile owns, and with data
    computed: Array  # likewise
    stream: Any
    work: Work
    kept: dict[int, Any] = field(default_factory=dict)  # by slot, for the network's next call

    @classmethod
    def empty(cls, device: Device, slots: int, side: int) -> "Pool":
        xp, stream, cells = device.xp, device.new_stream(), cells_along(side)
        with device.finishing(stream):
            tiles, logits = (xp.empty((slots, 1, side, side), np.float32) for _ in range(2))
            counted, computed = (xp.zeros((slots, cells, cells), np.bool_) for _ in range(2))
        return cls(tiles, logits, counted, computed, stream, Work())

    def __len__(self) -> int:
        return len(self.tiles)

    def first(self, slots: int) -> "Pool":
        """The same memory, with no work done yet."""
        arrays = self.tiles, self.logits, self.counted, self.computed
        tiles, logits, counted, computed = (each[:slots] for each in arrays)
        return Pool(tiles, logits, counted, computed, self.stream, Work())


class LogitSource(Protocol):
    """Both methods write `logits`, set `computed` where they did, and add to the pool's `work`.

    They may compute more than was asked, and have finished when they return. Up to `lanes` threads
    call at once, each with its own pool. No tile's result depends on the others in its pool.
    """

    device: Device
    normalisation: Normalisation
    tile: int
    lanes: int
    batch: int  # the tiles that it likes in a pool
    lone_cell: float  # the work of one marked cell far from any other, in tiles

    def whole(self, pool: Pool, slots: Sequence[int]) -> None:
        """Every counted cell of these slots, exactly."""

    def marked(self, pool: Pool, marks: Array) -> None:
        """The cells that `marks` names. All are counted, and none is computed yet."""


class Dense:
    """A graph that takes only whole tiles."""

    lone_cell = 1.0

    def __init__(self, graph: LoadedGraph) -> None:
        self.graph, self.device, self.normalisation = graph, graph.device, graph.normalisation
        self.tile, self.lanes, self.batch = graph.tile, len(graph.lanes), graph.batch

    def whole(self, pool: Pool, slots: Sequence[int]) -> None:
        self.graph.run_slots(pool.tiles, slots, pool.logits)
        with self.device.finishing(pool.stream):
            for slot in slots:
                pool.computed[slot] = True
        pool.work.tiles += -(-len(slots) // self.graph.batch) * self.graph.batch
        pool.work.whole += len(slots)

    def marked(self, pool: Pool, marks: Array) -> None:
        with self.device.finishing(pool.stream):
            wanted = self.device.download(marks.any(axis=(1, 2)))
        self.whole(pool, np.flatnonzero(wanted).tolist())
