"""Tiles with the reference's logits, and how near another graph comes to them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.engine.backends.torch import host_lane
from shipdet_engine.engine.backends.torch_graph import TorchGraph
from shipdet_engine.engine.loaded_graph import LoadedGraph, with_batch
from shipdet_engine.export.quantise import Range
from shipdet_engine.format.known_answer import relative_error
from shipdet_engine.kernels.device import Host
from shipdet_engine.metrics.agreement import Agreement
from shipdet_engine.metrics.masks import ship_mask

Run = Callable[[np.ndarray], np.ndarray]  # one normalised tile to its logits


@dataclass(frozen=True)
class Sample:
    tile: np.ndarray  # normalised
    reference: np.ndarray
    counted: np.ndarray  # the pixels whose ships count: not nodata, a reflection or another tile's

    def ships(self, threshold: float) -> np.ndarray:
        return ship_mask(self.reference, threshold) & self.counted

    def agreement(self, logits: np.ndarray, threshold: float) -> Agreement:
        ours, theirs = (np.where(self.counted, each, -np.inf) for each in (logits, self.reference))
        return Agreement.between(ours, theirs, threshold)


def compare(run: Run, samples: Iterable[Sample], threshold: float) -> tuple[float, Agreement]:
    """The largest relative error of any tile, and the agreement over all."""
    error, agreement = 0.0, Agreement()
    for sample in samples:
        logits = run(sample.tile)
        error = max(error, relative_error(logits, sample.reference))
        agreement += sample.agreement(logits, threshold)
    return error, agreement


def load_graph(backend: Backend | None, model: onnx.ModelProto, window: int = 0) -> LoadedGraph:
    """One lane of batch 1. With no backend, it is emulated."""
    fixed = with_batch(model.SerializeToString(), 1, window)
    if backend:
        return LoadedGraph(backend.device, backend.load(backend.compile(fixed, 1), 1))
    return LoadedGraph(Host(), [host_lane(fixed)])


def runner(backend: Backend | None, model: onnx.ModelProto) -> Run:
    network = load_graph(backend, model)
    return lambda tile: network.outputs(tile)[0]


def emulated(
    model: onnx.ModelProto,
    ranges: dict[str, Range] | None = None,
    means: dict[str, list[np.ndarray]] | None = None,
) -> Run:
    """The graph's exact arithmetic on the CPU. It widens `ranges` to every tensor's extremes.

    Each tensor named in `means` gets its channels' means added there.
    """

    def widen(name: str, values: torch.Tensor | np.ndarray) -> None:
        assert ranges is not None
        if means and name in means:
            means[name].append(np.asarray(values).mean(axis=(0, 2, 3)))
        if isinstance(values, torch.Tensor):  # in any other order, each reduction makes a copy
            values = values.permute(values.dim_order())
        low, high = ranges.get(name, (0.0, 0.0))
        ranges[name] = min(low, float(values.min())), max(high, float(values.max()))

    for constant in model.graph.initializer if ranges is not None else ():
        if constant.data_type == onnx.TensorProto.FLOAT:
            widen(constant.name, numpy_helper.to_array(constant))
    graph = TorchGraph(model, observe=None if ranges is None else widen)
    return lambda tile: graph(torch.from_numpy(tile)[None, None])[0, 0].numpy()
