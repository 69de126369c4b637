"""The pipeline's network on block kernels. Dense is the full list of blocks; a screen is fewer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shipdet_engine.engine.backends.halide import BlockLane
from shipdet_engine.engine.blocks.runner import Reaches, Runner
from shipdet_engine.engine.loaded_graph import LoadedGraph
from shipdet_engine.engine.network import Pool
from shipdet_engine.format.screen import BlockTuning
from shipdet_engine.kernels.cells import cells_along

TILES_POOLED = 4  # a few ships are too little work for a pass over the deep layers' weights
MOST_POOLED = 0.05  # of a tile's cells in one run, unless one tile has more: it bounds the memory


class Blocks:
    """Without a `tuning`, marked cells are computed exactly."""

    def __init__(self, graph: LoadedGraph, tuning: BlockTuning | None = None) -> None:
        self.graph, self.device, self.normalisation = graph, graph.device, graph.normalisation
        self.tile, self.lanes, self._runner = graph.tile, len(graph.lanes), runner_of(graph)
        program, cells = self._runner.program, cells_along(graph.tile)
        halos = (tuning.encoder, tuning.decoder, tuning.true_context) if tuning else ([], [], True)
        self._exact, self._screened = program.reaches([], []), program.reaches(*halos)
        self._following = program.reaches(*halos, again=True)
        self._rounded = bool(tuning and tuning.rounded)
        self.batch = 1 if self._runner.has_islands(self._screened) or not tuning else TILES_POOLED
        self.dense_work = self._runner.multiplications(None, self._runner.everywhere)
        lone = np.zeros((1, cells, cells), bool)
        lone[0, cells // 2, cells // 2] = True
        self.lone_cell = self._runner.multiplications(lone, self._screened) / self.dense_work

    def whole(self, pool: Pool, slots: Sequence[int]) -> None:
        for slot in slots:
            self._run(pool, slice(slot, slot + 1), pool.counted, self._exact)
        pool.work.whole += len(slots)

    def marked(self, pool: Pool, marks: np.ndarray) -> None:
        if not pool.computed.any():
            pool.kept.clear()
        for slots in self._groups(marks):
            kept = pool.kept.setdefault(slots.start, {})
            reaches = self._following if kept else self._screened
            self._run(pool, slots, marks, reaches, kept=kept, rounded=self._rounded)

    def _groups(self, marks: np.ndarray) -> Iterator[slice]:
        shares, first = marks.mean(axis=(1, 2)), 0
        for stop in range(1, len(marks) + 1):
            full = stop - first == self.batch or shares[first : stop + 1].sum() > MOST_POOLED
            if full or stop == len(marks):
                if shares[first:stop].any():
                    yield slice(first, stop)
                first = stop

    def _run(
        self, pool: Pool, slots: slice, cells: np.ndarray, reaches: Reaches, **how: Any
    ) -> None:
        work = self._runner.run(pool.tiles[slots], pool.logits[slots], cells[slots], reaches, **how)
        pool.computed[slots] |= cells[slots]
        pool.work.tiles += work / self.dense_work


def runner_of(graph: LoadedGraph) -> Runner:
    lane = graph.lanes[0]
    assert isinstance(lane, BlockLane)
    return lane.runner


def layer_means(runner: Runner, tile: np.ndarray) -> dict[str, np.ndarray]:
    """Each map's channels, averaged over a normalised `tile`. They stand for skipped blocks."""
    means, tiles = {}, tile[None, None]
    runner.run(
        tiles,
        np.empty_like(tiles),
        observe=lambda name, found: means.update({name: found.channel_means()}),
    )
    return means
