"""A graph that is loaded on a device, ready to run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TYPE_CHECKING

import numpy as np

from shipdet_engine.engine.backends.interface import Lane
from shipdet_engine.engine.stopwatch import best_seconds
from shipdet_engine.format.screen import TRIM
from shipdet_engine.kernels.device import Array, Device
from shipdet_engine.kernels.tiles import Normalisation

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True)
class LoadedGraph:
    device: Device
    lanes: list[Lane]
    normalisation: Normalisation = Normalisation()  # noqa: RUF009 - it is frozen
    _idle: SimpleQueue[Lane] = field(default_factory=SimpleQueue)

    def __post_init__(self) -> None:
        for lane in self.lanes:
            self._idle.put(lane)

    @contextmanager
    def idle_lane(self) -> Iterator[Lane]:
        lane = self._idle.get()
        try:
            yield lane
        finally:
            self._idle.put(lane)

    @property
    def batch(self) -> int:
        return self.lanes[0].tiles.shape[0]

    @property
    def tile(self) -> int:
        return self.lanes[0].tiles.shape[-1]

    def run_slots(self, tiles: Array, slots: Sequence[int], results: Array) -> None:
        """A short last batch leaves older tiles in its spare places, and ignores their results."""
        for first in range(0, len(slots), self.batch):
            batch = slots[first : first + self.batch]
            with self.idle_lane() as lane, self.device.finishing(lane.stream):
                for place, slot in enumerate(batch):
                    lane.tiles[place] = tiles[slot]
                found = lane.run()
                for place, slot in enumerate(batch):
                    results[slot] = found[place]

    def logits(self, grey: np.ndarray) -> np.ndarray:
        """One tile of grey levels through every slot of a lane, for checks."""
        return self.outputs(self.normalisation.apply(grey))

    def outputs(self, tile: np.ndarray) -> np.ndarray:
        lane = self.lanes[0]
        with self.device.finishing(lane.stream):
            lane.tiles[...] = self.device.upload(tile)
            return self.device.download(lane.run())[:, 0]


def with_batch(graph: bytes, batch: int, window: int = 0) -> "ModelProto":
    """A graph for windows is also given the `window`'s side."""
    import onnx  # it is slow to import, and a cached plan does not need it

    model = onnx.load_from_string(graph)
    for end in (*model.graph.input, *model.graph.output):
        sizes = end.type.tensor_type.shape.dim
        sizes[0].dim_value = batch
        if window:
            sizes[2].dim_value = sizes[3].dim_value = window
    for node in model.graph.node:
        if node.doc_string == TRIM:
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output, node.name))
    return model


def seconds_per_tile(network: LoadedGraph) -> float:
    lane = network.lanes[0]
    with network.device.finishing(lane.stream):
        lane.tiles.fill(0)

    def run() -> None:
        with network.device.finishing(lane.stream):
            lane.run()

    return best_seconds(run, 10 if network.device.is_gpu else 3) / network.batch
