"""Computes marked cells in windows of one shape, for runtimes that need their shapes fixed."""

from shipdet_engine.engine.loaded_graph import LoadedGraph
from shipdet_engine.engine.network import Dense, Pool
from shipdet_engine.kernels.device import Array
from shipdet_engine.kernels.windows import Layout

DENSE_COST = 1.4  # of a whole tile, against windows of its area: they leave out its context
GPU_POOL = 16  # tiles. Each round of windows ends in a part-filled batch, which these share.


class Windows(Dense):
    def __init__(self, dense: LoadedGraph, windows: LoadedGraph, halo: int) -> None:
        super().__init__(dense)
        self._windows, self._halo, self.lanes = windows, halo, len(windows.lanes)
        self.batch = GPU_POOL if self.device.is_gpu else 1
        self.lone_cell = (windows.tile / dense.tile) ** 2

    def marked(self, pool: Pool, marks: Array) -> None:
        device, graph, most = self.device, self._windows, int(DENSE_COST / self.lone_cell)
        with graph.idle_lane() as lane, device.finishing(lane.stream):
            layout = Layout(device, marks, pool.computed, graph.tile, self._halo, most)
            for first in range(0, len(layout), graph.batch):
                layout.gather(pool.tiles, first, lane.tiles)
                layout.scatter(lane.run(), first, pool.logits)
                pool.work.tiles += graph.batch * self.lone_cell
        pool.work.windows += len(layout)
        self.whole(pool, layout.crowded)
