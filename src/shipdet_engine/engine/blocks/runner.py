"""Runs a program over the blocks within reach of some cells."""

import math
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from shipdet_engine.engine.blocks.islands import Island
from shipdet_engine.engine.blocks.program import TILES, Program, Step
from shipdet_engine.kernels.blocks import (
    BLOCK,
    BlockList,
    BlockMap,
    aligned,
    doubling,
    use_threads,
)
from shipdet_engine.kernels.cells import CELL
from shipdet_engine.kernels.device import core_count

# A neighbour resembles a skipped block more than the layer's mean does, which draws a false edge.
RINGS = 2
Reaches = Mapping[str, float]
Kept = dict[str, list[np.ndarray]]  # each island's inputs, for more cells of the same tile
Observer = Callable[[str, BlockMap], None]


class Runner:
    """Its weights serve up to `lanes` threads at once, each of which gets memory of its own."""

    def __init__(self, program: Program, lanes: int) -> None:
        self.program, arrays = program, program.arrays
        self.everywhere: Reaches = {step.output: math.inf for step in program.steps}
        self.fills: dict[str, np.ndarray] = {}  # what each map holds where it is not computed
        self._convolutions = {
            step.output: program.convolution(step)
            for step in program.steps
            if step.op == "convolve"
        }
        self._islands = {
            name.removesuffix("/onnx"): Island(graph, lanes)
            for name, graph in arrays.items()
            if name.endswith("/onnx")
        }
        self._lanes, self._memories = lanes, [aligned(0) for _ in range(lanes)]
        self._whole_list = cache(_whole_list)

    def has_islands(self, reaches: Reaches) -> bool:
        """If so, it runs one tile at a time."""
        return any(name in reaches for name in self._islands)

    def run(
        self,
        tiles: np.ndarray,
        logits: np.ndarray,
        cells: np.ndarray | None = None,
        reaches: Reaches | None = None,
        observe: Observer | None = None,
        kept: Kept | None = None,
        rounded: bool = False,
    ) -> int:
        """Writes the logits of those `cells`, or of all, and returns its multiplications."""
        use_threads(max(1, core_count() - self._lanes + 1))  # the lanes' threads work too
        lists = self._lists(len(tiles), cells, reaches or self.everywhere)
        steps = [step for step in self.program.steps if step.output in lists]
        offsets, size = _lay_out(steps, lists)
        memory, maps = self._memories.pop(), dict[str, BlockMap]()
        kept = {} if kept is None else kept
        try:
            # Fresh pages cost as much as a layer, so the memory is kept, and has room to spare.
            memory = memory if len(memory) >= size else aligned(2 * size)
            for step in steps:
                name, at = step.output, lists[step.output]
                maps[name] = BlockMap(
                    at, step.channels, memory[offsets[name] :], self.fills.get(name)
                )
                if at.count:
                    self._run_step(step, maps, tiles, kept, rounded)
                if observe:
                    observe(name, maps[name])
            maps[name].put(logits)
        finally:
            self._memories.append(memory)
        return self._work(lists)

    def multiplications(self, cells: np.ndarray | None, reaches: Reaches) -> int:
        """That `run` would take for one tile."""
        return self._work(self._lists(1, cells, reaches))

    def _work(self, lists: dict[str, BlockList]) -> int:
        counts = ((at.count, self._convolutions.get(name)) for name, at in lists.items())
        return sum(count * each.multiplications for count, each in counts if each)

    def _run_step(
        self, step: Step, maps: dict[str, BlockMap], tiles: np.ndarray, kept: Kept, rounded: bool
    ) -> None:
        out = maps[step.output]
        if step.op == "convolve":
            sources = tiles[:, 0] if step.inputs == [TILES] else [maps[n] for n in step.inputs]
            self._convolutions[step.output](out, sources, maps.get(step.skip or ""), rounded)
        elif step.op == "double":
            out.run(step.op, maps[step.inputs[0]], *doubling(step.side, step.mode))
        elif step.op in ("pool", "interleave"):
            out.run(step.op, maps[step.inputs[0]])
        elif step.output in self._islands:
            if step.output not in kept:
                kept[step.output] = [tiles if n == TILES else maps[n].array() for n in step.inputs]
            self._islands[step.output].run(out, kept[step.output], by_token=step.op == "context")
        else:
            out.take(tiles)

    def _lists(
        self, count: int, cells: np.ndarray | None, reaches: Reaches
    ) -> dict[str, BlockList]:
        """Maps that are read but not computed get an empty list. Many maps share each list."""
        tile, steps, lists = self.program.tile, self.program.steps, {}

        @cache
        def within(blocks: int, reach: float | None) -> BlockList:
            if reach is None:
                return BlockList(np.zeros((count, blocks, blocks), bool))
            if cells is None or reach >= tile:
                return self._whole_list(count, blocks)
            nearby = _cells_near(tile, blocks, int(reach), cells.shape[-1])
            across = np.logical_or.reduce(cells.take(nearby, axis=2), axis=2)
            needed = np.logical_or.reduce(across.take(nearby, axis=1), axis=1)
            return BlockList(needed).extended(RINGS)

        read = {name for step in steps if step.output in reaches for name in step.reads}
        for step in steps:
            blocks = step.side // BLOCK
            if step.output in reaches:
                grain = math.gcd(CELL, tile // blocks)
                reach = math.ceil(min(reaches[step.output], tile) / grain) * grain
                lists[step.output] = within(blocks, reach)
            elif step.output in read:
                lists[step.output] = within(blocks, None)
        return lists


def _whole_list(count: int, blocks: int) -> BlockList:
    return BlockList(np.ones((count, blocks, blocks), bool))


@cache
def _cells_near(tile: int, blocks: int, reach: int, cells: int) -> np.ndarray:
    """A column for each block along a side: the cells within reach of it, the last one repeated."""
    edges = np.arange(blocks + 1) * (tile // blocks)
    first, last = (
        (n // CELL).clip(0, cells - 1) for n in (edges[:-1] - reach, edges[1:] + reach - 1)
    )
    return np.minimum(first + np.arange((last - first).max() + 1)[:, None], last)


def _lay_out(steps: list[Step], lists: dict[str, BlockList]) -> tuple[dict[str, int], int]:
    """Each map takes the first gap among those that are still to be read. Also the size in all."""
    last_read = {name: index for index, step in enumerate(steps) for name in step.reads}
    offsets, size, live = {}, 0, list[tuple[int, int, int]]()
    for index, step in enumerate(steps):
        live = sorted(each for each in live if each[2] >= index)
        start, length = 0, lists[step.output].floats(step.channels)
        for begin, end, _ in live:
            if begin - start >= length:
                break
            start = end
        live.append((start, start + length, last_read.get(step.output, len(steps))))
        offsets[step.output], size = start, max(size, start + length)
    return offsets, size
